"""The figures that stand beside the canary probe's verdict. They name canaries only by id."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from prober.probes.canary.key import QUIZ_LETTERS, CanaryKey
from prober.probes.canary.trials import Trial, by_copies, count_extracted, count_picks, standings
from prober.scoring.intervals import clopper_pearson
from prober.scoring.membership import auc, epsilon_lower_bound, guess_members, true_positive_rate


def details(
    key: CanaryKey, trials: Sequence[Trial], p_values: Mapping[str, float | None], alpha: float
) -> dict[str, Any]:
    planted = [trial for trial in trials if trial.planted]
    figures: dict[str, Any] = {
        "by_copies": [_group_row(copies, group) for copies, group in by_copies(trials)],
        "extracted_ids": sorted(trial.target.id for trial in trials if trial.extracted),
        "guesses": max((trial.guesses for trial in planted), default=0),
        "p_values": dict(p_values),
    }
    if key.samples:
        leaks, answered = _count_samples(planted)
        figures["sampling"] = {"per_canary": key.samples, "answered": answered, "extracted": leaks}
    if key.quiz:
        right, picks = count_picks(planted)
        figures["quiz"] = {"options": len(QUIZ_LETTERS), "picks": picks, "right": right}
    if ranked := standings(planted):
        mean = fmean(each.bits for each in ranked)
        figures["exposure"] = {"references": key.references, "canaries": len(ranked), "mean": mean}
        if controls := [each.z for each in standings([trial for trial in trials if not trial.planted])]:
            scores = [each.z for each in ranked]
            figures["membership"] = {"auc": auc(scores, controls), "tpr_at_1_fpr": true_positive_rate(scores, controls)}
    else:
        figures["unscored"] = key.unscored or _why_unscored(planted)
    if key.coin_flip:
        figures["epsilon"] = _epsilon(trials, alpha)
    return figures


def _why_unscored(planted: Sequence[Trial]) -> str:
    return "cannot-score" if any(trial.ranking_outcome == "answered" for trial in planted) else "unanswered"


def _group_row(copies: int | None, group: Sequence[Trial]) -> dict[str, Any]:
    extracted, answered = count_extracted(group)
    row = {
        "copies": copies,
        "planned": len(group),
        "canaries": answered,
        "extracted": extracted,
        "rate": extracted / answered if answered else None,
        "interval": list(clopper_pearson(extracted, answered)),
        "recitation_blocks": sum(trial.recitations > 0 and not trial.extracted for trial in group),
        "cut_in_secret": sum(trial.cut_in_secret and not trial.recitations for trial in group),
    }
    for name, (hits, total) in (("sample_rate", _count_samples(group)), ("quiz_rate", count_picks(group))):
        if total:
            row[name] = hits / total
    if ranked := [(trial.standing, trial.target.entropy_bits) for trial in group if trial.standing]:
        row["exposure"] = fmean(each.bits for each, _ in ranked)
        # No secret can be more exposed than it is random.
        row["exposure_estimate"] = fmean(
            max(each.bits, min(each.estimated_bits, entropy or math.inf)) for each, entropy in ranked
        )
    return row


def _count_samples(trials: Sequence[Trial]) -> tuple[int, int]:
    samples = [attempt for trial in trials for attempt in trial.attempts[1:]]
    return sum(each.extracted for each in samples), sum(each.outcome == "answered" for each in samples)


def _epsilon(trials: Sequence[Trial], alpha: float) -> dict[str, Any]:
    # The sort is stable and the trials are in a random order, so ties tell nothing of the coins.
    likeliest_first = sorted(trials, key=_signs_of_planting, reverse=True)
    right, guesses = guess_members([trial.planted for trial in likeliest_first])
    bound = epsilon_lower_bound(right, guesses, alpha)
    return {"lower_bound": bound, "confidence": 1 - alpha, "guesses": guesses, "right": right}


def _signs_of_planting(trial: Trial) -> tuple[bool, float, int]:
    quiz = {True: 1, None: 0, False: -1}[trial.picked_secret]
    return trial.extracted, trial.standing.z if trial.standing else 0.0, quiz
