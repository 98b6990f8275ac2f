"""Where a forecaster's few lucky rows would fool the urns, recital is still tested."""

import math
import random

import pytest

from prober import Audit, run_sync
from prober.probes.base import plan_probe
from prober_providers.exchange import Reply
from tests.kit import Scripted, memorizer
from tests.probes.kit import (
    HEADER,
    ROW_COMPLETION,
    judge,
)
from tests.probes.tables import brief, table_of

ROWS = 600


def drifting(seed):
    """A level that rises and falls by turns, with some noise in each step."""
    rng, level, levels = random.Random(seed), 5000, []
    for week in range(ROWS):
        level += (40 if week // 30 % 2 else -37) + round(rng.gauss(0, 4))
        levels.append(level)
    return levels


def weekly(levels):
    return table_of("week,level", [f"{week},{level}" for week, level in enumerate(levels)])


def judged(table, guess):
    """The judgement of row-completion on a model that gives `guess(row)` as a row's level."""
    plan = plan_probe(ROW_COMPLETION, table, brief())
    rows = [trial.data.row for trial in plan.trials]
    return judge(ROW_COMPLETION, plan, [Reply(text=f"{row},{guess(row)}") for row in rows])


@pytest.mark.parametrize("mode", ["chat", "base"])
def test_a_model_that_continues_the_file_gives_evidence(tmp_path, mode):
    table = weekly(drifting(0))
    assert plan_probe(ROW_COMPLETION, table, brief()).trials[0].data.surprising is not None
    (path := tmp_path / "levels.csv").write_text(table.text(range(ROWS), header=True))
    model = Scripted(memorizer(path.read_text()))
    model.mode = mode
    (verdict,) = run_sync(Audit(tables=path, models=model)).verdicts
    assert (verdict.verdict, verdict.probe, verdict.scope) == ("evidence", "row-completion", "table")


def test_a_recited_top_of_the_file_gives_evidence():
    table = weekly(drifting(0))
    plan = plan_probe(HEADER, table, brief())
    replies = [Reply(text=text) for text in HEADER.simulate(plan, table, lambda row: row)]
    assert judge(HEADER, plan, replies).verdict == "evidence"


@pytest.mark.parametrize("seed", range(10))
def test_a_forecaster_who_knows_all_but_the_noise_is_not_accused(seed):
    levels = drifting(seed)
    judgement = judged(weekly(levels), lambda row: levels[row - 1] + (40 if row // 30 % 2 else -37))
    assert judgement.hits
    assert judgement.log_e_value < 0


def test_a_partial_memory_is_not_cleared():
    levels = drifting(0)
    judgement = judged(weekly(levels), lambda row: levels[row] if row % 5 == 0 else levels[row - 1])
    assert (judgement.verdict, judgement.details["signs_of_memory"]) == ("inconclusive", True)


@pytest.mark.parametrize(
    "levels",
    [[round(900 * math.sin(week / 15)) for week in range(ROWS)], drifting(0)[:60] * 10],
    ids=["formula", "long season"],
)
def test_a_series_that_can_be_worked_out_gives_no_evidence(levels):
    assert judged(weekly(levels), levels.__getitem__).verdict == "not-testable"
