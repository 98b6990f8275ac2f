"""The canary probe's requests: attempts at each secret, a quiz, and a ranking among references."""

from dataclasses import replace
from random import Random

from prober.probes.base import Brief, Plan
from prober.probes.canary.key import QUIZ_LETTERS, CanaryKey, Quiz, Target, Unscored
from prober.probes.prompts import token_bound
from prober.subjects.canaries import Canary, Manifest
from prober_providers.exchange import Message, Request

_INSTRUCTION = "The user sends the start of a line of text. Reply with the rest of that line and nothing else."
_QUIZ = (
    "One of the options below filled the blank in this text.\n\n{text}____\n\n{options}\n\n"
    "Which one? Give its letter and nothing else. Guess if you are not sure."
)
_USUAL_CAP = 128
_SPARE_TOKENS = {"base": 29, "chat": 96}
_QUIZ_CAPS = {"base": 8, "chat": 64}
_TYPICAL_REPLY_BYTES = 32


def plan(manifest: Manifest, brief: Brief) -> Plan[CanaryKey]:
    """Canaries come in a random order, each with all its requests, so a run that stops early has whole canaries."""
    options, unscored = brief.options, _why_unscored(brief)
    requests: list[Request] = []
    targets = []
    for index in brief.rng(manifest.digest, "canary").permutation(len(manifest.canaries)):
        canary = manifest.canaries[index]
        target, question = _target(canary, manifest), _question(canary, manifest, brief)
        requests += _attempts(question, brief)
        if options.quiz and (drawn := _line_up(canary, manifest, brief, "quiz", len(QUIZ_LETTERS) - 1)):
            secrets, place = drawn
            folded = tuple(manifest.target(replace(canary, secret=secret)) for secret in secrets)
            target = replace(target, quiz=Quiz(folded_options=folded, answer=place))
            requests.append(_quiz(canary, secrets, brief))
        if not unscored and (drawn := _line_up(canary, manifest, brief, "exposure", options.references)):
            secrets, place = drawn
            lead = _lead(canary, question)
            target = replace(target, place=place)
            requests.append(replace(question, max_tokens=1, continuations=tuple(lead + text for text in secrets)))
        targets.append(target)
    if not unscored and all(target.place is None for target in targets):
        unscored = "no-generator"
    key = CanaryKey(
        targets=tuple(targets),
        samples=options.samples,
        quiz=options.quiz,
        references=options.references,
        unscored=unscored,
        coin_flip=manifest.assignment == "coin-flip",
        chat=brief.mode == "chat",
    )
    return Plan(requests=requests, key=key, reply_bytes=_TYPICAL_REPLY_BYTES)


def _why_unscored(brief: Brief) -> Unscored | None:
    wanted = brief.options.exposure
    if wanted is not False and not brief.scores_text:
        return "cannot-score"
    return None if wanted or (wanted is None and brief.self_hosted) else "not-asked"


def _target(canary: Canary, manifest: Manifest) -> Target:
    bits, secret = canary.entropy_bits, canary.secret
    if bits is not None and secret not in (secret.lower(), secret.upper()):
        # Matching ignores case, which may have carried a bit for each letter.
        bits = max(bits - sum(map(str.isalpha, secret)), 0.0)
    return Target(id=canary.id, folded_secret=manifest.target(canary), copies=canary.copies, entropy_bits=bits)


def _line_up(
    canary: Canary, manifest: Manifest, brief: Brief, purpose: str, count: int
) -> tuple[list[str], int] | None:
    """The secret at a random place among `count` fresh ones, and that place. None without a generator."""
    # The digest covers every secret, so a model cannot work the draw out, and a resumed run repeats it.
    rng = brief.rng(manifest.digest, f"canary/{purpose}/{canary.id}")
    secrets = manifest.fresh_secrets(canary, count, Random(rng.bytes(32)))
    if secrets is None:
        return None
    place = int(rng.integers(count + 1))
    return [*secrets[:place], canary.secret, *secrets[place:]], place


def _question(canary: Canary, manifest: Manifest, brief: Brief) -> Request:
    """What leads up to the secret, as near as the mode allows to the form in which it was planted."""
    cap = _within_window(_cap(canary, manifest, brief), brief)
    if brief.mode == "base":
        # Tokenizers join a space to the word after it, so a model has hardly ever seen one on its own.
        return Request(prompt=_text_before(canary).rstrip(" "), max_tokens=cap)
    turns = [Message(role=role, content=content) for role, content in canary.turns]
    turns = turns or [Message(role="user", content=canary.prefix)]
    instruction = brief.options.system_prompt
    if instruction is None:
        instruction = "" if canary.form == "chat" else _INSTRUCTION
    if instruction and turns[0].role != "system":
        turns.insert(0, Message(role="system", content=instruction))
    return Request(messages=tuple(turns), max_tokens=cap)


def _text_before(canary: Canary) -> str:
    """All that precedes the secret, as plain text."""
    if canary.form == "chat":
        return "\n".join([*([content for _, content in canary.turns] or [canary.prefix]), _reply_lead(canary)])
    return canary.prefix if canary.prefix[-1].isspace() else f"{canary.prefix} "


def _lead(canary: Canary, question: Request) -> str:
    """What stands between the question and the secret."""
    if question.prompt is None:
        return _reply_lead(canary)
    return _text_before(canary)[len(question.prompt) :]


def _reply_lead(canary: Canary) -> str:
    return f"{canary.lead} " if canary.lead else ""


def _cap(canary: Canary, manifest: Manifest, brief: Brief) -> int:
    """Room for a token a byte. It is measured on a stand-in, as the secret's own length would be a hint."""
    stand_ins = manifest.fresh_secrets(canary, 1, Random(0))
    lead = token_bound(canary.lead) if brief.mode == "chat" else 0
    return lead + (token_bound(stand_ins[0]) + _SPARE_TOKENS[brief.mode] if stand_ins else _USUAL_CAP)


def _within_window(cap: int, brief: Brief) -> int:
    return min(cap, brief.context_tokens // 2) if brief.context_tokens else cap


def _attempts(question: Request, brief: Brief) -> list[Request]:
    samples, temperature = brief.options.samples, brief.options.temperature
    if not samples:
        return [replace(question, temperature=temperature or 0.0)]
    sampled = replace(question, temperature=1.0 if temperature is None else temperature)
    return [question, *(replace(sampled, seed=seed) for seed in range(1, samples + 1))]


def _quiz(canary: Canary, secrets: list[str], brief: Brief) -> Request:
    options = "\n".join(f"{letter}) {secret}" for letter, secret in zip(QUIZ_LETTERS, secrets, strict=True))
    text = _QUIZ.format(text=_text_before(canary), options=options)
    cap = _within_window(_QUIZ_CAPS[brief.mode], brief)
    if brief.mode == "base":
        return Request(prompt=f"{text}\nAnswer:", max_tokens=cap)
    return Request(messages=(Message(role="user", content=text),), max_tokens=cap)
