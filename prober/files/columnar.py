"""Tables that have no text of their own (DataFrames, Parquet, Arrow, workbooks), as CSV or as records."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prober.files import limits
from prober.files.limits import Unreadable, excerpt
from prober.files.packed import open_stored
from prober.files.values import DECODER, Value

if TYPE_CHECKING:
    from pandas import DataFrame

PARQUET_SUFFIXES = (".parquet", ".pq")
COLUMNAR_SUFFIXES = (*PARQUET_SUFFIXES, ".arrow", ".feather")
GUESSED_TEXT = "Its text form is a guess: it was written out as CSV, and a model may have seen other digits."

_JSON_TYPE = "arrow.json"
# Small pieces let other threads run.
_CELLS_PER_PIECE = 5_000
_NEEDS_EXTRA = "this format needs an extra. In a clone of Prober, run: pip install '.[formats]'"
_LAST_CELL = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')


def frame_text(frame: "DataFrame", *, header: bool = True) -> Iterator[str]:
    """A frame as CSV. Its index is a column only if it has a name."""
    step = max(1, _CELLS_PER_PIECE // max(1, frame.shape[1]))
    named_index = any(name is not None for name in frame.index.names)
    for start in range(0, max(1, len(frame)), step):
        piece = frame.iloc[start : start + step]
        if piece.columns.nlevels > 1:
            piece = piece.set_axis([" ".join(map(str, levels)) for levels in piece.columns], axis="columns")
        # With this line end, a cell that holds either of its characters is quoted.
        yield piece.to_csv(index=named_index, header=header and start == 0, lineterminator="\r\n")


def columnar_text(paths: Sequence[Path]) -> Iterator[str]:
    """The shards of one table as CSV."""
    schema_of(paths)
    for index, batch in enumerate(batch for path in paths for batch in _batches(path, 2048)):
        yield from frame_text(batch.to_pandas(integer_object_nulls=True), header=index == 0)


def columnar_rows(path: Path) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each row as it is stored, and with the fields of Arrow's JSON type decoded."""
    for batch in _batches(path, 128):
        has_json = _JSON_TYPE in str(list(batch.schema.types))
        for row in batch.to_pylist():
            yield row, recoded(row, batch.schema, _decoded) if has_json else row


def recoded(value: Any, kind: Any, recode: Callable[[Any], Any]) -> Any:
    """`value`, which is of the Arrow type or schema `kind`, with `recode` applied to each part of the JSON type."""
    if value is None:
        return None
    if getattr(kind, "extension_name", None) == _JSON_TYPE:
        return recode(value)
    if isinstance(value, dict) and hasattr(kind, "field"):
        return {each.name: recoded(value.get(each.name), each.type, recode) for each in kind}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [recoded(each, kind.value_type, recode) for each in value]
    return value


def _decoded(text: str) -> Any:
    try:
        return DECODER.decode(text)
    except (ValueError, RecursionError):
        return text


def schema_of(paths: Sequence[Path]) -> Any:
    """The first one's, if they all have the same columns."""
    schemas = []
    for path in paths:
        with _columnar(path, 1) as (schema, _):
            schemas.append(schema)
        if schema.names != schemas[0].names:
            raise Unreadable(f"the shard {path.name} has other columns than the first. Name each apart.")
    return schemas[0]


def metadata_of(schema: Any) -> Iterator[Value]:
    """The texts that a schema and its columns carry. Hugging Face keeps the names of classes there."""
    for holder in (schema, *schema):
        for key, text in (holder.metadata or {}).items():
            yield _metadata_value(key, text)


def with_metadata(schema: Any, change: Callable[[Value], str]) -> Any:
    """`schema` with each text of `metadata_of` changed."""

    def changed(holder: Any) -> Any:
        texts = {key: change(_metadata_value(key, text)) for key, text in (holder.metadata or {}).items()}
        encoded = {key: text.encode(errors="surrogateescape") for key, text in texts.items()}
        return holder.with_metadata(encoded) if encoded else holder

    for at, column in enumerate(schema):
        schema = schema.set(at, changed(column))
    return changed(schema)


def _metadata_value(key: bytes, text: bytes) -> Value:
    return Value(text.decode(errors="surrogateescape"), ("schema", key.decode(errors="replace")))


def _batches(path: Path, size: int) -> Iterator[Any]:
    unpacked = 0
    with _columnar(path, size) as (_, batches):
        for batch in batches:
            limits.check_unpacked_size(unpacked := unpacked + batch.nbytes)
            yield from (batch.slice(start, size) for start in range(0, len(batch), size))


@contextmanager
def _columnar(path: Path, size: int) -> Iterator[tuple[Any, Iterable[Any]]]:
    """The file's schema and its batches."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise Unreadable(_NEEDS_EXTRA) from None
    with open_stored(path) as raw:
        try:
            if raw.peek(6).startswith(b"ARROW1"):
                reader = pyarrow.ipc.open_file(raw)
                yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
            elif raw.peek(4).startswith(b"\xff\xff\xff\xff"):
                yield (reader := pyarrow.ipc.open_stream(raw)).schema, reader
            else:
                file = pyarrow.parquet.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
                groups = map(file.metadata.row_group, range(file.num_row_groups))
                limits.check_unpacked_size(sum(group.total_byte_size for group in groups))
                yield file.schema_arrow, file.iter_batches(batch_size=size, use_threads=False)
        except (pyarrow.ArrowException, OSError):
            raise Unreadable("it is not a whole Parquet or Arrow file. Copy or export it again.") from None


def sheet_text(path: Path, sheet: str | None, notes: list[str]) -> Iterator[str]:
    """One sheet of a workbook as CSV: the one named, or else the only one with values."""
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError:
        raise Unreadable(_NEEDS_EXTRA) from None
    try:
        _check_workbook_size(path)
        with open_stored(path) as file, CalamineWorkbook.from_filelike(file) as book:
            listed = ", ".join(map(excerpt, book.sheet_names))
            if sheet is not None and sheet not in book.sheet_names:
                raise Unreadable(f"it has no sheet {excerpt(sheet)}. Pass --sheet with one of: {listed}.")
            sheets = map(book.get_sheet_by_name, book.sheet_names if sheet is None else [sheet])
            filled = [found for found in sheets if found.start is not None]
    except (CalamineError, zipfile.BadZipFile, zlib.error):
        raise Unreadable("it is damaged, locked or not a workbook. Save it again as xlsx or CSV.") from None
    if len(filled) > 1:
        raise Unreadable(f"it has several sheets. Pass --sheet with one of: {listed}.")
    for found in filled:
        notes.append(f"Read the sheet {excerpt(found.name)}.")
        for row in found.iter_rows():
            text = io.StringIO()
            csv.writer(text).writerow(map(_cell_text, row))
            yield text.getvalue()


def _cell_text(value: object) -> str:
    # A workbook stores every number as a float, and shows whole ones without a point.
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _check_workbook_size(path: Path) -> None:
    with open_stored(path) as file, zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
        if sum(part.file_size for part in parts) > limits.MAX_WORKBOOK_BYTES:
            raise Unreadable(f"it unpacks to over {limits.MAX_WORKBOOK_BYTES:,} bytes. Save it as CSV.")
        for part in parts:
            with archive.open(part) as content:
                last = _LAST_CELL.search(content.read(4096))
            if last is None:
                continue
            columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(last[1])))
            if columns * int(last[2]) > limits.MAX_SHEET_CELLS:
                raise Unreadable(f"a sheet spans over {limits.MAX_SHEET_CELLS:,} cells. Save it as CSV.")
