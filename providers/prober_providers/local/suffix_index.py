"""Finds and counts any substring of one long text, with a suffix array."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Span(NamedTuple):
    """The run of sorted suffixes that start with one substring, which is `depth` characters long."""

    low: int
    high: int
    depth: int

    @property
    def occurrences(self) -> int:
        return self.high - self.low


class SuffixIndex:
    def __init__(self, text: str) -> None:
        self._text = text
        # A memoryview gives plain ints, which bisect reads several times faster than numpy's.
        self._starts = _sorted_suffixes(text).data
        self.root = Span(0, len(text), 0)

    def narrow(self, span: Span, more: str) -> Span:
        """The occurrences in `span` that go on with `more`."""
        text, begin, end = self._text, span.depth, span.depth + len(more)

        def following(start: int) -> str:
            return text[start + begin : start + end]

        low = bisect_left(self._starts, more, span.low, span.high, key=following)
        if low == span.high or following(self._starts[low]) != more:
            return Span(low, low, end)
        return Span(low, bisect_right(self._starts, more, low, span.high, key=following), end)

    def longest_suffix(self, query: str) -> Span:
        """The longest ending of `query` that occurs. It may be empty."""
        best, too_long = self.root, len(query) + 1
        while best.depth + 1 < too_long:
            # Most matches are short or whole, so grow quickly before halving.
            length = min(8 * (best.depth + 1), (best.depth + too_long) // 2)
            span = self.narrow(self.root, query[-length:])
            if span.occurrences:
                best = span
            else:
                too_long = length
        return best

    def branches(self, span: Span) -> Iterator[tuple[str, Span]]:
        """Each character that follows `span`, in order, with its occurrences."""
        while span.occurrences:
            character = self._after(span.low, span.depth, 1)
            branch = self.narrow(span, character)
            yield character, branch
            span = Span(branch.high, span.high, span.depth)

    def agreed(self, span: Span, limit: int) -> str:
        """Up to `limit` characters with which every occurrence in `span` goes on."""
        first, last = self._after(span.low, span.depth, limit), self._after(span.high - 1, span.depth, limit)
        if first == last:
            return first
        shared = 0
        while shared < len(first) and first[shared] == last[shared]:
            shared += 1
        return first[:shared]

    def _after(self, rank: int, depth: int, length: int) -> str:
        begin = self._starts[rank] + depth
        return self._text[begin : begin + length]


def _sorted_suffixes(text: str) -> NDArray[np.int64]:
    """Prefix doubling. Each round sorts only the suffixes that are still tied."""
    size = len(text)
    keys, width = _packed_prefixes(text)
    starts = np.arange(size, dtype=np.int64)
    tied = starts.copy()
    # The extra rank, 0, stands for the end of the text.
    ranks = np.zeros(size + 1, dtype=np.int64)
    while tied.size:
        order = np.argsort(keys)
        keys, members = keys[order], starts[tied][order]
        starts[tied] = members
        opens_group = np.concatenate(([True], keys[1:] != keys[:-1]))
        ranks[members] = np.maximum.accumulate(np.where(opens_group, tied, 0)) + 1
        still_tied = ~(opens_group & np.append(opens_group[1:], True))
        tied, members = tied[still_tied], members[still_tied]
        keys = ranks[members] * (size + 1) + ranks[np.minimum(members + width, size)]
        width *= 2
    return starts


def _packed_prefixes(text: str) -> tuple[NDArray[np.int64], int]:
    """As many leading characters of each suffix as fit one integer, and how many that is."""
    points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype="<u4")
    letters = np.cumsum(np.bincount(points) > 0)
    bits = int(letters[-1]).bit_length()
    width = 63 // bits
    padded = np.pad(letters[points], (0, width))
    keys = np.zeros(len(text), dtype=np.int64)
    for offset in range(width):
        keys <<= bits
        keys |= padded[offset : offset + len(text)]
    return keys, width
