"""What the Ray plugin does without Ray. The tests on a cluster are in tests/ray_cluster."""

import sys
from functools import partial
from itertools import count

import pytest
from fakes import Numbered, Steady
from hypothesis import given
from hypothesis import strategies as st

import llmperf_sdk as lp
from llmperf_ray import RayExecutor, _host
from llmperf_ray._stream import framed, take_message


@pytest.mark.parametrize(
    ("executor", "variable", "message"),
    [
        ("ray", "", r"install llmperf_sdk with its extra, \[ray\]"),
        ("ray:127.0.0.1:1", "local", "needs ray"),
        ("ray:local", "", "would start a cluster"),
        ("ray", "local", "would start a cluster"),
    ],
)
def test_a_missing_extra_or_cluster_is_refused(monkeypatch, executor, variable, message):
    monkeypatch.setitem(sys.modules, "ray", None)  # also keeps an installed Ray from running here
    monkeypatch.setenv("RAY_ADDRESS", variable)
    with pytest.raises(lp.ConfigError, match=message):
        lp.run(Steady(), Numbered(), lp.Concurrency(1), requests=1, executor=executor)


@pytest.mark.parametrize(
    "options",
    [{"address": None}, {"cpus": 0}, {"timeout": "1"}, {"resources": ["a"]}, {"resources": {"a": -1}}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(lp.ConfigError):
        RayExecutor(**options)


@given(messages=st.lists(st.binary(max_size=300), max_size=5), most=st.integers(1, 400))
def test_all_that_a_worker_sent_arrives_in_pieces_of_any_size(messages, most):
    buffer, pieces = _host.MessageBuffer(), bytearray()
    for message in messages:
        buffer.send(message)
    buffer.close()
    received = []
    while (piece := buffer.take(most)) is not None:
        assert len(piece) <= most
        pieces.extend(piece)
        received += iter(lambda: take_message(pieces), None)
    assert received == messages


def test_a_worker_that_is_cut_off_sees_its_link_end():
    buffer = _host.MessageBuffer(now=partial(next, count(0, 60)))
    buffer.put(framed(b"last"))
    assert buffer.receive() == b"last"
    with pytest.raises(EOFError):
        buffer.receive()
