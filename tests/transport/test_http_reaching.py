"""How a URL and a name become connections."""

import asyncio
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager
from itertools import count

import h2.config
import h2.connection
import h2.events
import pytest
from scripted import Listed, chat, stream, whole

import llmperf_sdk as lp

REPLY = stream(*chat("a"))


def run_by_name(monkeypatch, answers, port, streams, **options):
    """Runs against the name two.test, which ``answers()`` resolves."""
    real = socket.getaddrinfo

    def resolve(host, service, family=0, type=0, proto=0, flags=0):
        if host not in ("two.test", b"two.test") or flags & socket.AI_NUMERICHOST:
            return real(host, service, family, type, proto, flags)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port)) for address in answers()]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    backend = lp.get_backend("openai", url=f"http://two.test:{port}/v1", model="m", server=None, **options)
    return asyncio.run(lp.arun(backend, Listed(count=streams), lp.Concurrency(streams, ramp=0), timeout=20))


def test_each_new_connection_resolves_the_name_again(serve, monkeypatch, transport):
    everyone = threading.Barrier(4, timeout=10)
    first = serve([everyone.wait, *REPLY])
    second = serve([everyone.wait, *REPLY], host="127.0.0.2", port=first.port)
    turns = count()
    run_by_name(monkeypatch, lambda: [f"127.0.0.{1 + next(turns) % 2}"], first.port, 4, transport=transport)
    assert (len(first.requests), len(second.requests)) == (2, 2)


def test_a_silent_address_gives_way_to_the_next(serve, monkeypatch, transport):
    server = serve(REPLY)
    with (
        socket.create_server(("127.0.0.2", server.port), backlog=0) as deaf,
        socket.create_connection(deaf.getsockname()),  # fills its queue
    ):
        result = run_by_name(
            monkeypatch, lambda: ["127.0.0.2", "127.0.0.1"], server.port, 1, transport=transport
        )
    assert (result.records[0].error, len(server.requests)) == (None, 1)


@contextmanager
def http2_server(ca):
    """Speaks both versions. Over HTTP/2 it sends an orderly GOAWAY in the middle of each reply."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    context.set_alpn_protocols(["h2", "http/1.1"])
    spoken = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with context.wrap_socket(self.request, server_side=True) as sock:
                spoken.append(sock.selected_alpn_protocol())
                if spoken[-1] == "h2":
                    return speak_http2(sock)
                while sock.recv(65536):
                    sock.sendall(b"".join(REPLY))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"https://127.0.0.1:{server.server_address[1]}/v1", spoken
        server.shutdown()


def speak_http2(sock):
    peer = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
    peer.initiate_connection()
    while data := sock.recv(65536):
        for event in peer.receive_data(data):
            if isinstance(event, h2.events.StreamEnded):
                first, *rest = chat("a", "b")
                peer.send_headers(event.stream_id, [(":status", "200")])
                peer.send_data(event.stream_id, first)
                goaway = b"\0\0\x08\x07\0\0\0\0\0" + event.stream_id.to_bytes(4) + bytes(4)
                sock.sendall(peer.data_to_send() + goaway)
                peer.send_data(event.stream_id, b"".join(rest), end_stream=True)
        sock.sendall(peer.data_to_send())


def test_a_reply_outlives_an_orderly_goaway(ca, ca_file):
    with http2_server(ca) as (url, spoken):
        backend = lp.get_backend("openai", url=url, model="m", server=None, http2=True, verify=ca_file)
        result = lp.run(backend, Listed(count=3), lp.Concurrency(1))
    assert [(record.error, record.text) for record in result.records] == [(None, "ab")] * 3
    assert spoken == ["h2"] * 3


def test_the_tuned_transport_insists_on_http_1(ca, ca_file):
    shared = ssl.create_default_context(cafile=ca_file)
    shared.set_alpn_protocols(["h2", "http/1.1"])
    with http2_server(ca) as (url, spoken):
        backend = lp.get_backend("openai", url=url, model="m", server=None, transport="tuned", verify=shared)
        (record,) = lp.run(backend, Listed(), lp.Concurrency(1)).records
    assert (record.error, spoken) == (None, ["http/1.1"])


@pytest.mark.parametrize("written", ["/v1", "/v1/", "/v1/chat/completions", "/v1/chat/completions/"])
def test_a_url_may_have_the_whole_route(serve, written):
    server = serve(REPLY)
    lp.run(lp.get_backend("openai", url=server.origin + written, model="m"), Listed(), lp.Concurrency(1))
    assert server.requests[0].path == "/v1/chat/completions"


def test_a_route_that_contradicts_the_api_is_refused(serve):
    backend = lp.get_backend("openai", url=f"{serve(REPLY).url}/completions", model="m")
    with pytest.raises(lp.ConfigError, match=r"ends in /completions.*set api"):
        lp.run(backend, Listed(), lp.Concurrency(1))


def test_a_url_without_its_version_gets_the_right_one_suggested(serve):
    server = serve(whole(b"", 404))
    result = lp.run(lp.get_backend("openai", url=server.origin, model="m"), Listed(), lp.Concurrency(1))
    assert result.records[0].error.endswith(f"may need to be {server.url}")


def test_a_missing_certificate_file_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "none.pem"))
    with pytest.raises(lp.ConfigError, match="SSL_CERT_FILE"):
        lp.get_backend("openai", url="https://127.0.0.1:9/v1", model="m")


@pytest.mark.parametrize(
    "script",
    [stream(*chat("a"), content_encoding=""), stream(b"event: ping\ndata: keep-alive\n\n", *chat("a"))],
    ids=["no coding", "ping"],
)
def test_replies_that_the_standards_allow(plain, script):
    record = plain.record(script)
    assert (record.error, record.text) == (None, "a")


@pytest.mark.parametrize(
    ("page", "running"),
    [
        ('  vllm:num_requests_running {a="b"}  8\n', 8),
        ("".join(f'sglang:num_running_reqs{{tp_rank="{rank}"}} 8\n' for rank in range(4)), 8),
        ("".join(f'sglang:num_running_reqs{{dp_rank="{rank}",tp_rank="0"}} 4\n' for rank in range(2)), 8),
    ],
    ids=["blanks", "ranks repeat", "replicas add"],
)
def test_metrics_pages_as_servers_write_them(serve, page, running):
    server = serve(lambda request: whole(page.encode()) if request.method == "GET" else REPLY)
    backend = lp.get_backend("openai", url=server.url, model="m", metrics=True)
    assert lp.run(backend, Listed(), lp.Concurrency(1)).server_metrics[-1].running == running
