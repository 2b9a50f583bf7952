"""Shared by the tests of the adapters that speak OpenAI's API."""

import json

import anyio
import httpx
import jsonschema
from scripted import Listed

import llmperf_sdk as lp

SCHEMA = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}},
    "required": ["ok"],
    "additionalProperties": False,
}
TOOL = {"type": "function", "function": {"name": "f", "parameters": SCHEMA}}


def exchange(body, request=None, *, name="openai", status=200, reply_headers=None, **options):
    """Return the record of one request that is answered in memory, and the request as it was sent."""
    seen = []

    async def pieces():
        yield body if isinstance(body, bytes) else json.dumps(body).encode()

    def respond(sent):
        seen.append(sent)
        return httpx.Response(status, headers=reply_headers, content=pieces())

    async def main():
        async with httpx.AsyncClient(transport=httpx.MockTransport(respond)) as client:
            settings = {"url": "http://127.0.0.1/v1", "model": "m", "client": client, **options}
            workload = Listed(request or lp.Request("hi"))
            return await lp.arun(lp.get_backend(name, **settings), workload, lp.Concurrency(1))

    return anyio.run(main).records[0], seen[0]


def record_of(body, request=None, **options):
    return exchange(body, request, **options)[0]


def body_of(request, name="openai", **options):
    """Return the body that a backend would send, without sending it."""
    backend = lp.get_backend(name, **{"url": "http://127.0.0.1/v1", "model": "m", **options})
    return json.loads(backend.prepare(request))


def check_against(spec, schema_name, body):
    """Validate a body against a spec. Check its field names too: specs allow any, but services do not."""

    def names(schema):
        if "$ref" in schema:
            return names(spec["components"]["schemas"][schema["$ref"].rpartition("/")[2]])
        return set(schema.get("properties", ())).union(*map(names, schema.get("allOf", ())))

    root = {"$ref": f"#/components/schemas/{schema_name}", "components": spec["components"]}
    jsonschema.Draft202012Validator(root).validate(body)
    assert set(body) <= names(root)
