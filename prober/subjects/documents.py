"""A training corpus as a stream of documents: plain text, CSV, or records in JSON, Parquet or Arrow."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, Literal, get_args

from prober.errors import UsageError
from prober.subjects.files import corpus_files, reading
from prober.subjects.formats import columnar_records, is_columnar
from prober.subjects.json_arrays import choose_array
from prober.subjects.json_records import JsonRecord, Layout, is_wrapped, json_layout, json_records
from prober.subjects.layout import SEPARATOR_LINE, count_titles, guess_separator, is_header, usual_width
from prober.subjects.limits import MAX_ROW_CHARACTERS, Unreadable, check_unpacked_size, excerpt, listed
from prober.subjects.record_shapes import joined_text, record_text, text_fields
from prober.subjects.records import Record, join_records, split_lines, split_record, with_head
from prober_providers.local.packed import plain_suffix
from prober_providers.local.text_file import TextFile

Unit = Literal["line", "paragraph"]
Format = Literal["text", "csv", "jsonl", "json", "columnar"]

_Found = tuple[int, str, str, Mapping[str, Any]]
"""A document's line, text, raw form and fields."""

_SAMPLE_LINES = 50
_COLUMN_NAME = re.compile(r"[\w.()/%#:-]*( [\w.()/%#:-]+){0,3}(?<!\.)")
_ID_NAME = re.compile(r"(?i:(?:.*[\W_])?(?:id|uid|uuid|guid|idx))|.*[a-z](?:Id|ID)")


