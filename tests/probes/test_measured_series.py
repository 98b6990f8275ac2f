"""Where a forecaster's few lucky rows would fool the urns, recital is still tested."""

import math
import random

import pytest

from prober import Audit, run_sync
from prober.probes.table.header import HEADER
from prober.probes.table.next_row import ROW_COMPLETION
from prober_providers.exchange import Reply
from tests.kit import Scripted, memorizer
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
    key = ROW_COMPLETION.plan(table, brief()).key
    return ROW_COMPLETION.judge(key, [Reply(text=f"{each.row},{guess(each.row)}") for each in key.targets], 0.05)


@pytest.mark.parametrize("mode", ["chat", "base"])
def test_a_model_that_continues_the_file_gives_evidence(tmp_path, mode):
    table = weekly(drifting(0))
    assert ROW_COMPLETION.plan(table, brief()).key.targets[0].surprising is not None
    (path := tmp_path / "levels.csv").write_text(table.text(range(ROWS), header=True))
    model = Scripted(memorizer(path.read_text()))
    model.mode = mode
    (verdict,) = run_sync(Audit(tables=path, models=model)).verdicts
    assert (verdict.verdict, verdict.probe, verdict.scope) == ("evidence", "row-completion", "table")


def test_a_recited_top_of_the_file_gives_evidence():
    table = weekly(drifting(0))
    key = HEADER.plan(table, brief()).key
    replies = [Reply(text=text) for text in HEADER.simulate(key, table, lambda row: row)]
    assert HEADER.judge(key, replies, 0.05).verdict == "evidence"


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
