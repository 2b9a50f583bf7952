"""Markdown tables and an SVG plot of the figures that peers.py gathers."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from peers_tools import TOOLS

REFERENCE_STREAMS = 256
COLOURS = dict(zip(TOOLS, ("#000000", "#009e73", "#0072b2", "#e69f00", "#cc79a7"), strict=True))
FLOOR_MS = 0.001  # a log axis has no zero


@dataclass
class Cell:
    """One sitting's runs of one tool at one stream count."""

    runs: list[dict]

    @property
    def good(self) -> list[dict]:
        return [run for run in self.runs if "failed" not in run]

    @property
    def label(self) -> str:
        return f"{self.runs[0]['tool']} {self.runs[0]['version']}"

    def median(self, figure: str) -> float:
        return median(run[figure] for run in self.good)


Cells = dict[tuple[int, str], Cell]


def latest(raw: Path) -> Cells:
    """A later sitting replaces an earlier one, even if it failed."""
    cells: Cells = {}
    for run in map(json.loads, raw.read_text().splitlines()):
        key = run["streams"], run["tool"]
        if key not in cells or cells[key].runs[0]["sitting"] != run["sitting"]:
            cells[key] = Cell([])
        cells[key].runs.append(run)
    return {key: cells[key] for key in sorted(cells, key=lambda key: (key[0], list(TOOLS).index(key[1])))}


def milliseconds(value: float) -> str:
    return f"{value:,.{3 if abs(value) < 1 else 1 if abs(value) < 100 else 0}f}"


def error(cell: Cell) -> str:
    if not cell.good:
        return "failed"
    return " / ".join(milliseconds(cell.median(f"error_p{p}_ms")) for p in (50, 99))


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def details(cells: list[Cell]) -> str:
    formats = {"held": ",.0f", "cpu_s": ".1f", "start_s": ".2f"}
    rows = [
        [cell.label, f"{cell.runs[0]['requests']:,}", f"{len(cell.good)} of {len(cell.runs)}", error(cell)]
        + [format(cell.median(figure), spec) if cell.good else "" for figure, spec in formats.items()]
        for cell in cells
    ]
    header = ["Client", "Requests", "Runs", "TTFT error p50 / p99, ms", "Streams held"]
    return table([*header, "CPU s, all processes", "Start to first request, s"], rows)


def tables(cells: Cells) -> str:
    counts = sorted({streams for streams, _ in cells})
    rows = [
        [name, *(error(cells[streams, name]) if (streams, name) in cells else "" for streams in counts)]
        for name in TOOLS
        if any(tool == name for _, tool in cells)
    ]
    parts = ["### TTFT error p50 / p99, ms", table(["Client", *(f"{n:,} streams" for n in counts)], rows)]
    for count in counts:
        parts.append(f"### {count:,} streams")
        parts.append(details([cell for (streams, _), cell in cells.items() if streams == count]))
    runs = [run for cell in cells.values() for run in cell.runs]
    failures = [
        f"- {run['tool']} failed at {run['streams']:,} streams: {run['failed']}"
        for run in runs
        if "failed" in run
    ]
    if failures:
        parts.append("\n".join(failures))
    return "\n\n".join([*parts, f"Measured {', '.join(sorted({run['sitting'] for run in runs}))}."])


def plot(cells: Cells) -> str:
    """The size of the error against streams, on log axes: p50 on the left and p99 on the right."""
    decades = {
        (p, *key): math.log10(max(abs(cell.median(f"error_p{p}_ms")), FLOOR_MS))
        for key, cell in cells.items()
        for p in (50, 99)
        if cell.good
    }
    low = math.floor(min(decades.values(), default=0))
    high = math.floor(max(decades.values(), default=0)) + 1
    counts = sorted({streams for streams, _ in cells})
    octaves = math.log2(counts[-1] / counts[0]) or 1
    top, bottom, width = 36, 296, 320
    svg = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 380" width="800" height="380" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="800" height="380" fill="white"/>',
    ]

    def text(x: float, y: float, words: str, anchor: str = "middle") -> None:
        svg.append(f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>')

    def dot(x: float, y: float, name: str) -> None:
        svg.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{COLOURS[name]}"/>')

    def height(decade: float) -> float:
        return bottom - (bottom - top) * (decade - low) / (high - low)

    for p, left in ((50, 60), (99, 460)):
        xs = {n: left + 14 + (width - 28) * math.log2(n / counts[0]) / octaves for n in counts}
        text(left + width / 2, 22, f"TTFT error at p{p}, ms")
        text(left + width / 2, bottom + 38, "Streams")
        for decade in range(low, high + 1):
            svg.append(f'<path d="M{left} {height(decade):.1f}h{width}" stroke="#ddd"/>')
            text(left - 6, height(decade) + 4, f"{10.0**decade:,g}", "end")
        for streams, x in xs.items():
            svg.append(f'<path d="M{x:.1f} {top}V{bottom}" stroke="#ddd"/>')
            text(x, bottom + 18, f"{streams:,}")
        for name, colour in COLOURS.items():
            path, pen = "", "M"
            for streams, x in xs.items():
                if (p, streams, name) not in decades:
                    pen = "M"  # a failed run leaves a gap
                    continue
                y = height(decades[p, streams, name])
                path, pen = f"{path}{pen}{x:.1f} {y:.1f}", "L"
                dot(x, y, name)
            if path:
                svg.append(f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
    labels = {name: cell.label for (_, name), cell in cells.items()}
    for index, (name, label) in enumerate(labels.items()):
        dot(50 + 152 * index, 360, name)
        text(60 + 152 * index, 364, label, "start")
    return "\n".join([*svg, "</svg>\n"])
