"""Puts words and plots together. Only this module needs plotly."""

from base64 import b64encode
from hashlib import sha256
from importlib import import_module, resources
from os import PathLike
from typing import Any

import msgspec

from llmperf_sdk._errors import ConfigError, LLMPerfError
from llmperf_sdk._results.file import writing
from llmperf_sdk._results.table import printable
from llmperf_sdk.report._content import content
from llmperf_sdk.report._figures import Subject, plots

_DRAW = """
const config = {responsive: true, displaylogo: false, showSendToCloud: false,
                modeBarButtonsToRemove: ["select2d", "lasso2d"]};
const figures = JSON.parse(document.getElementById("figures").textContent);
document.querySelectorAll(".plot").forEach((box, n) => Plotly.newPlot(box, {...figures[n], config}));
"""


def plotly(module: str = "offline") -> Any:
    try:
        return import_module(f"plotly.{module}")
    except ImportError:
        raise LLMPerfError("reports need plotly: pip install 'llmperf-sdk[report]'") from None


def figures(subject: Subject) -> dict[str, Any]:
    """The report's plots by name, each a ``plotly.graph_objects.Figure``. Those without data are left out.

    Their times are milliseconds, but for the timeline's axis, which is seconds from the start of the run.
    """
    _check(subject)
    figure = plotly("graph_objects").Figure
    return {name: figure(plot.figure) for name, plot in plots(subject).items()}


def write_html(subject: Subject, path: str | PathLike[str], *, overwrite: bool = False) -> None:
    """Write one page that needs no network. An existing file is an error, unless ``overwrite`` is set."""
    _check(subject)
    library = plotly().get_plotlyjs()
    with writing(path, overwrite=overwrite) as stream:
        stream.write(_page(subject, library).encode())


def _check(subject: object) -> None:
    if not isinstance(subject, Subject):
        kind = type(subject).__name__
        raise ConfigError(f"a report is of a Result, Comparison, Sweep or Capacity, not of a {kind}")


def _page(subject: Subject, library: str) -> str:
    from jinja2 import Environment, StrictUndefined
    from markupsafe import Markup

    drawn = plots(subject)
    # A browser hashes a script after it has changed the line ends.
    script = f"{library}\n;{_DRAW}".replace("\r\n", "\n").replace("\r", "\n")
    data = msgspec.json.encode([plot.figure for plot in drawn.values()], enc_hook=float).decode()
    environment = Environment(
        autoescape=True,
        trim_blocks=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
    )
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        page=content(subject),
        plots=drawn,
        data=Markup(data.replace("<", "\\u003c")),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
