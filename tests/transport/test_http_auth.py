"""Credentials that expire, and response headers among the notes."""

import hashlib
import itertools
import threading
import time

import anyio
import httpx
import pytest
from scripted import Listed, Server, chat, stream, whole

import llmperf_sdk as lp

TRANSPORTS = pytest.mark.parametrize("transport", ["tuned", "httpx"])


def measure(server, auth, count=1, streams=1, run=None, /, **options):
    backend = lp.get_backend("openai", url=server.url, auth=auth, **{"model": "m"} | options)
    return lp.run(backend, Listed(count=count), lp.Concurrency(streams, ramp=0), **run or {})


def token(number):
    return f"tok{hashlib.sha256(str(number).encode()).hexdigest()[:30]}"


class Signing(httpx.Auth):
    """Signs the body and a counter, as cloud providers do."""

    def __init__(self):
        self.numbers, self.lock = itertools.count(), threading.Lock()

    def auth_flow(self, request):
        with self.lock:
            request.headers["x-ticket"] = token(next(self.numbers))
        request.headers["x-content-sha256"] = hashlib.sha256(request.content).hexdigest()
        yield request


@TRANSPORTS
def test_each_request_is_signed_as_it_leaves_and_every_signature_is_masked(transport, tmp_path):
    def echo(request):
        ticket = request.headers["x-ticket"]
        if request.json["messages"][0]["content"].endswith("7"):
            return whole({"error": f"bad ticket {ticket}"}, 400)
        return stream(*chat("yours is ", ticket[:9], ticket[9:]), x_seen=ticket)

    with Server(echo) as server:
        out = {"out": tmp_path / "a.jsonl"}
        result = measure(server, Signing(), 100, 4, out, transport=transport, keep_headers=["X-Seen"])
    assert (result.summary.succeeded, result.settings.backend["transport"]) == (90, transport)
    assert len({seen.headers["x-ticket"] for seen in server.requests}) == 100
    assert all(s.headers["x-content-sha256"] == hashlib.sha256(s.body).hexdigest() for s in server.requests)
    assert (result.records[0].text, result.records[0].extra) == ("yours is ***", {"x-seen": "***"})
    kept = (tmp_path / "a.jsonl").read_text()
    assert not any(token(number) in kept for number in range(102))


def test_a_blocking_refresh_delays_no_token_and_is_no_part_of_a_time():
    first_is_streaming, first_has_ended = threading.Event(), threading.Event()
    refreshed = []

    class Slow(httpx.Auth):
        calls = 0

        def auth_flow(self, request):
            self.calls += 1
            if self.calls == 2:
                refreshed.append(first_has_ended.wait(20))
                time.sleep(0.3)
            yield request

    class Watched:
        inner = None

        async def generate(self, request, reply):
            if request.prompt.endswith("1"):
                await anyio.to_thread.run_sync(first_is_streaming.wait)
            await self.inner.generate(request, reply)

    class Dialect(type(lp.get_backend("openai", url="http://127.0.0.1:1"))):
        def read_event(self, data, reply):
            if data == b"[DONE]":
                first_has_ended.set()
            return super().read_event(data, reply)

    with Server(stream(first_is_streaming.set, 0.2, *chat("a")), stream(*chat("b"))) as server:
        Watched.inner = Dialect(url=server.url, model="m", server="none", auth=Slow())
        second = lp.run(Watched(), Listed(count=2), lp.Concurrency(2, ramp=0)).records[1]
    assert refreshed == [True] and second.status == "ok"
    assert second.sent_at > 0.5 and second.ended_at - second.ttft > 0.5


class Refreshing(httpx.Auth):
    requires_response_body = True

    def __init__(self, login):
        self.login, self.client_secret, self.held = login, "made-up-secret-123", "stale"

    def auth_flow(self, request):
        request.headers["authorization"] = f"Bearer {self.held}"
        if (yield request).status_code == 401:
            answer = yield httpx.Request("POST", self.login, json={"secret": self.client_secret})
            self.held = answer.json()["access_token"]
            request.headers["authorization"] = f"Bearer {self.held}"
            yield request


