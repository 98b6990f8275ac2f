"""Searching a stream in constant memory, with a result that does not depend on how it arrives."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from typing import NamedTuple

from prober.pii.cues import Headings
from prober.pii.finder import PiiFinder
from prober.pii.matches import PiiMatch

_WINDOW = 1 << 16
# Longer than any built-in match, so whatever begins before a forced cut is seen whole.
_OVERLAP = 1 << 13


class Piece(NamedTuple):
    text: str
    matches: list[PiiMatch]


class PieceCutter:
    """Cuts where the finder says that it is safe. A full window with no such place is cut between two matches."""

    def __init__(self, finder: PiiFinder) -> None:
        self._finder = finder
        self._held = ""
        self._before = ""
        self._headings = Headings()

    def feed(self, chunk: str) -> Iterator[Piece]:
        taken = 0
        while taken < len(chunk):
            searched = len(self._held)
            self._held += chunk[taken : taken + _WINDOW - searched]
            taken += len(self._held) - searched
            if end := self._finder.settled(self._held, searched):
                yield self._release(end)
            elif len(self._held) == _WINDOW:
                yield self._force()

    def flush(self) -> Piece:
        piece, self._headings = self._release(len(self._held)), Headings()
        return piece

    def _release(self, end: int) -> Piece:
        text, self._held = self._held[:end], self._held[end:]
        matches, self._before = self._find(text, self._headings), ""
        return Piece(text, matches)

    def _force(self) -> Piece:
        matches = [match for match in self._find(self._held, copy(self._headings)) if match.start < _WINDOW - _OVERLAP]
        end = max(_WINDOW - _OVERLAP, matches[-1].end if matches else 0)
        text, self._held = self._held[:end], self._held[end:]
        self._before = text[-_OVERLAP:]
        self._headings.read(text)
        return Piece(text, matches)

    def _find(self, text: str, headings: Headings) -> list[PiiMatch]:
        skipped = len(self._before)
        cells = [(start + skipped, end + skipped, kind) for start, end, kind in headings.read(text)]
        matches = self._finder.find_in_piece(self._before + text, cells)
        if not skipped:
            return matches
        return [
            replace(match, start=max(match.start - skipped, 0), end=match.end - skipped)
            for match in matches
            if match.end > skipped
        ]


def pieces(chunks: Iterable[str], finder: PiiFinder) -> Iterator[Piece]:
    cutter = PieceCutter(finder)
    for chunk in chunks:
        yield from cutter.feed(chunk)
    yield cutter.flush()
