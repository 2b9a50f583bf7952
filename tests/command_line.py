import subprocess
import sys

_ENTRIES = {"sdk": ["-m", "llmperf_sdk"], "helm": ["-c", "from llmperf_helm._cli import main; main()"]}


def command(*args, app="sdk"):
    return [sys.executable, *_ENTRIES[app], *map(str, args)]


def llmperf(*args, app="sdk", **options):
    """Run the real command. Whatever it is given, it never shows a traceback."""
    done = subprocess.run(command(*args, app=app), capture_output=True, text=True, timeout=150, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done
