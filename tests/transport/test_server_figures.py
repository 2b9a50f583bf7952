import json

import pytest
from scripted import Listed, Server, chat, delta, sse, stream, whole

import llmperf_sdk as lp
from llmperf_sdk.testing import SimulatedServer, SimulatedTokenizer


def one(script, **options):
    with Server(script) as server:
        backend = lp.get_backend("openai", url=server.url, model="m", **options)
        return lp.run(backend, Listed(), lp.Concurrency(1), requests=1)


@pytest.mark.parametrize(
    ("status", "headers", "limited", "wait"),
    [
        (429, {"retry_after": "7"}, True, 7),
        (429, {"retry_after": "7", "retry_after_ms": "6500"}, True, 6.5),
        (429, {"retry_after": "Wed, 21 Oct 2015 07:28:00 GMT"}, True, 0),
        (429, {"retry_after": "soon"}, True, None),
        (529, {}, True, None),
        (503, {"retry_after": "2"}, True, 2),
        (500, {"retry_after": "2"}, False, None),
    ],
)
def test_rate_limit_replies_land_in_common_fields(status, headers, limited, wait):
    result = one(whole({"error": {"message": "no"}}, status, **headers))
    assert (result.records[0].rate_limited, result.records[0].retry_after) == (limited, wait)
    assert result.summary.rate_limited == limited


def test_overload_inside_a_stream_is_a_rate_limit_too():
    result = one(stream(delta("a"), sse({"error": {"message": "Model is overloaded"}})))
    assert (result.records[0].error_kind, result.records[0].rate_limited) == ("server", True)
    assert "Lower the load" in result.findings[0].remedy


def test_server_metrics_show_the_queue_and_load_back(tmp_path):
    workload = lp.Synthetic(SimulatedTokenizer(), prompt_tokens=100, output_tokens=50, prefix_tokens=60)
    with SimulatedServer(max_batch=2) as server:
        backend = lp.get_backend("openai", url=server.url, model=server.model, metrics=True)
        result = lp.run(backend, workload, lp.Concurrency(5), duration=1.2, out=tmp_path / "a")
    first, *_, last = samples = result.server_metrics
    assert (first.at, first.running, first.cache_hits) == (0, 0, 0)
    assert (max(s.running for s in samples), max(s.waiting for s in samples)) == (2, 3)
    assert last.cache_hits == sum(record.cached_tokens for record in result.records)
    assert "up to 2 running, up to 3 waiting" in str(result)
    assert "/metrics" in result.settings.setup_requests[-1]
    assert lp.load_result(tmp_path / "a") == result


PAGE = b"""# HELP vllm:num_requests_waiting Requests.
vllm:num_requests_waiting{engine="0",model="a}b \\" 9"} 2.0
vllm:num_requests_waiting{engine="1"} 3 1700000000
vllm:num_requests_waiting_by_reason{reason="capacity"} 100
vllm:kv_cache_usage_perc{engine="0"} 0.25
vllm:kv_cache_usage_perc{engine="1"} 7.5e-1
vllm:num_requests_running NaN
"""


def test_engines_add_up_and_another_host_gets_no_key():
    with Server(whole(PAGE)) as page:
        result = one(
            stream(*chat("a")), api_key="sk-very-secret", metrics=f"{page.url}/page?token=also-secret"
        )
    sample = result.server_metrics[0]
    assert (sample.waiting, sample.kv_cache_usage, sample.running) == (5, 0.5, None)
    assert not any("authorization" in seen.headers for seen in page.requests)
    assert "secret" not in json.dumps(result.settings.setup_requests)


@pytest.mark.parametrize(
    ("script", "cause"), [(whole(b"", 501), "HTTP 501"), (whole(b"up 1\n"), "none of the")]
)
def test_a_wrong_metrics_page_is_refused_before_traffic(script, cause):
    with Server(script) as page, pytest.raises(lp.ConfigError, match=cause):
        one(stream(*chat("a")), metrics=page.url)


def test_a_page_that_fails_later_costs_only_a_finding():
    with Server(whole(PAGE), whole(b"", 500)) as page:
        result = one(stream(*chat("a")), metrics=page.url)
    assert result.summary.succeeded == 1
    assert "server_metrics_failed" in [finding.code for finding in result.findings]
