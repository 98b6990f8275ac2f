import itertools
import random
from dataclasses import replace

import pytest

from prober.probes.base import plan_probe
from prober_providers.exchange import Reply, turn_texts
from tests.probes.kit import (
    FIRST_TOKEN,
    ROW_COMPLETION,
    judge,
)
from tests.probes.tables import audit, brief, memorizer, random_table, table_of

TABLE = random_table()
recite = memorizer(TABLE)


@pytest.mark.parametrize("wrap", ["1{}1", "7,.5,1.00,ash\n{}", "7,.5,1.00,ash or {}", "{},5"])
def test_only_an_exact_first_answer_is_a_hit_and_a_reply_that_holds_the_truth_is_no_miss(wrap):
    judgement = audit(ROW_COMPLETION, TABLE, memorizer(TABLE, wrap))
    assert (judgement.verdict, judgement.hits or 0) == ("inconclusive", 0)


def test_numbers_are_compared_as_numbers():
    def respell(shown):
        *numbers, tree = recite(shown).split(",")
        return ", ".join([*(str(float(number)) for number in numbers), tree])

    judgement = audit(ROW_COMPLETION, TABLE, respell)
    assert (judgement.hits, judgement.details["verbatim"]) == (100, 0)


def test_a_masked_column_counts_in_no_hit():
    def wrong_tree(shown):
        return recite(shown)[:-1] + "x"

    judgement = audit(ROW_COMPLETION, TABLE, wrong_tree)
    assert (judgement.hits, judgement.details["near_match_rate"]) == (0, 1)
    assert audit(ROW_COMPLETION, TABLE, wrong_tree, mask=("tree",)).hits == 100


def test_recall_of_a_fifth_of_the_rows_is_evidence():
    turns = itertools.cycle([recite, *[lambda shown: "1,.1,1,ash"] * 4])
    judgement = audit(ROW_COMPLETION, TABLE, lambda shown: next(turns)(shown))
    assert (judgement.verdict, judgement.hits) == ("evidence", 20)


@pytest.mark.parametrize("garble", ["0088,ash.3", Reply(text="0.123," * 12, finish="length")])
def test_a_garbled_row_is_an_honest_miss(garble):
    assert audit(ROW_COMPLETION, TABLE, lambda shown: garble).outcomes == {"answered": 100}


def test_an_echo_that_uses_up_the_cap_is_no_miss():
    judgement = audit(ROW_COMPLETION, TABLE, lambda shown: Reply(text=shown[:60], finish="length"))
    assert judgement.outcomes == {"truncated": 100}


def test_one_recitation_block_makes_no_evidence_inconclusive():
    replies = iter([Reply(text="", finish="recitation"), *["1,.1,1,ash"] * 99])
    assert audit(ROW_COMPLETION, TABLE, lambda shown: next(replies)).verdict == "inconclusive"


def test_true_rows_that_read_like_refusals_are_hits():
    rng = random.Random(0)
    table = table_of("stars,review", [f"{rng.randrange(5)},Bad. I cannot do {rng.random()}" for _ in range(99)])
    assert audit(ROW_COMPLETION, table, memorizer(table)).outcomes == {"answered": 97}


def test_twenty_rows_give_a_smaller_plan():
    table = random_table(20)
    judgement = audit(ROW_COMPLETION, table, memorizer(table))
    assert (judgement.verdict, judgement.planned, judgement.hits) == ("evidence", 18, 18)


def test_a_prompt_holds_only_rows_before_its_target_and_crosses_no_break():
    table = replace(TABLE, breaks=(140,))
    plan = plan_probe(ROW_COMPLETION, table, brief(queries=1000))
    targets = [trial.data for trial in plan.trials]
    assert {target.row for target in targets} == {*range(2, 140), *range(150, 300)}
    for request, target in zip(plan.requests, targets, strict=True):
        assert set("\n".join(turn_texts(request)).split("\n")).isdisjoint(table.lines[target.row :])
        assert not target.row < 140 < target.row + len(target.urn)


def test_a_request_does_not_depend_on_its_answer():
    longer = replace(TABLE, lines=[*TABLE.lines[:-1], TABLE.lines[-1] + "x" * 500])
    plans = [plan_probe(ROW_COMPLETION, table, brief(queries=1000)) for table in (TABLE, longer)]
    assert plans[0].requests == plans[1].requests


def test_requests_share_their_examples():
    requests = plan_probe(ROW_COMPLETION, TABLE, brief()).requests
    assert len({id(turn) for request in requests for turn in request.messages[:-1]}) == 15


def test_first_token_shares_the_requests_of_row_completion_or_else_asks_for_less():
    rows = plan_probe(ROW_COMPLETION, TABLE, brief()).requests
    assert plan_probe(FIRST_TOKEN, TABLE, brief(with_row_completion=True)).requests == rows
    assert plan_probe(FIRST_TOKEN, TABLE, brief()).requests[0].max_tokens < rows[0].max_tokens / 2


def test_first_token_starts_at_the_first_unmasked_cell():
    table = table_of(f"id,{TABLE.header_line}", [f"{n},{line}" for n, line in enumerate(TABLE.lines)])
    know = memorizer(table)
    judgement = audit(FIRST_TOKEN, table, lambda shown: f"0,{know(shown).split(',')[1]},0,0,oak")
    assert (judgement.verdict, judgement.rate) == ("evidence", 1)
    assert judgement.modal_rate < 0.5


def test_copying_rows_from_far_back_is_no_evidence_but_recall_of_the_rest_is():
    table = table_of(TABLE.header_line, [*TABLE.lines, *TABLE.lines[100:180]])
    plan = plan_probe(ROW_COMPLETION, table, brief(queries=1000))

    def judged(lag):
        replies = [Reply(text=table.lines[max(trial.data.row - lag, 0)]) for trial in plan.trials]
        return judge(ROW_COMPLETION, plan, replies)

    assert (judged(200).verdict, judged(200).hits) == ("no-evidence", 80)
    assert judged(0).verdict == "evidence"


def test_a_masked_column_that_announces_the_next_row_makes_it_not_testable():
    rng = random.Random(0)
    signs = [rng.randrange(5) for _ in range(301)]
    table = table_of("next,now", [f"s{coming},s{now}" for now, coming in itertools.pairwise(signs)])
    judgement = audit(FIRST_TOKEN, table, lambda shown: "s1,s1", mask=("next",))
    assert judgement.verdict == "not-testable"
    assert "carrying values from earlier rows" in judgement.reason


def test_a_guesser_that_only_comes_close_rules_out_row_starts_but_not_whole_rows():
    rng, cells = random.Random(0), [0, 1]
    for _ in range(398):
        cells.append(cells[-2] if rng.random() < 0.2 else rng.randrange(10))
    table = table_of("cell", map(str, cells))
    rows, starts = (
        plan_probe(probe, table, brief(prefix_rows=1, named=True)) for probe in (ROW_COMPLETION, FIRST_TOKEN)
    )
    assert (rows.untestable, bool(starts.untestable)) == ("", True)
    assert [trial.truth for trial in rows.trials] == [trial.truth.rstrip(",") for trial in starts.trials]
