"""The PII in files: the one search that `prober scan` reports, and the copies that `prober redact` makes by it."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from io import BufferedReader
from itertools import count, groupby
from pathlib import Path
from typing import Any, NamedTuple

from prober.errors import UsageError
from prober.files.columnar import COLUMNAR_SUFFIXES, metadata_of, schema_of, with_metadata
from prober.files.folders import (
    check_one_split,
    check_regular,
    corpus_files,
    files_at,
    is_saved_dataset,
    without_papers,
)
from prober.files.formats import DataFile
from prober.files.json_records import SUFFIXES
from prober.files.limits import Unreadable, listed, reading
from prober.files.packed import is_archive, packing, plain_suffix, stored_size
from prober.files.records import Record
from prober.files.values import Value, edited
from prober.files.writing import (
    OWNER_ONLY,
    check_name,
    copy_writer,
    new_file,
    new_folder,
    record_writer,
    renew_saved_dataset,
)
from prober.pii import PiiFinder, PiiMatch, Redactor
from prober.pii.records import Found, find_in_values, is_class_name, label_edits, under_headings
from prober.pii.streams import pieces

_PLAIN_KEY = re.compile(r"[\w -]+|\*+")
_OPENS_INDENTED = re.compile(r'[\s\ufeff]*\{\r?\n\s*"[^"\n]*":')
_Piece = tuple[Record | str, list[Value]]


_FILE_SUFFIXES = (*SUFFIXES, *COLUMNAR_SUFFIXES, ".csv", ".tsv", ".txt", ".md", ".zip", ".tar", ".xlsx")
_SAVED_PAPERS = ("state.json", "dataset_info.json")


class Finding(NamedTuple):
    line: int
    column: int
    field: str
    """Such as `messages[2].content.phone`. Empty in plain text."""
    match: PiiMatch


@dataclass
class Redaction:
    """Copies files, and gathers what the user should be told of them."""

    finder: PiiFinder
    encoding: str | None = None
    notes: list[str] = field(default_factory=list)
    guesses: dict[str, str] = field(default_factory=dict)
    """The encodings that were guessed, by file name."""

    def open(self, path: Path) -> DataFile:
        return open_to_search(path, self.encoding)

    def parts(self, file: DataFile) -> Iterator[Record | str]:
        """The file's, redacted, as they arrive."""
        if _is_plain(file):
            yield from Redactor(self.finder).stream(file.chunks())
        else:
            # Keys and classes that come one by one are not remembered, so each takes a number that no other had.
            numbers = count(1)
            for part, found in _search(file, self.finder):
                if isinstance(part, str):
                    yield edited(part, label_edits(part, found, numbers))
                else:
                    is_loose = part.raw.startswith('"') and any(
                        v.kind == "key" or is_class_name(v) for v, _ in found[:1]
                    )
                    yield part.edited(label_edits(part.raw, found, numbers if is_loose else count(1)))
        self._remark_on(file)

    def copy(self, path: Path, out: Path) -> None:
        """A folder or archive gives a folder, unless `out` is named as a file."""
        files = files_in(path)
        is_one = plain_suffix(out) in _FILE_SUFFIXES or plain_suffix(out) == plain_suffix(files[0]) != ""
        if len(files) == 1 and (is_one or not path.is_dir()):
            self.copy_file(self.open(files[0]), out)
            self._left_out(path, files)
        elif is_one:
            self._left_out(path, files := without_papers(files))
            self._join(path, [file for file in files if stored_size(file)], out)
        else:
            self._copy_folder(path, files, out)

    def copy_file(self, file: DataFile, out: Path) -> None:
        schema = self._schema([file.path]) if file.format == "columnar" else None
        with copy_writer(out, file, mode=OWNER_ONLY, schema=schema) as write:
            for part in self.parts(file):
                write(part)

    def _copy_folder(self, path: Path, files: Sequence[Path], out: Path) -> None:
        if out.resolve().is_relative_to(path.resolve()):
            raise UsageError(f"{out} is inside {path}. Choose a folder beside it.")
        folders = {parent for file in files for parent in file.parents if parent.is_relative_to(path)}
        papers = [each / name for each in folders if is_saved_dataset(each) for name in _SAVED_PAPERS]
        papers += filter(Path.is_file, (each / "dataset_dict.json" for each in folders))
        with new_folder(out) as draft:
            for file in (*files, *papers):
                (target := draft / file.relative_to(path)).parent.mkdir(parents=True, exist_ok=True)
                self.copy_file(self.open(file), target)
            for state in [each for each in draft.rglob("state.json") if is_saved_dataset(each.parent)]:
                renew_saved_dataset(state.parent)
        self._left_out(path, [*files, *papers])
        if named := sum(bool(self.finder.find(file.relative_to(path).with_suffix("").as_posix())) for file in files):
            self.notes.append(f"Files keep their names, and {named:,} of these hold PII. Rename them.")

    def _join(self, path: Path, files: Sequence[Path], out: Path) -> None:
        check_one_split(str(path), path, files)
        if all(_is_plain(self.open(file)) for file in files):
            check_name(out, "text")
            with new_file(out, mode=OWNER_ONLY) as target, packing(target, out) as stream:
                for file in files:
                    text = "\n"
                    for text in map(str, self.parts(self.open(file))):
                        stream.write(text.removeprefix("\ufeff").encode(errors="surrogateescape"))
                    stream.write(b"" if text.endswith("\n") else b"\n")
            return
        schema = self._schema(files) if all(self.open(each).format == "columnar" for each in files) else None
        with record_writer(out, path, files, mode=OWNER_ONLY, encoding=self.encoding, schema=schema) as write:
            for opened in (DataFile(file, self.encoding) for file in files):
                if opened.format == "csv" and self.finder.find("\n".join(opened.top.lines)):
                    raise UsageError(f"{opened.path} has PII above its rows. Give --out the name of a folder.")
                for record in opened.records():
                    found = find_in_values(record.values(), self.finder)
                    write(record.edited(label_edits(record.raw, found, count(1))))
                self._remark_on(opened)

    def _schema(self, files: Sequence[Path]) -> Any:
        """That of Parquet or Arrow files, with its metadata redacted."""
        with reading(files[0]):
            schema = schema_of(files)

        def redacted(text: Value) -> str:
            found = _find_in_metadata(text, schema.names, self.finder)
            return edited(text.text, label_edits(text.text, found, count(1)))

        return with_metadata(schema, redacted)

    def _remark_on(self, file: DataFile) -> None:
        if file.text.guess:
            self.guesses[str(file.path)] = file.text.guess
        if file.format == "columnar":
            schema = self._schema([file.path])
            if binary := [each.name for each in schema if "binary" in str(each.type)]:
                self.notes.append(f"In {listed(binary)}, bytes that are not text were copied and not searched.")
            if self.finder.find(schema.to_string(truncate_metadata=False, element_size_limit=10**8)):
                self.notes.append(f"The schema of {file.path.name} is kept, and its names or metadata hold PII.")

    def _left_out(self, path: Path, copied: Sequence[Path]) -> None:
        used = {each for file in copied for each in (file, *file.parents)}
        folders = (each for each in used if each.is_relative_to(path) and each.is_dir())
        if left := sorted(os.path.relpath(each, path) for one in folders for each in one.iterdir() if each not in used):
            self.notes.append(f"Left out: {listed(left)}.")


