"""Bets against chance, whose winnings are e-values, and the urns that give the chances for a table's rows.

A target's urn is itself and the later rows of its block. If the rows of a block are exchangeable, whoever sees only
earlier rows is right as often as their answer occurs in the urn. Bets against that chance, taken in file order, form a
martingale. Their product does not depend on the order of multiplication, and a query left unanswered is a bet not
placed, so any subset gives a valid e-value.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

BLOCK_ROWS = 25
MARGIN = 2.0
_STAKES = np.array([0.01, 0.03, 0.1, 0.3, 0.6, 0.9])
_LOG_LOSSES = np.log1p(-_STAKES)
_TILTS = np.array([0.3, 0.7, 1.5, 3.0, 6.0])
_POWERS = (0.1, 0.25, 0.5, 1.0, 2.0)
_FAINT, _FAINT_SHARE = 2.6, 0.7
"""The faintest trace that can be evidence, in standard deviations of the total score, and the money staked on it."""
_OUTSIDE = -1
Integers = NDArray[np.int64]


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


def rank_log_e_value(line_ups: Iterable[Sequence[float]], margin: float) -> float:
    """Each line-up has the truth's score first. If it is exchangeable with its decoys, every rank is as likely.

    Tied ranks share their payouts. By chance, the first rank may be `margin` times as likely as the last.
    """
    gains = np.zeros(len(_TILTS))
    for size, alike in groupby(sorted(line_ups, key=len), len):
        lines, places = np.array(list(alike), np.float64), np.linspace(0, 1, size)
        above, tied = (lines > lines[:, :1]).sum(axis=1), (lines == lines[:, :1]).sum(axis=1)
        payouts = np.exp(-_TILTS[:, None] * places)
        payouts /= np.average(payouts, axis=1, weights=margin**-places, keepdims=True)
        paid_up_to = np.column_stack([np.zeros(len(_TILTS)), payouts.cumsum(axis=1)])
        gains += np.log((paid_up_to[:, above + tied] - paid_up_to[:, above]) / tied).sum(axis=1)
    return log_mean(gains)


def odds_log_e_value(
    scores: NDArray[np.float64], shares: NDArray[np.float64], truths: Integers, leaning: float
) -> float:
    """The evidence that a model's odds know the truths. A row holds one draw's candidates, in the order of the draws.

    By chance, a truth is drawn by its `shares`, times its odds to the power of `leaning` at most. A bet pays the
    truth's odds to some power, over the expected value of that. Each power is settled before its draw.
    """
    logs = np.where(shares > 0, scores - (shares * scores).sum(axis=1, keepdims=True), 0)
    spread = np.sqrt(len(logs) * (shares * logs**2).sum(axis=1).cumsum() / np.arange(1, len(logs) + 1))
    chances = np.log(shares, where=shares > 0, out=np.full_like(shares, -np.inf)) + leaning * logs

    def gain(power: ArrayLike) -> float:
        paid = np.reshape(power, (-1, 1)) * logs
        expected = np.logaddexp.reduce(chances + paid, axis=1) - np.logaddexp.reduce(chances, axis=1)
        return float((paid[np.arange(len(truths)), truths] - expected).sum())

    faint, strong = gain(_FAINT / np.maximum(spread, 1e-3)), log_mean(list(map(gain, _POWERS)))
    return float(np.logaddexp(math.log(_FAINT_SHARE) + faint, math.log1p(-_FAINT_SHARE) + strong))


def objection(alpha: float, memorizer: float, guessers: Mapping[str, float] | None = None) -> str:
    """Why there is no test, if so, given the log e-values that a perfect memorizer and blind guessers would reach."""
    best, name = max(((log_e, name) for name, log_e in (guessers or {}).items()), default=(0.0, ""))
    if is_evidence(best, alpha):
        return f"The order of the rows gives them away: {name} could pass for memory."
    if not is_evidence(memorizer, alpha):
        return "What can be asked is too little or too alike: even perfect recall would not be evidence."
    return ""


def is_evidence(log_e_value: float, alpha: float) -> bool:
    return log_e_value >= -math.log(alpha)


def as_p_value(log_e_value: float) -> float:
    # Past e**-700 a float would round to zero, which no p-value is.
    return math.exp(-min(max(log_e_value, 0.0), 700.0))
