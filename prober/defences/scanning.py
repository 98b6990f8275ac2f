"""Where the PII of a file is: the one search that `prober scan` reports and `prober redact` acts on."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from io import BufferedReader
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from prober.files.columnar import metadata_of, schema_of
from prober.files.folders import check_regular, corpus_files, files_at
from prober.files.formats import DataFile
from prober.files.limits import Unreadable, reading
from prober.files.records import Record
from prober.files.values import Value
from prober.pii import PiiFinder, PiiMatch
from prober.pii.records import Found, find_in_values, under_headings
from prober.pii.scanning import Cursor, locate

_PLAIN_KEY = re.compile(r"[\w -]+|\*+")
_OPENS_INDENTED = re.compile(r'[\s\ufeff]*\{\r?\n\s*"[^"\n]*":')
_Piece = tuple[Record | str, list[Value]]


class Finding(NamedTuple):
    line: int
    column: int
    field: str
    """Such as `messages[2].content.phone`. Empty in plain text."""
    match: PiiMatch


def files_to_search(path: Path) -> list[Path]:
    """All that a path holds: of a dataset, every split and its papers too."""
    corpus_files(path)
    with reading(path):
        files = files_at(path)
        for file in files:
            check_regular(file)
    return files


def open_to_search(source: Path | BufferedReader, encoding: str | None) -> DataFile:
    """Indented JSON has fields under any name, though it may hold no records."""
    file = DataFile(source, encoding, keep_bytes=True)
    if file.format == "text" and _OPENS_INDENTED.match(file.head):
        file.format = "json"
    return file


def is_plain(file: DataFile) -> bool:
    """Whether it is searched as a stream of text, and not as records."""
    if file.format == "workbook":
        with reading(file.path):
            raise Unreadable("it is a workbook. Save the sheet as CSV.")
    return file.format in ("text", "arff")


def not_looked_for(finder: PiiFinder) -> list[str]:
    """What a count of 0 says nothing about."""
    return [] if "name" in finder.kinds else ["name"]


def findings(file: DataFile, finder: PiiFinder) -> Iterator[list[Finding]]:
    """A batch at a time. In Parquet and Arrow, the line is the row, and the column the place in the value.

    Their metadata is row 0.
    """
    if is_plain(file):
        for batch in locate(file.chunks(), finder):
            yield [Finding(line, column, "", match) for line, column, match in batch]
        return
    cursor, holds_pii = Cursor(), lru_cache(4096)(lambda key: bool(finder.find(key)))
    if file.format == "columnar":
        with reading(file.path):
            schema = schema_of([file.path])
        for text in metadata_of(schema):
            if found := find_in_metadata(text, schema.names, finder):
                paths = (("***" if holds_pii(str(key)) else key for key in each.value.path) for each in found)
                yield [
                    Finding(0, each.match.start + 1, _spelled(path), each.match)
                    for each, path in zip(found, paths, strict=True)
                ]
    for part, found in search(file, finder):
        raw, done, listed = part if isinstance(part, str) else part.raw, 0, []
        private = {value.text for value, _ in found if value.kind == "key"}
        for value, match in found:
            cursor.read(raw[done : (done := value.written_at(match.start))])
            path = ("***" if key in private or holds_pii(str(key)) else key for key in value.path)
            place = (cursor.line, cursor.column)
            if isinstance(part, Record) and part.stored is not None:
                place = (part.line, match.start + 1)
            listed.append(Finding(*place, _spelled(path), match))
        cursor.read(raw[done:])
        if listed:
            yield listed


def find_in_metadata(text: Value, columns: Collection[str], finder: PiiFinder) -> list[Found]:
    """But for the names of columns: those count in the rows, and a reader needs them to agree with the schema."""
    return [each for each in find_in_values(text.leaves(), finder) if each.value.text not in columns]


def search(file: DataFile, finder: PiiFinder) -> Iterator[tuple[Record | str, list[Found]]]:
    """Every part of a file of records, with the PII in it. Titles and headings count as keys."""
    for part, leaves in _pieces(file.parts()) if file.format == "json" else map(_whole, file.parts()):
        # A small array comes whole, and each of its items is a record.
        is_array = file.format == "json" and bool(leaves) and isinstance((*leaves[0].path, "")[0], int)
        records = (list(each) for _, each in groupby(leaves, lambda value: value.path[:1])) if is_array else [leaves]
        yield part, [found for each in records if each for found in find_in_values(each, finder)]


def _whole(part: Record | str) -> _Piece:
    if isinstance(part, Record):
        return part, list(part.values())
    return part, [Value(part, kind="key")] if any(map(str.isalnum, part)) else []


def _pieces(parts: Iterable[Record | str]) -> Iterator[_Piece]:
    """JSON that is too large to hold comes in pieces, and the marks between them say where each belongs."""
    path: list[str | int] = []
    expects_key, headings = False, dict[tuple[str | int, ...], str]()
    for part in parts:
        if isinstance(part, str):
            for mark in re.findall(r"[\[\]{},:]", part):
                if mark in "[{":
                    path.append(0 if mark == "[" else "")
                elif mark in "]}":
                    del path[-1:]
                elif mark == "," and path and isinstance(index := path[-1], int):
                    path[-1] = index + 1
                expects_key = mark in "{," and bool(path) and isinstance(path[-1], str)
            yield part, []
            continue
        leaves = list(part.values())
        if expects_key and len(leaves) == 1 and part.raw.endswith('"'):
            path[-1], leaves[0].kind = leaves[0].text, "key"
        elif re.fullmatch(r"-?[\d.eE+-]+", part.raw):
            leaves[0].kind = "number"
        yield (
            part,
            under_headings((replace(leaf, path=(*path, *leaf.path)) for leaf in leaves), headings) if path else leaves,
        )


def _spelled(path: Iterable[str | int]) -> str:
    steps = (
        f".{key}" if isinstance(key, str) and _PLAIN_KEY.fullmatch(key) else f"[{json.dumps(key)}]" for key in path
    )
    return "".join(steps).removeprefix(".")
