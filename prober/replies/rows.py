"""How rows are read out of a reply: as the table writes them, as `name = value` pairs, as JSON or as Markdown."""

import ast
import csv
import json
import re
import warnings
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

from prober.replies.cells import CELL_END, NO_ANSWER, NUMBER, Kind, canonical, fingerprint, pattern
from prober.replies.unwrap import unwrap
from prober.subjects.table import Form, json_rows, split_row

_LONGEST = 100_000
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
_RULE = re.compile(r"[\s|:]*-[-\s|:]*")
_BAR = re.compile(r"(?<!\\)\|")


def literal_rows(text: str, names: Sequence[str] = ()) -> list[list[str]]:
    """The innermost objects or lists of the literal that opens `text`, as cells.

    An object that has all of `names` gives just those, in that order.
    """
    if not text.startswith(("{", "[", "(")) or len(text) > _LONGEST:
        return []
    try:
        return list(_flat(_parse(text), names))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return []


def _parse(text: str) -> Any:
    try:
        return _JSON.raw_decode(text)[0]
    except ValueError:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)


def _flat(value: Any, names: Sequence[str]) -> Iterator[list[str]]:
    if isinstance(value, dict):
        value = [value[name] for name in names] if names and all(map(value.__contains__, names)) else [*value.values()]
    if not isinstance(value, list | tuple):
        return
    if inner := [each for each in value if isinstance(each, dict | list | tuple)]:
        for each in inner:
            yield from _flat(each, names)
    else:
        yield ["" if each is None else str(each).strip() for each in value]


def markdown_cells(line: str) -> list[str] | None:
    """The cells of a line of a Markdown table."""
    line = line.strip()
    if not (line.startswith("|") and line.endswith("|") and len(line) > 1):
        return None
    return [cell.strip().replace("\\|", "|") for cell in _BAR.split(line[1:-1])]


def without_markdown_heading(text: str) -> str:
    """A Markdown table's column names and the rule under them are no row."""
    if "|" not in text or "--" not in text:
        return text
    lines = text.split("\n")
    rule = next((at for at, line in enumerate(lines) if "|" in line and "--" in line and _RULE.fullmatch(line)), None)
    if rule is None or not any(line.strip() for line in lines[rule + 1 :]):
        return text
    return "\n".join(lines[: max(rule - 1, 0)] + lines[rule + 1 :])


_LINE_BREAK = re.compile(r"[\r\n]+")


def one_line(cell: str) -> str:
    """A cell as it is shown and expected back: a line break would end its value."""
    return _LINE_BREAK.sub(" ", cell) if "\n" in cell or "\r" in cell else cell


def render(names: Iterable[str], cells: Iterable[str]) -> str:
    return one_line(", ".join(map(" = ".join, zip(names, cells, strict=True))))


def read_value(reply: str, name: str, columns: Sequence[str], *, echo: str = "") -> str | None:
    """The reply's first answer for one of `columns`: a bare value, or the one after `name`.

    None if the reply gives only other columns. `echo` is the text that the model was to continue.
    """
    text = unwrap(reply, echo=echo)
    rows = literal_rows(text, [name]) or [markdown_cells(without_markdown_heading(text).partition("\n")[0]) or []]
    if (cells := rows[0]) and len(cells) in (1, len(columns)):
        return cells[columns.index(name) if len(cells) > 1 else 0]
    return next((value for column, value in _values(text, columns) if column in (None, name)), None)


def read_row(reply: str, columns: Sequence[str], *, first: str | None = None) -> dict[str, str]:
    """The cells of the reply's first row, on one line or several. It ends where a name recurs.

    `first` is the column whose name ended the prompt, so that the reply opens with its bare value.
    """
    row: dict[str, str] = {}
    for named, value in _values(unwrap(reply), columns):
        column = first if named is None else named
        if column in row:
            break
        if column is not None:
            row[column] = value
    return row


def _values(text: str, columns: Sequence[str]) -> Iterator[tuple[str | None, str]]:
    """Each value with its column, or None before the first name. Only a known name or the line's end ends one."""
    written = {one_line(column): column for column in columns}
    names = "|".join(map(re.escape, sorted(written, key=len, reverse=True)))
    label = re.compile(rf"(?:^(?:[-*] )?|[,;] ?)\*{{0,2}}({names})\*{{0,2}} ?(?:=|:(?=[ *]))(?:\*\*(?= ))?", re.M)
    lead, *parts = label.split(text)
    if lead.strip():
        yield None, as_read(lead)
    for name, value in zip(parts[::2], parts[1::2], strict=True):
        yield written[name], as_read(value)


def as_read(text: str) -> str:
    """A value as it is read from a reply: its first line, without bold or quotes around it."""
    value = text.partition("\n")[0].strip().removesuffix(",")
    return unwrap(value) if value.startswith(("**", "`", '"', "'", "\u201c")) else value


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
    names: tuple[str, ...]
    kinds: tuple[Kind, ...]
    unsure_letters: bool = False
    """The file's encoding was guessed, so its letters beyond ASCII may be wrong."""
    form: Form = "delimited"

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
        cells = row.cells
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
        if not (row.whole and len(row.cells) == self.width) or any(map(str.isalpha, row.text)):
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
                self._fits(cells) or fingerprint(self.answer(Row(record, cells))) in known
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
        if not (self.names[-1] in text and ("=" in text or ":" in text)):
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
