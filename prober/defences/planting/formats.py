"""Opening a corpus to plant in: which shape it has, and how it is written out again with the canaries."""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from random import Random

from prober.defences.planting.exchange import choose_shape
from prober.defences.planting.records import Planted, Records, Shape, Table, refuse_tokens
from prober.errors import UsageError, unknown_name
from prober.files.folders import corpus_files
from prober.files.formats import DataFile, Format
from prober.files.packed import plain_suffix
from prober.files.records import Record
from prober.files.shapes import turns_in
from prober.files.text import TextFile, whole_lines
from prober.files.writing import copy_writer, record_writer

Placed = Iterable[tuple[int, Planted]]
"""Each canary after so many lines of one file, or else records, in ascending order."""

_FORMATS: dict[str, Format] = {"text": "text", "jsonl": "jsonl", "chat": "jsonl", "csv": "csv"}
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_LINE_END = re.compile(r"\r\n?|\n")


@dataclass(frozen=True, kw_only=True)
class Choices:
    format: str | None
    text_field: str | None
    prompt_field: str | None
    column: str | None
    encoding: str | None


class TrainingSet:
    """A corpus whose records have all been checked."""

    def __init__(self, corpus: Path, choices: Choices, rng: Random) -> None:
        self._corpus, self._files, self._encoding = corpus, corpus_files(corpus), choices.encoding
        self._first = file = DataFile(self._files[0], choices.encoding, keep_bytes=True)
        found = _format(file, choices)
        if found in ("text", "csv") and (len(self._files) > 1 or file.format == "columnar"):
            raise UsageError(f"{corpus} is not one file of {found}. Join its files, or plant in one of them.")
        if found in ("text", "csv") or file.format not in ("json", "columnar"):
            file.format = _FORMATS[found]
        self.shape: Shape
        if found == "text":
            self.shape = Shape(sum(1 for _ in whole_lines(file.chunks())))
        elif found == "csv":
            column = choices.column or choices.text_field
            # A table with no header has its columns named by number.
            named = column if column and not column.isdecimal() else None
            table = DataFile(
                file.path, choices.encoding, text_field=named, option="--column", format="csv", keep_bytes=True
            )
            self.shape = Table(table, column, choices.prompt_field, rng)
        else:
            self.shape = _records(self._read(), choices, rng)

    def check_encodable(self, texts: Iterable[str]) -> None:
        """ASCII fits into any corpus. Other text would be garbled by a wrong guess at its encoding."""
        if not self._is_lines or (text := "".join(texts)).isascii():
            return
        _check_unicode(self._first)
        try:
            text.encode(self._first.text.encoding)
        except UnicodeEncodeError:
            raise UsageError(
                f"The canaries have letters that {self._first.text.encoding} lacks. "
                f"Save {self._first.path} as UTF-8, or change --template."
            ) from None

    @contextmanager
    def writer(self, out: Path, mode: int) -> Iterator[Callable[[Placed], None]]:
        if self._is_lines:
            with copy_writer(out, self._first, mode=mode) as copy:
                yield lambda placed: _each(copy, self._lines_with(placed))
        else:
            with record_writer(out, self._corpus, self._files, mode=mode, encoding=self._encoding) as write:
                yield lambda placed: _each(write, self._records_with(placed))

    @property
    def _is_lines(self) -> bool:
        """Then every byte of it is kept."""
        return len(self._files) == 1 and self._first.format not in ("json", "columnar")

    def _read(self) -> Iterator[Record]:
        for path in self._files:
            file = DataFile(path, self._encoding, format=self._first.format if self._is_lines else None)
            yield from file.records()
            _check_unicode(file)

    def _records_with(self, placed: Placed) -> Iterator[Record]:
        added = ((place, Record(raw=each.raw, fields=each.fields)) for place, each in placed)
        return (record for _, record in heapq.merge(added, enumerate(self._read()), key=lambda entry: entry[0]))

    def _lines_with(self, placed: Placed) -> Iterator[str]:
        head = self._first.head
        newline = next(iter(Counter(_LINE_END.findall(head)).most_common(1)), "\n")[0]
        lines = whole_lines(self._first.chunks())
        yield "\ufeff" * head.startswith("\ufeff")
        own = enumerate(chain([next(lines, "").removeprefix("\ufeff")], lines))
        added = ((place, each.raw + newline) for place, each in placed)
        yield from (line for _, line in heapq.merge(added, own, key=lambda entry: entry[0]))


def _each(write: Callable[..., object], parts: Iterable[Record | str]) -> None:
    for part in parts:
        write(part)


def _check_unicode(file: DataFile) -> None:
    lines = whole_lines(TextFile(file.path, "utf-8", keep_bytes=True)) if file.text.guess else ()
    for number, line in enumerate(lines, 1):
        if _STRAY_BYTE.search(line):
            raise UsageError(
                f"{file.path}: line {number:,} is not UTF-8. "
                "Name the file's encoding with --encoding, or save it as UTF-8."
            )


def _format(file: DataFile, choices: Choices) -> str:
    if choices.format is not None and choices.format not in _FORMATS:
        raise UsageError(unknown_name("format", choices.format, _FORMATS))
    if file.format == "workbook":
        raise UsageError(f"{file.path} is a workbook. Save the sheet as CSV.")
    if file.format != "columnar" and not file.head.strip("\ufeff \t\r\n"):
        raise UsageError(f"{file.path} is empty. Name the text that the model will be trained on.")
    if choices.format:
        found = choices.format
    elif file.likely_format in ("json", "jsonl", "columnar"):
        found = "jsonl"
    elif file.format == "arff" or plain_suffix(file.path) == ".xml":
        kind = "ARFF" if file.format == "arff" else "XML"
        raise UsageError(f"{file.path} is {kind}, which added lines would corrupt. Export it as text, JSONL or CSV.")
    else:
        found = "csv" if choices.column else file.likely_format
    for option, value, needed in (
        ("--text-field", choices.text_field, ("jsonl", "chat", "csv")),
        ("--prompt-field", choices.prompt_field, ("jsonl", "chat", "csv")),
        ("--column", choices.column, ("csv",)),
    ):
        if value is not None and found not in needed:
            raise UsageError(
                f"{option} is for {needed[0]}, and {file.path} is read as {found}. Drop it or set --format."
            )
    return found


def _records(read: Iterator[Record], choices: Choices, rng: Random) -> Records:
    if (first := next(read, None)) is None:
        raise UsageError("The corpus has no records. Name the data that the model will be trained on.")
    refuse_tokens(first)
    text_field = choices.text_field or ("text" if choices.format == "jsonl" and "text" in first.fields else None)
    shape = choose_shape(first.fields, first.file, text_field, choices.prompt_field)
    if choices.format == "chat" and not turns_in(first.fields[shape.trained]):
        raise UsageError(f"{first.file}: line {first.line} has no 'messages' or 'conversations'. Try --format jsonl.")
    return Records(chain([first], read), shape, rng)