def files_to_search(path: Path) -> list[Path]:
    """All that a path holds: of a dataset, every split and its papers too."""
    corpus_files(path)
    with reading(path):
        files = files_at(path)
        for file in files:
            check_regular(file)
    return files


def files_in(path: Path) -> list[Path]:
    """One file may be empty, or a named pipe."""
    return files_to_search(path) if path.is_dir() or is_archive(path) else [path]


def open_to_search(source: Path | BufferedReader, encoding: str | None) -> DataFile:
    """Indented JSON has fields under any name, though it may hold no records."""
    file = DataFile(source, encoding, keep_bytes=True)
    if file.format == "text" and _OPENS_INDENTED.match(file.head):
        file.format = "json"
    return file


def not_looked_for(finder: PiiFinder) -> list[str]:
    """What a count of 0 says nothing about."""
    return [] if "name" in finder.kinds else ["name"]


def findings(file: DataFile, finder: PiiFinder) -> Iterator[list[Finding]]:
    """A batch at a time. In Parquet and Arrow, the line is the row, and the column the place in the value.

    Their metadata is row 0.
    """
    if _is_plain(file):
        yield from _locate(file.chunks(), finder)
        return
    cursor, holds_pii = _Cursor(), lru_cache(4096)(lambda key: bool(finder.find(key)))

    def field_of(value: Value, private: Collection[str] = ()) -> str:
        return _spelled("***" if key in private or holds_pii(str(key)) else key for key in value.path)

    if file.format == "columnar":
        with reading(file.path):
            schema = schema_of([file.path])
        for text in metadata_of(schema):
            if found := _find_in_metadata(text, schema.names, finder):
                yield [Finding(0, match.start + 1, field_of(value), match) for value, match in found]
    for part, found in _search(file, finder):
        raw, done, batch = part if isinstance(part, str) else part.raw, 0, []
        private = {value.text for value, _ in found if value.kind == "key"}
        for value, match in found:
            cursor.read(raw[done : (done := value.written_at(match.start))])
            place = (cursor.line, cursor.column)
            if isinstance(part, Record) and part.stored is not None:
                place = (part.line, match.start + 1)
            batch.append(Finding(*place, field_of(value, private), match))
        cursor.read(raw[done:])
        if batch:
            yield batch


