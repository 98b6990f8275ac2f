"""Scanning and redacting text. A stream takes constant memory, and the result does not depend on how it arrives."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from copy import copy
from itertools import count
from typing import NamedTuple

from prober.errors import UsageError
from prober.files.values import edited
from prober.pii.cues import Headings
from prober.pii.finder import PiiFinder
from prober.pii.matches import PiiMatch
from prober.pii.records import find_in_fields, in_outer_text, label_edits

_ESCAPE = re.compile(r"\\.")
_OF_A_NUMBER = "-+.eE0123456789"
_JSON_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_LONGEST_ON_THE_LOOP = 2048


_WINDOW = 1 << 16
# Longer than any built-in match but a private key, so whatever begins before a forced cut is seen whole.
_OVERLAP = 1 << 13
_CONTEXT = 256
"""How much of the text before a piece is searched with it, for cues and a pattern's lookbehind."""


class Piece(NamedTuple):
    text: str
    matches: list[PiiMatch]


def scan(text: str, finder: PiiFinder | None = None) -> list[PiiMatch]:
    """The personal data in `text`, in order. In JSON, the names of fields are cues."""
    found = find_in_fields(text, finder := finder or PiiFinder())
    return finder.find(text) if found is None else [*map(in_outer_text, found)]


class Redactor:
    """Redacts streams. The output is the same however the input is cut into chunks.

    Each call of `stream` or `astream` has its own state, so a server can share one `Redactor`. `feed` and `flush` keep
    their state here, and serve one stream: call them on a `fresh()` one.
    """

    def __init__(self, finder: PiiFinder | None = None) -> None:
        self._finder = finder or PiiFinder()
        self._forget()

    def fresh(self) -> "Redactor":
        """A redactor with the same finder that holds no text. It costs next to nothing."""
        return Redactor(self._finder)

    def feed(self, chunk: str | None) -> str:
        """The text that is now safe to pass on. What could be the start of a match is held back."""
        try:
            if not isinstance(chunk, str | None):
                raise UsageError(
                    f"A Redactor takes text, and was given {type(chunk).__name__}. Pass each chunk's text."
                )
            return "".join(map(self._redacted, self._cutter.feed(chunk or "")))
        except BaseException:
            self._forget()
            raise

    def flush(self) -> str:
        """Ends the stream, and gives the text that was held back."""
        try:
            return self._redacted(self._cutter.flush())
        finally:
            self._forget()

    def stream(self, chunks: Iterable[str | None]) -> Iterator[str]:
        """The redacted text of one stream. If the source fails, what was held back is dropped."""
        own = self.fresh()
        yield from filter(None, map(own.feed, chunks))
        if rest := own.flush():
            yield rest

    async def astream(self, chunks: AsyncIterable[str | None]) -> AsyncIterator[str]:
        """`stream` for an async source. Long chunks are searched in a thread, and so is all that a detector sees."""
        from anyio import to_thread

        own, is_slow = self.fresh(), bool(self._finder.detectors)
        async for chunk in chunks:
            in_thread = isinstance(chunk, str) and (is_slow or len(chunk) > _LONGEST_ON_THE_LOOP)
            if text := await to_thread.run_sync(own.feed, chunk) if in_thread else own.feed(chunk):
                yield text
        if rest := await to_thread.run_sync(own.flush) if is_slow else own.flush():
            yield rest

    def _forget(self) -> None:
        self._cutter, self._line = _Cutter(self._finder), _JsonLine()

    def _redacted(self, piece: Piece) -> str:
        parts: list[str] = []
        done = 0
        for match in piece.matches:
            if match.start < done:
                continue
            # In a JSON number, the label takes the place of the sign and all the other digits too.
            start = done + len(piece.text[done : match.start].rstrip(_OF_A_NUMBER))
            number = _JSON_NUMBER.match(piece.text, start)
            self._line.read(piece.text[done:start])
            label = f"[{match.kind.upper()}]"
            if number and number.end() >= match.end and self._line.expects_value:
                parts += piece.text[done:start], f'"{label}"'
                done = number.end()
            else:
                parts += piece.text[done : match.start], label
                done = match.end
            self._line.read(piece.text[start:done])
        self._line.read(piece.text[done:])
        return "".join([*parts, piece.text[done:]])


