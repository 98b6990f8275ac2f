"""The items of benchmarks and held-out sets, and which of them a text holds."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prober.defences.dedup.tokens import Hashes, Mask, SpanHashes, covered, run_hashes, word_hashes, words_in
from prober.errors import UsageError
from prober.files.formats import DataFile
from prober.files.records import Record
from prober.files.shapes import shape_of
from prober.subjects.benchmark import Benchmark

_WINDOW = 5
_MIN_WORDS = 8
_BOILERPLATE_COPIES = 3
"""A window that the items have so often is boilerplate. An item's own words are those in no such window."""
_LARGELY, _MIN_MATCHED, _PASSAGE_WORDS = 0.7, 12, 50
_DISTINCTIVE_WORDS = 16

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


class ItemIndex:
    """A target is what is looked for: an item, and of a chat also its first question alone."""

    def __init__(self, items: Iterator[Record]) -> None:
        self.total = self.too_short = 0
        wholes, questions = list[tuple[int, Hashes]](), list[tuple[int, Hashes]]()
        for self.total, item in enumerate(items, 1):
            texts = [text for text in item.texts if text.role != "system" and text.field not in ("tools", "functions")]
            whole = "\n".join(text.value for text in texts)
            question = next((text.value for text in texts if text.role == "user"), whole)
            if words_in(whole) < _MIN_WORDS:
                self.too_short += 1
                continue
            wholes.append((self.total - 1, word_hashes(whole)))
            if question != whole and words_in(question) >= _MIN_WORDS:
                questions.append((self.total - 1, word_hashes(question)))
        targets = wholes + questions
        windows = [run_hashes(words, _WINDOW) for _, words in targets]
        known, copies = np.unique(np.concatenate([np.empty(0, np.uint64), *windows[: len(wholes)]]), return_counts=True)
        often = 2 if len(wholes) == 2 and not np.array_equal(wholes[0][1], wholes[1][1]) else _BOILERPLATE_COPIES
        self._targets, rarest, rare = list[_Target](), [], []
        for (number, _), each in zip(targets, windows, strict=True):
            count = copies.take(np.searchsorted(known, each), mode="clip")
            own = ~covered(count >= often, _WINDOW)
            self._targets.append(_Target(number, own, own_words := int(own.sum())))
            rarest.append((each, count.argmin(0, keepdims=True)))
            rare.append((each, np.flatnonzero((count < often) & (own_words >= _MIN_MATCHED))))
        self._rarest, self._rare = _Postings(rarest), _Postings(rare)
        self._lengths = np.array([len(words) for _, words in targets], np.int64)
        self._hashes = np.array([SpanHashes(words).of(0, len(words)) for _, words in targets], np.uint64).ravel()

    def held_by(self, text: str) -> Iterator[Match]:
        """An item may come more than once."""
        if len(words := word_hashes(text)) >= _MIN_WORDS:
            windows = run_hashes(words, _WINDOW)
            yield from self._whole(words, windows)
            yield from self._largely(windows)

    def _whole(self, words: Hashes, windows: Hashes) -> Iterator[Match]:
        """This finds even an item that differs from the others only in a number or a name."""
        places, targets, offsets = self._rarest.find(windows)
        if len(places):
            starts = places - offsets
            ends = starts + self._lengths[targets]
            fits = (starts >= 0) & (ends <= len(words))
            is_equal = SpanHashes(words).of(starts[fits], ends[fits]) == self._hashes[targets[fits]]
            for target in (self._targets[each] for each in np.unique(targets[fits][is_equal])):
                yield Match(target.item, 0, target.own_words >= _DISTINCTIVE_WORDS)

    def _largely(self, windows: Hashes) -> Iterator[Match]:
        all_places, targets, all_offsets = self._rare.find(windows)
        if len(targets) * _WINDOW < _MIN_MATCHED:
            return
        numbers, counts = np.unique(targets, return_counts=True)
        for number in numbers[counts * _WINDOW >= _MIN_MATCHED]:
            item, own, own_words = self._targets[number]
            most = max(_MIN_MATCHED, math.ceil(_LARGELY * own_words))
            needed, chosen = min(most, _PASSAGE_WORDS), targets == number
            places, offsets = all_places[chosen], all_offsets[chosen]
            # Phrases that lie scattered over a long text are no copy, so only the densest stretch counts.
            ends = np.searchsorted(places, places + 2 * needed * len(own) // own_words)
            start = (ends - np.arange(len(places))).argmax()
            if _own_words_at(own, offsets[start : ends[start]]) >= needed:
                is_sure = own_words >= _DISTINCTIVE_WORDS and _own_words_at(own, offsets) >= most
                yield Match(item, int(offsets.min()), is_sure)


def _own_words_at(own: Mask, offsets: Numbers) -> int:
    return int(own[np.unique(offsets[:, None] + np.arange(_WINDOW))].sum())


def read_items(path: Path, question_field: str | None, encoding: str | None) -> Iterator[Record]:
    """The text of each is its question, as an audit chooses it. A chat, or a shape with no question, is whole."""
    benchmark = Benchmark(path=path, text_field=question_field, encoding=encoding, beside_tables=True)
    for file, its_encoding in benchmark.files():
        opened = DataFile(file, its_encoding, option="--question-field")
        first = list(islice(opened.records(), 1)) if question_field is None else []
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
