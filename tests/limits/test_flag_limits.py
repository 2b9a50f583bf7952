"""A flag past a limit gets one line and exit code 2, before any traffic."""

import pytest
from command_line import llmperf
from scripted import Server, chat, stream

DEEP, DIGITS = "[" * 3000 + "]" * 3000, "9" * 5000


@pytest.mark.parametrize(
    ("command", "flag", "value", "cause"),
    [
        ("run", "--extra-body", f'{{"a": {DEEP}}}', "nested too deeply"),
        ("run", "--extra-body", f'{{"a": {"[" * 99}{"]" * 99}}}', "nested too deeply"),
        ("run", "--backend-option", f"extra_body={DEEP}", "nested too deeply"),
        ("run", "--price", f"hour={DIGITS}", "4,300 digits"),
        ("run", "--price", f"hour={DIGITS[:400]}", "over the limit"),
        ("run", "--requests", DIGITS, "--requests"),
        ("run", "--concurrency", "1000001", "over the limit"),
        ("run", "--stage", "concurrency=1..999999999:1", "over the limit"),
        ("run", "--rate", "1e16", "over the limit"),
        ("run", "--workers", "1025", "over the limit"),
        ("run", "--turns", "10001", "over the limit"),
        ("run", "--text", "x" * 5000, "too long"),
        ("sweep", "--prompt-tokens", "32,100000001", "over the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_flag_past_a_limit(command, flag, value, cause):
    with Server(stream(*chat("a"))) as server:
        flags = f"--url {server.url} --model m --tokenizer simulated --prompt-tokens 32 --output-tokens 1"
        done = llmperf(command, *flags.split(), flag, value)
    assert (done.returncode, done.stderr.count("\n"), server.connections) == (2, 1, 0)
    assert cause in done.stderr
    assert len(done.stderr) < 2100
