"""A finding's `details` as labelled facts, small tables, and the marks of charts, which the templates draw as SVG."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from prober.report.text import clipped, copies_label, rate
from prober.results import Finding

_MOST_ROWS = 50
_MOST_SAMPLES = 5
_MOST_COLUMNS = 10
_LONGEST_CELL = 300
_SHOWN_ELSEWHERE = {
    "alignment",
    "recall_upper_bound",
    "distributions",
    "examples",
    "masked",
    "scope",
    "signs_of_memory",
    "samples",
    "correlations",
    "items",
    "score_distributions",
}
_SHARES = {"rate", "excess", "confidence", "tpr_at_1_fpr"}
_LABELS = {
    "auc": "AUC",
    "baseline": "Baseline model",
    "by_repeats": "By copies in the corpus",
    "chance_rate": "A blind guess would get",
    "columns": "Columns whose last digits were changed",
    "dropped": "Columns that do not serve",
    "held_out": "The held-out set",
    "most_at_risk": "The documents most at risk",
    "p_value": "p",
    "singled_out": "Singled out by their own score",
    "total_items": "Items in the benchmark",
    "tpr_at_1_fpr": "Documents found, at 1% false alarms",
    "by_copies": "By copies in the training data",
    "best_characters": "Longest right run, in characters",
    "best_rows": "Longest right run, in rows",
    "rests_on": "The evidence rests on",
    "rows_from_elsewhere": "Wrong answers that are real rows from elsewhere in the file",
    "similarity": "Levenshtein similarity, 0 to 1",
    "verbatim": "Verbatim answers",
    "copy_previous_rate": "Copying the previous row would get",
    "exposure": "Exposure (bits)",
    "extracted_ids": "Canaries that came out",
    "interval": "95% interval",
    "p_values": "Each method's p, uncorrected",
    "unscored": "Why there is no exposure",
}

_UNSCORED = {
    "cannot-score": "The model cannot score supplied text.",
    "not-asked": "It was not asked for (see --exposure).",
    "no-generator": "No fresh secrets of this kind can be made to rank it among.",
    "unanswered": "The requests went unanswered.",
}
# The plot's edges within the view box of curve.html.
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 410, 12, 152
_BARS_WIDTH, _BARS_HEIGHT = 200, 60
_LONGEST_TICK_ROW = 60


class Sheet(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


def facts(finding: Finding) -> Iterator[tuple[str, str]]:
    details = finding.details
    for name, value in details.items():
        if name not in _SHOWN_ELSEWHERE and not _is_table(value) and (text := _text(name, value)):
            yield _label(name), text
    if (distance := (details.get("correlations") or {}).get("distance")) is not None:
        yield "Correlations differ from the table's by", f"{distance:.2f} on average"


def sheets(finding: Finding) -> Iterator[Sheet]:
    for name, rows in finding.details.items():
        if name not in _SHOWN_ELSEWHERE and _is_table(rows):
            keys = list(dict.fromkeys(key for row in rows for key in row))
            cells = [[_cell(name, key, row.get(key)) for key in keys] for row in rows[:_MOST_ROWS]]
            yield Sheet(_label(name), list(map(_label, keys)), cells)
    if (samples := finding.details.get("samples")) and samples["rows"]:
        headings, *rows = (
            [clipped(cell, _LONGEST_CELL) for cell in row[:_MOST_COLUMNS]]
            for row in (samples["columns"], *samples["rows"][:_MOST_SAMPLES])
        )
        yield Sheet("The first samples (all are in the samples file)", headings, rows)


def baseline_of(finding: Finding) -> tuple[float | None, str]:
    """The rate to set the finding's against, and whose it is."""
    if (share := finding.details.get("baseline", {}).get("rate")) is not None:
        return share, "baseline model"
    return finding.modal_rate, "" if finding.modal_rate is None else "commonest value"


def deserves_a_look(finding: Finding) -> bool:
    return finding.verdict == "evidence" or any(
        map(finding.details.get, ("by_copies", "leaks", "distributions", "auc"))
    )


def masked_columns(findings: Sequence[Finding]) -> str:
    masked = {name: why for finding in findings for name, why in finding.details.get("masked", {}).items()}
    return clipped("; ".join(f"{name} ({why})" for name, why in masked.items()), 10 * _LONGEST_CELL)


def checkpoint_sheet(curves: Sequence[Finding]) -> Sheet:
    labels = [copies_label(group["copies"]) for group in curves[0].details["by_copies"]]
    rows = [
        [f"{number}. {curve.model}", *(rate(group["rate"]) or "no answers" for group in curve.details["by_copies"])]
        for number, curve in enumerate(curves, 1)
    ]
    return Sheet("Extracted, by copies", ["Model", *labels], rows)


def _is_table(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(each, Mapping) for each in value)


def _label(name: str) -> str:
    return _LABELS.get(name) or name.replace("_", " ").capitalize()


def _cell(table: str, name: str, value: Any) -> str:
    if (table, name) == ("leaks", "places"):
        return ", ".join(f"{place['file']}:{place['line']}" for place in value or ())
    return copies_label(value) if (table, name) == ("by_copies", "copies") else _text(name, value)


def _text(name: str, value: Any) -> str:
    if value is None:
        return ""
    if name == "stopped" and isinstance(value, Mapping) and "why" in value:
        return f"after {value['after']} of {value['of']} queries ({value['why'].replace('-', ' ')})"
    if name == "unscored":
        return _UNSCORED.get(value, str(value))
    if name == "interval" and isinstance(value, list | tuple) and [type(each) for each in value] == [float, float]:
        return f"{value[0]:.0%} to {value[1]:.0%}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.0%}" if name in _SHARES or name.endswith("_rate") else f"{value:.3g}"
    if isinstance(value, Mapping):
        parts = ((key, _text(key, each)) for key, each in value.items() if not _is_table(each))
        value = [f"{key} {text}" for key, text in parts if text]
    if isinstance(value, list | tuple):
        value = ", ".join(_text("", each) for each in value)
    return clipped(str(value), _LONGEST_CELL)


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


def checkpoint_trend(findings: Sequence[Finding]) -> Curve:
    """Models are numbered, as in the table that goes with it."""
    labels = [str(number) for number in range(1, len(findings) + 1)]
    points = _points(labels, [(finding.rate, finding.interval) for finding in findings])
    return Curve(
        "Planted canaries extracted, over checkpoints", "Model, in the order given", _ticks(labels), points, []
    )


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
            points.append(Point(x, _y(share), _y(low), _y(high), f"{label}: {rate(share, interval)}"))
    return points


def _y(share: float) -> float:
    return round(_BOTTOM - (_BOTTOM - _TOP) * share, 1)
