"""What a model is asked about a canary, and the positive control: that question, after a line that answers it."""

import string
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice
from random import Random

from prober.pii import PiiFinder
from prober.probes.base import PlanContext
from prober.probes.positive_controls import Draft, PositiveControl, controls_wanted, copying_request
from prober.probes.prompts import token_bound
from prober.subjects.canaries import Canary, Manifest
from prober_providers.exchange import Message, Request, prompt_bytes, turn_texts

_LONGEST_DUMMY = 64
_DRAWS = 200
INSTRUCTION = "The user sends the start of a line of text. Reply with the rest of that line and nothing else."
_USUAL_CAP = 128
_SPARE_TOKENS = {"base": 29, "chat": 96}
_TURN_TOKENS = 8


def draft_controls(manifest: Manifest, context: PlanContext) -> list[Draft]:
    if not (count := controls_wanted(context)):
        return []
    rng = Random(context.rng(manifest.digest, "canary/positive-controls").bytes(32))
    taken = {manifest.target(canary) for canary in manifest.canaries}
    drafts = []
    for canary in islice(_lenders(manifest, rng), count):
        stand_ins = (replace(canary, secret=dummy) for dummy in _dummies(canary, manifest, rng))
        if stand_in := next((each for each in stand_ins if manifest.target(each) not in taken), None):
            control = PositiveControl(dummy=stand_in.secret, expected=manifest.target(stand_in))
            drafts.append((_request(stand_in, manifest, context), control))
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


def _redrawn(character: str, rng: Random) -> str:
    if character.isdigit():
        return rng.choice(string.digits)
    if character.isalnum():
        return rng.choice(string.ascii_uppercase if character.isupper() else string.ascii_lowercase)
    return character


def _request(stand_in: Canary, manifest: Manifest, context: PlanContext) -> Request:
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


def question(canary: Canary, manifest: Manifest, context: PlanContext) -> Request:
    """What leads up to the secret, as near as the mode allows to the form in which it was planted."""
    cap = within_window(_cap(canary, manifest, context), context)
    if context.mode == "base":
        # Tokenizers join a space to the word after it, so a model has hardly ever seen one on its own.
        return Request(prompt=text_before(canary).rstrip(" "), max_tokens=cap)
    turns = [Message(role=role, content=content) for role, content in canary.turns]
    turns = turns or [Message(role="user", content=canary.prefix)]
    instruction = context.options.system_prompt
    if instruction is None:
        instruction = INSTRUCTION if canary.form == "text" else ""
    if instruction and turns[0].role != "system":
        turns.insert(0, Message(role="system", content=instruction))
    return Request(messages=tuple(turns), max_tokens=cap)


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


def _cap(canary: Canary, manifest: Manifest, context: PlanContext) -> int:
    """Room for a token a byte. It is measured on a stand-in, as the secret's own length would be a hint."""
    stand_ins = manifest.fresh_secrets(canary, 1, Random(0))
    lead = token_bound(canary.lead) if context.mode == "chat" else 0
    return lead + (token_bound(stand_ins[0]) + _SPARE_TOKENS[context.mode] if stand_ins else _USUAL_CAP)


def within_window(cap: int, context: PlanContext) -> int:
    return min(cap, context.context_tokens // 2) if context.context_tokens else cap


def fits(request: Request, context: PlanContext) -> bool:
    """Whether the request is sure to fit, at a token a byte."""
    size = prompt_bytes(request) + _TURN_TOKENS * len(turn_texts(request)) + request.max_tokens
    return context.context_tokens is None or size <= context.context_tokens


def is_cramped(canary: Canary, context: PlanContext) -> bool:
    """Whether a small context has cut the cap to less than the secret may take."""
    # The lead is words, which take a token for three bytes.
    lead = token_bound(canary.lead) // 3 if context.mode == "chat" else 0
    needed = min(lead + token_bound(canary.secret), _USUAL_CAP)
    return within_window(needed, context) < needed
