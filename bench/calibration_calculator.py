"""A blind guesser that searches for a formula of up to five columns, reading dates, times and amounts as numbers.

It shares no code with the gate, and goes further: it nests its operations, and tries every column.
"""

import warnings
from itertools import combinations

import numpy as np
import pandas as pd

_DEPTH, _BEAM, _FITTED_ROWS = 4, 8, 80
_MINUTES_A_DAY = 1440


def read_numbers(cells):
    """Times in minutes, and other cells without their signs and separators. NaN where that gives no number."""
    cells = pd.Series(cells, dtype=object)
    if cells.str.contains(r"\d:\d\d|\d[-/]\d+[-/]\d").mean() > 0.5:
        with warnings.catch_warnings(action="ignore"):
            times = pd.to_datetime(cells, errors="coerce", utc=True)
        return (times.dt.tz_localize(None).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "m"), True
    numbers = pd.to_numeric(cells.str.replace(r"[$€£%,\s]", "", regex=True), errors="coerce").to_numpy(float)
    return np.where(np.abs(numbers) < 1e30, numbers, np.nan), False


def operands(columns):
    """Each numeric column, its square, what it leaves or adds as a rate, and the spans between times."""
    read = [(numbers, timed) for numbers, timed in map(read_numbers, columns) if not np.isnan(numbers).all()]
    found = []
    for numbers in (np.nan_to_num(numbers) for numbers, _ in read):
        found += [numbers, numbers**2]
        if 0 <= numbers.min() <= numbers.max() <= 100:
            whole = 1 if numbers.max() <= 1 else 100
            found += [whole - numbers, whole + numbers]
    for start, end in combinations([numbers for numbers, timed in read if timed], 2):
        found += [np.nan_to_num(span) for span in (end - start, (end - start) % _MINUTES_A_DAY)]
    return np.array(found)


def calculate(operands, goal, fitted):
    """Estimates for every row by the formula that fits the `fitted` rows best, found by a beam search."""
    fitted = fitted[:_FITTED_ROWS]
    beam = operands[np.argsort(-_fit(operands[:, fitted], goal[fitted]))[:_BEAM]]
    formulas = list(beam[:1])
    with np.errstate(all="ignore"):
        for _ in range(_DEPTH):
            grown = _combine(beam[:, None, fitted], operands[None, :, fitted])
            scores = _fit(grown.reshape(-1, len(fitted)), goal[fitted])
            best = np.unique(-scores.round(12), return_index=True)[1][:_BEAM]
            ways, lefts, rights = np.unravel_index(best, grown.shape[:3])
            beam = _combine(beam[lefts], operands[rights])[ways, np.arange(len(ways))]
            formulas.append(beam[0])
        estimates = [_scaled(formula, goal, fitted) for formula in formulas]
    return min(estimates, key=lambda estimate: np.median(np.abs(estimate - goal)[fitted]))


def _combine(left, right):
    results = np.array([left + right, left - right, left * right, left / right, right / left])
    return np.where(np.abs(results) < 1e100, results, 0)


def _fit(formulas, goal):
    centred = formulas - formulas.mean(axis=1, keepdims=True)
    return np.abs(centred @ (goal - goal.mean())) / (np.linalg.norm(centred, axis=1) + 1e-9)


def _scaled(formula, goal, fitted):
    """With the slope and intercept that most rows agree on, whatever the exceptions."""
    slopes = np.diff(goal[fitted]) / np.diff(formula[fitted])
    slope = np.median(slopes[np.isfinite(slopes)]) if np.isfinite(slopes).any() else 0
    return slope * formula + np.median((goal - slope * formula)[fitted])
