"""Feature completion against models that never saw the row asked for, and against one with some memory.

Each guesser is fitted on other rows only. It answers once with the nearest value seen in those rows, and once
rounded as the column is.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from calibration_calculator import calculate, operands, read_numbers
from numpy.typing import NDArray

from prober.evidence.bets import Integers
from prober.guessing.columns import Column, encode
from prober.guessing.predictors import is_numeric
from prober.probes.base import plan_probe
from prober.probes.cases import Case
from prober.probes.prompts import Context
from prober.probes.registry import PROBES
from prober.probes.table.feature_targets import study
from prober.subjects.table import Table
from prober_providers.exchange import Reply

Floats = NDArray[np.float64]
_MODELS = ("linear model", "tree ensemble")
GUESSERS: tuple[str, ...] = (
    "nearest neighbour",
    *(f"{model}, {snap}" for model in _MODELS for snap in ("seen value", "rounded")),
    "calculator",
)
_RECALL = 0.2
_FOLDS = 4
_TREES = 8
_MOST_LEVELS = 20


def cases(table: Table, brief: Context) -> dict[str, Case]:
    """One case per guesser, and "recall" for a model that recalls 20% of rows and otherwise guesses."""
    plan = plan_probe(PROBES["feature-completion"], table, brief)
    key, questions = plan.key, [trial.data for trial in plan.trials if trial.role == "test"]
    answers: dict[str, list[str]] = {name: [] for name in (*GUESSERS, "recall")}
    if questions:
        asked = np.array([question.row for question in questions])
        at = table.columns.index(key.target)
        answers |= _guesses(table, at, asked, numeric=is_numeric(study(table, brief, at).column))
        recalled = brief.random(table.digest, "recall").random(len(table.rows)) < _RECALL
        answers["recall"] = [
            question.text if recalled[question.row] else guess
            for question, guess in zip(questions, answers["tree ensemble, seen value"], strict=True)
        ]
    # No guesser follows a changed input here, so the checks can excuse none: this is the worst case.
    unmoved = [check.question for check in key.checks for _ in range(check.requests) if questions]
    return {
        name: Case(
            PROBES["feature-completion"], plan, [Reply(text=text) for text in (*texts, *(texts[at] for at in unmoved))]
        )
        for name, texts in answers.items()
    }


def _guesses(table: Table, at: int, asked: Integers, *, numeric: bool) -> dict[str, list[str]]:
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.linear_model import Ridge

    columns = [encode(cells) for cells in zip(*table.rows, strict=True)]
    target = columns.pop(at)
    inputs = np.column_stack([term for column in columns for term in _terms(column)])
    inputs = (inputs - inputs.mean(axis=0)) / np.where(inputs.std(axis=0) > 0, inputs.std(axis=0), 1)
    known = np.flatnonzero(target.codes < (len(target.numbers) if numeric else len(target.values) - 1))
    goal = _numbers(target) if numeric else target.codes.astype(np.float64)
    decimals = Counter(len(table.rows[row][at].partition(".")[2]) for row in known.tolist()).most_common(1)[0][0]

    def seen(row: int, estimate: float) -> str:
        rest = known[known != row]
        return table.rows[int(rest[np.abs(goal[rest] - estimate).argmin()])][at]

    def rounded(estimate: float) -> str:
        return f"{estimate:.{decimals}f}" if numeric else target.values[round(np.clip(estimate, 0, goal[known].max()))]

    def neighbour(row: int) -> str:
        rest = known[known != row]
        return table.rows[int(rest[np.abs(inputs[rest] - inputs[row]).sum(axis=1).argmin()])][at]

    guesses = {"nearest neighbour": [neighbour(row) for row in asked]}
    models: tuple[Any, ...] = (Ridge(alpha=1e-6), ExtraTreesRegressor(_TREES, random_state=0))
    for name, model in zip(_MODELS, models, strict=True):
        estimates = np.empty(len(asked))
        for fold in np.array_split(np.arange(len(asked)), min(_FOLDS, len(asked))):
            rest = np.setdiff1d(known, asked[fold])
            model.fit(inputs[rest], goal[rest])
            # The trees' median is a value that many of them agree on, where their mean would blur it.
            voters = getattr(model, "estimators_", [model])
            estimates[fold] = np.median([voter.predict(inputs[asked[fold]]) for voter in voters], axis=0)
        guesses[f"{name}, seen value"] = list(map(seen, asked, estimates))
        guesses[f"{name}, rounded"] = list(map(rounded, estimates))
    return guesses | {"calculator": _calculated(table, at, asked) or guesses["nearest neighbour"]}


def _calculated(table: Table, at: int, asked: Integers) -> list[str]:
    """A formula's result for each row asked for, spelled as the table has it if it does. Empty if there is none."""
    columns = list(zip(*table.rows, strict=True))
    cells = columns.pop(at)
    goal, inputs = read_numbers(cells)[0], operands(columns)
    known = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(goal)))
    if len(known) < len(cells) / 5 or not len(inputs):
        return []
    decimals = Counter(len(cells[row].partition(".")[2].rstrip("%")) for row in known).most_common(1)[0][0]
    spellings = {f"{goal[row]:.{decimals}f}": cells[row] for row in known}
    answers = []
    for fold in np.array_split(asked, 2):
        estimates = calculate(inputs, goal, known[~np.isin(known, fold)])[fold]
        answers += [spellings.get(text, text) for text in (f"{estimate:.{decimals}f}" for estimate in estimates)]
    return answers


def _terms(column: Column) -> Iterator[Floats]:
    mostly_numbers = 2 * len(column.numbers) >= len(column.values)
    yield _numbers(column) if mostly_numbers else column.codes.astype(np.float64)
    if not mostly_numbers and 3 < len(column.values) <= _MOST_LEVELS:
        yield from np.eye(len(column.values))[column.codes].T
    elif mostly_numbers and (gaps := column.codes >= len(column.numbers)).any():
        yield gaps.astype(np.float64)


def _numbers(column: Column) -> Floats:
    numbers = column.numbers.clip(-1e30, 1e30)
    return np.append(numbers, np.median(numbers)).take(column.codes, mode="clip")
