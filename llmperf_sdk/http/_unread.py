"""Tells whether a server closed a kept connection before it read the request. Only then is it sent again.

A kernel answers bytes that nobody will read with a reset, whether they came before the close or after it. A
server that took the request and then hung up leaves no such trace.
"""

import socket
from contextlib import suppress

import anyio

RESET_SECONDS = 0.25
"""How soon after sending such a reset comes. A later one is from a server that was at work."""
_POLL_SECONDS = 0.001


async def reset_follows(sock: socket.socket) -> bool:
    """Tell whether a connection that the server has closed in good order is then reset."""
    with anyio.move_on_after(RESET_SECONDS), suppress(OSError):
        while not sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            await anyio.sleep(_POLL_SECONDS)
        return True
    return False
