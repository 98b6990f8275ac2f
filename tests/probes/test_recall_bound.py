"""A clean verdict bounds recall among the rows that blind guessers miss, and a wide bound clears nobody."""

import random

import pytest

from prober import Audit, Reply, run_sync
from prober.probes.base import plan_probe
from tests.kit import Scripted
from tests.probes.kit import (
    ROW_COMPLETION,
    judge,
)
from tests.probes.tables import brief, table_of


def repeating(share, rows=600):
    """Lines of which `share` repeat the one before."""
    rng, lines = random.Random(0), ["1,1"]
    while len(lines) < rows:
        lines.append(lines[-1] if rng.random() < share else f"{rng.randrange(10**5)},{rng.randrange(999)}")
    return lines


def mostly_zeros(share):
    rng = random.Random(0)
    return ["0,0" if rng.random() < share else f"{rng.randrange(10**5)},{rng.randrange(999)}" for _ in range(600)]


def verdict_on(folder, lines, say=None, **settings):
    (path := folder / "t.csv").write_text("\n".join(["claim,days", *lines, ""]))
    model = Scripted(lambda request: Reply(text=say)) if say else Scripted()
    return run_sync(Audit(tables=path, models=model, probes="row-completion", **settings)).verdicts[0]


@pytest.mark.parametrize(("lines", "say"), [(repeating(0.2), None), (mostly_zeros(0.25), "0,0")], ids=["copy", "mode"])
def test_lucky_hits_do_not_widen_the_bound(tmp_path, lines, say):
    verdict = verdict_on(tmp_path, lines, say)
    assert verdict.verdict == "no-evidence"
    assert verdict.recall_upper_bound <= 0.05 < 0.15 < verdict.rate
    assert (
        "at most 5.0% of the rows of this copy in this order that blind guessers miss (here 0 right of "
        in verdict.reason
    )


@pytest.mark.parametrize("recall", [0.05, 0.2, 0.6])
def test_the_bound_covers_a_partial_memorizer(recall):
    lines = mostly_zeros(0.6)
    plan = plan_probe(ROW_COMPLETION, table_of("claim,days", lines), brief())
    rows = [trial.data.row for trial in plan.trials]
    bounds = []
    for seed in range(100):
        known = random.Random(seed).sample(range(len(lines)), int(recall * len(lines)))
        replies = [Reply(text=lines[row] if row in known else "0,0") for row in rows]
        bounds.append(judge(ROW_COMPLETION, plan, replies).recall_upper_bound)
    assert sum(bound >= recall for bound in bounds) >= 95
    assert sum(bounds) / len(bounds) < recall + 0.2


@pytest.mark.parametrize(("settings", "expected"), [({}, "inconclusive"), ({"queries": 400}, "no-evidence")])
def test_a_table_that_is_nearly_all_guessable_takes_more_queries_to_clear(tmp_path, settings, expected):
    verdict = verdict_on(tmp_path, mostly_zeros(0.88), "0,0", **settings)
    assert (verdict.verdict, verdict.recall_upper_bound > 0.25) == (expected, expected == "inconclusive")


def test_always_giving_the_commonest_row_is_no_sign_of_a_shifted_copy(tmp_path):
    assert verdict_on(tmp_path, mostly_zeros(0.92), "0,0", queries=400).verdict == "no-evidence"


@pytest.mark.parametrize("settings", [{"recall_bound": 0.5}, {"queries": 8}])
def test_a_user_who_asks_for_a_rough_look_gets_a_clean_verdict_with_its_wide_bound(tmp_path, settings):
    verdict = verdict_on(tmp_path, repeating(0), **settings)
    assert (verdict.verdict, 0.25 < verdict.recall_upper_bound <= 0.5) == ("no-evidence", True)
