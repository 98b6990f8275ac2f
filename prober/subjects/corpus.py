"""The text that a model was trained on, which is streamed and never held whole."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

from prober.files.folders import check_size, corpus_files, digest_of, without_papers
from prober.files.formats import DataFile
from prober.files.limits import Unreadable, listed
from prober.files.packed import stored_size
from prober.files.records import Record
from prober.files.shapes import text_fields, text_paths
from prober.files.text import TextFile, guesses_for
from prober.results import SubjectKind

_SAMPLE_RECORDS = 1000
_NAMES_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class Corpus:
    kind: ClassVar[SubjectKind] = "corpus"
    path: Path | None
    """None stands for an audit of text probes that was given no corpus."""
    more: tuple[Path, ...] = ()
    """The other shards, if `path` is the first of some."""
    text_field: str | None = None
    secrets: tuple[str, ...] = ()
    """The manifest's canaries, which are counted apart from real PII."""
    encoding: str | None = None
    beside_tables: bool = False
    """Then `encoding` may be meant for the tables alone, and is not forced on a file that is Unicode."""
    held_out: "Corpus | None" = None
    memo: dict[Any, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
    """Where probes keep what they have worked out about it."""

    def paths(self) -> list[Path]:
        return [file for path in (self.path, *self.more) if path for file in without_papers(corpus_files(path))]

    def files(self) -> Iterator[tuple[Path, str | None]]:
        """Each file that is not empty, with its encoding if that was named."""
        for file in self.paths():
            if stored_size(file):
                yield file, None if self.encoding and self.beside_tables and _is_unicode(file) else self.encoding

    def documents(self) -> Iterator[Record]:
        """A new pass over the files."""
        for file, encoding in self.files():
            yield from self.open(file, encoding).records()

    def open(self, file: Path, encoding: str | None) -> DataFile:
        return DataFile(file, encoding, text_field=self.text_field)

    def notes(self) -> list[str]:
        """Which files were read, and which part of them. Raises a UsageError if that part is not the text."""
        files = dict(self.files())
        notes = list(dict.fromkeys(self.how_read(*each) for each in files.items()))
        if self.path and not self.more and self.path not in files:
            names = [file.relative_to(self.path).as_posix() for file in files]
            notes.insert(0, f"Read {listed(names, _NAMES_SHOWN)}.")
        return [*notes, *(f"Held-out set: {note}" for note in (self.held_out.notes() if self.held_out else ()))]

    def how_read(self, file: Path, encoding: str | None) -> str:
        opened = self.open(file, encoding)
        if opened.format in ("text", "arff"):
            return "Read as plain text."
        if opened.format == "csv" and opened.text_field is None:
            return "Read each row whole, as it is written."
        # A blank record is no sign of a wrong field. One with text in other fields alone is.
        sample = list(islice((each for each in opened.records() if any(text_paths(each.fields))), _SAMPLE_RECORDS))
        used = list(dict.fromkeys(name for each in sample for name in text_fields(each.fields, opened.text_field)))
        empty = [each for each in sample if not each.text.strip()]
        others = {path: None for each in empty for path, text in text_paths(each.fields) if " " in text}
        is_doubtful = opened.text_field is None and others and len(empty) > len(sample) / 2
        if is_doubtful or (empty and len(empty) == len(sample) and not any(each.text for each in opened.records())):
            raise Unreadable(
                f"{len(empty):,} of {len(sample):,} records have no text in {opened.place_of(used)}. "
                f"Name the field with --text-field. Those with text are: {listed(others)}."
            ).about(str(file))
        return f"Read the text from {opened.place_of(used)}." if used else "Found no record with text."

    def check_sizes(self) -> None:
        for corpus in filter(None, (self, self.held_out)):
            for file in corpus.paths():
                check_size(file)

    def fingerprint(self) -> str:
        """A hash that changes when a file's name or content does, and takes no parsing."""
        digest = hashlib.sha256()
        self.check_sizes()
        for corpus in filter(None, (self, self.held_out)):
            for file in corpus.paths():
                inside = corpus.path and file != corpus.path and file.is_relative_to(corpus.path)
                digest.update(ascii(file.relative_to(corpus.path or "").as_posix() if inside else file.name).encode())
                digest.update(digest_of(file))
        return digest.hexdigest()

    @cached_property
    def guesses(self) -> dict[str, str]:
        """The guessed encodings, by the file's path within the folder, or by "" if the corpus is one file."""
        if self.path is None or self.encoding:
            return {}
        found = guesses_for(without_papers(corpus_files(self.path))).items()
        return {"/".join(Path(file).relative_to(self.path).parts): guess for file, guess in found}

    @property
    def guessed_encoding(self) -> str | None:
        """Set if some file is not Unicode and no encoding was named, so that letters beyond ASCII may be wrong."""
        return next(iter(self.guesses.values()), None)


def _is_unicode(path: Path) -> bool:
    file = TextFile(path)
    try:
        return not any(file.guess for _ in file)
    except Unreadable:
        return False
