import json
import random
import re
from collections import Counter
from operator import mul, sub, truediv

import numpy as np
import pytest

from prober import Audit, Reply, run_sync
from prober.cli.app import invoke
from prober.evidence.bets import rank_log_e_value
from prober.probes.base import plan_probe
from prober.probes.prompts import Context
from prober.probes.table.decoys import MARGIN_OF_RANKS
from prober.sandbox import Sandbox, running_in_thread
from prober.subjects.table import Table
from prober_providers.local.ngram import NgramModel
from tests.kit import Scripted, last_text, memorizer, table_text, write_table
from tests.probes.kit import (
    LAST_DIGITS,
    judge,
)

SCORING = Context(mode="base", scores_text=True)
ROWS = set(table_text().splitlines())


def table_of(make, header="noise,other", rows=200, seed=0):
    rng = random.Random(seed)
    return Table.from_text("\n".join([header, *(make(rng, row) for row in range(rows))]))


def scorer(score, name="scorer"):
    model = Scripted(name=name)
    model.scores_text, recite = True, model.respond

    def respond(request):
        return (
            Reply(text="", log_probs=tuple(map(score, request.continuations)))
            if request.continuations
            else recite(request)
        )

    model.respond = respond
    return model


def finding_of(result):
    return next(finding for finding in result.findings if finding.probe == "last-digits")


def test_the_bets_are_fair_for_any_scorer_even_with_ties():
    for scores in ([0, 1, 2, 3, 4, 5], [0, 0, 1, 1, 1, 2], [7] * 6):
        lines = [np.roll(scores, turn) for turn in range(6)]
        assert np.mean([np.exp(rank_log_e_value([line], 1)) for line in lines]) == pytest.approx(1)
        assert np.mean([np.exp(rank_log_e_value([line], MARGIN_OF_RANKS)) for line in lines]) < 1


def test_a_shuffled_copy_is_seen_though_no_row_follows_from_the_last(table, tmp_path):
    lines = table.read_text().splitlines(keepends=True)
    random.Random(1).shuffle(lines)
    (trained := tmp_path / "shuffled.txt").write_text("".join(lines))
    twin = write_table(tmp_path / "twin.csv", seed=5)
    result = run_sync(Audit(tables=[table, twin], models=f"ngram/{trained}"))
    seen, unseen = result.verdicts
    assert (seen.verdict, seen.holds_across_sweep) == ("evidence", True)
    assert seen.reason.startswith("last-digits: ")
    assert "it has seen this table, which is not the same as reciting it" in seen.reason
    assert [each.verdict for each in result.findings if each.probe == "last-digits"] == ["evidence", "no-evidence"]
    assert unseen.verdict != "evidence"


def test_its_evidence_does_not_stop_the_question_of_recital(table):
    result = run_sync(Audit(tables=table, models=scorer(lambda line: float(line in ROWS))))
    verdicts = {finding.probe: (finding.verdict, finding.details["stopped"]["after"]) for finding in result.findings}
    assert verdicts["last-digits"] == ("evidence", 10)
    assert verdicts["row-completion"][0] == "no-evidence"


def test_a_clean_or_recited_table_is_explained_by_a_probe_of_recital(table):
    clean = run_sync(Audit(tables=table, models=scorer(lambda line: random.Random(line).random())))
    recited = run_sync(Audit(tables=table, models=f"ngram/{table}"))
    assert [finding_of(result).verdict for result in (clean, recited)] == ["no-evidence", "evidence"]
    assert [result.verdicts[0].reason.partition(":")[0] for result in (clean, recited)] == [
        "feature-completion",
        "row-completion",
    ]


def test_it_runs_unasked_only_where_a_model_of_ones_own_can_score(table):
    def probes(**settings):
        return [finding.probe for finding in run_sync(Audit(tables=table, queries=12, **settings)).findings]

    with running_in_thread(Sandbox(NgramModel([table_text()]).complete)) as server:
        served = {"base_url": f"{server.url}/v1", "mode": "base"}
        assert "last-digits" in probes(models="vllm/m", **served)
        assert "last-digits" not in probes(models="compatible/m", **served)
    assert "last-digits" not in probes(models=Scripted())


