"""What the stages hand each other, and the three protocols that plugins implement."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, Protocol, runtime_checkable

from attrs import frozen

from llmperf_sdk._errors import ConfigError
from llmperf_sdk._protocols.reply import Reply
from llmperf_sdk._protocols.request import Request

__all__ = ["Backend", "Context", "Finding", "Form", "Reply", "Request", "Tokenizer", "Workload"]

Form = Literal["text", "chat"]


@frozen
class Finding:
    """A reason not to trust a run: a stable ``code``, what was seen, and what to do about it."""

    code: str
    message: str
    remedy: str


def _no_server(request: Request) -> int:
    raise ConfigError('count="server" needs a run, since it asks the backend; use count="model" or "text"')


@frozen(kw_only=True)
class Context:
    """What a workload is told about the run that it serves."""

    seed: int = 0
    """All of the workload's randomness should follow from this."""
    form: Form = "text"
    """Whether the backend sends a prompt as it is, or as chat messages that the server puts in a template."""
    bounded: bool = False
    """Whether the run stops by count or time, so that a finite workload may start over."""
    check: Callable[[Request], object] = lambda request: None
    """Raises ConfigError if the backend would refuse the request. It sends nothing."""
    count_on_server: Callable[[Request], int] = _no_server
    """Sends a set-up request and gives the server's count of its prompt. The result lists each call."""
    report: Callable[[Finding], None] = lambda finding: None
    """Adds a finding to the result."""


@runtime_checkable
class Tokenizer(Protocol):
    """Text to token ids and back. A run calls it from helper threads, two at most."""

    @property
    def name(self) -> str: ...

    def encode(self, text: str) -> Sequence[int]:
        """Adds no special tokens."""

    def decode(self, ids: Sequence[int]) -> str: ...


@runtime_checkable
class Workload(Protocol):
    """A source of requests. It is iterated once for each run, in a helper thread, ahead of the load."""

    def requests(self, context: Context) -> Iterable[Request]: ...


@runtime_checkable
class Backend(Protocol):
    """A way to reach a model."""

    async def generate(self, request: Request, reply: Reply) -> None:
        """Call ``reply.text`` as output arrives, then ``reply.finish``. Without that, the reply is cut."""
