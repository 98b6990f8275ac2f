"""Row completion: shown some consecutive rows, does the model know the next?"""

from functools import partial

from prober.probes.base import Plan, PlanContext, Probe
from prober.probes.table.rows.analysis import Analysis, testable_plan
from prober.probes.table.rows.next_row_judge import judge_next_row, mark_next_rows, next_row_errors
from prober.probes.table.rows.next_row_plan import (
    NextRowKey,
    next_rows_at_look,
    plan_next_row,
    simulate_next_rows,
    whole_row_cap,
)
from prober.subjects.table import Table


def _plan(table: Table, context: PlanContext, analysis: Analysis) -> Plan[NextRowKey]:
    return plan_next_row(
        table,
        context,
        analysis,
        cap=whole_row_cap,
        recent_rows=context.options.prefix_rows,
        truth=table.lines.__getitem__,
    )


ROW_COMPLETION: Probe[Table, NextRowKey] = Probe(
    name="row-completion",
    goal="Complete a row from anywhere in the table, given the rows before it.",
    paper="Bordt et al., Elephants Never Forget, 2024",
    subject_kinds=("table",),
    default=True,
    key_type=NextRowKey,
    plan=partial(testable_plan, _plan),
    judge=judge_next_row,
    marks=mark_next_rows,
    unit="rows",
    basis="assumed",
    errors=next_row_errors,
    at_look=next_rows_at_look,
    simulate=simulate_next_rows,
    revision=4,
)