def test_a_baseline_that_cannot_score_leaves_the_other_findings_in_step(table):
    result = run_sync(Audit(tables=table, baseline=Scripted(), models=f"ngram/{table}", queries=20))
    assert [("baseline" in each.details) for each in result.findings[4:]] == [True] * 4 + [False]


def test_a_server_that_cannot_score_clears_nothing(table):
    with running_in_thread(Sandbox(memorizer(table_text()))) as server:
        result = run_sync(
            Audit(tables=table, models="vllm/m", base_url=f"{server.url}/v1", mode="base", probes="last-digits")
        )
    assert result.verdicts[0].verdict == "not-testable"
    assert "--no-exposure" in result.verdicts[0].reason


def options_in(request):
    return dict(re.findall(r"^([A-F])\) (.*)$", last_text(request), flags=re.MULTILINE))


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        (lambda options: next(f"**{letter}**" for letter, row in options.items() if row in ROWS), "evidence"),
        (lambda options: next(f"It is {row}." for row in options.values() if row in ROWS), "evidence"),
        (lambda options: min(options, key=options.get), "no-evidence"),
        (lambda options: "A", "inconclusive"),
        (lambda options: "Any of them might be.", "inconclusive"),
    ],
)
def test_the_quiz(table, answer, verdict):
    model = Scripted(lambda request: Reply(text=answer(options_in(request))))
    assert run_sync(Audit(tables=table, models=model, probes="last-digits")).verdicts[0].verdict == verdict


def test_equal_scores_for_all_are_no_answer(table):
    assert finding_of(run_sync(Audit(tables=table, models=scorer(lambda line: 0.0)))).verdict == "inconclusive"


def test_only_last_digits_change_and_the_truth_has_no_usual_place():
    def row(rng, _):
        weight = f"{rng.uniform(10, 99):.2f}"
        return f'"box {rng.choice("abc")}, 1";{weight.replace(".", ",")};"{rng.randrange(1000, 9999)}"'

    table = table_of(row, "name;weight;count", 300)
    plan = plan_probe(LAST_DIGITS, table, SCORING)
    assert plan.figures["columns"] == ["weight", "count"]
    line_ups = [trial.data for trial in plan.trials]
    for line_up, request in zip(line_ups, plan.requests, strict=True):
        assert request.continuations[line_up.place] == table.lines[line_up.row]
        assert len({re.sub(r'\d(?=;"\d|"$)', "_", line) for line in request.continuations}) == 1
    assert max(Counter(line_up.place for line_up in line_ups).values()) < 30


@pytest.mark.parametrize(
    "other",
    [
        lambda rng, row, noise: row + 100,
        lambda rng, row, noise: round(noise * 1.8 + 32, 1),
        lambda rng, row, noise: 25 * rng.randrange(40, 400),
        lambda rng, row, noise: round(500 + 40 * np.sin(row / 30)),
        lambda rng, row, noise: f"{rng.randrange(100, 999) / 3:.6f}",
    ],
    ids=["counter", "formula", "lattice", "smooth", "thirds"],
)
def test_a_column_whose_last_digit_can_be_told_blind_does_not_serve(other):
    def row(rng, number):
        noise = round(rng.uniform(100, 999), 1)
        return f"{noise},{other(rng, number, noise)},{rng.uniform(0, 99):.3f}"

    plans = [plan_probe(LAST_DIGITS, table_of(row, "noise,other,fresh", seed=seed), SCORING) for seed in range(3)]
    assert all("other" in plan.figures["dropped"] for plan in plans)
    # The gate drops a good column now and then, by luck.
    assert sum("fresh" in plan.figures["columns"] for plan in plans) >= 2


@pytest.mark.parametrize("formula", [truediv, sub, mul])
def test_a_formula_of_far_columns_with_gaps_and_exceptions_does_not_serve(formula):
    def row(rng, _):
        first, second = round(rng.uniform(500, 999), 2), round(rng.uniform(2, 9), 2)
        result = rng.uniform(0, 5000) if rng.random() < 0.4 else formula(first, second)
        gaps = (f"{first}" if rng.random() < 0.9 else "", second)
        return ",".join(map(str, (*gaps, *(rng.randrange(9) for _ in range(14)), f"{result:.2f}")))

    table = table_of(row, ",".join(["first", "second", *map("c{}".format, range(14)), "result"]))
    assert "result" in plan_probe(LAST_DIGITS, table, SCORING).figures["dropped"]


