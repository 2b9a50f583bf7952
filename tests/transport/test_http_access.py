"""URLs, TLS, proxies and credentials."""

import base64
import logging

import pytest
from scripted import Listed, chat, delta, sse, stream, whole

import llmperf_sdk as lp

GOOD = stream(*chat("a"))
KEY = "sk-dummy0123456789"


def run(url, *requests, out=None, **options):
    backend = lp.get_backend("openai", url=url, **{"model": "m", **options})
    return lp.run(backend, Listed(*requests), lp.Concurrency(1), timeout=30, out=out)


def test_the_path_query_and_headers_are_kept(link):
    server = link.serve(GOOD)
    url = f"{server.origin}/openai/deployments/a%2Fb/?api-version=2024-10-21"
    lp.run(link.backend(url=url, headers={"Api-Key": KEY}), Listed(), lp.Concurrency(1))
    (seen,) = server.requests
    assert seen.path == "/openai/deployments/a%2Fb/chat/completions?api-version=2024-10-21"
    assert (seen.headers["api-key"], seen.headers.get("authorization")) == (KEY, None)


def test_certificates_are_verified_unless_told_not_to(serve, ca, transport):
    server = serve(GOOD, tls=ca)
    record = run(server.url, transport=transport).records[0]
    assert (record.error_kind, record.sent_at, server.requests) == ("connection", None, [])
    assert "certificate was refused" in record.error
    assert run(server.url, transport=transport, verify=False).summary.succeeded == 1


def test_ipv6(serve, transport, ca, ca_file):
    try:
        server = serve(GOOD, host="::1", tls=ca)
    except OSError:
        pytest.skip("there is no IPv6 loopback")
    assert run(server.url, transport=transport, verify=ca_file).summary.succeeded == 1
    assert server.requests[0].headers["host"] == f"[::1]:{server.port}"


@pytest.mark.parametrize(("no_proxy", "proxied"), [("", True), ("localhost, 127.0.0.1", False), ("*", False)])
def test_every_call_follows_the_proxy_variables(serve, monkeypatch, no_proxy, proxied):
    server, proxy = (serve(whole({"data": [{"id": "m"}]}), GOOD) for _ in range(2))
    monkeypatch.setenv("HTTP_PROXY", proxy.origin.replace("//", f"//user:{KEY}@"))
    monkeypatch.setenv("no_proxy", no_proxy)
    result = run(server.url, model=None)
    used, unused, base = (proxy, server, server.url) if proxied else (server, proxy, "/v1")
    assert [seen.path for seen in used.requests] == [f"{base}/models", f"{base}/chat/completions"]
    assert (result.summary.succeeded, unused.connections) == (1, 0)
    assert result.settings.backend["transport"] == ("httpx" if proxied else "tuned")
    assert KEY not in repr(result.settings)


def test_a_refused_tunnel_is_a_failure_to_connect(serve, monkeypatch, ca, ca_file):
    server, proxy = serve(GOOD, tls=ca), serve(whole(b"", 407))
    monkeypatch.setenv("https_proxy", proxy.origin)
    record = run(server.url, verify=ca_file, api_key=KEY).records[0]
    assert (record.error_kind, record.sent_at, "407" in record.error) == ("connection", None, True)
    assert [(seen.method, "authorization" in seen.headers) for seen in proxy.requests] == [("CONNECT", False)]


def test_a_key_from_the_environment_goes_only_to_its_provider(serve, monkeypatch):
    home, other = serve(GOOD), serve(GOOD)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    run(other.url)
    monkeypatch.setenv("OPENAI_BASE_URL", home.url)
    run(other.url)
    run(home.url)
    assert [seen.headers.get("authorization") for seen in other.requests] == [None, None]
    assert home.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert lp.get_backend("openai").url == home.url


def test_a_bad_url_variable_matters_only_when_it_is_used(serve, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "nonsense")
    assert run(serve(GOOD).url).summary.succeeded == 1
    with pytest.raises(lp.ConfigError, match="OPENAI_BASE_URL"):
        lp.get_backend("openai")


@pytest.mark.parametrize("place", ["api_key", "header", "query", "userinfo", "extra_body", "request"])
def test_a_credential_is_sent_and_shows_nowhere(plain, place, tmp_path, caplog):
    def echo(seen):
        return f"{KEY} in {seen.path} {seen.headers.get('authorization')}"

    caplog.set_level(logging.DEBUG)
    server = plain.serve(
        lambda seen: whole({"error": {"message": echo(seen)}}, 401),
        lambda seen: stream(delta("a"), sse({"error": echo(seen)})),
        whole(b"<" + b"x" * 390 + KEY.encode()),  # lies across the point where a quotation is cut short
    )
    options = {
        "api_key": {"api_key": KEY},
        "header": {"headers": {"x-gateway": KEY}},
        "query": {"url": f"{server.url}?code={KEY}"},
        "userinfo": {"url": server.url.replace("//", f"//user:{KEY}@")},
        "extra_body": {"extra_body": {"provider": {"api_key": KEY}}},
    }
    backend = plain.backend(**options.get(place, {}))
    request = lp.Request("p", extra_body={"api_key": KEY} if place == "request" else None)
    result = lp.run(backend, Listed(*[request] * 3), lp.Concurrency(1), out=tmp_path / "out.jsonl")

    basic = base64.b64encode(f"user:{KEY}".encode()).decode()
    assert (basic if place == "userinfo" else KEY) in repr(server.requests[0])
    assert all("***" in record.error for record in result.records)
    shown = f"{backend!r} {result} {result.settings} {result.records} {caplog.text}"
    shown += (tmp_path / "out.jsonl").read_text(encoding="utf-8")
    assert KEY[:8] not in shown
    assert basic not in shown
