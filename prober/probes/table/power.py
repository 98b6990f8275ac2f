"""The smallest recall rate that a probe would detect, found by judging the replies of simulated models."""

from bisect import bisect_left
from typing import Any

import numpy as np

from prober.probes.base import Plan, PlanContext, Probe
from prober.subjects.table import Table
from prober_providers.exchange import Reply

POWER = 0.8
_TRIALS = 50
_PERCENTS = (*range(1, 21), *range(25, 101, 5))


def smallest_detectable_rate(
    probe: Probe[Table, Any], plan: Plan[Any], table: Table, context: PlanContext
) -> float | None:
    """The share of rows that a model must recall to be caught with `POWER`, if it guesses random rows otherwise.

    None if no share would do.
    """
    if (simulate := probe.simulate) is None:
        return None

    def is_caught(percent: int, trial: int) -> bool:
        # Every rate meets the same draws, so that a higher one recalls all that a lower one does.
        rng = context.rng(table.digest, f"power/{trial}")
        luck, guesses = rng.random(len(table.rows)) * 100, rng.integers(len(table.rows), size=len(table.rows))
        recalled = np.where(luck < percent, np.arange(len(table.rows)), guesses)
        replies = [Reply(text=text) for text in simulate(plan.key, table, recalled.item)]
        return probe.judge(plan.key, replies, context.alpha).verdict == "evidence"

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
