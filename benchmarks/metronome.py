"""Builds and runs the metronome, a server whose true timing is known."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

SOURCE = Path(__file__).with_name("metronome.c")


@dataclass
class Metronome:
    url: str
    truth: dict[str, dict] = field(default_factory=dict)
    """Its log by response id, once it has stopped."""


@contextmanager
def metronome(ttft_ms: float = 50, itl_ms: float = 10, prompt_tokens: int = 128) -> Iterator[Metronome]:
    with tempfile.TemporaryDirectory() as folder:
        binary, log = Path(folder, "metronome"), Path(folder, "truth.jsonl")
        subprocess.run(["cc", "-O2", "-o", binary, SOURCE], check=True)
        priority = ["nice", "-n", "-15"] if os.geteuid() == 0 else []
        options = ["--ttft-ms", ttft_ms, "--itl-ms", itl_ms, "--prompt-tokens", prompt_tokens, "--log", log]
        with subprocess.Popen([*priority, binary, *map(str, options)], stdout=subprocess.PIPE) as process:
            try:
                server = Metronome(f"{process.stdout.readline().decode().strip()}/v1")
                yield server
            finally:
                process.terminate()
        with log.open() as lines:
            server.truth.update((f"cmpl-{entry['id']:016}", entry) for entry in map(json.loads, lines))
