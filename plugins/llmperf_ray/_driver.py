"""The child process that joins the cluster, and passes messages between the caller and the actors."""

import os
import pickle
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from queue import SimpleQueue

import llmperf_sdk as lp
from llmperf_ray import _actors
from llmperf_ray._channel import Channel
from llmperf_sdk.types import Link

_PROBE_SECONDS = 10
_MessageQueue = SimpleQueue[bytes | lp.LLMPerfError | None]


def main() -> None:
    address, spec, descriptors = pickle.load(sys.stdin.buffer)
    channels = [Channel(socket.socket(fileno=descriptor)) for descriptor in descriptors]
    try:
        with ExitStack() as stack:
            _in_background(_serve, address, spec, channels, stack)
            sys.stdin.buffer.read()  # until the caller has finished or died, even while Ray still connects
    finally:
        os._exit(0)


def _in_background(work: Callable[..., None], *args: object) -> None:
    threading.Thread(target=work, args=args, daemon=True).start()


def _serve(address: str, spec: _actors.ActorSpec, channels: Sequence[Channel], stack: ExitStack) -> None:
    try:
        _probe(address)
        import ray

        ray.init(address=address, log_to_driver=False)
        stack.callback(ray.shutdown)
        links = stack.enter_context(_actors.start(spec))
    except Exception as error:
        for channel in channels:
            channel.fail(_connection_error(error, address))
            channel.shutdown()
        return
    for channel, link in zip(channels, links, strict=True):
        channel.send(b"connected")
        _in_background(_to_actor, channel, link)
        queue = _MessageQueue()
        _in_background(_from_actor, link, queue)
        _in_background(_to_caller, queue, channel)


def _probe(address: str) -> None:
    """Ray would try a closed port for many minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if host and port.isdigit():
        socket.create_connection((host.strip("[]"), int(port)), _PROBE_SECONDS).close()


def _connection_error(error: Exception, address: str) -> lp.LLMPerfError:
    if isinstance(error, lp.LLMPerfError):
        return error
    cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    if isinstance(error, OSError):
        where = "runs on this machine" if address == "auto" else f"answers at {address}"
        return lp.ConfigError(f"no Ray cluster {where} ({cause}). Start one with ray start --head")
    return lp.ConfigError(f"cannot join the Ray cluster at {address} ({cause})")


def _to_actor(channel: Channel, link: Link) -> None:
    with suppress(OSError, EOFError, lp.LLMPerfError):  # the other direction tells the caller
        while True:
            link.send(channel.receive())


def _from_actor(link: Link, queue: _MessageQueue) -> None:
    """Queue the actor's messages. Keep polling while the caller is suspended, or the actor would stop."""
    failure = None
    try:
        with suppress(OSError, EOFError):
            while True:
                queue.put(link.receive())
    except lp.LLMPerfError as error:
        failure = error
    finally:
        queue.put(failure)


def _to_caller(queue: _MessageQueue, channel: Channel) -> None:
    with suppress(OSError):
        while isinstance(message := queue.get(), bytes):
            channel.send(message)
        if message:
            channel.fail(message)
    channel.shutdown()


if __name__ == "__main__":
    main()
