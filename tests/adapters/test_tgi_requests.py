import json

import jsonschema
import pytest
from scripted import Listed, Server
from tgi_stand_in import tgi

import llmperf_sdk as lp

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
TOOL = {"type": "function", "function": {"name": "f", "description": "Does it.", "parameters": SCHEMA}}
CHAT, WHOLE = {"api": "chat"}, {"stream": False}
# The backend's options, the request's settings, and fields of the body. None stands for one left out.
CASES = [
    ({}, {}, {"details": True, "do_sample": False, "max_new_tokens": None}),
    ({}, {"temperature": 0, "top_p": 0.5, "top_k": 4}, {"do_sample": False, "top_p": None, "top_k": None}),
    ({}, {"temperature": 1, "top_p": 1, "top_k": -1}, {"do_sample": True, "top_p": None, "top_k": None}),
    ({}, {"temperature": 0.5, "top_p": 0.9, "top_k": 4}, {"temperature": 0.5, "top_p": 0.9, "top_k": 4}),
    ({}, {"seed": 3, "stop": "x", "output_tokens": 5}, {"seed": 3, "stop": ["x"], "max_new_tokens": 5}),
    ({}, {"constraint": lp.Constraint(json_schema=SCHEMA)}, {"grammar": {"type": "json", "value": SCHEMA}}),
    (
        {},
        {"constraint": lp.Constraint(choice=["a b", "c++ (d)"])},
        {"grammar": {"type": "regex", "value": r"(a b|c\+\+ \(d\))"}},
    ),
    ({"extra_body": {"parameters": {"adapter_id": "a"}}}, {}, {"adapter_id": "a", "details": True}),
    (WHOLE | {"best_of": 2}, {"temperature": 1}, {"best_of": 2}),
    (WHOLE, {"token_detail": True}, {"decoder_input_details": True}),
    (
        CHAT,
        {"output_tokens": 5},
        {"model": "tgi", "max_tokens": 5, "stream_options": {"include_usage": True}},
    ),
    (CHAT | WHOLE, {"temperature": 0, "top_p": 0.5}, {"temperature": 0, "top_p": None}),
    (CHAT, {"stop": "x", "seed": 3, "token_detail": True}, {"stop": ["x"], "seed": 3, "logprobs": True}),
    (CHAT, {"constraint": lp.Constraint(regex="a+")}, {"response_format": {"type": "regex", "value": "a+"}}),
    (
        CHAT,
        {"tools": [TOOL]},
        {"tools": [TOOL | {"function": {"name": "f", "description": "Does it.", "arguments": SCHEMA}}]},
    ),
]


def body_of(options, settings):
    backend = lp.get_backend("tgi", url="http://127.0.0.1:1", **options)
    return json.loads(backend.prepare(lp.Request("name", **settings)))


@pytest.mark.parametrize(("options", "settings", "expected"), CASES)
def test_translation(options, settings, expected):
    body = body_of(options, settings)
    fields = body.get("parameters", body)
    assert {name: fields.get(name) for name in expected} == expected
    assert None not in fields.values()


def test_bodies_follow_the_spec(shared):
    components = json.loads((shared / "data/tgi/openapi.json").read_text(encoding="utf-8"))["components"]
    for name in (
        "GenerateRequest",
        "GenerateParameters",
        "ChatRequest",
        "StreamOptions",
        "FunctionDefinition",
    ):
        components["schemas"][name]["additionalProperties"] = False
    for options, settings, _ in CASES:
        name = "ChatRequest" if "api" in options else "GenerateRequest"
        schema = {"$ref": f"#/components/schemas/{name}", "components": components}
        validator = jsonschema.Draft202012Validator(schema)
        validator.validate(body := body_of(options, settings))
        assert not validator.is_valid(body | {"ignore_eos": True})


@pytest.mark.parametrize(
    ("options", "settings", "words"),
    [
        ({"api": "completions"}, {}, "unknown api"),
        ({"best_of": 0}, {}, "best_of"),
        ({"best_of": 2}, {"temperature": 1}, "stream=False"),
        (CHAT | WHOLE | {"best_of": 2}, {"temperature": 1}, 'api="generate"'),
        (WHOLE | {"best_of": 2}, {}, "temperature above 0"),
        (WHOLE | {"best_of": 2}, {"temperature": 1, "seed": 1}, "no seed"),
        ({}, {"prompt": ""}, "empty prompt"),
        ({}, {"prompt": [1, 2]}, "token_ids"),
        ({}, {"top_p": 0}, "top_p"),
        ({}, {"seed": -1}, "seed"),
        ({}, {"tools": [TOOL]}, "tools"),
        ({}, {"constraint": lp.Constraint(grammar='root ::= "a"')}, "grammar"),
        ({}, {"constraint": lp.Constraint(json_schema={"type": "array"})}, "properties"),
        (CHAT, {"top_k": 4}, "top_k"),
        (CHAT, {"tools": [{"type": "web_search"}]}, "function"),
        (CHAT, {"tools": [TOOL], "constraint": lp.Constraint(regex="a")}, "not both"),
    ],
)
def test_refused_before_any_traffic(options, settings, words):
    workload = Listed(lp.Request(**{"prompt": "name"} | settings))
    with Server(tgi) as server, pytest.raises(lp.ConfigError, match=words):
        lp.run(lp.get_backend("tgi", url=server.origin, **options), workload, lp.Concurrency(1), requests=1)
    assert not server.requests
