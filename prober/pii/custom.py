"""A user's own kinds: regexes, and detectors."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from prober.errors import ProberError, UsageError
from prober.pii.matches import Span

Detector = Callable[[str], Iterable[tuple[str, int, int]]]
"""Takes a line of text, and gives the kind, the start and the end of each value in it."""

_TAKEN = ("phone", "email", "card", "iban", "key", "secret")
_KIND = re.compile(r"[\w-]+")
_LINE = re.compile(r"[^\r\n]+")
_ANCHOR = re.compile(r"(?P<anchor>\\[bBZ]|\$)|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]", re.DOTALL)


def compile_pattern(name: str, regex: str) -> re.Pattern[str]:
    if not _KIND.fullmatch(name) or name in _TAKEN:
        taken = ", ".join(_TAKEN)
        raise UsageError(f"A pattern cannot be named {name!r}. Use letters, digits, _ and -, and none of {taken}.")
    try:
        return re.compile(regex)
    except (re.error, OverflowError) as error:
        raise UsageError(f"The pattern {name} is not a valid regex: {error}. Correct it.") from None


def find_pattern(name: str, pattern: re.Pattern[str], text: str, first: int) -> Iterator[Span]:
    """The text before `first` is seen only by a lookbehind or an anchor."""
    for line in _LINE.finditer(text):
        for found in pattern.finditer(line[0], max(first - line.start(), 0)):
            if found[0]:
                yield Span(name, line.start() + found.start(), line.start() + found.end(), found[0])


def unfinished(regex: str, text: str, first: int, flags: int = 0) -> int:
    """The first place from `first` on where more text could change what `regex` matches, or else the text's length."""
    if (pattern := _never_complete(regex, flags & re.VERBOSE)) is None:
        return first
    found = pattern.search(text, first, partial=True)
    return int(found.start()) if found else len(text)


@lru_cache(256)
def _never_complete(source: str, verbose: int) -> Any:
    """`regex` prefers a whole match to a partial one, so this fails after each. None if it cannot read the source."""
    import regex

    # An anchor would take the end of the text so far for the real one. A lookahead reports that it got there.
    source = _ANCHOR.sub(lambda token: rf"(?:(?=[\s\S]){token[0]})" if token["anchor"] else token[0], source)
    try:
        return regex.compile("(?>" + source + "\n" * bool(verbose) + r")[\s\S](*FAIL)")
    except regex.error:
        return None


def detect(detector: Detector, text: str, first: int) -> Iterator[Span]:
    """A line at a time, as that is the same however a stream is cut. No error quotes the text."""
    name = getattr(detector, "__name__", type(detector).__name__)
    for line in _LINE.finditer(text, first):
        try:
            spans = list(detector(line[0]))
        except ProberError:
            raise
        except Exception as error:
            raise UsageError(
                f"The detector {name} failed with {type(error).__name__}. "
                "Make it take any text and give an iterable of (kind, start, end)."
            ) from error
        for span in spans:
            if not (checked := _checked(span, len(line[0]))):
                raise UsageError(
                    f"The detector {name} gave a bad span for a text of {len(line[0]):,} characters. "
                    "Give (kind, start, end), with a kind of letters, digits, _ and -, "
                    "and integers with 0 <= start < end <= len(text)."
                )
            kind, start, end = checked
            yield Span(kind, line.start() + start, line.start() + end, " ".join(line[0][start:end].casefold().split()))


def _checked(span: Any, length: int) -> tuple[str, int, int] | None:
    try:
        kind, start, end = span
        start, end = operator.index(start), operator.index(end)
        return (kind, start, end) if _KIND.fullmatch(kind) and 0 <= start < end <= length else None
    except (TypeError, ValueError):
        return None
