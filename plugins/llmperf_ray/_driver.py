"""The child process that joins the cluster, and passes messages between the caller and the actors."""

import os
import pickle
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

import llmperf_sdk as lp
from llmperf_ray import _actors
from llmperf_ray._line import Line
from llmperf_sdk.types import Link

_PROBE_SECONDS = 10


def main() -> None:
    address, order, descriptors = pickle.load(sys.stdin.buffer)
    lines = [Line(socket.socket(fileno=descriptor)) for descriptor in descriptors]
    try:
        with ExitStack() as stack:
            _in_background(_serve, address, order, lines, stack)
            sys.stdin.buffer.read()  # until the caller has finished or died, even while Ray still connects
    finally:
        os._exit(0)


def _in_background(work: Callable[..., None], *args: object) -> None:
    threading.Thread(target=work, args=args, daemon=True).start()


def _serve(address: str, order: _actors.Order, lines: Sequence[Line], stack: ExitStack) -> None:
    try:
        _probe(address)
        import ray

        ray.init(address=address, log_to_driver=False)
        stack.callback(ray.shutdown)
        links = stack.enter_context(_actors.start(order))
    except Exception as error:
        for line in lines:
            line.fail(_worded(error, address))
            line.hang_up()
        return
    for line, link in zip(lines, links, strict=True):
        line.send(b"connected")
        _in_background(_to_actor, line, link)
        _in_background(_to_caller, link, line)


def _probe(address: str) -> None:
    """Ray would try a closed port for many minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if host and port.isdigit():
        socket.create_connection((host.strip("[]"), int(port)), _PROBE_SECONDS).close()


def _worded(error: Exception, address: str) -> lp.LLMPerfError:
    if isinstance(error, lp.LLMPerfError):
        return error
    cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    if isinstance(error, OSError):
        where = "runs on this machine" if address == "auto" else f"answers at {address}"
        return lp.ConfigError(f"no Ray cluster {where} ({cause}). Start one with ray start --head")
    return lp.ConfigError(f"cannot join the Ray cluster at {address} ({cause})")


def _to_actor(line: Line, link: Link) -> None:
    with suppress(OSError, EOFError, lp.LLMPerfError):  # the other direction tells the caller
        while True:
            link.send(line.receive())


def _to_caller(link: Link, line: Line) -> None:
    try:
        with suppress(OSError, EOFError):
            while True:
                line.send(link.receive())
    except lp.LLMPerfError as error:
        line.fail(error)
    finally:
        line.hang_up()


if __name__ == "__main__":
    main()
