"""Finds the columns that the order of the rows gives away."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from prober.scoring.carries import find_carries
from prober.scoring.columns import Column, Integers
from prober.scoring.guessers import STEP, pattern_guesses, step_guesses
from prober.scoring.urns import Urns

_FEWEST_CHANGES = 20
_ONE_WAY = 0.8
_OFTEN_RIGHT = 0.3
_OFTEN_CARRIED = 0.15
_LOG_EVIDENCE = math.log(100)
_MARGIN = 1.5


def mask_reason(column: Column, ends: Integers) -> str | None:
    """Why the column must count in no hit, or None if it may. `ends` are the rows' block ends."""
    return _sorted_reason(column) or _guessed_reason(column, ends)


def carried_columns(
    columns: Mapping[str, Column], wanted: Collection[str], ends: Integers
) -> tuple[dict[str, str], dict[str, Integers]]:
    """Of the `wanted` columns: why to mask those that are often carried, and guesses for all that ever are.

    If no column would be left, none is masked. The gate then finds out whether the guesses add up to whole rows.
    """
    reasons: dict[str, str] = {}
    guesses: dict[str, Integers] = {}
    for name, carry in find_carries(columns, wanted):
        codes = columns[name].codes
        if name in reasons:
            continue
        if Urns(codes, np.arange(len(codes)), ends).log_e_value(carry.guesses, margin=_MARGIN) < _LOG_EVIDENCE:
            continue
        right = np.count_nonzero(carry.guesses == codes) / len(codes)
        if right >= _OFTEN_CARRIED:
            reasons[name] = f"{carry.name} gets {right:.0%} of it right"
        guesses.setdefault(name, carry.guesses)
    return ({} if len(reasons) == len(wanted) else reasons), guesses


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
