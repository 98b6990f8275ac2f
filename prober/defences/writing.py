"""Writing a corpus's documents to a new file or folder, in the format that they came in."""

import json
import re
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from prober.defences.files import new_file, new_folder
from prober.errors import UsageError
from prober.subjects.documents import Format, Unit, open_corpus_file
from prober.subjects.files import is_saved_dataset
from prober.subjects.formats import PARQUET_SUFFIXES, schema_of
from prober.subjects.json_records import SUFFIXES
from prober_providers.local.packed import packing, plain_suffix, stored_size

Write = Callable[[str, Mapping[str, Any]], object]
"""Takes a document as it is written, and its fields."""

_OTHER_SUFFIXES = (*PARQUET_SUFFIXES, ".arrow", ".feather", ".xlsx", ".xls", ".zip", ".tar")
_BARRED: dict[Format, tuple[str, ...]] = {
    "text": _OTHER_SUFFIXES,
    "csv": (*_OTHER_SUFFIXES, *SUFFIXES),
    "jsonl": (*_OTHER_SUFFIXES, ".csv", ".tsv"),
    "json": (*_OTHER_SUFFIXES, ".csv", ".tsv", ".jsonl", ".ndjson"),
}
_NAMES: dict[Format, str] = {
    "text": "text (.txt)",
    "csv": "CSV (.csv)",
    "jsonl": "JSONL (.jsonl)",
    "json": "JSON (.json)",
}
_HELD_OUT_SPLITS = {"test", "validation", "valid", "val", "dev", "eval"}
_SAVED_DATA = "data-00000-of-00001.arrow"
_ROWS_AT_ONCE, _CHARACTERS_AT_ONCE = 2000, 16_000_000


def check_name(out: Path, format: Format) -> None:
    """A file whose name promises another format would fail, or be misread, only once training starts."""
    if plain_suffix(out) in _BARRED[format]:
        raise UsageError(f"The corpus is {_NAMES[format]}, and is written as that. Give {out.name} that suffix.")


@contextmanager
def document_writer(
    out: Path,
    corpus: Path,
    files: Sequence[Path],
    *,
    mode: int,
    unit: Unit = "line",
    encoding: str | None = None,
    text_field: str | None = None,
) -> Iterator[Write]:
    """`files` are those of `corpus`. `out` is written whole or not at all."""
    words = {word for file in files for word in re.findall("[a-z]+", str(file).removeprefix(str(corpus)).lower())}
    if len(files) > 1 and "train" in words and words & _HELD_OUT_SPLITS:
        raise UsageError(f"{corpus} holds several splits, which would be mixed. Name one split's folder or file.")
    opened = (open_corpus_file(file, text_field=text_field, encoding=encoding) for file in files if stored_size(file))
    layouts = {(file.format, file.header) for file in opened}
    if len(layouts) > 1:
        raise UsageError("The corpus's files differ in format or header, so no one file can hold them. Do each apart.")
    format, header = layouts.pop()
    if format != "columnar":
        check_name(out, format)
        with (
            new_file(out, mode=mode) as file,
            packing(file, out) as stream,
            _text(stream, format, header, unit) as write,
        ):
            yield write
    elif out.suffix.lower() in PARQUET_SUFFIXES:
        with new_file(out, mode=mode) as file, _columns(file, files, parquet=True) as write:
            yield write
    elif (
        not out.suffix and corpus.is_dir() and is_saved_dataset(split := files[0].parent) and split == files[-1].parent
    ):
        with _saved_dataset(out, corpus, split) as file, _columns(file, files, parquet=False) as write:
            yield write
    else:
        raise UsageError(f"The corpus is Parquet or Arrow, and is written as Parquet. End {out.name} in .parquet.")


@contextmanager
def _text(stream: BinaryIO, format: Format, header: str | None, unit: Unit) -> Iterator[Write]:
    before, between, after = ("[\n", ",\n", "\n]\n") if format == "json" else ("", "\n", "\n")
    if (format, unit) == ("text", "paragraph"):
        between = after = "\n\n"
    stream.write((before if header is None else f"{header}\n").encode())
    gap = ""

    def write(raw: str, fields: Mapping[str, Any]) -> None:
        nonlocal gap
        stream.write(f"{gap}{raw}".encode())
        gap = between

    yield write
    stream.write(after.encode())


@contextmanager
def _columns(file: BinaryIO, files: Sequence[Path], *, parquet: bool) -> Iterator[Write]:
    schema = schema_of(files)
    import pyarrow
    import pyarrow.parquet

    rows: list[Mapping[str, Any]] = []
    size = 0
    with (pyarrow.parquet.ParquetWriter if parquet else pyarrow.ipc.new_stream)(file, schema) as writer:

        def flush() -> None:
            nonlocal size
            try:
                writer.write_batch(pyarrow.RecordBatch.from_pylist(rows, schema))
            except (pyarrow.ArrowException, OverflowError) as error:
                cause = type(error).__name__
                raise UsageError(
                    f"A record does not fit the corpus's column types ({cause}). Save it as JSONL."
                ) from None
            rows.clear()
            size = 0

        def write(raw: str, fields: Mapping[str, Any]) -> None:
            nonlocal size
            rows.append(fields)
            if (size := size + len(raw)) > _CHARACTERS_AT_ONCE or len(rows) == _ROWS_AT_ONCE:
                flush()

        yield write
        if rows:
            flush()


@contextmanager
def _saved_dataset(out: Path, corpus: Path, split: Path) -> Iterator[BinaryIO]:
    """A copy of a folder that `save_to_disk` wrote, with new data for one split."""

    def old_data(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if name.endswith(".arrow") and Path(folder) == split]

    if out.resolve().is_relative_to(corpus.resolve()):
        raise UsageError(f"{out} is inside the corpus. Choose a folder beside it.")
    with new_folder(out) as draft:
        shutil.copytree(corpus, draft, ignore=old_data, dirs_exist_ok=True, copy_function=shutil.copyfile)
        own = draft / split.relative_to(corpus)
        # Under the old fingerprint, `map` would take its cached result for the old data.
        changes = {"_data_files": [{"filename": _SAVED_DATA}], "_fingerprint": secrets.token_hex(8)}
        (own / "state.json").write_text(json.dumps(json.loads((own / "state.json").read_bytes()) | changes, indent=2))
        with (own / _SAVED_DATA).open("wb") as file:
            yield file
