"""A server of the example plugin's binary protocol, whose tickets expire."""

import json
import socket
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress

from llmperf_sdk.testing import SimulatedTokenizer

KEY = "made-up-key-0123456789"
TICKET_SECONDS = 1.0


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while head := self.rfile.read(5):
                letter, size = struct.unpack(">cI", head)
                (self.log_in if letter == b"L" else self.generate)(json.loads(self.rfile.read(size)))

    def send(self, letter, value):
        body = json.dumps(value).encode()
        self.wfile.write(struct.pack(">cI", letter, len(body)) + body)

    def log_in(self, key):
        if key != KEY:
            return self.send(b"E", {"code": "denied", "message": f"unknown key {key}"})
        ticket = f"ticket{len(self.server.tickets):012}x{id(self)}"
        self.server.tickets[ticket] = time.monotonic() + TICKET_SECONDS
        self.send(b"K", {"ticket": ticket, "seconds": TICKET_SECONDS})

    def generate(self, request):
        if time.monotonic() > self.server.tickets[request["ticket"]]:
            return self.send(b"E", {"code": "denied", "message": f"{request['ticket']} has expired"})
        self.server.prompts.append(request["prompt"])
        words = [f" {word}" for word in ("one two three four five six seven eight".split() * 99)]
        words = words[: request["limit"] or 4]
        for start in range(0, len(words), 2):
            time.sleep(0.01)
            self.send(b"T", words[start : start + 2])
        tokens = len(SimulatedTokenizer().encode(request["prompt"]))
        self.send(b"D", {"reason": "length", "prompt_tokens": tokens, "replica": request["ticket"]})


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128


@contextmanager
def frames_server():
    with _Server(("127.0.0.1", 0), Handler) as server:
        server.tickets, server.prompts, server.port = {}, [], server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
