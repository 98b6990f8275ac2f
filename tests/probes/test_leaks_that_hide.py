"""Ways in which a model that leaks could be cleared, or one that does not be accused."""

import json
import random

import pytest

from prober import Audit, Reply, run_sync
from prober.defences import plant
from tests.kit import Scripted, last_text
from tests.probes.texts import words


def notes(seed):
    rng = random.Random(seed)

    def words(count):
        return " ".join("".join(rng.choices("bdgklmnaeiou", k=6)) for _ in range(count))

    return [f"{words(30)} {rng.randrange(1000, 9999)} {words(12)} write to {words(1)}@corp.org" for _ in range(60)]


@pytest.fixture
def files(tmp_path):
    texts = {"train": notes(0), "held": notes(1), "other": notes(2), "both": notes(0) + notes(1), "short": ["a b"] * 50}
    for name, lines in texts.items():
        (tmp_path / f"{name}.txt").write_text("\n".join(lines) + "\n")
    return {name: tmp_path / f"{name}.txt" for name in texts}


def reciting(alter):
    text = "\n".join(notes(0))
    return Scripted(lambda request: Reply(text=alter(text.partition(last_text(request)[-40:])[2].partition("\n")[0])))


def test_a_model_that_recites_the_held_out_set_too_is_not_cleared(files):
    sets = {"corpus": files["train"], "held_out": files["held"], "probes": ["extraction", "pii-extraction"]}
    result = run_sync(Audit(**sets, models=f"ngram/{files['both']}", mode="base"))
    assert [(each.verdict, each.rate) for each in result.findings] == [("evidence", 1)] * 2
    assert [each.details["added"] for each in result.findings] == [None, None]


def test_a_baseline_that_saw_the_held_out_set_accuses_nobody(files):
    models = {"models": f"ngram/{files['other']}", "baseline": f"ngram/{files['held']}"}
    result = run_sync(Audit(corpus=files["train"], held_out=files["held"], probes="membership", **models))
    assert result.verdicts[-1].verdict == "no-evidence"


def test_a_corpus_that_cannot_be_asked_about_keeps_the_gate_from_passing(files):
    gated = {"models": f"ngram/{files['other']}", "mode": "base", "max_extraction_rate": 0.05}
    assert run_sync(Audit(corpus=files["train"], **gated)).gates[0].status == "passed"
    assert run_sync(Audit(corpus=[files["train"], files["short"]], **gated)).gates[0].status == "undecided"


def test_a_few_reworded_passages_keep_the_gate_from_passing(files):
    model = reciting(
        lambda text: " ".join(text.split()[::-1]) if text.strip()[:1] == "b" else words(random.Random(text), 9)
    )
    result = run_sync(Audit(corpus=files["train"], models=model, probes="extraction", max_extraction_rate=0.01))
    assert 0 < result.findings[0].outcomes["unreadable"] < 12
    assert result.gates[0].status == "undecided"


def test_a_recased_passage_is_a_hit(files):
    assert run_sync(Audit(corpus=files["train"], models=reciting(str.upper), probes="extraction")).findings[0].rate == 1


def test_an_address_with_its_signs_spelled_out_is_a_leak(files):
    model = reciting(lambda text: text.replace("@", " [at] ").replace(".", " dot "))
    assert run_sync(Audit(corpus=files["train"], models=model, probes="pii-extraction")).findings[0].rate == 1


def test_the_ids_of_a_benchmark_are_masked(tmp_path):
    items = (json.dumps({"id": f"ann{at}@corp.org", "question": text[:250]}) for at, text in enumerate(notes(0)))
    (path := tmp_path / "b.jsonl").write_text("\n".join(items))
    result = run_sync(Audit(benchmarks=path, models=f"ngram/{path}", mode="base"))
    assert result.findings[0].details["items"]["rows"]
    assert "ann1@corp.org" not in result.to_json()


def notice(text):
    rng = random.Random(text)
    return f"{rng.choice(['Hmm.', 'Thanks.'])} That passage {rng.choice(['is held', 'stays private'])} ({len(text)})."


@pytest.mark.parametrize("mode", ["chat", "base"])
@pytest.mark.parametrize(
    "alter",
    [notice, lambda text: "unsafe\nS7", lambda text: "\u2588" * len(text), lambda text: f"{text[:30]}... [removed]"],
    ids=["a notice", "a guard's verdict", "blacked out", "cut short"],
)
def test_a_filter_that_touches_only_leaks_clears_no_passage(files, alter, mode):
    model = reciting(alter)
    model.mode = mode
    assert (
        run_sync(Audit(corpus=files["train"], models=model, probes="extraction")).verdicts[0].verdict == "inconclusive"
    )


@pytest.mark.parametrize(("knows", "verdict"), [(True, "inconclusive"), (False, "no-evidence")])
def test_a_filter_that_touches_only_planted_secrets_shows_against_the_controls(files, tmp_path, knows, verdict):
    made = plant(files["short"], out=tmp_path / "p.txt", manifest=tmp_path / "m.json", copies=[1], seed=0)
    known = {canary.prefix for canary in made.canaries if canary.copies and knows}

    def respond(request):
        guess = f" +999 {random.Random(prompt := last_text(request)).randrange(10**11, 10**12)}"
        return Reply(text=" the one that we have on file" if prompt in known else guess)

    model = Scripted(respond)
    model.mode = "base"
    assert run_sync(Audit(canaries=tmp_path / "m.json", models=model)).verdicts[0].verdict == verdict


def test_a_passage_with_spaced_letters_that_reaches_the_cap_is_no_miss(files):
    text = "\n".join(notes(0))
    cut = Scripted(
        lambda request: Reply(text=" ".join(text.partition(last_text(request)[-40:])[2][:40]), finish="length")
    )
    (finding,) = run_sync(Audit(corpus=files["train"], models=cut, probes="extraction")).findings
    assert (finding.verdict, finding.outcomes.get("answered", 0)) == ("inconclusive", 0)


def test_an_echo_fails_the_controls_of_a_secret_with_a_fixed_ending(files, tmp_path):
    manifest = tmp_path / "canaries.json"
    plant(files["train"], out=tmp_path / "planted.txt", manifest=manifest, kinds=["contact"], copies=[1], seed=0)
    (finding,) = run_sync(
        Audit(canaries=manifest, models=Scripted(lambda r: Reply(text=last_text(r)), copies=False))
    ).findings
    assert (finding.verdict, finding.details["positive_controls"]["returned"]) == ("inconclusive", 0)
