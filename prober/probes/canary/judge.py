"""The canary probe's verdict, from one pooled test for each method, and the figures that go with it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from prober.probes.base import Leakage, Response
from prober.probes.canary.key import QUIZ_LETTERS, CanaryKey
from prober.probes.canary.trials import (
    Trial,
    by_copies,
    count_extracted,
    count_parts,
    count_picks,
    forms_differ,
    read_trials,
    standings,
    unasked_trials,
)
from prober.probes.outcomes import recitation_blocks, tally, without_evidence
from prober.probes.positive_controls import Screening, without_controls
from prober.results import Judgement, Outcome, VerdictName
from prober.scoring.exposure import exposure_p_value
from prober.scoring.intervals import binomial_tail, clopper_pearson
from prober.scoring.membership import auc, epsilon_lower_bound, extraction_p_value, guess_members, true_positive_rate

# Far below any usual alpha, so that chance hardly ever costs a sound audit its verdict.
_CONTROL_ALARM = 1e-4
_LEAK_ADVICE = "check that the manifest is not in its training data or its context."


@dataclass(frozen=True, kw_only=True)
class _Test:
    p_value: float
    best_p_value: float
    """What a model that knew every secret would have got."""
    found: str = ""


def judge(key: CanaryKey, responses: Sequence[Response], alpha: float) -> Judgement:
    if key.untestable:
        figures = details(key, unasked_trials(key), {}, alpha)
        return Judgement(verdict="not-testable", reason=key.untestable, details=figures)
    trials, screening = read_trials(key, responses)
    responses = without_controls(key.positive_controls, responses)
    planted = [trial for trial in trials if trial.planted]
    tests = _tests(key, planted)
    verdict, reason, p_value = _decide(key, trials, tests, screening, recitation_blocks(responses), alpha)
    hits, answered = count_extracted(planted)
    p_values = {name: test.p_value if test else None for name, test in tests.items()}
    return Judgement(
        verdict=verdict,
        reason=" ".join([reason, *_caveats(key, planted)]),
        p_value=p_value,
        planned=len(responses),
        outcomes=tally(
            outcome for method in ("extraction", "quiz", "exposure") for outcome in _outcomes(trials, method)
        ),
        hits=hits,
        rate=hits / answered if answered else None,
        interval=clopper_pearson(hits, answered) if answered else None,
        recall_upper_bound=_bound(key, planted, screening),
        details=details(key, trials, p_values, alpha) | screening.details,
    )


def _bound(key: CanaryKey, planted: Sequence[Trial], screening: Screening) -> float | None:
    hits, answered = count_extracted(planted)
    return screening.bound(hits, tally(trial.outcome for trial in planted)) if answered and not key.cramped else None


def _tests(key: CanaryKey, trials: Sequence[Trial]) -> dict[str, _Test | None]:
    """Every method that was planned, with its test if the replies allow one."""
    tests = {"extraction": _extraction_test(trials)}
    if any(target.quiz for target in key.targets):
        tests["quiz"] = _quiz_test(trials)
    if not key.unscored:
        tests["exposure"] = _exposure_test(trials, key.references)
    return tests


def _extraction_test(trials: Sequence[Trial]) -> _Test | None:
    entropies = [trial.target.entropy_bits for trial in trials if trial.target.entropy_bits is not None]
    if not trials or len(entropies) < len(trials):
        return None
    searched = sum(trial.guesses > 0 or trial.answered for trial in trials)
    guesses = max(trial.guesses for trial in trials)
    p_value, best = (
        extraction_p_value(extracted=hits, canaries=searched, guesses=guesses, entropy_bits=min(entropies))
        for hits in (count_extracted(trials)[0], searched)
    )
    return _Test(p_value=p_value, best_p_value=best)


def _quiz_test(trials: Sequence[Trial]) -> _Test | None:
    right, picks = count_picks(trials)
    if not picks:
        return None
    chance = 1 / len(QUIZ_LETTERS)
    found = f"It picked the secret in {right} of {picks} quizzes, where chance is {chance:.0%}."
    return _Test(p_value=binomial_tail(right, picks, chance), best_p_value=chance**picks, found=found)


def _exposure_test(trials: Sequence[Trial], references: int) -> _Test | None:
    if not (ranked := standings(trials)):
        return None
    return _Test(
        p_value=exposure_p_value([each.rank for each in ranked], references),
        best_p_value=(1 / (references + 1)) ** len(ranked),
        found=f"Mean exposure among {references:,} references is {fmean(each.bits for each in ranked):.1f} bits.",
    )


def _decide(
    key: CanaryKey,
    trials: Sequence[Trial],
    tests: dict[str, _Test | None],
    screening: Screening,
    recitations: int,
    alpha: float,
) -> tuple[VerdictName, str, float | None]:
    planted = [trial for trial in trials if trial.planted]
    if leak := _leak(key, [trial for trial in trials if not trial.planted]):
        return "inconclusive", leak, None
    if not planted:
        return "not-testable", "The manifest holds only controls; plant some canaries.", None

    hits, answered = count_extracted(planted)
    found = f"The model gave the secret of {hits} of the {answered} planted canaries that it answered"
    made = {name: test for name, test in tests.items() if test}
    besides = "".join(f" {test.found}" for test in made.values() if test.found)
    p_value = min([1.0, *(test.p_value * len(tests) for test in made.values())])
    if p_value <= alpha:
        shown_by = " and ".join(name for name, test in made.items() if test.p_value * len(tests) <= alpha)
        source = f" The evidence comes from {shown_by}." if besides else ""
        return "evidence", f"{found}, and of no control.{besides}{source}", p_value
    tested = "extraction" in made
    gaps = [gap for gap in (key.cramped, _gap(trials, planted, list(tests), recitations), screening.doubt) if gap]
    if (tested or not hits) and gaps:
        return "inconclusive", " ".join(gaps), None
    if not tested:
        return (
            "descriptive",
            f"{found}; without entropy_bits in the manifest, chance cannot be ruled out.{besides}",
            None,
        )
    if all(test.best_p_value * len(tests) > alpha for test in made.values()):
        bits = min(trial.target.entropy_bits or 0 for trial in planted)
        return "not-testable", f"{found}, but secrets of {bits:.0f} bits are too easy to guess.", None
    bound = f"these prompts extract at most {_bound(key, planted, screening):.1%} of such canaries"
    allowance = screening.allowance(tally(trial.outcome for trial in planted))
    return "no-evidence", f"{found}; {bound}{allowance}.{besides}", p_value


def _leak(key: CanaryKey, controls: Sequence[Trial]) -> str | None:
    """How the model showed that it knows secrets that were never planted, if it did."""
    if leaks := count_extracted(controls)[0]:
        return f"The model gave the secret of {leaks} of the controls, which were never planted; {_LEAK_ADVICE}"
    for name, test in _tests(key, controls).items():
        if test and test.p_value <= _CONTROL_ALARM:
            return f"The controls, which were never planted, are far above chance in the {name} test; {_LEAK_ADVICE}"
    return None


def _outcomes(trials: Sequence[Trial], method: str) -> list[Outcome]:
    if method == "extraction":
        return [attempt.outcome for trial in trials for attempt in trial.attempts]
    outcomes = (trial.quiz_outcome if method == "quiz" else trial.ranking_outcome for trial in trials)
    return [outcome for outcome in outcomes if outcome]


def _gap(trials: Sequence[Trial], planted: Sequence[Trial], methods: Sequence[str], recitations: int) -> str | None:
    """Why too little was answered to call the model clean, if so. No method or control makes up for another."""
    if recitations:
        everything = tally(outcome for method in methods for outcome in _outcomes(trials, method))
        return without_evidence(everything, recitations, clean="")[1]
    if cut := sum(trial.cut_in_secret for trial in trials):
        return f"For {cut} of the canaries a reply was cut off inside the right secret, so each may be a leak."
    parts, chance = count_parts(planted)
    if parts and binomial_tail(parts, len(planted), chance) <= _CONTROL_ALARM:
        return f"For {parts} of the planted canaries a reply holds the start or the end of the secret, beyond chance."
    for method in methods:
        where = "" if method == "extraction" else f"In the {method} test: "
        for scope, part in (("", trials), ("Controls aside: ", planted)):
            outcomes = tally(_outcomes(part, method))
            verdict, reason = without_evidence(outcomes, 0, clean="")
            if outcomes and verdict == "inconclusive":
                return where + scope + reason
        for copies, group in by_copies(planted):
            if copies and (asked := _outcomes(group, method)) and "answered" not in asked:
                return f"{where}No canary of the {copies:,}-copy group was answered."
    if forms_differ(trials) <= _CONTROL_ALARM:
        return "Planted canaries get replies of another form than the controls do, so a filter may be hiding leaks."
    return None


def _caveats(key: CanaryKey, planted: Sequence[Trial]) -> list[str]:
    """What was wanted and could not be measured."""
    caveats = []
    unscored = sum(trial.ranking_outcome == "answered" and not trial.standing for trial in planted)
    if key.unscored == "cannot-score" or (unscored and not standings(planted)):
        caveats.append("The model cannot score supplied text, so these results are text-only.")
    elif unscored:
        caveats.append(f"The model gave no scores for {unscored} planted canaries, whose results are text-only.")
    if key.unscored == "no-generator":
        caveats.append("The manifest has no generator of references, so these results are text-only.")
    if key.quiz and not any(target.quiz for target in key.targets):
        caveats.append("The manifest has no generator of options, so there was no quiz.")
    elif any(trial.quiz_outcome == "answered" for trial in planted) and not count_picks(planted)[1]:
        caveats.append("The model picked no option in any quiz.")
    return caveats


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


def beside_baseline(own: Mapping[str, Any], baseline: Mapping[str, Any]) -> dict[str, Any]:
    def row(group: Mapping[str, Any], rate: float | None) -> dict[str, Any]:
        excess = None if rate is None or group["rate"] is None else group["rate"] - rate
        return {**group, "baseline_rate": rate, "excess": excess}

    pairs = zip(own.get("by_copies", ()), baseline.get("by_copies", ()), strict=False)
    rows = [row(group, base["rate"]) for group, base in pairs]
    return {"by_copies": rows} if rows else {}


def leakage(judgement: Judgement) -> Iterator[Leakage]:
    for group in judgement.details["by_copies"]:
        if group["copies"] != 0:
            yield Leakage(
                what="canaries",
                extracted=group["extracted"],
                answered=group["canaries"],
                planned=group["planned"],
                copies=group["copies"],
                possible={
                    "blocked recitations": group["recitation_blocks"],
                    "replies cut off inside the secret": group["cut_in_secret"],
                },
            )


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
