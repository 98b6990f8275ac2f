"""Blind guessers: what can be said of a row from the rows before it, with no memory of the file."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from prober.evidence.bets import Integers
from prober.guessing.columns import Column

NO_GUESS = -2
STEP = "repeating the last step"
SUCCESSOR = "repeating what followed last time"
_LONGEST_LAG = 25
_FEWEST_HITS = 2


def pattern_guesses(values: Integers) -> Iterator[tuple[str, Integers]]:
    """Each guesser that needs only to tell values apart, by name, with its guess for every row."""
    padded = np.concatenate([np.full(_LONGEST_LAG, NO_GUESS), values])
    for lag in range(1, _LONGEST_LAG + 1):
        yield (
            "copying the last row" if lag == 1 else f"copying from {lag} rows back",
            padded[_LONGEST_LAG - lag : -lag],
        )
    yield SUCCESSOR, successor_guesses(values)


def successor_guesses(values: Integers, cues: Integers | None = None) -> Integers:
    """What followed when the previous row's cue last occurred. The cues are the values, unless given."""
    earlier = last_alike(values if cues is None else cues)[:-1]
    guesses = np.full(len(values), NO_GUESS)
    guesses[1:] = np.where(earlier >= 0, values[earlier + 1], NO_GUESS)
    return guesses


def last_alike(values: Integers) -> Integers:
    """For each row, the last row before it with the same value, or -1."""
    # Sorting distinct numbers is several times faster than a stable sort.
    order = np.sort(values * len(values) + np.arange(len(values))) % max(len(values), 1)
    earlier, later = order[:-1], order[1:]
    recurs = values[earlier] == values[later]
    rows = np.full(len(values), -1)
    rows[later[recurs]] = earlier[recurs]
    return rows


def step_guesses(column: Column) -> Integers:
    """The previous number plus the step that led to it, where the column holds such a number."""
    codes, numbers = column.codes, column.numbers
    guesses = np.full(len(codes), NO_GUESS)
    if len(numbers) and len(codes) > 2:
        series = column.series()
        with np.errstate(invalid="ignore", over="ignore"):
            expected = 2 * series[1:-1] - series[:-2]
            rounding = 1e-14 * (np.abs(series[1:-1]) + np.abs(series[:-2]))
            nearest = np.searchsorted(numbers, expected - rounding).clip(max=len(numbers) - 1)
            guesses[2:] = np.where(np.abs(numbers[nearest] - expected) <= rounding, nearest, NO_GUESS)
    return guesses


def lucky_guessers(right: NDArray[np.bool_], queries: int) -> list[int]:
    """The guessers whose hits a bound should leave out. `right` has a line for each guesser, over a sample of rows.

    Each one taken leaves fewer rows to bound. So we take as many as make the bound tightest for the best of the rest.
    """
    left, taken, bounds = np.ones(right.shape[1], np.bool_), [], []
    while left.any():
        rates, trials = right[:, left].mean(axis=1), queries * left.mean()
        best = int(rates.argmax())
        # Roughly the upper end of a binomial interval.
        bounds.append(rates[best] + 2 * (rates[best] * (1 - rates[best]) / trials) ** 0.5 + 3 / trials)
        if np.count_nonzero(right[best] & left) < _FEWEST_HITS:
            break
        taken.append(best)
        left &= ~right[best]
    return taken[: int(np.argmin(bounds))]


def or_previous(guesses: Integers, codes: Integers) -> Integers:
    """Fill the gaps in a column's guesses with the previous row's value, so that they make whole rows."""
    previous = np.concatenate([codes[:1], codes[:-1]])
    return np.where(guesses == NO_GUESS, previous, guesses)
