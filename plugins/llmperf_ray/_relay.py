"""Reaches the actors through a child process, which makes the connection to Ray.

Ray's driver changes the environment, logging, hooks and signal handlers of its process, cannot be interrupted
while it connects, and exits the process when the head node is gone. None of that may happen to the caller.
"""

import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import llmperf_sdk as lp
from llmperf_ray._actors import ActorSpec
from llmperf_ray._channel import Channel
from llmperf_ray._once import Once
from llmperf_sdk.types import Link

_GRACE_SECONDS = 5


@contextmanager
def start(address: str, spec: ActorSpec) -> Iterator[Sequence[Link]]:
    with ExitStack() as stack:
        with ExitStack() as far_ends:
            pairs = [socket.socketpair() for _ in range(spec.workers)]
            channels = [stack.enter_context(Channel(near)) for near, _ in pairs]
            descriptors = [far_ends.enter_context(far).fileno() for _, far in pairs]
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "llmperf_ray._driver"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=_environment(),
                start_new_session=True,  # Ctrl-C is for the coordinator, which stops its workers in order
            )
        stack.callback(_end, process)
        assert process.stdin
        pickle.dump((address, spec, descriptors), process.stdin)
        process.stdin.flush()
        yield [_RelayedLink(channel, address, spec.timeout) for channel in channels]


def _environment() -> dict[str, str]:
    """Return the child's variables. Under ``uv run``, Ray's hooks would upload the working folder."""
    inherited = {name: value for name, value in os.environ.items() if name != "RAY_RUNTIME_ENV_HOOK"}
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    return inherited | {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", "PYTHONPATH": path}


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=_GRACE_SECONDS)  # the end of its input tells it to leave
    process.kill()
    process.wait()


class _RelayedLink:
    def __init__(self, channel: Channel, address: str, timeout: float) -> None:
        self._channel, self._address, self._timeout = channel, address, timeout
        self._ensure_open = Once(self._await_connection)

    def send(self, message: bytes) -> None:
        self._ensure_open()
        self._channel.send(message)

    def receive(self) -> bytes:
        self._ensure_open()
        return self._channel.receive()

    def _await_connection(self) -> None:
        try:
            self._channel.receive(self._timeout)
        except (TimeoutError, EOFError) as error:
            how = f"in {self._timeout:g} s" if isinstance(error, TimeoutError) else "before Ray gave up"
            raise lp.LLMPerfError(
                f"no Ray cluster at {self._address} let this process join {how}. "
                "Check with ray status that it runs, and that this machine is one of its nodes"
            ) from None
