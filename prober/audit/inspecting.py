"""What can be learned about a table before any model is asked."""

from dataclasses import asdict

from prober.probes.base import Brief
from prober.probes.power import POWER, smallest_detectable_rate
from prober.probes.registry import AnyProbe, probes_for
from prober.probes.rows.analysis import analyse
from prober.probes.rows.independence import row_independence
from prober.report.inspection import Inspection, Prospect, RowOrder
from prober.subjects.table import Table

_CONFIDENCE = 0.99


def inspect_table(table: Table, brief: Brief) -> Inspection:
    return Inspection(
        table=table.name,
        rows=table.total_rows,
        rows_examined=len(table.rows),
        columns=table.columns,
        separator=table.separator,
        header=table.header_line is not None,
        notes=table.notes,
        duplicate_rows=len(table.rows) - len(set(table.rows)),
        masked=analyse(table, brief.options.mask).masked,
        row_independence=RowOrder(confidence=_CONFIDENCE, **asdict(row_independence(table, _CONFIDENCE, brief.seed))),
        alpha=brief.alpha,
        power=POWER,
        probes=tuple(_prospect(probe, table, brief) for probe in probes_for("table", ())),
    )


def _prospect(probe: AnyProbe, table: Table, brief: Brief) -> Prospect:
    plan = probe.plan(table, brief)
    unasked = probe.judge(plan.key, ["not-run"] * len(plan.requests), brief.alpha)
    testable = unasked.verdict != "not-testable"
    return Prospect(
        probe=probe.name,
        testable=testable,
        reason=None if testable else unasked.reason,
        queries=len(plan.requests),
        detectable_recall=smallest_detectable_rate(probe, plan, table, brief) if testable else None,
        column=unasked.details.get("target"),
    )
