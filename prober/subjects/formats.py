"""Tables that have no text of their own (DataFrames, Parquet, workbooks), written out as CSV."""

import csv
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prober.subjects import limits
from prober.subjects.json_records import JsonRecord
from prober.subjects.limits import Unreadable, excerpt

if TYPE_CHECKING:
    from pandas import DataFrame

PARQUET_SUFFIXES = (".parquet", ".pq")
GUESSED_TEXT = "Its text form is a guess: it was written out as CSV, and a model may have seen other digits."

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


def parquet_text(path: Path) -> Iterator[str]:
    """A Parquet file as CSV."""
    for index, batch in enumerate(_batches(path, 2048)):
        yield from frame_text(batch.to_pandas(integer_object_nulls=True), header=index == 0)


def parquet_records(path: Path) -> Iterator[JsonRecord]:
    """A row's number stands for its line."""
    rows = (row for batch in _batches(path, 128) for row in batch.to_pylist())
    for number, fields in enumerate(rows, 1):
        yield JsonRecord(number, json.dumps(fields, ensure_ascii=False, default=str), fields)


def _batches(path: Path, size: int) -> Iterator[Any]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise Unreadable(_NEEDS_EXTRA) from None
    try:
        with path.open("rb") as raw:
            file = pyarrow.parquet.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if sum(group.total_byte_size for group in groups) > limits.MAX_FILE_BYTES:
                raise Unreadable(f"it unpacks to over the limit of {limits.MAX_FILE_BYTES:,} bytes. Split it.")
            yield from file.iter_batches(batch_size=size)
    except (pyarrow.ArrowException, OSError):
        raise Unreadable("it is not a whole Parquet file. Copy or export it again.") from None


def sheet_text(path: Path, sheet: str | None, notes: list[str]) -> Iterator[str]:
    """One sheet of a workbook as CSV: the one named, or else the only one with values."""
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError:
        raise Unreadable(_NEEDS_EXTRA) from None
    try:
        _check_workbook_size(path)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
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
    with zipfile.ZipFile(path) as archive:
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
