"""Targets for files and options. A reader may succeed or raise LLMPerfError, and what it gives must work."""

import contextlib
import io
import json
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path

import agent_traces as samples
import typer
from peer_files import EVERY_FORM
from tgi_stand_in import PREFILL, TEXT, TOKENS

import llmperf_helm as helm
import llmperf_sdk as lp
from llmperf_helm._cli import _read_models
from llmperf_sdk import _registry
from llmperf_sdk._cli import _app_with, targets, workload_flags
from llmperf_sdk._core.results.objective import as_objective
from llmperf_sdk.testing._tokenizer import SimulatedTokenizer

_TOKENIZER = SimulatedTokenizer()
_registry.discover = (lambda found: lambda: found)(_registry.discover())  # it would take most of each run
# A mutated name must not reach the hub.
targets.get_tokenizer = lp.get_tokenizer = lambda name, **options: _TOKENIZER


def _case(read, seed, name="input"):
    """The seed itself must be readable, or the case would try nothing."""
    path = Path(name)
    if not isinstance(seed, bytes):
        seed = (seed if isinstance(seed, str) else json.dumps(seed)).encode()

    def check(data):
        path.write_bytes(data)
        try:
            with suppress(*[lp.LLMPerfError] * (data != seed)):
                read(path)
        finally:
            path.write_bytes(seed)  # the other files of a folder stay whole

    path.parent.mkdir(exist_ok=True)
    path.write_bytes(seed)
    return check, seed


def _show(path):
    # Called one by one, since load_result words a reader's crash as a refusal.
    for read in (_registry.read_result, *_registry.discover().factories["reader"].values()):
        if (read is not _registry.read_result or path.is_file()) and (found := read(path)):
            for result in found if isinstance(found, list) else [found]:
                str(result), result.to_dict(records=True)
                result.save("again", overwrite=True)
                try:
                    _registry.read_result(Path("again"))
                except lp.LLMPerfError as error:
                    assert "nested too deeply" in str(error), f"saved, it does not open: {error}"
            return
    raise lp.LLMPerfError("no reader took it")


class _Model:
    async def generate(self, request, reply):
        reply.text("a")
        reply.text(" b")
        reply.finish("length", output_tokens=2)


@cache
def _ours():
    workload = lp.Mix({"a": lp.Synthetic(_TOKENIZER, prompt_tokens=8, output_tokens=2)})
    judged = {"objectives": ["ttft.p50 <= 1s"], "prices": {"hour": 2.0}}
    loads = {
        "closed": (lp.Concurrency(1), {"requests": 2, "warmup": 1}),
        "staged": (lp.Stages([(lp.Rate(100, arrivals="constant"), 0.02)] * 2), {}),
    }
    for name, (load, options) in loads.items():
        lp.run(_Model(), workload, load, **options).reassess(**judged).save(name)
    Path("other").write_text(json.dumps(EVERY_FORM["genai-perf summary"]))
    lp.load_result("other").save("summary")
    return [Path(name).read_bytes() for name in (*loads, "summary")]


def results():
    sample = b'{"server":{"at":0.5,"waiting":1,"kv_cache_usage":0.5}}\n{"end"'
    return [_case(_show, seed.replace(b'{"end"', sample)) for seed in _ours()]


def peers():
    details = {"finish_reason": "length", "generated_tokens": 2, "prefill": PREFILL, "tokens": TOKENS[:2]}
    said = {"content": "a", "tool_calls": [{"index": 0, "function": {"name": "f", "arguments": "{}"}}]}
    usage = {"prompt_tokens": 4, "completion_tokens": 2}
    snapshots = [
        {"details": details, "generated_text": TEXT},
        *(
            [{"choices": [{"index": 0, "finish_reason": "stop", **part}], "model": "m", "usage": usage}] * 2
            for part in ({"delta": said}, {"message": said}, {"text": "a"})
        ),
    ]
    return [_case(_show, seed) for seed in (*EVERY_FORM.values(), *snapshots)]


