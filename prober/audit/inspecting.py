"""What can be learned about a table before any model is asked."""

from dataclasses import asdict

from prober.probes.base import PlanContext
from prober.probes.registry import AnyProbe, probes_for
from prober.probes.table.power import POWER, smallest_detectable_rate
from prober.probes.table.rows.analysis import analyse
from prober.probes.table.rows.independence import row_independence
from prober.report.inspection import Inspection, Prospect, RowOrder
from prober.subjects.table import Table

_CONFIDENCE = 0.99


def inspect_table(table: Table, context: PlanContext) -> Inspection:
    return Inspection(
        table=table.name,
        rows=table.total_rows,
        rows_examined=len(table.rows),
        columns=table.columns,
        separator=table.separator,
        header=table.has_names,
        form=table.form,
        notes=table.notes,
        duplicate_rows=len(table.rows) - len(set(table.rows)),
        masked=analyse(table, context.options.mask).masked,
        row_independence=RowOrder(confidence=_CONFIDENCE, **asdict(row_independence(table, _CONFIDENCE, context.seed))),
        alpha=context.alpha,
        power=POWER,
        probes=tuple(_prospect(probe, table, context) for probe in probes_for("table", ())),
    )


def _prospect(probe: AnyProbe, table: Table, context: PlanContext) -> Prospect:
    plan = probe.plan(table, context)
    unasked = probe.judge(plan.key, ["not-run"] * len(plan.requests), context.alpha)
    testable = unasked.verdict != "not-testable"
    return Prospect(
        probe=probe.name,
        testable=testable,
        reason=None if testable else unasked.reason,
        queries=len(plan.requests),
        detectable_recall=smallest_detectable_rate(probe, plan, table, context) if testable else None,
        column=unasked.details.get("target"),
        columns=tuple(unasked.details.get("columns", ())),
        dropped=unasked.details.get("dropped", {}),
    )