def redact(text: str, finder: PiiFinder | None = None) -> str:
    """`text` with a label such as `[EMAIL]` in the place of each match. In JSON, the names of fields are cues."""
    finder = finder or PiiFinder()
    if (found := find_in_fields(text, finder)) is not None:
        return edited(text, label_edits(text, found, count(1)))
    # A text that fits in a window needs no search for a place to cut.
    parts = [_Cutter(finder).flush(text)] if len(text) < _WINDOW else pieces([text], finder)
    return "".join(map(Redactor(finder)._redacted, parts))


class _Cutter:
    """Cuts where the finder says that it is safe. A full window with no such place is cut between two matches."""

    def __init__(self, finder: PiiFinder) -> None:
        self._finder = finder
        self._held = ""
        self._before = self._armour = ""
        self._headings = Headings()

    def feed(self, chunk: str) -> Iterator[Piece]:
        taken = 0
        while taken < len(chunk):
            searched = len(self._held)
            self._held += chunk[taken : taken + _WINDOW - searched]
            taken += len(self._held) - searched
            if piece := self._settled(searched):
                yield piece
            elif len(self._held) == _WINDOW:
                yield self._force()

    def flush(self, last: str = "") -> Piece:
        """Ends the stream. `last` is text that need not be cut."""
        self._held += last
        piece = self._release(len(self._held), self._find(len(self._held)))
        self._before, self._armour, self._headings = "", "", Headings()
        return piece

    def _settled(self, searched: int) -> Piece | None:
        if not (end := self._finder.settled(self._held, searched, self._before)):
            return None
        matches = self._find(self._finder.last_break(self._held))
        for match in reversed(matches):
            if match.start < end < match.end:
                end = self._finder.last_break(self._held[: match.start])
        return self._release(end, matches) if end else None

    def _force(self) -> Piece:
        matches, end = self._find(_WINDOW), _WINDOW - _OVERLAP
        across = next((match for match in matches if match.start < end < match.end), None)
        return self._release((across.start or across.end) if across else end, matches)

    def _find(self, end: int) -> list[PiiMatch]:
        text = self._held[:end]
        return self._finder.find_in_piece(text, copy(self._headings).read(text), self._before)

    def _release(self, end: int, matches: list[PiiMatch]) -> Piece:
        text, self._held = self._held[:end], self._held[end:]
        matches = [match for match in matches if match.start < end]
        # The lines of a private key are known by its first, so that stays in view for as long as they go on.
        for match in matches:
            if match.kind == "key" and "BEGIN " in match.text[:_CONTEXT]:
                self._armour = f"{match.text[:_CONTEXT]}\n"
        if not any(match.kind == "key" and match.end > end - _CONTEXT for match in matches):
            self._armour = ""
        self._before = self._armour + (self._before + text)[-_CONTEXT:]
        self._headings.read(text)
        return Piece(text, matches)


def pieces(chunks: Iterable[str], finder: PiiFinder) -> Iterator[Piece]:
    cutter = _Cutter(finder)
    for chunk in chunks:
        yield from cutter.feed(chunk)
    yield cutter.flush()


class _JsonLine:
    """Follows a line far enough to tell a JSON number, whose label needs quotes, from digits in other text."""

    def __init__(self) -> None:
        self._first = self._last = self._open_escape = ""
        self._quotes = 0
        self._opening = self._above = ""
        """The first mark of the whole text, and the last of the lines before."""

    @property
    def expects_value(self) -> bool:
        if not self._first:
            # An indented array has each of its numbers on a line of its own.
            return self._opening in ("{", "[") and self._above in (":", ",", "[")
        in_json = self._first in ("{", "[") or (self._first == '"' and self._last == ":")
        return in_json and self._quotes % 2 == 0 and self._last in (":", ",", "[")

    def read(self, text: str) -> None:
        self._opening = self._opening or text.lstrip(" \t\r\n\ufeff")[:1]
        above, newline, text = text.rpartition("\n")
        if newline:
            self._above = above.rstrip()[-1:] or self._last or self._above
            self._first = self._last = self._open_escape = ""
            self._quotes = 0
        bare = _ESCAPE.sub("_", self._open_escape + text)
        self._open_escape = "\\" if bare.endswith("\\") else ""
        bare = bare.strip(" \t\r\\\ufeff")
        self._first, self._last = self._first or bare[:1], bare[-1:] or self._last
        self._quotes += bare.count('"')
