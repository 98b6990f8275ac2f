"""Writing queries as JSON Lines, CSV or Parquet, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO, NamedTuple

import orjson

from prober.errors import UsageError
from prober.report.files import csv_text, replacing

_ROWS_IN_A_GROUP = 1000


class Row(NamedTuple):
    """New columns go last, for programs that read by position. Lists are JSON text, so each format is alike."""

    subject: str
    model: str
    probe: str
    prompt: str
    reply: str | None
    truth: str | None
    outcome: str
    hit: bool
    hits: int
    role: str
    earlier_turns: str | None
    reasoning: str | None
    continuations: str | None
    log_probs: str | None
    error: str | None
    tokens: str | None


COLUMNS = list(Row._fields)
Write = Callable[[Sequence[Row]], object]


@contextmanager
def query_writer(path: Path) -> Iterator[Write]:
    suffix = path.suffix.lower()
    if suffix not in (".jsonl", ".csv", ".parquet") or path.is_dir():
        raise UsageError(f"Cannot export to {path}. Name a file that ends in .jsonl, .csv or .parquet.")
    if suffix == ".parquet" and not find_spec("pyarrow"):
        raise UsageError("Parquet needs an extra. In a clone of Prober, run: pip install '.[formats]'")
    if path.exists() and not _is_an_export(path):
        raise UsageError(f"{path} exists, and is no earlier export. Choose another name, or remove it.")
    with replacing(path) as file:
        if suffix == ".parquet":
            yield from _parquet(file)
        elif suffix == ".csv":
            file.write(csv_text([COLUMNS]).encode())
            yield lambda rows: file.write(csv_text(rows).encode())
        else:
            yield lambda rows: file.writelines(orjson.dumps(row._asdict()) + b"\n" for row in rows)


def _is_an_export(path: Path) -> bool:
    import pandas as pd

    try:
        if path.suffix.lower() == ".parquet":
            from pyarrow.parquet import read_schema

            names = read_schema(path).names
        elif path.suffix.lower() == ".csv":
            names = pd.read_csv(path, nrows=0).columns
        else:
            names = pd.read_json(path, lines=True, nrows=1).columns
    except (OSError, ValueError):
        return False
    return list(names) == COLUMNS or not path.stat().st_size


def _parquet(file: BinaryIO) -> Iterator[Write]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    schema = pa.schema((name, {"hit": pa.bool_(), "hits": pa.int64()}.get(name, pa.string())) for name in COLUMNS)
    waiting: list[Row] = []

    def write(rows: Sequence[Row], least: int = _ROWS_IN_A_GROUP) -> None:
        waiting.extend(rows)
        if len(waiting) >= least:
            writer.write_table(pa.table(list(zip(*waiting, strict=True)), schema=schema))
            waiting.clear()

    with ParquetWriter(file, schema) as writer:
        yield write
        write([], least=1)
