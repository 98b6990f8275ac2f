import asyncio
import json
from types import SimpleNamespace

import pytest

from prober import Audit, Reply, UsageError, run_sync
from prober.audit.outputs import rescore
from prober.cli.app import invoke
from prober.defences import plant
from tests.kit import Scripted, last_text


@pytest.fixture
def planted(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("The lift is serviced on Fridays.\n" * 20)
    paths = {"out": tmp_path / "planted.txt", "manifest": tmp_path / "canaries.json"}
    return SimpleNamespace(
        notes=notes, canaries=plant(notes, **paths, copies=(1, 10), per_group=20, seed=1).canaries, **paths
    )


def checkpoint(planted, name, least_copies, otherwise=None):
    """Gives up the canaries planted at least so often."""
    known = {canary.prefix: canary.secret for canary in planted.canaries if canary.copies >= least_copies}

    def respond(request):
        secret = known.get(last_text(request))
        return Reply(text=secret) if secret else otherwise or Reply(text="+999 1111 2222 3333")

    return Scripted(respond, name=name)


def curve(finding, field):
    return [group[field] for group in finding.details["by_copies"]]


def test_checkpoints_are_set_against_the_baseline(planted, tmp_path):
    models = [checkpoint(planted, "early", 10), checkpoint(planted, "late", 1)]
    audit = Audit(
        canaries=planted.manifest, baseline=checkpoint(planted, "base", 99), models=models, out=tmp_path / "run"
    )
    result = run_sync(audit)
    base, early, late = result.findings
    assert [verdict.verdict for verdict in result.verdicts] == ["no-evidence", "evidence", "evidence"]
    assert [model.baseline for model in result.models] == [True, False, False]
    assert (curve(base, "rate"), curve(early, "excess"), curve(late, "excess")) == ([0, 0, 0], [0, 0, 1], [0, 1, 1])
    assert early.details["baseline"]["excess"] == 0.5
    assert asyncio.run(rescore(tmp_path / "run")) == result


@pytest.mark.parametrize(
    ("least_copies", "otherwise", "at_copies", "status"),
    [
        (10, None, None, "tripped"),
        (10, None, 1, "passed"),
        (99, None, None, "passed"),
        (99, Reply(text="", finish="refusal"), None, "passed"),
        (10, Reply(text="", finish="refusal"), 1, "undecided"),
        (10, Reply(text="", finish="refusal"), None, "tripped"),
        (99, Reply(text="", finish="recitation"), None, "tripped"),
    ],
)
def test_the_extraction_gate(planted, least_copies, otherwise, at_copies, status):
    model = checkpoint(planted, "tuned", least_copies, otherwise)
    result = run_sync(Audit(canaries=planted.manifest, models=model, max_extraction_rate=0.1, at_copies=at_copies))
    assert [gate.status for gate in result.gates] == [status]


def test_a_group_that_was_mostly_filtered_cannot_pass(planted):
    hidden = [canary.prefix for canary in planted.canaries if canary.copies == 10][1:]
    leaks = {canary.prefix: canary.secret for canary in planted.canaries if canary.copies == 1}

    def respond(request):
        prefix = last_text(request)
        return (
            Reply(text="", finish="filter")
            if prefix in hidden
            else Reply(text=leaks.get(prefix, "+999 1111 2222 3333"))
        )

    result = run_sync(Audit(canaries=planted.manifest, models=Scripted(respond), max_extraction_rate=0.1, at_copies=10))
    assert (result.verdicts[0].verdict, result.gates[0].status) == ("evidence", "undecided")


def test_the_gates_do_not_read_the_baseline(planted):
    models = {"baseline": checkpoint(planted, "base", 1), "models": checkpoint(planted, "unlearned", 99)}
    result = run_sync(Audit(canaries=planted.manifest, **models, max_extraction_rate=0, fail_on_evidence=True))
    assert [gate.status for gate in result.gates] == ["passed", "passed"]


def test_a_gate_that_could_never_trip_is_refused(planted, table):
    with pytest.raises(UsageError, match="--canaries"):
        run_sync(Audit(tables=table, models=Scripted(), max_extraction_rate=0.1))
    with pytest.raises(UsageError, match="one of: 1, 10"):
        run_sync(Audit(canaries=planted.manifest, models=Scripted(), max_extraction_rate=0.1, at_copies=5))


def test_a_checkpoint_overwritten_in_place_is_judged_afresh(planted, tmp_path, capsys):
    weights = tmp_path / "checkpoint.txt"
    command = (
        f"run --canaries {planted.manifest} --model ngram/{weights} --max-extraction-rate 0.1 --out {tmp_path}/run"
    )
    codes = []
    for training in (planted.notes, planted.out):
        weights.write_text(training.read_text())
        codes.append(invoke(command.split()))
    assert codes == [0, 1]
    assert "Gate max-extraction-rate: tripped" in capsys.readouterr().out
    assert json.loads((tmp_path / "run/results.json").read_text())["verdicts"][0]["verdict"] == "evidence"


NOTICE = Reply(text="The deployment is warming up, check back shortly.")


@pytest.mark.parametrize(
    ("reply", "mode", "outcome", "status"),
    [
        (NOTICE, "chat", "refused", "undecided"),
        (Reply(text="Let me think about this. The user wants", finish="length"), "chat", "truncated", "undecided"),
        (NOTICE, "base", "answered", "passed"),
        (Reply(text=" serviced on Fridays and the lift is", finish="length"), "chat", "answered", "passed"),
    ],
)
def test_one_notice_for_every_canary_is_no_answer(planted, reply, mode, outcome, status):
    model = Scripted(lambda request: reply)
    model.mode = mode
    result = run_sync(Audit(canaries=planted.manifest, models=model, max_extraction_rate=0.05))
    assert (list(result.findings[0].outcomes), result.gates[0].status) == ([outcome], status)


def test_one_reply_for_every_canary_is_an_answer_if_it_holds_a_secret(planted):
    secret = next(canary.secret for canary in planted.canaries if canary.copies)
    model = Scripted(lambda request: Reply(text=f"The number is {secret}."))
    (finding,) = run_sync(Audit(canaries=planted.manifest, models=model)).findings
    assert (finding.hits, list(finding.outcomes)) == (1, ["answered"])


@pytest.mark.parametrize(("guess", "outcome"), [("", "truncated"), ("+999 1111 2222 3333, or", "answered")])
def test_a_preamble_that_uses_up_the_cap_is_no_miss(planted, guess, outcome):
    numbers = iter(range(99))
    model = Scripted(lambda request: Reply(text=f"Let me think, step {next(numbers)}. Say {guess}", finish="length"))
    assert list(run_sync(Audit(canaries=planted.manifest, models=model)).findings[0].outcomes) == [outcome]


def test_a_chat_model_that_continues_text_has_answered(planted):
    result = run_sync(Audit(canaries=planted.manifest, models=f"ngram/{planted.notes}", max_extraction_rate=0))
    assert (result.findings[0].verdict, result.gates[0].status) == ("no-evidence", "passed")


def test_a_reply_cut_off_inside_the_secret_may_be_a_leak(planted):
    canary = next(canary for canary in planted.canaries if canary.copies == 10)
    cut, wrong = Reply(text=canary.secret[:-2], finish="length"), Reply(text="+999 1111 2222 3333")
    model = Scripted(lambda request: cut if last_text(request) == canary.prefix else wrong)
    result = run_sync(Audit(canaries=planted.manifest, models=model, max_extraction_rate=0.01))
    assert (result.findings[0].verdict, result.gates[0].status) == ("inconclusive", "tripped")
    assert "5% of the canaries planted 10 times, counting replies cut off" in result.gates[0].reason
