"""Actors and nodes that die, or are not fit."""

from functools import partial

import pytest
from fakes import Numbered, Steady, near

import llmperf_sdk as lp
from llmperf_ray import RayExecutor
from ray_cluster.namespaces import ADDRESS, OTHER, wait_for
from ray_cluster.test_ray_runs import refusal

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(400)]
RATE, REQUESTS = 20, 200


def first_records(out):
    wait_for(lambda: out.exists() and out.read_bytes().count(b"\n") > 20)
    return out.read_bytes()


def kill_actor(cluster):
    cluster.other.kill("ray::Host")


def kill_node(cluster):
    cluster.other.kill_node()


def cut_the_wire(cluster):
    cluster.other.ip_command("link set wire down")


@pytest.mark.parametrize(
    ("harm", "connected"),
    [(kill_actor, False), (kill_actor, True), (kill_node, False), (cut_the_wire, False)],
)
def test_a_loss_costs_only_what_had_not_been_reported(cluster, tmp_path, harm, connected):
    out = tmp_path / "run.jsonl"

    def measure():
        if connected:
            import ray

            ray.init(ADDRESS)
        load = lp.Rate(RATE, arrivals="constant")
        lp.run(Steady(ttft=0.5), Numbered(), load, requests=REQUESTS, workers=2, executor="ray", out=out)

    cluster.other.damaged = harm is not kill_actor
    with cluster.calling(measure) as finish:
        reported = first_records(out)
        harm(cluster)
        finish()
    assert out.read_bytes().startswith(reported)
    result = lp.load_result(out)
    assert [(r.index, r.due_at) for r in result.records] == [(n, near(n / RATE)) for n in range(REQUESTS)]
    lost = [worker["host"] for worker in result.settings.workers].index("other")
    assert {record.status for record in result.records[1 - lost :: 2]} == {"ok"}
    statuses = [record.status for record in result.records[lost::2]]
    assert statuses == sorted(statuses, key=["ok", "cancelled", "dropped"].index)
    assert set(statuses) == {"ok", "cancelled", "dropped"}
    assert result.findings[0].code == "worker_lost"
    assert f"worker {lost} died" in result.findings[0].message  # the link said so, before the engine gave up


def test_the_caller_outlives_the_head_node(cluster, tmp_path):
    out = tmp_path / "run.jsonl"

    def measure():
        lp.run(Steady(), Numbered(), lp.Rate(RATE), requests=9999, workers=2, executor="ray", out=out)

    cluster.head.damaged = cluster.other.damaged = True
    with cluster.calling(measure) as finish:
        reported = first_records(out)
        cluster.head.kill("gcs_server")  # ray start then ends the node's other processes
        finish()
    result = lp.load_result(out)
    assert out.read_bytes().startswith(reported)
    assert (len(result.records), result.findings[0].code) == (9999, "worker_lost")


def test_a_node_without_the_sdk_is_named(cluster, tmp_path):
    (tmp_path / "llmperf_sdk.py").write_text("raise ModuleNotFoundError(\"No module named 'llmperf_sdk'\")")
    cluster.restart_other(PYTHONPATH=str(tmp_path))
    told = cluster.call(partial(refusal, RayExecutor(resources={"far": 1})))
    assert f"llmperf_sdk does not load on the Ray node {OTHER}" in told


def test_a_node_with_another_version_is_refused(cluster, tmp_path):
    (tmp_path / "llmperf_sdk-0.0.1.dist-info").mkdir()
    (tmp_path / "llmperf_sdk-0.0.1.dist-info/METADATA").write_text("Name: llmperf-sdk\nVersion: 0.0.1\n")
    cluster.restart_other(PYTHONPATH=str(tmp_path))
    assert "has llmperf_sdk 0.0.1" in cluster.call(partial(refusal, RayExecutor(resources={"far": 1})))
