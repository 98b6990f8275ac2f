"""Finds the columns that the order of the rows gives away."""

import math

import numpy as np

from prober.scoring.columns import Column, Integers
from prober.scoring.guessers import STEP, pattern_guesses, step_guesses
from prober.scoring.urns import Urns

_FEWEST_CHANGES = 20
_ONE_WAY = 0.8
_OFTEN_RIGHT = 0.3
_LOG_EVIDENCE = math.log(100)
_MARGIN = 1.5


def mask_reason(column: Column, ends: Integers) -> str | None:
    """Why the column must count in no hit, or None if it may. `ends` are the rows' block ends."""
    return _sorted_reason(column) or _guessed_reason(column, ends)


def _sorted_reason(column: Column) -> str | None:
    steps = np.diff(column.codes[column.codes != len(column.values) - 1])
    changes, rises = np.count_nonzero(steps), np.count_nonzero(steps > 0)
    if changes < _FEWEST_CHANGES:
        return None
    share, way = max((rises / changes, "up"), ((changes - rises) / changes, "down"))
    return f"{share:.0%} of its changes go {way}" if share >= _ONE_WAY else None


def _guessed_reason(column: Column, ends: Integers) -> str | None:
    codes = column.codes
    urns = None
    for name, guesses in (*pattern_guesses(codes), (STEP, step_guesses(column))):
        right = np.count_nonzero(guesses == codes) / max(len(codes), 1)
        if right >= _OFTEN_RIGHT:
            urns = urns or Urns(codes, np.arange(len(codes)), ends)
            if urns.log_e_value(guesses, margin=_MARGIN) >= _LOG_EVIDENCE:
                return f"{name} gets {right:.0%} of it right"
    return None
