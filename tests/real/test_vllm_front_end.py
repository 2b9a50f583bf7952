"""vLLM's own front end judges our bodies and our prompts' lengths. A relay stands in for its engine."""

import json
import shutil
from contextlib import contextmanager

import httpx
import pytest
from scripted import DONE, Listed, Server, delta, sse, stream, usage, whole

import llmperf_sdk as lp
from real import servers

pytestmark = pytest.mark.heavy

TURNS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\nCONTENT"
    "{% for call in m.tool_calls or [] %}{{ call.function.name }}{{ call.function.arguments | tojson }}"
    "{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)
TOOLS_FIRST = "{% for tool in tools or [] %}{{ tool | tojson }}\n{% endfor %}"
PARTS = "{% for part in m.content or [] %}{% if part.type == 'text' %}{{ part.text }}{% endif %}{% endfor %}"
TEMPLATES = {
    "text": ("chat_template.jinja", TOOLS_FIRST + TURNS.replace("CONTENT", "{{ m.content or '' }}")),
    "parts": ("chat_template.jinja", TOOLS_FIRST + TURNS.replace("CONTENT", PARTS)),
    "processor": (
        "chat_template.json",
        json.dumps({"chat_template": TOOLS_FIRST + TURNS.replace("CONTENT", "{{ m.content or '' }}")}),
    ),
}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "description": "As Zürich <CH>"}}}
WHOLE_TOOL = {
    "type": "function",
    "function": {"name": "weather", "description": "Gives it.", "parameters": SCHEMA},
}
BARE_TOOL = {"function": {"name": "now"}, "type": "function"}
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
CALL = {"index": 0, "id": "call_1", "function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}


@contextmanager
def relay(front_end):
    def answer(request):
        route = request.path.removeprefix("/v1")
        rendered = client.post(f"{front_end}{route}/render", json=request.json)
        if not rendered.is_success:
            return whole(rendered.content, rendered.status_code)
        given = rendered.json()
        counts = usage(1, len((given[0] if isinstance(given, list) else given)["token_ids"]))
        if "messages" not in request.json:
            return stream(sse({"choices": [{"text": "Yes", "finish_reason": "length"}]}), counts, DONE)
        if request.json.get("tools"):
            return stream(delta(tool_calls=[CALL], finish="tool_calls"), counts, DONE)
        return stream(delta("Yes", finish="length"), counts, DONE)

    with httpx.Client(trust_env=False) as client, Server(answer) as server:
        yield server


@pytest.fixture(scope="module", params=TEMPLATES)
def vllm(request, tmp_path_factory, from_hub):
    from huggingface_hub import hf_hub_download

    folder, judge = tmp_path_factory.mktemp(request.param), from_hub(servers.MODEL_ID)[1]
    judge.save_pretrained(folder)
    (folder / "chat_template.jinja").unlink()
    shutil.copy(hf_hub_download(servers.MODEL_ID, "config.json"), folder)
    name, template = TEMPLATES[request.param]
    (folder / name).write_text(template, encoding="utf-8")
    with servers.vllm_front_end(folder) as url, relay(url) as server:
        server.tokenizer = lp.get_tokenizer(folder)
        yield server


def run(vllm, workload, requests=None, **options):
    backend = lp.get_backend("openai", url=vllm.url, model=servers.MODEL_NAME, server="vllm", **options)
    return lp.run(backend, workload, lp.Concurrency(1), requests=requests)


@pytest.mark.parametrize("count", ["model", "server"])
@pytest.mark.parametrize(
    ("shape", "amended", "options"),
    [
        ({}, {}, {}),
        ({"system": "Be brief.", "prefix_tokens": 40}, {}, {}),
        ({}, {"tools": [WHOLE_TOOL]}, {}),
        ({"system": "Be brief."}, {"tools": [WHOLE_TOOL, BARE_TOOL], "extra_body": NO_THINKING}, {}),
        ({}, {}, {"extra_body": NO_THINKING}),
        ({}, {}, {"extra_body": {"reasoning_effort": "none"}}),
        ({}, {}, {"api": "completions"}),
    ],
)
def test_generated_prompts_have_the_asked_length(vllm, count, shape, amended, options):
    workload = lp.Synthetic(vllm.tokenizer, prompt_tokens=300, output_tokens=1, count=count, seed=1, **shape)
    result = run(vllm, lp.amend(workload, **amended), 40, **options)
    assert [record.error or record.server_prompt_tokens for record in result.records] == [300] * 40


@pytest.mark.parametrize("tools", [None, [WHOLE_TOOL]])
def test_later_turns_are_accepted_and_counted_alike(vllm, tools):
    workload = lp.Synthetic(
        vllm.tokenizer, prompt_tokens=200, output_tokens=1, turns=3, turn_tokens=20, seed=2
    )
    records = run(vllm, lp.amend(workload, tools=tools), 3).records
    ours = [
        len(vllm.tokenizer.encode_chat(seen.json["messages"], tools=tools)) for seen in vllm.requests[-3:]
    ]
    assert [record.error or record.server_prompt_tokens for record in records] == ours
    assert ours[0] == 200


def test_a_datasets_rows_are_counted_with_their_tools(vllm):
    rows = [
        {"prompt": "Is it warm?", "tools": [BARE_TOOL, WHOLE_TOOL]},
        {"prompt": "Hi", "extra_body": NO_THINKING},
    ]
    records = run(vllm, lp.Dataset(rows, vllm.tokenizer, output_tokens=1)).records
    assert [r.requested_prompt_tokens for r in records] == [
        r.error or r.server_prompt_tokens for r in records
    ]


@pytest.mark.parametrize("api", ["chat", "completions"])
@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 0.5, "top_p": 0.9, "top_k": 5, "seed": 3, "stop": ["\n"]},
        {"top_k": 0},
        {"top_k": -1},
        {"cache_salt": "a", "is_repeat": True},
        {"token_detail": True},
        {"constraint": lp.Constraint(json_schema=SCHEMA)},
        {"constraint": lp.Constraint(regex="[ab]+")},
        {"constraint": lp.Constraint(choice=["a", "b"])},
        {"constraint": lp.Constraint(grammar='root ::= "a"')},
    ],
    ids=str,
)
def test_every_body_is_accepted(vllm, api, fields):
    (record,) = run(vllm, Listed(lp.Request("Hello", output_tokens=8, **fields)), api=api).records
    assert (record.http_status, record.error) == (200, None)
