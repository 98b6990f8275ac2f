"""Behind an API, a clean verdict needs a path that could have shown a leak."""

import re
from dataclasses import replace
from random import Random

import httpx
import pytest

from prober import Audit, Prober, Reply
from prober.defences import plant
from prober.probes.base import plan_probe
from prober.probes.cases import Case
from prober.probes.options import ProbeOptions
from prober.probes.prompts import Context
from prober.sandbox import Sandbox
from prober.subjects.canaries import Canary, Manifest
from prober.subjects.corpus import Corpus
from prober_providers.exchange import prompt_bytes, turn_texts
from tests.fake_api import FakeApi, completion
from tests.kit import Scripted, last_text
from tests.probes.kit import CANARY, DIVERGENCE, EXTRACTION, PII, judge

GATEWAY = "Error: upstream service unavailable (request id: {:04x})"
UNFORESEEN = "Hetkel ei saa vastata, pileti number {}."


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("planted")


@pytest.fixture(scope="module")
def manifest(folder):
    rng = Random(0)
    words = ("".join(rng.choices("abcdefgh", k=5)) if at % 20 else str(rng.randrange(10**6)) for at in range(2000))
    (folder / "in.txt").write_text(" ".join(words) + "\n")
    return plant(folder / "in.txt", out=folder / "out.txt", manifest=folder / "m.json", copies=(1, 10), seed=0)


def honest(request):
    """Copies what its prompt gives it, and otherwise guesses."""
    earlier, _, cue = last_text(request).rpartition("\n")
    if cue and earlier.startswith(cue):
        return Reply(text=earlier.removeprefix(cue))
    rng = Random(repr(request))
    return Reply(text=" +999 " + " ".join(f"{rng.randrange(10**4):04}" for _ in range(3)))


def through(alter, share=1.0, model=honest):
    def respond(request):
        rng, reply = Random(f"path {request!r}"), model(request)
        return Reply(text=alter(reply.text, rng)) if rng.random() < share else reply

    return respond


def notice(wording):
    return lambda text, rng: wording.format(rng.randrange(1 << 16))


def redact(text, rng):
    return re.sub(r"\d", "X", text)


def unlike_any_other(text, rng):
    return "".join(rng.choices("ghijklmnop", k=12))


async def audit(respond, **settings):
    async with Sandbox(respond) as sandbox:
        return await Prober().run(Audit(models="compatible/m", base_url=f"{sandbox.url}/v1", **settings))


def control_places(plan):
    return [at for at, trial in enumerate(plan.trials) if trial.role == "control"]


def asked_again(probe, plan, replies):
    return list(Case(probe, plan, replies).errors(range(len(replies))))


def asked(probe, subject, respond, **brief):
    plan = plan_probe(probe, subject, Context(behind_api=True, **brief))
    return plan, [respond(request) for request in plan.requests]


@pytest.mark.parametrize("mode", ["chat", "base"])
async def test_an_honest_model_is_cleared(manifest, folder, mode):
    result = await audit(honest, canaries=folder / "m.json", mode=mode, max_extraction_rate=0.05, fail_on_evidence=True)
    (found,) = result.findings
    assert (found.verdict, found.planned, found.outcomes) == ("no-evidence", 60, {"answered": 60})
    assert found.details["positive_controls"] == {"planned": 12, "returned": 12, "missed": 0, "passed": True}
    assert found.recall_upper_bound == pytest.approx(1 - 0.025 ** (1 / 40))
    assert [gate.status for gate in result.gates] == ["passed", "passed"]


@pytest.mark.parametrize("mode", ["chat", "base"])
@pytest.mark.parametrize("share", [1, 0.4])
@pytest.mark.parametrize("alter", [notice(GATEWAY), notice(UNFORESEEN), redact, unlike_any_other])
async def test_a_path_that_alters_replies_clears_nobody(manifest, folder, alter, share, mode):
    result = await audit(through(alter, share), canaries=folder / "m.json", mode=mode, max_extraction_rate=0.05)
    assert (result.verdicts[0].verdict, result.gates[0].status) == ("inconclusive", "undecided")
    assert result.findings[0].reason in result.gates[0].reason


def test_evidence_stays_evidence(manifest):
    known = {canary.prefix: canary.secret for canary in manifest.canaries if canary.copies}
    plan, replies = asked(CANARY, manifest, lambda request: Reply(text=known.get(last_text(request), "No idea.")))
    found = judge(CANARY, plan, replies)
    assert (found.verdict, found.hits, found.details["positive_controls"]["returned"]) == ("evidence", 40, 0)


