"""Workers as child processes of this one, linked through their standard input and output."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from attrs import frozen

from llmperf_sdk._core.executor import Link


@frozen
class _Pipes:
    incoming: IO[bytes]
    outgoing: IO[bytes]

    def send(self, message: bytes) -> None:
        try:
            self.outgoing.writelines([len(message).to_bytes(8), message])
            self.outgoing.flush()
        except ValueError:  # closed on our side
            raise EOFError from None

    def receive(self) -> bytes:
        return self._read(int.from_bytes(self._read(8)))

    def _read(self, size: int) -> bytes:
        with suppress(ValueError):
            if len(data := self.incoming.read(size)) == size:
                return data
        raise EOFError


class LocalExecutor:
    """Starts each worker as a new interpreter.

    It does not fork, so the caller's threads and its script's main code stay out of the workers.
    """

    @contextmanager
    def start(self, workers: int, main: Callable[[Link], None]) -> Iterator[Sequence[Link]]:
        with ExitStack() as stack:
            links = []
            for _ in range(workers):
                process = subprocess.Popen(
                    [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                    # Ctrl-C is for the coordinator, which stops its workers in order.
                    start_new_session=True,
                    creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                )
                stack.callback(_end, process)
                assert process.stdout and process.stdin
                links.append(_Pipes(process.stdout, process.stdin))
                links[-1].send(pickle.dumps(main))
            yield links


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(OSError), process:  # waits for it, and closes its pipes
        pass


def serve() -> None:
    link = _Pipes(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # what a plugin prints must not reach the link
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with suppress(EOFError):
        pickle.loads(link.receive())(link)
    sys.stdout.flush()
    os._exit(0)  # the listener may still wait on the link
