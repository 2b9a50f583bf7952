"""Installs other load generators, each in a venv of its own."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CACHE = Path(__file__).resolve().parents[1] / ".cache" / "peers"
PERF_ANALYZER = "perf-analyzer==2.60.0"


def call(*command: object) -> None:
    subprocess.run([str(word) for word in command], check=True, stdout=sys.stderr, timeout=1800)


def works(*command: object) -> bool:
    return subprocess.run([str(word) for word in command], capture_output=True, timeout=60).returncode == 0


@contextmanager
def stamped(folder: Path, contents: object) -> Iterator[bool]:
    """Yields whether to fill the folder, and stamps it last, so that a broken install is done again."""
    stamp = folder / "installed.txt"
    stale = not stamp.exists() or stamp.read_text() != repr(contents)
    if stale:
        print(f"installing {contents}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
    yield stale
    stamp.write_text(repr(contents))


def conda(name: str, *packages: str) -> Path:
    prefix = CACHE / name
    with stamped(prefix, packages) as stale:
        if stale:
            if not shutil.which("micromamba"):
                raise RuntimeError(f"needs micromamba on PATH to install {' and '.join(packages)}")
            channel = ("--override-channels", "-c", "conda-forge")
            call("micromamba", "create", "-q", "-y", "-p", prefix, *channel, *packages)
    return prefix


def find_python(minor: int, preferred: str | None) -> str | Path:
    """Our own interpreter where it will do, so that the tools differ in less."""
    for name in (sys.executable, preferred, f"python3.{minor}", f"python3.{minor + 1}"):
        path = name and shutil.which(name)
        if path and works(path, "-c", f"import sys; sys.exit(sys.version_info < (3, {minor}))"):
            return path
    return conda(f"python3.{minor}", f"python=3.{minor}") / "bin" / "python"


def venv(name: str, requirements: tuple[str, ...], minor: int, python: str | None) -> Path:
    """Returns its bin folder. pip writes the bytecode."""
    folder = CACHE / name
    with stamped(folder, requirements) as stale:
        if stale:
            call(find_python(minor, python), "-m", "venv", folder)
            for requirement in requirements:  # in turn: a later one must not choose an earlier one's build
                call(folder / "bin" / "pip", "install", "-qq", requirement)
    return folder / "bin"


def perf_analyzer(bin_folder: Path) -> None:
    """Puts genai-perf's C++ core beside it. Before glibc 2.38, pip by itself takes an empty placeholder."""
    folder, machine = CACHE / "perf-analyzer", platform.machine()
    with stamped(folder, PERF_ANALYZER) as stale:
        if stale:
            wheel = ["--no-deps", "--only-binary", ":all:", "--platform", f"manylinux_2_38_{machine}"]
            call(bin_folder / "pip", "install", "-qq", *wheel, "--target", folder, PERF_ANALYZER)
    command = [folder / "perf_analyzer" / "bin" / "perf_analyzer"]
    if not works(*command, "--version"):
        sysroot = "sysroot_linux-64" if machine == "x86_64" else f"sysroot_linux-{machine}"
        prefix = conda("sysroot", f"{sysroot}=2.39", "libstdcxx>=14")
        glibc = prefix / f"{machine}-conda-linux-gnu" / "sysroot" / "lib64"
        # This loader does not know where the system keeps OpenSSL and zlib.
        libraries = [glibc, prefix / "lib", f"/usr/lib/{machine}-linux-gnu", "/usr/lib64"]
        loader = next(glibc.glob("ld-linux-*"))
        command = [loader, "--library-path", os.pathsep.join(map(str, libraries)), *command]
    launcher = bin_folder / "perf_analyzer"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    launcher.chmod(0o755)
    if not works(launcher, "--version"):
        raise RuntimeError(f"{launcher} does not start")
