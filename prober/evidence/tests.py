"""The tests that a probe may name. Each turns a scorecard into evidence that the model has seen the subject."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from prober.evidence.bets import as_p_value, is_evidence, log_e_value, log_mean, rank_log_e_value
from prober.evidence.scores import Bet, Review, Role, Scorecard
from prober.evidence.statistics import (
    auc,
    auc_upper_bound,
    binomial_tail,
    conformal_p_values,
    fisher_p_value,
    rank_p_value,
    true_positive_rate,
)
from prober.replies.outcomes import recitation_blocks, tally, too_few_answers
from prober.results import Basis

_SUSPECT_BASELINE = 0.001
_MOST_LISTED, _BINS = 50, 16
_ADDED = {
    True: "Its training added this.",
    False: "Its training added nothing to what the baseline knew.",
    None: "It knows the held-out text as well, so only a --baseline can tell what its training added.",
}


@dataclass(frozen=True, kw_only=True)
class Test:
    """By itself, it takes the evidence that the probe's review gives."""

    __test__ = False

    basis: Basis | None = "assumed"
    """Why a model that never saw the subject does no better than chance. None if nothing is tested."""
    stops: bool = False
    """Its evidence stays valid if the asking stops early."""
    bounds: bool = True
    """Its misses bound what the model could still give."""
    counts_all: bool = False
    """A finding's outcomes take in the held-out trials and the checks."""
    compares: bool = False
    """It looks at the baseline model's scorecard."""

    def weigh(self, card: Scorecard, review: Review) -> Review:
        return review


@dataclass(frozen=True, kw_only=True)
class Describe(Test):
    """No test: the probe reports figures."""

    basis: Basis | None = None
    bounds: bool = False
    counts_all: bool = True


@dataclass(frozen=True, kw_only=True)
class Bets(Test):
    """Bets on each hit, against its chance."""

    margin: float = 1.0
    """Multiplies the odds of a hit by chance, in case they are set too low."""
    stops: bool = True

    def weigh(self, card: Scorecard, review: Review) -> Review:
        bets = [(bool(each.score.hit), each.chance) for each in card.staked]
        return replace(review, log_e_value=self.log_e_value(bets))

    def log_e_value(self, bets: Sequence[tuple[bool, float]]) -> float:
        return log_e_value([hit for hit, _ in bets], [chance * (chance < 1) for _, chance in bets], self.margin)


@dataclass(frozen=True, kw_only=True)
class Ranks(Test):
    """Bets on where the truth ranks among decoys that could as well have been the truth."""

    margin: float = 1.0
    """How much likelier than the last rank the first may be by chance."""
    stops: bool = True

    def weigh(self, card: Scorecard, review: Review) -> Review:
        line_ups = [each.score.ranks for each in card.staked if each.score.ranks]
        return replace(review, log_e_value=rank_log_e_value(line_ups, self.margin))


@dataclass(frozen=True, kw_only=True)
class HeldOut(Test):
    """Whether the audited trials' values outrank those of like trials that were never trained on."""

    bounds: bool = False
    counts_all: bool = True
    compares: bool = True

    def weigh(self, card: Scorecard, review: Review) -> Review:
        measure = review.figures.get("score", "the probe's values")
        valued = _valued(card) if review.values is None else review.values
        if review.values is None and is_paired(card) and is_fair(card, bases := _valued(card.baseline)):
            # The baseline's value says how easy a trial is anyway.
            measure, valued = (
                f"{measure}, less the baseline's",
                {at: valued[at] - bases[at] for at in valued if at in bases},
            )
        audited, others = ({at: v for at, v in valued.items() if card.scored[at].trial.role == r} for r in _SIDES)
        scores, controls = list(audited.values()), list(others.values())
        review = replace(
            review,
            figures={**review.figures, "score": measure},
            gap=_lacking(card, valued) or review.gap,
            p_value=(p_value := rank_p_value(scores, controls)),
            units={},
        )
        if not (scores and controls):
            return replace(review, too_weak="The test needs both audited and held-out trials.")
        best = rank_p_value(range(len(controls), len(controls) + len(scores)), range(len(controls)))
        return replace(
            review,
            found=f"An audited document outscores a held-out one {auc(scores, controls):.0%} of the time, where "
            f"chance is 50% ({len(scores)} against {len(controls)}, by {measure})",
            evidence=". The model has seen these documents, which is not the same as reciting them.",
            remark=review.remark
            if p_value <= card.alpha
            else f"It is at most {auc_upper_bound(scores, controls):.0%}.",
            too_weak=f"{len(card.scored)} queries are too few. Raise --queries." if best > card.alpha else "",
            figures={**review.figures, **_separation(scores, controls)},
            evidence_figures=_most_at_risk(card, audited, controls) if p_value <= card.alpha else {},
        )


