"""One pass that keeps the first of each group of like documents."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from prober.defences.dedup.report import DedupReport
from prober.errors import UsageError
from prober.files.folders import corpus_files
from prober.files.formats import DataFile, Unit
from prober.files.records import Record
from prober.files.remote import local_copy
from prober.files.writing import OWNER_ONLY, record_writer
from prober.pii import PiiFinder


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
    index, repeats = DuplicateIndex(threshold, seed % 2**32), Repeats(finder or PiiFinder(), show_pii=show_pii)
    fates: Counter[str] = Counter()
    with ExitStack() as stack:
        files, write = corpus_files(source := stack.enter_context(local_copy(corpus))), None
        if out is not None:
            writer = record_writer(
                Path(out), source, files, mode=OWNER_ONLY, unit=unit, encoding=encoding, text_field=text_field
            )
            write = stack.enter_context(writer)

        def read() -> Iterator[Record]:
            for file in files:
                yield from DataFile(file, encoding, text_field=text_field, unit=unit).records()

        for number, document in enumerate(read()):
            tokens = token_hashes(document.text)
            fate = index.admit(document.text, tokens)
            fates[fate] += 1
            repeats.add(number, document, tokens, kept=fate == "kept")
            if write and fate == "kept":
                write(document)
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
