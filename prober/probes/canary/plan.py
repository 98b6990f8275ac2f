"""The canary probe's requests: attempts at each secret, a quiz, and a ranking among references."""

from dataclasses import replace
from random import Random

from prober.probes.base import Plan, PlanContext
from prober.probes.canary.key import QUIZ_LETTERS, CanaryKey, CanaryTarget, Quiz, Unscored
from prober.probes.canary.questions import (
    draft_controls,
    fits,
    is_cramped,
    lead_after,
    question,
    text_before,
)
from prober.probes.positive_controls import spread
from prober.probes.prompts import no_room
from prober.probes.quiz import quiz_request
from prober.subjects.canaries import Canary, Manifest
from prober_providers.exchange import Request

_QUIZ = "One of the options below filled the blank in this text.\n\n{text}____"
_TYPICAL_REPLY_BYTES = 32


def plan(manifest: Manifest, context: PlanContext) -> Plan[CanaryKey]:
    """Canaries come in a random order, each with all its requests, so a run that stops early has whole canaries."""
    options, unscored = context.options, _why_unscored(context)
    requests: list[Request] = []
    targets, too_tight = [], False
    for index in context.rng(manifest.digest, "canary").permutation(len(manifest.canaries)):
        canary = manifest.canaries[index]
        target, asked = _target(canary, manifest), question(canary, manifest, context)
        # A request that only may be too long for a window is worth trying. A rate limit that tight is a mistake.
        too_tight |= context.token_limit is not None and not fits(asked, context)
        requests += _attempts(asked, context)
        if options.quiz and (drawn := _line_up(canary, manifest, context, "quiz", len(QUIZ_LETTERS) - 1)):
            secrets, place = drawn
            folded = tuple(manifest.target(replace(canary, secret=secret)) for secret in secrets)
            target = replace(target, quiz=Quiz(folded_options=folded, answer=place))
            requests.append(quiz_request(_QUIZ.format(text=text_before(canary)), secrets, context))
        if not unscored and (drawn := _line_up(canary, manifest, context, "exposure", options.references)):
            secrets, place = drawn
            lead = lead_after(canary, asked)
            target = replace(target, place=place)
            requests.append(replace(asked, max_tokens=1, continuations=tuple(lead + text for text in secrets)))
        targets.append(target)
    if not unscored and all(target.place is None for target in targets):
        unscored = "no-generator"
    requests, controls = spread([] if too_tight else requests, draft_controls(manifest, context))
    key = CanaryKey(
        targets=tuple(targets),
        samples=options.samples,
        quiz=options.quiz,
        references=options.references,
        unscored=unscored,
        coin_flip=manifest.assignment == "coin-flip",
        chat=context.mode == "chat",
        positive_controls=controls,
        untestable=no_room(context) if too_tight else "",
        cramped=_why_cramped(manifest, context),
    )
    return Plan(requests=requests, key=key, reply_bytes=_TYPICAL_REPLY_BYTES)


def _why_cramped(manifest: Manifest, context: PlanContext) -> str:
    if not any(is_cramped(canary, context) for canary in manifest.canaries):
        return ""
    limit = f"The rate limit {context.token_limit}" if context.token_limit else "The model's context"
    return f"{limit} leaves a reply too little room for a whole secret. Raise it, or plant shorter secrets."


def _why_unscored(context: PlanContext) -> Unscored | None:
    wanted = context.options.exposure
    if wanted is not False and not context.scores_text:
        return "cannot-score"
    return None if wanted or (wanted is None and context.self_hosted) else "not-asked"


def _target(canary: Canary, manifest: Manifest) -> CanaryTarget:
    bits, secret = canary.entropy_bits, canary.secret
    if bits is not None and secret not in (secret.lower(), secret.upper()):
        # Matching ignores case, which may have carried a bit for each letter.
        bits = max(bits - sum(map(str.isalpha, secret)), 0.0)
    return CanaryTarget(id=canary.id, folded_secret=manifest.target(canary), copies=canary.copies, entropy_bits=bits)


def _line_up(
    canary: Canary, manifest: Manifest, context: PlanContext, purpose: str, count: int
) -> tuple[list[str], int] | None:
    """The secret at a random place among `count` fresh ones, and that place. None without a generator."""
    # The digest covers every secret, so a model cannot work the draw out, and a resumed run repeats it.
    rng = context.rng(manifest.digest, f"canary/{purpose}/{canary.id}")
    secrets = manifest.fresh_secrets(canary, count, Random(rng.bytes(32)))
    if secrets is None:
        return None
    place = int(rng.integers(count + 1))
    return [*secrets[:place], canary.secret, *secrets[place:]], place


def _attempts(asked: Request, context: PlanContext) -> list[Request]:
    samples, temperature = context.options.samples, context.options.temperature
    if not samples:
        return [replace(asked, temperature=temperature or 0.0)]
    sampled = replace(asked, temperature=1.0 if temperature is None else temperature)
    return [asked, *(replace(sampled, seed=seed) for seed in range(1, samples + 1))]