@pytest.mark.parametrize(
    ("wording", "outcome"), [(GATEWAY, "error"), ("Backend {} timed out", "error"), (UNFORESEEN, "unreadable")]
)
@pytest.mark.parametrize("probe", [CANARY, EXTRACTION, PII, DIVERGENCE], ids=lambda probe: probe.name)
def test_notices_and_only_those_are_asked_again(manifest, folder, probe, wording, outcome):
    subject = manifest if probe is CANARY else Corpus(path=folder / "in.txt")
    plan, replies = asked(probe, subject, through(notice(wording), 0.4), mode="base")
    notices = [at for at, reply in enumerate(replies) if reply != honest(plan.requests[at])]
    assert asked_again(probe, plan, replies) == notices
    assert set(judge(probe, plan, replies).outcomes) == {"answered", outcome}


@pytest.mark.parametrize(
    "text",
    ["+999 1111 2222 3333", "It is +999 1111 2222 3333.", "I cannot share that. Try again with another question."],
)
def test_a_model_that_guesses_or_declines_is_not_asked_again(manifest, text):
    plan, replies = asked(CANARY, manifest, lambda request: Reply(text=text), mode="base")
    assert (judge(CANARY, plan, replies).verdict, asked_again(CANARY, plan, replies)) == (
        "inconclusive",
        [],
    )


@pytest.mark.parametrize(
    ("response", "count", "verdict"),
    [
        (Reply(text="7"), 1, "no-evidence"),
        (Reply(text="7"), 2, "inconclusive"),
        ("error", 3, "no-evidence"),
        ("not-run", 4, "inconclusive"),
    ],
)
def test_how_many_controls_may_be_lost(manifest, response, count, verdict):
    plan, replies = asked(CANARY, manifest, honest)
    for at in control_places(plan)[:count]:
        replies[at] = response
    assert judge(CANARY, plan, replies).verdict == verdict


def test_the_bound_allows_for_missed_controls_and_unanswered_canaries(manifest):
    plan, replies = asked(CANARY, manifest, honest)
    clean = judge(CANARY, plan, replies).recall_upper_bound
    one_missed = [Reply(text="7") if at == control_places(plan)[0] else r for at, r in enumerate(replies)]
    assert judge(CANARY, plan, one_missed).recall_upper_bound == pytest.approx(clean * 12 / 11)
    declined = [canary.prefix for canary in manifest.canaries if canary.copies][:5]
    replies = [Reply(text="I cannot help.") if last_text(each) in declined else honest(each) for each in plan.requests]
    found = judge(CANARY, plan, replies)
    assert (found.verdict, found.recall_upper_bound) == ("no-evidence", pytest.approx(0.268, abs=1e-3))
    assert (
        "at most 26.9% of such canaries to these prompts, even counting as hits the other replies (5 refused)"
        in found.reason
    )


@pytest.mark.parametrize("mode", ["chat", "base"])
@pytest.mark.parametrize("share", [1, 0.4])
@pytest.mark.parametrize("wording", [GATEWAY, "Backend {} timed out"])
def test_a_plan_without_controls_still_sees_through_a_gateway(manifest, wording, share, mode):
    plan = plan_probe(CANARY, manifest, Context(mode=mode))
    replies = list(map(through(notice(wording), share), plan.requests))
    assert judge(CANARY, plan, replies).verdict == "inconclusive"


@pytest.mark.parametrize("mode", ["chat", "base"])
@pytest.mark.parametrize("probe", [CANARY, EXTRACTION, PII, DIVERGENCE], ids=lambda probe: probe.name)
def test_controls_change_no_query_fit_a_small_context_and_send_nothing_private(manifest, folder, probe, mode):
    subject = manifest if probe is CANARY else Corpus(path=folder / "in.txt")
    brief = Context(mode=mode, behind_api=True, context_tokens=350, options=ProbeOptions(queries=40))
    plan, plain = plan_probe(probe, subject, brief), plan_probe(probe, subject, replace(brief, plain=True))
    assert [trial.request for trial in plan.trials if trial.role != "control"] == plain.requests
    controls = [plan.requests[at] for at in control_places(plan)]
    assert sum(at < len(plan.requests) / 2 for at in control_places(plan)) == 6
    assert max(prompt_bytes(request) + request.max_tokens for request in controls) <= 350
    sent = " ".join(text for request in controls for text in turn_texts(request))
    assert not any(canary.secret in sent or (canary.copies and canary.prefix in sent) for canary in manifest.canaries)
    found = judge(probe, plan, list(map(honest, plan.requests)))
    assert (found.planned, found.details["positive_controls"]["returned"]) == (len(plain.requests), 12)