@dataclass(frozen=True, slots=True)
class Document:
    file: str
    number: int
    """Its place among the documents of its file, from 1."""
    line: int
    """The line of its file on which it starts, from 1."""
    text: str
    raw: str
    """As it stands in the file, with newlines for line ends and none at its end."""
    one_line: bool
    """Whether the newlines in `text` are not lines of the file, as in JSONL."""
    fields: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The whole record, if it has named fields."""

    @property
    def id(self) -> str | None:
        """The value of its id field, if it has one."""
        names = sorted(filter(_ID_NAME.fullmatch, self.fields), key=lambda name: name.lower() != "id")
        return next((str(self.fields[name]) for name in names if isinstance(self.fields[name], str | int)), None)


@dataclass(frozen=True, slots=True)
class CorpusFile:
    format: Format
    header: str | None
    """With any titles above it."""
    documents: Iterator[Document]
    text_fields: Sequence[str] = ()
    """Its columns, if it is CSV."""
    records: Iterable[Mapping[str, Any]] = ()
    """The fields of each record. Go through these or `documents`: they are one pass over the file."""
    array: str | None = None
    """Where the records lie, if that is inside a JSON object."""
    field: str | None = None
    """The one that was named, without its array."""

    def place_of(self, fields: Sequence[str]) -> str:
        """Such as "the field 'question' of the list 'test'"."""
        noun = ("column" if self.format == "csv" else "field") + "s" * (len(fields) > 1)
        return f"the {noun} {listed(fields)}" + ("" if self.array is None else f" of the list {excerpt(self.array)}")


def read_documents(
    path: str | os.PathLike[str], *, text_field: str | None = None, unit: Unit = "line", encoding: str | None = None
) -> Iterator[Document]:
    """The documents of a file or folder. `text_field` names a JSON field or CSV column; `unit` cuts plain text."""
    for file in corpus_files(path):
        yield from open_corpus_file(file, text_field=text_field, unit=unit, encoding=encoding).documents


def open_corpus_file(
    path: Path,
    *,
    text_field: str | None = None,
    unit: Unit = "line",
    encoding: str | None = None,
    questions: bool = False,
) -> CorpusFile:
    """One file's format, its header if it is a table, and its documents. A benchmark's `questions` may have gaps."""
    if unit not in get_args(Unit):
        raise UsageError(f"The unit is {unit!r}. Choose line or paragraph.")
    with reading(path):
        if is_columnar(path):
            return _of_records(path, "columnar", columnar_records(path), None, text_field, questions)
        head, chunks = with_head(file := TextFile(path, encoding, check_size=check_unpacked_size))
        if layout := json_layout(head, suffix := plain_suffix(path)):
            option = "--question-field" if questions else "--text-field"
            return _of_records(path, layout, *open_json(file, head, chunks, layout, text_field, option), questions)
        # Files that were joined have byte-order marks in the middle.
        lines: Iterator[str] = (line.removeprefix("\ufeff") for line in split_lines(chunks))
        lines = chain(start := _first_lines(lines), lines)
        if separator := _table_separator([line for line in start if line.strip()], suffix):
            records = (record for record in join_records(lines, separator) if record[1].strip(f" \t\xa0{separator}"))
            return _of_table(path, records, separator, text_field)
        passages = _paragraphs(lines) if unit == "paragraph" else _filled(lines)
        found: Iterator[_Found] = ((number, text, text, {}) for number, text in passages)
        return CorpusFile("text", None, _documents(path, found), field=text_field)


def read_records(path: Path, encoding: str | None = None, array: str | None = None) -> Iterator[JsonRecord]:
    """Of a file of JSON, Parquet or Arrow, whatever fields they have."""
    with reading(path):
        if is_columnar(path):
            yield from columnar_records(path)
            return
        head, chunks = with_head(file := TextFile(path, encoding, check_size=check_unpacked_size))
        yield from open_json(file, head, chunks, json_layout(head, plain_suffix(path)) or "jsonl", array, None)[0]


def open_json(
    file: TextFile, head: str, chunks: Iterable[str], layout: Layout, named: str | None, how_to_name: str | None
) -> tuple[Iterator[JsonRecord], str | None, str | None]:
    """The records, and what `choose_array` returns. Records inside an object take a second pass over `file`."""
    if not is_wrapped(head, layout):
        return json_records(chunks, layout), None, named
    array, named = choose_array(chunks, named, how_to_name)
    return json_records(file, layout, array), array, named


def _of_records(
    path: Path, format: Format, records: Iterator[JsonRecord], array: str | None, name: str | None, questions: bool
) -> CorpusFile:
    records = chain(list(islice(records, 1)), records)  # A file that is damaged from its start is refused at once.
    found = (
        (line, joined_text(text_fields(fields, name)) if questions else record_text(fields, line, name), raw, fields)
        for line, raw, fields, *_ in records
    )
    documents = _documents(path, found, one_line=True)
    return CorpusFile(format, None, documents, records=(each.fields for each in records), array=array, field=name)


def _first_lines(lines: Iterator[str]) -> list[str]:
    start, filled, size = [], 0, 0
    for line in lines:
        start.append(line)
        filled += bool(line.strip())
        size += len(line) + 1
        if filled == _SAMPLE_LINES or size > MAX_ROW_CHARACTERS:
            break
    return start


def _table_separator(sample: list[str], suffix: str) -> str | None:
    """Prose has commas too, so a file that is not named as a table needs column names above rows that fit them."""
    if not sample:
        return None
    separator = guess_separator(sample)
    if suffix in (".csv", ".tsv"):
        return separator
    rows: list[list[str]] = []
    with suppress(Unreadable):  # the sample may end inside a quoted cell
        rows.extend(split_record(text, separator) for _, text, _ in join_records(sample, separator))
    if len(rows) < 2 or separator == " " or f"{separator} " in sample[0]:
        return None
    names = rows[0]
    fits = len(names) > 1 and all(len(row) == len(names) for row in rows)
    named = all(map(_COLUMN_NAME.fullmatch, names)) and is_header(names, rows[1:]) is not False
    return separator if fits and named else None


def _of_table(path: Path, records: Iterator[Record], separator: str, column: str | None) -> CorpusFile:
    if not (head := list(islice(records, _SAMPLE_LINES))):
        raise Unreadable("its rows have no values, only separators. Export it again.")
    cells = [split_record(text, separator) for _, text, _ in head]
    start = count_titles(cells, usual_width(head))
    # Rows of prose are easily taken for titles, so names must follow.
    if f"{separator} " in head[start][1] or not all(map(_COLUMN_NAME.fullmatch, cells[start])):
        start = int(len(head) > 1 and SEPARATOR_LINE.fullmatch(head[0][1]) is not None)
    start = next((at for at, names in enumerate(cells) if at >= start and column in names), start)
    has_header = is_header(cells[start], cells[start + 1 :])
    if has_header is None:
        has_header = all(map(_COLUMN_NAME.fullmatch, cells[start]))
    top = [text for _, text, _ in head[: start + (has_header or column is not None)]]
    body = chain(head[len(top) :], records)
    documents = _documents(path, _rows(body, head[start][1], separator, column))
    named = (dict(zip(cells[start], split_record(raw, separator), strict=False)) for _, raw, _ in body)
    return CorpusFile("csv", "\n".join(top) or None, documents, cells[start], named if top else (), field=column)


def _filled(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def _paragraphs(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    for is_filled, group in groupby(enumerate(lines, 1), key=lambda item: bool(item[1].strip())):
        if not is_filled:
            continue
        parts, size, first = [], 0, 0
        for number, line in group:
            first = first or number
            parts.append(line)
            size += len(line) + 1
            if size > MAX_ROW_CHARACTERS:
                raise Unreadable(
                    f"the paragraph at line {first:,} is over {MAX_ROW_CHARACTERS:,} characters. Use --unit line."
                )
        yield first, "\n".join(parts)


def _rows(records: Iterable[Record], header: str, separator: str, column: str | None) -> Iterator[_Found]:
    if column is None:
        yield from ((number, raw, raw, {}) for number, raw, _ in records)
        return
    names = split_record(header, separator)
    if column not in names:
        raise Unreadable(f"its header has no column {excerpt(column)}. Give --text-field one of {excerpt(header)}.")
    index = names.index(column)
    for number, raw, width in records:
        if index >= width:
            raise Unreadable(f"the row at line {number:,} ends before {excerpt(column)}. Complete or remove it.")
        cells = split_record(raw, separator)
        yield number, cells[index], raw, dict(zip(names, cells, strict=False))


def _documents(path: Path, found: Iterable[_Found], *, one_line: bool = False) -> Iterator[Document]:
    with reading(path):
        for number, (line, text, raw, fields) in enumerate(found, 1):
            yield Document(str(path), number, line, text, raw, one_line, fields)
