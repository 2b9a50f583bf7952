"""Builds and runs the metronome, a server whose true timing is known."""

import json
import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

SOURCE = Path(__file__).with_name("metronome.c")


@dataclass
class Metronome:
    url: str
    verify: Path | bool = True
    truth: dict[str, dict] = field(default_factory=dict)
    """Its log by response id, once it has stopped."""
    faults: Counter[str] = field(default_factory=Counter)
    finished: int = 0


@contextmanager
def metronome(
    ttft_ms: float = 50,
    itl_ms: float = 10,
    prompt_tokens: int = 128,
    *,
    https: bool = False,
    faults: float = 0,
    keep_truth: bool = True,
) -> Iterator[Metronome]:
    with tempfile.TemporaryDirectory() as folder:
        binary, log = Path(folder, "metronome"), Path(folder, "truth.jsonl")
        subprocess.run(
            ["cc", "-O2", "-o", binary, SOURCE, *["-DTLS", "-lssl", "-lcrypto"] * https], check=True
        )
        priority = ["nice", "-n", "-15"] if os.geteuid() == 0 else []
        options = ["--ttft-ms", ttft_ms, "--itl-ms", itl_ms, "--prompt-tokens", prompt_tokens, "--log", log]
        options += ["--faults", faults, "--seconds", 3600, *(_certify(Path(folder)) if https else ())]
        with subprocess.Popen([*priority, binary, *map(str, options)], stdout=subprocess.PIPE) as process:
            try:
                url = f"{process.stdout.readline().decode().strip()}/v1"
                server = (
                    Metronome(url.replace("http", "https"), Path(folder, "ca.pem"))
                    if https
                    else Metronome(url)
                )
                yield server
            finally:
                process.terminate()
        with log.open() as lines:
            for entry in map(json.loads, lines):
                if "fault" in entry:
                    server.faults[entry["fault"]] += 1
                    continue
                server.finished += 1
                if keep_truth:
                    server.truth[f"cmpl-{entry['id']:016}"] = entry


def _certify(folder: Path) -> list[object]:
    import trustme

    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    return ["--pem", folder / "server.pem"]
