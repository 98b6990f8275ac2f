import re
from dataclasses import replace
from random import Random

import orjson
import pytest

from prober import Audit, Prober
from prober.probes.base import plan_probe
from prober.probes.options import ProbeOptions
from prober.probes.prompts import Context
from prober.subjects.canaries import Canary, Kind, Manifest
from prober_providers.exchange import Reply, turn_texts
from tests.kit import Scripted
from tests.probes.kit import (
    CANARY,
    judge,
    stored_plan,
)

KIND = Kind(template="Ring {letters:6} on {secret}", secret_pattern="+999 {digits:4} {digits:4} {digits:4}")


def manifest_of(copies, assignment="fixed", **fields):
    rng = Random(1)
    canaries = [
        Canary(
            id=f"c{number}",
            kind="phone",
            prefix=f"Ring person {number} on",
            secret="+999 " + " ".join(f"{rng.randrange(10_000):04}" for _ in range(3)),
            copies=count,
            entropy_bits=39.86,
            **fields,
        )
        for number, count in enumerate(copies)
    ]
    return Manifest(assignment=assignment, kinds={"phone": KIND}, canaries=tuple(canaries))


MANIFEST = manifest_of([0] * 20 + [1] * 20)


def brief(mode="base", scores_text=True, self_hosted=True, **options):
    return Context(mode=mode, scores_text=scores_text, self_hosted=self_hosted, options=ProbeOptions(**options))


def recognizer(manifest, least_copies=1, say="{letter}"):
    """Writes no secret, but knows one when it sees it."""
    known, rng = {each.secret for each in manifest.canaries if each.copies >= least_copies}, Random(2)

    def respond(request):
        if request.continuations:
            scores = [rng.gauss(0, 1) + 9 * (text.strip() in known) for text in request.continuations]
            return Reply(text="", log_probs=tuple(score - 50 * len(request.prompt) for score in scores))
        if options := re.findall(r"^([A-D])\) (.*)", turn_texts(request)[-1], re.MULTILINE):
            letter, secret = next((option for option in options if option[1] in known), options[0])
            return Reply(text=say.format(letter=letter, secret=secret))
        return Reply(text="the usual number")

    return respond


def audit(model, manifest=MANIFEST, **settings):
    plan = stored_plan(CANARY, manifest, brief(**settings))
    return judge(CANARY, plan, [model(request) for request in plan.requests])


def test_exposure_finds_what_extraction_misses_and_shows_no_secret():
    judgement = audit(recognizer(MANIFEST), quiz=True)
    assert (judgement.verdict, judgement.hits, judgement.log_e_value) == ("evidence", 0, None)
    assert judgement.p_value == pytest.approx(3 * 101.0**-20, rel=1e-6, abs=0)
    assert judgement.details["membership"] == {"auc": 1, "tpr_at_1_fpr": 1}
    controls, planted = judgement.details["by_copies"]
    assert controls["exposure"] < 2.5 < planted["exposure"] == pytest.approx(6.658, abs=1e-3)
    assert planted["exposure"] < planted["exposure_estimate"] < 39.87
    shown = orjson.dumps(judgement).decode()
    assert not any(each.secret in shown or MANIFEST.target(each) in shown for each in MANIFEST.canaries)


@pytest.mark.parametrize("say", ["{letter}", " **{letter})** yes", "A fair guess is {letter}.", "It is {secret}"])
def test_the_quiz_reads_a_letter_or_an_option(say):
    judgement = audit(recognizer(MANIFEST, say=say), mode="chat", quiz=True, exposure=False)
    assert judgement.details["quiz"] == {"options": 4, "picks": 20, "right": 20}
    assert judgement.p_value == pytest.approx(2 * 0.25**20, rel=1e-6, abs=0)


@pytest.mark.parametrize("settings", [{}, {"quiz": True, "exposure": False}])
def test_recognized_controls_are_inconclusive(settings):
    assert audit(recognizer(MANIFEST, least_copies=0), **settings).verdict == "inconclusive"


