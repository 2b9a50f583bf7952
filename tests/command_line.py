import subprocess
import sys


def llmperf(*args, **options):
    """Run the real command. Whatever it is given, it never shows a traceback."""
    command = [sys.executable, "-m", "llmperf_sdk", *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=150, check=False, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done