def _is_plain(file: DataFile) -> bool:
    """Whether it is searched as a stream of text, and not as records."""
    if file.format == "workbook":
        raise Unreadable("it is a workbook. Save the sheet as CSV.").about(str(file.path))
    return file.format in ("text", "arff")


def _find_in_metadata(text: Value, columns: Collection[str], finder: PiiFinder) -> list[Found]:
    """But for the names of columns: those count in the rows, and a reader needs them to agree with the schema."""
    return [each for each in find_in_values(text.leaves(), finder) if each.value.text not in columns]


def _search(file: DataFile, finder: PiiFinder) -> Iterator[tuple[Record | str, list[Found]]]:
    """Every part of a file of records, with the PII in it. Titles and headings count as keys."""
    for part, leaves in _pieces(file.parts()) if file.format == "json" else map(_whole, file.parts()):
        # A small array comes whole, and each of its items is a record.
        is_array = file.format == "json" and bool(leaves) and isinstance((*leaves[0].path, "")[0], int)
        records = (list(each) for _, each in groupby(leaves, lambda value: value.path[:1])) if is_array else [leaves]
        yield part, [found for each in records if each for found in find_in_values(each, finder)]


def _locate(chunks: Iterable[str], finder: PiiFinder) -> Iterator[list[Finding]]:
    """The matches of a stream, a batch at a time. Lines and columns count from 1, and columns are characters."""
    cursor = _Cursor()
    for text, matches in pieces(chunks, finder):
        batch, done = [], 0
        for match in matches:
            cursor.read(text[done : match.start])
            batch.append(Finding(cursor.line, cursor.column, "", match))
            done = match.start
        cursor.read(text[done:])
        if batch:
            yield batch


class _Cursor:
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
        if path:
            leaves = under_headings((replace(leaf, path=(*path, *leaf.path)) for leaf in leaves), headings)
        yield part, leaves


def _spelled(path: Iterable[str | int]) -> str:
    steps = (
        f".{key}" if isinstance(key, str) and _PLAIN_KEY.fullmatch(key) else f"[{json.dumps(key)}]" for key in path
    )
    return "".join(steps).removeprefix(".")
