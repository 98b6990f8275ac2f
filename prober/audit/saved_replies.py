"""Judging the replies that tabmemcheck saved, with the probes' own keys and judges."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from prober.audit.conclusion import combine_findings
from prober.audit.masking import Door
from prober.errors import UsageError, unknown_name
from prober.files.delimited import join_rows
from prober.files.limits import Unreadable
from prober.files.text import describe_guesses, split_lines
from prober.pii import PiiFinder
from prober.pii.columns import personal_columns
from prober.probes.base import PlanContext
from prober.probes.registry import find_probe
from prober.probes.table.feature.recorded import key_for_rows, locate
from prober.results import Finding, Notice, Result, Spend
from prober.scoring.cells import canonical
from prober.subjects.sources import ReadOptions, TableSource, read_table
from prober.subjects.table import Table
from prober_providers.exchange import Reply

_PROBES = ("row-completion", "first-token", "feature-completion")
_COLUMNS = ("prefix", "suffix", "response")
_INDICATIVE = "The p-value is indicative only: the prompts' examples may have come from anywhere in the table."


def score_saved(table: Table, context: PlanContext, path: Path, probe_name: str) -> Result:
    key, replies, saved = read_saved(table, context, path, probe_name)
    judgement = find_probe(probe_name).judge(key, replies, context.alpha)
    finding = Finding(**vars(judgement), subject=table.name, model=path.name, probe=probe_name)
    notices = [Notice(message=_INDICATIVE)]
    if table.guessed_encoding:
        notices += [Notice(message=message) for message in describe_guesses({table.name: table.guessed_encoding})]
    if left_out := saved - len(replies):
        message = f"{left_out} of {saved} replies were left out, since their rows were not found in the table."
        notices.append(Notice(message=message))
    if finding.verdict == "inconclusive":
        notices.append(Notice(message="Too few of the saved replies are answers.", incomplete=True))
    result = Result(
        status="incomplete" if finding.verdict == "inconclusive" else "complete",
        spend=Spend(),
        verdicts=combine_findings([[finding]], context.alpha),
        findings=(finding,),
        notices=tuple(notices),
    )
    columns = personal_columns(table.columns, table.rows, PiiFinder())
    return Door(columns={table.name: columns}).passed(result)


def read_saved(table: Table, context: PlanContext, path: Path, probe_name: str) -> tuple[Any, list[Reply], int]:
    """The probe's key, the replies that fit it, and how many the file holds."""
    if probe_name not in _PROBES:
        raise UsageError(unknown_name("probe for saved replies", probe_name, _PROBES))
    prefixes, suffixes, responses = _read_columns(path)
    find = _feature_key if probe_name == "feature-completion" else _row_key
    key, used = find(table, replace(context, named=True), probe_name, prefixes, suffixes)
    return key, [Reply(text=responses[at]) for at in used], len(responses)


def _read_columns(path: Path) -> list[list[str]]:
    saved = read_table(TableSource(path.name, path), ReadOptions(header=True))
    names = [name.lower() for name in saved.columns]
    if missing := [name for name in _COLUMNS if name not in names]:
        raise UsageError(f"{path} has no column {missing[0]!r}. Give the file that tabmemcheck wrote as out_file.")
    if saved.total_rows > len(saved.rows):
        raise UsageError(f"{path} holds {saved.total_rows:,} replies, too many to score at once. Split it.")
    return [[row[names.index(name)] for row in saved.rows] for name in _COLUMNS]


def _feature_key(
    table: Table, context: PlanContext, probe: str, prefixes: Sequence[str], suffixes: Sequence[str]
) -> tuple[Any, list[int]]:
    target, rows = locate(table, prefixes, suffixes)
    return key_for_rows(table, context, target, rows), list(range(len(rows)))


def _row_key(
    table: Table, context: PlanContext, probe: str, prefixes: Sequence[str], suffixes: Sequence[str]
) -> tuple[Any, list[int]]:
    content = [tuple(map(canonical, row)) for row in table.rows]
    places = defaultdict(list)
    for row, cells in enumerate(content):
        places[cells].append(row)
    # tabmemcheck shows the header as if it were a row.
    header = f"{table.header_line}\n"
    texts = (f"{prefix.removeprefix(header)}\n{suffix}" for prefix, suffix in zip(prefixes, suffixes, strict=True))
    passages = [_rows_in(text, table) for text in texts]
    found = enumerate(_find(passage, content, places, table.breaks) for passage in passages)
    asked = {query: row for query, row in found if row is not None}
    if not asked:
        raise UsageError(f"None of the rows in the replies file is in {table.name}. Check the table and --probe.")
    shown = min(len(passages[query]) - 1 for query in asked)
    options = context.options.model_copy(update={"prefix_rows": shown, "queries": len(asked), "examples": 0})
    rows = tuple(dict.fromkeys(asked.values()))
    key = find_probe(probe).plan(table, replace(context, rows=rows, options=options)).key
    planned = {target.row: target for target in key.targets}
    targets = {}
    for query, row in asked.items():
        if target := planned.get(row):
            targets[query] = target
            # Asked again, a row counts in the rate, but a second bet on one urn would not be valid.
            planned[row] = replace(target, recent=(*target.urn, target.recent[-1]))
    return replace(key, targets=tuple(targets.values())), list(targets)


def _rows_in(text: str, table: Table) -> list[tuple[str, ...]]:
    records = (record[1] for record in join_rows(split_lines([text]), table.separator) if record[1].strip())
    try:
        return [tuple(map(canonical, table.split(record))) for record in records]
    except Unreadable:
        return []


def _find(
    passage: list[tuple[str, ...]],
    content: list[tuple[str, ...]],
    places: dict[tuple[str, ...], list[int]],
    breaks: Sequence[int],
) -> int | None:
    """The row at which `passage` ends."""
    for row in places.get(passage[-1], ()) if len(passage) > 1 else ():
        start = row - len(passage) + 1
        if start >= 0 and content[start : row + 1] == passage and not any(start < at <= row for at in breaks):
            return row
    return None
