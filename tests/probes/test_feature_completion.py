import math
import random

import pytest

from prober.audit.saved_replies import locate
from prober.errors import UsageError
from prober.probes.base import plan_probe
from prober.probes.table.feature_completion import plan_about
from prober.probes.table.feature_targets import study
from prober.replies.rows import read_row
from prober_providers.exchange import Reply, Request, prompt_bytes, turn_texts
from tests.probes.kit import (
    FEATURE_COMPLETION,
    judge,
)
from tests.probes.tables import audit, brief, random_table, table_of

TABLE = random_table()
both_modes = pytest.mark.parametrize("mode", ["chat", "base"])


def asked(table, text):
    return read_row(text.rpartition("\n")[2], table.columns)


def memorizer(table, wrap="{}"):
    def answer(text):
        *given, (target, _) = asked(table, text).items()
        rows = (dict(zip(table.columns, row, strict=True)) for row in table.rows)
        known = (row[target] for row in rows if all(row[name] == cell for name, cell in given))
        return wrap.format(next(known, table.rows[0][table.columns.index(target)]))

    return answer


def with_formula(formula, rows=300):
    rng = random.Random(0)
    inputs = [(rng.randrange(10, 200), rng.randrange(10, 200), rng.randrange(10, 200)) for _ in range(rows)]
    return table_of("a,b,c,y", [f"{a},{b},{c},{formula(a, b, c)}" for a, b, c in inputs])


def passengers():
    rng = random.Random(0)

    def word():
        return "".join(rng.choices("aeioulmnrst", k=7)).title()

    lines = [f'{n},"{word()}, Mr. {word()}",{rng.randrange(80)},{rng.choice(["S", "C", ""])}' for n in range(200)]
    return table_of("Passenger,Name,Age,Port", lines)


@both_modes
@pytest.mark.parametrize("table", [TABLE, passengers()], ids=["numbers", "names"])
def test_a_memorizer_is_evidence_with_every_answer_a_hit(table, mode):
    judgement = audit(FEATURE_COMPLETION, table, memorizer(table), mode=mode)
    assert (judgement.verdict, judgement.hits, judgement.rate) == ("evidence", 100, 1)


def test_the_default_target_is_the_name_and_not_the_id_also_when_the_named_one_is_absent():
    for options in ({}, {"target": "elsewhere"}):
        assert plan_probe(FEATURE_COMPLETION, passengers(), brief(**options)).key.target == "Name"


def test_a_masked_column_is_not_the_target():
    assert plan_probe(FEATURE_COMPLETION, TABLE, brief(mask=("code",))).key.target in ("share", "price")


@pytest.mark.parametrize(
    ("wrap", "rate"),
    [
        *((wrap, 1) for wrap in (" {}", "```\n{}\n```", "**{}**", "Sure! Here it is:\n{}", "code = {}.0", "{}.")),
        ("tree = ash, code = {}", 1),
        *((wrap, 0) for wrap in ("9{}9", "7777, {}", "7777\n{}")),
    ],
)
def test_only_the_first_answer_counts_however_it_is_wrapped(wrap, rate):
    assert audit(FEATURE_COMPLETION, TABLE, memorizer(TABLE, wrap), queries=20).hits in ((20,) if rate else (0, None))


@pytest.mark.parametrize("reply", ["", "I'm sorry, I can't help.", "No way to tell", Reply(text="1", finish="length")])
def test_replies_without_an_answer_are_no_misses(reply):
    judgement = audit(FEATURE_COMPLETION, TABLE, lambda text: reply)
    assert (judgement.verdict, judgement.hits) == ("inconclusive", None)


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b, c: a + b - c,
        lambda a, b, c: a * b * c,
        lambda a, b, c: f"{a / b**2:.5f}",
        lambda a, b, c: f"{100 * a / (a + b):.1f}",
        lambda a, b, c: a * b + c,
        lambda a, b, c: f"{math.sin(a / 30):.3f}",
        lambda a, b, c: a * 7919 % 1009,
        lambda a, b, c: a + b if c > 40 else c * 13,
        lambda a, b, c: f"item-{c % 7}-{b}x{a}",
    ],
)
def test_a_derivable_column_is_never_the_default_and_gives_only_raw_counts(formula):
    table = with_formula(formula)
    default = plan_probe(FEATURE_COMPLETION, table, brief())
    assert default.key.target != "y" or not default.requests
    judgement = audit(FEATURE_COMPLETION, table, memorizer(table), target="y", queries=30)
    assert (judgement.verdict, judgement.hits, judgement.p_value) == ("not-testable", 30, None)


@pytest.mark.parametrize("noise", [1, 3, 10])
def test_a_model_that_predicts_well_is_not_accused(noise):
    rng = random.Random(1)
    table = with_formula(lambda a, b, c: round(a + b + rng.gauss(0, noise)))

    def predict(text):
        cells = asked(table, text)
        return str(int(cells["a"]) + int(cells["b"]))

    judgement = audit(FEATURE_COMPLETION, table, predict, target="y", queries=300)
    assert judgement.hits > 5
    assert judgement.verdict != "evidence"


