"""The least that a client can do: ready-made bodies, kernel stamps, and decoding when a reply ends."""

import asyncio
import json
import socket
import struct
from urllib.parse import urlsplit

import httptools
import msgspec
import uvloop

SO_TIMESTAMPNS = 35


class Stream:
    def __init__(self, url: str, output_tokens: int) -> None:
        address = urlsplit(url)
        fields = {"messages": [{"role": "user", "content": " the" * 128}], "max_tokens": output_tokens}
        body = json.dumps({"stream": True, "stream_options": {"include_usage": True}, **fields})
        head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\ncontent-length: {len(body)}\r\n\r\n"
        self.message = (head + body).encode()
        self.sock = socket.create_connection((address.hostname, address.port))
        self.sock.setblocking(False)
        self.sock.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        self.parser = httptools.HttpResponseParser(self)
        self.pieces: list[tuple[bytes, bytes]] = []

    def on_body(self, data: bytes) -> None:
        self.pieces.append((self.stamp, data))

    def on_message_complete(self) -> None:
        self.done.set_result(None)

    def read(self) -> None:
        data, control, _, _ = self.sock.recvmsg(65536, 64)
        self.stamp = control[0][2] if control else bytes(16)
        self.parser.feed_data(data)

    async def run(self, requests: int) -> int:
        loop, tokens = asyncio.get_running_loop(), []
        loop.add_reader(self.sock, self.read)
        for _ in range(requests):
            self.done = loop.create_future()
            self.sock.send(self.message)
            await self.done
            for stamp, data in self.pieces:
                for choice in msgspec.json.decode(data[6:])["choices"] if data[6:7] == b"{" else ():
                    tokens.append((struct.unpack("ll", stamp), choice["delta"]["content"]))
            self.pieces.clear()
        loop.remove_reader(self.sock)
        self.sock.close()
        return len(tokens)


def bare_run(url: str, streams: int, requests: int, output_tokens: int) -> int:
    """Gives the number of tokens that it read."""

    async def main() -> list[int]:
        return await asyncio.gather(
            *(Stream(url, output_tokens).run(requests // streams) for _ in range(streams))
        )

    return sum(uvloop.run(main()))
