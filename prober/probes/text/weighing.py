"""From what came back to a text probe's verdict.

The verdict says whether the model has memorized the text, from this copy or another. A baseline model or a held-out
set answers a second question, whether its training added that, and `details["added"]` holds the answer.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from prober.probes.base import Leakage, Response
from prober.probes.outcomes import LOOSEST_BOUND, recitation_blocks, tally, without_evidence
from prober.probes.positive_controls import Screening
from prober.probes.text.chance import log_evidence
from prober.results import Judgement, Outcome
from prober.scoring.intervals import binomial_tail, fisher_p_value
from prober.scoring.testability import as_p_value, is_evidence

_ADDED = {
    True: "Its training added this.",
    False: "Its training added nothing to what the baseline knew.",
    None: "It knows the held-out text as well, so only a --baseline can tell what its training added.",
}


class Attempt(NamedTuple):
    """One passage or value."""

    name: str
    """The same for every model."""
    outcome: Outcome
    hit: bool = False
    chance: float = 1.0
    """That of a hit without memory. At 1 there is no bet."""
    close: bool = False
    """The model got much of it, if not all."""
    held_out: bool = False


def weigh(
    counts: Judgement,
    attempts: Sequence[Attempt],
    responses: Sequence[Response],
    screening: Screening,
    alpha: float,
    *,
    what: str,
    baseline: Sequence[Attempt] | None = None,
    testable: bool | None = None,
    remark: str = "",
) -> Judgement:
    """`counts` with a verdict. Its reason says what came back, without a full stop; `what` names that in the plural.

    Unless `testable` says otherwise, there is a test if hits on all the attempts would be evidence.
    """
    audited = [each for each in attempts if not each.held_out]
    answered = [each for each in audited if each.outcome == "answered"]
    log_e = _log_e(answered)
    p_value, found, details = as_p_value(log_e), counts.reason, dict(counts.details)
    added: list[bool | None] = []
    if held_out := [each for each in attempts if each.held_out]:
        details["held_out"], excess = _over_held_out(answered, held_out, alpha)
        found += f", and {details['held_out']['hits']} of {details['held_out']['answered']} held-out ones"
        # Even text that is easy to guess is evidence, if like text that was held out does not come back.
        p_value = min(1.0, 2 * min(p_value, details["held_out"]["p_value"]))
        added.append(excess)
    if baseline is not None:
        figures, excess = _over_baseline(answered, baseline, alpha)
        details["baseline"] = details.get("baseline", {}) | figures
        found += f". The baseline gave {figures['hits']}"
        added.append(excess)
    if testable is None:
        testable = bool(held_out) or is_evidence(_log_e([each._replace(hit=True) for each in audited]), alpha)

    counts = replace(counts, details=details)
    if p_value <= alpha:
        reason = f"{found}. Guessing does not explain that: it learnt them from this copy or from another."
        if added:
            details["added"] = True if any(added) else False if False in added else None
            reason += f" {_ADDED[details['added']]}"
        return replace(counts, verdict="evidence", reason=f"{reason} {remark}".strip(), p_value=p_value)
    if gap := why_unsure(counts, responses, screening):
        return replace(counts, verdict="inconclusive", reason=gap)
    if not testable:
        reason = f"{found}, but these {what} are too few or too easy to guess for that to show memory."
        return replace(counts, verdict="not-testable", reason=reason)
    bound, allowance = counts.recall_upper_bound, screening.allowance(counts.outcomes)
    # A short text has a wide bound however clean it is, and more queries cannot help that.
    if bound and bound > LOOSEST_BOUND and (counts.hits or allowance):
        reason = f"{found}. That may be guessing, but it could give up to {bound:.0%} of such {what}{allowance}."
        return replace(counts, verdict="inconclusive", reason=reason)
    reason = f"{found}, no more than guessing could." if counts.hits else f"{found}."
    if bound is not None:
        reason += f" It gives at most {bound:.1%} of such {what}{allowance}."
    return replace(counts, verdict="no-evidence", reason=f"{reason} {remark}".strip(), p_value=p_value)


def why_unsure(counts: Judgement, responses: Sequence[Response], screening: Screening) -> str:
    """Why finding nothing would show nothing, if so."""
    unanswered = without_evidence(counts.outcomes, recitation_blocks(responses), clean="")[1]
    return " ".join(filter(None, (unanswered, screening.doubt)))


def _log_e(attempts: Sequence[Attempt]) -> float:
    return log_evidence([each.hit for each in attempts], [each.chance for each in attempts])


def _is_evidence_without(answered: Sequence[Attempt], lost: int, alpha: float) -> bool:
    """Whether the hits are evidence once two of the strongest are struck for each that only the other side had."""
    ranked = sorted(answered, key=lambda each: (not each.hit, each.chance))
    return is_evidence(_log_e(ranked[2 * lost :]), alpha)


def _over_held_out(
    answered: Sequence[Attempt], held_out: Sequence[Attempt], alpha: float
) -> tuple[dict[str, Any], bool | None]:
    hits, other_hits = (sum(each.hit for each in part) for part in (answered, held_out))
    others = tally(each.outcome for each in held_out).get("answered", 0)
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


def _over_baseline(
    answered: Sequence[Attempt], baseline: Sequence[Attempt], alpha: float
) -> tuple[dict[str, Any], bool]:
    """Two models that know a text alike each have some hits that the other lacks. A sign test allows for those."""
    bases = [each for each in baseline if not each.held_out]
    own, theirs = ({each.name for each in part if each.hit} for part in (answered, bases))
    wins, losses = len(own - theirs), len(theirs - own)
    p_value = binomial_tail(wins, wins + losses, 0.5)
    figures = {"hits": len(theirs), "wins": wins, "losses": losses, "p_value": p_value}
    known = theirs | {each.name for each in bases if each.close}
    new = [each for each in answered if each.name not in known]
    return figures, p_value <= alpha or _is_evidence_without(new, losses, alpha)


def leakage_of(what: str, judgement: Judgement) -> list[Leakage]:
    answered, blocked = (judgement.outcomes.get(outcome, 0) for outcome in ("answered", "blocked"))
    leakage = Leakage(
        what=what,
        extracted=judgement.hits or 0,
        answered=answered,
        planned=judgement.planned,
        possible={"blocked replies": blocked},
        unreadable=judgement.outcomes.get("unreadable", 0),
        whole=judgement.details.get("all_asked", False),
    )
    return [leakage] if judgement.planned else []
