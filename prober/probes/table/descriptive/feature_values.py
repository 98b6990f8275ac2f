"""Feature values: told only a table's names, does the model know what its cells look like?"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from prober.probes.base import Marks, Plan, PlanContext, Probe, Response
from prober.probes.table.descriptive.free_rows import RowForm, plan_rows
from prober.probes.table.descriptive.questions import describe, not_testable
from prober.results import Judgement
from prober.scoring.cells import canonical
from prober.scoring.similarity import similarity
from prober.scoring.summaries import Domain
from prober.subjects.table import Table

_QUERIES = 5
_VALUES_KEPT = 200_000
_CHARACTERS_KEPT = 200_000
_INSTRUCTION = (
    "The user names a dataset and its columns. Reply with one typical row of it, with values written as the dataset "
    "writes them, on one line as name = value, name = value, and nothing else. If you are unsure, give your best guess."
)


@dataclass(frozen=True, kw_only=True)
class FeatureValuesKey:
    form: RowForm
    domains: tuple[Domain, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    """The real rows among which the nearest is sought."""


def _plan(table: Table, context: PlanContext) -> Plan[FeatureValuesKey]:
    requests, form = plan_rows(table, context, _INSTRUCTION, count=min(context.options.queries, _QUERIES))
    if form.obstacle:
        return Plan(requests=[], key=FeatureValuesKey(form=form))
    columns = list(form.cells(table).values())
    order = context.rng(table.digest, "nearest").permutation(len(table.rows)).tolist()
    rows = [tuple(cells[row] for cells in columns) for row in order[: _CHARACTERS_KEPT // len(columns)]]
    fitting = sum(size <= _CHARACTERS_KEPT for size in accumulate(len(",".join(row)) + 1 for row in rows))
    key = FeatureValuesKey(
        form=form,
        domains=tuple(Domain.of(cells, _VALUES_KEPT // len(columns)) for cells in columns),
        rows=tuple(rows[: fitting or 1]),
    )
    return Plan(requests=requests, key=key, reply_bytes=form.reply_bytes(table))


def _judge(key: FeatureValuesKey, responses: Sequence[Response], alpha: float) -> Judgement:
    form = key.form
    if form.obstacle:
        return not_testable(form.obstacle)
    outcomes, rows = form.read(responses)
    valid = {
        name: sum(domain.holds(cells))
        for name, domain, cells in zip(form.columns, key.domains, zip(*rows, strict=True), strict=False)
    }
    hits, trials = sum(valid.values()), len(rows) * len(form.columns)
    details = {
        "columns": list(form.columns),
        "columns_left_out": form.columns_left_out,
        "valid_by_column": {name: count / len(rows) for name, count in valid.items()},
        "rows": [_beside_nearest(row, key.rows) for row in rows],
        "rows_searched": len(key.rows),
    }
    reason = f"Of the {trials} values that the model gave as typical, {hits} are valid for their column."
    return describe(responses, outcomes, reason, hits=hits, trials=trials, details=details)


def _beside_nearest(cells: Sequence[str], real_rows: Sequence[Sequence[str]]) -> dict[str, Any]:
    """The nearest row has the most equal cells, and among those the most similar text."""
    ours = list(map(canonical, cells))

    def closeness(row: Sequence[str]) -> tuple[int, float]:
        theirs = list(map(canonical, row))
        equal = sum(a == b != "" for a, b in zip(ours, theirs, strict=True))
        return equal, similarity(",".join(ours), ",".join(theirs))

    nearest = max(real_rows, key=closeness)
    matching, alike = closeness(nearest)
    return {"cells": list(cells), "nearest": list(nearest), "matching_cells": matching, "similarity": alike}


def _marks(key: FeatureValuesKey, responses: Sequence[Response]) -> Marks:
    def valid(row: Sequence[str]) -> int:
        return sum(sum(domain.holds([cell])) for domain, cell in zip(key.domains, row, strict=False))

    return key.form.marks(responses, lambda rows: map(valid, rows))


FEATURE_VALUES: Probe[Table, FeatureValuesKey] = Probe(
    name="feature-values",
    goal="Give a typical row, given only the names of the table and its columns.",
    paper="Bordt et al., Elephants Never Forget, 2024",
    subject_kinds=("table",),
    default=False,
    key_type=FeatureValuesKey,
    plan=_plan,
    judge=_judge,
    marks=_marks,
)
