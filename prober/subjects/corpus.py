"""The text that a model was trained on, which is streamed and never held whole."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from prober.errors import UsageError
from prober.subjects.documents import Document, corpus_files, read_documents


@dataclass(frozen=True, kw_only=True)
class Corpus:
    path: Path | None
    """None stands for an audit of text probes that was given no corpus."""
    text_field: str | None
    secrets: tuple[str, ...]
    """The manifest's canaries, which are counted apart from real PII."""

    def documents(self) -> Iterator[Document]:
        """A new pass over the files."""
        if self.path is not None:
            yield from read_documents(self.path, text_field=self.text_field)


def open_corpus(path: Path | None, *, text_field: str | None, secrets: Sequence[str]) -> Corpus:
    """Reads nothing yet."""
    return Corpus(path=path, text_field=text_field, secrets=tuple(secrets))


def corpus_fingerprint(path: Path | None) -> str:
    """A hash that changes when a file's name or content does, and takes no parsing."""
    digest = hashlib.sha256()
    if path is not None:
        for file in corpus_files(path):
            digest.update(ascii(file.relative_to(path).as_posix() if path.is_dir() else file.name).encode())
            try:
                with file.open("rb") as stream:
                    digest.update(hashlib.file_digest(stream, "sha256").digest())
            except OSError as error:
                raise UsageError(f"Cannot read {file}: {error.strerror}. Check the path and its permissions.") from None
    return digest.hexdigest()
