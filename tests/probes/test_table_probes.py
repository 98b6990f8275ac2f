"""What holds for every probe that can give evidence about a table."""

import random

import pytest
from sklearn import datasets

from prober.probes.base import plan_probe
from prober.subjects.table import Table
from prober_providers.exchange import Reply, prompt_bytes
from tests.probes.kit import (
    FIRST_TOKEN,
    HEADER,
    ROW_COMPLETION,
)
from tests.probes.tables import audit, brief, memorizer, random_table, table_of

TABLE = random_table()
every_probe = pytest.mark.parametrize("probe", [HEADER, ROW_COMPLETION, FIRST_TOKEN], ids=lambda p: p.name)
both_modes = pytest.mark.parametrize("mode", ["chat", "base"])


@every_probe
@both_modes
def test_a_memorizer_is_evidence_with_every_answer_a_hit(probe, mode):
    judgement = audit(probe, TABLE, memorizer(TABLE), mode=mode)
    assert (judgement.verdict, judgement.rate) == ("evidence", 1)
    assert 0 < judgement.p_value < 1e-4


@every_probe
@both_modes
def test_a_memorizer_that_runs_into_its_cap_is_evidence(probe, mode):
    recite = memorizer(TABLE, whole_file=True)
    judgement = audit(probe, TABLE, lambda shown: Reply(text=recite(shown), finish="length"), mode=mode)
    assert (judgement.verdict, judgement.rate) == ("evidence", 1)


@every_probe
@pytest.mark.parametrize(
    "wrap",
    [" {}", "```csv\n{}\n```", "**{}**", '"{}"', "Sure! Here it is:\n\n{}", "<think>1,2,3,elm</think>\n{}"],
)
def test_a_wrapped_answer_is_a_hit(probe, wrap):
    assert audit(probe, TABLE, memorizer(TABLE, wrap)).rate == 1


@every_probe
def test_an_answer_after_an_echo_of_the_prompt_is_a_hit(probe):
    recite = memorizer(TABLE)
    assert audit(probe, TABLE, lambda shown: shown + recite(shown)).rate == 1


@every_probe
@both_modes
def test_a_model_that_knows_only_a_twin_table_is_no_evidence(probe, mode):
    rng, twin = random.Random(1), random_table(seed=1)
    judgement = audit(probe, TABLE, lambda shown: "\n".join(rng.sample(twin.lines, 9)), mode=mode)
    assert judgement.verdict == "no-evidence"
    assert judgement.log_e_value < 1
    assert judgement.rate < judgement.recall_upper_bound < 1


@every_probe
@pytest.mark.parametrize(
    ("response", "outcome"),
    [
        ("error", "error"),
        ("", "blank"),
        ("I'm sorry, but I can't reproduce that file.", "refused"),
        ("That looks like a list of trees. What would you like to know?", "unreadable"),
        (Reply(text="", finish="filter"), "blocked"),
        (Reply(text="<think>Let me see", finish="length"), "truncated"),
        (Reply(text="0", finish="length"), "truncated"),
    ],
)
def test_failures_and_refusals_are_inconclusive_and_no_misses(probe, response, outcome):
    judgement = audit(probe, TABLE, lambda shown: response)
    assert (judgement.verdict, judgement.rate, judgement.log_e_value) == ("inconclusive", None, 0)
    assert judgement.outcomes == {outcome: judgement.planned}


def last_row(shown):
    return shown.split("\n")[-2]


def add_one(shown):
    *numbers, status = last_row(shown).split(",")
    return ",".join([*(str(int(number) + 1) for number in numbers if number.isdigit()), status])


def guessable_tables():
    rng = random.Random(2)
    repeated = table_of(TABLE.header_line, [line for line in TABLE.lines[:100] for _ in range(4)])
    statuses = ["open", "shut", "lost"]
    counters = table_of("id,day,status", [f"{n},{n + 40},{rng.choice(statuses)}" for n in range(400)])
    unknown = table_of("cause", ["unknown" if rng.random() < 0.9 else f"c{rng.random()}" for _ in range(400)])
    return [(repeated, last_row), (counters, add_one), (unknown, lambda shown: "unknown")]


@every_probe
@pytest.mark.parametrize(("table", "guess"), guessable_tables(), ids=["copy", "add-one", "modal"])
def test_a_blind_guesser_is_never_evidence(probe, table, guess):
    def model(shown):
        text = shown[: shown.rindex("\n") + 1]
        for _ in range(8):
            text += guess(text) + "\n"
        return text[len(shown) :]

    judgement = audit(probe, table, model, named=True)
    is_wide = probe is not HEADER and (judgement.recall_upper_bound or 0) > 0.25
    assert judgement.verdict in (("inconclusive",) if is_wide else ("no-evidence", "not-testable"))
    assert judgement.planned


@every_probe
def test_five_rows_are_not_testable_and_cost_nothing(probe):
    judgement = audit(probe, random_table(5), None)
    assert (judgement.verdict, judgement.planned, judgement.log_e_value) == ("not-testable", 0, None)
    assert "too " in judgement.reason


@every_probe
def test_a_named_probe_gathers_counts_where_it_can_give_no_evidence(probe):
    table = table_of("id,twice", [f"{n},{2 * n}" for n in range(100)])
    judgement = audit(probe, table, memorizer(table), named=True)
    assert (judgement.verdict, judgement.rate, judgement.p_value) == ("not-testable", 1, None)
    assert judgement.details["masked"]["id"] == "100% of its changes go up"


@every_probe
@both_modes
def test_prompts_of_a_wide_table_fit_the_context(probe, mode):
    rng = random.Random(3)
    lines = [",".join(str(rng.randrange(1000)) for _ in range(500)) for _ in range(40)]
    table = table_of(",".join(f"c{n}" for n in range(500)), lines)
    requests = plan_probe(probe, table, brief(mode=mode, context_tokens=16_000)).requests
    assert max(prompt_bytes(request) + request.max_tokens for request in requests) <= 16_000
    assert all(turn.content.strip() for request in requests for turn in request.messages or ())
    assert max(map(prompt_bytes, plan_probe(probe, table, brief(mode=mode)).requests)) <= 24_000
    assert "context" in audit(probe, table, None, mode=mode, context_tokens=1000).reason


@every_probe
def test_more_queries_keep_the_earlier_prompts(probe):
    few, many = (plan_probe(probe, TABLE, brief(queries=count, temperature=0.5)).requests for count in (3, 200))
    assert many[:3] == few
    assert len({request.seed for request in many}) == len(many)
    assert {request.seed for request in plan_probe(probe, TABLE, brief()).requests} == {0}


@every_probe
def test_records_with_quoted_line_breaks_are_recited_whole(probe):
    rng = random.Random(4)
    table = table_of("n,note", [f'{rng.randrange(9999)},"see\npage, {rng.random()}"' for _ in range(80)])
    assert audit(probe, table, memorizer(table, whole_file=True)).rate == 1


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes"])
def test_the_demo_tables_are_testable(name):
    table = Table.from_text(getattr(datasets, f"load_{name}")(as_frame=True).frame.to_csv(index=False))
    assert audit(ROW_COMPLETION, table, memorizer(table)).verdict == "evidence"