@TRANSPORTS
def test_a_refused_token_is_renewed_and_the_extra_requests_are_listed(transport, tmp_path):
    def serve(request):
        if request.headers["authorization"] != f"Bearer {token(0)}":
            return whole({"error": "expired"}, 401)
        return stream(*chat(f"hello {token(0)}"))

    with Server(whole({"access_token": token(0)})) as login, Server(serve) as server:
        run = {"out": tmp_path / "a.jsonl"}
        result = measure(
            server, Refreshing(f"{login.origin}/token"), 3, 1, run, transport=transport, server="none"
        )
    assert [(r.status, r.http_status, r.text) for r in result.records] == [("ok", 200, "hello ***")] * 3
    assert (len(login.requests), len(server.requests), server.connections) == (1, 4, 1)
    assert result.settings.setup_requests == (
        f"POST {login.origin}/token, for credentials",
        "POST /v1/chat/completions, again after HTTP 401",
    )
    assert lp.load_result(tmp_path / "a.jsonl") == result


def test_an_auth_cannot_hide_a_servers_failure_or_try_for_ever():
    class Stubborn(httpx.Auth):
        async def async_auth_flow(self, request):
            while True:
                yield request

    with Server(whole({}, 503)) as server:
        assert measure(server, Stubborn()).records[0].http_status == 503 and len(server.requests) == 1
    with Server(whole({}, 401)) as server:
        assert measure(server, Stubborn()).records[0].http_status == 401 and len(server.requests) == 8


def test_look_ups_and_metrics_are_signed_too():
    def serve(request):
        if request.headers.get("authorization") != "Basic dXNlcjpwYXNzd29yZA==":
            return whole({}, 401)
        if request.path.endswith("/models"):
            return whole({"data": [{"id": "only"}]})
        return whole(b"vllm:num_requests_running 3\n") if request.path == "/metrics" else stream(*chat("a"))

    with Server(serve, lists_models=True) as server:
        result = measure(server, httpx.BasicAuth("user", "password"), model=None, metrics=True)
    assert (result.summary.succeeded, result.settings.backend["model"]) == (1, "only")
    assert {sample.running for sample in result.server_metrics} == {3}


def test_an_auth_with_a_lock_travels_to_workers():
    class Locked(httpx.Auth):
        def __init__(self):
            self.lock = threading.RLock()

        def auth_flow(self, request):
            with self.lock:
                request.headers["x-ticket"] = "tok0123456789abcdef"
            yield request

    with Server(lambda request: stream(*chat(request.headers["x-ticket"]))) as server:
        result = measure(server, Locked(), 4, 2, {"workers": 2})
    assert [record.text for record in result.records] == ["***"] * 4


def test_an_auth_that_raises_fails_its_request_and_shows_no_secret():
    class Broken(Refreshing):
        def auth_flow(self, request):
            raise ValueError(f"cannot log in with {self.client_secret}")
            yield

    with Server(stream(*chat("a"))) as server:
        record = measure(server, Broken("")).records[0]
    assert (record.sent_at, record.error) == (None, "the adapter raised ValueError: cannot log in with ***")


@TRANSPORTS
def test_kept_headers_split_the_latency_by_replica(transport):
    scripts = stream(*chat("a"), x_replica="one"), whole({}, 503, x_replica="two"), stream(*chat("a"))
    with Server(*scripts) as server:
        result = measure(server, None, 3, transport=transport, keep_headers=["X-Replica"])
    by_replica = result.summary_by("x-replica")
    assert {name: (s.succeeded, s.failed) for name, s in by_replica.items()} == {"one": (1, 0), "two": (0, 1)}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"auth": ("user", "password")}, "httpx.Auth"),
        ({"auth": httpx.Auth(), "client": httpx.AsyncClient(verify=False)}, "your own client"),
        ({"keep_headers": ["set-cookie"]}, "credential"),
        ({"keep_headers": 3}, "names of headers"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(lp.ConfigError, match=words):
        lp.get_backend("openai", url="http://127.0.0.1:1", **options)
