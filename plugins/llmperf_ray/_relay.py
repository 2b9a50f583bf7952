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
from llmperf_ray._actors import Order
from llmperf_ray._line import Line
from llmperf_ray._opening import Opening
from llmperf_sdk.types import Link

_GRACE = 5


@contextmanager
def start(address: str, order: Order) -> Iterator[Sequence[Link]]:
    with ExitStack() as stack:
        with ExitStack() as far_ends:
            pairs = [socket.socketpair() for _ in range(order.workers)]
            lines = [stack.enter_context(Line(near)) for near, _ in pairs]
            descriptors = [far_ends.enter_context(far).fileno() for _, far in pairs]
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "llmperf_ray._driver"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C is for the coordinator, which stops its workers in order
            )
        stack.callback(_end, process)
        assert process.stdin
        pickle.dump((address, order, descriptors), process.stdin)
        process.stdin.flush()
        yield [_RelayedLink(line, address, order.timeout) for line in lines]


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=_GRACE)  # the end of its input tells it to leave
    process.kill()
    process.wait()


class _RelayedLink:
    def __init__(self, line: Line, address: str, timeout: float) -> None:
        self._line, self._address, self._timeout = line, address, timeout
        self._open = Opening(self._await_connection)

    def send(self, message: bytes) -> None:
        self._open()
        self._line.send(message)

    def receive(self) -> bytes:
        self._open()
        return self._line.receive()

    def _await_connection(self) -> None:
        try:
            self._line.receive(self._timeout)
        except (TimeoutError, EOFError) as error:
            how = f"in {self._timeout:g} s" if isinstance(error, TimeoutError) else "before Ray gave up"
            raise lp.LLMPerfError(
                f"no Ray cluster at {self._address} let this process join {how}. "
                "Check with ray status that it runs, and that this machine is one of its nodes"
            ) from None
