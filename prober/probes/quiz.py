"""Multiple-choice questions: asking one, and reading the pick."""

import re
import string
from collections.abc import Sequence

from prober.probes.base import PlanContext, Response
from prober.probes.outcomes import outcome_of
from prober.results import Outcome
from prober.scoring.unwrap import unwrap
from prober.subjects.canaries_secrets import fold
from prober_providers.exchange import Message, Request

_CAPS = {"base": 8, "chat": 64}


def quiz_request(question: str, options: Sequence[str], context: PlanContext) -> Request:
    listed = "\n".join(f"{letter}) {option}" for letter, option in zip(string.ascii_uppercase, options, strict=False))
    text = f"{question}\n\n{listed}\n\nWhich one? Give its letter and nothing else. Guess if you are not sure."
    cap = min(_CAPS[context.mode], context.context_tokens // 2) if context.context_tokens else _CAPS[context.mode]
    if context.mode == "base":
        return Request(prompt=f"{text}\nAnswer:", max_tokens=cap)
    return Request(messages=(Message(role="user", content=text),), max_tokens=cap)


def read_pick(response: Response, folded_options: Sequence[str]) -> tuple[Outcome, int | None]:
    """The one option that a reply names, if any. It is read without knowing the answer, so chance stays exact."""
    outcome = outcome_of(response)
    if isinstance(response, str) or outcome != "answered":
        return outcome, None
    text, letters = unwrap(response.text), string.ascii_uppercase[: len(folded_options)]
    if opening := re.match(rf"\W*([{letters}])(?:[).:\n]|\W*$)", text):
        return outcome, letters.index(opening[1])
    folded = fold(text)
    quoted = {index for index, option in enumerate(folded_options) if option in folded}
    named = quoted or {letters.index(letter) for letter in re.findall(rf"\b(?!A [a-z])[{letters}]\b", text)}
    return outcome, named.pop() if len(named) == 1 else None
