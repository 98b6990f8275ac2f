"""Finding the tables that a user names, and reading each."""

import hashlib
import os
import stat
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from prober.errors import UsageError
from prober.subjects import formats, limits
from prober.subjects.limits import Unreadable
from prober.subjects.options import ReadOptions
from prober.subjects.reader import parse_table
from prober.subjects.table import Table
from prober_providers.local.text_file import TextFile

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["BENCHMARK_SUFFIXES", "ReadOptions", "TableSource", "find_tables", "fingerprint", "read_table"]

Given: TypeAlias = "str | Path | DataFrame"

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_SUFFIXES = (*_TEXT_SUFFIXES, *(f"{s}.gz" for s in _TEXT_SUFFIXES), *_PARQUET_SUFFIXES, *_WORKBOOK_SUFFIXES)
BENCHMARK_SUFFIXES = (*_SUFFIXES, *(f"{s}{end}" for s in (".jsonl", ".json") for end in ("", ".gz")))
_WRITTEN_BY_US = ReadOptions(header=True, separator=",", skip_rows=0)


@dataclass(frozen=True)
class TableSource:
    """A table that has been found and not yet read."""

    name: str
    """Tells it from the other subjects of an audit."""
    origin: "Path | DataFrame" = field(hash=False)
    found_in_folder: bool = False


def find_tables(
    tables: Sequence[Given] | Mapping[str, Given], suffixes: tuple[str, ...] = _SUFFIXES
) -> list[TableSource]:
    """The tables in some files, folders and DataFrames. A mapping's keys name them."""
    if isinstance(tables, Mapping):
        sources = [source for name, given in tables.items() for source in _find_named(name, given)]
    else:
        sources = _find_unnamed(tables, suffixes)
    for name, count in Counter(source.name for source in sources).items():
        if count > 1:
            raise UsageError(f"Two tables are called {name!r}. Give one of them another name.")
    return sources


def fingerprint(source: TableSource) -> str:
    """A hash that changes when the source does, and takes no parsing."""
    with _explained(source):
        if isinstance(source.origin, Path):
            _check_file(source.origin)
            with source.origin.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        digest = hashlib.sha256()
        for piece in formats.frame_text(source.origin):
            digest.update(piece.encode("utf-8", "surrogatepass"))
        return digest.hexdigest()


def read_table(source: TableSource, options: ReadOptions) -> Table:
    """Read a table, or raise a UsageError that names the cause and the fix."""
    origin = source.origin
    notes = [formats.GUESSED_TEXT]
    with _explained(source):
        if not isinstance(origin, Path):
            return parse_table(source.name, formats.frame_text(origin), _WRITTEN_BY_US, notes)
        _check_file(origin)
        name = _as_text(origin.name)
        if origin.suffix.lower() in _PARQUET_SUFFIXES:
            return parse_table(name, formats.parquet_text(origin), _WRITTEN_BY_US, notes)
        if origin.suffix.lower() in _WORKBOOK_SUFFIXES:
            text = formats.sheet_text(origin, options.sheet, notes)
            return parse_table(name, text, options.model_copy(update={"separator": ","}), notes)
        return _read_text_file(name, origin, options)


def _read_text_file(name: str, path: Path, options: ReadOptions) -> Table:
    file = TextFile(path, options.encoding, check_size=limits.check_unpacked_size)
    table = parse_table(name, file, options)
    if file.guess:
        note = f"It is not UTF-8, and was read as {file.guess}, a guess. If letters look wrong, pass --encoding."
    elif file.encoding != "utf-8" and not options.encoding:
        note = f"Read as {file.encoding}."
    else:
        return table
    return replace(table, notes=(note, *table.notes), guessed_encoding=file.guess)


@contextmanager
def _explained(source: TableSource) -> Iterator[None]:
    where = str(source.origin) if isinstance(source.origin, Path) else source.name
    try:
        yield
    except Unreadable as problem:
        raise problem.about(where) from None
    except OSError as error:
        raise _not_opened(error, where) from None


