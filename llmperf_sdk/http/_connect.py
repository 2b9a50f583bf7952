"""Opens a TCP connection as httpx does: it resolves the name each time, and races the addresses."""

import asyncio
import socket
from typing import Any

import anyio

from llmperf_sdk.http._timestamps import request_stamps

_HEAD_START = 0.25
"""Seconds for an address to answer before the next is tried too (RFC 8305)."""


async def connect(host: str, port: int) -> socket.socket:
    addresses = await _resolve(host, port)
    if len(addresses) == 1:
        return await _connect_to(addresses[0])
    connected: list[socket.socket] = []
    errors: list[OSError] = []

    async def attempt(address: Any, failed: anyio.Event) -> None:
        try:
            connected.append(await _connect_to(address))
            attempts.cancel_scope.cancel()
        except OSError as error:
            errors.append(error)
            failed.set()

    try:
        async with anyio.create_task_group() as attempts:
            for address in addresses:
                attempts.start_soon(attempt, address, failed := anyio.Event())
                with anyio.move_on_after(_HEAD_START):
                    await failed.wait()
        if connected:
            return connected.pop(0)
    finally:
        for spare in connected:
            spare.close()
    # An address that this machine has no route to says less than one that refused.
    raise next((error for error in errors if isinstance(error, ConnectionError)), errors[-1])


async def _resolve(host: str, port: int) -> list[Any]:
    try:
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        return list(await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM))


async def _connect_to(address: Any) -> socket.socket:
    family, kind, protocol, _, target = address
    sock = socket.socket(family, kind, protocol)
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        request_stamps(sock)
        await asyncio.get_running_loop().sock_connect(sock, target)
    except BaseException:
        discard(sock)
        raise
    return sock


def discard(sock: socket.socket) -> None:
    """Close a socket that the loop may still be watching."""
    loop = asyncio.get_running_loop()
    loop.remove_reader(sock)
    loop.remove_writer(sock)
    sock.close()
