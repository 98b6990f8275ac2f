"""Telling whether a record repeats one that was kept. All records are added first, and then judged in order."""

import json
import sqlite3
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Literal
from unicodedata import normalize

import numpy as np

from prober.defences.dedup.examples import Example
from prober.defences.dedup.repeats import WindowTally
from prober.defences.dedup.report import NearCopy, Place
from prober.defences.dedup.tokens import Hashes, Mask, covered, digest, looked_up, run_hashes, token_hashes

Fate = Literal["kept", "exact", "near"]

_SHINGLE_TOKENS = 3
_PERMUTATIONS = 128
_SHINGLES_AT_ONCE = 4096
# In a shorter text one word can be the whole meaning, so none may differ.
_MIN_SHINGLES = 16
_MIN_CHARACTERS = 80
# Without a cap on buckets and on candidates, records that are somewhat alike take quadratic time.
_BUCKET_SIZE = _CANDIDATES = 8
_SAMPLE_RECORDS = 500
_LISTED_COPIES = 1000
# A text's anchors are its windows of least hash. Texts that are largely the same have some in common.
_ANCHORS = 3
_FAMILY_RECORDS, _PASSAGE_TOKENS = 3, 5

_TABLES = """
CREATE TABLE digests (digest BLOB PRIMARY KEY, number INTEGER) WITHOUT ROWID;
CREATE TABLE records (number INTEGER PRIMARY KEY, frame BLOB, trained BLOB, ends BLOB, tokens BLOB, place TEXT);
CREATE TABLE anchors (hash INTEGER PRIMARY KEY, records INTEGER);
CREATE TABLE bands (key INTEGER, number INTEGER, PRIMARY KEY (key, number)) WITHOUT ROWID;
"""


_WINDOW = 8
_MIN_RECORDS, _MIN_SHARE = 5, 0.05
_MOSTLY = 0.7
_END = np.zeros(1, np.uint64)


class _Templates:
    """Learnt from a `sample` of different records, each given as the tokens of its long texts.

    A template has a slot: a place where the records that share it go different ways. Copies of one document, each
    edited somewhere else, have none, and so are still alike however many there are.
    """

    def __init__(self, sample: Callable[[], Iterable[list[Hashes]]]) -> None:
        tally, records = WindowTally(), 0
        for records, texts in enumerate(sample(), 1):
            hashes = [each for tokens in texts for each in (_windows(tokens), _whole(tokens))]
            tally.add_windows(records, np.unique(np.concatenate(hashes)))
        least = max(_MIN_RECORDS, _MIN_SHARE * records)
        known, counts = tally.at_least(_MOSTLY * least)
        goes_on = np.zeros((2, len(counts)), bool)
        for tokens in (tokens for texts in sample() for tokens in texts) if len(counts) else ():
            at, is_known = looked_up(known, _windows(tokens))
            count = counts[at] * is_known
            for side, neighbour in enumerate((np.r_[count[0], count[:-1]], np.r_[count[1:], count[-1]])):
                goes_on[side, at[is_known & (neighbour >= _MOSTLY * count)]] = True
        self._common, self._borders_slot = known[counts >= least], ~(goes_on[0] & goes_on[1])[counts >= least]

    def shared(self, tokens: Hashes) -> Mask:
        """Which tokens of a long text belong to a template."""
        if looked_up(self._common, _whole(tokens))[1][0]:
            return np.ones(len(tokens), bool)
        at, is_common = looked_up(self._common, _windows(tokens))
        has_slot = self._borders_slot[at[is_common]].any()
        return covered(is_common, _WINDOW)[1:-1] if has_slot else np.zeros(len(tokens), bool)


