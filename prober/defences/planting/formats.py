"""Opening a corpus to plant in: which format and shape it has, and how it is written out again."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from random import Random

from prober.defences.files import new_file
from prober.defences.planting.lines import TextCorpus, survey
from prober.defences.planting.records import Records, choose_shape
from prober.defences.planting.shapes import PlainText, Planted, Shape
from prober.defences.planting.table_rows import Table, looks_like_a_table
from prober.defences.writing import check_name, document_writer
from prober.errors import UsageError, unknown_name
from prober.subjects.documents import Format, read_records
from prober.subjects.files import corpus_files, reading, shard_of
from prober.subjects.formats import is_columnar
from prober.subjects.json_records import JsonRecord, json_layout, parse_object
from prober.subjects.record_shapes import turns_in
from prober_providers.local.packed import packing

Write = Callable[[Iterable[tuple[int, Planted]]], None]
"""Copies the corpus with each canary at its place. Places come in ascending order."""

_FORMATS = ("text", "jsonl", "chat", "csv")


@dataclass(frozen=True, kw_only=True)
class Choices:
    format: str | None
    text_field: str | None
    prompt_field: str | None
    column: str | None
    encoding: str | None


@dataclass(frozen=True, kw_only=True)
class Bed:
    """A corpus that is ready for planting."""

    shape: Shape
    open_out: Callable[[Path, int], AbstractContextManager[Write]]
    """Takes the new file's path and mode."""
    text: TextCorpus | None = None
    """If it is one file of lines, whose bytes are kept."""


def open_bed(corpus: Path, choices: Choices, rng: Random) -> Bed:
    """This checks all of the corpus's records."""
    if choices.format is not None and choices.format not in _FORMATS:
        raise UsageError(unknown_name("format", choices.format, _FORMATS))
    files = corpus_files(corpus)
    with reading(files[0]):
        text = None if is_columnar(files[0]) else survey(files[0], choices.encoding)
    layout = json_layout(text.head, text.suffix) if text else "columnar"
    found = choices.format or (
        "jsonl" if layout or text is None else _detect(text, has_columns=choices.column is not None)
    )
    for option, value, needed in (
        ("--text-field", choices.text_field, ("jsonl", "chat", "csv")),
        ("--prompt-field", choices.prompt_field, ("jsonl", "chat", "csv")),
        ("--column", choices.column, ("csv",)),
    ):
        if value is not None and found not in needed:
            raise UsageError(f"{option} is for {needed[0]}, and {corpus} is read as {found}. Drop it or set --format.")
    if text and len(files) == 1 and (layout != "json" or found in ("text", "csv")):
        return _of_lines(text, found, choices, rng)
    if not layout or found in ("text", "csv"):
        raise UsageError(f"{corpus} is not one file of {found}. Join its files, or plant in one of them.")
    if len({shard and shard[0] for shard in map(shard_of, files)}) > 1:
        raise UsageError(f"{corpus} holds several splits, which would be mixed. Name one split's folder or file.")
    return _of_records(corpus, files, choices, rng)


def _detect(corpus: TextCorpus, *, has_columns: bool) -> str:
    if corpus.suffix == ".xml":
        raise UsageError(f"{corpus.path} is XML, which added lines would corrupt. Export it as text, JSONL or CSV.")
    if corpus.head.lstrip().startswith(('{"', '{ "')):
        return "jsonl"
    return "csv" if has_columns or corpus.suffix in (".csv", ".tsv") or looks_like_a_table(corpus.head) else "text"


def _of_lines(text: TextCorpus, found: str, choices: Choices, rng: Random) -> Bed:
    @contextmanager
    def open_out(out: Path, mode: int) -> Iterator[Write]:
        formats: dict[str, Format] = {"text": "text", "csv": "csv"}
        check_name(out, formats.get(found, "jsonl"))
        with new_file(out, mode=mode) as file, packing(file, out) as stream:
            yield lambda planted: text.write_with(((place, each.raw) for place, each in planted), stream)

    def places() -> Iterator[int]:
        return (above for above, line in enumerate(text.lines()) if line.strip())

    shape: Shape
    if found == "text":
        shape = PlainText(text.places)
    elif found == "csv":
        shape = Table(text, choices.column or choices.text_field, choices.prompt_field, rng)
    else:
        shape = _records(((str(text.path), record) for record in _json_lines(text)), choices, places, rng)
    return Bed(shape=shape, open_out=open_out, text=text)


def _json_lines(corpus: TextCorpus) -> Iterator[JsonRecord]:
    for number, line in enumerate(corpus.lines(strict=True), 1):
        if not line.strip():
            continue
        if (fields := parse_object(line)) is None:
            raise UsageError(
                f"{corpus.path}: line {number:,} is not a JSON object. Write one whole record on each line, "
                "or pass --format text if this is plain text."
            )
        yield JsonRecord(number, line, fields)


def _of_records(corpus: Path, files: Sequence[Path], choices: Choices, rng: Random) -> Bed:
    def read() -> Iterator[tuple[str, JsonRecord]]:
        return ((str(file), record) for file in files for record in read_records(file, choices.encoding))

    @contextmanager
    def open_out(out: Path, mode: int) -> Iterator[Write]:
        def write_with(planted: Iterable[tuple[int, Planted]]) -> None:
            own = ((place, record.raw, record.fields) for place, (_, record) in enumerate(read()))
            added = ((place, each.raw, each.fields) for place, each in planted)
            for _, raw, fields in heapq.merge(added, own, key=lambda entry: entry[0]):
                write(raw, fields)

        with document_writer(out, corpus, files, mode=mode, encoding=choices.encoding) as write:
            yield write_with

    return Bed(shape=_records(read(), choices, None, rng), open_out=open_out)


def _records(
    read: Iterator[tuple[str, JsonRecord]], choices: Choices, places: Callable[[], Iterator[int]] | None, rng: Random
) -> Records:
    if (first := next(read, None)) is None:
        raise UsageError("The corpus has no records. Name the data that the model will be trained on.")
    file, record = first
    text_field = choices.text_field or ("text" if choices.format == "jsonl" and "text" in record.fields else None)
    shape = choose_shape(record.fields, file, text_field, choices.prompt_field)
    if choices.format == "chat" and not turns_in(record.fields[shape.trained]):
        raise UsageError(f"{file}: line {record.line} has no 'messages' or 'conversations'. Try --format jsonl.")
    return Records(chain([first], read), shape, places, rng)
