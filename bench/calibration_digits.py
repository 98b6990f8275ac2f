"""The last-digits probe against blind scorers that know more than its gate's, and against a model with some memory.

Each scorer is fitted on the other rows, and scores a whole candidate row by adding up its changed cells. It shares no
code with the gate.
"""

import string
import warnings
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
from calibration_calculator import calculate, operands, read_numbers
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.linear_model import Ridge

from prober.probes.base import plan_probe
from prober.probes.cases import Case
from prober.probes.registry import PROBES
from prober_providers.exchange import Reply, Token

SCORERS = ("digit forest", "tree ensemble", "linear model", "calculator", "character model", "all together")
_RECALL, _FOLDS, _TREES, _ORDER = 0.2, 3, 10, 5


def cases(table, context):
    """One case for each scorer, and "recall" for a model that knows 20% of the rows and has no idea of the rest."""
    plan = plan_probe(PROBES["last-digits"], table, replace(context, scores_text=True, mode="base"))
    line_ups, rng = [trial.data for trial in plan.trials], context.random(table.digest, "recall")
    rows = np.array([line_up.row for line_up in line_ups for _ in line_up.draws], int)
    written = [line for request in plan.requests for line in request.continuations]
    # A long row is cut, and what is cut off is the same in every candidate.
    candidates = [table.split(line + table.lines[row][len(line) :]) for line, row in zip(written, rows, strict=True)]
    scores = dict.fromkeys(SCORERS, np.zeros(len(rows)))
    with warnings.catch_warnings(action="ignore"):
        for name in plan.figures["columns"] if len(rows) else ():
            own = _column_scores(table, table.columns.index(name), rows, candidates)
            own["all together"] = sum(own.values())
            scores = {scorer: scores[scorer] + np.nan_to_num(own[scorer]) for scorer in SCORERS}
    known = rng.random(len(table.rows)) < _RECALL
    scores["recall"] = np.array(
        [known[row] and table.lines[row].startswith(line) for row, line in zip(rows, written, strict=True)]
    )
    ends = np.cumsum([len(line_up.draws) for line_up in line_ups], dtype=int)

    def replies(flat):
        # A real model's scores never tie.
        lines = np.split(flat + 1e-9 * rng.random(len(flat)), ends)[:-1]
        return [Reply(text="", log_probs=tuple(line.tolist())) for line in lines]

    return {name: Case(PROBES["last-digits"], plan, replies(flat)) for name, flat in scores.items()}


def window_cases(table, context):
    """As `cases`, for models that score each digit."""
    scanning = replace(context, scores_text=True, scores_tokens=True, scores_digits=True, mode="base")
    plan, rng = plan_probe(PROBES["last-digits"], table, scanning), context.random(table.digest, "recall")
    cells = [cell for trial in plan.trials for cell in _cells(table, trial)]
    scores = {name: np.zeros((len(cells), 10)) for name in (*SCORERS, "recall")}
    with warnings.catch_warnings(action="ignore"):
        for column in {column for _, column, _ in cells}:
            own = [at for at, cell in enumerate(cells) if cell[1] == column]
            rows = np.repeat([cells[at][0] for at in own], 10)
            found = _column_scores(table, column, rows, [each for at in own for each in cells[at][2]])
            for scorer, flat in (found | {"all together": sum(found.values())}).items():
                scores[scorer][own] = np.nan_to_num(flat).clip(-1000, 1000).reshape(-1, 10)
    known = rng.random(len(table.rows)) < _RECALL
    for at, (row, _, candidates) in enumerate(cells):
        scores["recall"][at] = [5.0 * (known[row] and tuple(each) == table.rows[row]) for each in candidates]

    def replies(lines):
        digits = (
            dict(zip(string.digits, line.tolist(), strict=True)) for line in lines + 1e-6 * rng.random(lines.shape)
        )
        tokens = ([Token(at + 1, 0, digits=next(digits)) for at in each.digits_at] for each in plan.requests)
        return [Reply(text="", log_probs=(0,), tokens=tuple(each)) for each in tokens]

    return {name: Case(PROBES["last-digits"], plan, replies(lines)) for name, lines in scores.items()}


