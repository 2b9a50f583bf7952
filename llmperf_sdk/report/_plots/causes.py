"""Draws where a run's latency went."""

from llmperf_sdk._model.causes import CAUSES
from llmperf_sdk._model.explanation import Explanation
from llmperf_sdk.report._plots.plot import Panel, Plot, axis, color, named, numbers, row_axis

_UNEXPLAINED = "#9aa3af"


def _color(number: int) -> str:
    return _UNEXPLAINED if CAUSES[number] == "unexplained" else color(number)


def causes(explanation: Explanation) -> Plot:
    rows = {"all requests": explanation.shares, "the slowest tenth": explanation.slowest}
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            **named(cause, "%{x:.1f}% of the latency"),
            "x": numbers([100 * shares[cause] for shares in rows.values()]),
            "y": [*range(len(rows))],
            "marker": {"color": _color(number), "line": {"color": _color(number), "width": 0}},
        }
        for number, cause in enumerate(CAUSES)
        if any(shares[cause] >= 0.001 for shares in rows.values())
    ]
    names, height = row_axis(list(rows))
    panel = Panel(traces, axis("share of latency (%)", range=[0, 100]), names)
    notes = [explanation.answer, explanation.advice]
    layout = {"barmode": "stack"}
    return Plot("Where the time went", notes, [panel], wide=True, height=height, legend=True, layout=layout)
