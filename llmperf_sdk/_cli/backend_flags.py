"""The flags that choose a backend."""

from pathlib import Path
from typing import Annotated

from attrs import frozen

from llmperf_sdk._cli.flags import given, json_object, pairs, panel, plugin_options
from llmperf_sdk._protocols import Backend
from llmperf_sdk._registry import get_backend

flag = panel("Backend")


@frozen(repr=False)
class BackendFlags:
    backend: Annotated[str, flag("Its name, from `llmperf plugins`.")] = "openai"
    url: Annotated[str | None, flag("The base URL, such as http://127.0.0.1:8000/v1.")] = None
    model: Annotated[str | None, flag("Found if the server has only one.")] = None
    api: Annotated[str | None, flag("Such as chat or completions.")] = None
    server: Annotated[str | None, flag("vllm, sglang, llama.cpp, ...: forces the output length.")] = None
    api_key: Annotated[str | None, flag("The key.", envvar="LLMPERF_API_KEY")] = None
    header: Annotated[list[str] | None, flag("NAME:VALUE. Repeatable.")] = None
    stream: Annotated[bool | None, flag("Streaming is the default.", "--stream/--no-stream")] = None
    temperature: Annotated[float | None, flag("Not sent unless given.")] = None
    top_p: Annotated[float | None, flag("Not sent unless given.")] = None
    stop: Annotated[list[str] | None, flag("A stop sequence. Repeatable.")] = None
    extra_body: Annotated[str | None, flag("A JSON object to add to each request.")] = None
    transport: Annotated[str | None, flag("auto, tuned or httpx.")] = None
    ca_file: Annotated[Path | None, flag("Trust this certificate authority.")] = None
    cert_file: Annotated[Path | None, flag("A client certificate, in PEM.")] = None
    key_file: Annotated[Path | None, flag("Its key, if that is in another file.")] = None
    insecure: Annotated[bool, flag("Do not check certificates.", "--insecure")] = False
    no_cache: Annotated[bool, flag("Avoid the server's prefix cache.", "--no-cache")] = False
    metrics: Annotated[bool, flag("Read the server's /metrics during the run.", "--metrics")] = False
    metrics_url: Annotated[str | None, flag("Read them from this address.")] = None
    backend_option: Annotated[list[str] | None, flag("Any other option, as NAME=VALUE. Repeatable.")] = None

    def build(self) -> Backend:
        options = given(
            url=self.url,
            model=self.model,
            api=self.api,
            server=self.server,
            api_key=self.api_key,
            headers=pairs("--header", self.header, ":") or None,
            stream=self.stream,
            temperature=self.temperature,
            top_p=self.top_p,
            stop=self.stop or None,
            extra_body=json_object("--extra-body", self.extra_body),
            transport=self.transport,
            cache=False if self.no_cache else None,
            metrics=self.metrics_url or self.metrics or None,
            cert=(self.cert_file, self.key_file) if self.key_file else self.cert_file,
            verify=False if self.insecure else self.ca_file,
        )
        return get_backend(self.backend, **options | plugin_options("--backend-option", self.backend_option))
