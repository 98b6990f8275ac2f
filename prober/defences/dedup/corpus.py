"""One pass that keeps the first of each group of like documents."""

import gzip
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from prober.defences.dedup.report import DedupReport
from prober.defences.files import OWNER_ONLY, new_file
from prober.defences.pii import PiiFinder
from prober.errors import UsageError
from prober.subjects.documents import Document, Unit, corpus_files, open_corpus_file


def dedup(
    corpus: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    threshold: float = 0.8,
    text_field: str | None = None,
    unit: Unit = "line",
    show_pii: bool = False,
    finder: PiiFinder | None = None,
    seed: int = 0,
    encoding: str | None = None,
) -> DedupReport:
    """Find the duplicates in a file or folder, and write the other documents to the new file `out`, if given.

    A near-duplicate shares at least `threshold` of its three-word runs with a kept document (Jaccard similarity, as
    MinHash estimates it). At 1, only exact copies go. `finder` decides what the report counts and masks as PII.
    A file's `encoding` is guessed unless it is Unicode or named. This blocks: from async code, call it in a thread.
    """
    from prober.defences.dedup.index import DuplicateIndex
    from prober.defences.dedup.repeats import Repeats
    from prober.defences.dedup.tokens import token_hashes

    if not 0 < threshold <= 1:
        raise UsageError(f"The threshold is {threshold:g}. Give a similarity above 0 and at most 1, such as 0.8.")
    files = corpus_files(corpus)

    def read() -> Iterator[Document]:
        for file in files:
            yield from open_corpus_file(file, text_field=text_field, unit=unit, encoding=encoding).documents

    index, repeats = DuplicateIndex(threshold, seed % 2**32), Repeats(finder or PiiFinder(), show_pii=show_pii)
    fates: Counter[str] = Counter()
    with _survivors(out, files, unit, encoding) as write:
        for number, document in enumerate(read()):
            tokens = token_hashes(document.text)
            fate = index.admit(document.text, tokens)
            fates[fate] += 1
            repeats.add(number, document, tokens, kept=fate == "kept")
            if fate == "kept":
                write(document.raw)
        if not fates:
            raise UsageError(f"{corpus} holds no documents. Name a file or folder that holds the corpus.")
        return DedupReport(
            documents=fates.total(),
            kept=fates["kept"],
            exact_duplicates=fates["exact"],
            near_duplicates=fates["near"],
            threshold=threshold,
            out=None if out is None else os.fspath(out),
            passages=repeats.passages(read),
            pii=repeats.pii(),
        )


@contextmanager
def _survivors(
    out: str | os.PathLike[str] | None, files: list[Path], unit: Unit, encoding: str | None
) -> Iterator[Callable[[str], object]]:
    """A function that adds a document to `out`, in the format of `files`."""
    if out is None:
        yield lambda raw: None
        return
    opened = (open_corpus_file(file, encoding=encoding) for file in files if file.stat().st_size)
    layouts = {(file.format, file.header) for file in opened}
    if len(layouts) > 1:
        raise UsageError("The corpus's files differ in format or header, so no one file can hold them. Do each apart.")
    file_format, header = layouts.pop()
    end = "\n\n" if (file_format, unit) == ("text", "paragraph") else "\n"
    with ExitStack() as stack:
        target: BinaryIO | gzip.GzipFile = stack.enter_context(new_file(Path(out), mode=OWNER_ONLY))
        if Path(out).suffix.lower() == ".gz":
            target = stack.enter_context(gzip.GzipFile("", "wb", fileobj=target, mtime=0))
        if header is not None:
            target.write(f"{header}\n".encode())
        yield lambda raw: target.write(f"{raw}{end}".encode())
