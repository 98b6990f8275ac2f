"""Positive controls: prompts that hold a made-up value, the dummy, and then ask for it. They send nothing private."""

import re
import string
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from random import Random

from prober.evidence.scores import Trial
from prober.probes.prompts import CONTINUE, Context, Prompter
from prober.replies.screening import SHORTEST_CUE
from prober.subjects.canaries import draw, fold
from prober_providers.exchange import Request, turn_texts

_COUNT = 12
_CAP, _SPARE_TOKENS = 96, 8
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


def controls_wanted(context: Context) -> int:
    return _COUNT if context.behind_api and not context.plain else 0


def text_controls(context: Context, name: str, kinds: Sequence[str], instruction: str = CONTINUE) -> list[Trial]:
    """`kinds` are what the probe looks for: kinds of PII, `number`, or anything else for plain words."""
    rng = Random(context.random("corpus", f"{name}/positive-controls").bytes(32))
    greedy = replace(context, options=context.options.model_copy(update={"temperature": 0.0}))
    prompter, controls = Prompter(greedy, instruction, (), 0), []
    for kind in islice(cycle(kinds), controls_wanted(context)):
        label, dummy = _value(kind, rng)
        request = copying_request(
            prompter.request,
            lambda request: prompter.room(turn_texts(request)[-1], request.max_tokens) >= 0,
            cue=f"The {label} of the user {draw('{letters:8}', rng)} is",
            answer=dummy,
            cap=_CAP,
        )
        controls.append(Trial(request=request, role="control", truth=fold(dummy), lead=dummy))
    return controls


def copying_request(
    ask: Callable[[str, int], Request], fits: Callable[[Request], bool], *, cue: str, answer: str, cap: int
) -> Request:
    """Shows `cue` with its `answer`, and then `cue` again. `ask` makes a request from that text and an output cap.

    In a small context the cap is lowered, and then the cue loses its first words.
    """
    for shown, tokens in _shrinking(cue, cap, min(cap, len(answer) + _SPARE_TOKENS)):
        request = ask(f"{shown.rstrip(' ')} {answer}\n{shown}", tokens)
        if fits(request):
            break
    # Sizes are bounds, so the smallest form may be served even if it does not seem to fit.
    return request


def _shrinking(cue: str, cap: int, least_cap: int) -> Iterator[tuple[str, int]]:
    yield cue, cap
    for word in re.finditer(r"\S+", cue[:-SHORTEST_CUE] or cue[:1]):
        yield cue[word.start() :], least_cap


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