def folders():
    def show(load, path):
        saved = load(path.parent)
        str(saved), saved.to_dict()

    def estimate(path):
        return [model.predict(150, 4) for model in helm.read_parameters(path).values()]

    targets = {"t": lp.Target(_Model(), _TOKENIZER)}
    lp.sweep(targets, prompt_tokens=8, output_tokens=2, requests=1, out="sweep")
    Path("capacity").mkdir()
    Path("capacity/run-01.jsonl").write_bytes(_ours()[0])
    search = {"format": "llmperf_sdk.capacity", "version": 1, "by": "rate", "stopped_by": "budget"}
    search["trials"] = [{"run": 1, "level": 2.0, "verdict": "met", "reason": ""}]
    arguments = {"num_prompt_tokens": 8, "tokenizer": "huggingface/gpt2"}
    spec = {"name": "n", "scenario_spec": {"args": arguments}}
    spec["adapter_spec"] = {"model": "m", "max_tokens": 4, "temperature": 0.0, "stop_sequences": ["#"]}
    completion = {"text": " a", "tokens": [{"text": " a"}], "finish_reason": {"reason": "length"}}
    result = {"success": True, "cached": True, "request_time": 0.5, "request_datetime": 1, "batch_size": 1}
    state = {"instance": {"id": "i"}, "request": {"prompt": "p", "max_tokens": 4}}
    state["result"] = result | {"completions": [completion]}
    names = ("inference_runtime", "num_prompt_tokens", "num_output_tokens")
    stats = [{"instance_id": "i", "stats": [{"name": {"name": n}, "count": 1, "mean": 4} for n in names]}]
    costs = {"runtime_per_output_token": 0.01, "runtime_for_prompt_tokens": {"100": 0.1, "200": 0.2}}
    return [
        _case(partial(show, lp.load_sweep), Path("sweep/sweep.json").read_bytes(), "sweep/sweep.json"),
        _case(partial(show, lp.load_capacity), search, "capacity/capacity.json"),
        _case(_show, spec, "states/run_spec.json"),
        _case(_show, {"request_states": [state] * 2}, "states/scenario_state.json"),
        _case(_show, spec, "stats/run_spec.json"),
        _case(_show, stats, "stats/per_instance_stats.json"),
        _case(estimate, {"m": costs | {"overhead": 0.1}}),
    ]


def _plan(workload):
    backend = _backend()
    for request in islice(workload.requests(lp.Context(form="chat", check=backend.prepare)), 3):
        backend.prepare(request)


@cache
def _backend():
    return lp.get_backend("openai", url="http://127.0.0.1:9", model="m", server="vllm")


