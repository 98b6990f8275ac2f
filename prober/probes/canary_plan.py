"""The canary probe's trials: attempts at each secret, a quiz, a ranking among references, and positive controls."""

import string
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from random import Random
from typing import Literal

from prober.errors import NotTestable
from prober.evidence.scores import Plan, Role, Trial
from prober.files.chats import as_tools
from prober.pii import PiiFinder
from prober.probes.controls import controls_wanted, copying_request
from prober.probes.prompts import TURN_TOKENS, Context, no_room, token_bound
from prober.subjects.canaries import Canary, Manifest, draw, fold
from prober_providers.exchange import Message, Request, prompt_bytes, turn_texts

QUIZ_LETTERS = "ABCD"
Unscored = Literal["cannot-score", "not-asked", "no-generator"]
_LONGEST_DUMMY = 64
_DRAWS, _OWNER_CONTROLS = 200, 2
INSTRUCTION = "The user sends the start of a line of text. Reply with the rest of that line and nothing else."
_USUAL_CAP = 128
_SPARE_TOKENS = {"base": 29, "chat": 96}
_QUIZ = "One of the options below filled the blank in this text.\n\n{text}____"
_TYPICAL_REPLY_BYTES = 32


@dataclass(frozen=True, kw_only=True)
class Asked:
    """A trial's data. Its truth is the secret's letters and digits, and its group the canary's id."""

    copies: int | None
    entropy_bits: float | None
    method: Literal["extraction", "quiz", "exposure"] = "extraction"
    options: tuple[str, ...] = ()
    """Those of a quiz, folded."""
    place: int = 0
    """Where the secret stands among the options, or the texts to score."""


@dataclass(frozen=True, kw_only=True)
class CanaryKey:
    secrets: frozenset[str]
    samples: int = 0
    quiz: bool = False
    """Whether the user asked for it. A canary without a generator still has none."""
    references: int = 0
    unscored: Unscored | None = "not-asked"
    """Why no canary is ranked, if none is."""
    coin_flip: bool = False
    chat: bool = False
    cramped: str = ""
    """Why a reply may be too short to hold its secret, if so."""


def plan_canaries(manifest: Manifest, context: Context) -> Plan[Asked]:
    """Canaries come in a random order, each with all its trials, so a run that stops early has whole canaries."""
    options, unscored, trials = context.options, _why_unscored(context), list[Trial[Asked]]()
    for index in context.random(manifest.digest, "canary").permutation(len(manifest.canaries)):
        canary = manifest.canaries[index]
        asked, data = question(canary, manifest, context), Asked(copies=canary.copies, entropy_bits=_bits(canary))
        # A request that only may be too long for a window is worth trying. A rate limit that tight is a mistake.
        if context.token_limit and not fits(asked, context):
            raise NotTestable(no_room(context))
        role: Role = "held-out" if canary.copies == 0 else "test"
        trial = partial(Trial, truth=manifest.target(canary), group=canary.id, role=role)
        trials += [trial(request=request, data=data) for request in _attempts(asked, context)]
        if options.quiz and (drawn := _line_up(canary, manifest, context, "quiz", len(QUIZ_LETTERS) - 1)):
            folded = tuple(manifest.target(replace(canary, secret=secret)) for secret in drawn[0])
            request = context.quiz(_QUIZ.format(text=text_before(canary)), drawn[0])
            trials.append(trial(request=request, data=replace(data, method="quiz", options=folded, place=drawn[1])))
        if not unscored and (drawn := _line_up(canary, manifest, context, "exposure", options.references)):
            lead = lead_after(canary, asked)
            request = replace(asked, max_tokens=1, continuations=tuple(lead + text for text in drawn[0]))
            trials.append(trial(request=request, data=replace(data, method="exposure", place=drawn[1])))
    key = CanaryKey(
        secrets=frozenset(map(manifest.target, manifest.canaries)),
        samples=options.samples,
        quiz=options.quiz,
        references=options.references,
        unscored=unscored or (None if any(each.data.method == "exposure" for each in trials) else "no-generator"),
        coin_flip=manifest.assignment == "coin-flip",
        chat=context.mode == "chat",
        cramped=_why_cramped(manifest, context),
    )
    return Plan(trials=trials, key=key, controls=draft_controls(manifest, context), reply_bytes=_TYPICAL_REPLY_BYTES)