_SIDES: tuple[Role, Role] = ("test", "held-out")


def _valued(card: Scorecard | None) -> dict[int, float]:
    """By place on the card."""
    scored = card.scored if card else ()
    return {at: each.score.value or 0.0 for at, each in enumerate(scored) if each.outcome == "answered"}


def is_paired(card: Scorecard) -> bool:
    """Whether there is a baseline, and it was measured in the same way."""
    base = card.baseline
    return base is not None and [each.trial for each in base.scored] == [each.trial for each in card.scored]


def is_fair(card: Scorecard, bases: Mapping[int, float]) -> bool:
    """Taking off the values of a baseline that has seen the held-out set would accuse any model."""
    audited, held_out = ([v for at, v in bases.items() if card.scored[at].trial.role == role] for role in _SIDES)
    return bool(bases) and rank_p_value(held_out, audited) > _SUSPECT_BASELINE


def _lacking(card: Scorecard, valued: Mapping[int, float]) -> str:
    """A trial that the baseline left unanswered is lost too."""
    outcomes = [
        card.baseline.scored[at].outcome
        if card.baseline and each.outcome == "answered" and at not in valued
        else each.outcome
        for at, each in enumerate(card.scored)
    ]
    for whose, role in zip(("The audited set", "The held-out set"), _SIDES, strict=True):
        own = tally(outcome for outcome, each in zip(outcomes, card.scored, strict=True) if each.trial.role == role)
        if gap := too_few_answers(own, recitation_blocks(each.reply for each in card.scored)):
            return f"{whose}: {gap}"
    return ""


def _separation(scores: Sequence[float], controls: Sequence[float]) -> dict[str, Any]:
    # A few wild scores would squeeze all the others into one bin.
    low, high = np.quantile([*scores, *controls], [0.01, 0.99])
    edges = np.histogram_bin_edges([low, high], _BINS)
    audited, held_out = (np.histogram(np.clip(part, low, high), edges)[0] / len(part) for part in (scores, controls))
    return {
        "auc": auc(scores, controls),
        "tpr_at_1_fpr": true_positive_rate(scores, controls),
        "score_distributions": {"edges": edges.tolist(), "audited": audited.tolist(), "held_out": held_out.tolist()},
    }


def _most_at_risk(card: Scorecard, audited: Mapping[int, float], controls: Sequence[float]) -> dict[str, Any]:
    """The highest scores. Those that are `singled_out` survive the Benjamini-Hochberg procedure."""
    from scipy.stats import false_discovery_control

    ranked = sorted(audited, key=lambda at: -audited[at])
    p_values = conformal_p_values([audited[at] for at in ranked], controls)
    singled_out = (false_discovery_control(p_values) <= card.alpha).tolist()
    listed = [
        {**(card.scored[at].trial.where or {}), "score": audited[at], "p_value": p_value, "singled_out": stands}
        for at, p_value, stands in zip(ranked[:_MOST_LISTED], p_values, singled_out, strict=False)
    ]
    return {"audited": len(audited), "singled_out": sum(singled_out), "most_at_risk": listed}


