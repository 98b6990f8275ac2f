"""First token: does the model know how the next row starts? It finds memory too faint for whole rows."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from prober.probes.base import Plan, PlanContext, Probe
from prober.probes.prompts import token_bound
from prober.probes.table.rows.analysis import Analysis, analyse, fingerprints
from prober.probes.table.rows.layout import Layout
from prober.probes.table.rows.next_row_judge import judge_next_row, mark_next_rows, next_row_errors
from prober.probes.table.rows.next_row_plan import (
    PREFACE_TOKENS,
    NextRowKey,
    next_rows_at_look,
    plan_next_row,
    simulate_next_rows,
    whole_row_cap,
)
from prober.scoring.cells import CELL_END
from prober.subjects.table import Table

_FEWEST_VALUES = 3
_TOO_ALIKE = "The rows start too much alike: no start has three values with none covering half the rows."


def _plan(table: Table, context: PlanContext) -> Plan[NextRowKey]:
    starts = _row_starts(analyse(table, context.options.mask))
    return plan_next_row(
        table,
        context,
        starts,
        cap=whole_row_cap if context.with_row_completion else partial(_start_cap, starts.layout),
        recent_rows=1,
        truth=lambda row: starts.answers[row].replace(CELL_END, table.separator),
    )


def _row_starts(rows: Analysis) -> Analysis:
    length = _token_length(rows.answers)
    answers = [answer[: length or 1] for answer in rows.answers]
    return replace(
        rows,
        layout=replace(rows.layout, token_length=length or 1),
        obstacle=rows.obstacle or (None if length else _TOO_ALIKE),
        answers=answers,
        truth=fingerprints(answers),
    )


def _token_length(answers: Sequence[str]) -> int | None:
    """The fewest characters that give three or more values, none covering half the rows."""

    def is_varied(length: int) -> bool:
        counts = Counter([answer[:length] for answer in answers])
        return len(counts) >= _FEWEST_VALUES and 2 * max(counts.values()) < len(answers)

    lengths = range(max(map(len, answers), default=0) + 1)
    length = bisect_left(lengths, True, key=is_varied)
    return length if length in lengths else None


def _start_cap(layout: Layout, table: Table, shown: range) -> int:
    """Room for the token, and for the masked cells that the model must write on its way there."""
    length = layout.token_length or 1
    reached = layout.compared[:length]
    masked = [at for at in range(reached[-1]) if at not in reached]
    lead = max(sum(token_bound(table.rows[row][at]) + 3 for at in masked) for row in shown)
    return min(lead + 3 * length + PREFACE_TOKENS // 2, whole_row_cap(table, shown))


FIRST_TOKEN: Probe[Table, NextRowKey] = Probe(
    name="first-token",
    goal="Give the first characters of a row, given the rows before it.",
    paper="Bordt et al., Elephants Never Forget, 2024",
    subject_kinds=("table",),
    default=True,
    key_type=NextRowKey,
    plan=_plan,
    judge=judge_next_row,
    marks=mark_next_rows,
    unit="row starts",
    basis="assumed",
    errors=next_row_errors,
    at_look=next_rows_at_look,
    simulate=simulate_next_rows,
    revision=4,
)
