"""A copy of a file or folder with a label in the place of each value of PII, and no other change."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from prober.defences.scanning import files_to_search, find_in_metadata, is_plain, open_to_search, search
from prober.errors import UsageError
from prober.files.columnar import COLUMNAR_SUFFIXES, schema_of, with_metadata
from prober.files.folders import check_one_split, is_saved_dataset, without_papers
from prober.files.formats import DataFile
from prober.files.json_records import SUFFIXES
from prober.files.limits import listed, reading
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
from prober.pii import PiiFinder, Redactor
from prober.pii.records import find_in_values, is_class_name, label_edits

_FILE_SUFFIXES = (*SUFFIXES, *COLUMNAR_SUFFIXES, ".csv", ".tsv", ".txt", ".md", ".zip", ".tar", ".xlsx")
_SAVED_PAPERS = ("state.json", "dataset_info.json")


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
        if is_plain(file):
            yield from Redactor(self.finder).stream(file.chunks())
        else:
            # Keys and classes that come one by one are not remembered, so each takes a number that no other had.
            numbers = count(1)
            for part, found in search(file, self.finder):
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
        if all(is_plain(self.open(file)) for file in files):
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
                    write(
                        record.edited(label_edits(record.raw, find_in_values(record.values(), self.finder), count(1)))
                    )
                self._remark_on(opened)

    def _schema(self, files: Sequence[Path]) -> Any:
        """That of Parquet or Arrow files, with its metadata redacted."""
        with reading(files[0]):
            schema = schema_of(files)

        def redacted(text: Value) -> str:
            found = find_in_metadata(text, schema.names, self.finder)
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


def files_in(path: Path) -> list[Path]:
    """One file may be empty, or a named pipe."""
    return files_to_search(path) if path.is_dir() or is_archive(path) else [path]
