"""A finding's `details` as labelled facts and small tables."""

import math
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from prober.probes.registry import PROBES
from prober.report.charts import extent_of
from prober.report.text import clipped, copies_label, rate
from prober.results import Finding

_MOST_ROWS = 50
_MOST_SAMPLES, _MOST_LISTED = 5, 20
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
    "out_of",
    "audited",
    "score_distributions",
}
_SHARES = {"rate", "excess", "confidence", "tpr_at_1_fpr"}
_LABELS = {
    "auc": "AUC",
    "added": "Its training added this",
    "baseline": "Baseline model",
    "beyond_those_asked": "Verbatim, besides those given back",
    "completed": "Items recited word for word",
    "declined": "Requests that it declined",
    "guessable_rows": "Rows that blind guessers get too",
    "id": "Id",
    "leaks": "What came back",
    "longest_run": "Longest run, in characters",
    "map": "Whole documents, scored",
    "by_repeats": "By copies in the corpus",
    "chance_rate": "A blind guess would get",
    "columns": "Columns whose last digits were tested",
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


def sheets(finding: Finding, only: Sequence[str] = ()) -> Iterator[Sheet]:
    details = finding.details
    # A probe keeps only the first of a long list.
    leaks = details["real"] + details["canaries"] if "in_corpus" in details else finding.hits
    totals = {"completed": finding.hits, "leaks": leaks, "most_at_risk": details.get("audited")}
    for name, rows in details.items():
        if name not in _SHOWN_ELSEWHERE and _is_table(rows) and name in (only or [name]):
            keys = list(dict.fromkeys(key for row in rows for key, each in row.items() if each is not None))
            keys = [key for key in keys if key != "interval" or finding.verdict != "no-evidence"]
            cells = [[_cell(name, key, row.get(key)) for key in keys] for row in rows[:_MOST_ROWS]]
            total = max(len(rows), totals.get(name) or 0) if len(rows) >= _MOST_ROWS else 0
            title = _label(name) + f" ({len(cells)} of {total:,})" * (total > len(cells))
            yield Sheet(title, list(map(_label, keys)), cells)
    if (samples := details.get("samples")) and samples["rows"] and not only:
        headings, *rows = (
            [clipped(cell, _LONGEST_CELL) for cell in row[:_MOST_COLUMNS]]
            for row in (samples["columns"], *samples["rows"][:_MOST_SAMPLES])
        )
        yield Sheet("The first samples (all are in the samples file)", headings, rows)


def sheet_name(kind: str, finding: Finding) -> str:
    """Safe on any file system. The hash tells apart names that differ only in what is replaced."""
    name = f"{finding.subject.removesuffix('.csv')}-{finding.model}"
    return f"{kind}-{re.sub(r'[^A-Za-z0-9.]+', '-', name)[-100:]}-{zlib.crc32(name.encode()):08x}.csv"


def baseline_of(finding: Finding) -> tuple[float | None, str]:
    """The rate to set the finding's against, and whose it is."""
    if (share := finding.details.get("baseline", {}).get("rate")) is not None:
        return share, "baseline model"
    return finding.modal_rate, "" if finding.modal_rate is None else "commonest value"


def rate_of(finding: Finding) -> str:
    """With its bound or its interval, and never both."""
    if finding.rate is None or extent_of(finding) == finding.interval:
        return rate(finding.rate, finding.interval)
    among = " of the hard ones" * bool(finding.details.get("guessable_rows"))
    return f"{finding.rate:.0%}, at most {math.ceil(100 * (finding.recall_upper_bound or 0))}%{among}"


def count_of(finding: Finding) -> str:
    """Its hits, among the things that its rate is a share of."""
    if finding.hits is None:
        return ""
    among = finding.details.get("out_of", finding.outcomes.get("answered", 0))
    return f"{finding.hits:,} of {among:,} {unit_of(finding.probe)}".strip()


def unit_of(probe: str) -> str:
    return PROBES[probe].unit if probe in PROBES else ""


def one_example(findings: Sequence[Finding]) -> tuple[str, Mapping[str, Any]] | None:
    """Of the first of them that has any, with its probe's name."""
    return next(((each.probe, first) for each in findings for first in each.details.get("examples", ())), None)


def masked_columns(findings: Sequence[Finding]) -> str:
    masked = {name: why for finding in findings for name, why in finding.details.get("masked", {}).items()}
    return clipped("; ".join(f"{name} ({why})" for name, why in masked.items()), 10 * _LONGEST_CELL)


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
        parts = ((key, _text(key, each)) for key, each in value.items() if not _is_table(each) and key != "listed")
        value = "; ".join(f"{_label(key) if name != 'dropped' else key}: {text}" for key, text in parts if text)
    if isinstance(value, list | tuple):
        more = f" ({_MOST_LISTED} of {len(value):,})" * (len(value) > _MOST_LISTED)
        value = ", ".join(_text("", each) for each in value[:_MOST_LISTED]) + more
    return clipped(str(value), 2 * _LONGEST_CELL)
