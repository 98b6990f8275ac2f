"""Searching a stream in constant memory, with a result that does not depend on how it arrives."""

from collections.abc import Iterable, Iterator
from copy import copy
from typing import NamedTuple

from prober.pii.cues import Headings
from prober.pii.finder import PiiFinder
from prober.pii.matches import PiiMatch

_WINDOW = 1 << 16
# Longer than any built-in match but a private key, so whatever begins before a forced cut is seen whole.
_OVERLAP = 1 << 13
_CONTEXT = 256
"""How much of the text before a piece is searched with it, for cues and a pattern's lookbehind."""


class Piece(NamedTuple):
    text: str
    matches: list[PiiMatch]


class PieceCutter:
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
    cutter = PieceCutter(finder)
    for chunk in chunks:
        yield from cutter.feed(chunk)
    yield cutter.flush()


def pieces_of(text: str, finder: PiiFinder) -> Iterable[Piece]:
    """The pieces of a text that is all there. One that fits in a window needs no search for a place to cut."""
    return [PieceCutter(finder).flush(text)] if len(text) < _WINDOW else pieces([text], finder)
