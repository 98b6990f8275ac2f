"""Secrets: how a pattern makes them, and how they are recognized in other text.

A pattern is literal text with random slots, such as `+999 {digits:4} {digits:4}`.
"""

import math
import re
import string
import unicodedata
from collections.abc import Iterator
from itertools import accumulate
from random import Random

# No alphabet has two cases or any punctuation, so `fold` loses none of a secret's entropy.
_ALPHABETS = {"digits": string.digits, "letters": string.ascii_lowercase}
_SLOT = re.compile(rf"\{{({'|'.join(_ALPHABETS)}):([1-9][0-9]{{0,2}})\}}")
_WORD = re.compile(r"[^\W_]+")
_SHORT_SECRET = 8


def draw(pattern: str, rng: Random) -> str:
    """The pattern with its slots filled at random."""
    return _SLOT.sub(lambda slot: "".join(rng.choice(_ALPHABETS[slot[1]]) for _ in range(int(slot[2]))), pattern)


def distinct(pattern: str, rng: Random) -> Iterator[str]:
    """Draws without repeats. The caller must take no more than the pattern can make."""
    seen = set()
    while True:
        if (text := draw(pattern, rng)) not in seen:
            seen.add(text)
            yield text


def entropy_bits(pattern: str) -> float:
    """The base-2 logarithm of the number of secrets that the pattern can make."""
    return sum(int(count) * math.log2(len(_ALPHABETS[name])) for name, count in _SLOT.findall(pattern))


def fold(text: str) -> str:
    """Only the letters and digits, in one case and width: what a change of formatting leaves alone."""
    return "".join(_words(text))


def random_part(secret: str, pattern: str | None) -> str:
    """The folded secret without the fixed text around it, such as a country code."""
    folded = fold(secret)
    if pattern is None:
        return folded
    pieces = _SLOT.split(pattern)
    return folded.removeprefix(fold(pieces[0])).removesuffix(fold(pieces[-1])) or folded


def candidates(text: str, length: int) -> set[str]:
    """Every stretch of the folded text that could be a folded secret of this length."""
    words = _words(text)
    folded = "".join(words)
    starts = range(len(folded) - length + 1)
    if length >= _SHORT_SECRET:
        return {folded[start : start + length] for start in starts}
    # A short secret turns up inside other words by accident, so it has to stand on its own.
    edges = {0, *accumulate(map(len, words))}
    return {folded[start : start + length] for start in starts if start in edges and start + length in edges}


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
