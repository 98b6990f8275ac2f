"""One verdict from all the findings on a subject and model, with a sentence that says how much came back."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from prober.evidence.bets import as_p_value, log_mean
from prober.evidence.verdicts import Probes
from prober.replies.outcomes import unanswered_in_words
from prober.results import Basis, Finding, Scope, Verdict, VerdictName

KNOWN_BEFORE = "Its baseline knew as much."
_TESTED = ("evidence", "no-evidence", "inconclusive")


class _Decision(NamedTuple):
    verdict: VerdictName
    finding: Finding
    """The one that the reason and the figures come from."""
    reason: str | None = None
    """In place of the finding's own."""


def combine_findings(groups: Sequence[Sequence[Finding]], probes: Probes, alpha: float) -> tuple[Verdict, ...]:
    """Each group holds one subject's findings for one model."""
    combined = [_combine(probes, group, alpha, len(groups)) for group in groups]
    threshold = sweep_threshold([log_e for _, log_e in combined], alpha)
    return tuple(
        replace(verdict, holds_across_sweep=verdict.verdict == "evidence" and log_e >= threshold)
        for verdict, log_e in combined
    )


def sweep_threshold(log_e_values: Sequence[float], alpha: float) -> float:
    """The e-BH procedure (Wang and Ramdas, 2022): the least log e-value that is a discovery."""
    count = len(log_e_values)
    ranked = enumerate(sorted(log_e_values, reverse=True), start=1)
    return min((log_e for rank, log_e in ranked if log_e >= -math.log(alpha * rank / count)), default=math.inf)


def _combine(probes: Probes, findings: Sequence[Finding], alpha: float, sweep_size: int) -> tuple[Verdict, float]:
    # A probe that only describes has a say only where no other ran.
    deciding = [finding for finding in findings if probes[finding.probe].test.basis] or findings
    tested = [finding for finding in deciding if finding.verdict in _TESTED]
    of_table = "table" in probes[findings[0].probe].kinds
    p_value: float | None
    p_value, log_e = _pooled(tested, alpha / sweep_size)
    if len(tested) <= 1:
        (alone, *_) = tested or sorted(deciding, key=lambda finding: (finding.verdict != "not-testable") == of_table)
        decision, p_value = _Decision(alone.verdict, alone), alone.p_value
    elif lone := _lone_column(tested):
        decision, p_value, log_e = lone, None, -math.inf
    else:
        decision = _weigh(probes, tested, significant=p_value <= alpha)
    if decision.verdict == "no-evidence" and (untested := _untested_recital(probes, decision.finding, deciding)):
        decision, p_value = _Decision("not-testable", untested), None
    finding = decision.finding
    scope: Scope | None = probes[finding.probe].scope if decision.verdict == "evidence" and of_table else None
    basis: Basis | None = probes[finding.probe].test.basis if decision.verdict in _TESTED else None
    verdict = Verdict(
        subject=finding.subject,
        model=finding.model,
        verdict=decision.verdict,
        p_value=p_value,
        scope=scope,
        holds_across_sweep=False,
        reason=f"{finding.probe}: {decision.reason or finding.reason}",
        basis=basis,
        rate=finding.rate,
        recall_upper_bound=finding.recall_upper_bound,
        interval=finding.interval,
        probe=finding.probe,
        summary=_summary(probes, decision.verdict, finding, deciding),
    )
    return verdict, log_e


def _untested_recital(probes: Probes, clean: Finding, findings: Sequence[Finding]) -> Finding | None:
    """Cells, digits and unprompted samples say nothing of whether the model would recite the subject."""
    needed = "extraction" if probes[clean.probe].unprompted else "row-completion"
    return next((each for each in findings if (each.probe, each.verdict) == (needed, "not-testable")), None)


