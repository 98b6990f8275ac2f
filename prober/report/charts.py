"""The marks of the report's charts, which the templates draw as SVG."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from prober.report.text import copies_label, rate
from prober.results import Finding

# The plot's edges within the view box of curve.html.
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 410, 12, 152
_BARS_WIDTH, _BARS_HEIGHT = 200, 60
_LONGEST_TICK_ROW = 60
_STRIP_HEIGHT, _LEAST_LOG_CHANCE, _NEAR = 24, -40, 0.9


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

    @property
    def lines(self) -> list[list[Point]]:
        """It is broken wherever a point is missing."""
        points = {each.x: each for each in self.points}
        return [
            [points[x] for x, _ in run] for drawn, run in groupby(self.ticks, lambda tick: tick[0] in points) if drawn
        ]


class Strip(NamedTuple):
    """One document, from its start to its end."""

    caption: str
    bars: list[tuple[float, str, str]]
    """Each passage's height, class and label."""


class Histogram(NamedTuple):
    name: str
    caption: str
    bars: list[tuple[float, float, float, str]]
    """Each bin's x, its outlined and its filled height, and its label."""
    width: float


class Histograms(NamedTuple):
    title: str
    charts: list[Histogram]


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


def trend(title: str, findings: Sequence[Finding | None]) -> Curve:
    """Models are numbered, as in the table that goes with it."""
    labels = [str(number) for number in range(1, len(findings) + 1)]
    points = _points(labels, [(each.rate, extent_of(each)) if each else (None, None) for each in findings])
    return Curve(title, "Model, in the order given", _ticks(labels), points, [])


def extent_of(finding: Finding) -> tuple[float, float] | None:
    """The one range that goes with its rate: up to its bound if it is clean, and otherwise its interval."""
    if finding.verdict == "no-evidence" and finding.recall_upper_bound is not None:
        return 0.0, finding.recall_upper_bound
    return finding.interval


def strips(finding: Finding) -> Iterator[Strip]:
    for each in finding.details.get("map", {}).get("listed", ()):
        bars = [
            (
                round(_STRIP_HEIGHT * max(1 - log_chance / _LEAST_LOG_CHANCE, 0.06), 1),
                "whole" if right == 1 else "near" if right >= _NEAR else "drawn",
                f"Line {line}: {right:.0%} right, and a chance of {10**log_chance:.1g}",
            )
            for line, log_chance, right in zip(each["lines"], each["log10_chances"], each["shares_right"], strict=True)
        ]
        yield Strip(f"{each['file']}:{each['line']}. Its longest run is {each['longest_run']:,} characters.", bars)


def histograms(finding: Finding) -> Histograms | None:
    if scores := finding.details.get("score_distributions"):
        labels, extent = _bins(scores)
        sets = {"held out": scores["held_out"], "audited": scores["audited"]}
        drawn = _histogram(finding.details["score"].capitalize(), f"{extent}.", labels, sets)
        return Histograms("The audited documents' scores (filled) against the held-out ones' (outlined)", [drawn])
    charts = []
    for column in finding.details.get("distributions", ()):
        labels, extent = _bins(column)
        sets = {whose: [*column[whose], column[f"{whose}_other"]] for whose in ("table", "samples")}
        caption = f"{extent}, then other. Distance {column['distance']:.2f}."
        charts.append(_histogram(column["name"], caption, [*labels, "other"], sets))
    title = "Samples (filled) against the table (outlined). Distance runs from 0, alike, to 1."
    return Histograms(title, charts) if charts else None


def _histogram(name: str, caption: str, labels: Sequence[str], sets: Mapping[str, Sequence[float]]) -> Histogram:
    """Of two `sets` of shares, the first is outlined and the second filled."""
    (first, outlined), (second, filled) = sets.items()
    scale, step = _BARS_HEIGHT / (max(*outlined, *filled) or 1), _BARS_WIDTH / len(labels)
    bars = [
        (round(at * step, 1), round(a * scale, 1), round(b * scale, 1), f"{label}: {first} {a:.0%}, {second} {b:.0%}")
        for at, (label, a, b) in enumerate(zip(labels, outlined, filled, strict=True))
    ]
    return Histogram(name, caption, bars, round(step * 0.4, 1))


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
            points.append(Point(x, _y(share), _y(low), _y(high), f"{label}: {rate(share)}"))
    return points


def _y(share: float) -> float:
    return round(_BOTTOM - (_BOTTOM - _TOP) * share, 1)
