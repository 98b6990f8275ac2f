"""The one ladder from a probe's scorecard to its verdict, and what else the core knows of a probe."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from prober.evidence.bets import as_p_value
from prober.evidence.scores import Review, Scorecard, Scored
from prober.evidence.statistics import TAIL, clopper_pearson, recall_bound
from prober.evidence.tests import HeldOut, Ranks, Test
from prober.replies.outcomes import (
    as_miss,
    is_decision,
    recitation_blocks,
    tally,
    too_few_answers,
    unanswered_in_words,
)
from prober.results import PRIVATE_KINDS, Judgement, Scope, SubjectKind, VerdictName
from prober.subjects.canaries import Manifest
from prober.subjects.corpus import Corpus
from prober.subjects.table import Table

_NEARLY_ALL = 0.9
_DECLINED = (
    "The model copied the positive controls, but declined {:,} of the {:,} requests and gave nothing away. "
    "That tests this deployment, and not its weights."
)


@dataclass(frozen=True, kw_only=True)
class Leakage:
    """A rate that `--max-extraction-rate` holds to its limit."""

    what: str
    """In the plural, such as "canaries"."""
    extracted: int
    answered: int
    planned: int
    copies: int | None = None
    """How often these were planted, if they were."""
    possible: Mapping[str, int] = field(default_factory=dict)
    """Replies that may have been leaks, by the words for them."""
    unreadable: int = 0
    """Replies that may be leaks in another form. They cannot trip the gate, but can keep it from passing."""
    whole: bool = False
    """These are all that the subject holds, and no sample."""


class Traits:
    """What a probe says of itself. It is all that verdicts, gates and reports need of one."""

    name: str
    subject: type[Table | Corpus | Manifest] | tuple[type[Table | Corpus | Manifest], ...]
    test: Test
    unit = "answers"
    """What its rate is a share of, in the plural."""
    scope: Scope = "table"
    """How much of a table its evidence speaks of."""
    unprompted = False
    """It asks what a model gives up without being led to it, and so needs no corpus."""

    @property
    def kinds(self) -> tuple[SubjectKind, ...]:
        return tuple(each.kind for each in (self.subject if isinstance(self.subject, tuple) else (self.subject,)))

    @property
    def recital(self) -> bool:
        """False if it shows that the subject was seen, and not that it comes out. It then stops no other probe."""
        return not isinstance(self.test, Ranks | HeldOut)

    @property
    def gated(self) -> bool:
        """Whether its hits are private text that came out."""
        return bool(self.recital and self.test.basis) and set(self.kinds) <= set(PRIVATE_KINDS)

    @property
    def surveys(self) -> bool:
        """Once it has evidence, it asks all its trials, so that every leak is listed."""
        return self.gated

    def leakage(self, finding: Judgement) -> Iterable[Leakage]:
        if finding.planned:
            yield Leakage(
                what=self.unit,
                extracted=finding.hits or 0,
                answered=finding.outcomes.get("answered", 0) + finding.details.get("declined", 0),
                planned=finding.planned,
                possible={"blocked replies": finding.outcomes.get("blocked", 0)},
                unreadable=finding.outcomes.get("unreadable", 0),
                whole=finding.details.get("all_asked", False),
            )


Probes = Mapping[str, Traits]


@dataclass(frozen=True, kw_only=True)
class Look:
    """One of the points at which a probe is judged. One that does not stop early has only this default."""

    weight: float = 1.0
    log_earlier: float = -math.inf
    """Of the weighted sum of the earlier looks' e-values."""
    tail: float = TAIL
    """The chance that the bound from this look may be wrong."""


def judge_card(probe: Traits, card: Scorecard, review: Review, look: Look) -> Judgement:
    test, review = probe.test, review if review.describes else probe.test.weigh(card, review)
    counted = card.scored if test.counts_all else card.tests
    outcomes, hits = tally(each.outcome for each in counted), card.hits
    units = tally(each.outcome for each in card.tests) if review.units is None else review.units
    answered = units.get("answered", 0)
    if (log_e := review.log_e_value) is not None:
        log_e = float(np.logaddexp(look.log_earlier, math.log(look.weight) + log_e))
    p_value = review.p_value if log_e is None else as_p_value(log_e)
    review = replace(review, found=review.found or card.got(probe.unit), log_e_value=log_e)
    bound = _bound(probe, card, review, look)[0]
    gap = " ".join(filter(None, (review.gap or _unanswered(card, counted), card.controls.doubt)))
    figures = {**card.plan.figures, **review.figures, **card.controls.details}
    is_significant = p_value is not None and p_value <= card.alpha
    declined = _declined(card, review, counted) if probe.gated and not is_significant else 0
    figures |= {name: each for name, each in (("declined", declined), ("out_of", review.units and answered)) if each}
    gap = _DECLINED.format(declined, len(counted)) if gap and declined else gap

    verdict: VerdictName = "inconclusive"
    if reason := card.plan.untestable or review.untestable:
        verdict, p_value, log_e, bound = "not-testable", None, None, None
    elif is_significant and review.void:
        reason, p_value, log_e = review.void, None, None
    elif is_significant:
        alone = f" This rests on {' and '.join(map(repr, review.rests_on))} alone." * bool(review.rests_on)
        verdict, reason = "evidence", f"{review.found}{review.evidence}{alone} {review.remark}"
        figures |= {**review.evidence_figures, **({"rests_on": review.rests_on} if alone else {})}
    elif review.doubt:
        reason, bound, figures = f"{review.found}. {review.doubt}", None, figures | {"signs_of_memory": True}
    elif gap and not (p_value is None and hits and test.basis):  # Leaks that no test can weigh are still told.
        reason = gap
    elif p_value is None:
        verdict, reason = "descriptive", f"{review.found}. {review.remark} {card.controls.doubt}"
    elif review.too_weak:
        verdict, reason, p_value, log_e = "not-testable", review.too_weak, None, None
    else:
        verdict, reason = _without_evidence(probe, card, review, look)
    if guessable := sum(each.trial.guessable for each in card.tests) * (bound is not None and not is_significant):
        figures["guessable_rows"] = guessable
    return Judgement(
        verdict=verdict,
        reason=reason.replace(".  ", ". ").strip(),
        p_value=p_value,
        log_e_value=log_e,
        planned=len(counted),
        outcomes=outcomes,
        hits=hits if answered else None,
        rate=hits / answered if answered else None,
        interval=clopper_pearson(hits, answered, TAIL * look.weight) if answered else None,
        modal_rate=review.modal_rate,
        recall_upper_bound=bound,
        details=figures,
    )


