"""What deduplication found."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class RepeatedPassage:
    """Text that stands `count` times in the input, first in `file` at `line`."""

    text: str
    count: int
    file: str
    line: int


@dataclass(frozen=True, slots=True)
class RepeatedPii:
    """A value that stands `count` times in the input and `count_kept` times in the documents that are kept."""

    kind: str
    text: str
    count: int
    count_kept: int
    file: str
    line: int


@dataclass(frozen=True, slots=True)
class DedupReport:
    """How many documents were read, kept and dropped, and what is most repeated, most frequent first."""

    documents: int
    kept: int
    exact_duplicates: int
    near_duplicates: int
    threshold: float
    out: str | None
    passages: tuple[RepeatedPassage, ...]
    pii: tuple[RepeatedPii, ...]
