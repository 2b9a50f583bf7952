import os
from contextlib import ExitStack

import pytest
import trustme
from scripted import Listed, Server

import llmperf_sdk as lp


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("OPENAI_"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def ca():
    return trustme.CA()


@pytest.fixture(scope="session")
def ca_file(ca, tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "ca.pem"
    ca.cert_pem.write_to_path(path)
    return path


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *scripts, **options: stack.enter_context(Server(*scripts, **options))


@pytest.fixture(params=["tuned", "httpx"])
def transport(request):
    return request.param


class Link:
    """One transport, over HTTP or HTTPS, to the server that was last started."""

    def __init__(self, serve, tls, **options):
        self._serve, self._options, self.tls = serve, options, tls

    def serve(self, *scripts, **options):
        self.server = self._serve(*scripts, tls=self.tls, **options)
        return self.server

    def backend(self, **options):
        return lp.get_backend("openai", **{"url": self.server.url, "model": "m", **self._options, **options})

    def run(self, *scripts, count=1, concurrency=1, timeout=30, **options):
        self.serve(*scripts, lists_models=options.get("model", "m") is None)
        load = lp.Concurrency(concurrency, ramp=0)
        return lp.run(self.backend(**options), Listed(count=count), load, timeout=timeout)

    def record(self, script, **options):
        return self.run(script, **options).records[0]


@pytest.fixture(params=["http", "https"])
def link(request, transport, serve, ca, ca_file):
    return Link(serve, ca if request.param == "https" else None, transport=transport, verify=ca_file)


@pytest.fixture
def plain(transport, serve):
    """For what TLS has no part in."""
    return Link(serve, None, transport=transport)
