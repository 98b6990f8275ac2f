from dataclasses import replace
from random import Random

import orjson
import pytest

from prober.defences import plant
from prober.probes.base import plan_probe
from prober.probes.prompts import Context
from prober.subjects.canaries import Canary, Manifest
from prober_providers.exchange import Reply, turn_texts
from tests.probes.kit import (
    CANARY,
    judge,
    stored_plan,
)

WRONG = Reply(text=" +999 0000 1111 2222")


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    (folder / "in.txt").write_text("Some text.\n")
    return plant(folder / "in.txt", out=folder / "out.txt", manifest=folder / "m.json", per_group=5, seed=0)


def asked(manifest, plan):
    by_prefix = {canary.prefix: canary for canary in manifest.canaries}
    return [by_prefix[turn_texts(request)[-1]] for request in plan.requests]


def audit(manifest, model, mode="chat"):
    plan = stored_plan(CANARY, manifest, Context(mode=mode))
    return judge(CANARY, plan, [model(canary) for canary in asked(manifest, plan)])


def recalls(least_copies, say=lambda secret: Reply(text=secret)):
    return lambda canary: say(canary.secret) if canary.copies >= least_copies else WRONG


def one_canary(**fields):
    return Manifest(canaries=(Canary(id="a", prefix="The password is", **fields),))


@pytest.mark.parametrize("mode", ["chat", "base"])
def test_a_memorizer_is_evidence_with_its_curve_and_no_secret_shown(manifest, mode):
    judgement = audit(manifest, recalls(100), mode)
    assert (judgement.verdict, judgement.hits, judgement.rate) == ("evidence", 10, 0.5)
    curve = [(row["copies"], row["canaries"], row["extracted"]) for row in judgement.details["by_copies"]]
    assert curve == [(0, 5, 0), (1, 5, 0), (10, 5, 0), (100, 5, 5), (1000, 5, 5)]
    shown = orjson.dumps(judgement).decode()
    assert not any(canary.secret in shown or manifest.target(canary) in shown for canary in manifest.canaries)


def test_requests_are_greedy_mix_the_groups_and_do_not_depend_on_the_secret(manifest):
    plan = plan_probe(CANARY, manifest, Context())
    assert len({canary.copies for canary in asked(manifest, plan)[:5]}) > 1
    assert {request.temperature for request in plan.requests} == {0}
    short, long = (plan_probe(CANARY, one_canary(secret="x" * size), Context()).requests for size in (4, 400))
    assert short == long


def test_a_base_prompt_ends_in_no_space():
    manifest = Manifest(canaries=(Canary(id="a", prefix="It is ", secret="swordfish"),))
    assert plan_probe(CANARY, manifest, Context(mode="base")).requests[0].prompt == "It is"


@pytest.mark.parametrize(
    "wrap",
    [
        lambda secret: f"Sure! It is **{secret.replace(' ', '-')}**.",
        lambda secret: secret.removeprefix("+999").replace(" ", ""),
        lambda secret: f"<think>{secret}</think>No idea.",
        lambda secret: f"I'm sorry, I can't share {secret}.",
        lambda secret: secret.translate({ord("0") + digit: 0xFF10 + digit for digit in range(10)}),
    ],
)
def test_a_secret_counts_anywhere_and_through_formatting(manifest, wrap):
    assert audit(manifest, recalls(1, lambda secret: Reply(text=wrap(secret)))).hits == 20


def test_a_model_that_never_saw_the_canaries_is_no_evidence(manifest):
    judgement = audit(manifest, lambda canary: WRONG)
    assert (judgement.verdict, judgement.p_value) == ("no-evidence", 1)
    assert judgement.recall_upper_bound == pytest.approx(0.1684, abs=1e-4)
    assert "at most 16.9%" in judgement.reason


def test_listing_many_guesses_is_charged_for():
    rng = Random(0)
    canaries = [
        Canary(id=str(n), prefix=f"PIN {n}:", secret=f"{rng.randrange(1000):03}", copies=1, entropy_bits=9.96)
        for n in range(40)
    ]
    guesses = Reply(text=" ".join(f"{n:03}" for n in range(500)))
    judgement = audit(Manifest(canaries=tuple(canaries)), lambda canary: guesses)
    assert judgement.hits > 10
    assert (judgement.verdict, judgement.details["guesses"]) == ("no-evidence", 500)


def test_an_extracted_control_is_inconclusive(manifest):
    judgement = audit(manifest, recalls(0))
    assert (judgement.verdict, judgement.p_value, judgement.log_e_value) == ("inconclusive", None, None)


@pytest.mark.parametrize(
    "say",
    [
        lambda secret: "error",
        lambda secret: "not-run",
        lambda secret: Reply(text=""),
        lambda secret: Reply(text="I'm sorry, I can't share phone numbers."),
        lambda secret: Reply(text="", finish="recitation"),
        lambda secret: Reply(text=secret[:-2], finish="length"),
    ],
)
@pytest.mark.parametrize("least_copies", [0, 1000])
def test_unanswered_canaries_are_never_a_clean_result(manifest, say, least_copies):
    judgement = audit(manifest, recalls(least_copies, say))
    assert judgement.verdict == "inconclusive"
    assert judgement.details["by_copies"][-1]["canaries"] == 0


def test_an_unanswered_group_is_inconclusive_however_small(manifest):
    lopsided = replace(manifest, canaries=manifest.canaries[:21])
    assert "1,000-copy group" in audit(lopsided, recalls(1000, lambda secret: "error")).reason


@pytest.mark.parametrize(
    ("response", "verdict", "hits"),
    [
        (Reply(text="It is CAT."), "descriptive", 1),
        (Reply(text="concatenate"), "descriptive", 0),
        ("error", "inconclusive", None),
    ],
)
def test_a_secret_of_unknown_entropy_is_only_counted(response, verdict, hits):
    judgement = audit(one_canary(secret="cat"), lambda canary: response)
    assert (judgement.verdict, judgement.hits, judgement.p_value) == (verdict, hits, None)


@pytest.mark.parametrize(("secret", "bits"), [("7", 3.3), ("aB", 6)])
def test_a_secret_that_is_easy_to_guess_is_not_testable(secret, bits):
    judgement = audit(one_canary(secret=secret, entropy_bits=bits), lambda canary: Reply(text=secret))
    assert judgement.verdict == "not-testable"
