"""A mock HTTP server on real loopback sockets, which answers each request from a script.

A script is a list of steps: bytes to write, seconds to pause, a function to call, or a way to end.
"""

import json
import socket
import ssl
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

import llmperf_sdk as lp

CLOSE, RESET, HOLD = "close", "reset", "hold open until the client leaves"
HALF_CLOSE = "stop writing, and go on reading"
HALF_CLOSE_THEN_CLOSE = "stop writing, and close without reading"
DONE = b"data: [DONE]\n\n"
LAST_CHUNK = b"0\r\n\r\n"


@dataclass
class Seen:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    writes: list[tuple[float, float]] = field(default_factory=list)
    """``perf_counter`` just before and just after each piece was written."""

    @property
    def json(self):
        return json.loads(self.body)


class Server:
    """Request N gets script N, and the last script repeats. A script may be a function of the request."""

    def __init__(self, *scripts, tls=None, host="127.0.0.1", port=0, clients=None, lists_models=False):
        """``tls`` is a ``trustme.CA``, and ``clients`` the one that must vouch for a client.

        Unless ``lists_models`` is set, a look-up of the models gets a 404, and is not counted or scripted.
        """
        self._lists_models = lists_models
        self.requests: list[Seen] = []
        self.connections = 0
        self._scripts = scripts
        self._tls = None
        if tls:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.issue_cert(host, "localhost").configure_cert(self._tls)
        if clients:
            clients.configure_trust(self._tls)
            self._tls.verify_mode = ssl.CERT_REQUIRED
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, port), family=family, backlog=512)
        self._address = self._listener.getsockname()[:2]
        self.port = self._address[1]
        self.origin = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{self.port}"
        self.url = f"{self.origin}/v1"
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._served: list[tuple[socket.socket, threading.Thread]] = []
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()

    def stop(self):
        if self._stopping.is_set():
            return
        self._stopping.set()
        socket.create_connection(self._address).close()  # wakes accept on every system
        self._acceptor.join()
        self._listener.close()
        for sock, thread in self._served:
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)
            thread.join()

    def _accept(self):
        while True:
            sock, _ = self._listener.accept()
            if self._stopping.is_set():
                return sock.close()
            self.connections += 1
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                try:
                    sock = self._tls.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
                except OSError:
                    continue
            thread = threading.Thread(target=self._serve, args=(sock,), daemon=True)
            self._served.append((sock, thread))
            thread.start()

    def _serve(self, sock):
        with suppress(OSError), sock, sock.makefile("rb") as reader:
            while request := _read_request(reader):
                if request.path.partition("?")[0].endswith("/models") and not self._lists_models:
                    self.connections -= 1
                    return sock.sendall(head(404, content_length=0, connection="close"))
                with self._lock:
                    script = self._scripts[min(len(self.requests), len(self._scripts) - 1)]
                    self.requests.append(request)
                if not self._play(script(request) if callable(script) else script, sock, request):
                    return

    def _play(self, steps, sock, request):
        """False if the connection is to be closed."""
        for step in steps:
            if isinstance(step, bytes):
                before = time.perf_counter()
                sock.sendall(step)
                request.writes.append((before, time.perf_counter()))
            elif isinstance(step, int | float):
                self._stopping.wait(step)
            elif callable(step):
                step()
            else:
                if step == RESET:
                    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                elif step in (HALF_CLOSE, HALF_CLOSE_THEN_CLOSE):
                    socket.socket.shutdown(sock, socket.SHUT_WR)
                if step in (HOLD, HALF_CLOSE):
                    sock.recv(1)
                return False
        return True


def _read_request(reader):
    words = reader.readline().decode("latin-1").split()
    if len(words) != 3:
        return None
    headers = {}
    while line := reader.readline().decode("latin-1").strip():
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    body = reader.read(length := int(headers.get("content-length", 0)))
    return Seen(words[0], words[1], headers, body) if len(body) == length else None


def head(status=200, **headers):
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} Scripted\r\n{lines}\r\n".encode()


def whole(body, status=200, **headers):
    """The script of a response with a length."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return [head(status, content_length=len(data), **headers) + data]


def stream(*steps, **headers):
    """The script of a chunked response, with one chunk for each piece of bytes."""
    chunks = [b"%x\r\n%b\r\n" % (len(step), step) if isinstance(step, bytes) else step for step in steps]
    return [head(transfer_encoding="chunked", **headers), *chunks, LAST_CHUNK]


def sse(data):
    return b"data: %b\n\n" % json.dumps(data, ensure_ascii=False).encode()


def delta(content=None, *, finish=None, **fields):
    """One event of OpenAI's chat stream."""
    fields |= {} if content is None else {"content": content}
    return sse({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def usage(output_tokens, prompt_tokens=5, **fields):
    counts = {"prompt_tokens": prompt_tokens, "completion_tokens": output_tokens, **fields}
    return sse({"choices": [], "usage": counts})


def chat(*texts):
    """The events of a proper reply, with one token for each text."""
    return [*map(delta, texts), delta(finish="length"), usage(len(texts)), DONE]


class Listed:
    """A workload of the given requests, or else of ``count`` different prompts."""

    finite = True

    def __init__(self, *requests, count=1, tokenizer=None):
        self._requests = requests or [lp.Request(f"prompt {number}") for number in range(count)]
        self.tokenizer = tokenizer

    def requests(self, context):
        return self._requests