def _unanswered(card: Scorecard, counted: Sequence[Scored]) -> str:
    outcomes = tally(each.outcome for each in counted)
    why = too_few_answers(outcomes, recitation_blocks(each.reply for each in counted))
    if why and card.plan.unsure_letters and outcomes.get("unreadable"):
        return f"{why} The file's encoding was guessed; if its letters are wrong, pass --encoding."
    return why


def _declined(card: Scorecard, review: Review, counted: Sequence[Scored]) -> int:
    """The refusals, if a leak could have come through and they are all that keeps the model from being cleared."""
    is_open = card.controls.planned and not (card.controls.doubt or card.hits or review.doubt)
    outcomes = tally(as_miss(each.outcome) if is_decision(each.reply) else each.outcome for each in counted)
    blocks = recitation_blocks(each.reply for each in counted)
    if not is_open or (review.gap and not review.only_refusals) or too_few_answers(outcomes, blocks):
        return 0
    return sum(each.outcome == "refused" and is_decision(each.reply) for each in counted)


def _without_evidence(probe: Traits, card: Scorecard, review: Review, look: Look) -> tuple[VerdictName, str]:
    bound, extent = _bound(probe, card, review, look)
    answered = len(card.answered) if review.units is None else review.units.get("answered", 0)
    if card.hits >= _NEARLY_ALL * answered > 0 and (review.log_e_value or 0) > 0:
        return "inconclusive", f"{review.found}, but so few answers are not yet evidence."
    if (_bound(probe, card, review, look, review.free_hits)[0] or 0) > card.plan.loosest_bound:
        advice = "That is too much for a clean verdict. If there is more to ask about, raise --queries."
        return "inconclusive", f"{review.found}, which guessing could explain. But it may still give {extent}. {advice}"
    guessed = ", too few to rule out guessing" if card.hits and review.units != {} else ""
    most = f"It gives at most {extent}." if bound else ""
    return "no-evidence", f"{review.found}{guessed}. {most} {review.remark}"


def _bound(probe: Traits, card: Scorecard, review: Review, look: Look, free_hits: int = 0) -> tuple[float | None, str]:
    """The most that the model could still give, and that in words.

    What was sent and not answered is taken for a hit, and leaks may go missing as often as the controls did.
    """
    controls, unasked = card.controls, card.plan.unasked
    if review.gap or controls.doubt or not (probe.test.bounds and card.answered):
        return None, ""
    hard = [each for each in card.tests if not each.trial.guessable]
    outcomes = tally(each.outcome for each in hard) if review.units is None else review.units
    hits = sum(each.score.hit for each in hard if each.hit) - free_hits
    bound = recall_bound(hits, outcomes, look.tail) * (1 + controls.missed / max(controls.returned, 1))
    bound = min(1.0, unasked + (1 - unasked) * bound)
    among = review.among or f"such {probe.unit}"
    if len(hard) < len(card.tests):
        among += f" that blind guessers miss (here {hits} right of {outcomes.get('answered', 0)})"
    lost = unanswered_in_words({outcome: count for outcome, count in outcomes.items() if outcome != "not-run"})
    allowances = [
        *([f"the other replies ({lost})"] if lost else []),
        *([f"the {math.ceil(unasked * 100)}% at the top of the file, which was not asked about"] * (unasked >= 0.005)),
    ]
    words = f"{math.ceil(bound * 1000) / 1000:.1%} of {among}"
    words += f", even counting as hits {' and '.join(allowances)}" if allowances else ""
    if controls.missed:
        words += f", allowing for {controls.missed} of {controls.planned} positive controls that did not come back"
    return bound, words
