"""URLs, TLS, proxies and credentials."""

import asyncio
import base64
import logging

import httpx
import pytest
import trustme
from scripted import Listed, chat, delta, sse, stream, whole

import llmperf_sdk as lp
from llmperf_sdk.http import proxy_for

GOOD = stream(*chat("a"))
KEY = "sk-dummy0123456789"
PLACES = ["api_key", "header", "cookie", "query", "userinfo", "username", "extra_body", "request"]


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


@pytest.mark.parametrize("files", [1, 2])
def test_a_client_certificate(serve, ca, ca_file, transport, tmp_path, files):
    authority = trustme.CA()
    mine, paths = authority.issue_cert("client.test"), (tmp_path / "cert.pem", tmp_path / "key.pem")
    (mine.cert_chain_pems[0] if files == 2 else mine.private_key_and_cert_chain_pem).write_to_path(paths[0])
    mine.private_key_pem.write_to_path(paths[1])
    server, options = serve(GOOD, tls=ca, clients=authority), {"transport": transport, "verify": ca_file}
    assert (run(server.url, **options).summary.errors, server.requests) == ({"connection": 1}, [])
    assert run(server.url, cert=paths if files == 2 else paths[0], **options).summary.succeeded == 1
    with pytest.raises(lp.ConfigError, match="cert: cannot load"):
        run(server.url, cert=paths[1], **options)


def test_ipv6(serve, transport, ca, ca_file):
    try:
        server = serve(GOOD, host="::1", tls=ca)
    except OSError:
        pytest.skip("there is no IPv6 loopback")
    assert run(server.url, transport=transport, verify=ca_file).summary.succeeded == 1
    assert server.requests[0].headers["host"] == f"[::1]:{server.port}"


