"""Which training records hold an item of a benchmark or held-out set. All are added before any is judged."""

import json
import math
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prober.defences.dedup.examples import Example, beside_question
from prober.defences.dedup.report import FoundItem, Overlap, Place
from prober.defences.dedup.tokens import Hashes, Mask, covered, run_hashes, word_hashes, words_in
from prober.errors import UsageError
from prober.files.formats import DataFile
from prober.files.records import Record
from prober.files.shapes import shape_of, texts_in
from prober.pii import PiiFinder
from prober.subjects.benchmark import Benchmark

_GENERIC_RECORDS, _GENERIC_SHARE = 10, 0.01
_LISTED_PLACES = 100

_TABLES = """
CREATE TABLE matches (number INTEGER, item INTEGER, start INTEGER, is_sure INTEGER, is_new INTEGER, place TEXT,
    PRIMARY KEY (number, item)) WITHOUT ROWID;
CREATE INDEX by_item ON matches (item, number);
"""


_WINDOW = 5
_MIN_WORDS = 8
_BOILERPLATE_COPIES = 3
"""A window that the items have so often is boilerplate. An item's own words are those in no such window."""
_LARGELY, _MIN_MATCHED, _PASSAGE_WORDS = 0.7, 12, 50
_DISTINCTIVE_WORDS = 16
_BETWEEN_PARTS = 100
"""The words that a template may put between the parts of an item."""
_POINTS_ELSEWHERE = re.compile(r"(?i)\b(?:following|these|below|above|statements?|options?|passage)\b")

Numbers = NDArray[np.int64]


class Match(NamedTuple):
    item: int
    start: int
    """The word of the item at which it starts."""
    is_sure: bool
    """Otherwise it may be a stock phrase, or a notice inside a long document."""


class _Target(NamedTuple):
    item: int
    own: Mask
    own_words: int
    parts: list[bytes]


class _Wanted(NamedTuple):
    item: int
    parts: list[Hashes]
    least_own: int = 0


class OverlapSearch:
    def __init__(self, database: sqlite3.Connection, read_items: Callable[[], Iterator[Record]]) -> None:
        database.executescript(_TABLES)
        self._database, self._read_items = database, read_items
        self._index = _ItemIndex(read_items())
        self._different, self._generic = 0, set[int]()

    def add(self, number: int, record: Record, example: Example, *, is_new: bool) -> None:
        self._different += is_new
        texts = [text.value for text in example.texts]
        given, choices = ([], []) if record.text_field else beside_question(record)
        matches = self._index.held_by("\n".join([*(text for text in given + choices if text not in texts), *texts]))
        self._database.executemany(
            "INSERT INTO matches VALUES (?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (number, item) DO UPDATE SET is_sure = max(is_sure, excluded.is_sure)",
            ((number, *match, is_new, json.dumps([record.file, record.line])) for match in matches),
        )

    def forget_generic(self) -> None:
        """A doubtful match that many different records have is a stock phrase, and no leak."""
        before = self._items_found()
        self._database.execute(
            "DELETE FROM matches WHERE NOT is_sure AND (item, start) IN "
            "(SELECT item, start FROM matches WHERE NOT is_sure GROUP BY item, start HAVING sum(is_new) > ?)",
            (max(_GENERIC_RECORDS, _GENERIC_SHARE * self._different),),
        )
        self._generic = before.keys() - self._items_found().keys()

    def is_contaminated(self, number: int) -> bool:
        return bool(self._database.execute("SELECT 1 FROM matches WHERE number = ?", (number,)).fetchone())

    def report(self, finder: PiiFinder, *, show_pii: bool) -> Overlap:
        counts, found, generic = self._items_found(), [], []
        for number, item in enumerate(self._read_items() if counts or self._generic else ()):
            if number in self._generic:
                generic.append(Place(item.file, item.line))
            if number in counts:
                query = "SELECT place FROM matches WHERE item = ? ORDER BY number LIMIT ?"
                places = (Place(*json.loads(row)) for (row,) in self._database.execute(query, (number, _LISTED_PLACES)))
                each = FoundItem(item.file, item.line, item.id, item.text, counts[number], tuple(places))
                found.append(each if show_pii else replace(each, id=each.id and finder.masked(each.id), text=None))
        short, common = self._index.too_short, self._generic
        return Overlap(self._index.total, len(short), len(common), tuple(found), tuple(short), tuple(generic))

    def _items_found(self) -> dict[int, int]:
        return dict(self._database.execute("SELECT item, count(*) FROM matches GROUP BY item"))


