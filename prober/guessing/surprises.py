"""A test for measured series, where urns fail.

In a slowly drifting series, a forecast that is anywhere in the urn is most likely the next value, so a few lucky
forecasts would pass for memory. But no forecaster is often right about noise. So here every answer is bet on, against
one generous chance, and only a number that could be neither copied nor extrapolated wins.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from prober.evidence.bets import Integers
from prober.guessing.columns import Column
from prober.guessing.guessers import last_alike, step_guesses

_CHANCE = 0.2
"""In place of an urn's share. With the margin, a guesser may be right one time in three."""
_MOST_DIFFERENCES = 6
_FEWEST_SURPRISES = 0.2
_LONGEST_SEASON, _OFTEN_RIGHT = 400, 0.15
_ROWS_SAMPLED = 2000


def surprising_rows(columns: Iterable[tuple[Column, Integers | None]], rows: int) -> NDArray[np.bool_]:
    """The rows that hold a surprise, in a noisy column where many do. Each column comes with its carried guesses."""
    found = np.zeros(rows, np.bool_)
    for column, carried in columns:
        if _is_noisy(column) and (own := _surprises(column)).mean() >= _FEWEST_SURPRISES:
            found |= own & (_best_share(column.codes, own, carried) < _OFTEN_RIGHT)
    return found


def _is_noisy(column: Column) -> bool:
    """Whether every smooth continuation typically misses by more than the last digit. A formula's does not."""
    if column.timed or not len(column.numbers):
        return False
    cells = column.cells(column.codes[:_ROWS_SAMPLED])
    series = column.series()[:_ROWS_SAMPLED]
    last_digit = 10.0 ** -np.array([sum(map(str.isdigit, cell.partition(".")[2])) for cell in cells])
    for order in range(1, _MOST_DIFFERENCES + 1):
        with np.errstate(all="ignore"):
            misses = np.abs(np.diff(series, order)) / last_digit[order:]
        misses = misses[np.isfinite(misses)]
        # Further differences magnify the steps of a random walk by this root.
        if not len(misses) or np.median(misses) <= math.comb(2 * order - 2, order - 1) ** 0.5:
            return False
    return True


def _surprises(column: Column) -> NDArray[np.bool_]:
    """The numbers that repeat neither the last one, nor the last step, nor anything that followed the last one."""
    codes = column.codes
    previous = np.concatenate([codes[:1], codes[:-1]])
    moves = np.unique(previous * len(column.values) + codes, return_inverse=True)[1]
    found: NDArray[np.bool_] = (last_alike(moves) < 0) & (codes != previous) & (codes != step_guesses(column))
    return found & (codes < len(column.numbers))


def _best_share(codes: Integers, surprises: NDArray[np.bool_], carried: Integers | None) -> float:
    """The share of the surprises that carrying a value gets, or copying from the best fixed distance."""
    by_carrying = 0.0 if carried is None else float((codes == carried)[surprises].mean())
    codes, surprises = codes[:_ROWS_SAMPLED], surprises[:_ROWS_SAMPLED]
    lags = range(1, min(_LONGEST_SEASON, len(codes)))
    right = max(np.count_nonzero((codes[lag:] == codes[:-lag]) & surprises[lag:]) for lag in lags)
    return max(by_carrying, int(right) / max(int(surprises.sum()), 1))


def flat_share(hit: bool, surprising: bool) -> float:
    """The share to bet an answer at. A hit that could be foreseen wins nothing, but every miss loses."""
    return _CHANCE if surprising or not hit else 0.0
