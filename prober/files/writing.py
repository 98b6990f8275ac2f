"""Writing records to a new file or folder, in the format that they came in: whole or not at all, and over nothing."""

import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from prober.errors import UsageError
from prober.files.columnar import COLUMNAR_SUFFIXES, PARQUET_SUFFIXES, recoded, schema_of
from prober.files.folders import check_one_split, is_saved_dataset
from prober.files.formats import DataFile, Format, Unit
from prober.files.json_records import SUFFIXES
from prober.files.packed import open_stored, packing, plain_suffix, stored_size
from prober.files.records import Record
from prober.files.shapes import Fields
from prober.files.values import as_json

OWNER_ONLY = 0o600

Write = Callable[[Record], object]

_OTHER_SUFFIXES = (*COLUMNAR_SUFFIXES, ".xlsx", ".xls", ".zip", ".tar")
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
_SAVED_DATA = "data-00000-of-00001.arrow"
_ROWS_AT_ONCE, _CHARACTERS_AT_ONCE = 2000, 16_000_000


def check_name(out: Path, format: Format) -> None:
    """A file whose name promises another format would fail, or be misread, only once training starts."""
    format = format if format in _BARRED else "text"
    if plain_suffix(out) in _BARRED[format]:
        raise UsageError(f"The corpus is {_NAMES[format]}, and is written as that. Give {out.name} that suffix.")


@contextmanager
def copy_writer(
    out: Path, file: DataFile, *, mode: int, schema: Any = None
) -> Iterator[Callable[[Record | str], object]]:
    """Takes the `parts` of one file. What they keep of a text stays byte for byte, in the same encoding.

    `schema` takes the place of a Parquet or Arrow file's own.
    """
    is_named_alike = plain_suffix(out) == plain_suffix(file.path)
    if file.format == "columnar":
        with open_stored(file.path) as stored:
            start = stored.read(6)
        is_parquet = out.suffix.lower() in PARQUET_SUFFIXES or start.startswith(b"PAR1")
        if not (is_named_alike or out.suffix.lower() in PARQUET_SUFFIXES):
            raise UsageError(f"{file.path.name} is Parquet or Arrow. End {out.name} in .parquet, or as that file ends.")
        columns = partial(_columns, parquet=is_parquet, with_footer=start == b"ARROW1")
        with new_file(out, mode=mode) as target, columns(target, schema or schema_of([file.path])) as write:
            yield lambda part: isinstance(part, Record) and write(part)
        return
    if not is_named_alike:
        check_name(out, file.format)
    with new_file(out, mode=mode) as target, packing(target, out) as stream:
        yield lambda part: stream.write(file.text.encode(part if isinstance(part, str) else part.raw))


@contextmanager
def record_writer(
    out: Path,
    corpus: Path,
    files: Sequence[Path],
    *,
    mode: int,
    unit: Unit = "line",
    encoding: str | None = None,
    text_field: str | None = None,
    schema: Any = None,
) -> Iterator[Write]:
    """Takes the `records` of the `files` of `corpus`, and writes them as one file. Text is written in UTF-8."""
    check_one_split(str(corpus), corpus, files)
    opened = (DataFile(file, encoding, text_field=text_field) for file in files if stored_size(file))
    layouts = {(file.format, "\n".join(file.top.lines) if file.format == "csv" else "") for file in opened}
    if len(layouts) > 1:
        raise UsageError("The corpus's files differ in format or header, so no one file can hold them. Do each apart.")
    format, header = layouts.pop()
    if format == "columnar":
        schema = schema or schema_of(files)
    if format != "columnar":
        check_name(out, format)
        with (
            new_file(out, mode=mode) as file,
            packing(file, out) as stream,
            _text(stream, format, header, unit) as write,
        ):
            yield write
    elif out.suffix.lower() in PARQUET_SUFFIXES:
        with new_file(out, mode=mode) as file, _columns(file, schema, parquet=True) as write:
            yield write
    elif (
        not out.suffix and corpus.is_dir() and is_saved_dataset(split := files[0].parent) and split == files[-1].parent
    ):
        with _saved_dataset(out, corpus, split) as file, _columns(file, schema, parquet=False) as write:
            yield write
    else:
        raise UsageError(f"The corpus is Parquet or Arrow, and is written as Parquet. End {out.name} in .parquet.")


@contextmanager
def _text(stream: BinaryIO, format: Format, header: str, unit: Unit) -> Iterator[Write]:
    before, between, after = ("[\n", ",\n", "\n]\n") if format == "json" else ("", "\n", "\n")
    if (format, unit) == ("text", "paragraph"):
        between = after = "\n\n"
    stream.write((f"{header}\n" if header else before).encode())
    gap = ""

    def write(record: Record) -> None:
        nonlocal gap
        stream.write(f"{gap}{record.raw}".encode())
        gap = between

    yield write
    stream.write(after.encode())


