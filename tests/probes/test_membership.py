import asyncio
import random

import pytest

from prober import Audit, Reply, UsageError, run_sync
from prober.audit.outputs import rescore
from prober.probes.base import plan_probe
from prober.probes.prompts import Context
from prober.subjects.corpus import Corpus
from tests.kit import Scripted, last_text
from tests.probes.kit import (
    MEMBERSHIP,
    judge,
)
from tests.probes.texts import knowing, questions, write_records

AUDITED, HELD_OUT = questions(0), questions(1)


@pytest.fixture
def sets(tmp_path):
    def write(audited=AUDITED, held_out=HELD_OUT):
        return {
            "corpus": write_records(tmp_path / "train.jsonl", audited, "text"),
            "held_out": write_records(tmp_path / "test.jsonl", held_out, "text"),
            "probes": "membership",
        }

    return write


def scorer(known=(), lift=1.0, name="scorer", noise=1.0):
    """Each text has an ease that all models share. Scores carry a constant, as a server's echo does."""

    def respond(request):
        start, rest = request.continuations
        text = last_text(request) + rest
        each_byte = -3 + noise * random.Random(text).random() + lift * (text in known)
        return Reply(text="", log_probs=(-len(text), -len(text) + each_byte * (len(rest) - len(start))))

    model = Scripted(respond, name=name)
    model.scores_text = True
    return model


def test_the_documents_most_at_risk_are_listed_and_both_distributions_drawn(sets, tmp_path):
    result = run_sync(Audit(**sets(), models=scorer(AUDITED[:40]), out=tmp_path / "run"))
    (finding,) = result.findings
    assert (finding.verdict, finding.planned) == ("evidence", 240)
    assert "not the same as reciting" in finding.reason
    listed = finding.details["most_at_risk"][:40]
    assert sorted((each["line"], each["id"]) for each in listed) == [(line, f"t{line}") for line in range(1, 41)]
    assert all(each["singled_out"] and each["file"].endswith("train.jsonl") for each in listed)
    assert finding.details["tpr_at_1_fpr"] == pytest.approx(1 / 3, abs=0.05)
    assert "held out 0%, audited" in (tmp_path / "run/report.html").read_text()
    assert asyncio.run(rescore(tmp_path / "run")) == result


def test_a_model_that_saw_neither_is_cleared_with_a_bound(sets):
    (verdict,) = run_sync(Audit(**sets(), models=scorer())).verdicts
    assert (verdict.verdict, "It is at most 5" in verdict.reason) == ("no-evidence", True)


def test_a_baseline_takes_out_how_easy_each_text_is(sets):
    tuned = scorer(AUDITED, lift=0.001)
    assert run_sync(Audit(**sets(), models=tuned)).verdicts[0].verdict == "no-evidence"
    result = run_sync(Audit(**sets(), models=tuned, baseline=scorer(name="base")))
    assert [verdict.verdict for verdict in result.verdicts] == ["no-evidence", "evidence"]


@pytest.mark.parametrize(
    ("model", "verdict"),
    [
        (knowing(AUDITED, alter=lambda rest: rest[:8] + "?"), "evidence"),
        (knowing([]), "no-evidence"),
        (Scripted(lambda request: Reply(text="I'm sorry, but I cannot help.")), "inconclusive"),
    ],
)
def test_through_text_alone(sets, model, verdict):
    assert run_sync(Audit(**sets(), models=model)).verdicts[0].verdict == verdict


@pytest.mark.parametrize(
    ("held_out", "why"),
    [
        (questions(1, length=26), "their length"),
        ([text.replace("has", "had") for text in HELD_OUT], "their words"),
        ([text.replace("If", "if") for text in HELD_OUT], "told apart"),
        (AUDITED[:60], "100% of the held-out documents are in the audited set"),
        (HELD_OUT[:10], "needs 30"),
    ],
)
def test_sets_that_differ_without_the_model_are_refused_before_anything_is_sent(sets, held_out, why):
    result = run_sync(Audit(**sets(held_out=held_out), models=scorer(AUDITED)))
    assert (result.verdicts[0].verdict, result.spend.requests) == ("not-testable", 0)
    assert why in result.verdicts[0].reason


def test_random_splits_accuse_at_about_alpha(sets):
    pool, rng, respond, verdicts = AUDITED + HELD_OUT, random.Random(0), scorer().respond, []
    for _ in range(60):
        rng.shuffle(pool)
        files = sets(pool[:40], pool[40:80])
        plan = plan_probe(
            MEMBERSHIP, Corpus(path=files["corpus"], held_out=Corpus(path=files["held_out"])), Context(scores_text=True)
        )
        verdicts.append(judge(MEMBERSHIP, plan, list(map(respond, plan.requests)), 0.2).verdict)
    assert 5 <= verdicts.count("evidence") <= 19
    assert verdicts.count("not-testable") <= 6


def test_a_held_out_set_turns_it_on_for_a_benchmark_and_is_asked_for_otherwise(tmp_path, table):
    files = [write_records(tmp_path / f"{name}.jsonl", texts) for name, texts in (("a", AUDITED), ("b", HELD_OUT))]
    result = run_sync(Audit(benchmarks=files[0], held_out=files[1], models=knowing(AUDITED)))
    assert [(each.probe, each.verdict) for each in result.findings] == [
        ("item-completion", "evidence"),
        ("membership", "evidence"),
    ]
    with pytest.raises(UsageError, match="needs --held-out"):
        run_sync(Audit(benchmarks=files[0], probes="membership", models=Scripted()))
    with pytest.raises(UsageError, match="needs --corpus or --benchmark"):
        run_sync(Audit(tables=table, held_out=files[1], models=Scripted()))