class DuplicateIndex:
    def __init__(self, database: sqlite3.Connection, threshold: float, seed: int) -> None:
        from datasketch import MinHash  # slow to load

        database.executescript(_TABLES)
        self._database, self._threshold = database, threshold
        self._rows = _rows_per_band(threshold)
        self._blank = MinHash(num_perm=_PERMUTATIONS, seed=seed, hashfunc=int)
        self.near_copies: list[NearCopy] = []

    def add(self, number: int, example: Example, place: Place) -> bool:
        """Whether it is new, and no exact copy."""
        values = [normalize("NFC", text.value.strip()) for text in example.texts]
        # A record with no text may hold something else, and is always kept.
        key = digest(values, example.frame, example.stamps) if any(values) else digest(number)
        if not self._database.execute("INSERT OR IGNORE INTO digests VALUES (?, ?)", (key, number)).rowcount:
            return False
        short, long, trained = list[bytes | None](), list[Hashes](), list[bool]()
        for text in example.texts if self._threshold < 1 else ():
            tokens = token_hashes(text.value)
            is_long = len(text.value) >= _MIN_CHARACTERS and len(tokens) >= _MIN_SHINGLES
            short.append(None if is_long else tokens.tobytes())
            if is_long:
                long.append(tokens)
                trained.append(text.trained)
        ends = np.cumsum([0, *map(len, long)], dtype=np.int64).tobytes()
        packed = b"".join(tokens.astype(np.uint32).tobytes() for tokens in long)
        row = number, digest(example.frame, short), bytes(trained), ends, packed, json.dumps([place.file, place.line])
        self._database.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", row)
        self._database.executemany(
            "INSERT INTO anchors VALUES (?, 1) ON CONFLICT (hash) DO UPDATE SET records = records + 1",
            zip({anchor for tokens in long for anchor in _anchors(tokens)}),
        )
        return True

    def judge(self, number: int) -> Fate:
        """Against the records that were judged before it and kept."""
        if (record := self._load(number)) is None:
            return "exact"
        frame, trained, texts = record
        own = [self._own_shingles(tokens) for tokens in texts]
        # Many records may share a context, so candidates are sought by the trained text where there is enough of it.
        shingles = set[int]().union(*(each for each, is_trained in zip(own, trained, strict=True) if is_trained))
        if len(shingles) < _MIN_SHINGLES and len(shingles := shingles.union(*own)) < _MIN_SHINGLES:
            return "kept"
        keys = self._band_keys(frame, list(shingles))
        query = f"SELECT key, number FROM bands WHERE key IN ({','.join('?' * len(keys))})"
        found = self._database.execute(query, keys).fetchall()
        for candidate, _ in Counter(other for _, other in found).most_common(_CANDIDATES):
            other = self._load(candidate)
            if other and other[0] == frame and all(map(self._is_like, texts, own, other[2])):
                if len(self.near_copies) < _LISTED_COPIES:
                    self.near_copies.append(NearCopy(self._place(number), self._place(candidate)))
                return "near"
        sizes = Counter(key for key, _ in found)
        rows = ((key, number) for key in keys if sizes[key] < _BUCKET_SIZE)
        self._database.executemany("INSERT OR IGNORE INTO bands VALUES (?, ?)", rows)
        return "kept"

    def _place(self, number: int) -> Place:
        (place,) = self._database.execute("SELECT place FROM records WHERE number = ?", (number,)).fetchone()
        return Place(*json.loads(place))

    def _is_like(self, tokens: Hashes, own: set[int], kept: Hashes) -> bool:
        if np.array_equal(tokens, kept):
            return True
        if len(own) < _MIN_SHINGLES or _jaccard(own, self._own_shingles(kept)) < self._threshold:
            return False
        mine, theirs = _shingles(tokens), _shingles(kept)
        if _jaccard(set(mine.tolist()), set(theirs.tolist())) < self._threshold:
            return False
        # What several records share, each with a passage of its own, is a context or a template, however rare.
        is_new = ~covered(np.isin(mine, theirs), _SHINGLE_TOKENS)
        if b"\1" * _PASSAGE_TOKENS not in is_new.tobytes():
            return True
        query = "SELECT 1 FROM anchors WHERE hash = ? AND records >= ?"
        return not any(self._database.execute(query, (each, _FAMILY_RECORDS)).fetchone() for each in _anchors(tokens))

    def _own_shingles(self, tokens: Hashes) -> set[int]:
        own = tokens[~self._templates.shared(tokens)]
        return set(_shingles(own).tolist()) if len(own) >= _SHINGLE_TOKENS else set()

    @cached_property
    def _templates(self) -> _Templates:
        def sample() -> Iterator[list[Hashes]]:
            # The order of their digests is random, and the same in every run.
            for (number,) in self._database.execute(
                "SELECT number FROM digests CROSS JOIN records USING (number) WHERE length(trained) "
                "ORDER BY digest LIMIT ?",
                (_SAMPLE_RECORDS,),
            ).fetchall():
                if record := self._load(number):
                    yield record[2]

        return _Templates(sample)

    def _load(self, number: int) -> tuple[bytes, bytes, list[Hashes]] | None:
        """A key for all that must be equal, whether each long text is trained on, and the tokens of each."""
        if (row := self._database.execute("SELECT * FROM records WHERE number = ?", (number,)).fetchone()) is None:
            return None
        _, frame, trained, ends, packed, _ = row
        tokens = np.frombuffer(packed, np.uint32).astype(np.uint64)
        return frame, trained, [tokens[start:end] for start, end in pairwise(np.frombuffer(ends, np.int64))]

    def _band_keys(self, frame: bytes, shingles: list[int]) -> list[int]:
        sketch = self._blank.copy()
        for start in range(0, len(shingles), _SHINGLES_AT_ONCE):
            sketch.update_batch(shingles[start : start + _SHINGLES_AT_ONCE])
        bands = run_hashes(np.asarray(sketch.hashvalues, np.uint64), self._rows)[:: self._rows]
        keys: list[int] = (bands + np.uint64(zlib.crc32(frame))).view(np.int64).tolist()
        return keys


def _shingles(tokens: Hashes) -> Hashes:
    return run_hashes(tokens, _SHINGLE_TOKENS) >> np.uint64(32)


def _anchors(tokens: Hashes) -> list[int]:
    anchors: list[int] = np.partition(run_hashes(tokens, _WINDOW), _ANCHORS)[:_ANCHORS].view(np.int64).tolist()
    return anchors


def _jaccard(one: set[int], other: set[int]) -> float:
    return len(one & other) / len(one | other)


def _rows_per_band(threshold: float) -> int:
    """The longest bands that make candidates of nine in ten pairs at the threshold itself."""
    fitting = (rows for rows in range(1, 17) if (1 - threshold**rows) ** (_PERMUTATIONS // rows) <= 0.1)
    return max(fitting, default=1)


def _windows(tokens: Hashes) -> Hashes:
    """A text's ends are tokens too, so that a slot at an end is seen even if one record leaves it empty."""
    return run_hashes(np.concatenate([_END, tokens, _END]), _WINDOW)


def _whole(tokens: Hashes) -> Hashes:
    return np.array([len(tokens) << 32 | zlib.crc32(tokens.tobytes())], np.uint64)