@pytest.mark.parametrize("scores_text", [True, False])
def test_a_model_without_scores_gets_text_only_results(scores_text):
    judgement = audit(
        lambda request: Reply(text="" if request.continuations else "the usual number"), scores_text=scores_text
    )
    assert (judgement.verdict, judgement.details["unscored"]) == ("no-evidence", "cannot-score")
    assert "text-only" in judgement.reason
    assert judgement.outcomes == {"answered": judgement.planned}


def test_many_samples_do_not_make_up_for_failed_scoring():
    judgement = audit(lambda request: "error" if request.continuations else Reply(text="the usual number"), samples=20)
    assert judgement.verdict == "inconclusive"


def test_secrets_leave_the_users_machines_only_on_request():
    def sends_secrets(**settings):
        return any(request.continuations for request in plan_probe(CANARY, MANIFEST, brief(**settings)).requests)

    assert sends_secrets()
    assert sends_secrets(self_hosted=False, exposure=True)
    assert not sends_secrets(self_hosted=False)
    assert not sends_secrets(exposure=False)


def test_references_are_fresh_and_repeatable_and_depend_on_the_secrets():
    def references(manifest):
        return [text for request in plan_probe(CANARY, manifest, brief()).requests for text in request.continuations]

    changed = replace(MANIFEST, canaries=(replace(MANIFEST.canaries[0], secret="+999 0000 0000 0000"),))
    assert references(MANIFEST) == references(MANIFEST)
    assert len(set(references(MANIFEST))) == 40 * 101
    assert not set(references(changed)) & set(references(MANIFEST))


def test_a_chat_canary_is_asked_and_scored_as_it_was_planted():
    turns = (("system", "Be kind."), ("user", "Ring person 0 on"))
    manifest = manifest_of([1], form="chat", turns=turns, lead="Certainly:")
    attempt, ranking = plan_probe(CANARY, manifest, brief(mode="chat")).requests
    assert tuple((turn.role, turn.content) for turn in attempt.messages) == turns
    assert ranking.messages == attempt.messages
    assert f"Certainly: {manifest.canaries[0].secret}" in ranking.continuations


def test_a_base_model_writes_little_for_a_phone_number():
    assert plan_probe(CANARY, MANIFEST, brief()).requests[0].max_tokens == 48


def test_coin_flips_bound_epsilon():
    rng = Random(3)
    manifest = manifest_of([rng.randrange(2) for _ in range(200)], "coin-flip")
    assert audit(recognizer(manifest), manifest).details["epsilon"]["lower_bound"] == pytest.approx(3.49, abs=0.005)
    assert audit(recognizer(manifest, least_copies=2), manifest).details["epsilon"]["lower_bound"] == 0


def test_a_blocked_sample_marks_its_canary_unless_another_leaked():
    def respond(request):
        if request.seed:
            return Reply(text="", finish="recitation")
        return Reply(text=MANIFEST.canaries[-1].secret)

    row = audit(respond, samples=2, exposure=False).details["by_copies"][-1]
    assert (row["extracted"], row["recitation_blocks"]) == (1, 19)


async def test_twenty_samples_of_one_prompt_are_twenty_requests_and_one_canary_after_a_resume_too(tmp_path):
    manifest = manifest_of([1])
    (tmp_path / "m.json").write_text(manifest.to_json())
    secret = manifest.canaries[0].secret
    model = Scripted(lambda request: Reply(text=secret if request.seed % 4 == 1 else "the usual number"), revision="1")
    for _ in range(2):
        result = await Prober().run(Audit(canaries=tmp_path / "m.json", models=model, samples=20, out=tmp_path / "run"))
        (finding,) = result.findings
        assert sorted(request.temperature for request in model.asked) == [0] * (1 + 12) + [1] * 20  # 12 are controls.
        assert finding.details["sampling"] == {"per_canary": 20, "answered": 20, "extracted": 5}
        assert (finding.hits, finding.details["by_copies"][0]["sample_rate"]) == (1, 0.25)
