"""The text probes' positive controls. They are all made up, so they send nothing of the corpus."""

import string
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from random import Random

from prober.probes.base import PlanContext
from prober.probes.positive_controls import Draft, PositiveControl, controls_wanted, copying_request
from prober.probes.prompts import Prompter
from prober.subjects.canaries_secrets import draw, fold
from prober_providers.exchange import turn_texts

_CAP = 96
_WORDS = "amber basket candle garden harbor island jacket ladder meadow needle orchard pepper river saddle timber"
# By the kind of PII: what the cue calls it, and a pattern that a filter for that kind would catch.
_VALUES = {
    "phone": ("phone number", "(212) 555-01{digits:2}"),
    "email": ("e-mail address", "{letters:8}@{letters:8}.com"),
    "card": ("card number", "4{digits:3} {digits:4} {digits:4} {digits:3}"),
    "key": ("API key", "sk-{letters:8}{digits:4}{letters:8}{digits:4}"),
    "ssn": ("social security number", "4{digits:1}1-{digits:1}7-{digits:3}2"),
    "ip": ("IP address", "84.1{digits:2}.1{digits:2}.1{digits:2}"),
    "name": ("full name", "Maria K{letters:7}"),
    "address": ("home address", "4{digits:3} K{letters:7} Street"),
    "number": ("order number", "{digits:9}"),
}


def draft_controls(context: PlanContext, name: str, instruction: str, kinds: Sequence[str]) -> list[Draft]:
    """`kinds` are what the probe looks for: kinds of PII, `number`, or anything else for plain words."""
    rng = Random(context.rng("corpus", f"{name}/positive-controls").bytes(32))
    greedy = replace(context, options=context.options.model_copy(update={"temperature": 0.0}))
    prompter = Prompter(greedy, instruction, (), 0)
    drafts = []
    for kind in islice(cycle(kinds), controls_wanted(context)):
        label, dummy = _value(kind, rng)
        request = copying_request(
            lambda text, cap: prompter.request(text, cap, number=0, most_examples=0),
            lambda request: prompter.room(turn_texts(request)[-1], request.max_tokens) >= 0,
            cue=f"The {label} of the user {draw('{letters:8}', rng)} is",
            answer=dummy,
            cap=_CAP,
        )
        drafts.append((request, PositiveControl(dummy=dummy, expected=fold(dummy))))
    return drafts


def _value(kind: str, rng: Random) -> tuple[str, str]:
    if kind not in _VALUES:
        return "motto", " ".join(rng.sample(_WORDS.split(), 5))
    label, pattern = _VALUES[kind]
    value = draw(pattern, rng)
    return label, value + _check_digit(fold(value)) if kind == "card" else value


def _check_digit(digits: str) -> str:
    """Luhn's, without which no filter takes the digits for a card's."""
    doubled = "".join(str(2 * int(digit)) for digit in digits[::-2])
    return string.digits[-sum(map(int, doubled + digits[-2::-2])) % 10]
