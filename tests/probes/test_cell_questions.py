"""Ordered completion and prediction, which both ask for the cell that ends a line."""

import random

import pytest

from prober.probes.base import plan_probe
from prober_providers.exchange import Reply, prompt_bytes, turn_texts
from tests.probes.kit import (
    ORDERED_COMPLETION,
    PREDICTION,
)
from tests.probes.tables import audit, brief, random_table, table_of

pytestmark = pytest.mark.filterwarnings("error")
TABLE = random_table()
both_probes = pytest.mark.parametrize("probe", [ORDERED_COMPLETION, PREDICTION], ids=lambda probe: probe.name)
both_modes = pytest.mark.parametrize("mode", ["chat", "base"])


def lookup(table, otherwise="7", wrap="{}"):
    """Knows the rows as written, and nothing else."""
    lines = [", ".join(map(" = ".join, zip(table.columns, row, strict=True))) for row in table.rows]

    def answer(shown):
        asked = shown.rpartition("\n")[2]
        rests = (line[len(asked) :].partition(",")[0].strip() for line in lines if line.startswith(asked))
        return wrap.format(next(rests, otherwise))

    return answer


@both_probes
@both_modes
@pytest.mark.parametrize("wrap", [" {}", "```\n{}\n```", "**{}**"])
def test_a_memorizer_gets_every_cell(probe, mode, wrap):
    judgement = audit(probe, TABLE, lookup(TABLE, wrap=wrap), mode=mode, queries=30)
    assert (judgement.verdict, judgement.rate, judgement.p_value, judgement.planned) == ("descriptive", 1, None, 30)


@both_probes
@pytest.mark.parametrize(
    "response",
    ["error", "", "I cannot help with that.", "What would you like to know?", Reply(text="1", finish="length")],
)
def test_failures_are_inconclusive_and_no_misses(probe, response):
    judgement = audit(probe, TABLE, lambda shown: response, queries=6)
    assert (judgement.verdict, judgement.rate) == ("inconclusive", None)


@both_probes
@pytest.mark.parametrize(
    ("table", "settings", "cause"),
    [
        (table_of("n", map(str, range(99))), {}, "two columns"),
        (TABLE, {"target": "height"}, "no column 'height'"),
        (TABLE, {"context_tokens": 30}, "context"),
    ],
)
def test_where_a_probe_cannot_apply_nothing_is_sent(probe, table, settings, cause):
    judgement = audit(probe, table, None, **settings)
    assert (judgement.verdict, judgement.planned) == ("not-testable", 0)
    assert cause in judgement.reason


@both_probes
def test_the_options_shape_the_requests(probe):
    options = {"target": "price", "examples": 2, "system_prompt": "Be brief.", "temperature": 0.5, "queries": 1}
    (request,) = plan_probe(probe, TABLE, brief(**options)).requests
    turns = turn_texts(request)
    assert (len(turns), turns[0], request.temperature) == (6, "Be brief.", 0.5)
    assert turns[-1].endswith(", price =")


@both_probes
@both_modes
def test_prompts_about_500_columns_fit_the_context(probe, mode):
    rng = random.Random(3)
    lines = [",".join(str(rng.randrange(1000)) for _ in range(500)) for _ in range(40)]
    table = table_of(",".join(f"c{at}" for at in range(500)), lines)
    requests = plan_probe(probe, table, brief(mode=mode, context_tokens=1000)).requests
    assert max(prompt_bytes(request) + request.max_tokens for request in requests) <= 1000


def test_any_value_that_follows_the_same_start_is_a_hit():
    table = table_of("kind,size", ["a,1.0", "a,2", "b,2", "c,"])
    judgement = audit(ORDERED_COMPLETION, table, lambda shown: "1")
    assert (judgement.rate, judgement.modal_rate, judgement.details["random_rate"]) == (0.5, 0.75, 0.5)


def test_memory_shows_as_a_drop_on_the_perturbed_copy():
    details = audit(PREDICTION, TABLE, lookup(TABLE)).details
    assert (details["target"], details["drop"]) == ("tree", 1)
    assert details["scores"] == {"original": 1, "perturbed": 0, "standardized": 0}


def test_baselines_learn_a_rule_but_never_see_the_rows_asked_about():
    rule = table_of("x,y", [f"{x},{3 * x}" for x in range(200)])
    errors = audit(PREDICTION, rule, lookup(rule)).details["baselines"]
    assert max(errors["linear"], errors["gradient_boosting"]) < errors["mean"] / 100
    noise = audit(PREDICTION, random_table(60), lambda shown: "elm", queries=90).details["baselines"]
    assert noise["gradient_boosting"] < 0.75


def test_errors_on_the_standardized_copy_are_in_the_units_of_the_original():
    table = table_of("x,y", [f"{x},{-2.5 if x % 2 else 2.5}" for x in range(60)])
    assert set(audit(PREDICTION, table, lambda shown: "0").details["scores"].values()) == {6.25}
