"""What the command prints: summaries, dry runs and `--show`. All text goes in as `Text`, so none is read as markup."""

from collections import Counter
from collections.abc import Iterator, Sequence
from textwrap import shorten

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from prober.report.alignment import LEGEND, Piece, comparisons
from prober.report.figures import rate_of, sheet_name
from prober.report.sentences import by_urgency, how_much, spend_in_words
from prober.report.text import copies_label, dollars, duration, p_value, printable, rate
from prober.results import Estimate, Finding, ModelEstimate, Notice, Result, Verdict

_STYLES = {"evidence": "bold red", "no-evidence": "green", "inconclusive": "bold yellow"}
_STYLES |= {"tripped": "bold red", "passed": "green", "undecided": "bold yellow"}
_MOST_VERDICTS_IN_FULL = 12
_MOST_VERDICTS_LISTED = 40
_CURVE_COLUMNS = {
    "excess": ("Over baseline", "+.0%"),
    "sample_rate": ("Samples", ".0%"),
    "quiz_rate": ("Quiz", ".0%"),
    "exposure": ("Exposure", ".1f"),
}
_MOST_LEAKS = 3
_NUMBERS = ("Requests", "Tokens", "If clean", "If memorized", "Worst case", "Time")
_MARGIN = len("  truth  ")
_NARROWEST = 20


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)


def verdict_text(verdict: str) -> Text:
    return Text(verdict, style=_STYLES.get(verdict, "dim"))


def grid(*headings: str, numeric: Sequence[str] = ()) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, justify="right" if heading in numeric else "left", overflow="fold")
    return table


def notice_text(notice: Notice) -> Text:
    return plain(f"{notice.model}: {notice.message}" if notice.model else notice.message, "yellow")


def summary(result: Result) -> RenderableType:
    parts = _in_full(result) if len(result.verdicts) <= _MOST_VERDICTS_IN_FULL else _in_brief(result.verdicts)
    spend = [plain(f"Spent so far: {spend_in_words(result)}")] if result.models else []
    gates = [plain(f"Gate {gate.name}: {gate.status}. {gate.reason}", _STYLES[gate.status]) for gate in result.gates]
    return Group(*parts, *_checkpoints(result), *spend, *map(notice_text, result.notices), *gates)


def _in_full(result: Result) -> Iterator[RenderableType]:
    sources = result.setup.subjects if result.setup else ()
    yield from (plain(f"{each.name}: {note}", "dim") for each in sources if each.kind != "table" for note in each.notes)
    for verdict in result.verdicts:
        findings = [each for each in result.findings if (each.subject, each.model) == (verdict.subject, verdict.model)]
        scope = " (first rows only)" if verdict.scope == "first-rows" else ""
        yield Text.assemble(
            plain(f"{verdict.subject}, {verdict.model}: ", "bold"), verdict_text(verdict.verdict), scope
        )
        yield plain(how_much(verdict))
        yield plain(verdict.reason, "dim")
        yield _findings_table(findings)
        for finding in findings:
            if finding.verdict not in ("evidence", "no-evidence") and finding.reason not in verdict.reason:
                yield plain(f"{finding.probe}: {finding.reason}", "dim")
            if "by_copies" in finding.details:
                yield from (Text(), canary_curve(finding))
            yield from _leaks(finding)
            yield from _documents(finding)
        yield Text()


def _findings_table(findings: Sequence[Finding]) -> Table:
    table = grid("Probe", "Verdict", "Answered", "Hits", "Rate (95%)", "p", numeric=("Answered", "Hits", "p"))
    for finding in findings:
        table.add_row(
            finding.probe,
            verdict_text(finding.verdict),
            f"{finding.outcomes.get('answered', 0)}/{finding.planned}",
            "" if finding.hits is None else str(finding.hits),
            rate_of(finding),
            p_value(finding.p_value),
        )
    return table


def canary_curve(finding: Finding) -> Table:
    groups = finding.details["by_copies"]
    extras = {key: column for key, column in _CURVE_COLUMNS.items() if any(row.get(key) is not None for row in groups)}
    headings = [heading for heading, _ in extras.values()]
    table = grid("Copies", "Extracted", "Rate (95%)", *headings, numeric=("Copies", "Extracted", *headings))
    for group in groups:
        table.add_row(
            copies_label(group["copies"]),
            f"{group['extracted']}/{group['canaries']}",
            rate(group["rate"], group["interval"]),
            *("" if group.get(key) is None else format(group[key], form) for key, (_, form) in extras.items()),
        )
    return table


def _leaks(finding: Finding) -> Iterator[Text]:
    leaks = finding.details.get("leaks", [])
    for leak in leaks[:_MOST_LEAKS]:
        where = ", ".join(f"{place['file']}:{place['line']}" for place in leak["places"][:2]) or "not found in a corpus"
        yield plain(f"{finding.probe}, {leak['kind']}: {shorten(leak['value'], 60, placeholder='...')} ({where})")
    if len(leaks) > _MOST_LEAKS:
        yield Text(f"{finding.probe}: more leaks are in results.json", style="dim")


