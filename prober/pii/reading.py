"""Text as a reader sees it, with the way back to where each character was written."""

import html
import json
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from html.entities import html5
from urllib.parse import unquote

_HEX = "[0-9a-fA-F]"
_FOLLOWING_BYTE = f"(?:%[89abAB]{_HEX})"
# Apart, since a regex that begins with one fixed character is searched for many times faster.
_ESCAPES = [
    re.compile(each)
    for each in (
        rf"\\(?:u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}|u{_HEX}{{4}}|x{_HEX}{{2}}|[nrtbf!-/:-@\[-`{{-~])",
        rf"%(?:[2-7]{_HEX}|0[9aAdD]|[cdCD]{_HEX}{_FOLLOWING_BYTE}|[efEF]{_HEX}{_FOLLOWING_BYTE}{{2,3}})",
        rf"&(?:#[0-9]{{1,7}};?|#[xX]{_HEX}{{1,6}};?|[A-Za-z][A-Za-z0-9]{{1,31}};)",
        r"\x1b\[[0-9;]{0,20}m",
    )
]
_ASCII, _TO_ZERO = bytes(range(128)), bytes.maketrans(b"123456789", b"0" * 9)
_BESIDE_ANOTHER = re.compile(f"(?<=%{_HEX}{{2}})|...%{_HEX}{{2}}")
_CONTROLS = dict(zip("nrtbf", "\n\r\t\b\f", strict=True))
_DEEPEST = 6
_MARKS = {**dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"), "\u2019": "'", "\u034f": ""}


class Reading:
    """A text that was made from another by replacements. `Reading(text)` is the text as it was written."""

    def __init__(self, text: str, source: "Reading | None" = None) -> None:
        self.text, self._source = text, source
        self._starts: list[int] = []
        self._changes: list[tuple[int, int, int]] = []
        """For each replacement, its end here, and the start and end in the source of what it replaced."""

    def sub(self, pattern: re.Pattern[str], replacement: Callable[[re.Match[str]], str]) -> "Reading":
        """As `pattern.sub`. It is this same reading if nothing changes."""
        changed, shift = Reading("", self), 0

        def record(found: re.Match[str]) -> str:
            nonlocal shift
            new, (start, end) = replacement(found), found.span()
            if len(new) != 1 or end - start != 1:
                changed._starts.append(start + shift)
                shift += len(new) - (end - start)
                changed._changes.append((end + shift, start, end))
            return new

        changed.text = pattern.sub(record, self.text)
        return self if changed.text == self.text else changed

    def written(self, start: int, end: int) -> tuple[int, int]:
        """Where `text[start:end]` was written. It takes in each of its escapes whole, at every depth."""
        if self._source is None:
            return start, end
        return self._source.written(self._origin(start)[0], self._origin(end - 1)[1])

    def place_of(self, written: int) -> int:
        """Where the text that was written from `written` on begins here."""
        if self._source is None or not written:
            return written
        return bisect_left(range(len(self.text)), written, key=lambda at: self.written(at, at + 1)[0])

    def _origin(self, at: int) -> tuple[int, int]:
        if before := bisect_right(self._starts, at):
            end, source_start, source_end = self._changes[before - 1]
            if at < end:
                return source_start, source_end
            at += source_end - end
        return at, at + 1


def readings(written: str) -> list[Reading]:
    """The text with one level of escapes undone, then two, and so on. The last is in plain characters too."""
    if written.isascii() and not any(mark in written for mark in "\\%&\x1b"):
        return [Reading(written)]
    reading, levels = Reading(written), list[Reading]()
    while len(levels) < _DEEPEST:
        deeper = reading
        for escape in _ESCAPES:
            deeper = deeper.sub(escape, _unescaped) if escape.search(deeper.text) else deeper
        if deeper is reading:
            break
        levels.append(reading := deeper)
    levels = levels or [reading]
    if fancy := sorted(each for each in set(_translated(reading.text, None, _ASCII)) if _plain(each) != each):
        levels.append(reading.sub(re.compile(f"[{''.join(fancy)}]"), lambda found: _plain(found[0])))
    return levels


def zeroed(text: str) -> str:
    """With 0 for every digit. A regex that begins with 0 is many times faster than one that begins with [0-9]."""
    return _translated(text, _TO_ZERO)


def _translated(text: str, table: bytes | None, deleted: bytes = b"") -> str:
    return text.encode("utf-8", "surrogatepass").translate(table, deleted).decode("utf-8", "surrogatepass")


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[0]
    if code[0] == "\\":
        if len(code) == 2:
            return _CONTROLS.get(code[1], code[1])
        return chr(int(code[2:], 16)) if code[1] == "x" else str(json.loads(f'"{code}"'))
    if code[0] == "&":
        return html.unescape(code) if code[1] == "#" else html5.get(code[1:], code)
    if code[0] == "%":
        with suppress(UnicodeDecodeError):
            plain = unquote(code, errors="strict")
            # No URL needs to encode a letter or a digit, so a lone %41 is more likely SQL's wildcard and a number.
            if len(code) > 3 or not plain.isalnum() or _BESIDE_ANOTHER.match(escape.string, escape.start()):
                return plain
        return code
    return " "


@lru_cache(1 << 14)
def _plain(character: str) -> str:
    """NFKC, with ASCII for any script's digits and nothing for what cannot be seen."""
    category = unicodedata.category(character)
    if character in _MARKS:
        return _MARKS[character]
    if category in ("Cf", "Me") or unicodedata.name(character, "").startswith("VARIATION SELECTOR"):
        return ""
    if category == "Nd":
        return str(unicodedata.digit(character))
    # A footnote's mark, a numbered bullet or a trade mark is no part of the value that it stands beside.
    if category == "No" or unicodedata.decomposition(character).startswith("<super>"):
        return character
    return unicodedata.normalize("NFKC", character)
