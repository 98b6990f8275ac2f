"""Prediction: does the model predict a target better on the table as written than on an altered copy?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from prober.probes.base import Mark, Marks, Probe, Response
from prober.probes.table.descriptive.cell_questions import read_cell
from prober.probes.table.descriptive.prediction_plan import Case, PredictionKey, Version, plan_prediction, version_names
from prober.probes.table.descriptive.questions import describe, not_testable
from prober.results import Judgement, Outcome
from prober.scoring.cells import fingerprint
from prober.scoring.transforms import number_in
from prober.subjects.table import Table

_LARGEST_ERROR = 1e150
"""Keeps sums of squares finite."""


def _judge(key: PredictionKey, responses: Sequence[Response], alpha: float) -> Judgement:
    if key.obstacle:
        return not_testable(key.obstacle)
    scores: dict[Version, dict[int, float]] = {}
    outcomes = []
    for case, outcome, score in _scored(key, responses):
        outcomes.append(outcome)
        if outcome == "answered":
            scores.setdefault(case.version, {})[case.row] = score
    details = _details(key, scores)
    classes = scores.get("original", {}) if key.spread is None else {}
    hits = int(sum(classes.values()))
    judgement = describe(responses, outcomes, _reason(details), hits=hits, trials=len(classes), details=details)
    return replace(judgement, modal_rate=details["baselines"].get("majority"))


def _score(key: PredictionKey, case: Case, outcome: Outcome, value: str) -> tuple[Outcome, float]:
    """1 or 0 for a class, or else the squared error in the original's units."""
    if outcome != "answered" or key.spread is None:
        return outcome, float(value.casefold() == case.truth.casefold())
    if (number := number_in(value)) is None:
        return "refused", 0.0
    error = abs(number - float(case.truth)) * (key.spread if case.version == "standardized" else 1)
    return outcome, min(error, _LARGEST_ERROR) ** 2


def _details(key: PredictionKey, scores: dict[Version, dict[int, float]]) -> dict[str, Any]:
    original, altered = scores.get("original", {}), scores.get("perturbed", {})
    drops = [original[row] - altered[row] for row in original if row in altered]
    baselines = (key.baselines or {}) if original else {}
    return {
        "target": key.columns[-1],
        "features": len(key.columns) - 1,
        "metric": "accuracy" if key.spread is None else "mse",
        "scores": {version: fmean(by_row.values()) for version, by_row in scores.items()},
        "answered": {version: len(by_row) for version, by_row in scores.items()},
        "baselines": {name: fmean(by_row[row] for row in original) for name, by_row in baselines.items()},
        "drop": fmean(drop if key.spread is None else -drop for drop in drops) if drops else None,
    }


def _reason(details: dict[str, Any]) -> str:
    metric, spec = ("Accuracy", ".0%") if details["metric"] == "accuracy" else ("Mean squared error", ".3g")
    model, baselines = (
        ", ".join(f"{name.replace('_', ' ')} {score:{spec}}" for name, score in details[part].items())
        for part in ("scores", "baselines")
    )
    return f"{metric} on {details['target']!r}: {model}{f' (baselines: {baselines})' if baselines else ''}."


def _scored(key: PredictionKey, responses: Sequence[Response]) -> Iterator[tuple[Case, Outcome, float]]:
    known = {fingerprint(case.truth) for case in key.cases}
    for case, response in zip(key.cases, responses, strict=True):
        yield case, *_score(key, case, *read_cell(response, version_names(key.columns, case.version), known))


def _marks(key: PredictionKey, responses: Sequence[Response]) -> Marks:
    for at, (case, outcome, score) in enumerate(_scored(key, responses)):
        original = case.version == "original"
        hit = original and key.spread is None and outcome == "answered" and bool(score)
        yield at, Mark(outcome, case.truth, hit, "test" if original else "check")


PREDICTION: Probe[Table, PredictionKey] = Probe(
    name="prediction",
    goal="Predict a target from the other cells, on the table as written and on altered copies.",
    paper="Bordt et al., Elephants Never Forget, 2024",
    subject_kinds=("table",),
    default=False,
    key_type=PredictionKey,
    plan=plan_prediction,
    judge=_judge,
    marks=_marks,
)