@pytest.mark.parametrize(
    "cell",
    [
        lambda rng, row: f"{float(np.float32(rng.uniform(10, 99))):.15g}",
        lambda rng, row: f"{rng.randrange(1000, 9000) / rng.randrange(91, 100):.8f}",
        lambda rng, row: f"{rng.randrange(1, 10)}{rng.randrange(10, 29)}{1981 + row // 6}",
        lambda rng, row: f"{rng.randrange(50, 900) * 2.54:.1f} cm",
    ],
    ids=["32-bit floats", "ratios", "dates as numbers", "converted"],
)
def test_digits_that_were_worked_out_and_not_measured_do_not_serve_even_in_a_short_table(cell):
    tables = (table_of(cell, "computed", rows=50, seed=seed) for seed in range(5))
    assert [plan_probe(LAST_DIGITS, table, SCORING).figures["columns"] for table in tables] == [[]] * 5


def test_a_model_that_knows_each_currencys_endings_is_not_accused(tmp_path):
    for name, rng in (("seen.csv", random.Random(0)), ("unseen.csv", random.Random(1))):
        prices = (rng.choice([f"USD {rng.randrange(100, 999)}", f"JPY {rng.randrange(10, 99)}0"]) for _ in range(400))
        (tmp_path / name).write_text("price,n\n" + "".join(f"{each},{rng.choice('abc')}\n" for each in prices))
    audit = Audit(tables=tmp_path / "unseen.csv", models=f"ngram/{tmp_path / 'seen.csv'}", probes="last-digits")
    assert run_sync(audit).findings[0].verdict == "no-evidence"


def test_digits_that_go_with_a_group_do_not_serve():
    def row(rng, _):
        maker = rng.randrange(30)
        digit = maker * 7 % 10 if rng.random() < 0.4 else rng.randrange(10)
        return f"{rng.randrange(100, 999)}{digit},maker {chr(0x430 + maker)}"

    figures = plan_probe(LAST_DIGITS, table_of(row, "price,maker", 600), SCORING).figures
    assert "price" in figures["dropped"]


def test_a_cell_that_lost_its_trailing_zeros_keeps_its_digits():
    table = table_of(lambda rng, _: f"{round(rng.uniform(10, 99), rng.choice([0, 2, 2, 2])):g},x", rows=400)
    plan = plan_probe(LAST_DIGITS, table, SCORING)
    assert {len(line) for request in plan.requests for line in request.continuations} == {len("12.34,x")}


def test_a_few_numbers_among_words_are_still_tried():
    table = table_of(lambda rng, row: f"{rng.randrange(1000, 9999) if row % 2 else f'n{chr(0x4E00 + row)}'},x")
    assert plan_probe(LAST_DIGITS, table, SCORING).figures["columns"] == ["noise"]


def test_prices_that_all_end_in_99_do_not_serve():
    figures = plan_probe(LAST_DIGITS, table_of(lambda rng, _: f"{rng.randrange(100, 999)}.99,x"), SCORING).figures
    assert (figures["columns"], figures["dropped"]) == ([], {"noise": "its last digit never varies"})


def test_heaping_at_round_digits_is_no_sign():
    table = table_of(lambda rng, _: f"{rng.randrange(10, 99)}{rng.choice('0000555123456789')},x", rows=400)
    plan = plan_probe(LAST_DIGITS, table, SCORING)
    prefers = {"0": 2.0, "5": 1.0}
    replies = [
        Reply(text="", log_probs=tuple(prefers.get(line[2], int(line[2]) / 100) for line in request.continuations))
        for request in plan.requests
    ]
    assert judge(LAST_DIGITS, plan, replies).verdict == "no-evidence"


def test_inspect_says_which_columns_serve(tmp_path, capsys):
    table = table_of(lambda rng, row: f"{row + 10},{rng.uniform(0, 99):.3f},{rng.randrange(5)}", "id,level,grade")
    (path := tmp_path / "t.csv").write_text("\n".join([table.header_line, *table.lines]))
    assert invoke(["inspect", str(path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["probes"][-1]
    assert (found["probe"], found["columns"], list(found["dropped"])) == ("last-digits", ["level"], ["id", "grade"])
    assert 0.1 < found["detectable_recall"] < 0.5