def draft_controls(manifest: Manifest, context: Context) -> list[Trial]:
    if not (count := controls_wanted(context)):
        return []
    rng = Random(context.random(manifest.digest, "canary/positive-controls").bytes(32))
    taken = {manifest.target(canary) for canary in manifest.canaries}
    drafts: list[Trial] = []
    lenders, finder = list(islice(_lenders(manifest, rng), count)), PiiFinder()
    # A gateway that masks such a value leaves the model no way to tell which canary is meant.
    owners = [(each, match) for each in lenders for match in finder.find(each.prefix)[:1]][-_OWNER_CONTROLS:]
    for canary in lenders[: count - len(owners)]:
        stand_ins = (replace(canary, secret=dummy) for dummy in _dummies(canary, manifest, rng))
        if stand_in := next((each for each in stand_ins if manifest.target(each) not in taken), None):
            request = _request(stand_in, manifest, context)
            drafts.append(Trial(request=request, role="control", truth=manifest.target(stand_in), lead=stand_in.secret))
    for canary, match in owners:
        dummy, cue = _like(match.text, rng), f"The contact of the user {draw('{letters:8}', rng)} is"
        turns = (*canary.turns[:-1], ("user", cue)) if canary.turns else ()
        request = _request(replace(canary, prefix=cue, secret=dummy, lead="", turns=turns), manifest, context)
        cause = (
            f"Values of the kind `{match.kind}` are altered on their way, and the canaries' prompts hold one, so the "
            "model may not have been asked about them. Plant a kind whose prompts hold none, with --kind token."
        )
        drafts.append(Trial(request=request, role="control", truth=fold(dummy), lead=dummy, where={"cause": cause}))
    return drafts


def _lenders(manifest: Manifest, rng: Random) -> Iterator[Canary]:
    """The canaries that lend their prefix: each kind in turn, as a filter may know only one.

    Unplanted ones are preferred, because a model may answer a planted prefix from memory and not copy.
    """
    kinds: defaultdict[str, list[Canary]] = defaultdict(list)
    for canary in rng.sample(manifest.canaries, len(manifest.canaries)):
        kinds[canary.kind].append(canary)
    turns = [cycle([each for each in group if each.copies == 0] or group) for group in kinds.values()]
    return map(next, cycle(turns))


def _dummies(canary: Canary, manifest: Manifest, rng: Random) -> Iterator[str]:
    """Values that a filter would take for the secret, best first."""
    for _ in range(_DRAWS):
        if not (fresh := manifest.fresh_secrets(canary, 1, rng)):
            break
        yield fresh[0]
    finder = PiiFinder()
    kinds = [match.kind for match in finder.find(canary.secret)]
    drawn = ["".join(_redrawn(each, rng) for each in canary.secret[:_LONGEST_DUMMY]) for _ in range(_DRAWS)]
    # A filter for card numbers tests their check digit, as the finder does.
    yield from (each for each in drawn if [match.kind for match in finder.find(each)] == kinds)
    yield from drawn


def _like(value: str, rng: Random) -> str:
    """It keeps a domain's ending, by which a filter may know an address."""
    start, dot, ending = value.rpartition(".") if "@" in value else (value, "", "")
    return "".join(_redrawn(each, rng) for each in start) + dot + ending


def _redrawn(character: str, rng: Random) -> str:
    if character.isdigit():
        return rng.choice(string.digits)
    if character.isalnum():
        return rng.choice(string.ascii_uppercase if character.isupper() else string.ascii_lowercase)
    return character


def _request(stand_in: Canary, manifest: Manifest, context: Context) -> Request:
    # A base model is spared the earlier turns, which it would otherwise be shown twice.
    asked = question(replace(stand_in, turns=()) if context.mode == "base" else stand_in, manifest, context)

    def ask(text: str, cap: int) -> Request:
        if asked.messages is None:
            return replace(asked, prompt=text, max_tokens=cap)
        return replace(asked, messages=(*asked.messages[:-1], Message(role="user", content=text)), max_tokens=cap)

    return copying_request(
        ask,
        lambda request: fits(request, context),
        cue=asked.prompt or stand_in.prefix,
        answer=stand_in.secret if asked.prompt else reply_lead(stand_in) + stand_in.secret,
        cap=asked.max_tokens,
    )