def _pooled(findings: Sequence[Finding], level: float) -> tuple[float, float]:
    """The p-value and the log e-value of their mean. That is an e-value, however they depend on each other.

    An exact test becomes a bet by staking all on its p-value passing the `level` at which the mean is read. That
    loses nothing, where a calibrator that served every level would ask for p-values fifty times smaller.
    """
    bets = [finding.log_e_value for finding in findings if finding.log_e_value is not None]
    log_e = log_mean(bets) + math.log(len(bets) / len(findings)) if bets else -math.inf
    exact = min((len(findings) * _p_value(each) for each in findings if each.log_e_value is None), default=1.0)
    staked = -math.log(level) if exact <= level else -math.inf
    return min(as_p_value(log_e), exact), float(np.logaddexp(log_e, staked))


def _p_value(finding: Finding) -> float:
    return 1.0 if finding.p_value is None else finding.p_value


def _lone_column(tested: Sequence[Finding]) -> _Decision | None:
    """General knowledge and values carried over look like this: one column right, and whole rows never."""
    evidence = [finding for finding in tested if finding.verdict == "evidence"]
    if not evidence or any(_stands_alone(finding) for finding in evidence):
        return None
    rows = next((each for each in tested if each.probe == "row-completion" and each.verdict != "evidence"), None)
    if rows is None:
        return None
    if rows.verdict == "inconclusive" and not rows.details.get("signs_of_memory"):
        return _Decision("inconclusive", rows)
    finding = min(evidence, key=_p_value)
    masks = " ".join(f"--mask {name!r}" for name in finding.details["rests_on"])
    advice = f"Whole rows show nothing, so this may be reasoning or general knowledge. To test the rest, add {masks}."
    return _Decision("inconclusive", finding, f"{finding.reason} {advice}")


def _stands_alone(finding: Finding) -> bool:
    return "rests_on" not in finding.details or bool(finding.details.get("checked_with_changed_inputs"))


def _weigh(probes: Probes, tested: Sequence[Finding], *, significant: bool) -> _Decision:
    strongest = min(tested, key=_p_value)
    if significant:
        evidence = [finding for finding in tested if finding.verdict == "evidence"]
        return _Decision("evidence", min(evidence, key=partial(_narrowness, probes), default=strongest))
    widest_first = sorted(tested, key=partial(_breadth, probes))
    for finding in widest_first:
        if finding.verdict == "inconclusive" and not _is_made_up_for(probes, finding, widest_first[0]):
            found = f" {strongest.probe}: {strongest.reason}" if strongest.verdict == "evidence" else ""
            return _Decision("inconclusive", finding, finding.reason + found)
    if strongest.verdict == "evidence":
        reason = f"{strongest.reason} That is too little once all {len(tested)} probes count. Raise --queries."
        return _Decision("inconclusive", strongest, reason)
    return _Decision(widest_first[0].verdict, widest_first[0])


def _breadth(probes: Probes, finding: Finding) -> tuple[bool, bool, int]:
    """The probe that asks most about what comes out of the subject itself is first."""
    probe = probes[finding.probe]
    return not probe.recital, probe.unprompted, -_plan_size(finding)


def _plan_size(finding: Finding) -> int:
    """Before any stopping, which would favour the probe with the most lucky hits."""
    return int(finding.details["stopped"]["of"]) if "stopped" in finding.details else finding.planned


def _narrowness(probes: Probes, finding: Finding) -> tuple[bool, bool, bool, float]:
    probe = probes[finding.probe]
    return probe.scope != "table", "rests_on" in finding.details, not probe.recital, _p_value(finding)


def _is_made_up_for(probes: Probes, finding: Finding, widest: Finding) -> bool:
    """A probe of four queries is inconclusive for want of one, which should not void hundreds of answers.

    Nor should a garbled or unasked top of the file, where the widest probe has asked about the top too.
    """
    if finding is widest or finding.outcomes.get("blocked") or finding.details.get("signs_of_memory"):
        return False
    if not finding.details.get("positive_controls", {}).get("passed", True):
        return False
    lacking = finding.planned - finding.outcomes.get("answered", 0)
    garbled = probes[finding.probe].scope == "first-rows" and lacking == sum(
        finding.outcomes.get(outcome, 0) for outcome in ("unreadable", "not-run")
    )
    return lacking == 1 or garbled


