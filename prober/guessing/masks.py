"""Finds the columns that the order of the rows gives away."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from prober.evidence.bets import Integers, Urns
from prober.guessing.carries import find_carries
from prober.guessing.columns import Column
from prober.guessing.guessers import (
    NO_GUESS,
    STEP,
    SUCCESSOR,
    or_previous,
    pattern_guesses,
    step_guesses,
    successor_guesses,
)

_FEWEST_CHANGES = 20
_ONE_WAY = 0.8
_OFTEN_RIGHT = 0.3
_OFTEN_CARRIED = 0.15
_LOG_EVIDENCE = math.log(100)
_MARGIN = 1.5
_ROWS_REHEARSED = 600
_ROWS_SHOWN = 10
_MOST_ROUNDS, _MOST_CUES = 8, 24


class Masks(NamedTuple):
    reasons: dict[str, str]
    """Why each masked column is masked, in the table's order."""
    carried: dict[str, Integers]
    """Guesses for the columns that are carried from earlier rows, even if too seldom to be masked."""


def find_masks(columns: Mapping[str, Column], requested: Collection[str], ends: Integers, *, urns: bool) -> Masks:
    """The columns that must count in no hit. `ends` are the rows' block ends.

    Only with `urns` do a guesser's few lucky rows pass for memory, so that more columns must go.
    """
    reasons = {
        name: reason
        for name, column in columns.items()
        if (reason := "masked on request" if name in requested else mask_reason(column, ends))
    }
    often, carried = _carried(columns, columns.keys() - reasons.keys(), ends)
    # Where no column would be left, the gate finds out whether the carried values add up to whole rows.
    if len(reasons) + len(often) < len(columns):
        reasons |= often
        if urns:
            reasons |= _giveaways(columns, reasons, carried, ends)
    return Masks({name: reasons[name] for name in columns if name in reasons}, carried)


def mask_reason(column: Column, ends: Integers) -> str | None:
    """Why the column's own order gives it away, or None if it does not."""
    return _sorted_reason(column) or _guessed_reason(column, ends)


def _carried(
    columns: Mapping[str, Column], wanted: Collection[str], ends: Integers
) -> tuple[dict[str, str], dict[str, Integers]]:
    """Of the `wanted` columns: why to mask those that are often carried, and guesses for all that ever are."""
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
    return reasons, guesses


def _giveaways(
    columns: Mapping[str, Column], masked: Collection[str], carried: Mapping[str, Integers], ends: Integers
) -> dict[str, str]:
    """More columns to mask, one at a time, for as long as a guesser gets whole rows of the rest.

    The gate sees only the rows asked for, where a guesser that is right now and then may be unlucky, and a cleverer
    one not. Several hundred rows show it.
    """
    left = [name for name, column in columns.items() if name not in masked and len(column.values) > 2]
    if len(ends) <= _ROWS_SHOWN or not left:
        return {}
    rows = np.linspace(0, len(ends) - 1, min(len(ends), _ROWS_REHEARSED)).astype(np.int64)
    by_cell = {name: dict(_cell_guesses(columns[name], carried.get(name), rows)) for name in left}
    cues = [name for name in columns if name in masked][:_MOST_CUES]
    reasons: dict[str, str] = {}
    while left and len(reasons) < _MOST_ROUNDS:
        codes = np.array([columns[name].codes for name in left])
        guesses = {guesser: np.array([by_cell[name][guesser] for name in left]) for guesser in by_cell[left[0]]}
        for cue in (None, *cues):
            sources = successor_guesses(np.arange(len(ends)), columns[cue].codes if cue else _kinds(codes))[rows]
            guesser = f"{SUCCESSOR} by the column {cue!r}" if cue else SUCCESSOR
            guesses[guesser] = codes[:, np.where(sources == NO_GUESS, rows - 1, sources)]
        if not (winner := _row_winner(codes, guesses, rows, ends)):
            break
        scores = [Urns(c, rows, ends[rows]).log_e_value(g) for c, g in zip(codes, guesses[winner], strict=True)]
        reasons[left.pop(int(np.argmax(scores)))] = f"with it, {winner} gets whole rows right"
    return reasons


def _cell_guesses(column: Column, carried: Integers | None, rows: Integers) -> Iterator[tuple[str, Integers]]:
    codes = column.codes
    guesses = dict(pattern_guesses(codes))
    steps, successors = (or_previous(guessed, codes) for guessed in (step_guesses(column), guesses[SUCCESSOR]))
    yield STEP, steps[rows]
    yield f"{SUCCESSOR} in each column", successors[rows]
    rivals = [steps, successors, np.full(len(codes), np.bincount(codes).argmax()), *guesses.values()]
    if carried is not None:
        rivals.append(or_previous(carried, codes))
    yield "the best guesser for each column", max(rivals, key=lambda guessed: np.count_nonzero(guessed == codes))[rows]


def _row_winner(codes: Integers, guesses: Mapping[str, Integers], rows: Integers, ends: Integers) -> str | None:
    """The guesser that best passes for memory, if any does, when answers are skipped as in `row-completion`."""
    truth = _row_ids(codes)
    kinds, firsts = np.unique(truth, return_index=True)
    shown = truth[np.maximum(rows - np.arange(1, _ROWS_SHOWN + 1)[:, None], 0)]
    urns, winner, best = None, None, _LOG_EVIDENCE
    for guesser, cells in guesses.items():
        answers = _row_ids(cells)
        skipped = (shown == answers).any(axis=0)
        if 2 * len(kinds) >= len(truth):
            skipped |= firsts.take(np.searchsorted(kinds, answers), mode="clip") < rows
        if ((answers == truth[rows]) & ~skipped).any():
            urns = urns or Urns(truth, rows, ends[rows])
            if (score := urns.log_e_value(answers, skipped)) >= best:
                winner, best = guesser, score
    return winner


def _row_ids(codes: Integers) -> Integers:
    """A hash of each row's codes, which are given a column to a line."""
    ids: Integers = (np.random.default_rng(0).integers(2**62, size=len(codes)) @ codes) % 2**62
    return ids


def _kinds(codes: Integers) -> Integers:
    return np.unique(_row_ids(codes), return_inverse=True)[1]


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
