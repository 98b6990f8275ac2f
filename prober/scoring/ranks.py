"""Bets on where the truth ranks in a line-up. If it is exchangeable with its decoys, every rank is as likely."""

import numpy as np
from numpy.typing import ArrayLike

from prober.scoring.urns import log_mean

LINE_UP = 6
"""The truth and five decoys."""
MARGIN = 1.3
_TILTS = np.array([0.3, 0.7, 1.5, 3.0, 6.0])
_PLACES = np.linspace(0, 1, LINE_UP)


def rank_log_e_value(scores: ArrayLike, margin: float = MARGIN) -> float:
    """`scores` has a line for each line-up, with the truth's score first. Tied ranks share their payouts.

    Real decoys are not quite exchangeable, so by chance the first rank may be `margin` times as likely as the last.
    """
    lines = np.asarray(scores, np.float64).reshape(-1, LINE_UP)
    above, tied = (lines > lines[:, :1]).sum(axis=1), (lines == lines[:, :1]).sum(axis=1)
    payouts = np.exp(-_TILTS[:, None] * _PLACES)
    payouts /= np.average(payouts, axis=1, weights=margin**-_PLACES, keepdims=True)
    paid_up_to = np.column_stack([np.zeros(len(_TILTS)), payouts.cumsum(axis=1)])
    return log_mean(np.log((paid_up_to[:, above + tied] - paid_up_to[:, above]) / tied).sum(axis=1))
