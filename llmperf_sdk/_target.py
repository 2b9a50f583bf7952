"""A thing to measure: a model on a backend, with what is known of its deployment."""

from collections.abc import Iterable

from attrs import field, frozen

from llmperf_sdk._core.abilities import describe
from llmperf_sdk._core.errors import check_amount
from llmperf_sdk._core.protocols import Backend, Tokenizer
from llmperf_sdk._core.results.prices import Prices
from llmperf_sdk._core.results.record import Settings
from llmperf_sdk._render.summary import server_title, title
from llmperf_sdk._render.text import printable


@frozen
class Target:
    """A model on a backend, with its own tokenizer. Printing it shows what is measured.

    Cells that need more than ``context_tokens`` are recorded, and not sent.
    """

    backend: Backend
    tokenizer: Tokenizer
    stop: str | Iterable[str] = field(default=(), kw_only=True)
    """Stop sequences to send with each request."""
    context_tokens: int | None = field(default=None, kw_only=True)
    """The model's context length: the most prompt and output tokens in one request."""
    prices: Prices | None = field(default=None, kw_only=True, hash=False)
    """Prices for the cost figures, as for ``run``. That of an hour is for one replica."""
    gpus: float = field(default=1, kw_only=True)
    """How many GPUs one replica takes."""

    def __attrs_post_init__(self) -> None:
        check_amount("gpus", self.gpus)

    def __str__(self) -> str:
        settings = Settings(backend=describe(self.backend))
        pages = getattr(self.backend, "metrics_pages", ())
        is_approximate = getattr(self.tokenizer, "server_scale", None)
        lines = {
            "server": server_title(settings),
            "backend": title(settings),
            "tokenizer": self.tokenizer.name + (", fitted to the server's counts" if is_approximate else ""),
            "metrics": ", ".join(pages),
        }
        return "\n".join(printable(f"{name}: {text}") for name, text in lines.items() if text)
