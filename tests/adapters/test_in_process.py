"""transformers' own generate() is the judge."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import anyio
import pytest
from scripted import Listed

import llmperf_sdk as lp
from llmperf_sdk.testing import check_backend

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COUNTING = "One, two, three, four,"


def test_a_missing_torch_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(lp.ConfigError, match=r"needs torch.*\[transformers\]"):
        lp.get_backend("transformers", model=SMOL)


def test_the_plugin_imports_nothing_heavy():
    code = "import sys, llmperf_transformers; assert not {'torch', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture(scope="module")
def torch():
    torch = pytest.importorskip("torch")
    before = torch.get_num_threads()
    torch.set_num_threads(1)  # its threads spin while they wait, which is slow on a busy machine
    yield torch
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def chat(torch):
    return lp.get_backend("transformers", model=SMOL, dtype="float32")


@pytest.fixture(scope="module")
def completions(torch):
    return lp.get_backend("transformers", model=SMOL, dtype="float32", api="completions")


@pytest.fixture(scope="module")
def judge(torch):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype="float32")

    def generate(prompt, **settings):
        if isinstance(prompt, list):
            prompt = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, tokenize=False)
        inputs = tokenizer(prompt, return_tensors="pt")
        out = model.generate(**inputs, return_dict_in_generate=True, output_logits=True, **settings)
        ids = out.sequences[0, inputs.input_ids.shape[1] :].tolist()
        logprobs = [float(row.log_softmax(-1)[0, id]) for row, id in zip(out.logits, ids, strict=True)]
        return inputs.input_ids[0].tolist(), ids, tokenizer.decode(ids, skip_special_tokens=True), logprobs

    return generate


def ask(backend, prompt=None, **fields):
    request = lp.Request(prompt, token_detail=True, **fields)
    return lp.run(backend, Listed(request), lp.Concurrency(1)).records[0]


def agree(record, verdict):
    prompt, ids, text, logprobs = verdict
    assert (record.error, record.text) == (None, text)
    assert (record.prompt_tokens, record.output_tokens) == (len(prompt), len(ids))
    assert [token.id for token in record.prompt_detail + record.output_detail] == prompt + ids
    assert [token.logprob for token in record.output_detail] == pytest.approx(logprobs, abs=1e-3)


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("llmperf-transformers")]


@pytest.mark.heavy
class TestWithTorch:
    def test_both_apis_conform_and_leave_the_random_state(self, torch, chat, completions):
        before = torch.get_rng_state()
        check_backend(chat)
        check_backend(completions, lp.Request(COUNTING, output_tokens=3, temperature=1))
        assert torch.equal(torch.get_rng_state(), before)

    def test_a_chat_ends_by_itself_unless_the_length_is_forced(self, chat, judge):
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        free = ask(chat, messages=messages)
        agree(free, judge(messages, max_new_tokens=40))
        assert (free.finish_reason, free.output_detail[-1].special) == ("stop", True)
        assert list(free.chunk_tokens) == [1] * (free.output_tokens - 1)
        length = free.output_tokens + 2
        forced = ask(chat, messages=messages, output_tokens=length)
        agree(forced, judge(messages, min_new_tokens=length, max_new_tokens=length))
        assert forced.finish_reason == "length"

    @pytest.mark.parametrize("length", [2, 7])
    def test_characters_of_several_tokens_from_a_prompt_of_ids(self, completions, judge, length):
        verdict = judge("🦩🦩🦩鬱 " * 3 + "🦩", min_new_tokens=length, max_new_tokens=length)
        record = ask(completions, verdict[0], output_tokens=length)
        agree(record, verdict)
        assert not record.text.isascii() and 0 in record.chunk_chars

    def test_a_token_that_completes_no_character_has_its_own_time(self, completions, judge):
        verdict = judge("🦜" * 6, max_new_tokens=6)
        record = ask(completions, verdict[0], output_tokens=6)
        assert (record.text, record.chunk_tokens, record.chunk_chars) == (verdict[2], (1,) * 6, (0, 0, 1) * 2)

    def test_loading_is_quiet_and_happens_once(self, torch, monkeypatch, capfd):
        backend, before = lp.get_backend("transformers", model=SMOL, api="completions"), torch.get_rng_state()
        result = lp.run(backend, Listed(lp.Request("a", output_tokens=1)), lp.Concurrency(1))
        assert result.settings.backend["dtype"] == "bfloat16"
        assert torch.equal(torch.get_rng_state(), before)
        assert "Loading" not in capfd.readouterr().err
        monkeypatch.setattr("transformers.AutoModelForCausalLM.from_pretrained", None)
        assert ask(backend, "a", output_tokens=1).status == "ok"

    def test_runs_in_two_threads_share_the_model(self, completions):
        with ThreadPoolExecutor(2) as pool:
            texts = pool.map(lambda _: ask(completions, COUNTING, output_tokens=3).text, range(2))
        assert list(texts) == [" five, six"] * 2

    def test_synthetic_lengths_are_exact(self, chat, from_hub):
        workload = lp.Synthetic(from_hub(SMOL)[0], prompt_tokens=48, output_tokens=2, seed=0)
        records = lp.run(chat, workload, lp.Concurrency(1), requests=2).records
        assert [(r.server_prompt_tokens, r.server_output_tokens) for r in records] == [(48, 2)] * 2

    @pytest.mark.parametrize(
        "settings", [{"temperature": 1.5, "top_k": 30, "top_p": 0.9}, {"temperature": 3.0}]
    )
    def test_seeded_sampling(self, torch, completions, judge, settings):
        with torch.random.fork_rng():
            torch.manual_seed(7)
            verdict = judge("Once", do_sample=True, min_new_tokens=6, max_new_tokens=6, **settings)
        agree(ask(completions, "Once", output_tokens=6, seed=7, **settings), verdict)

    def test_min_p_comes_from_the_generation_config(self, torch, judge, tmp_path):
        import transformers

        model = transformers.AutoModelForCausalLM.from_pretrained(SMOL)
        model.generation_config.update(do_sample=True, min_p=0.5)
        model.save_pretrained(tmp_path)
        transformers.AutoTokenizer.from_pretrained(SMOL).save_pretrained(tmp_path)
        backend = lp.get_backend("transformers", model=tmp_path, dtype="float32", api="completions")
        with torch.random.fork_rng():
            torch.manual_seed(7)
            verdict = judge(
                "Once", do_sample=True, temperature=2.0, min_p=0.5, min_new_tokens=6, max_new_tokens=6
            )
        agree(ask(backend, "Once", output_tokens=6, seed=7, temperature=2.0), verdict)

    def test_a_stop_sequence_across_tokens_is_left_out(self, completions, judge):
        text = judge(COUNTING, max_new_tokens=6)[2]
        record = ask(completions, COUNTING, output_tokens=9, stop=["x, sev", "five!"])
        assert (record.text, record.finish_reason) == (text[: text.index("x, sev")], "stop")

    @pytest.mark.parametrize("loop", ["asyncio", "trio"])
    def test_requests_wait_their_turn(self, completions, loop):
        workload = Listed(*[lp.Request(COUNTING, output_tokens=2)] * 3)
        records = anyio.run(lp.arun, completions, workload, lp.Concurrency(3), backend=loop).records
        for earlier, later in pairwise(sorted(records, key=lambda record: record.sent_at)):
            assert later.server_queue_time > earlier.server_queue_time
            assert later.ttft >= later.server_queue_time + later.server_prefill_time

    def test_a_timeout_or_cancellation_leaves_no_thread(self, completions):
        workload = Listed(*[lp.Request(COUNTING, output_tokens=8000)] * 2)
        result = lp.run(completions, workload, lp.Concurrency(2), timeout=0.3)
        assert [record.error_kind for record in result.records] == ["timeout"] * 2
        assert not workers()

        async def cancel():
            task = asyncio.create_task(lp.arun(completions, workload, lp.Concurrency(2)))
            while not workers():
                await asyncio.sleep(0.01)
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() and not workers()

        asyncio.run(cancel())

    def test_too_long_a_request_fails_alone(self, completions):
        record = ask(completions, COUNTING, output_tokens=8190)
        assert record.error_kind == "server" and "context of 8192" in record.error

    def test_refusals(self, chat, completions, tmp_path):
        for backend, prompt, fields in [
            (chat, "p", {"constraint": lp.Constraint(regex="a")}),
            (chat, "p", {"tools": [{}]}),
            (chat, "p", {"extra_body": {"a": 1}}),
            (chat, "p", {"top_p": 2}),
            (chat, [1], {}),
            (completions, "", {}),
            (completions, [10**6], {}),
            (lp.get_backend("transformers", model=tmp_path), "p", {}),
        ]:
            with pytest.raises(lp.ConfigError):
                ask(backend, prompt, **fields)