def _cells(table, trial):
    """Each one's row and column, and the row's cells with each digit in its place."""
    for start, end in pairwise((0, *trial.data.ends)):
        written = trial.truth[start : end - 1]
        row = next(row for row, line in enumerate(table.lines) if line == written or line[:400] == written[:400])
        for at in (cell.at - start for cell in trial.data.cells if start <= cell.at < end):
            line = table.lines[row]
            candidates = [table.split(line[:at] + digit + line[at + 1 :]) for digit in string.digits]
            yield (
                row,
                next(column for column, (a, b) in enumerate(zip(*candidates[:2], strict=True)) if a != b),
                candidates,
            )


def _column_scores(table, at, rows, candidates):
    count = len(table.rows)
    columns = list(zip(*table.rows, *candidates, strict=True))
    numbers = np.column_stack([_numbers(cells) for cells in columns])
    above = numbers[np.concatenate([np.arange(count), rows]) - 1]
    above[np.concatenate([np.arange(count), rows]) == 0] = 0
    inputs = np.column_stack([np.delete(numbers, at, axis=1), above])
    inputs = (inputs - inputs.mean(axis=0)) / (inputs.std(axis=0) + 1e-9)
    cells, goal = columns[at], read_numbers(columns[at])[0]
    digits = np.array([int(cell[-1]) if cell[-1:].isdigit() else -1 for cell in cells])
    stems = [[_numeral(cell[-2:-1]), _numeral(cell[:-1]), len(cell)] for cell in cells]
    terms = operands([each for other, each in enumerate(columns) if other != at])
    scores = {name: np.zeros(len(rows)) for name in SCORERS[:-1]}
    for fold in range(_FOLDS):
        asked = np.flatnonzero(rows % _FOLDS == fold)
        tried, fitted = count + asked, np.setdiff1d(np.flatnonzero(~np.isnan(goal[:count])), rows[asked])
        if not len(asked):
            continue
        hints = np.column_stack([stems, inputs])
        forest = ExtraTreesClassifier(2 * _TREES, min_samples_leaf=3, max_features=0.5, random_state=0)
        chances = forest.fit(hints[fitted], digits[fitted]).predict_proba(hints[tried])
        scores["digit forest"][asked] = np.log((chances * (forest.classes_ == digits[tried, None])).sum(axis=1) + 0.05)
        trees = ExtraTreesRegressor(_TREES, max_features=0.5, random_state=0).fit(inputs[fitted], goal[fitted])
        estimates = {
            "tree ensemble": np.median([tree.predict(inputs[tried]) for tree in trees.estimators_], axis=0),
            "linear model": Ridge(alpha=1e-6).fit(inputs[fitted], goal[fitted]).predict(inputs[tried]),
        }
        if len(terms):
            estimates["calculator"] = calculate(terms, goal, np.random.default_rng(0).permutation(fitted))[tried]
        for name, estimate in estimates.items():
            errors = np.abs(estimate - goal[tried])
            scores[name][asked] = -np.log1p((errors / (np.nanmedian(errors) + 1e-12)) ** 2)
        endings = Counter(
            f"^{cells[row]}"[-size:] for row in fitted for size in range(1, min(_ORDER, len(cells[row]) + 1) + 1)
        )
        scores["character model"][asked] = [_smoothed(f"^{cells[row]}", endings) for row in tried]
    return scores


def _numbers(cells):
    numbers = read_numbers(cells)[0]
    if np.isnan(numbers).mean() > 0.5:
        return np.unique(cells, return_inverse=True)[1]
    return np.where(np.isnan(numbers), np.nanmedian(numbers), numbers)


def _numeral(text):
    try:
        return float(np.nan_to_num(float(text), posinf=0, neginf=0).clip(-1e30, 1e30))
    except ValueError:
        return -1.0


def _smoothed(cell, endings):
    """The log-probability of the last digit after those before it, from longer and longer contexts."""
    chance = 0.1
    for size in range(1, min(_ORDER, len(cell)) + 1):
        after_stem = sum(endings[cell[-size:-1] + digit] for digit in "0123456789")
        chance = (endings[cell[-size:]] + 4 * chance) / (after_stem + 4)
    return np.log(chance)
