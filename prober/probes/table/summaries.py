"""Columns summed up in a bounded form, against which made-up rows can be judged without the table."""

import base64
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prober.replies.cells import NO_ANSWER, NUMBER, canonical, fingerprint

Matrix = tuple[tuple[float | None, ...], ...]
_BINS = 10
_MOSTLY = 0.8
_LARGEST = 1e60
"""Past this, the sums of squares in a correlation would overflow."""
_LONGEST_LABEL = 80
_FEWEST_PAIRS = 3


def pack_texts(texts: Iterable[str]) -> str:
    """A set of texts, at four bytes each."""
    prints = sorted(set(map(fingerprint, texts)) - {NO_ANSWER})
    return base64.b64encode((np.array(prints, np.int64) - 1).astype("<u4").tobytes()).decode()


def among(texts: Iterable[str], packed: str) -> list[bool]:
    """Whether each text is in a packed set. An empty one never is."""
    known = np.frombuffer(base64.b64decode(packed), "<u4").astype(np.int64) + 1
    return [bool(found) for found in np.isin(list(map(fingerprint, texts)), known)]


def as_numbers(cells: Sequence[str]) -> NDArray[np.float64]:
    """NaN stands for a cell that is no number."""
    parsed = {cell: float(cell) if NUMBER.fullmatch(cell.strip()) else math.nan for cell in set(cells)}
    numbers = np.fromiter(map(parsed.__getitem__, cells), np.float64, len(cells))
    return np.where(np.abs(numbers) <= _LARGEST, numbers, np.nan)


def is_numeric(cells: Sequence[str]) -> bool:
    filled = sum(bool(cell.strip()) for cell in cells)
    return bool(np.count_nonzero(~np.isnan(as_numbers(cells))) >= _MOSTLY * filled > 0)


def _range_of(cells: Sequence[str]) -> NDArray[np.float64] | None:
    """The distinct numbers of a column that is better described by a range than by a list of values."""
    numbers = as_numbers(cells)
    distinct = np.unique(numbers[~np.isnan(numbers)])
    return distinct if len(distinct) > _BINS and is_numeric(cells) else None


def _counts(cells: Sequence[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for cell, count in Counter(cells).items():
        counts[canonical(cell)] += count
    return counts


@dataclass(frozen=True, kw_only=True)
class Domain:
    """The values that are valid in a column."""

    values: str
    """Packed; those that `span` does not cover."""
    span: tuple[float, float] | None = None
    whole: bool = False

    @classmethod
    def of(cls, cells: Sequence[str], most_values: int) -> "Domain":
        values = [value for value, _ in _counts(cells).most_common()]
        numbers = _range_of(cells)
        if numbers is None:
            return cls(values=pack_texts(values[:most_values]))
        others = [value for value in values if not NUMBER.fullmatch(value)]
        span = float(numbers[0]), float(numbers[-1])
        return cls(values=pack_texts(others[:most_values]), span=span, whole=not (numbers % 1).any())

    def holds(self, cells: Sequence[str]) -> list[bool]:
        listed = among(map(canonical, cells), self.values)
        low, high = self.span or (math.inf, -math.inf)
        return [
            known or (low <= number <= high and (number.is_integer() or not self.whole))
            for known, number in zip(listed, as_numbers(cells).tolist(), strict=True)
        ]


@dataclass(frozen=True, kw_only=True)
class Distribution:
    """A column's shares: by bin if it has `edges`, and otherwise by its commonest values."""

    name: str
    edges: tuple[float, ...]
    categories: tuple[str, ...]
    shares: tuple[float, ...]

    @classmethod
    def of(cls, name: str, cells: Sequence[str]) -> "Distribution":
        numbers = _range_of(cells)
        edges = () if numbers is None else tuple(np.linspace(numbers[0], numbers[-1], _BINS + 1).tolist())
        categories = () if edges else tuple(label for label, _ in _labels(cells).most_common(_BINS))
        return cls(name=name, edges=edges, categories=categories, shares=_shares(cells, edges, categories))

    def beside(self, cells: Sequence[str]) -> dict[str, Any]:
        """The table's shares and these cells', with their total variation distance."""
        shares = _shares(cells, self.edges, self.categories)
        return {
            "name": self.name,
            "kind": "numeric" if self.edges else "categorical",
            **({"edges": list(self.edges)} if self.edges else {"categories": list(self.categories)}),
            "table": list(self.shares[:-1]),
            "samples": list(shares[:-1]),
            "table_other": self.shares[-1],
            "samples_other": shares[-1],
            "distance": min(sum(abs(a - b) for a, b in zip(self.shares, shares, strict=True)) / 2, 1.0),
        }


def _labels(cells: Sequence[str]) -> Counter[str]:
    return Counter(value[:_LONGEST_LABEL] for value in _counts(cells).elements())


def _shares(cells: Sequence[str], edges: Sequence[float], categories: Sequence[str]) -> tuple[float, ...]:
    """The last share is of the cells that fall in no bin or category."""
    if edges:
        numbers = as_numbers(cells)
        counts = np.histogram(numbers[~np.isnan(numbers)], edges)[0].tolist()
    else:
        counts = list(map(_labels(cells).__getitem__, categories))
    return tuple(count / len(cells) for count in (*counts, len(cells) - sum(counts)))


def correlations(columns: Sequence[Sequence[str]]) -> Matrix:
    """Pearson's r over the rows where both cells are numbers; None where it is undefined."""
    numbers = list(map(as_numbers, columns))
    return tuple(tuple(_pearson(one, other) for other in numbers) for one in numbers)


def _pearson(one: NDArray[np.float64], other: NDArray[np.float64]) -> float | None:
    both = ~np.isnan(one + other)
    one, other = one[both], other[both]
    if len(one) < _FEWEST_PAIRS or not np.ptp(one) or not np.ptp(other):
        return None
    with np.errstate(all="ignore"):
        r = float(np.corrcoef(one, other)[0, 1])
    return round(r, 4) if math.isfinite(r) else None


def correlation_distance(one: Matrix, other: Matrix) -> float | None:
    """The mean absolute difference over the pairs of columns that both define."""
    pairs = [(one[row][column], other[row][column]) for row in range(len(one)) for column in range(row)]
    gaps = [abs(a - b) for a, b in pairs if a is not None and b is not None]
    return sum(gaps) / len(gaps) if gaps else None
