"""The three protocols that plugins implement, and what a run tells a workload."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import Literal, Protocol, TypeVar, get_args, runtime_checkable

from attrs import evolve, field, frozen

from llmperf_sdk._core.errors import ConfigError
from llmperf_sdk._core.loads import Load
from llmperf_sdk._core.reply import Reply
from llmperf_sdk._core.request import Request

Form = Literal["text", "chat"]
FORMS = get_args(Form)
Task = Literal["generate", "embed", "rerank"]
TASKS = get_args(Task)
Method = TypeVar("Method", bound=Callable[..., Iterable[Request]])


@frozen
class Finding:
    """A reason not to trust a run: a stable ``code``, what was seen, and what to do about it."""

    code: str
    message: str
    remedy: str


@frozen
class Share:
    """The requests that one process sends: every ``step``-th, counting from number ``first``."""

    first: int = 0
    step: int = 1

    def __contains__(self, number: int) -> bool:
        return number >= self.first and (number - self.first) % self.step == 0


@runtime_checkable
class Tokenizer(Protocol):
    """Turns text into token ids and back. A run calls it from at most two background threads."""

    @property
    def name(self) -> str:
        """The name to keep in results."""

    def encode(self, text: str) -> Sequence[int]:
        """Return the text's token ids, without special tokens."""

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of these token ids."""


class Sizer(Protocol):
    """What ``Context.count`` and ``Context.fit`` call. The core knows no prompts, so a run supplies it."""

    def count(self, request: Request) -> int: ...
    def fit(self, request: Request, tokens: int) -> Request: ...


def _no_server(request: Request) -> int:
    raise ConfigError('count="server" needs a run, since it asks the backend; use count="model" or "text"')


@frozen(kw_only=True)
class Context:
    """What a workload is told about the run that it serves."""

    seed: int = 0
    """All of the workload's randomness should follow from this."""
    form: Form = "text"
    """Whether the backend sends a prompt as it is, or as chat messages that the server puts in a template."""
    task: Task = "generate"
    """What the backend does with a request."""
    context_tokens: int | None = None
    """The most prompt and output tokens that the server takes in one request, if it has said so."""
    load: Load | None = None
    """The run's load."""
    is_trial: bool = False
    """Whether the run is a study's short sample of a steady load. Long sessions should then begin midway."""
    bounded: bool = False
    """Whether the run stops by count or time, so that a finite workload may start over."""
    is_prediction: bool = False
    """Nothing is sent, so a prompt that gives its ``prompt_tokens`` needs only the text that it shares."""
    share: Share = Share()
    """This worker's part of the requests. Only a method marked with ``uses_share`` is told less than all."""
    cache_salt: str | None = None
    """For each request, to keep it from finding an earlier run's prompt in the server's cache."""
    check: Callable[[Request], object] = lambda request: None
    """Raises ConfigError if the backend would refuse the request. It sends nothing."""
    as_sent: Callable[[Request], Request] = lambda request: request
    """Returns a request with what ``amend`` and the backend will add, such as tools and template options."""
    count_on_server: Callable[[Request], int] = _no_server
    """Sends a set-up request and returns the server's count of its prompt. The result lists each call."""
    report: Callable[[Finding], None] = lambda finding: None
    """Adds a finding to the result."""
    tokenizer: Tokenizer | None = None
    """The workload's ``tokenizer``, which ``count`` and ``fit`` use."""
    _sizer: "Callable[[Context], Sizer] | None" = field(default=None, repr=False)

    def count(self, request: Request) -> int:
        """Return all that the model sees of a request: text, special tokens, chat template and tools."""
        return self._own_sizer.count(request)

    def fit(self, request: Request, tokens: int) -> Request:
        """Return the request, padded to exactly ``tokens`` at the end of its prompt or last user message.

        The text follows from the seed, and differs with each call. A longer request is a ConfigError.
        """
        return self._own_sizer.fit(request, tokens)

    @cached_property
    def _own_sizer(self) -> Sizer:
        if self._sizer is None:
            raise ConfigError("count and fit need the context that a run or check_workload gives")
        return self._sizer(self)

    @staticmethod
    def uses_share(requests: Method) -> Method:
        """Mark a ``requests`` method that yields only ``context.share``, and so need not make the rest."""
        vars(requests)["uses_share"] = True
        return requests


@runtime_checkable
class Workload(Protocol):
    """A source of requests."""

    def requests(self, context: Context) -> Iterable[Request]:
        """Yield one run's requests. It is iterated in a background thread, ahead of the load."""


@runtime_checkable
class Backend(Protocol):
    """A way to reach a model."""

    async def generate(self, request: Request, reply: Reply) -> None:
        """Call ``reply.text`` as output arrives, then ``reply.finish``. Without that, the reply is cut."""


def in_round(request: Request, context: Context, number: int) -> Request:
    """Return a request as it is sent when its workload has started over this many times."""
    if not (number or context.cache_salt):
        return request
    salt = request.cache_salt or f"{context.cache_salt or context.seed}-{number}"
    later = [evolve(turn, cache_salt=salt) for turn in request.follow_ups]
    return evolve(request, cache_salt=salt, is_repeat=number > 0, follow_ups=later or ())


def picks_its_share(workload: Workload) -> bool:
    # The mark is on the method, so a subclass that overrides the method does not inherit it.
    return bool(getattr(getattr(workload, "requests", None), "uses_share", False))


def requests_in_share(workload: Workload, context: Context) -> Iterable[Request]:
    """Return the requests in ``context.share``, whether or not the workload picks them itself."""
    if picks_its_share(workload):
        return workload.requests(context)
    every = workload.requests(evolve(context, share=Share()))
    return islice(every, context.share.first, None, context.share.step)
