"""The part of a large table that is kept: its top, and stretches of rows from all over it."""

import heapq
import random
from collections.abc import Iterable
from hashlib import sha256
from itertools import islice
from typing import NamedTuple

KEPT_ROWS = 21_000  # California housing, a table often audited, has 20,640
KEPT_BYTES = 128 * 10**6
_MOST_BYTES = 4 * 10**9
"""Of a table that is wanted whole."""
_TOP_STRETCHES = 2
_BYTES_PER_CELL = 60


class Kept(NamedTuple):
    lines: list[str]
    breaks: tuple[int, ...]
    total_rows: int
    digest: str
    """Of every line, kept or not."""


def keep_stretches(lines: Iterable[str], width: int, *, whole: bool = False) -> Kept:
    """Go through the lines once. Each stretch draws a lot, and the lowest lots go when room runs out."""
    row_bytes = _BYTES_PER_CELL * width
    length = 250 if 250 * row_bytes < KEPT_BYTES / 16 else 25
    lots = random.Random(0)
    digest = sha256()
    held: list[tuple[float, int, int, list[str]]] = []
    held_rows = held_bytes = total = 0
    last_dropped = -1.0
    remaining = iter(lines)
    while True:
        start, size, stretch = total, 0, []
        for line in islice(remaining, length):
            digest.update(line.encode("utf-8", "surrogatepass") + b"\n")
            total += 1
            if size < KEPT_BYTES / 4:
                stretch.append(line)
                size += 2 * len(line) + row_bytes
        if not stretch:
            break
        lot = 1.0 if start < _TOP_STRETCHES * length else lots.random()
        if lot > last_dropped:
            heapq.heappush(held, (lot, start, size, stretch))
            held_rows += len(stretch)
            held_bytes += size
        while held_bytes > _MOST_BYTES if whole else held_rows > KEPT_ROWS or held_bytes > KEPT_BYTES:
            last_dropped, _, size, stretch = heapq.heappop(held)
            held_rows -= len(stretch)
            held_bytes -= size

    kept: list[str] = []
    breaks = []
    end = 0
    for _, start, _, stretch in sorted(held, key=lambda entry: entry[1]):
        if start != end:
            breaks.append(len(kept))
        kept += stretch
        end = start + len(stretch)
    return Kept(kept, tuple(breaks), total, digest.hexdigest())
