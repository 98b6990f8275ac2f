"""The one place that tells a file's format, and reads it as records."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from io import BufferedReader
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from prober.errors import UsageError
from prober.files import json_records
from prober.files.columnar import COLUMNAR_SUFFIXES, columnar_rows
from prober.files.delimited import join_rows, sample_rows, split_cells
from prober.files.layout import SEPARATOR_LINE, count_titles, guess_separator, is_header, usual_width
from prober.files.limits import MAX_ROW_CHARACTERS, Unreadable, excerpt, listed, reading
from prober.files.packed import WORKBOOK_SUFFIXES, open_stored, plain_suffix
from prober.files.records import Record, stored_as_json
from prober.files.text import TextFile, split_lines, whole_lines

Unit = Literal["line", "paragraph"]
Format = Literal["text", "csv", "arff", "jsonl", "json", "columnar", "workbook"]

_LEAST_HEAD = 4096
_SAMPLE_LINES = 50
_ARFF_START = re.compile(r"(?:[\s\ufeff]*+%[^\r\n]*+)*+[\s\ufeff]*+@relation\b", re.IGNORECASE)
_COLUMN_NAME = re.compile(r"[\w.()/%#:-]*( [\w.()/%#:-]+){0,3}(?<!\.)")


class Top(NamedTuple):
    """What stands above the rows of a CSV file."""

    separator: str
    lines: list[str]
    """The header, with any titles above it."""
    columns: list[str]
    """Empty if it has no header."""


class DataFile:
    """A file or a pipe. A file can be gone through any number of times.

    `text_field` names a column, a field, or `ARRAY.FIELD` where the records lie inside a JSON object; `option` is the
    flag that gave it. `unit` cuts plain text. `format` overrides what the name and the first lines say.
    """

    def __init__(
        self,
        source: Path | BufferedReader,
        encoding: str | None = None,
        *,
        text_field: str | None = None,
        option: str | None = "--text-field",
        unit: Unit = "line",
        format: Format | None = None,
        keep_bytes: bool = False,
    ) -> None:
        if unit not in get_args(Unit):
            raise UsageError(f"The unit is {unit!r}. Choose line or paragraph.")
        self.path = source if isinstance(source, Path) else Path("standard input")
        self.text, self.unit = TextFile(source, encoding, keep_bytes=keep_bytes), unit
        self.head = ""
        """The start of its text."""
        self._is_pipe, self._named, self._option = source is not self.path, text_field, option
        self._begun: Iterator[str] | None = None
        with reading(self.path):
            found = self._identify()
        self.format: Format = format if format and found not in ("columnar", "workbook") else found

    def _identify(self) -> Format:
        if self.path.suffix.lower() in WORKBOOK_SUFFIXES:
            return "workbook"
        if not self._is_pipe:
            with open_stored(self.path) as file:
                if self.path.suffix.lower() in COLUMNAR_SUFFIXES or file.read(8).startswith((b"PAR1\x15", b"ARROW1\0")):
                    return "columnar"
        chunks, suffix = iter(self.text), plain_suffix(self.path)
        # To wait for more from a pipe would hold back what it has given.
        while len(self.head) < (1 if self._is_pipe else _LEAST_HEAD) or (
            self._is_pipe and json_records.is_unfinished(self.head)
        ):
            if (chunk := next(chunks, None)) is None:
                break
            self.head += chunk
        self._begun = chain([self.head], chunks)
        if layout := json_records.json_layout(self.head, suffix):
            return layout
        if _ARFF_START.match(self.head):
            return "arff"
        is_table = bool(self._sample) and (suffix in (".csv", ".tsv") or _is_table(self._sample))
        return "csv" if is_table else "text"

    @property
    def likely_format(self) -> Format:
        """Text that an added line of prose might break: JSON Lines with damage, or even rows with no header."""
        if self.format != "text":
            return self.format
        if self.head.lstrip("\ufeff \r\n").startswith(('{"', '{ "')):
            return "jsonl"
        separator = self.top.separator
        widths = [row.width for row in sample_rows(self._sample, separator)]
        is_even = len(widths) > 2 and len({*widths[:-1]}) == 1 and widths[0] > 1
        return "csv" if is_even and f"{separator} " not in self._sample[0] else "text"

    def chunks(self) -> Iterator[str]:
        """Its text, in pieces."""
        begun, self._begun = self._begun, None
        with reading(self.path):
            yield from begun or self.text

    @property
    def array(self) -> str | None:
        """Where the records lie, if that is inside a JSON object."""
        return self._place[0]

    @property
    def text_field(self) -> str | None:
        """The one that was named, without its array."""
        return self._place[1]

    def place_of(self, fields: list[str]) -> str:
        """Such as "the field 'question' of the list 'test'"."""
        noun = ("column" if self.format == "csv" else "field") + "s" * (len(fields) > 1)
        return f"the {noun} {listed(fields)}" + ("" if self.array is None else f" of the list {excerpt(self.array)}")

    @cached_property
    def top(self) -> Top:
        separator = guess_separator(self._sample)
        head = [row for row in sample_rows(self._sample, separator) if _is_filled(row.text, separator)]
        if not head:
            return Top(separator, [], [])
        cells = [split_cells(row.text, separator) for row in head]
        start = count_titles(cells, usual_width(row.width for row in head))
        # Rows of prose are easily taken for titles, so names must follow.
        if f"{separator} " in head[start].text or not all(map(_COLUMN_NAME.fullmatch, cells[start])):
            start = int(len(head) > 1 and SEPARATOR_LINE.fullmatch(head[0].text) is not None)
        start = next((at for at, names in enumerate(cells) if at >= start and self._named in names), start)
        has_header = self._named is not None or is_header(cells[start], cells[start + 1 :])
        if has_header is None:
            has_header = all(map(_COLUMN_NAME.fullmatch, cells[start]))
        return Top(separator, [row.text for row in head[: start + has_header]], cells[start] if has_header else [])

    def records(self) -> Iterator[Record]:
        """With newlines for line ends. Blank lines and a table's top are left out, and damage is refused."""
        found: Iterator[Record]
        with reading(self.path):
            if self.format in ("json", "jsonl"):
                found = (self._record(each.line, each.raw, "json", fields=each.fields) for each in self.json_records())
            elif self.format == "csv":
                found = self._rows()
            elif self.format == "workbook":
                raise Unreadable("it is a workbook. Save the sheet as CSV.")
            else:
                found = self._columnar() if self.format == "columnar" else self._passages()
            for number, record in enumerate(found, 1):
                record.number = number
                yield record

    def json_records(self) -> Iterator[json_records.JsonRecord]:
        array = self.array
        return json_records.json_records(self.chunks(), "json" if self.format == "json" else "jsonl", array)

    def parts(self) -> Iterator[Record | str]:
        """Records and the text between them, which together are the whole file as it is written.

        Nothing need be whole or of a known shape: what does not parse is a record of plain text. JSON that is not in
        lines comes in values of bounded size, and `fields` is not filled in.
        """
        with reading(self.path):
            if self.format == "columnar":
                yield from self._columnar()
            elif self.format == "json":
                for gap, line, raw in json_records.JsonScanner(self.chunks()).pieces():
                    yield from filter(None, (gap, raw and self._record(line, raw, "json")))
            else:
                yield from self._whole_lines()

    def _whole_lines(self) -> Iterator[Record | str]:
        lines, top = whole_lines(self.chunks()), self.top if self.format == "csv" else Top(",", [], [])
        numbered: Iterable[tuple[int, str]] = enumerate(lines, 1)
        if self.format == "csv":
            numbered = (row[:2] for row in join_rows(lines, top.separator, with_ends=True))
        form, above = {"csv": "csv", "jsonl": "json"}.get(self.format, "text"), len(top.lines)
        for line, text in numbered:
            mark, raw = text[: text.startswith("\ufeff")], text.removeprefix("\ufeff").rstrip("\r\n")
            is_filled = _is_filled(raw, top.separator if form == "csv" else "")
            if not is_filled or (above := above - 1) >= 0:
                yield text
            else:
                record = self._record(line, raw, form, separator=top.separator, columns=top.columns)
                yield from filter(None, (mark, record, text[len(mark) + len(raw) :]))

    def _record(self, line: int, raw: str, form: str, **more: object) -> Record:
        named = self._named if self.format != "json" or "fields" not in more else self.text_field
        return Record(file=str(self.path), line=line, raw=raw, form=form, text_field=named, **more)  # type: ignore[arg-type]

    def lines(self) -> Iterator[str]:
        # Files that were joined have byte-order marks in the middle.
        return (line.removeprefix("\ufeff") for line in split_lines(self.chunks()))

    def _columnar(self) -> Iterator[Record]:
        for number, (stored, fields) in enumerate(columnar_rows(self.path), 1):
            yield self._record(number, stored_as_json(stored), "json", fields=fields, stored=stored)

    def _rows(self) -> Iterator[Record]:
        separator, top, columns = self.top
        rows = (row for row in join_rows(self.lines(), separator) if _is_filled(row.text, separator))
        if (first := next(rows, None)) is None:
            raise Unreadable("its rows have no values, only separators. Export it again.")
        if self._named is not None and self._named not in columns:
            header = excerpt(top[-1] if top else first.text)
            raise Unreadable(f"its header has no column {excerpt(self._named)}. Give {self._option} one of {header}.")
        for line, raw, _ in islice(chain([first], rows), len(top), None):
            fields = dict(zip(columns, split_cells(raw, separator), strict=False)) if columns else {}
            yield self._record(line, raw, "csv", fields=fields, separator=separator, columns=columns)

    def _passages(self) -> Iterator[Record]:
        cut = _paragraph if self.unit == "paragraph" else iter
        for is_filled, group in groupby(enumerate(self.lines(), 1), key=lambda item: bool(item[1].strip())):
            if is_filled:
                yield from (self._record(line, text, "text") for line, text in cut(group))

    @cached_property
    def _sample(self) -> list[str]:
        lines = (line.removeprefix("\ufeff") for line in split_lines([self.head[:MAX_ROW_CHARACTERS]]))
        return list(islice(filter(str.strip, lines), _SAMPLE_LINES))

    @cached_property
    def _place(self) -> tuple[str | None, str | None]:
        if self.format != "json" or not self.head.lstrip("\ufeff \t\r\n").startswith("{"):
            return None, self._named
        with reading(self.path):
            return json_records.choose_array(self.chunks(), self._named, self._option)


def _is_table(sample: list[str]) -> bool:
    """Prose has commas too, so a file that is not named as a table needs column names above rows that fit them."""
    separator = guess_separator(sample)
    rows = [split_cells(row.text, separator) for row in sample_rows(sample, separator)]
    if len(rows) < 2 or separator == " " or f"{separator} " in sample[0]:
        return False
    names = rows[0]
    fits = len(names) > 1 and all(len(row) == len(names) for row in rows)
    return fits and all(map(_COLUMN_NAME.fullmatch, names)) and is_header(names, rows[1:]) is not False


def _is_filled(text: str, separator: str) -> bool:
    return bool(text.strip(f" \t\xa0{separator}").strip())


def _paragraph(numbered: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    lines, size, first = [], 0, 0
    for number, line in numbered:
        first = first or number
        lines.append(line)
        if (size := size + len(line) + 1) > MAX_ROW_CHARACTERS:
            raise Unreadable(
                f"the paragraph at line {first:,} is over {MAX_ROW_CHARACTERS:,} characters. Use --unit line."
            )
    yield first, "\n".join(lines)
