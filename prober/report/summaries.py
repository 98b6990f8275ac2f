"""What came back, for each kind of subject, across the models or checkpoints."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from prober.probes.registry import PROBES
from prober.report import charts, figures
from prober.report.figures import Sheet
from prober.report.sentences import model_label
from prober.report.text import copies_label, counted, rate
from prober.results import Finding, Verdict, VerdictName

_TALLIED: tuple[VerdictName, ...] = ("evidence", "no-evidence", "inconclusive", "not-testable")
_WHERE = ("completed", "leaks", "most_at_risk")


class Case(NamedTuple):
    """One subject and model."""

    anchor: str
    verdict: Verdict
    findings: list[Finding]
    """The one that decided the verdict is first."""
    in_full: bool


class Summary(NamedTuple):
    title: str
    sheet: Sheet
    trends: Sequence[charts.Curve] = ()
    lists: Sequence[tuple[str, Sheet, str]] = ()
    """What came back from the last model that gave any: its anchor, the list, and the file with all of it."""


def of_tables(verdicts: Sequence[Verdict], bases: Container[str]) -> Summary:
    counts, models = Counter((each.model, each.verdict) for each in verdicts), dict.fromkeys(e.model for e in verdicts)
    rows = [[model_label(model, bases), *(f"{counts[model, name]:,}" for name in _TALLIED)] for model in models]
    headings = ["Model", *(name.replace("-", " ").capitalize() for name in _TALLIED)]
    return Summary(
        counted(len({each.subject for each in verdicts}), "table"), Sheet("Tables, by verdict", headings, rows)
    )


def of_text(subject: str, cases: Sequence[Case], bases: Container[str]) -> Summary:
    """Of a benchmark, canaries or a corpus. Each probe keeps its own column and its own unit."""
    tested = (each for case in cases for each in case.findings if each.verdict != "not-testable")
    probes = sorted({each.probe for each in tested}, key=lambda name: [*PROBES, name].index(name))
    series = {name: [next((e for e in case.findings if e.probe == name), None) for case in cases] for name in probes}
    columns = {heading: cells for name, found in series.items() for heading, cells in _columns(name, found)}
    numbered = len(cases) > 1
    models = [f"{at}. " * numbered + model_label(case.verdict.model, bases) for at, case in enumerate(cases, 1)]
    trends = [
        charts.trend(_heading(name), found)
        for name, found in series.items()
        if numbered and any(each and each.rate is not None for each in found)
    ]
    sheet = Sheet("", ["Model", *columns], list(map(list, zip(models, *columns.values(), strict=True))))
    return Summary(subject, sheet, trends, list(_lists([each for each in cases if each.verdict.model not in bases])))


def _heading(probe: str) -> str:
    is_led = probe in PROBES and PROBES[probe].recital and PROBES[probe].test.basis and not PROBES[probe].unprompted
    return f"{figures.unit_of(probe).capitalize()} given back" if is_led else f"{probe}: hits"


def _columns(probe: str, found: Sequence[Finding | None]) -> Iterator[tuple[str, list[str]]]:
    if any(each and "auc" in each.details for each in found):
        yield f"{probe}: AUC, where chance is 0.5", [_auc(each) for each in found]
        return
    yield _heading(probe), [_how_much(each) for each in found]
    groups = [
        {row["copies"]: row["rate"] for row in each.details.get("by_copies", ())} if each else {} for each in found
    ]
    for copies in dict.fromkeys(copies for each in groups for copies in each):
        yield f"Copies: {copies_label(copies)}", [rate(each.get(copies)) or "no answers" for each in groups]


def _auc(finding: Finding | None) -> str:
    return f"{finding.details['auc']:.2f}" if finding and "auc" in finding.details else "no answers"


def _how_much(finding: Finding | None) -> str:
    if finding is None or finding.rate is None:
        return "not asked" if finding is None else finding.reason if finding.verdict == "descriptive" else "no answers"
    return (
        f"{figures.count_of(finding).removesuffix(figures.unit_of(finding.probe)).strip()}: {figures.rate_of(finding)}"
    )


def _lists(cases: Sequence[Case]) -> Iterator[tuple[str, Sheet, str]]:
    listed: set[str] = set()
    for case in reversed(cases):
        for finding in (each for each in case.findings if each.probe not in listed):
            for sheet in figures.sheets(finding, _WHERE):
                listed.add(finding.probe)
                file = figures.sheet_name("items", finding) if "items" in finding.details else ""
                yield case.anchor, sheet._replace(title=f"{sheet.title}: {finding.probe}, {finding.model}"), file