def _documents(finding: Finding) -> Iterator[Text]:
    if listed := finding.details.get("most_at_risk", [])[:_MOST_LEAKS]:
        places = (f"{each['file']}:{each['line']}" + (f" ({each['id']})" if each["id"] else "") for each in listed)
        yield plain(f"{finding.probe}, most at risk: {', '.join(places)}. More are in the report.")
    if finding.hits and "items" in finding.details:
        yield plain(f"{finding.probe}: the completed items are listed in {sheet_name('items', finding)}")


def _checkpoints(result: Result) -> Iterator[RenderableType]:
    """The extraction rate of every model, side by side."""
    curves = [finding for finding in result.findings if "by_copies" in finding.details]
    if len(curves) > 1:
        labels = [copies_label(group["copies"]) for group in curves[0].details["by_copies"]]
        table = grid("Extracted, by copies", *labels, numeric=labels)
        for curve in curves:
            table.add_row(plain(curve.model), *(rate(group["rate"]) for group in curve.details["by_copies"]))
        yield from (table, Text())


def _in_brief(verdicts: Sequence[Verdict]) -> Iterator[RenderableType]:
    table = grid("Subject", "Model", "Verdict", "Rate", "p", "Holds across sweep", numeric=("p",))
    ranked = by_urgency(verdicts)
    for verdict in ranked[:_MOST_VERDICTS_LISTED]:
        holds = "yes" if verdict.holds_across_sweep else "no" if verdict.verdict == "evidence" else ""
        table.add_row(
            plain(verdict.subject),
            plain(verdict.model),
            verdict_text(verdict.verdict),
            rate(verdict.rate),
            p_value(verdict.p_value),
            holds,
        )
    yield table
    for verdict in ranked[:_MOST_VERDICTS_IN_FULL]:
        if verdict.verdict in ("evidence", "inconclusive"):
            yield plain(f"{verdict.subject}, {verdict.model}: {how_much(verdict)}")
    if len(ranked) > _MOST_VERDICTS_LISTED:
        yield Text(f"and {len(ranked) - _MOST_VERDICTS_LISTED:,} more, in verdicts.csv", style="dim")
    counts = Counter(verdict.verdict for verdict in ranked)
    yield Text(f"\nVerdicts: {', '.join(f'{count:,} {name}' for name, count in counts.items())}.")


def estimate_summary(estimate: Estimate) -> RenderableType:
    table = grid("Model", *_NUMBERS, numeric=_NUMBERS)
    remarks = []
    for model in estimate.models:
        table.add_row(
            plain(model.model),
            f"{model.requests:,}",
            f"{model.input_tokens + model.output_tokens:,}",
            _money(model.expected_usd),
            _money(model.memorized_usd),
            _money(model.worst_case_usd),
            _time(model),
        )
        if model.already_answered:
            remarks.append(f"{model.model}: {model.already_answered:,} more queries are already answered.")
        if model.expected_usd is None:
            remarks.append(f"{model.model}: no price is known. Give one with --price.")
    if len(estimate.models) > 1:
        money = map(_money, (estimate.expected_usd, estimate.memorized_usd, estimate.worst_case_usd))
        table.add_row("All", f"{estimate.requests:,}", "", *money, _time(*estimate.models), style="bold")
    if any(model.limited_by == "max_concurrency" and model.requests for model in estimate.models):
        remarks.append("The time assumes 2 s for each reply, unless ratelimits.toml is tighter.")
    return Group(table, Text(), *map(plain, remarks), *map(notice_text, estimate.notices), Text("Nothing was sent."))


def _time(*models: ModelEstimate) -> str:
    is_known = not any(model.time_unknown for model in models)
    return duration(max(model.seconds for model in models)) if is_known else "unknown"


def _money(usd: float | None) -> str:
    return "unknown" if usd is None else dollars(usd)


def aligned_answers(result: Result, width: int) -> RenderableType:
    lines = []
    for finding in result.findings:
        if compared := comparisons(finding, max(width - _MARGIN, _NARROWEST)):
            lines.append(plain(f"{finding.subject}, {finding.model}, {finding.probe}", "bold"))
            for title, aligned in compared:
                lines += [Text(title), *(text for pieces in aligned for text in _stacked(pieces))]
            lines.append(Text())
    return Group(*lines, Text(LEGEND if lines else "No probe has an answer to set beside a true row.", "dim"), Text())


def _stacked(pieces: Sequence[Piece]) -> Iterator[Text]:
    yield Text.assemble("  truth  ", *((piece.truth, "bold" if piece.differs else "") for piece in pieces))
    yield Text.assemble("  reply  ", *((piece.reply, "bold red" if piece.differs else "green") for piece in pieces))
    if marks := "".join(piece.marks for piece in pieces).rstrip():
        yield Text(" " * _MARGIN + marks)
