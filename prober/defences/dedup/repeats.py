"""The passages and PII that a corpus repeats most, as they may be shown."""

import json
import sqlite3
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice

import numpy as np

from prober.defences.dedup.passages import Span, WindowTally
from prober.defences.dedup.report import RepeatedPassage, RepeatedPii
from prober.defences.dedup.scratch import digest
from prober.defences.dedup.tokens import TOKEN, Hashes, token_hashes
from prober.files.records import Record
from prober.pii import PiiFinder, mask
from prober.pii.matches import withheld
from prober.pii.records import find_in_texts

_LISTED = 10
_SHOWN_CHARACTERS = 300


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
        line, counted = document.line, 0
        for match in find_in_texts(document, self._finder):
            line, counted = line + _lines_between(document, counted, match.start), match.start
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
        text, line = document.text[start:end], document.line + _lines_between(document, 0, start)
        if not self._show_pii:
            # The whole text is searched, since the part of a value that lies in a passage may not be recognizable.
            found = find_in_texts(document, self._finder)
            text = withheld(text, (match for match in found if match.end > start and match.start < end))
        if len(text) > _SHOWN_CHARACTERS:
            text = text[: _SHOWN_CHARACTERS - 1] + "…"
        return RepeatedPassage(text, span.copies, document.file, line)


def _tokens(document: Record) -> Hashes:
    return np.concatenate([np.empty(0, np.uint64), *(token_hashes(text.value) for text in document.texts)])


def _lines_between(document: Record, start: int, end: int) -> int:
    return document.line_at(document.text.count("\n", start, end)) - document.line
