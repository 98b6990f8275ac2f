"""The urn test. A target's urn is itself and the later rows of its block.

If the rows of a block are exchangeable, whoever sees only earlier rows is right as often as their answer
occurs in the urn. Bets against that chance, taken in file order, form a martingale. Their product does not
depend on the order of multiplication, and a query left unanswered is a bet not placed, so any subset gives
a valid e-value.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from prober.scoring.columns import Integers

BLOCK_ROWS = 25
MARGIN = 2.0
_STAKES = np.array([0.01, 0.03, 0.1, 0.3, 0.6, 0.9])
_LOG_LOSSES = np.log1p(-_STAKES)
_OUTSIDE = -1


def block_ends(rows: int, breaks: Sequence[int] = ()) -> Integers:
    """For each row, the index just past its block. Blocks start anew at each break."""
    ends = np.empty(rows, np.int64)
    for start, stop in pairwise([0, *breaks, rows]):
        ends[start:stop] = np.minimum(start + (np.arange(stop - start) // BLOCK_ROWS + 1) * BLOCK_ROWS, stop)
    return ends


def log_e_value(hits: ArrayLike, shares: ArrayLike, margin: float = MARGIN) -> float:
    """The evidence in answers that made up `shares` of their urns. A share of 0 is skipped.

    `margin` multiplies the odds of a hit by chance, to allow for rows that are not quite exchangeable.
    """
    share = np.asarray(shares, np.float64)
    won = share[np.asarray(hits, np.bool_) & (share > 0)]
    payouts = (1 + (margin - 1) * won) / (margin * won)
    gains = np.log1p(_STAKES[:, None] * (payouts - 1)).sum(axis=1)
    return log_mean(gains + (np.count_nonzero(share) - len(won)) * _LOG_LOSSES)


def log_mean(logs: ArrayLike) -> float:
    """The logarithm of a mean, from logarithms. A mean of e-values is an e-value."""
    values = np.asarray(logs, np.float64)
    top = values.max()
    return float(top + np.log(np.exp(values - top).sum() / len(values)))


class Urns:
    """The urns of many targets, for trying many guessers on them. `values` are non-negative, one to a row."""

    def __init__(self, values: Integers, targets: Integers, ends: Integers) -> None:
        rows = targets + np.arange(BLOCK_ROWS)[:, None]
        self._contents = np.where(rows < ends, values.take(rows, mode="clip"), _OUTSIDE)
        self._sizes = ends - targets

    def log_e_value(self, guesses: Integers, skipped: ArrayLike = False, margin: float = MARGIN) -> float:
        matches = self._contents == guesses
        shares = matches.sum(axis=0, dtype=np.uint8) / self._sizes
        return log_e_value(matches[0], np.where(skipped, 0.0, shares), margin)
