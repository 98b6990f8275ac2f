"""A column as integers in natural sort order, so that guessing it is array arithmetic."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prober.scoring.cells import NUMBER, PLAIN_NUMBER, canonical

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
_DIGITS = re.compile(r"([0-9]{1,18})")


@dataclass(frozen=True)
class Column:
    values: list[str]
    """The distinct canonical cells in order: numbers, then text, then the empty cell."""
    numbers: Floats
    """The leading `values` that are numbers."""
    codes: Integers
    """Each row's index into `values`."""
    timed: bool = False
    """Whether the numbers are dates or times, in seconds."""

    def series(self) -> Floats:
        """Each row's number, or NaN."""
        return np.append(self.numbers, np.nan).take(self.codes, mode="clip")

    def cells(self, codes: Integers) -> list[str]:
        values = self.values
        return [values[code] for code in codes.tolist()]


def encode(cells: Sequence[str]) -> Column:
    written = set(cells)
    # Most cells are numbers that need no respelling, and one pass in C sets those aside.
    plain = set(filter(PLAIN_NUMBER.fullmatch, written))
    spellings = {cell: canonical(cell) for cell in written - plain}
    others = set(spellings.values()) - plain
    numbers = sorted([*plain, *filter(NUMBER.fullmatch, others)])
    numbers.sort(key=float)  # Stable, so that long ids which share a float keep one order.
    values = [*numbers, *sorted(others.difference(numbers, [""]), key=_natural), ""]
    code_of = dict(zip(values, range(len(values)), strict=True))
    codes = np.fromiter(map(code_of.__getitem__, map(spellings.get, cells, cells)), np.int64, len(cells))
    return Column(values, np.fromiter(map(float, numbers), np.float64, len(numbers)), codes)


def _natural(text: str) -> tuple[str, str]:
    """Sorts `a2` before `a10`."""
    parts = _DIGITS.split(text.casefold())
    parts[1::2] = [digits.zfill(18) for digits in parts[1::2]]
    return "".join(parts), text
