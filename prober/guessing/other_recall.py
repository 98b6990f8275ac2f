"""Signs that a model knows the table, though not as the next row of this copy.

Blind guessers show them too, on some tables, and no test bounds how often. So they withhold a clean verdict and never
give evidence.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from prober.evidence.bets import Integers
from prober.evidence.statistics import binomial_tail
from prober.guessing.analysis import Analysis, fingerprints
from prober.guessing.guessers import pattern_guesses
from prober.replies.cells import NO_ANSWER, is_rounding, loose
from prober.replies.rows import Layout

_SHOWN_ROWS = 10
_FEWEST_ROWS = 5
_LEAST_CHANCE = 0.01
_MARGIN = 1.5
_RARE = 1e-3
_NEARLY_ALL = 0.9
_VERY_RARE = 1e-6
_FEWEST_SHIFTED, _ALL_BUT_A_FEW = 20, 0.95


@dataclass(frozen=True, kw_only=True)
class Chances:
    """How often the best blind guesser shows each sign, on the rows asked for."""

    rows: tuple[int, ...]
    """The fingerprint of each of the table's rows."""
    later_row: float
    """The share of its answers that are a row which the file first has after the target."""
    columns: tuple[float, ...]
    """For each compared column, the share of its cells that it gets right."""


class Miss(NamedTuple):
    target: int
    """The row that was asked for."""
    cells: Sequence[str]
    truth: Sequence[str]
    fingerprint: int
    """Of the whole answer."""
    in_prompt: bool


def blind_chances(analysis: Analysis, targets: Integers, rng: np.random.Generator) -> Chances:
    columns, truth = analysis.columns, analysis.truth
    guesses = [*analysis.blind_guesses(targets).values()]
    # Rows put together from the cells just shown, and the last row with some of its cells exchanged for such.
    for kept in (0.0, 0.7):
        back = rng.integers(1, _SHOWN_ROWS + 1, (len(columns), len(targets)))
        sources = np.maximum(targets - np.where(rng.random(back.shape) < kept, 1, back), 0)
        cells = [column.cells(column.codes[rows]) for column, rows in zip(columns, sources, strict=True)]
        guesses.append(fingerprints(map(analysis.layout.join, zip(*cells, strict=True))))
    values, firsts = np.unique(truth, return_index=True)
    places = np.searchsorted(values, guesses).clip(max=len(values) - 1)
    later = (values[places] == guesses) & (firsts[places] > targets)
    return Chances(
        rows=tuple(truth.tolist()),
        later_row=float(later.mean(axis=1).max()),
        columns=tuple(_best_share(column.codes, targets) for column in columns),
    )


def _best_share(codes: Integers, targets: Integers) -> float:
    guesses = np.array([guessed[targets] for _, guessed in pattern_guesses(codes)])
    right = max((guesses == codes[targets]).sum(axis=1).max(), np.bincount(codes[targets]).max())
    return round(float(right) / len(targets), 3)


def other_recall(layout: Layout, chances: Chances, misses: Sequence[Miss], answered: int) -> tuple[int, str]:
    """The count of real rows from elsewhere in the file, and why the model cannot be cleared, if so."""
    rows = {place: row for place, row in enumerate(chances.rows) if row != NO_ANSWER}
    count, unexplained = _rows_from_elsewhere(rows, misses, answered, chances.later_row)
    if unexplained:
        return count, (
            f"But {count} of its other answers are real rows from elsewhere in the file, more than guessing explains. "
            "It may know a copy in another order; audit that copy, if you have it."
        )
    if layout.token_length is None and (shifted := _shifted_rows(rows, misses)):
        where = f"the row {abs(shifted[0])} {'below' if shifted[0] > 0 else 'above'} the one asked for"
        return count, f"But {shifted[1]} of its wrong answers are {where}. It may know a copy in another order."
    if known := _known_column(layout, misses, chances.columns):
        name = layout.names[known[0]]
        return count, (
            f"But {known[1]} of its wrong rows have the right {name!r}, so it may know an altered copy. "
            f"If that column can be worked out, run again with --mask {name!r}."
        )
    return count, ""


def _rows_from_elsewhere(
    rows: Mapping[int, int], misses: Sequence[Miss], answered: int, chance: float
) -> tuple[int, bool]:
    """How many misses are real rows that their prompt did not hold, and whether guessing fails to explain them.

    `rows` are fingerprints by place. Only rows from further down decide, since no way of copying reaches those.
    """
    firsts = {value: place for place, value in sorted(rows.items(), reverse=True)}
    real = [miss for miss in misses if miss.fingerprint in firsts and not miss.in_prompt]
    later = sum(firsts[miss.fingerprint] > miss.target for miss in real)
    if later < _FEWEST_ROWS:
        return len(real), False
    return len(real), binomial_tail(later, answered, _MARGIN * chance + _LEAST_CHANCE) < _RARE


def _shifted_rows(rows: Mapping[int, int], misses: Sequence[Miss]) -> tuple[int, int] | None:
    """A distance from the target at which nearly every wrong answer stands in the file; and how many do.

    In a table of few distinct rows any guess is a real row, but not always the same one. Of the rows above the
    target, only the one before the last counts: it comes next in a copy that is sorted the other way.
    """
    if len(misses) < _FEWEST_SHIFTED:
        return None
    # Where most rows are alike, always giving that row matches at any distance.
    if max(Counter(miss.fingerprint for miss in misses).values()) >= _ALL_BUT_A_FEW * len(misses):
        return None
    for shift in (*range(1, _SHOWN_ROWS), -2):
        found = [rows[at] == miss.fingerprint for miss in misses if (at := miss.target + shift) in rows]
        if len(found) >= _FEWEST_SHIFTED and sum(found) >= _ALL_BUT_A_FEW * len(found):
            return shift, sum(found)
    return None


def _known_column(layout: Layout, misses: Sequence[Miss], chances: Sequence[float]) -> tuple[int, int] | None:
    """A column that nearly every wrong row has right, far beyond guessing; and in how many."""
    allowed, twins = int(len(misses) * (1 - _NEARLY_ALL)), layout.twins()
    for at, chance in zip(layout.compared, chances, strict=True):
        wrong = 0
        for miss in misses:
            cell, truth = miss.cells[at] if at < len(miss.cells) else "", miss.truth[at]
            right = cell == truth or loose(cell, twins) == loose(truth, twins) or is_rounding(cell, truth, digits=1)
            wrong += not right
            if wrong > allowed:
                break
        else:
            if binomial_tail(len(misses) - wrong, len(misses), max(chance, _LEAST_CHANCE)) < _VERY_RARE:
                return at, len(misses) - wrong
    return None
