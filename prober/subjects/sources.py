"""Finding the tables that a user names, and reading each."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from prober.errors import UsageError
from prober.files import columnar
from prober.files.folders import check_regular, check_size, digest_of, files_at, missing_shards, shard_of
from prober.files.formats import DataFile
from prober.files.json_records import SUFFIXES as JSON_SUFFIXES
from prober.files.json_records import json_layout
from prober.files.limits import Unreadable, excerpt, listed, reading
from prober.files.packed import WORKBOOK_SUFFIXES, plain_suffix
from prober.files.text import TextFile
from prober.subjects.reader import ReadOptions, arff_table, json_table, parse_table, read_rows
from prober.subjects.table import Table

if TYPE_CHECKING:
    from pandas import DataFrame


Given: TypeAlias = "str | Path | DataFrame"

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".psv", ".data", ".arff", *JSON_SUFFIXES)
_SUFFIXES = (*_TEXT_SUFFIXES, *columnar.COLUMNAR_SUFFIXES, *WORKBOOK_SUFFIXES)
_WRITTEN_BY_US = ReadOptions(header=True, separator=",", skip_rows=0)
_NAMES_SHOWN = 5


@dataclass(frozen=True)
class TableSource:
    """A table that has been found and not yet read."""

    name: str
    """Tells it from the other subjects of an audit."""
    origin: "Path | DataFrame" = field(hash=False)
    found_in_folder: bool = False
    more: tuple[Path, ...] = ()
    """The other shards, if `origin` is the first of some."""

    @property
    def files(self) -> list[Path]:
        return [self.origin, *self.more] if isinstance(self.origin, Path) else []

    @property
    def own_name(self) -> str:
        """Its file's or its split's, without any folder."""
        return _as_text(_called(self).name) if self.files else self.name


def find_tables(tables: Sequence[Given] | Mapping[str, Given], remarks: list[str] | None = None) -> list[TableSource]:
    """The tables in some files, folders and DataFrames. A mapping's keys name them.

    `remarks` is told of the files that were passed over, and of shards that are missing.
    """
    remarks = [] if remarks is None else remarks
    if isinstance(tables, Mapping):
        sources = [source for name, given in tables.items() for source in _find_named(name, given, remarks)]
    else:
        sources = _find_unnamed(tables, remarks)
    for name, count in Counter(source.name for source in sources).items():
        if count > 1:
            raise UsageError(f"Two tables are called {name!r}. Give one of them another name.")
    for source in sources:
        remarks += missing_shards(source.name, source.files, in_folder=source.found_in_folder)
    return sources


def fingerprint(source: TableSource) -> str:
    """A hash that changes when the source does, and takes no parsing."""
    if isinstance(source.origin, Path):
        digests = [digest_of(check_size(file)) for file in source.files]
        return hashlib.sha256(b"".join(digests)).hexdigest() if source.more else digests[0].hex()
    digest = hashlib.sha256()
    for piece in columnar.frame_text(source.origin):
        digest.update(piece.encode("utf-8", "surrogatepass"))
    return digest.hexdigest()


def read_table(source: TableSource, options: ReadOptions, *, whole: bool = False) -> Table:
    """Read a table, or raise a UsageError that names the cause and the fix. See `read_rows` for `whole`."""
    origin, name, notes = source.origin, source.own_name, [columnar.GUESSED_TEXT]
    with reading(origin if source.files else name):
        if not isinstance(origin, Path):
            return parse_table(name, columnar.frame_text(origin), _WRITTEN_BY_US, notes, whole=whole)
        file = DataFile(check_size(origin), options.encoding, text_field=options.sheet, option="--sheet")
        if file.format == "columnar":
            return parse_table(name, columnar.columnar_text(source.files), _WRITTEN_BY_US, notes, whole=whole)
        if file.format == "workbook":
            text = columnar.sheet_text(origin, options.sheet, notes)
            return parse_table(name, text, options.model_copy(update={"separator": ","}), notes, whole=whole)
        return _with_encoding(_read_text(source, file, options, whole), file.text, options)


def _read_text(source: TableSource, file: DataFile, options: ReadOptions, whole: bool) -> Table:
    if file.format == "arff":
        return read_rows(source.own_name, arff_table(file.chunks()), [], whole=whole)
    if file.format not in ("json", "jsonl"):
        return parse_table(source.own_name, file.chunks(), options, whole=whole)
    if file.array == "canaries" and "secret" in next(iter(file.records())).fields:
        raise Unreadable("it is a manifest, whose secrets a table's prompts would give away. Give it as --canaries.")
    notes = [] if file.array is None else [f"Read the list {excerpt(file.array)}."]
    shards = chain([file], (DataFile(shard, options.encoding, text_field=file.array) for shard in source.more))
    records = (record for shard in shards for record in shard.json_records())
    return read_rows(source.own_name, json_table(records, file.format, notes), notes, whole=whole)


def _with_encoding(table: Table, file: TextFile, options: ReadOptions) -> Table:
    if file.guess:
        note = f"It is not UTF-8, and was read as {file.guess}, a guess. If letters look wrong, pass --encoding."
    elif file.encoding != "utf-8" and not options.encoding:
        note = f"Read as {file.encoding}."
    else:
        return table
    return replace(table, notes=(note, *table.notes), guessed_encoding=file.guess)


def _find_named(name: str, given: Given, remarks: list[str]) -> list[TableSource]:
    if not isinstance(given, str | os.PathLike):
        return [TableSource(name, _checked_frame(given))]
    found, path = _joined(_files(_as_path(given), remarks)), _as_path(given).absolute()
    within = (os.path.relpath(_called(source).absolute(), path).replace(os.sep, "/") for source in found)
    return [
        replace(source, name=_as_text(f"{name}/{inner}") if source.found_in_folder and inner != "." else name)
        for source, inner in zip(found, within, strict=True)
    ]


def _find_unnamed(tables: Sequence[Given], remarks: list[str]) -> list[TableSource]:
    found: dict[Path | int, TableSource] = {}
    frames = 0
    for given in tables:
        if not isinstance(given, str | os.PathLike):
            frames += 1
            found[frames] = TableSource(f"dataframe-{frames}", _checked_frame(given))
            continue
        for source in _files(_as_path(given), remarks):
            real = Path(os.path.realpath(source.files[0]))
            if real not in found or not source.found_in_folder:
                found[real] = source
    sources = _joined(found.values())
    names = iter(shortest_names([_called(source) for source in sources if source.files]))
    return [replace(source, name=next(names)) if source.files else source for source in sources]


def _joined(sources: Iterable[TableSource]) -> list[TableSource]:
    """The shards of one split are one table."""
    groups: defaultdict[object, list[TableSource]] = defaultdict(list)
    for at, source in enumerate(sources):
        shard = shard_of(source.files[0]) if source.files else None
        groups[(shard[0], plain_suffix(source.files[0])) if shard else at].append(source)
    in_order = (sorted(group, key=lambda source: (len(source.name), source.name)) for group in groups.values())
    return [replace(first, more=tuple(each.files[0] for each in others)) for first, *others in in_order]


def _called(source: TableSource) -> Path:
    shard = shard_of(source.files[0])
    return shard[0] if shard and (source.more or source.found_in_folder) else source.files[0]


def shortest_names(paths: Sequence[Path]) -> list[str]:
    parts = [Path(os.path.normpath(path.absolute())).parts for path in paths]
    endings = Counter(each[start:] for each in parts for start in range(len(each)))
    unique = (
        next((each[start:] for start in reversed(range(len(each))) if endings[each[start:]] == 1), each)
        for each in parts
    )
    return [_as_text(Path(*ending).as_posix()) for ending in unique]


def _files(path: Path, remarks: list[str]) -> list[TableSource]:
    """An archive of one file stands for that file."""
    with reading(path):
        files = files_at(path)
        if len(files) == 1 and not path.is_dir():
            return [TableSource(files[0].name, files[0])]
    tables = list(filter(_may_be_a_table, files))
    others = [_as_text(file.relative_to(path).as_posix()) for file in sorted(set(files).difference(tables))]
    names = listed(others, _NAMES_SHOWN, str)
    if not tables:
        fix = f"Name one of its files to read it anyway: {names}" if others else "Name a file or folder that holds some"
        raise UsageError(f"No tables in the folder {str(path)!r}: no CSV, TSV, JSON, ARFF, Parquet or xlsx. {fix}.")
    if others:
        remarks.append(
            f"Passed over {len(others):,} of the {len(files):,} files in {_as_text(path.name or str(path))}, as no "
            f"known kind of table: {names}. Name a file to have it read anyway."
        )
    return [TableSource(file.name, file, found_in_folder=True) for file in tables]


def _may_be_a_table(file: Path) -> bool:
    """Most JSON in a folder is settings or metadata, so it takes a look inside."""
    if plain_suffix(file) != ".json":
        return plain_suffix(file) in _SUFFIXES
    try:
        check_regular(file)
        head = DataFile(file).head.lstrip("\ufeff \t\r\n")
        return json_layout(head, "") is not None and (head.startswith("[") or "\n" in head.strip())
    except (Unreadable, UsageError):
        return False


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
