"""Two small scikit-learn models, for what can be predicted with no memory of the table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prober.scoring.columns import encode
from prober.scoring.transforms import quantities, z_scores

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