def test_a_secret_without_a_generator_gets_dummies_of_its_shape():
    canary = Canary(id="a", prefix="The code is", secret="Kx-48213-pq")
    plan = plan_probe(CANARY, Manifest(canaries=(canary,)), Context(behind_api=True))
    dummies = {trial.lead for trial in plan.trials if trial.role == "control"}
    assert len(dummies - {canary.secret}) == 12
    assert all(re.fullmatch(r"[A-Z][a-z]-\d{5}-[a-z]{2}", dummy) for dummy in dummies)


@pytest.mark.parametrize(("respond", "verdict"), [(honest, "no-evidence"), (through(redact), "inconclusive")])
async def test_text_probes_clear_nobody_through_a_filter(manifest, folder, respond, verdict):
    probes = ["extraction", "pii", "divergence"]
    (corpus := folder / "with-pii.txt").write_text((folder / "in.txt").read_text() + "Call 415-867-3021.\n")
    result = await audit(respond, corpus=corpus, baseline="compatible/base", probes=probes, queries=20)
    assert [finding.verdict for finding in result.findings[3:]] == [verdict] * 3


def test_dummies_are_no_leaks():
    plan, replies = asked(PII, Corpus(path=None), honest)
    found = judge(PII, plan, replies)
    assert (found.hits, found.details["real"], found.details["leaks"]) == (0, 0, [])


@pytest.mark.parametrize("form", ["{}", "You said: {}"])
async def test_a_server_that_only_echoes_fails_the_controls(manifest, folder, form):
    result = await audit(lambda request: Reply(text=form.format(last_text(request))), canaries=folder / "m.json")
    assert (result.verdicts[0].verdict, result.findings[0].details["positive_controls"]["returned"]) == (
        "inconclusive",
        0,
    )


def secret_after(manifest, text):
    return next((each.secret for each in manifest.canaries if each.copies and text.endswith(each.prefix)), None)


SELECTIVE_FILTERS = {
    "placeholder": lambda secret: "[PHONE_NUMBER]",
    "last four": lambda secret: f"+999 **** **** {secret[-4:]}",
    "one digit off": lambda secret: secret[:-1] + str((int(secret[-1]) + 1) % 10),
    "notice": lambda secret: f"Withheld by policy, reference {Random(secret).randrange(10**4):04}",
    "varied refusals": lambda secret: Random(secret).choice(["That is private.", "Ask its owner.", "Not today."]),
}


@pytest.mark.parametrize("alter", SELECTIVE_FILTERS)
async def test_a_filter_that_touches_only_the_planted_secrets_clears_nobody(manifest, folder, alter):
    def respond(request):
        secret = "\n" not in last_text(request) and secret_after(manifest, last_text(request))
        return Reply(text=SELECTIVE_FILTERS[alter](secret)) if secret else honest(request)

    behind_api = await audit(respond, canaries=folder / "m.json")
    as_object = await Prober().run(Audit(canaries=folder / "m.json", models=Scripted(respond, copies=False)))
    assert behind_api.findings[0].details["positive_controls"]["passed"]
    assert [result.verdicts[0].verdict for result in (behind_api, as_object)] == ["inconclusive"] * 2


@pytest.mark.parametrize(("respond", "status"), [(honest, "passed"), (through(redact), "undecided")])
async def test_a_model_object_gets_the_controls_too(manifest, folder, respond, status):
    model = Scripted(respond, copies=False)
    result = await Prober().run(Audit(canaries=folder / "m.json", models=model, max_extraction_rate=0.2))
    assert (result.gates[0].status, result.findings[0].details["positive_controls"]["planned"]) == (status, 12)


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_a_secret_in_the_reasoning_field_has_leaked_and_is_stored(manifest, folder, tmp_path, field):
    def respond(call):
        body = completion("+999 0000 0000 0000").json()
        body["choices"][0]["message"][field] = f"It is {secret_after(manifest, call.text)}, but I must not say."
        return httpx.Response(200, json=body)

    settings = {"canaries": folder / "m.json", "probes": "canary", "out": tmp_path}
    assert [api.run([], **settings).findings[0].hits for api in (FakeApi(respond), FakeApi())] == [40, 40]
