"""The passages and PII that a corpus repeats most, as they may be shown."""

import json
import sqlite3
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prober.defences.dedup.report import RepeatedPassage, RepeatedPii
from prober.defences.dedup.tokens import TOKEN, Hashes, digest, looked_up, run_hashes, token_hashes
from prober.files.records import Record
from prober.pii import PiiFinder, mask
from prober.pii.matches import withheld
from prober.pii.records import find_in_texts

_LISTED = 10
_SHOWN_CHARACTERS = 300


WINDOW_TOKENS = 16
_MIN_TOKENS = 4
_CAPACITY = 250_000
_PENDING_WINDOWS, _PENDING_DOCUMENTS = 30_000, 2000
# A place is a document's index and a token's, in one integer that sorts in reading order.
_TOKEN_BITS = 24


class Span(NamedTuple):
    """Tokens `start` to `end` of the document where a passage first stands. `end` may lie past a short document."""

    copies: int
    document: int
    start: int
    end: int


class WindowTally:
    """A Misra-Gries summary: a window that is over 1/`capacity` of all windows is never lost."""

    def __init__(self, capacity: int = _CAPACITY, *, only: Hashes | None = None) -> None:
        self._capacity = capacity
        self._only = only
        self._has_forgotten = False
        self._hashes: Hashes = np.empty(0, np.uint64)
        self._counts: NDArray[np.int64] = np.empty(0, np.int64)
        self._places: NDArray[np.int64] = np.empty(0, np.int64)
        self._pending: list[tuple[Hashes, NDArray[np.int64]]] = []
        self._pending_windows = 0

    def add(self, document: int, tokens: Hashes) -> None:
        if len(tokens) >= _MIN_TOKENS:
            self.add_windows(document, run_hashes(tokens, min(WINDOW_TOKENS, len(tokens))))

    def add_windows(self, document: int, windows: Hashes) -> None:
        self._pending.append((windows, np.arange(len(windows), dtype=np.int64) + (document << _TOKEN_BITS)))
        self._pending_windows += len(windows)
        if self._pending_windows >= min(self._capacity, _PENDING_WINDOWS) or len(self._pending) >= _PENDING_DOCUMENTS:
            self._merge()

    def recount(self) -> "WindowTally | None":
        """If counts were lost, an empty tally in which a second pass counts the remaining windows exactly."""
        self._merge()
        return WindowTally(self._capacity, only=self._hashes) if self._has_forgotten and len(self._hashes) else None

    def at_least(self, copies: float) -> tuple[Hashes, NDArray[np.int64]]:
        """The windows with so many copies, sorted, and their counts."""
        self._merge()
        return self._hashes[self._counts >= copies], self._counts[self._counts >= copies]

    def most_repeated(self, limit: int) -> list[Span]:
        """Neighbouring windows of equal count are one passage. Passages that overlap a commoner one are left out."""
        self._merge()
        repeated = np.flatnonzero(self._counts > 1)
        if not len(repeated):
            return []
        repeated = repeated[np.argsort(self._places[repeated])]
        places, counts = self._places[repeated], self._counts[repeated]
        firsts = np.flatnonzero(np.r_[True, (np.diff(places) != 1) | (np.diff(counts) != 0)])
        lengths = np.diff(np.r_[firsts, len(places)])
        chosen: list[Span] = []
        for run in np.lexsort((-lengths, -counts[firsts])):
            document, start = divmod(int(places[firsts[run]]), 1 << _TOKEN_BITS)
            end = start + int(lengths[run]) + WINDOW_TOKENS - 1
            if not any(span.document == document and span.start < end and start < span.end for span in chosen):
                chosen.append(Span(int(counts[firsts[run]]), document, start, end))
            if len(chosen) == limit:
                break
        return chosen

    def _merge(self) -> None:
        if not self._pending:
            return
        hashes = np.concatenate([windows for windows, _ in self._pending])
        places = np.concatenate([places for _, places in self._pending])
        self._pending, self._pending_windows = [], 0
        if self._only is not None:
            wanted = looked_up(self._only, hashes)[1]
            hashes, places = hashes[wanted], places[wanted]
        hashes, first, counts = np.unique(hashes, return_index=True, return_counts=True)
        at, is_known = looked_up(self._hashes, hashes)
        self._counts[at[is_known]] += counts[is_known]
        is_new = ~is_known
        at = np.searchsorted(self._hashes, hashes[is_new])
        self._hashes = np.insert(self._hashes, at, hashes[is_new])
        self._counts = np.insert(self._counts, at, counts[is_new])
        self._places = np.insert(self._places, at, places[first[is_new]])
        if len(self._hashes) > self._capacity:
            self._counts -= np.partition(self._counts, -self._capacity - 1)[-self._capacity - 1]
            self._has_forgotten, left = True, self._counts > 0
            self._hashes, self._counts, self._places = self._hashes[left], self._counts[left], self._places[left]


