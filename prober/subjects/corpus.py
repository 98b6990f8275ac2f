"""The text that a model was trained on, which is streamed and never held whole."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from prober.subjects.documents import Document, read_documents
from prober.subjects.files import corpus_files, digest_of
from prober.subjects.guesses import guesses_for
from prober.subjects.limits import Unreadable, check_unpacked_size
from prober_providers.local.packed import stored_size
from prober_providers.local.text_file import TextFile


@dataclass(frozen=True, kw_only=True)
class Corpus:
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
        return [file for path in (self.path, *self.more) if path for file in corpus_files(path)]

    def files(self) -> Iterator[tuple[Path, str | None]]:
        """Each file that is not empty, with its encoding if that was named."""
        for file in self.paths():
            if stored_size(file):
                yield file, None if self.encoding and self.beside_tables and _is_unicode(file) else self.encoding

    def documents(self) -> Iterator[Document]:
        """A new pass over the files."""
        for file, encoding in self.files():
            yield from read_documents(file, text_field=self.field_of(file, encoding), encoding=encoding)

    def field_of(self, file: Path, encoding: str | None) -> str | None:
        """The field that holds the text. None leaves that to the shape of the records."""
        return self.text_field

    def fingerprint(self) -> str:
        """A hash that changes when a file's name or content does, and takes no parsing."""
        digest = hashlib.sha256()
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
        found = guesses_for(corpus_files(self.path)).items()
        return {"/".join(Path(file).relative_to(self.path).parts): guess for file, guess in found}

    @property
    def guessed_encoding(self) -> str | None:
        """Set if some file is not Unicode and no encoding was named, so that letters beyond ASCII may be wrong."""
        return next(iter(self.guesses.values()), None)


def _is_unicode(path: Path) -> bool:
    file = TextFile(path, check_size=check_unpacked_size)
    try:
        return not any(file.guess for _ in file)
    except Unreadable:
        return False