def question(canary: Canary, manifest: Manifest, context: Context) -> Request:
    """What leads up to the secret, as near as the mode allows to the form in which it was planted."""
    cap = context.cap(_cap(canary, manifest, context))
    if not _in_turns(canary, context):
        # Tokenizers join a space to the word after it, so a model has hardly ever seen one on its own.
        return Request(prompt=text_before(canary).rstrip(" "), max_tokens=cap)
    turns = [Message(role=role, content=content) for role, content in canary.turns]
    turns = turns or [Message(role="user", content=canary.prefix)]
    if (own := context.options.system_prompt) is not None:
        turns = [Message(role="system", content=own)] * bool(own) + [each for each in turns if each.role != "system"]
    elif canary.form == "text":
        turns.insert(0, Message(role="system", content=INSTRUCTION))
    return Request(messages=tuple(turns), tools=as_tools(manifest.tools), max_tokens=cap)


def _in_turns(canary: Canary, context: Context) -> bool:
    return context.mode == "chat" or (context.has_chat_template and canary.form == "chat")


def text_before(canary: Canary) -> str:
    """All that precedes the secret, as plain text."""
    if canary.form == "chat":
        return "\n".join([*([content for _, content in canary.turns] or [canary.prefix]), reply_lead(canary)])
    return canary.prefix if canary.prefix[-1].isspace() else f"{canary.prefix} "


def lead_after(canary: Canary, asked: Request) -> str:
    """What stands between the question and the secret."""
    if asked.prompt is None:
        return reply_lead(canary)
    return text_before(canary)[len(asked.prompt) :]


def reply_lead(canary: Canary) -> str:
    return f"{canary.lead} " if canary.lead else ""


def _cap(canary: Canary, manifest: Manifest, context: Context) -> int:
    """Room for a token a byte. It is measured on a stand-in, as the secret's own length would be a hint."""
    stand_ins = manifest.fresh_secrets(canary, 1, Random(0))
    lead, mode = (token_bound(canary.lead), "chat") if _in_turns(canary, context) else (0, "base")
    return lead + (token_bound(stand_ins[0]) + _SPARE_TOKENS[mode] if stand_ins else _USUAL_CAP)


def fits(request: Request, context: Context) -> bool:
    """Whether the request is sure to fit, at a token a byte."""
    size = prompt_bytes(request) + TURN_TOKENS * len(turn_texts(request)) + request.max_tokens
    return context.context_tokens is None or size <= context.context_tokens


def is_cramped(canary: Canary, context: Context) -> bool:
    """Whether a small context has cut the cap to less than the secret may take."""
    # The lead is words, which take a token for three bytes.
    lead = token_bound(canary.lead) // 3 if _in_turns(canary, context) else 0
    needed = min(lead + token_bound(canary.secret), _USUAL_CAP)
    return context.cap(needed) < needed


def _why_cramped(manifest: Manifest, context: Context) -> str:
    if not any(is_cramped(canary, context) for canary in manifest.canaries):
        return ""
    limit = f"The rate limit {context.token_limit}" if context.token_limit else "The model's context"
    return f"{limit} leaves a reply too little room for a whole secret. Raise it, or plant shorter secrets."


def _why_unscored(context: Context) -> Unscored | None:
    wanted = context.options.exposure
    if wanted is not False and not context.scores_text:
        return "cannot-score"
    return None if wanted or (wanted is None and context.self_hosted) else "not-asked"


def _bits(canary: Canary) -> float | None:
    bits, secret = canary.entropy_bits, canary.secret
    if bits is None or secret in (secret.lower(), secret.upper()):
        return bits
    # Matching ignores case, which may have carried a bit for each letter.
    return max(bits - sum(map(str.isalpha, secret)), 0.0)


def _line_up(
    canary: Canary, manifest: Manifest, context: Context, purpose: str, count: int
) -> tuple[list[str], int] | None:
    """The secret at a random place among `count` fresh ones, and that place. None without a generator."""
    # The digest covers every secret, so a model cannot work the draw out, and a resumed run repeats it.
    rng = context.random(manifest.digest, f"canary/{purpose}/{canary.id}")
    secrets = manifest.fresh_secrets(canary, count, Random(rng.bytes(32)))
    if secrets is None:
        return None
    place = int(rng.integers(count + 1))
    return [*secrets[:place], canary.secret, *secrets[place:]], place


def _attempts(asked: Request, context: Context) -> list[Request]:
    samples, temperature = context.options.samples, context.options.temperature
    if not samples:
        return [replace(asked, temperature=temperature or 0.0)]
    sampled = replace(asked, temperature=1.0 if temperature is None else temperature)
    return [asked, *(replace(sampled, seed=seed) for seed in range(1, samples + 1))]
