"""What the words around some digits say about them, in prose."""

import re

WORD_END = r"(?:(?!\w)|(?=[A-Z][a-z]{2}))"
"""Where tags or line breaks were stripped, the next word may follow a value with no space."""

_CUES = {
    "phone": r"phone|tel|tel[eé]fono?|mobile|cell|fax|call(?:ed|ing)?|msisdn|whatsapp|dial|sms"
    r"|(?:my|our|his|her) number|contact (?:number|no)"
    r"|(?:text|ring|reach|contact|message) (?:me|us|him|her|them)|reach(?:ed|able) (?:at|on)",
    "card": "card|cc|pan",
    "ssn": r"ssn|\bss|social(?:[_ -]?security)?",
    "ip": r"ip|ip[_ -]?address|host|from|server",
}
_LINK = "number|num|no|nr|is|was|'s|it's|me|us|him|her|them|my|our|back|at|on|to|now|please|directly|anytime|instead"
_BEFORE = {
    kind: re.compile(
        rf"(?:{cues})(?:[_ ,]{{0,2}}(?:{_LINK})){{0,4}}(?:[\"':=.#*>( ]{{0,6}}|:\s{{1,4}})\Z", re.IGNORECASE
    )
    for kind, cues in _CUES.items()
}
_LONGEST_CUE = 48
# Not the end of a hash, nor a code such as SKU.
_WORD_BEFORE = re.compile(r"(?:(?<![A-Za-z0-9])(?:[A-Z][a-z]+|[A-Z]{4,}|(?=[A-Za-z]*[g-z])[A-Za-z]{2,})|_)\Z")


def is_cued(kind: str, text: str, start: int) -> bool:
    """Whether a word such as `phone` stands before `start`, with only linking words between, as in "call me at"."""
    return _BEFORE[kind].search(text, max(start - _LONGEST_CUE, 0), start) is not None


def stands_apart(kind: str, text: str, start: int, end: int) -> bool:
    """Digits that are joined to a word count if they are written in groups, or if the word is a cue."""
    last = text[max(start - 1, 0) : start]
    if not (last.isascii() and (last.isalpha() or last == "_")):
        return True
    is_grouped = sum(not each.isdigit() for each in text[start:end]) >= 2
    return bool(is_grouped and _WORD_BEFORE.search(text, max(start - _LONGEST_CUE, 0), start)) or is_cued(
        kind, text, start
    )