def _not_opened(error: OSError, where: str) -> UsageError:
    fix = "Make it readable" if isinstance(error, PermissionError) else "Check the path"
    return Unreadable(f"{str(error.strerror or error).lower()}. {fix}.").about(where)


def _check_file(path: Path) -> None:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise Unreadable("it is a pipe, a device or a folder. Save the table to a file, and name that.")
    if status.st_size > limits.MAX_FILE_BYTES:
        raise Unreadable(f"it is over the limit of {limits.MAX_FILE_BYTES:,} bytes. Split it.")


def _find_named(name: str, given: Given) -> list[TableSource]:
    if not isinstance(given, str | os.PathLike):
        return [TableSource(name, _checked_frame(given))]
    path = _as_path(given)
    return [
        TableSource(_as_text(f"{name}/{file.relative_to(path).as_posix()}") if found else name, file, found)
        for file, found in _files(path)
    ]


def _find_unnamed(tables: Sequence[Given], suffixes: tuple[str, ...]) -> list[TableSource]:
    found: dict[Path | int, TableSource] = {}
    frames = 0
    for given in tables:
        if not isinstance(given, str | os.PathLike):
            frames += 1
            found[frames] = TableSource(f"dataframe-{frames}", _checked_frame(given))
            continue
        for file, in_folder in _files(_as_path(given), suffixes):
            real = Path(os.path.realpath(file))
            if real not in found or not in_folder:
                found[real] = TableSource(file.name, file, in_folder)
    paths = {key: source.origin for key, source in found.items() if isinstance(source.origin, Path)}
    for (key, path), name in zip(paths.items(), _shortest_names(list(paths.values())), strict=True):
        found[key] = TableSource(name, path, found[key].found_in_folder)
    return list(found.values())


def _shortest_names(paths: Sequence[Path]) -> list[str]:
    parts = [Path(os.path.normpath(path.absolute())).parts for path in paths]
    endings = Counter(each[start:] for each in parts for start in range(len(each)))
    unique = (
        next((each[start:] for start in reversed(range(len(each))) if endings[each[start:]] == 1), each)
        for each in parts
    )
    return [_as_text(Path(*ending).as_posix()) for ending in unique]


def _files(path: Path, suffixes: tuple[str, ...] = _SUFFIXES) -> list[tuple[Path, bool]]:
    """The files at a path, each with whether it was found in a folder."""
    try:
        if not stat.S_ISDIR(path.stat().st_mode):
            return [(path, False)]
        files = [(file, True) for file in _walk(path) if file.name.lower().endswith(suffixes)]
    except OSError as error:
        raise _not_opened(error, str(error.filename or path)) from None
    if not files:
        raise UsageError(f"No tables in the folder {str(path)!r}. Add CSV, TSV, Parquet or xlsx files, or name a file.")
    return files


def _walk(folder: Path) -> Iterator[Path]:
    entries = sorted(folder.iterdir())
    if any(entry.name == "run.sqlite" for entry in entries):
        return
    for entry in entries:
        if entry.name.startswith((".", "~$")):
            continue
        if entry.is_dir():
            if not entry.is_symlink():  # a link may lead in a circle
                yield from _walk(entry)
        else:
            yield entry


def _as_path(given: "str | os.PathLike[str]") -> Path:
    if given == "":
        raise UsageError("A table's path is empty. Name a file or a folder.")
    return Path(os.path.expanduser(given))  # noqa: PTH111 - Path.expanduser raises on a name like "~$a.csv"


def _as_text(file_name: str) -> str:
    """A file name may hold bytes that are not text, and could not be stored."""
    return os.fsencode(file_name).decode("utf-8", "replace")


def _checked_frame(given: object) -> "DataFrame":
    from pandas import DataFrame

    if not isinstance(given, DataFrame):
        raise UsageError(f"A table is a path or a pandas DataFrame, not a {type(given).__name__}. Convert it.")
    return given
