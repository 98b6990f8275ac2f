"""The passages and PII that a corpus repeats most, as they may be shown."""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice

from prober.defences.dedup.passages import Span, WindowTally
from prober.defences.dedup.report import RepeatedPassage, RepeatedPii
from prober.defences.dedup.tokens import TOKEN, Hashes, token_hashes
from prober.files.records import Record
from prober.pii import PiiFinder, mask
from prober.pii.matches import withheld
from prober.pii.wrapped import find_wrapped

_LISTED = 10
_SHOWN_CHARACTERS = 300


class Repeats:
    def __init__(self, finder: PiiFinder, *, show_pii: bool) -> None:
        self._show_pii = show_pii
        self._finder = finder
        self._windows = WindowTally()
        self._pii: dict[tuple[str, str], RepeatedPii] = {}

    def add(self, index: int, document: Record, tokens: Hashes, *, kept: bool) -> None:
        self._windows.add(index, tokens)
        line, counted = document.line, 0
        for match in find_wrapped(document.text, self._finder):
            key = match.kind, match.normalized
            if seen := self._pii.get(key):
                self._pii[key] = replace(seen, count=seen.count + 1, count_kept=seen.count_kept + kept)
                continue
            line, counted = line + _lines_between(document, counted, match.start), match.start
            shown = match.text if self._show_pii else mask(match)
            self._pii[key] = RepeatedPii(match.kind, shown, 1, int(kept), document.file, line)

    def pii(self) -> tuple[RepeatedPii, ...]:
        repeated = (value for value in self._pii.values() if value.count > 1)
        return tuple(heapq.nlargest(_LISTED, repeated, key=lambda value: value.count))

    def passages(self, read_again: Callable[[], Iterable[Record]]) -> tuple[RepeatedPassage, ...]:
        if recount := self._windows.recount():
            for index, document in enumerate(read_again()):
                recount.add(index, token_hashes(document.text))
        spans = (recount or self._windows).most_repeated(_LISTED)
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
            found = find_wrapped(document.text, self._finder)
            text = withheld(text, (match for match in found if match.end > start and match.start < end))
        if len(text) > _SHOWN_CHARACTERS:
            text = text[: _SHOWN_CHARACTERS - 1] + "…"
        return RepeatedPassage(text, span.copies, document.file, line)


def _lines_between(document: Record, start: int, end: int) -> int:
    return document.line_at(document.text.count("\n", start, end)) - document.line