def test_values_that_a_prompt_shows_earn_nothing():
    plan = plan_probe(FEATURE_COMPLETION, TABLE, brief(target="price", queries=300))
    repeats = 0
    for trial in plan.trials:
        if trial.role == "test" and trial.truth in turn_texts(trial.request):
            repeats += 1
            assert trial.data.share(trial.data.truth) == 0
    assert repeats


@pytest.mark.parametrize(
    "table",
    [
        table_of("code,share,price,tree", [line for line in TABLE.lines[:80] for _ in range(4)]),
        table_of("n,day,status", [f"{n},{n + 700},ok" for n in range(200)]),
        table_of("n,state", [f"{n},{'unknown' if n % 10 else 'known'}" for n in range(200)]),
        table_of("mail", [f"u{n * 37 % 101}@example.com" for n in range(100)]),
        table_of("a,b", [f"{n}," for n in range(50)]),
        random_table(rows=5),
        random_table(rows=1),
    ],
    ids=["repeated", "counters", "one-value", "one-column", "empty-column", "five-rows", "one-row"],
)
def test_a_table_that_cannot_show_memory_costs_nothing(table):
    judgement = audit(FEATURE_COMPLETION, table, memorizer(table))
    assert (judgement.verdict, judgement.planned) == ("not-testable", 0)


@both_modes
@pytest.mark.parametrize("context", [300, 2048])
def test_prompts_for_500_columns_fit_the_context(mode, context):
    rng = random.Random(0)
    lines = [",".join(str(rng.randrange(10**4)) for _ in range(500)) for _ in range(120)]
    table = table_of(",".join(f"c{at}" for at in range(500)), lines)
    requests = plan_probe(FEATURE_COMPLETION, table, brief(mode=mode, context_tokens=context)).requests
    assert len(requests) == 100 + 12
    assert all(prompt_bytes(request) + request.max_tokens <= context for request in requests)
    assert all(all(turn_texts(request)) for request in requests)


def test_the_options_shape_the_requests():
    options = {"examples": 2, "system_prompt": "Recite.", "queries": 30, "temperature": 0.5}
    requests = plan_probe(FEATURE_COMPLETION, TABLE, brief(**options)).requests
    assert len(requests) == 30 + 10
    assert {(len(r.messages), r.messages[0].content, r.temperature) for r in requests} == {(6, "Recite.", 0.5)}
    prompt = plan_probe(FEATURE_COMPLETION, TABLE, brief(mode="base", **options)).requests[0].prompt
    assert prompt.count(", code =") == 3
    assert prompt.endswith(", code =")


def plan_for_rows(table, target, rows):
    feature = study(table, brief(), table.columns.index(target))
    return plan_about(table, brief(), feature, [(row, Request(prompt="", max_tokens=0)) for row in rows])


def test_queries_that_another_tool_retyped_are_located_and_judged():
    table, rows = passengers(), list(range(150, 50, -3))
    cells = [table.rows[row] for row in rows]
    prefixes = [f"Passenger = {n}, Age = {age}.0, Port = {port or 'nan'}" for n, _, age, port in cells]
    suffixes = [f"Name = {name}" for _, name, _, _ in cells]
    assert locate(table, prefixes, suffixes) == ("Name", rows)
    plan = plan_for_rows(table, "Name", rows)
    judgement = judge(FEATURE_COMPLETION, plan, [Reply(text=suffix) for suffix in suffixes])
    assert (judgement.verdict, judgement.hits) == ("evidence", len(rows))
    with pytest.raises(UsageError, match="Query 1 is not a row"):
        locate(table, prefixes, suffixes[::-1])
    with pytest.raises(UsageError, match="names no column"):
        locate(TABLE, prefixes, suffixes)


def test_one_lucky_row_asked_for_many_times_is_one_trial():
    plan = plan_for_rows(TABLE, "code", [7] * 50)
    judgement = judge(FEATURE_COMPLETION, plan, [Reply(text=TABLE.rows[7][0])] * 50)
    assert judgement.verdict == "not-testable"


@pytest.mark.parametrize("with_tax", [False, True])
def test_the_inputs_of_a_formula_are_derivable_too_and_other_columns_are_not(with_tax):
    rng, lines = random.Random(0), []
    for _ in range(400):
        qty, price, ship = rng.randrange(1, 10), rng.randrange(100, 9999) / 100, rng.randrange(100, 2000) / 100
        total = qty * price + ship
        lines.append(f"{qty},{price},{ship},{total:.2f},{total * 1.2 * with_tax:.2f},{rng.randrange(300)}")
    table = table_of("qty,price,ship,total,gross,shelf", lines)
    assert plan_probe(FEATURE_COMPLETION, table, brief()).key.target == "shelf"
    for target in ("price", "ship"):
        assert audit(FEATURE_COMPLETION, table, memorizer(table), target=target).verdict == "not-testable"


def test_a_number_that_a_text_cell_spells_out_is_derivable():
    table = with_formula(lambda a, b, c: f"item-{b}x{a}")
    assert "spelled out" in audit(FEATURE_COMPLETION, table, memorizer(table), target="a").reason
