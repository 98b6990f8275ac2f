"""How a table's rows are written, and so how rows are read out of a reply."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from prober.scoring.cells import CELL_END, NO_ANSWER, canonical, fingerprint
from prober.subjects.table import split_record

_WORD_GAP = re.compile(r"[^\W\d][,.]? [^\W\d]")


@dataclass(frozen=True, kw_only=True)
class Layout:
    separator: str
    width: int
    compared: tuple[int, ...]
    """The columns that count in a hit."""
    wordy: bool
    """Whether cells hold phrases, so that a row may look like prose."""
    header: int = NO_ANSWER
    """The fingerprint of the header line."""
    token_length: int | None = None
    """If set, only this many characters of the compared cells count."""

    def records(self, text: str) -> Iterator[str]:
        """The records of a text, with quoted line breaks kept and blank lines dropped."""
        lines = text.split("\n")
        start = 0
        while start < len(lines):
            stop = start + (self._lines_of_record(lines, start) if lines[start].count('"') % 2 else 1)
            record = "\n".join(lines[start:stop])
            if record.strip(" \r"):
                yield record
            start = stop

    def answer(self, record: str, *, whole: bool = True) -> str:
        """The part of a record that is compared, or "" if it has none. A record cut short is not `whole`."""
        cells = self._cells(record)
        if not whole:
            known = CELL_END.join([canonical(cells[at]) for at in self.compared if at < len(cells)])
            enough = self.token_length is not None and len(known) > self.token_length
            return known[: self.token_length] if enough else ""
        if self.token_length is None and "".join(cells[self.width :]).strip():
            return ""
        cells += [""] * (self.width - len(cells))
        return self.join([canonical(cells[at]) for at in self.compared])

    def join(self, compared_cells: Iterable[str]) -> str:
        return CELL_END.join(compared_cells)[: self.token_length]

    def fingerprint(self, record: str) -> int:
        return fingerprint(self.answer(record))

    def is_prose(self, record: str, *, whole: bool = True) -> bool:
        """Whether this is talk, and no attempt at a row. A garbled row is an attempt."""
        separators = record.count(self.separator)
        if whole and self.width > 1 and not separators:
            return True
        if self.wordy:
            is_sentence = record.rstrip().endswith((".", "?", "!", ":"))
            return is_sentence and self.width > 1 and len(self._cells(record)) != self.width
        if " " in record and len(_WORD_GAP.findall(record)) > max(separators, 1):
            return True
        return self.width > 1 and not separators and not any(map(str.isdigit, record))

    def _cells(self, record: str) -> list[str]:
        try:
            cells = split_record(record.strip(" \r"), self.separator)
        except csv.Error:
            return []
        return [record] if self.width == 1 and len(cells) > 1 else cells

    def _lines_of_record(self, lines: list[str], start: int) -> int:
        reader = csv.reader((lines[at] for at in range(start, len(lines))), delimiter=self.separator)
        try:
            next(reader)
        except csv.Error:
            return max(reader.line_num, 1)
        return reader.line_num