def test_every_call_to_another_machine_takes_the_environments_proxy(serve, monkeypatch):
    """Only the proxy would look the name up, and it answers by itself."""
    proxy = serve(whole({"data": [{"id": "m"}]}), GOOD, lists_models=True)
    monkeypatch.setenv("HTTP_PROXY", proxy.origin.replace("//", f"//user:{KEY}@"))
    result = run(base := "http://llm.invalid/v1", model=None)
    assert [seen.path for seen in proxy.requests] == [f"{base}/models", f"{base}/chat/completions"]
    assert (result.summary.succeeded, result.settings.backend["proxy"]) == (1, proxy.origin)


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
def test_no_call_to_loopback_takes_the_environments_proxy(serve, monkeypatch, variable):
    page = whole(b"vllm:num_requests_running 1\n")
    answers = {
        "/v1/models": whole({"data": [{"id": "m"}]}),
        "/metrics": page,
        "/tokenize": whole({"tokens": [1]}),
    }
    server, proxy = serve(lambda seen: answers.get(seen.path, GOOD), lists_models=True), serve(GOOD)
    monkeypatch.setenv(variable, proxy.origin)
    result = run(server.url, model=None, metrics=True)
    assert lp.get_tokenizer(f"server:{server.url}").encode("a") == [1]
    assert (result.summary.succeeded, result.settings.backend["transport"]) == (1, "tuned")
    assert (result.server_metrics[0].running, proxy.connections) == (1, 0)


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        *((host, "", False) for host in "localhost LOCALHOST. a.localhost 127.8.9.1 127.1 0.0.0.0".split()),
        *((host, "", False) for host in "[::1] [::] [::ffff:127.0.0.1] [0:0:0:0:0:0:0:1]".split()),
        *((host, "", True) for host in "localhost.invalid 127.0.0.1.invalid 192.0.2.1 [2001:db8::1]".split()),
        ("llm.invalid", "other.invalid, llm.invalid", False),
        *(("192.0.2.1", entry, False) for entry in "* a.invalid,* 192.0.2.0/24 http://192.0.2.1".split()),
        ("192.0.2.1", "192.0.3.0/24", True),
    ],
)
def test_which_hosts_take_the_environments_proxy(monkeypatch, host, no_proxy, proxied):
    monkeypatch.setenv("HTTP_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(f"http://{host}:8000/v1") == ("http://proxy.invalid:3128" if proxied else None)


def test_a_proxy_that_is_asked_for_takes_every_call(serve, monkeypatch):
    answers = {"metrics": whole(b"vllm:num_requests_running 1\n"), "tokenize": whole({"tokens": [1]})}
    server, proxy = serve(GOOD), serve(lambda seen: answers.get(seen.path.rpartition("/")[2], GOOD))
    monkeypatch.setenv("NO_PROXY", "*")
    assert run(server.url, proxy=proxy.origin, metrics=True).summary.succeeded == 1
    lp.get_tokenizer(f"server:{server.url}", proxy=proxy.origin)
    paths = {seen.path.removeprefix(server.origin) for seen in proxy.requests}
    assert (paths, server.connections) == ({"/metrics", "/v1/chat/completions", "/tokenize"}, 0)


def test_a_bad_proxy_is_refused_without_its_password(serve):
    with pytest.raises(lp.ConfigError, match="proxy cannot be used") as caught:
        run(serve(GOOD).url, proxy=f"gopher://user:{KEY}@127.0.0.1:1")
    assert KEY not in str(caught.value)


def test_a_refused_tunnel_is_a_failure_to_connect(serve, ca, ca_file):
    server, proxy = serve(GOOD, tls=ca), serve(whole(b"", 407))
    record = run(server.url, verify=ca_file, api_key=KEY, proxy=proxy.origin).records[0]
    assert (record.error_kind, record.sent_at, "407" in record.error) == ("connection", None, True)
    assert {(seen.method, "authorization" in seen.headers) for seen in proxy.requests} == {("CONNECT", False)}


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


@pytest.mark.parametrize("place", PLACES)
def test_a_credential_is_sent_and_shows_nowhere(plain, place, tmp_path, caplog):
    def echo(seen):
        return f"{KEY} in {seen.path} {seen.headers.get('authorization')}"

    caplog.set_level(logging.DEBUG)
    server = plain.serve(
        lambda seen: whole({"error": {"message": echo(seen)}}, 401, x_echo=KEY),
        lambda seen: stream(delta("a"), sse({"error": echo(seen)})),
        whole(b"<" + b"x" * 390 + KEY.encode()),  # lies across the point where a quotation is cut short
    )
    options = {
        "api_key": {"api_key": KEY},
        "header": {"headers": {"x-gateway": KEY}},
        "cookie": {"headers": {"cookie": f"theme=dark; session={KEY}"}},
        "username": {"url": server.url.replace("//", f"//{KEY}:password@")},
        "query": {"url": f"{server.url}?code={KEY}"},
        "userinfo": {"url": server.url.replace("//", f"//user:{KEY}@")},
        "extra_body": {"extra_body": {"provider": {"api_key": KEY}}},
    }
    backend = plain.backend(**options.get(place, {}))
    request = lp.Request("p", extra_body={"api_key": KEY} if place == "request" else None)
    result = lp.run(backend, Listed(*[request] * 3), lp.Concurrency(1), out=tmp_path / "out.jsonl")

    basic = base64.b64encode((f"{KEY}:password" if place == "username" else f"user:{KEY}").encode()).decode()
    assert (basic if place.startswith("user") else KEY) in repr(server.requests[0])
    assert all("***" in record.error for record in result.records)
    shown = f"{backend!r} {result} {result.settings} {list(result.records)} {caplog.text}"
    shown += (tmp_path / "out.jsonl").read_text(encoding="utf-8")
    assert KEY[:8] not in shown
    assert basic not in shown


def test_a_proxys_password_shows_nowhere(serve, monkeypatch):
    proxy = serve(lambda seen: whole(f"{KEY} {seen.headers['proxy-authorization']}".encode(), 407))
    monkeypatch.setenv("http_proxy", proxy.origin.replace("//", f"//user:{KEY}@"))
    assert run("http://llm.invalid/v1").records[0].error == "HTTP 407: *** ***"


def test_a_supplied_client_logs_no_credential(serve, caplog):
    async def main():
        async with httpx.AsyncClient(cookies={"session": KEY[::-1]}) as client:
            backend = lp.get_backend("openai", url=f"{server.url}?code={KEY}", model="m", client=client)
            runs = lp.arun(backend, Listed(), lp.Concurrency(1)), client.post(f"{server.url}/own")
            return (await asyncio.gather(*runs))[0]

    caplog.set_level(logging.DEBUG)
    server = serve(lambda seen: whole(seen.headers["cookie"].encode(), 403))
    assert asyncio.run(main()).records[0].error == "HTTP 403: session=***"
    assert ("/v1/own" in caplog.text, KEY in caplog.text) == (True, False)
    assert logging.getLogger("httpx").filters == []


def test_a_redirect_takes_no_credential_along(plain, serve):
    elsewhere = serve(GOOD)
    plain.serve(whole(b"", 307, location=f"{elsewhere.url}/chat/completions"), lists_models=True)
    assert run(plain.server.url, api_key=KEY).records[0].http_status == 307
    with pytest.raises(lp.ConfigError, match="307"):
        run(plain.server.url, api_key=KEY, model=None)
    assert elsewhere.connections == 0
