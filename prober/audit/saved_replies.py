"""Judging the replies that tabmemcheck saved, with the probes' own trials and scores."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from prober.audit.masking import Door
from prober.errors import UsageError, unknown_name
from prober.evidence.combining import combine_findings
from prober.evidence.scores import Plan
from prober.files.delimited import join_rows
from prober.files.limits import Unreadable
from prober.files.text import describe_guesses, split_lines
from prober.pii import PiiFinder
from prober.pii.columns import personal_columns
from prober.probes.base import plan_probe
from prober.probes.cases import Case
from prober.probes.prompts import Context
from prober.probes.registry import PROBES
from prober.probes.table.feature_completion import plan_about
from prober.probes.table.feature_targets import study
from prober.replies.cells import NUMBER, canonical
from prober.replies.rows import as_read, one_line, read_row
from prober.results import Finding, Notice, Result, Spend
from prober.subjects.reader import ReadOptions
from prober.subjects.sources import TableSource, read_table
from prober.subjects.table import Table
from prober_providers.exchange import Reply, Request

_PROBES = ("row-completion", "first-token", "feature-completion")
_COLUMNS = ("prefix", "suffix", "response")
_INDICATIVE = "The p-value is indicative only: the prompts' examples may have come from anywhere in the table."


def score_saved(table: Table, context: Context, path: Path, probe_name: str) -> Result:
    plan, replies, saved = read_saved(table, context, path, probe_name)
    judgement = Case(PROBES[probe_name], plan, replies).judge(context.alpha)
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
        verdicts=combine_findings([[finding]], PROBES, context.alpha),
        findings=(finding,),
        notices=tuple(notices),
    )
    columns = personal_columns(table.columns, table.rows, PiiFinder())
    return Door(columns={table.name: columns}).passed(result)


def read_saved(table: Table, context: Context, path: Path, probe_name: str) -> tuple[Plan, list[Reply], int]:
    """The probe's plan, the replies that fit it, and how many the file holds."""
    if probe_name not in _PROBES:
        raise UsageError(unknown_name("probe for saved replies", probe_name, _PROBES))
    prefixes, suffixes, responses = _read_columns(path)
    find = _feature_plan if probe_name == "feature-completion" else _row_plan
    plan, used = find(table, replace(context, named=True), probe_name, prefixes, suffixes)
    return replace(plan, chat=context.mode == "chat"), [Reply(text=responses[at]) for at in used], len(responses)


def _read_columns(path: Path) -> list[list[str]]:
    saved = read_table(TableSource(path.name, path), ReadOptions(header=True))
    names = [name.lower() for name in saved.columns]
    if missing := [name for name in _COLUMNS if name not in names]:
        raise UsageError(f"{path} has no column {missing[0]!r}. Give the file that tabmemcheck wrote as out_file.")
    if saved.total_rows > len(saved.rows):
        raise UsageError(f"{path} holds {saved.total_rows:,} replies, too many to score at once. Split it.")
    return [[row[names.index(name)] for row in saved.rows] for name in _COLUMNS]


def _feature_plan(
    table: Table, context: Context, probe: str, prefixes: Sequence[str], suffixes: Sequence[str]
) -> tuple[Plan, list[int]]:
    target, rows = locate(table, prefixes, suffixes)
    asked = [(row, Request(prompt=prefix, max_tokens=0)) for row, prefix in zip(rows, prefixes, strict=True)]
    plan = plan_about(table, context, study(table, context, table.columns.index(target)), asked)
    return replace(plan, loosest_bound=1.0), list(range(len(rows)))


def _row_plan(
    table: Table, context: Context, probe: str, prefixes: Sequence[str], suffixes: Sequence[str]
) -> tuple[Plan, list[int]]:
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
    plan = plan_probe(PROBES[probe], table, replace(context, rows=rows, options=options))
    planned, trials = {trial.data.row: trial for trial in plan.trials}, {}
    for query, row in asked.items():
        if trial := planned.get(row):
            trials[query], target = trial, trial.data
            # Asked again, a row counts in the rate, but a second bet on one urn would not be valid.
            planned[row] = replace(trial, data=replace(target, recent=(*target.urn, target.recent[-1])))
    return replace(plan, trials=list(trials.values())), list(trials)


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


_READ_AS_MISSING = frozenset({"nan", "-nan", "na", "n/a", "#n/a", "#na", "<na>", "null", "none"})


def locate(table: Table, prefixes: Sequence[str], suffixes: Sequence[str]) -> tuple[str, list[int]]:
    """The target column and the rows asked for, from each query's named cells and its `name = value` answer."""
    target = next(iter(read_row(suffixes[0], table.columns)), None) if suffixes else None
    if target is None:
        raise UsageError(
            f"The first suffix names no column of {table.name}; give the table that these replies are about, "
            "and check that they are feature-completion replies."
        )
    retyped = cache(_retyped)
    names = [*read_row(prefixes[0], table.columns), target]
    places = [table.columns.index(name) for name in names]
    rows_of = defaultdict(list)
    for row, cells in enumerate(table.rows):
        rows_of[tuple(retyped(cells[at]) for at in places)].append(row)
    rows, uses = [], Counter[int]()
    for number, (prefix, suffix) in enumerate(zip(prefixes, suffixes, strict=True), 1):
        asked = read_row(f"{prefix}, {suffix}", table.columns)
        equal = rows_of.get(tuple(retyped(asked[name]) for name in names if name in asked))
        if not equal or len(names) == 1:
            part = f"among the {len(table.rows):,} rows kept of" if table.total_rows > len(table.rows) else "a row of"
            raise UsageError(f"Query {number} is not {part} {table.name}; give the table that these replies are about.")
        rows.append(min(equal, key=uses.__getitem__))
        uses[rows[-1]] += 1
    return target, rows


def _retyped(cell: str) -> str:
    """What survives of a cell that pandas has read and written."""
    cell = as_read(one_line(cell)).casefold()
    if NUMBER.fullmatch(cell):
        return f"{float(cell) + 0.0:.13g}"
    return "" if cell in _READ_AS_MISSING else cell
