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
class Place:
    file: str
    line: int


@dataclass(frozen=True, slots=True)
class NearCopy:
    """A document that went as a near-duplicate, and the kept one that it is like."""

    dropped: Place
    kept: Place


@dataclass(frozen=True, slots=True)
class FoundItem:
    """The item in `file` at `line`, which `count` training records hold. `records` lists the first hundred."""

    file: str
    line: int
    id: str | None
    text: str | None
    """None unless PII may be shown."""
    count: int
    records: tuple[Place, ...]


@dataclass(frozen=True, slots=True)
class Overlap:
    """How many items were read, how many of them can show no leak, and those that the corpus holds."""

    items: int
    too_short: int
    too_common: int
    found: tuple[FoundItem, ...]
    short_items: tuple[Place, ...] = ()
    common_items: tuple[Place, ...] = ()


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
    contaminated: int = 0
    """The documents that hold an item. They are counted neither as kept nor as duplicates."""
    against: Overlap | None = None
    near_copies: tuple[NearCopy, ...] = ()
    """The first thousand near-duplicates."""
