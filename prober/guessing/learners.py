"""What two small scikit-learn models can predict with no memory of the table: a cell, or the next row."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prober.errors import UsageError
from prober.evidence.bets import Integers
from prober.guessing.columns import encode
from prober.guessing.transforms import quantities, z_scores
from prober.subjects.table import Table

Floats = NDArray[np.float64]
_MOST_LEVELS = 10
_TREES = 25


def feature_matrix(columns: Sequence[Sequence[str]]) -> Floats:
    """Quantities as z-scores, missing ones at the mean, and an indicator for each common category."""
    parts = []
    for cells in columns:
        if (numbers := quantities(cells)) is not None:
            parts.append(np.nan_to_num(z_scores(numbers))[:, None])
        else:
            codes = encode(cells).codes
            common = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_LEVELS]
            parts.append((codes[:, None] == common).astype(np.float64))
    return np.hstack(parts)


def learned_guesses(
    known: Floats, answers: NDArray[Any], asked: Floats, *, classify: bool, seed: int
) -> dict[str, NDArray[Any]]:
    """By model, its guesses for the rows `asked`, once fitted on the rows `known`. Classes are integers."""
    from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
    from sklearn.linear_model import Ridge

    if len(np.unique(answers)) == 1:
        return dict.fromkeys(("linear", "gradient_boosting"), np.full(len(asked), answers[0]))
    # Least squares has a closed form, so for classes too there is no convergence to warn of.
    classes = np.unique(answers)
    linear = Ridge().fit(known, answers[:, None] == classes if classify else answers).predict(asked)
    trees = (GradientBoostingClassifier if classify else GradientBoostingRegressor)(
        n_estimators=_TREES, learning_rate=0.2, max_features=min(known.shape[1], 8), random_state=seed
    )
    return {
        "linear": classes[linear.argmax(axis=1)] if classify else linear,
        "gradient_boosting": trees.fit(known, answers).predict(asked),
    }


_LAGS = 3
_WINDOW = 25
# Places in a window of consecutive rows. No held-out row is a feature or an answer in fitting or choosing.
_FITTED, _CHOOSING, _HELD_OUT = np.arange(_LAGS, 13), np.arange(13, 17), np.arange(17, _WINDOW)
_FEWEST_WINDOWS, _MOST_WINDOWS = 2, 60
_MOST_READ, _MOST_TESTED = 1000, 12
_MOST_CLASSES = 4


@dataclass(frozen=True, kw_only=True)
class RowIndependence:
    rejected: bool
    """Whether earlier rows predict later ones."""
    p_value: float | None
    """Corrected over the columns tested. None if the table is too short, or none of its columns varies."""
    columns: tuple[str, ...] = ()
    """The columns that give it away, the clearest first."""


def row_independence(table: Table, confidence: float = 0.99, seed: int = 0) -> RowIndependence:
    """Test whether the rows are in random order. If they are, it rejects at most 1 - `confidence` of the time."""
    if not 0 < confidence < 1:
        raise UsageError(f"confidence is {confidence}. Give a number between 0 and 1, such as 0.99.")
    rng = np.random.default_rng(seed % 2**64)
    rows = _windows(table, rng)
    columns = _ranked_columns(table, rows, rng) if len(rows) >= _FEWEST_WINDOWS else {}
    if not columns:
        return RowIndependence(rejected=False, p_value=None)
    tested = sorted(columns, key=lambda name: -_promise(columns[name]))[:_MOST_TESTED]
    p_values = {
        name: _p_value(columns[name], [columns[other] for other in tested if other != name], int(rng.integers(2**31)))
        for name in tested
    }
    corrected = {name: min(1.0, p * len(tested)) for name, p in p_values.items()}
    telling = tuple(sorted((name for name in tested if corrected[name] < 1 - confidence), key=corrected.__getitem__))
    return RowIndependence(rejected=bool(telling), p_value=min(corrected.values()), columns=telling)


def _windows(table: Table, rng: np.random.Generator) -> Integers:
    """The indexes of runs of consecutive rows from all over the table, one run to a line."""
    stretches = pairwise([0, *table.breaks, len(table.rows)])
    starts = np.array([at for start, stop in stretches for at in range(start, stop - _WINDOW + 1, _WINDOW)], np.int64)
    return np.asarray(rng.permutation(starts)[:_MOST_WINDOWS, None] + np.arange(_WINDOW), np.int64)


def _ranked_columns(table: Table, rows: Integers, rng: np.random.Generator) -> dict[str, Floats]:
    """Each varying column as standardized ranks in natural order, so that no outlier decides a test."""
    from scipy.stats import rankdata

    sample = [table.rows[row] for row in rows.ravel().tolist()]
    columns = {}
    for at in sorted(rng.permutation(len(table.columns))[:_MOST_READ].tolist()):
        ranks = rankdata(encode([row[at] for row in sample]).codes)
        if np.ptp(ranks):
            columns[table.columns[at]] = ((ranks - ranks.mean()) / ranks.std()).reshape(rows.shape)
    return columns


def _promise(column: Floats) -> float:
    """How strongly the fitted rows go with those just before them."""
    return max(abs(float((column[:, _FITTED] * column[:, _FITTED - lag]).mean())) for lag in range(1, _LAGS + 1))


def _p_value(column: Floats, others: list[Floats], seed: int) -> float:
    def features(places: Integers) -> Floats:
        own = [column[:, places - lag] for lag in range(1, _LAGS + 1)]
        return np.column_stack([part.ravel() for part in (*own, *(other[:, places - 1] for other in others))])

    levels, codes = np.unique(column, return_inverse=True)
    classify = len(levels) <= _MOST_CLASSES
    answers: NDArray[Any] = codes.reshape(column.shape) if classify else column

    def losses(guesses: Any, places: Integers) -> Floats:
        errors = answers[:, places].ravel() - guesses
        return np.asarray(errors != 0 if classify else errors**2, np.float64)

    asked = np.vstack([features(_CHOOSING), features(_HELD_OUT)])
    models = learned_guesses(features(_FITTED), answers[:, _FITTED].ravel(), asked, classify=classify, seed=seed)
    split = len(column) * len(_CHOOSING)
    better = min(models.values(), key=lambda guesses: float(losses(guesses[:split], _CHOOSING).sum()))
    # The held-out rows' own mean or mode: a model cannot win just by a luckier estimate of it.
    truth = answers[:, _HELD_OUT].ravel()
    constant = np.bincount(truth).argmax() if classify else truth.mean()
    return _paired_p_value(losses(constant, _HELD_OUT) - losses(better[split:], _HELD_OUT))


def _paired_p_value(gains: Floats) -> float:
    """A one-sided paired t-test."""
    from scipy.special import stdtr

    spread = float(gains.std(ddof=1))
    if not spread:
        return 0.5 ** len(gains) if gains[0] > 0 else 1.0
    return max(float(stdtr(len(gains) - 1, -gains.mean() / spread * len(gains) ** 0.5)), np.finfo(float).tiny.item())
