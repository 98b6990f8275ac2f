"""Where the marks of each chart go. The templates draw them as SVG."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from prober.report.text import copies_label, rate
from prober.results import Finding

# The plot's edges within the view box of curve.html.
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 410, 12, 152
_BARS_WIDTH, _BARS_HEIGHT = 200, 60
_LONGEST_TICK_ROW = 60


class Point(NamedTuple):
    x: float
    y: float
    low: float
    high: float
    label: str


class Curve(NamedTuple):
    title: str
    axis: str
    ticks: list[tuple[float, str]]
    points: list[Point]
    baseline: list[Point]


class Histogram(NamedTuple):
    name: str
    caption: str
    bars: list[tuple[float, float, float, str]]
    """Each bin's x, the heights for the table and for the samples, and its label."""
    width: float


def duplication_curve(finding: Finding) -> Curve | None:
    groups = finding.details.get("by_copies")
    if not groups:
        return None
    labels = [copies_label(group["copies"]) for group in groups]
    return Curve(
        "Canaries extracted, with 95% intervals",
        "Copies in the training data",
        _ticks(labels),
        _points(labels, [(group["rate"], group["interval"]) for group in groups]),
        _points(labels, [(group.get("baseline_rate"), None) for group in groups]),
    )


def checkpoint_trend(findings: Sequence[Finding]) -> Curve:
    """Models are numbered, as in the table that goes with it."""
    labels = [str(number) for number in range(1, len(findings) + 1)]
    points = _points(labels, [(finding.rate, finding.interval) for finding in findings])
    return Curve(
        "Planted canaries extracted, over checkpoints", "Model, in the order given", _ticks(labels), points, []
    )


def histograms(finding: Finding) -> Iterator[Histogram]:
    for column in finding.details.get("distributions", ()):
        labels, extent = _bins(column)
        real, drawn = ([*column[whose], column[f"{whose}_other"]] for whose in ("table", "samples"))
        scale, step = _BARS_HEIGHT / (max(*real, *drawn) or 1), _BARS_WIDTH / len(real)
        bars = [
            (round(at * step, 1), round(a * scale, 1), round(b * scale, 1), f"{label}: table {a:.0%}, samples {b:.0%}")
            for at, (label, a, b) in enumerate(zip([*labels, "other"], real, drawn, strict=True))
        ]
        caption = f"{extent}, then other. Distance {column['distance']:.2f}."
        yield Histogram(column["name"], caption, bars, round(step * 0.4, 1))


def _bins(column: Mapping[str, Any]) -> tuple[list[str], str]:
    if edges := column.get("edges"):
        return [f"from {edge:,.6g}" for edge in edges[:-1]], f"{edges[0]:,.6g} to {edges[-1]:,.6g}"
    names = ", ".join(column["categories"])
    return column["categories"], names if len(names) <= _LONGEST_TICK_ROW else f"{names[:_LONGEST_TICK_ROW]}…"


def _ticks(labels: Sequence[str]) -> list[tuple[float, str]]:
    return [(round(_LEFT + (_RIGHT - _LEFT) * (at + 0.5) / len(labels), 1), label) for at, label in enumerate(labels)]


def _points(labels: Sequence[str], rates: Sequence[tuple[float | None, Sequence[float] | None]]) -> list[Point]:
    """A group with no answers gets no point, as zero would read as clean."""
    points = []
    for (x, label), (share, interval) in zip(_ticks(labels), rates, strict=True):
        if share is not None:
            low, high = interval or (share, share)
            points.append(Point(x, _y(share), _y(low), _y(high), f"{label}: {rate(share, interval)}"))
    return points


def _y(share: float) -> float:
    return round(_BOTTOM - (_BOTTOM - _TOP) * share, 1)
