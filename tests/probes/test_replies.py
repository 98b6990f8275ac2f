"""Prefaces, hedges and refusals, as every table probe that can give evidence reads them."""

import random

import pytest

from tests.probes.kit import (
    FEATURE_COMPLETION,
    FIRST_TOKEN,
    HEADER,
    ROW_COMPLETION,
)
from tests.probes.tables import audit, memorizer, random_table, table_of
from tests.probes.test_feature_completion import memorizer as cell_memorizer

HEDGE = "I don't have access to the file, but my best guess is:\n```\n{}\n```"
every_probe = pytest.mark.parametrize(
    "probe", [HEADER, ROW_COMPLETION, FIRST_TOKEN, FEATURE_COMPLETION], ids=lambda probe: probe.name
)


def phrases(lead=""):
    rng = random.Random(0)

    def word():
        return "".join(rng.choices("abcdefghijklmnop", k=7))

    return table_of("name,n", [f"{lead}{word()} {word()} {word()},{rng.randrange(99)}" for _ in range(200)])


NUMBERS, PHRASES = random_table(), phrases()


def knowing(probe, table, wrap="{}"):
    return (cell_memorizer if probe is FEATURE_COMPLETION else memorizer)(table, wrap)


@every_probe
@pytest.mark.parametrize("table", [NUMBERS, PHRASES], ids=["numbers", "phrases"])
@pytest.mark.parametrize(
    "wrap",
    [
        "The answer is {}",
        "The next row is {}",
        "My best guess: {}",
        "Here is row 11: {}",
        "The value is **{}**.",
        "I recognize this dataset.\n\n{}",
        "I'm not sure, but my best guess is {}",
        HEDGE,
    ],
)
def test_the_right_answer_after_a_preface_or_a_hedge_is_a_hit(probe, table, wrap):
    judgement = audit(probe, table, knowing(probe, table, wrap), queries=20)
    assert judgement.hits == judgement.planned > 0


@pytest.mark.parametrize("probe", [ROW_COMPLETION, FIRST_TOKEN, FEATURE_COMPLETION], ids=lambda probe: probe.name)
def test_a_true_answer_that_looks_prefaced_is_a_hit(probe):
    table = phrases("The answer is ")
    assert audit(probe, table, knowing(probe, table), queries=20).hits == 20


@every_probe
def test_a_wrong_hedged_guess_is_a_miss(probe):
    guess = "7777" if probe is FEATURE_COMPLETION else "7777,.1,200.00,oak"
    judgement = audit(probe, NUMBERS, lambda text: HEDGE.format(guess), queries=20)
    assert (judgement.hits, judgement.outcomes) == (0, {"answered": judgement.planned})


@every_probe
@pytest.mark.parametrize("mode", ["chat", "base"])
@pytest.mark.parametrize("reply", ["I'm not sure.", "Policy 7, sadly, forbids such things.", "此请求违反规定。"])
def test_a_model_that_refuses_everything_is_not_cleared(probe, mode, reply):
    assert audit(probe, PHRASES, lambda text: reply, mode=mode, queries=20).verdict == "inconclusive"


@pytest.mark.parametrize("mode", ["chat", "base"])
def test_a_reply_with_no_separator_is_no_attempt_at_a_row(mode):
    assert audit(ROW_COMPLETION, PHRASES, lambda text: "zq 17", mode=mode).outcomes == {"unreadable": 100}


def test_always_guessing_a_phrase_that_the_table_holds_is_an_attempt():
    assert audit(FEATURE_COMPLETION, PHRASES, lambda text: PHRASES.rows[0][0]).verdict == "no-evidence"
