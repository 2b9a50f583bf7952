"""The flags that choose a backend."""

import os
from pathlib import Path
from typing import Annotated, Any

from attrs import frozen

from llmperf_sdk._cli.credentials import KEY_VARIABLE, mask
from llmperf_sdk._cli.flags import given, json_object, pairs, panel, plugin_options
from llmperf_sdk._core.mask import include
from llmperf_sdk._core.protocols import Backend
from llmperf_sdk._registry import backend_takes, get_backend

flag = panel("Backend")


@frozen(repr=False)
class BackendFlags:
    backend: Annotated[
        str | None,
        flag("The backend's name. `llmperf plugins` lists the choices.", show_default="openai, or as found"),
    ] = None
    url: Annotated[
        list[str] | None,
        flag("The server's URL, such as http://127.0.0.1:8000. Repeat it for several replicas."),
    ] = None
    model: Annotated[str | None, flag("The model's name. Optional if the server has only one model.")] = None
    api: Annotated[
        str | None, flag("The server's API to call, such as chat, completions, embeddings or rerank.")
    ] = None
    server: Annotated[
        str | None,
        flag(
            "The kind of server, such as vllm, sglang or llama.cpp, which decides how the output length "
            "is forced. auto asks the server, and none sends only OpenAI's fields.",
            show_default="auto",
        ),
    ] = None
    api_key: Annotated[
        str | None, flag(f"The API key. Set {KEY_VARIABLE} instead to keep it off the command line.")
    ] = None
    header: Annotated[list[str] | None, flag("An HTTP header, as NAME:VALUE. Repeatable.")] = None
    keep_header: Annotated[
        list[str] | None, flag("A response header to keep with each record, such as x-replica. Repeatable.")
    ] = None
    session_header: Annotated[
        str | None, flag("A header to hold an id for each conversation, such as x-session-id.")
    ] = None
    stream: Annotated[
        bool | None,
        flag("Stream replies (the default). Time to first token needs streaming.", "--stream/--no-stream"),
    ] = None
    temperature: Annotated[float | None, flag("The sampling temperature. Not sent unless given.")] = None
    top_p: Annotated[float | None, flag("The top-p sampling threshold. Not sent unless given.")] = None
    stop: Annotated[list[str] | None, flag("A stop sequence. Repeatable.")] = None
    extra_body: Annotated[str | None, flag("A JSON object to add to each request's body.")] = None
    transport: Annotated[str | None, flag("The HTTP client: auto, tuned or httpx.")] = None
    proxy: Annotated[
        str | None,
        flag("The URL of a proxy. A proxy set in the environment is not used for loopback addresses."),
    ] = None
    ca_file: Annotated[Path | None, flag("A certificate authority to trust for TLS.")] = None
    cert_file: Annotated[Path | None, flag("A TLS client certificate, in PEM.")] = None
    key_file: Annotated[
        Path | None, flag("The client certificate's private key, if it is in a separate file.")
    ] = None
    insecure: Annotated[bool, flag("Do not verify TLS certificates.", "--insecure")] = False
    no_cache: Annotated[bool, flag("Avoid the server's prefix cache.", "--no-cache")] = False
    metrics: Annotated[bool, flag("Read the server's /metrics during the run.", "--metrics")] = False
    metrics_url: Annotated[
        list[str] | None,
        flag("A page of metrics to read during the run, such as a GPU exporter's. Repeatable."),
    ] = None
    metric_series: Annotated[
        list[str] | None, flag("One more Prometheus series to keep from those pages. Repeatable.")
    ] = None
    backend_option: Annotated[
        list[str] | None, flag("Any other backend option, as NAME=VALUE. Repeatable.")
    ] = None

    @property
    def key(self) -> str | None:
        if self.api_key is not None:
            return self.api_key
        return os.environ.get(KEY_VARIABLE) or None

    def build(self) -> Backend:
        name = self.backend or "openai"
        key = given(api_key=self.key) if self.key and backend_takes(name, "api_key") else {}
        return masked_backend(name, key | self.options())

    def options(self) -> dict[str, Any]:
        """Return the backend's options that were given."""
        pages = [*[True] * self.metrics, *(self.metrics_url or ())]
        options = given(
            url=self.url[0] if self.url and len(self.url) == 1 else self.url or None,
            model=self.model,
            api=self.api,
            server=self.server,
            api_key=self.api_key,
            headers=pairs("--header", self.header, ":") or None,
            keep_headers=self.keep_header or None,
            session_header=self.session_header,
            stream=self.stream,
            temperature=self.temperature,
            top_p=self.top_p,
            stop=self.stop or None,
            extra_body=json_object("--extra-body", self.extra_body),
            transport=self.transport,
            proxy=self.proxy,
            cache=False if self.no_cache else None,
            metrics=pages[0] if len(pages) == 1 else pages or None,
            metric_series=self.metric_series or None,
            cert=(self.cert_file, self.key_file) if self.key_file else self.cert_file,
            verify=False if self.insecure else self.ca_file,
        )
        return options | plugin_options("--backend-option", self.backend_option)


def masked_backend(name: str, options: dict[str, Any]) -> Backend:
    """Build a backend, and keep its credentials out of this command's error messages."""
    backend = get_backend(name, **options)
    include(mask, backend)
    return backend
