"""Copies of a table that keep its statistics and lose its exact text. Cells go in and come out as text."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from prober.guessing.columns import encode
from prober.replies.cells import NUMBER

Rows = Sequence[Sequence[str]]
_MISSING = frozenset(("", "?", ".", "na", "n/a", "nan", "null"))
_MOST_CODES = 10
_LARGEST = 1e100
"""Squares of larger numbers would overflow."""


def number_in(cell: str) -> float | None:
    """The number that the whole cell spells, if it does."""
    return float(cell) if NUMBER.fullmatch(cell.strip()) and abs(float(cell)) < _LARGEST else None


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING


def quantities(cells: Sequence[str]) -> NDArray[np.float64] | None:
    """A column's numbers, NaN where missing. None for categories: text, or up to ten whole numbers."""
    numbers: dict[str, float] = {}
    for cell in set(cells):
        if (number := number_in(cell)) is not None:
            numbers[cell] = number
        elif not is_missing(cell):
            return None
    distinct = set(numbers.values())
    if len(distinct) <= _MOST_CODES and all(number.is_integer() for number in distinct):
        return None
    return np.array([numbers.get(cell, np.nan) for cell in cells])


def z_scores(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    return (numbers - float(np.nanmean(numbers))) / (float(np.nanstd(numbers)) or 1.0)


def perturbed(rows: Rows, rng: np.random.Generator, keep: Collection[int] = ()) -> list[tuple[str, ...]]:
    """Each quantity's last digit moves by one. Categories and the columns at `keep` stay as they are."""
    columns: list[Sequence[str]] = list(zip(*rows, strict=True))
    for at, cells in enumerate(columns):
        if at not in keep and quantities(cells) is not None:
            columns[at] = list(map(_nudge, cells, rng.choice((-1, 1), len(cells)).tolist()))
    return list(zip(*columns, strict=True))


def standardized(rows: Rows, keep: Collection[int] = ()) -> list[tuple[str, ...]]:
    """Quantities become z-scores and categories 0, 1, 2…, but for the columns at `keep`. Missing cells are empty."""
    columns = (cells if at in keep else _standardize(cells) for at, cells in enumerate(zip(*rows, strict=True)))
    return list(zip(*columns, strict=True))


def anonymous_names(width: int, target: int) -> list[str]:
    """X1, X2… for the features and Y for the column at `target`."""
    return ["Y" if at == target else f"X{at + (at < target)}" for at in range(width)]


def _nudge(cell: str, step: int) -> str:
    if is_missing(cell):
        return cell
    at = len(cell.lower().partition("e")[0].rstrip().rstrip(".")) - 1
    digit = int(cell[at])
    return f"{cell[:at]}{digit + step if 0 <= digit + step <= 9 else digit - step}{cell[at + 1 :]}"


def _standardize(cells: Sequence[str]) -> list[str]:
    numbers = quantities(cells)
    if numbers is not None:
        return ["" if np.isnan(score) else f"{score:z.2f}" for score in z_scores(numbers).tolist()]
    present = ["" if is_missing(cell) else cell for cell in cells]
    return [str(code) if cell else "" for cell, code in zip(present, encode(present).codes.tolist(), strict=True)]
