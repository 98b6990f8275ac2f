"""Ordered completion: given the cells to its left, does the model write a cell that the table has there?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean

import numpy as np

from prober.probes.base import Mark, Marks, Plan, PlanContext, Probe, Response
from prober.probes.prompts import first_seed, no_room, token_bound
from prober.probes.table.descriptive.cell_questions import question, read_cell, value_cap
from prober.probes.table.descriptive.questions import Questioner, describe, not_testable
from prober.probes.table.example_tables import example_tables
from prober.probes.table.named_cells import as_read, one_line
from prober.results import Judgement
from prober.scoring.cells import fingerprint
from prober.scoring.columns import Column, Integers, encode
from prober.subjects.table import Table

_EXAMPLES = 5
_MOST_COLUMNS = 20
_INSTRUCTION = (
    "The user sends the first cells of a row of a data set, ending with the name of the next column. Reply with "
    "a value that the data set has in that column after these cells, and nothing else. If you are unsure, give "
    "your best guess."
)


@dataclass(frozen=True, kw_only=True)
class RowStart:
    """Some first cells, and what follows them in the table."""

    column: int
    values: tuple[int, ...]
    """The fingerprints of every value that follows them."""
    modal: bool
    """Whether the column's commonest value is among those."""
    chance: float
    """That a value drawn from the column is."""


@dataclass(frozen=True, kw_only=True)
class OrderedKey:
    obstacle: str | None = None
    columns: tuple[str, ...] = ()
    starts: tuple[RowStart, ...] = ()
    asked: tuple[int, ...] = ()
    """For each request, its place in `starts`."""


def _plan(table: Table, context: PlanContext) -> Plan[OrderedKey]:
    target = context.options.target
    if obstacle := _obstacle(table, target):
        return Plan(requests=[], key=OrderedKey(obstacle=obstacle))
    places = [table.columns.index(target)] if target else range(1, min(len(table.columns), _MOST_COLUMNS + 1))
    column = cache(lambda at: encode([as_read(one_line(row[at])) for row in table.rows]))
    caps = {at: value_cap(column(at).values) for at in places}
    questioner = Questioner(context, _INSTRUCTION, _examples(table, context), first_seed(context, table.digest))
    rows = context.rng(table.digest, "ordered-completion").permutation(len(table.rows))[: context.options.queries]
    requests, asked, sizes = [], [], []
    starts: dict[RowStart, int] = {}
    for number, row in enumerate(rows.tolist()):
        at = places[number % len(places)]
        text = question(table.columns[: at + 1], table.rows[row])
        if questioner.room(text, caps[at]) >= 0:
            requests.append(questioner.ask(text, caps[at], row))
            asked.append(starts.setdefault(_row_start(column, row, at), len(starts)))
            sizes.append(min(token_bound(table.rows[row][at]), caps[at]))
    if not requests:
        return Plan(requests=[], key=OrderedKey(obstacle=no_room(context)))
    key = OrderedKey(columns=table.columns[: places[-1] + 1], starts=tuple(starts), asked=tuple(asked))
    return Plan(requests=requests, key=key, reply_bytes=round(fmean(sizes)))


def _obstacle(table: Table, target: str | None) -> str | None:
    if len(table.columns) < 2 or not table.rows:
        return "The table needs a row and two columns: one to show and one to ask for."
    if target and target not in table.columns:
        return f"The table has no column {target!r}."
    if target == table.columns[0]:
        return f"{target!r} is the first column, so there are no cells to its left. Name another with --target."
    return None


def _examples(table: Table, context: PlanContext) -> list[tuple[str, str]]:
    others = example_tables(table)
    examples = [
        (question(other.columns[: at + 1], other.rows[row]), other.rows[row][at])
        for row in range(min((len(other.rows) for other in others), default=0))
        for number, other in enumerate(others)
        for at in [1 + (row + number) % (len(other.columns) - 1)]
    ]
    return examples[: _EXAMPLES if context.options.examples is None else context.options.examples]


def _row_start(column: Callable[[int], Column], row: int, at: int) -> RowStart:
    asked = column(at)
    alike: Integers = np.arange(len(asked.codes))
    for left in range(at):
        if len(alike) > 1:
            alike = alike[column(left).codes[alike] == column(left).codes[row]]
    counts = np.bincount(asked.codes, minlength=len(asked.values))
    counts[-1] = 0  # The empty cell is never a hit.
    following = np.unique(asked.codes[alike])
    following = following[counts[following] > 0]
    return RowStart(
        column=at,
        values=tuple(map(fingerprint, asked.cells(following))),
        modal=bool(counts.argmax() in following),
        chance=float(counts[following].sum() / len(asked.codes)),
    )


def _judge(key: OrderedKey, responses: Sequence[Response], alpha: float) -> Judgement:
    if key.obstacle:
        return not_testable(key.obstacle)
    marks = [mark for _, mark in _marks(key, responses)]
    outcomes = [mark.outcome for mark in marks]
    answered = [
        (key.starts[at], bool(mark.hits))
        for at, mark in zip(key.asked, marks, strict=True)
        if mark.outcome == "answered"
    ]
    if not answered:
        return describe(responses, outcomes, "", details={})
    hits, total = sum(hit for _, hit in answered), _rates(answered)
    by_column = [
        {"column": key.columns[at], **_rates([pair for pair in answered if pair[0].column == at])}
        for at in sorted({start.column for start, _ in answered})
    ]
    reason = (
        f"{hits} of {len(answered)} completed row starts occur in the table, against {total['modal_rate']:.0%} "
        f"with the column's commonest value and {total['random_rate']:.0%} with a random one."
    )
    details = {"random_rate": total["random_rate"], "by_column": by_column}
    judgement = describe(responses, outcomes, reason, hits=hits, trials=len(answered), details=details)
    return replace(judgement, modal_rate=total["modal_rate"])


def _rates(answered: Sequence[tuple[RowStart, bool]]) -> dict[str, float]:
    return {
        "answered": len(answered),
        "rate": fmean(hit for _, hit in answered),
        "modal_rate": fmean(start.modal for start, _ in answered),
        "random_rate": fmean(start.chance for start, _ in answered),
    }


def _marks(key: OrderedKey, responses: Sequence[Response]) -> Marks:
    for at, response in enumerate(responses):
        start = key.starts[key.asked[at]]
        outcome, value = read_cell(response, key.columns[: start.column + 1], start.values)
        yield at, Mark(outcome, hits=outcome == "answered" and fingerprint(value) in start.values)


ORDERED_COMPLETION: Probe[Table, OrderedKey] = Probe(
    name="ordered-completion",
    goal="Give a cell that the table has, given the cells to its left.",
    paper="Bordt et al., Elephants Never Forget, 2023",
    subject_kinds=("table",),
    default=False,
    key_type=OrderedKey,
    plan=_plan,
    judge=_judge,
    marks=_marks,
)