def read_items(path: Path, question_field: str | None, encoding: str | None) -> Iterator[Record]:
    """The text of each is its question, as an audit chooses it. A chat, or a shape with no question, is whole."""
    benchmark = Benchmark(path=path, text_field=question_field, encoding=encoding, beside_tables=True)
    for file, its_encoding in benchmark.files():
        opened = DataFile(file, its_encoding, option="--question-field")
        first = list(islice(opened.records(), 1)) if question_field is None else []
        for each in first:
            each.may_lack_text = True  # an answer may be a number
        is_shaped = any(each.form == "json" and shape_of(each.fields) for each in first)
        try:
            if not (is_shaped and any(text.role == "user" for text in first[0].texts)):
                opened = benchmark.open(file, its_encoding)
        except UsageError:
            if not is_shaped:
                raise
        for record in opened.records():
            record.may_lack_text = True
            yield record


class _ItemIndex:
    """A target is what is looked for: all the parts of an item together, and each that is specific enough alone."""

    def __init__(self, items: Iterator[Record]) -> None:
        self.total, self.too_short = 0, list[Place]()
        wholes, singles = list[_Wanted](), list[_Wanted]()
        for number, item in enumerate(items):
            self.total += 1
            parts, alone = _parts_of(item)
            if words_in(" ".join(parts)) < _MIN_WORDS:
                self.too_short.append(Place(item.file, item.line))
                continue
            wholes.append(_Wanted(number, [words for words in map(word_hashes, parts) if len(words)]))
            singles += (
                _Wanted(number, [word_hashes(text)], own) for text, own in alone if words_in(text) >= _MIN_WORDS
            )
        windows = [run_hashes(np.concatenate(each.parts), _WINDOW) for each in wholes + singles]
        known, copies = np.unique(np.concatenate([np.empty(0, np.uint64), *windows[: len(wholes)]]), return_counts=True)
        often = 2 if len(wholes) == 2 and not np.array_equal(windows[0], windows[1]) else _BOILERPLATE_COPIES
        different = {tuple(part.tobytes() for part in each.parts) for each in wholes}
        shared = Counter(part for parts in different for part in set(parts))

        def anchor(part: Hashes) -> tuple[int, int, int]:
            """The rarest run of a part: its copies, the words it lacks of a window, and its hash."""
            runs = run_hashes(part, min(len(part), _WINDOW))
            if len(part) < _WINDOW:
                return shared[part.tobytes()], _WINDOW - len(part), int(runs[0])
            count = copies.take(np.searchsorted(known, runs), mode="clip")
            return int(count.min()), 0, int(runs[count.argmin()])

        self._targets, anchors, rare = list[_Target](), [], []
        self._widths: set[int] = set()
        for at, ((number, words, least_own), each) in enumerate(zip(wholes + singles, windows, strict=True)):
            count = copies.take(np.searchsorted(known, each), mode="clip")
            own = ~covered(count >= often, _WINDOW)
            own_words, packed = int(own.sum()), [part.tobytes() for part in words]
            if at >= len(wholes) and own_words < (_DISTINCTIVE_WORDS if shared[packed[0]] > 1 else least_own):
                continue
            self._targets.append(_Target(number, own, own_words, packed))
            _, lacking, run = min(map(anchor, words))
            self._widths.add(_WINDOW - lacking)
            anchors.append((np.array([run], np.uint64), np.zeros(1, np.int64)))
            rare.append((each, np.flatnonzero((count < often) & (own_words >= _MIN_MATCHED))))
        self._anchors, self._rare = _Postings(anchors), _Postings(rare)

    def held_by(self, text: str) -> Iterator[Match]:
        """An item may come more than once."""
        if len(words := word_hashes(text)) >= _MIN_WORDS:
            windows = run_hashes(words, _WINDOW)
            for width in self._widths:
                yield from self._whole(words, windows if width == _WINDOW else run_hashes(words, width))
            yield from self._largely(windows)

    def _whole(self, words: Hashes, runs: Hashes) -> Iterator[Match]:
        """This finds even an item that differs from the others only in a number or a name. Parts come in any order."""
        places, targets, _ = self._anchors.find(runs)
        for place, number in zip(places.tolist(), targets.tolist(), strict=True):
            item, own, own_words, parts = self._targets[number]
            reach = len(own) + _BETWEEN_PARTS
            near = words[max(0, place - reach) : place + reach].tobytes()
            if all(part in near for part in parts):
                yield Match(item, 0, own_words >= _DISTINCTIVE_WORDS)

    def _largely(self, windows: Hashes) -> Iterator[Match]:
        all_places, targets, all_offsets = self._rare.find(windows)
        if len(targets) * _WINDOW < _MIN_MATCHED:
            return
        numbers, counts = np.unique(targets, return_counts=True)
        for number in numbers[counts * _WINDOW >= _MIN_MATCHED]:
            item, own, own_words, _ = self._targets[number]
            most = max(_MIN_MATCHED, math.ceil(_LARGELY * own_words))
            needed, chosen = min(most, _PASSAGE_WORDS), targets == number
            places, offsets = all_places[chosen], all_offsets[chosen]
            # Phrases that lie scattered over a long text are no copy, so only the densest stretch counts.
            ends = np.searchsorted(places, places + 2 * needed * len(own) // own_words)
            start = (ends - np.arange(len(places))).argmax()
            if _own_words_at(own, offsets[start : ends[start]]) >= needed:
                is_sure = own_words >= _DISTINCTIVE_WORDS and _own_words_at(own, offsets) >= most
                yield Match(item, int(offsets.min()), is_sure)


class _Postings:
    """For windows of words, the targets that have them and where."""

    def __init__(self, entries: Sequence[tuple[Hashes, Numbers]]) -> None:
        """An entry for each target: all of its windows, and the offsets of those to look for."""
        hashes = np.concatenate([np.empty(0, np.uint64), *(windows[offsets] for windows, offsets in entries)])
        order = np.argsort(hashes)
        self._hashes = hashes[order]
        self._targets = np.repeat(np.arange(len(entries)), [len(offsets) for _, offsets in entries])[order]
        self._offsets = np.concatenate([np.empty(0, np.int64), *(offsets for _, offsets in entries)])[order]

    def find(self, windows: Hashes) -> tuple[Numbers, Numbers, Numbers]:
        """Of each match: the place in `windows`, the target, and the offset in that."""
        first = np.searchsorted(self._hashes, windows)
        places = np.flatnonzero(self._hashes.take(first, mode="clip") == windows) if len(self._hashes) else first[:0]
        if not len(places):
            return places, places, places
        counts = np.searchsorted(self._hashes, windows[places], "right") - first[places]
        at = np.repeat(first[places] - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        return np.repeat(places, counts), self._targets[at], self._offsets[at]


def _parts_of(item: Record) -> tuple[list[str], list[tuple[str, int]]]:
    """The texts that make up an item, and those that may show it alone, each with the own words that this takes."""
    texts = [text for text in item.texts if text.role != "system" and text.field not in ("tools", "functions")]
    question = "\n".join(text.value for text in texts)
    if first := next((text.value for text in texts if text.role == "user"), None):
        return [question], [(first, 0)] if first != question else []
    given, choices = beside_question(item)
    if item.text_field is None:
        given = [text for text in given if text not in question]
        choices = [] if item.is_its_text else choices
    parts, alone = [question, *given, *choices], [(text, _DISTINCTIVE_WORDS) for text in given]
    if given or choices:
        is_task = given and (item.text_field == "instruction" or item.fields.get("input") in given)
        alone.append((question, _DISTINCTIVE_WORDS if is_task or _POINTS_ELSEWHERE.search(question) else 0))
    if words_in(" ".join(parts)) < _MIN_WORDS and (shape := shape_of(item.fields)):
        # A short question is still told by its answer.
        parts += (text for text in texts_in(item.fields[shape.trained]) if text not in question)
    return parts, alone


def _own_words_at(own: Mask, offsets: Numbers) -> int:
    return int(own[np.unique(offsets[:, None] + np.arange(_WINDOW))].sum())
