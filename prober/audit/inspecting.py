"""What can be learned about a table before any model is asked."""

from bisect import bisect_left
from dataclasses import asdict

import numpy as np

from prober.evidence.scores import Plan
from prober.guessing.analysis import analyse
from prober.guessing.learners import row_independence
from prober.probes.base import Probe, plan_probe
from prober.probes.cases import Case
from prober.probes.prompts import Context
from prober.probes.registry import probes_for
from prober.report.inspection import Inspection, Prospect, RowOrder
from prober.subjects.table import Table
from prober_providers.exchange import Reply

_CONFIDENCE = 0.99
POWER = 0.8
_TRIALS = 50
_PERCENTS = (*range(1, 21), *range(25, 101, 5))


def inspect_table(table: Table, context: Context) -> Inspection:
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
        probes=tuple(_prospect(probe, table, context) for probe in probes_for("table", {})),
    )


def _prospect(probe: Probe, table: Table, context: Context) -> Prospect:
    plan = plan_probe(probe, table, context)
    return Prospect(
        probe=probe.name,
        testable=not plan.untestable,
        reason=plan.untestable or None,
        queries=len(plan.trials),
        detectable_recall=None if plan.untestable else smallest_detectable_rate(probe, plan, table, context),
        column=plan.figures.get("target"),
        columns=tuple(plan.figures.get("columns", ())),
        dropped=plan.figures.get("dropped", {}),
    )


def smallest_detectable_rate(probe: Probe, plan: Plan, table: Table, context: Context) -> float | None:
    """The share of rows that a model must recall to be caught with `POWER`, if it guesses random rows otherwise.

    None if no share would do.
    """

    def is_caught(percent: int, trial: int) -> bool:
        # Every rate meets the same draws, so that a higher one recalls all that a lower one does.
        rng = context.random(table.digest, f"power/{trial}")
        luck, guesses = rng.random(len(table.rows)) * 100, rng.integers(len(table.rows), size=len(table.rows))
        recalled = np.where(luck < percent, np.arange(len(table.rows)), guesses)
        replies = [Reply(text=text) for text in probe.simulate(plan, table, recalled.item)]
        return Case(probe, plan, replies).judge(context.alpha).verdict == "evidence"

    # A model caught at one rate is taken as caught at any higher one, which saves judging it again.
    missed_at, caught_at = [0] * _TRIALS, [101] * _TRIALS

    def is_enough(percent: int) -> bool:
        needed, caught = round(POWER * _TRIALS), 0
        for trial in range(_TRIALS):
            if missed_at[trial] < percent < caught_at[trial]:
                (caught_at if is_caught(percent, trial) else missed_at)[trial] = percent
            caught += caught_at[trial] <= percent
            if caught >= needed or caught + _TRIALS - 1 - trial < needed:
                break
        return caught >= needed

    at = bisect_left(_PERCENTS, True, key=is_enough)
    return _PERCENTS[at] / 100 if at < len(_PERCENTS) else None
