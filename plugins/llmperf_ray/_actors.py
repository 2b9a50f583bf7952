"""Starts the actors through this process's connection to Ray, and talks to them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from attrs import frozen

import llmperf_sdk as lp
from llmperf_ray._host import Host, sdk_version
from llmperf_ray._once import Once
from llmperf_ray._stream import framed, take_message
from llmperf_sdk.types import Link

# An actor answers each second. Ray's own health checks can take a minute to give up on a silent node.
_CALL_TIMEOUT_SECONDS = 15
# Values under 100 KiB travel inside the call. Larger ones go to the object store, which spills to disk.
_PIECE_BYTES = 96_000


@frozen
class ActorSpec:
    """How many actors to start, what they run and reserve, and how many seconds to wait for them."""

    workers: int
    main: bytes
    cpus: float
    resources: Mapping[str, float]
    timeout: float


@contextmanager
def start(spec: ActorSpec) -> Iterator[Sequence[Link]]:
    import ray

    try:
        options: dict[str, Any] = {"num_cpus": spec.cpus, "resources": dict(spec.resources)}
        # A restarted worker would send its requests again. Without retries, Ray keeps no lineage either.
        hosts = ray.remote(max_restarts=0, max_task_retries=0, **options)(Host).options(
            scheduling_strategy="SPREAD", max_concurrency=2, enable_task_events=False
        )
    except (TypeError, ValueError) as error:
        raise lp.ConfigError(f"Ray refuses these cpus or resources: {error}") from None
    with ExitStack() as stack:
        links = []
        for _ in range(spec.workers):
            actor = hosts.remote()
            stack.callback(_kill, actor)
            links.append(_ActorLink(actor, spec))
        yield links


def _kill(actor: Any) -> None:
    import ray

    if ray.is_initialized():  # else any call would start a cluster
        with suppress(Exception):
            ray.kill(actor)


class _ActorLink:
    def __init__(self, actor: Any, spec: ActorSpec) -> None:
        self._actor, self._spec = actor, spec
        self._ensure_open = Once(self._begin)
        self._received = bytearray()

    def send(self, message: bytes) -> None:
        self._ensure_open()
        data = framed(message)
        for at in range(0, len(data), _PIECE_BYTES):  # in turn: an actor with threads keeps no order
            self._call(self._actor.put, data[at : at + _PIECE_BYTES])

    def receive(self) -> bytes:
        self._ensure_open()
        while (message := take_message(self._received)) is None:
            if (piece := self._call(self._actor.take, _PIECE_BYTES)) is None:
                raise EOFError
            self._received += piece
        return message

    def _call(self, method: Any, argument: object) -> Any:
        import ray

        if ray.is_initialized():
            with suppress(ray.exceptions.RayError):
                answer = method.remote(argument)
                for _ in range(_CALL_TIMEOUT_SECONDS):  # in steps, so that being suspended counts as one
                    with suppress(ray.exceptions.GetTimeoutError):
                        return ray.get(answer, timeout=1)
        raise EOFError

    def _begin(self) -> None:
        import ray

        try:
            theirs = ray.get(self._actor.version.remote(), timeout=self._spec.timeout)
        except ray.exceptions.GetTimeoutError:
            raise lp.LLMPerfError(_no_capacity_message(self._spec)) from None
        except ray.exceptions.RayError as error:
            raise _startup_error(str(error)) from None  # the actor has been told nothing yet
        if theirs and (ours := sdk_version()) and theirs != ours:
            raise lp.ConfigError(f"its Ray node has llmperf_sdk {theirs}, and this machine has {ours}")
        self._call(self._actor.begin, self._spec.main)


def _no_capacity_message(spec: ActorSpec) -> str:
    import ray

    total = ray.cluster_resources()
    needs = {"CPU": spec.cpus, **spec.resources}
    figures = ", ".join(
        f"{each * spec.workers:g} {name} of the cluster's {total.get(name, 0):g}"
        for name, each in needs.items()
    )
    return (
        f"Ray found no room for it in {spec.timeout:g} s. The workers need {figures}, which other jobs "
        "may be using. Use fewer workers, or add nodes"
    )


def _startup_error(report: str) -> lp.LLMPerfError:
    if missing := re.findall(r"(?:ModuleNotFound|Import)Error: .*", report):
        node = re.search(r"ip=([^,)\s]+)", report)
        where = f"the Ray node {node[1]}" if node else "its Ray node"
        return lp.ConfigError(
            f"llmperf_sdk does not load on {where} ({missing[-1]}); install it on every node"
        )
    return lp.LLMPerfError(f"its Ray actor failed: {' '.join(report.split())[-500:]}")