@contextmanager
def _columns(file: BinaryIO, schema: Any, *, parquet: bool, with_footer: bool = False) -> Iterator[Write]:
    import pyarrow
    import pyarrow.parquet

    rows: list[Fields] = []
    size, plain = 0, pyarrow.schema(map(_plain_field, schema))
    row_type = pyarrow.field("", pyarrow.struct(plain))
    arrow = pyarrow.ipc.new_file if with_footer else pyarrow.ipc.new_stream
    with (pyarrow.parquet.ParquetWriter if parquet else arrow)(file, schema) as writer:

        def flush() -> None:
            nonlocal size
            try:
                writer.write_batch(pyarrow.RecordBatch.from_pylist(rows, plain).cast(schema))
            except (pyarrow.ArrowException, OverflowError) as error:
                cause = type(error).__name__
                raise UsageError(
                    f"A record does not fit the corpus's column types ({cause}). Save it as JSONL."
                ) from None
            rows.clear()
            size = 0

        def write(record: Record) -> None:
            nonlocal size
            rows.append(record.stored or recoded(_completed(record.fields, row_type), schema, as_json))
            if (size := size + len(record.raw)) > _CHARACTERS_AT_ONCE or len(rows) == _ROWS_AT_ONCE:
                flush()

        yield write
        if rows:
            flush()


def _completed(value: Any, field: Any) -> Any:
    """A new value, with zeros and empty texts where its field allows no null, or only lists of one length."""
    from pyarrow import types

    kind = getattr(field.type, "storage_type", field.type)
    if types.is_fixed_size_list(kind) and not value:
        return [_completed(None, kind.value_field.with_nullable(False))] * kind.list_size
    if value is None and field.nullable:
        return None
    if types.is_struct(kind):
        return {each.name: _completed((value or {}).get(each.name), each) for each in kind}
    if hasattr(kind, "value_field") or types.is_map(kind):
        return [each if types.is_map(kind) else _completed(each, kind.value_field) for each in value or ()]
    if value is not None:
        return value
    if types.is_fixed_size_binary(kind):
        return bytes(kind.byte_width)
    return False if types.is_boolean(kind) else 0 if types.is_primitive(kind) or types.is_decimal(kind) else ""


def _plain_field(field: Any) -> Any:
    """pyarrow builds no extension type inside another from Python's values, but it casts to one."""
    import pyarrow

    kind = getattr(field.type, "storage_type", field.type)
    if pyarrow.types.is_struct(kind):
        kind = pyarrow.struct(map(_plain_field, kind))
    elif pyarrow.types.is_list(kind) or pyarrow.types.is_large_list(kind):
        kind = (pyarrow.list_ if pyarrow.types.is_list(kind) else pyarrow.large_list)(_plain_field(kind.value_field))
    return field.with_type(kind)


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
        renew_saved_dataset(own, _data_files=[{"filename": _SAVED_DATA}])
        with (own / _SAVED_DATA).open("wb") as file:
            yield file


def renew_saved_dataset(copy: Path, **changes: object) -> None:
    """Under the old fingerprint, `map` would take its cached result for the old data."""
    state = json.loads((copy / "state.json").read_bytes()) | changes | {"_fingerprint": secrets.token_hex(8)}
    (copy / "state.json").write_text(json.dumps(state, indent=2))
    for cache in copy.glob("cache-*.arrow"):
        cache.unlink()


@contextmanager
def new_file(path: Path, *, mode: int) -> Iterator[BinaryIO]:
    """A file that takes the name `path` only when the block ends well."""
    if os.path.lexists(path):
        raise _taken(path)
    draft = path.parent / f".prober-{secrets.token_hex(8)}.part"
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        # Claims the name first, since a rename would replace a file that appeared in the meantime.
        path.touch(mode, exist_ok=False)
        draft.replace(path)
    except FileExistsError:
        raise _taken(path) from None
    except OSError as error:
        raise _not_written(path, error) from None
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder, open to its owner alone, that takes the name `path` only when the block ends well."""
    if os.path.lexists(path):
        raise _taken(path)
    draft = path.parent / f".prober-{secrets.token_hex(8)}.part"
    try:
        draft.mkdir(0o700)
        yield draft
        draft.chmod(0o700)
        draft.rename(path)
    except OSError as error:
        raise _not_written(path, error) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _not_written(path: Path, error: OSError) -> UsageError:
    return UsageError(f"Cannot write {path}: {error.strerror or error}. Choose an existing, writable folder with room.")


def _taken(path: Path) -> UsageError:
    return UsageError(f"{path} already exists and will not be overwritten. Choose another name, or move it.")
