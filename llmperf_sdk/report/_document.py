"""Puts words and plots together. Only this module needs plotly."""

from base64 import b64encode
from hashlib import sha256
from importlib import import_module, resources
from os import PathLike
from types import ModuleType
from typing import Any

import msgspec

from llmperf_sdk._compare.comparison import Comparison
from llmperf_sdk._core.errors import ConfigError, LLMPerfError
from llmperf_sdk._core.writing import atomic_write
from llmperf_sdk._history.history import History
from llmperf_sdk._render.text import printable
from llmperf_sdk._result import Result
from llmperf_sdk._studies.cells import Sweep
from llmperf_sdk._studies.sizing import Sizing
from llmperf_sdk._studies.trials import Capacity
from llmperf_sdk._subjects import Subject
from llmperf_sdk.report._pages import capacity, comparison, history, run, sizing, sweep
from llmperf_sdk.report._plots.layout import bare_figures, legend_of, whole_figure
from llmperf_sdk.report._plots.plot import Plot

_PAGES: dict[type, ModuleType] = {
    Result: run,
    Comparison: comparison,
    Sweep: sweep,
    Capacity: capacity,
    Sizing: sizing,
    History: history,
}
"""The module for each kind of subject, which has the functions ``content`` and ``plots``."""


def plotly(module: str = "offline") -> Any:
    try:
        return import_module(f"plotly.{module}")
    except ImportError:
        raise LLMPerfError("reports need plotly: pip install 'llmperf-sdk[report]'") from None


def figures(subject: Subject) -> dict[str, Any]:
    """Return the report's plots by name, each a ``plotly.graph_objects.Figure``.

    Plots without data are left out. Times are milliseconds, except on the timeline's horizontal axis, which
    is seconds from the start of the run.
    """
    plots = _plots(subject)
    figure = plotly("graph_objects").Figure
    return {name: figure(whole_figure(plot)) for name, plot in plots.items()}


def write_html(subject: Subject, path: str | PathLike[str], *, overwrite: bool = False) -> None:
    """Write an HTML report that works offline. An existing file is an error, unless ``overwrite`` is set."""
    _page_for(subject)
    library = plotly().get_plotlyjs()
    with atomic_write(path, overwrite=overwrite) as stream:
        stream.write(_html(subject, library).encode())


def _page_for(subject: object) -> ModuleType:
    for kind, page in _PAGES.items():
        if isinstance(subject, kind):
            return page
    *others, last = (kind.__name__ for kind in _PAGES)
    raise ConfigError(f"a report needs a {', '.join(others)} or {last}, not a {type(subject).__name__}")


def _plots(subject: Subject) -> dict[str, Plot]:
    return {name: plot for name, plot in _page_for(subject).plots(subject) if plot}


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _html(subject: Subject, library: str) -> str:
    from jinja2 import Environment, StrictUndefined
    from markupsafe import Markup

    plots = _plots(subject)
    drawn = {name: bare_figures(plot) for name, plot in plots.items()}
    # A browser hashes a script after it has changed the line ends.
    script = f"{library if plots else ''}\n;{_asset('page.js')}".replace("\r\n", "\n").replace("\r", "\n")
    data = msgspec.json.encode(
        [figure for each in drawn.values() for figure in each], enc_hook=float
    ).decode()
    environment = Environment(
        autoescape=True,
        trim_blocks=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
    )
    return environment.from_string(_asset("page.html")).render(
        page=_page_for(subject).content(subject),
        plots=plots,
        drawn=drawn,
        legend_of=legend_of,
        style=Markup(_asset("page.css")),
        data=Markup(data.replace("<", "\\u003c")),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
