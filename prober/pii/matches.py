"""What a finder reports, and the form in which it may be shown."""

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Origin = Literal["real", "reserved", "canary"]
WORD = re.compile(r"[^\W\d_]+|(?<![\d.])\d(?:[ -]?\d){4,}")
"""Or a number long enough to be somebody's."""


@dataclass(frozen=True, slots=True)
class PiiMatch:
    """One piece of personal data, at `[start:end]` of the text that was searched."""

    kind: str
    """`phone`, `email`, `card`, `iban`, `ssn`, `ip`, `key`, `address`, `name`, `secret`, or a kind of the user's."""
    start: int
    end: int
    text: str = field(repr=False)
    normalized: str = field(repr=False)
    """The same for every way of writing the value. It is as sensitive as `text`."""
    origin: Origin
    """`reserved` is a value set aside for examples and tests, and `canary` one of the finder's secrets."""


class Span(NamedTuple):
    """A candidate for a match, in the text as the recognizers see it."""

    kind: str
    start: int
    end: int
    normalized: str
    origin: Origin = "real"


def mask(match: PiiMatch) -> str:
    """A form that is safe to show: enough to tell values apart at a glance, and too little to use one.

    Of a name or an address nothing is shown, as even initials or a postcode can single a person out.
    """
    value = match.normalized
    if match.origin == "canary":
        return "***"
    hints = {
        "phone": f"***{value[-2:]}",
        "card": f"***{value[-4:]}",
        "iban": f"{value[:2]}***{value[-2:]}",
        "email": f"{value[:1] if value.find('@') > 2 else ''}***@***.{value.rpartition('.')[2]}",
    }
    return hints.get(match.kind, "***")


def in_words(text: str, words: Container[str]) -> str:
    """Without its long numbers, and any word that is not among `words`."""
    return WORD.sub(lambda found: found[0] if found[0].casefold() in words else "***", text)


def withheld(text: str, matches: Iterable[PiiMatch]) -> str:
    """What stands in for a corpus's text: its length, and the kinds of PII in it."""
    kinds = ", ".join(sorted({match.kind for match in matches}))
    return f"[{len(text):,} characters{f'; PII: {kinds}' if kinds else ''}]"