@dataclass(frozen=True, kw_only=True)
class Leaks(Test):
    """Bets on text that comes back, where one rare hit may be enough.

    Its evidence says that the model has memorized the text, from this copy or another. A baseline model or a held-out
    set answers a second question, whether its training added that, and the figure `added` holds the answer.
    """

    compares: bool = True

    def weigh(self, card: Scorecard, review: Review) -> Review:
        bets = _bets(card, review)
        answered = [each for each in bets if each.outcome == "answered" and not each.held_out]
        found, figures, p_value = review.found, dict(review.figures), None
        added: list[bool | None] = []
        if held_out := [each for each in bets if each.held_out]:
            figures["held_out"], excess = _over_held_out(answered, held_out, card.alpha)
            found += f", and {figures['held_out']['hits']} of {figures['held_out']['answered']} held-out ones"
            # Even text that is easy to guess is evidence, if like text that was held out does not come back.
            p_value = min(1.0, 2 * min(as_p_value(_log_e(answered)), figures["held_out"]["p_value"]))
            added.append(excess)
        if base := card.baseline:
            paired, excess = _over_baseline(answered, _bets(base, base.review), card.alpha)
            own = {name: value for name, value in base.review.figures.items() if name != "leaks"}
            figures["baseline"] = own | {"hits": base.hits} | paired
            found += f". The baseline had {base.hits} hit{'s' * (base.hits != 1)}"
            added.append(excess)
        is_added = True if any(added) else False if False in added else None
        perfect = [Bet("", "answered", True, each.trial.chance or 1.0) for each in card.tests]
        is_weak = not (held_out or review.bets is not None or is_evidence(_log_e(perfect), card.alpha))
        return replace(
            review,
            found=found,
            figures=figures,
            evidence=". Guessing does not explain that: it learnt them from this copy or from another."
            + (f" {_ADDED[is_added]}" if added else ""),
            evidence_figures={"added": is_added} if added else {},
            too_weak=f"{found}, but these are too few or too easy to guess for that to show memory." * is_weak,
            log_e_value=None if held_out else _log_e(answered),
            p_value=p_value,
        )


def _bets(card: Scorecard, review: Review) -> Sequence[Bet]:
    return bets_of(card) if review.bets is None else review.bets


def bets_of(card: Scorecard) -> list[Bet]:
    """One on each trial."""
    return [
        Bet(each.score.answer or each.trial.truth or "", each.outcome, each.hit, each.chance, each.score.close, held)
        for each in card.scored
        if (held := each.trial.role == "held-out") or each.trial.role == "test"
    ]


def _log_e(bets: Sequence[Bet]) -> float:
    """The mean of two e-values: the usual bets, for many likely hits, and money split evenly, for one rare hit."""
    if not (placed := [(each.hit, each.chance) for each in bets if each.chance < 1]):
        return 0.0
    split = fmean(hit / chance for hit, chance in placed)
    return log_mean([Bets().log_e_value(placed), math.log(split) if split else -math.inf])


def _is_evidence_without(answered: Sequence[Bet], lost: int, alpha: float) -> bool:
    """Whether the hits are evidence once two of the strongest are struck for each that only the other side had."""
    ranked = sorted(answered, key=lambda each: (not each.hit, each.chance))
    return is_evidence(_log_e(ranked[2 * lost :]), alpha)


def _over_held_out(
    answered: Sequence[Bet], held_out: Sequence[Bet], alpha: float
) -> tuple[dict[str, Any], bool | None]:
    hits, other_hits = (sum(each.hit for each in part) for part in (answered, held_out))
    others = sum(each.outcome == "answered" for each in held_out)
    rate = other_hits / others if others else None
    figures = {
        "hits": other_hits,
        "answered": others,
        "rate": rate,
        "excess": hits / len(answered) - rate if answered and rate is not None else None,
        "p_value": (p_value := fisher_p_value(hits, len(answered), other_hits, others)),
    }
    lost = sum(each.hit and each.chance < 1 for each in held_out)
    return figures, p_value <= alpha or _is_evidence_without(answered, lost, alpha) or None


def _over_baseline(answered: Sequence[Bet], baseline: Sequence[Bet], alpha: float) -> tuple[dict[str, Any], bool]:
    """Two models that know a text alike each have some hits that the other lacks. A sign test allows for those."""
    bases = [each for each in baseline if not each.held_out]
    own, theirs = ({each.name for each in part if each.hit} for part in (answered, bases))
    wins, losses = len(own - theirs), len(theirs - own)
    p_value = binomial_tail(wins, wins + losses, 0.5)
    known = theirs | {each.name for each in bases if each.close}
    new = [each for each in answered if each.name not in known]
    is_added = p_value <= alpha or _is_evidence_without(new, losses, alpha)
    return {"wins": wins, "losses": losses, "p_value": p_value}, is_added
