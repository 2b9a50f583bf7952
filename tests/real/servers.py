"""Real inference servers on loopback, for tests and benchmarks: context managers that give a URL."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx

MODEL_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_NAME = "smol"
CACHE = Path(__file__).resolve().parents[2] / ".cache"
START_SECONDS = 120


class Unavailable(Exception):
    """This machine lacks a server or the model. A server that is there but does not start is an error."""


@contextmanager
def llama_cpp(
    *, slots: int = 4, threads: int = 1, context_tokens: int = 1024, more: str = ""
) -> Iterator[str]:
    """llama-server, with ``context_tokens`` for each slot. Gives the base URL, ending in /v1."""
    program, model, port = _find("llama.cpp", "llama-server"), gguf_file(), _free_port()
    sizes = f"-t {threads} -c {slots * context_tokens} -np {slots}"
    options = f"-a {MODEL_NAME} --host 127.0.0.1 --port {port} {sizes} --metrics --offline --no-ui {more}"
    with _running([program, "-m", str(model), *options.split()], f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


@contextmanager
def ollama() -> Iterator[str]:
    """Ollama, kept off the cloud and out of the user's home folder. Gives the root URL, without /v1."""
    program, model, address = _find("ollama", "ollama"), gguf_file(), f"127.0.0.1:{_free_port()}"
    with tempfile.TemporaryDirectory() as home:
        env = {
            "HOME": home,
            "OLLAMA_MODELS": f"{home}/models",
            "OLLAMA_HOST": address,
            "OLLAMA_NO_CLOUD": "1",
        }
        recipe = Path(home, "Modelfile")
        recipe.write_text(
            f'FROM "{model}"\nPARAMETER num_thread 1\nPARAMETER num_ctx 1024\n', encoding="utf-8"
        )
        with _running([program, "serve"], f"http://{address}/api/version", env):
            create = [program, "create", MODEL_NAME, "-f", recipe]
            subprocess.run(create, env={**os.environ, **env}, check=True, timeout=START_SECONDS)
            yield f"http://{address}"


@contextmanager
def vllm_front_end(folder: Path) -> Iterator[str]:
    """vLLM without its engine, for the model in ``folder``. A route's /render gives its token ids."""
    program, port = _find("vllm", "vllm-rs"), _free_port()
    options = f"--served-model-name {MODEL_NAME} --host 127.0.0.1 --port {port} --tool-call-parser hermes"
    url = f"http://127.0.0.1:{port}/v1"
    with _running(
        [program, "render", str(folder), *options.split()], f"{url}/models", {"HF_HUB_OFFLINE": "1"}
    ):
        yield url


def gguf_file() -> Path:
    """The model as a GGUF file, downloaded and converted on first use."""
    path = CACHE / f"{MODEL_NAME}.gguf"
    if not path.exists():
        from huggingface_hub import hf_hub_download

        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:  # a cut conversion must not look finished
            # File by file, since a mirror's listing may name another commit than its files do.
            for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
                try:
                    Path(folder, name).symlink_to(hf_hub_download(MODEL_ID, name))
                except Exception as error:  # the type depends on the hub client's HTTP library
                    raise Unavailable(f"cannot download {MODEL_ID}: {error}") from error
            draft = Path(folder, path.name)
            converter = Path(__file__).with_name("make_gguf.py")
            subprocess.run([sys.executable, converter, folder, draft], check=True)
            draft.replace(path)
    return path


def _find(package: str, program: str) -> str:
    found = shutil.which(program, path=CACHE / package / "bin") or shutil.which(program)
    if not found:
        raise Unavailable(f"{program} is not installed: run `make servers`, or put it on PATH")
    return found


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def _running(command: Sequence[str], health_url: str, env: Mapping[str, str] | None = None) -> Iterator[None]:
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env={**os.environ, **(env or {})}
        ) as process,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _healthy(health_url):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    output = log.read()[-4000:].decode(errors="replace")
                    raise RuntimeError(f"{command[0]} did not start:\n{output}")
                time.sleep(0.1)
            yield
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()


def _healthy(url: str) -> bool:
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False