def _summary(probes: Probes, verdict: VerdictName, deciding: Finding, findings: Sequence[Finding]) -> str:
    """`deciding` is the one of the `findings` that the verdict's reason comes from."""
    probe = probes[deciding.probe]
    evidence = [each for each in findings if each.verdict == "evidence"]
    if "table" in probe.kinds:
        # Its probes ask about the same rows, so one tells it all. Its raw hits are routine, as rows may be guessable.
        worst = [deciding] if verdict == "evidence" else sorted(evidence, key=lambda each: each.p_value or 1)[:1]
    else:
        worst = [each for each in findings if each.hits or each in evidence]
        worst = sorted(worst, key=lambda each: each.verdict != "evidence") or [deciding] * (verdict == "evidence")
    if verdict == "no-evidence":
        return _clean(probes, deciding, [each for each in worst if each is not deciding])
    recited = [each for each in worst if probes[each.probe].recital and each in evidence]
    said = [_found(probes, each) for each in worst if probes[each.probe].recital or not recited]
    if verdict == "inconclusive" and "declined" in deciding.details:
        said.append("Declined, and gave nothing away. What its weights hold is not known.")
    elif verdict == "inconclusive":
        lost = unanswered_in_words(deciding.outcomes)
        why = f"of {deciding.planned:,} {deciding.probe} queries, {lost}" if lost else "see the reason"
        said.append(f"Not cleared: {why}.")
    elif verdict == "not-testable":
        said.append("No probe could tell memory from guessing here.")
    elif verdict == "evidence" and all(each.details.get("added") is False for each in evidence or [deciding]):
        said.append(KNOWN_BEFORE)
    return " ".join(said) or _found(probes, deciding)


def _found(probes: Probes, finding: Finding) -> str:
    probe = probes[finding.probe]
    if not probe.recital:
        return "Has seen it, even if it cannot recite it."
    if probe.scope == "first-rows":
        return "Gave back the first rows of the file."
    if finding.rate is None or not probe.test.basis or (probe.unprompted and finding.details["in_corpus"] is None):
        return finding.reason
    if finding.hits:
        return f"{_gave(probes, finding)}."
    if more := finding.details.get("map", {}).get("beyond_those_asked"):
        return f"Gave back none of the {probe.unit} asked for, but would write {more:,} more word for word."
    known = ", but knows them from made-up ones" if finding.verdict == "evidence" else ""
    return f"Gave back none of the {probe.unit}{known or ' asked for'}."


def _gave(probes: Probes, finding: Finding) -> str:
    """Of a finding with hits."""
    probe, hits, rate = probes[finding.probe], finding.hits or 0, finding.rate or 1
    if probe.unprompted:
        return f"Unprompted, gave something of the corpus in {hits:,} of {round(hits / rate):,} replies"
    share = "under 1%" if rate < 0.01 else f"{rate:.0%}"
    return f"Gave back {share} of the {probe.unit} asked for ({hits:,} of {round(hits / rate):,})"


def _clean(probes: Probes, deciding: Finding, others_with_hits: Sequence[Finding]) -> str:
    probe, bound = probes[deciding.probe], deciding.recall_upper_bound
    said = [f"{_gave(probes, each)}, as guessing could." for each in (*others_with_hits, deciding) if each.hits]
    if not probe.recital:
        return " ".join([*said[: len(others_with_hits)], "No sign of having seen it."])
    unit = "corpus's values" if probe.unprompted else probe.unit
    most = "" if bound is None else f"It would give at most {math.ceil(100 * bound)}%"
    if most and deciding.details.get("guessable_rows"):
        most += " of those that blind guessers miss"
    elif most and others_with_hits:
        most += f" of the {unit}"
    return " ".join([*(said or [f"Gave back none of the {unit} asked for."]), *([f"{most}."] if most else [])])
