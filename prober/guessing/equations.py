"""Finds equations among the columns of a row, such as `total = qty * price * (1 - discount) + shipping`.

Multiplied out, such a formula is a sum of a few terms, each a product or ratio of up to three columns. The terms
are picked one at a time, each the one that best explains what the others leave. A share such as `a / (a + b + c)`
is such a sum once it is turned upside down, so each column's reciprocal is tried too.
"""

from collections.abc import Mapping
from functools import cache
from itertools import combinations

import numpy as np

from prober.evidence.bets import Integers
from prober.guessing.columns import Column, Floats
from prober.guessing.predictors import is_numeric, regress, spread

_MOST_COLUMNS = 10
_MOST_TERMS = 7
_FEWEST_ROWS, _PICKING_ROWS, _TRIED_ROWS = 40, 60, 200
_TWINS = 0.9999
_UNEXPLAINED = 0.02
_NEARLY_EXACT = 0.01
_NEEDED = 4.0
_ROUNDING = 1e-4


def solved_from(name: str, column: Column, others: Mapping[str, Column], rows: Integers, place: int) -> str | None:
    """A column that an equation gives and that gives this one away: `name` itself, or one whose formula needs it.

    `rows` are in a random order. In a wide table, only the columns around `place` among the `others` are tried.
    """
    if not is_numeric(column) or len(rows) < _FEWEST_ROWS:
        return None
    names, numbers = _numbers(name, column, others, rows[:_TRIED_ROWS], place)
    count = len(names)
    if count < 3:
        return None
    factors = np.vstack([numbers, np.divide(1, numbers, out=np.zeros_like(numbers), where=numbers != 0)])
    factors = np.vstack([factors, np.ones(numbers.shape[1])])
    terms, uses = _terms(count)
    goals = np.array([goal for goal in range(2 * count) if goal < count or numbers[goal - count].all()])
    head = factors[:, :_PICKING_ROWS]
    picks, unexplained = _pick(head[goals], head[terms[0]] * head[terms[1]] * head[terms[2]], uses[goals % count])
    for at in np.flatnonzero((unexplained <= _UNEXPLAINED) | (goals % count == 0)).tolist():
        goal, result, picked = factors[goals[at]], goals[at] % count, picks[at]
        if (result and not uses[0, picked].any()) or not (scatter := spread(goal)):
            continue
        values = factors[terms[:, picked]].prod(axis=0).T
        if (error := _error(goal, values)) > _NEARLY_EXACT * scatter:
            continue
        without_target = factors[np.where(terms[:, picked] % count, terms[:, picked], -1)].prod(axis=0).T
        if not result or _error(goal, without_target) > _NEEDED * error + _ROUNDING * scatter:
            return names[int(result)]
    return None


def _numbers(
    name: str, column: Column, others: Mapping[str, Column], rows: Integers, place: int
) -> tuple[list[str], Floats]:
    """The target and the numeric columns nearest to it, one to a line. A gap is 0, as an empty discount is."""
    nearest = [other for _, other in sorted(enumerate(others), key=lambda pair: abs(pair[0] + 0.5 - place))]
    columns = {name: column} | {other: others[other] for other in nearest if is_numeric(others[other])}
    columns = {other: cells for other, cells in columns.items() if not cells.timed}
    numbers = np.array([np.append(c.numbers, 0).take(c.codes[rows], mode="clip") for c in columns.values()])
    numbers = numbers.clip(-1e30, 1e30)
    numbers /= np.abs(numbers).max(axis=1, keepdims=True, initial=1e-30)
    numbers[np.abs(numbers) < 1e-12] = 0
    # A column's twin, such as a total with tax, would explain it and hide its formula.
    unit = _unit(numbers)
    twins = np.triu(np.abs(unit @ unit.T) >= _TWINS, 1).sum(axis=0)
    kept = [at for at in range(len(numbers)) if not at or (unit[at].any() and not twins[at])][:_MOST_COLUMNS]
    return [list(columns)[at] for at in kept], numbers[kept]


@cache
def _terms(count: int) -> tuple[Integers, np.typing.NDArray[np.bool_]]:
    """The three factors of each term, and the terms that use each column. Factors are columns, reciprocals and 1."""
    one = 2 * count
    terms = np.array(
        [
            (*factors, one, one)[:3]
            for size in (1, 2, 3)
            for factors in combinations(range(one), size)
            if len({factor % count for factor in factors}) == size and (size < 3 or factors[0] < count)
        ]
    ).T
    return terms, ((terms % count == np.arange(count)[:, None, None]) & (terms != one)).any(axis=1)


def _pick(goals: Floats, terms: Floats, barred: np.typing.NDArray[np.bool_]) -> tuple[Integers, Floats]:
    """Forward selection for all goals at once: each one's terms, and the share of its variance that they leave."""
    rest, terms = _unit(goals), _unit(terms)
    unused = np.where(barred, np.inf, 1.0)
    """The squared length of the part of each term that the picked ones do not span."""
    bases, picks = np.zeros((_MOST_TERMS, *goals.shape)), []
    for step in range(_MOST_TERMS):
        picks.append(((rest @ terms.T) ** 2 / np.maximum(unused, 1e-9)).argmax(axis=1))
        new = terms[picks[-1]]
        bases[step] = new = _unit(new - np.einsum("sg,sgr->gr", np.einsum("sgr,gr->sg", bases, new), bases))
        rest -= new * np.einsum("gr,gr->g", rest, new)[:, None]
        unused -= (new @ terms.T) ** 2
    return np.array(picks).T, np.einsum("gr,gr->g", rest, rest)


def _unit(lines: Floats) -> Floats:
    centred: Floats = lines - lines.mean(axis=1, keepdims=True)
    centred /= np.sqrt(np.einsum("ij,ij->i", centred, centred))[:, None] + 1e-100
    return centred


def _error(goal: Floats, terms: Floats) -> float:
    return float(np.median(np.abs(regress(goal, terms) - goal)))
