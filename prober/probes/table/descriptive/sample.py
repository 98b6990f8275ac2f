"""Sample: rows drawn from the model's memory, beside the table's own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress, islice
from typing import Any

from prober.probes.base import Plan, PlanContext, Probe, Response
from prober.probes.table.descriptive.free_rows import RowForm, plan_rows
from prober.probes.table.descriptive.questions import describe, not_testable
from prober.results import Judgement
from prober.scoring.cells import CELL_END, canonical
from prober.scoring.summaries import (
    Distribution,
    Matrix,
    among,
    correlation_distance,
    correlations,
    is_numeric,
    pack_texts,
)
from prober.subjects.table import Table

_ROWS_KEPT = 200_000
_COLUMNS_DRAWN = 30
_COLUMNS_CORRELATED = 12
_INSTRUCTION = (
    "The user names a dataset and its columns, and may begin a row. Recall a random row of that dataset, or the rest "
    "of the one begun. Reply on one line as name = value, name = value, and with nothing else. "
    "If you are unsure, give your best guess."
)


@dataclass(frozen=True, kw_only=True)
class SampleKey:
    form: RowForm
    real_rows: str = ""
    """Packed."""
    rows_compared: int = 0
    total_rows: int = 0
    distributions: tuple[Distribution, ...] = ()
    correlated: tuple[str, ...] = ()
    correlations: Matrix = ()


def _plan(table: Table, context: PlanContext) -> Plan[SampleKey]:
    requests, form = plan_rows(table, context, _INSTRUCTION, count=context.options.queries, given=context.options.given)
    if form.obstacle:
        return Plan(requests=[], key=SampleKey(form=form))
    columns = form.cells(table)
    drawn = [name for name in columns if name not in form.given][:_COLUMNS_DRAWN]
    correlated = tuple(islice((name for name, cells in columns.items() if is_numeric(cells)), _COLUMNS_CORRELATED))
    key = SampleKey(
        form=form,
        real_rows=pack_texts(_comparable(islice(zip(*columns.values(), strict=True), _ROWS_KEPT))),
        rows_compared=min(len(table.rows), _ROWS_KEPT),
        total_rows=table.total_rows,
        distributions=tuple(Distribution.of(name, columns[name]) for name in drawn),
        correlated=correlated,
        correlations=correlations([columns[name] for name in correlated]),
    )
    return Plan(requests=requests, key=key, reply_bytes=form.reply_bytes(table))


def _comparable(rows: Iterable[Sequence[str]]) -> list[str]:
    spelling = cache(canonical)
    return [CELL_END.join(map(spelling, row)) for row in rows]


def _judge(key: SampleKey, responses: Sequence[Response], alpha: float) -> Judgement:
    form = key.form
    if form.obstacle:
        return not_testable(form.obstacle)
    outcomes, rows = form.read(responses)
    texts = _comparable(rows)
    real = list(compress(texts, among(texts, key.real_rows)))
    details = {
        "samples": {"columns": list(form.columns), "rows": rows},
        "given": list(form.given),
        "columns_left_out": form.columns_left_out,
        "distinct": len(set(texts)),
        "distinct_real": len(set(real)),
        "rows_compared": key.rows_compared,
        **(_beside_table(key, rows) if rows else {}),
    }
    reason = f"Of the model's {len(rows)} samples, {len(real)} are real rows"
    if form.columns_left_out:
        reason += f" in the {len(form.columns)} columns that fit"
    if key.rows_compared < key.total_rows:
        reason += f", going by {key.rows_compared:,} of the table's {key.total_rows:,}"
    return describe(responses, outcomes, f"{reason}.", hits=len(real), trials=len(rows), details=details)


def _beside_table(key: SampleKey, rows: Sequence[Sequence[str]]) -> dict[str, Any]:
    columns = dict(zip(key.form.columns, zip(*rows, strict=True), strict=True))
    sampled = correlations([columns[name] for name in key.correlated])
    return {
        "distributions": [column.beside(columns[column.name]) for column in key.distributions],
        "correlations": {
            "columns": list(key.correlated),
            "table": list(map(list, key.correlations)),
            "samples": list(map(list, sampled)),
            "distance": correlation_distance(key.correlations, sampled),
        },
    }


SAMPLE: Probe[Table, SampleKey] = Probe(
    name="sample",
    goal="Draw rows from memory, given the names of the table and its columns, and perhaps some cells.",
    paper="Bordt et al., Elephants Never Forget, 2024",
    subject_kinds=("table",),
    default=False,
    key_type=SampleKey,
    plan=_plan,
    judge=_judge,
    marks=lambda key, responses: key.form.marks(responses, lambda rows: among(_comparable(rows), key.real_rows)),
)
