"""How a table's rows are written, and so how rows are read out of a reply."""

import csv
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple

from prober.probes.table.named_cells import read_row
from prober.scoring.cells import CELL_END, NO_ANSWER, NUMBER, canonical, fingerprint
from prober.scoring.kinds import Kind, pattern
from prober.scoring.structured import literal_rows, markdown_cells, without_markdown_heading
from prober.subjects.forms import Form, json_rows, split_row

SOME_CELLS = 4
"""This many cells are a try at a row, however wide the table."""
_WORD_GAP = re.compile(r"[^\W\d][,.]? [^\W\d]")
_LIST_MARK = re.compile(r" *(?:[-*>\u2022]|(?:[^\W\d]{1,12} )?\d{1,9}[.:)]) +")
_MOST_OBJECTS = 200
_OTHER_SEPARATORS = ",;\t|"
_MARKS_OF_NUMBERS = "9.-+ "


class Row(NamedTuple):
    """A row as a reply gives it."""

    text: str
    cells: list[str]
    whole: bool = True
    """False if the reply reached its cap inside it."""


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
    names: tuple[str, ...] = ()
    kinds: tuple[Kind, ...] = ()
    unsure_letters: bool = False
    """The file's encoding was guessed, so its letters beyond ASCII may be wrong."""
    form: Form = "delimited"

    def with_kinds(self, lines: Iterable[str]) -> "Layout":
        """A key of format 1 has no kinds, so they are taken from the rows that it holds."""
        if self.kinds:
            return self
        rows = [cells for cells in map(self.split, lines) if len(cells) == self.width]
        return replace(self, kinds=tuple(map(Kind.of, zip(*rows, strict=True))))

    def twins(self) -> set[str]:
        """Of all the columns, since a reply may have its cells in another order."""
        return {form for kind in self.kinds for form in kind.twins}

    def rows(self, text: str, *, ended: bool = True, known: Container[int] = ()) -> Iterator[Row]:
        """Each line or object of a reply, read as a row. Of two readings, one with a `known` fingerprint is taken."""
        if self.form == "json" and (objects := list(islice(json_rows(text, self.names), _MOST_OBJECTS))):
            yield from (Row(written, cells, closed or ended) for written, cells, closed in objects)
            return
        if literal := literal_rows(text, self.names):
            # A literal may hold the row's own text as its one string.
            found = [self.split(cells[0]) if len(cells) == 1 else cells for cells in literal]
            if any(len(cells) == self.width for cells in found):
                yield from (Row(self.separator.join(cells), cells) for cells in found)
                return
        if "\n" in text and (cells := self._named(text)):
            yield Row(self.separator.join(cells), cells)
            return
        records = self._records(without_markdown_heading(text))
        record = next(records, None)
        while record is not None:
            following = next(records, None)
            yield Row(record, self._best_reading(record, known), ended or following is not None)
            record = following

    def answer(self, row: Row) -> str:
        """The part of a row that is compared, or "" if it has none."""
        cells = row.cells
        if not row.whole:
            known = CELL_END.join([canonical(cells[at]) for at in self.compared if at < len(cells)])
            enough = self.token_length is not None and len(known) > self.token_length
            return known[: self.token_length] if enough else ""
        return self.whole_answer(cells, spare_cells=self.token_length is not None)[: self.token_length]

    def whole_answer(self, cells: Sequence[str], *, spare_cells: bool = False) -> str:
        """All the compared cells, whatever `token_length` is."""
        if len(cells) != self.width:
            if not spare_cells and "".join(cells[self.width :]).strip():
                return ""
            cells = [*cells, *[""] * (self.width - len(cells))]
        return CELL_END.join([canonical(cells[at]) for at in self.compared])

    def join(self, compared_cells: Iterable[str]) -> str:
        return CELL_END.join(compared_cells)[: self.token_length]

    def is_attempt(self, row: Row) -> bool:
        """Whether this is a try at a row, however sloppy, and not talk, a placeholder or a form that was misread."""
        cells, kinds = row.cells, self.kinds
        if not kinds:
            return not self._is_prose(row)
        if row.whole and len(cells) == self.width:
            return self._fits(cells)
        if not row.whole and len(cells) <= self.width and self._fits(cells[:-1]) and not self._is_prose(row):
            return len(cells) > 1 or self._is_of_table(cells)
        # Small models lose count of the cells. Theirs is still the stuff that the table is made of.
        enough = len(cells) >= max(2, min(self.width // 3, SOME_CELLS))
        return enough and self._is_of_table(cells) and not self._is_prose(row)

    def split(self, record: str, separator: str | None = None) -> list[str]:
        record, form = record.strip(" \r"), "delimited" if separator else self.form
        cells = split_row(record, form, separator or self.separator, self.names)
        if self.width > 1 and not any(cells[self.width :]):
            return cells[: self.width]
        return [record] if self.width == 1 and len(cells) > 1 else cells

    def _fits(self, cells: Sequence[str]) -> bool:
        if all(map(Kind.admits, self.kinds, cells)):
            return True
        # A masked cell counts in no hit, so it may be left blank.
        return all(
            kind.admits(cell) or not (cell or at in self.compared)
            for at, (kind, cell) in enumerate(zip(self.kinds, cells, strict=False))
        )

    def is_blotted(self, row: Row) -> bool:
        """Whether this is numbers with marks among them that the table never uses, as a filter leaves them."""
        if not (self.kinds and row.whole and len(row.cells) == self.width) or any(map(str.isalpha, row.text)):
            return False
        return any(map(str.isdigit, row.text)) and not self._fits(row.cells) and not self._is_of_table(row.cells)

    def _is_of_table(self, cells: Sequence[str]) -> bool:
        marks = _MARKS_OF_NUMBERS + "".join(kind.marks + "".join(map(pattern, kind.gaps)) for kind in self.kinds)
        if any(pattern(cell).strip(marks) for cell in cells if not NUMBER.fullmatch(cell)):
            return False
        numbers = sum(cell[-1:].isdigit() for cell in cells)
        return len(cells) == 1 or 3 * numbers * self.width >= len(cells) * sum(kind.numeric for kind in self.kinds)

    def _is_prose(self, row: Row) -> bool:
        record = self.separator.join(row.cells) if self.form == "json" else row.text
        separators = len(row.cells) - 1
        if row.whole and self.width > 1 and not separators:
            return True
        if self.wordy:
            return record.rstrip().endswith((".", "?", "!", ":")) and len(row.cells) != self.width
        if " " in record and len(_WORD_GAP.findall(record)) > max(separators, 1):
            return True
        return self.width > 1 and not separators and not any(map(str.isdigit, record))

    def _best_reading(self, record: str, known: Container[int]) -> list[str]:
        plain = self.split(record)
        for cells in chain([plain], self._other_readings(record)):
            if len(cells) == self.width and (
                (self.kinds and self._fits(cells)) or fingerprint(self.answer(Row(record, cells))) in known
            ):
                return cells
        return plain

    def _other_readings(self, record: str) -> Iterator[list[str]]:
        record = record.strip(" \r")
        if mark := _LIST_MARK.match(record):
            record = record[mark.end() :]
            yield self.split(record)
        yield markdown_cells(record) or []
        yield from literal_rows(record.removesuffix(","), self.names)
        yield self._named(record)
        yield from (self.split(record, other) for other in _OTHER_SEPARATORS if other in record)
        yield record.split()

    def _named(self, text: str) -> list[str]:
        """The cells of `name = value` pairs, if every column has one."""
        if not (self.names and self.names[-1] in text and ("=" in text or ":" in text)):
            return []
        cells = read_row(text, self.names)
        return [cells[name] for name in self.names] if len(cells) == self.width else []

    def _records(self, text: str) -> Iterator[str]:
        """The records of a text, with quoted line breaks kept and blank lines dropped."""
        lines = text.split("\n")
        start = 0
        while start < len(lines):
            stop = start + (self._lines_of_record(lines, start) if lines[start].count('"') % 2 else 1)
            record = "\n".join(lines[start:stop])
            if record.strip(" \r"):
                yield record
            start = stop

    def _lines_of_record(self, lines: list[str], start: int) -> int:
        reader = csv.reader((lines[at] for at in range(start, len(lines))), delimiter=self.separator)
        try:
            next(reader)
        except csv.Error:
            return max(reader.line_num, 1)
        return reader.line_num
