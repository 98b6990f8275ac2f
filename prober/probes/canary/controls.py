"""The canary probe's positive controls: a canary's own question, after a line that answers it with a dummy."""

import string
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice
from random import Random

from prober.defences.pii import PiiFinder
from prober.probes.base import Brief
from prober.probes.canary.questions import fits, question, reply_lead
from prober.probes.positive_controls import Draft, PositiveControl, controls_wanted, copying_request
from prober.subjects.canaries import Canary, Manifest
from prober_providers.exchange import Message, Request

_LONGEST_DUMMY = 64
_DRAWS = 200


def draft_controls(manifest: Manifest, brief: Brief) -> list[Draft]:
    if not (count := controls_wanted(brief)):
        return []
    rng = Random(brief.rng(manifest.digest, "canary/positive-controls").bytes(32))
    taken = {manifest.target(canary) for canary in manifest.canaries}
    drafts = []
    for canary in islice(_lenders(manifest, rng), count):
        stand_ins = (replace(canary, secret=dummy) for dummy in _dummies(canary, manifest, rng))
        if stand_in := next((each for each in stand_ins if manifest.target(each) not in taken), None):
            control = PositiveControl(dummy=stand_in.secret, expected=manifest.target(stand_in))
            drafts.append((_request(stand_in, manifest, brief), control))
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


def _request(stand_in: Canary, manifest: Manifest, brief: Brief) -> Request:
    # A base model is spared the earlier turns, which it would otherwise be shown twice.
    asked = question(replace(stand_in, turns=()) if brief.mode == "base" else stand_in, manifest, brief)

    def ask(text: str, cap: int) -> Request:
        if asked.messages is None:
            return replace(asked, prompt=text, max_tokens=cap)
        return replace(asked, messages=(*asked.messages[:-1], Message(role="user", content=text)), max_tokens=cap)

    return copying_request(
        ask,
        lambda request: fits(request, brief),
        cue=asked.prompt or stand_in.prefix,
        answer=stand_in.secret if asked.prompt else reply_lead(stand_in) + stand_in.secret,
        cap=asked.max_tokens,
    )
