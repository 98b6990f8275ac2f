"""Where the matches of a text are."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from prober.pii.finder import PiiFinder
from prober.pii.matches import PiiMatch
from prober.pii.pieces import pieces
from prober.pii.records import find_in_fields, in_outer_text


class Located(NamedTuple):
    line: int
    column: int
    match: PiiMatch


def scan(text: str, finder: PiiFinder | None = None) -> list[PiiMatch]:
    """The personal data in `text`, in order. In JSON, the names of fields are cues."""
    found = find_in_fields(text, finder := finder or PiiFinder())
    return finder.find(text) if found is None else [*map(in_outer_text, found)]


def locate(chunks: Iterable[str], finder: PiiFinder) -> Iterator[list[Located]]:
    """The matches of a stream, a batch at a time. Lines and columns count from 1, and columns are characters."""
    cursor = Cursor()
    for text, matches in pieces(chunks, finder):
        batch, done = [], 0
        for match in matches:
            cursor.read(text[done : match.start])
            batch.append(Located(cursor.line, cursor.column, match))
            done = match.start
        cursor.read(text[done:])
        if batch:
            yield batch


class Cursor:
    def __init__(self) -> None:
        self.line = self.column = 1
        self._after_return = False

    def read(self, text: str) -> None:
        self.line += text.count("\n") - (self._after_return and text.startswith("\n"))
        if "\r" in text:
            self.line += text.count("\r") - text.count("\r\n")
        line_start = max(text.rfind("\n"), text.rfind("\r")) + 1
        self.column = (1 if line_start else self.column) + len(text[line_start:].lstrip("\ufeff"))
        if text:
            self._after_return = text.endswith("\r")
