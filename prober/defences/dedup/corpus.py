"""Two passes over a corpus: one learns what it holds, and one keeps the first of each group of like documents."""

import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from prober.defences.dedup.examples import example_of
from prober.defences.dedup.index import DuplicateIndex
from prober.defences.dedup.overlap import OverlapSearch, read_items
from prober.defences.dedup.repeats import Repeats
from prober.defences.dedup.report import DedupReport, Place
from prober.errors import UsageError
from prober.files.folders import corpus_files
from prober.files.formats import DataFile, Unit
from prober.files.records import Record
from prober.files.remote import local_copy
from prober.files.writing import OWNER_ONLY, Write, record_writer
from prober.pii import PiiFinder


def dedup(
    corpus: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    against: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
    question_field: str | None = None,
    threshold: float = 0.8,
    text_field: str | None = None,
    unit: Unit = "line",
    show_pii: bool = False,
    finder: PiiFinder | None = None,
    seed: int = 0,
    encoding: str | None = None,
) -> DedupReport:
    """Find the duplicates in a file or folder, and write the other documents to the new file `out`, if given.

    Each text of a near-duplicate shares at least `threshold` of its three-word runs with that of a kept document
    (Jaccard similarity), templates aside. At 1, only exact copies go. So does any document that holds an item of the
    benchmarks or held-out sets in `against`. `finder` decides what the report counts and masks as PII.
    A file's `encoding` is guessed unless it is Unicode or named. This blocks: from async code, call it in a thread.
    """
    if not 0 < threshold <= 1:
        raise UsageError(f"The threshold is {threshold:g}. Give a similarity above 0 and at most 1, such as 0.8.")
    sets = [against] if isinstance(against, str | os.PathLike) else list(against)
    if question_field is not None and not sets:
        raise UsageError("--question-field names a field of the files in --against. Add one, or use --text-field.")
    finder = finder or PiiFinder()
    with ExitStack() as stack:
        files, write = corpus_files(source := stack.enter_context(local_copy(corpus))), None
        paths = list(dict.fromkeys(stack.enter_context(local_copy(each)) for each in sets))
        if both := {file.resolve() for path in paths for file in corpus_files(path)} & {*map(Path.resolve, files)}:
            raise UsageError(f"{min(both)} is both in the corpus and in --against. Name the training files alone.")
        if out is not None:
            writer = record_writer(
                Path(out), source, files, mode=OWNER_ONLY, unit=unit, encoding=encoding, text_field=text_field
            )
            write = stack.enter_context(writer)

        def read() -> Iterator[Record]:
            for file in files:
                yield from DataFile(file, encoding, text_field=text_field, unit=unit).records()

        def items() -> Iterator[Record]:
            return (item for path in paths for item in read_items(path, question_field, encoding))

        database = stack.enter_context(_scratch_database())
        index, repeats = DuplicateIndex(database, threshold, seed % 2**32), Repeats(database, finder, show_pii=show_pii)
        search = OverlapSearch(database, items) if paths else None
        fates = _sift(corpus, read, write, index, repeats, search)
        return DedupReport(
            documents=fates.total(),
            kept=fates["kept"],
            exact_duplicates=fates["exact"],
            near_duplicates=fates["near"],
            threshold=threshold,
            out=None if out is None else os.fspath(out),
            passages=repeats.passages(read),
            pii=repeats.pii(),
            contaminated=fates["contaminated"],
            against=search.report(finder, show_pii=show_pii) if search else None,
            near_copies=tuple(index.near_copies),
        )


def _sift(
    corpus: object,
    read: Callable[[], Iterator[Record]],
    write: Write | None,
    index: DuplicateIndex,
    repeats: Repeats,
    search: OverlapSearch | None,
) -> Counter[str]:
    """How many documents met each fate."""
    total, fates = 0, Counter[str]()
    for number, document in enumerate(read()):
        is_new = index.add(number, example := example_of(document), Place(document.file, document.line))
        repeats.add(number, document)
        if search:
            search.add(number, document, example, is_new=is_new)
        total += 1
    if not total:
        raise UsageError(f"{corpus} holds no documents. Name a file or folder that holds the corpus.")
    if search:
        search.forget_generic()
    for number, document in enumerate(read()):
        fate = "contaminated" if search and search.is_contaminated(number) else index.judge(number)
        fates[fate] += 1
        repeats.add_again(number, document, kept=fate == "kept")
        if write and fate == "kept":
            write(document)
    if fates.total() != total:
        raise UsageError(f"{corpus} changed while it was read. Run again once it is complete.")
    return fates


@contextmanager
def _scratch_database() -> Iterator[sqlite3.Connection]:
    """SQLite keeps a nameless database private and unlinks it at once, so even a kill leaves nothing."""
    try:
        with closing(sqlite3.connect("")) as database:
            database.executescript("PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF; PRAGMA cache_size = -4000")
            yield database
    except sqlite3.OperationalError as error:
        raise UsageError(f"Cannot keep a temporary index: {error}. Set TMPDIR to a folder with more room.") from None