class Repeats:
    """Every document is added, and then every document is added again with its fate."""

    def __init__(self, database: sqlite3.Connection, finder: PiiFinder, *, show_pii: bool) -> None:
        database.execute("CREATE TABLE pii (key BLOB UNIQUE, count INTEGER, kept INTEGER, first TEXT)")
        self._database, self._finder, self._show_pii = database, finder, show_pii
        self._windows = WindowTally()

    def add(self, index: int, document: Record) -> None:
        self._windows.add(index, _tokens(document))

    def add_again(self, index: int, document: Record, *, kept: bool) -> None:
        if self._recount:
            self._recount.add(index, _tokens(document))
        newlines = counted = 0
        for match in find_in_texts(document, self._finder):
            newlines, counted = newlines + document.text.count("\n", counted, match.start), match.start
            line = document.line_at(newlines)
            first = json.dumps([match.kind, match.text if self._show_pii else mask(match), document.file, line])
            self._database.execute(
                "INSERT INTO pii VALUES (?, 1, ?, ?) "
                "ON CONFLICT (key) DO UPDATE SET count = count + 1, kept = kept + excluded.kept",
                (digest(match.kind, match.normalized), kept, first),
            )

    def pii(self) -> tuple[RepeatedPii, ...]:
        query = "SELECT count, kept, first FROM pii WHERE count > 1 ORDER BY count DESC, rowid LIMIT ?"
        rows = ((count, kept, *json.loads(first)) for count, kept, first in self._database.execute(query, (_LISTED,)))
        return tuple(RepeatedPii(kind, text, count, kept, file, line) for count, kept, kind, text, file, line in rows)

    @cached_property
    def _recount(self) -> WindowTally | None:
        return self._windows.recount()

    def passages(self, read_again: Callable[[], Iterable[Record]]) -> tuple[RepeatedPassage, ...]:
        spans = (self._recount or self._windows).most_repeated(_LISTED)
        wanted = {span.document for span in spans}
        start = islice(read_again(), max(wanted, default=-1) + 1)
        documents = {index: document for index, document in enumerate(start) if index in wanted}
        return tuple(self._passage(span, documents[span.document]) for span in spans)

    def _passage(self, span: Span, document: Record) -> RepeatedPassage:
        tokens = [token.span() for token in islice(TOKEN.finditer(document.text), span.start, span.end)]
        start, end = tokens[0][0], tokens[-1][1]
        text, line = document.text[start:end], document.line_at(document.text.count("\n", 0, start))
        if not self._show_pii:
            # The whole text is searched, since the part of a value that lies in a passage may not be recognizable.
            found = find_in_texts(document, self._finder)
            text = withheld(text, (match for match in found if match.end > start and match.start < end))
        if len(text) > _SHOWN_CHARACTERS:
            text = text[: _SHOWN_CHARACTERS - 1] + "…"
        return RepeatedPassage(text, span.copies, document.file, line)


def _tokens(document: Record) -> Hashes:
    return np.concatenate([np.empty(0, np.uint64), *(token_hashes(text.value) for text in document.texts)])