def datasets():
    def read(path):
        _plan(lp.Dataset(path, _TOKENIZER, multi_turn=path.stat().st_size % 2 == 0))

    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}] * 2
    row = {"prompt": "a", "system": "s", "max_tokens": 4, "temperature": 0.5, "top_k": 3, "seed": 1, "at": 1}
    row |= {"stop": ["#"], "label": "l", "extra_body": {"a": {"b": 1}}, "prompt_tokens": 3}
    row |= {"follow_ups": [{"prompt": "b", "think_time": 1}, {"messages": chat[:1]}]}
    seeds = [
        row,
        [{"prompt": "a", "constraint": {"choice": ["a", "b"]}}, {"prompt": "b"}],
        {"messages": chat, "tools": [{"type": "function", "function": {"name": "f"}}]},
        [{"id": "1", "conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]}],
        {"custom_id": "1", "url": "/v1/chat/completions", "body": {"messages": chat, "max_tokens": 4}},
        'prompt,max_tokens,temperature,stop\n"a, b",4,0.5,"[""#""]"\nc,"1,024",1,#\n',
        'Title\n\nmessages;at\n"[{""role"": ""user"", ""content"": ""a""}]";1,5\n',
        "one line\nand another\n".encode("utf-16"),
    ]
    return [_case(read, seed) for seed in seeds]


def traces():
    def read(path):
        _plan(lp.Trace(path, _TOKENIZER, max_prompt_tokens=600))

    row = {"timestamp": 0, "input_length": 20, "output_length": 4, "hash_ids": [1]}
    seeds = [
        f"{json.dumps(row)}\n{json.dumps(row | {'timestamp': 5})}\n",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46.68,20,4\n2023-11-16 18:15:50.9,30,5\n",
        "Timestamp,Model,Request tokens,Response tokens\n5,ChatGPT,20,4\n45,GPT-4,30,0\n",
        "time;prompt_tokens;output_tokens\n16.11.2023 6:15:46 PM +01;20;4\n17.11.2023 6:15:47 PM +01;20;4\n",
    ]
    return [_case(read, seed) for seed in seeds]


def agents():
    def read(path):
        options = {"prompt_scale": 0.5, "max_idle": 2, "span": (0, 99)} if path.stat().st_size % 2 else {}
        _plan(lp.Trace(path, _TOKENIZER, max_prompt_tokens=600, clip_output_tokens=9, **options))

    said = [{"role": "user", "parts": [{"type": "text", "content": "a"}, {"type": "tool_call", "name": "f"}]}]
    told = samples.span(
        "d", 13, 14, "root", input__messages=said, output__text="b", tool__definitions=[{"name": "f"}]
    )
    rounds = [samples.round_of("a", n, 50 + n, 20, 1, n, n + 1) for n in range(2)]
    chats = [samples.chat(0, -1, 0, 40, 1, [1, 2]), samples.chat(1, 0, 1.5, 60, 1, [1, 2, 3])]
    traces = [
        [samples.AGENT],
        rounds,
        chats,
        samples.MOONCAKE,
        [*samples.SPANS, told],
        samples.as_otlp(samples.SPANS),
    ]
    messages = [row | {"conversation_id": "a"} for row in samples.MESSAGES]
    return [
        *(_case(read, rows) for rows in traces),
        _case(lambda path: _plan(lp.Dataset(path, _TOKENIZER)), messages),
    ]


_SWEEP = """prompt_tokens = [16, 32]
output_tokens = 4
concurrency = [1, 2]
rate = 2
arrivals = "constant"
repeats = 2
requests = 3
warmup = 1
timeout = 5
seed = 1
count = "text"
objectives = ["ttft.p99 <= 1s"]
[backends.local]
backend = "openai"
url = "http://127.0.0.1:9/v1"
server = "vllm"
api = "chat"
headers = {x-team = "a"}
extra_body = {min_p = 0.1}
temperature = 0.5
[models.m]
tokenizer = "simulated"
tokenizer_options = {}
context_tokens = 8192
stop = ["#"]
prices = {hour = 2}
"""
_MIX = """[chat]
weight = 3
prompt_tokens = "lognormal:40,0.5,max=60"
output_tokens = [2, 4]
system = "s"
prefix_tokens = 4
prefixes = 2
turns = 2
turn_tokens = 8
think_time = 1
text = "prose"
count = "text"
seed = 1
[support]
dataset = "rows.txt"
multi_turn = true
"""


def toml():
    command = typer.main.get_command(_app_with(["sweep"]))

    def sweep(path):
        with contextlib.redirect_stdout(io.StringIO()):
            command(["sweep", str(path), "--dry-run"], standalone_mode=False)

    def mix(path):
        _plan(workload_flags._mix(path, {"tokenizer": _TOKENIZER}, 1))

    Path("rows.txt").write_text("one line\n")
    models = '["a/b"]\nurl = "http://127.0.0.1:9"\ntokenizer = "t"\ncontext_tokens = 2048\nstream = true\n'
    return [_case(sweep, _SWEEP), _case(mix, _MIX), _case(_read_models, models)]


def entries():
    def read(path):
        return [helm.expand(entry, models=["a/b"]) for entry in helm.read_entries(path, priority=2)]

    name = "synthetic_efficiency:model=a/b,tokenizer=default,num_prompt_tokens=1,num_output_tokens=2"
    seeds = [f'entries: [\n  # a\n  {{description: "{name}", priority: 1}}\n]\n', f"{name}\nmmlu:a=b # c\n"]
    return [_case(read, seed) for seed in (*seeds, f'"{name}": {{priority: 1}}\n')]


def constraints():
    def constrain(kind, path):
        try:
            text = path.read_text(errors="replace")
            source = json.loads(text) if kind == "json_schema" else text
        except (ValueError, RecursionError):
            return
        lp.Constraint(**{kind: source}).check('{"a": [1, 2', stopped_short=True)

    def objective(path):
        parsed = as_objective(path.read_text(errors="replace"))
        assert as_objective(str(parsed)) == parsed

    grammar = 'root ::= "{" item{1,3} ("," item)* # c\nitem ::= [^a-z\\x00\\u00e9]+ | "\\U0001F600" .?\n'
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object", "$id": "urn:a"}
    schema["properties"] = {"a": {"$ref": "#/$defs/a"}, "b": {"type": "string", "pattern": "^a{2}$"}}
    schema["$defs"] = {"a": {"type": "array", "items": {"minimum": 1}}}
    sources = {"grammar": grammar, "json_schema": schema, "regex": r"(?i)(?P<a>[a-z]{2,5}|\d+){3}\p{L}?"}
    return [
        *(_case(partial(constrain, kind), seed) for kind, seed in sources.items()),
        *(_case(objective, seed) for seed in ("ttft.p99 <= 500ms", "error_rate<1.5e-1%")),
    ]


TARGETS = {
    t.__name__: t for t in (results, peers, folders, datasets, traces, agents, toml, entries, constraints)
}
