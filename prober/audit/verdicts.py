"""One verdict per subject and model, and the correction across all of them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from prober.probes.registry import find_probe
from prober.results import Basis, Finding, Scope, Verdict, VerdictName
from prober.scoring.urns import log_mean

_TESTED = ("evidence", "no-evidence", "inconclusive")


class _Decision(NamedTuple):
    verdict: VerdictName
    finding: Finding
    """The one that the reason and the figures come from."""
    reason: str | None = None
    """In place of the finding's own."""


def combine_findings(groups: Sequence[Sequence[Finding]], alpha: float) -> tuple[Verdict, ...]:
    """Each group holds one subject's findings for one model."""
    combined = [_combine(group, alpha, len(groups)) for group in groups]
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


def _combine(findings: Sequence[Finding], alpha: float, sweep_size: int) -> tuple[Verdict, float]:
    # A probe that only describes has a say only where no other ran.
    deciding = [finding for finding in findings if find_probe(finding.probe).basis] or findings
    tested = [finding for finding in deciding if finding.verdict in _TESTED]
    of_table = find_probe(findings[0].probe).subject_kind == "table"
    p_value: float | None
    if len(tested) > 1 and not of_table:
        # These probes give exact p-values, which take Bonferroni's correction.
        p_value = min(1.0, len(tested) * min(map(_p_value, tested)))
        log_e = _staked(p_value, alpha / sweep_size)
        decision = _weigh(tested, significant=p_value <= alpha)
    elif len(tested) > 1 and (lone := _lone_column(tested)):
        decision, p_value, log_e = lone, None, -math.inf
    elif len(tested) > 1:
        log_e = _log_mean_e(tested)
        p_value = math.exp(-max(0.0, log_e))
        decision = _weigh(tested, significant=log_e >= -math.log(alpha))
    else:
        (alone, *_) = tested or sorted(deciding, key=lambda finding: (finding.verdict != "not-testable") == of_table)
        decision, p_value = _Decision(alone.verdict, alone), alone.p_value
        log_e = _staked(_p_value(alone), alpha / sweep_size) if alone.log_e_value is None else alone.log_e_value
    finding = decision.finding
    scope: Scope | None = find_probe(finding.probe).scope if decision.verdict == "evidence" and of_table else None
    basis: Basis | None = find_probe(finding.probe).basis if tested else None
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
    )
    return verdict, log_e


def _log_mean_e(findings: Sequence[Finding]) -> float:
    """An average of e-values is an e-value, however they depend on each other."""
    logs = [finding.log_e_value for finding in findings if finding.log_e_value is not None]
    if not logs:
        return -math.inf
    return log_mean(logs) + math.log(len(logs) / len(findings))


def _p_value(finding: Finding) -> float:
    return 1.0 if finding.p_value is None else finding.p_value


def _staked(p_value: float, level: float) -> float:
    """An exact p-value stakes everything on passing `level`, which makes it an e-value too. Gives its logarithm."""
    return -math.log(level) if p_value <= level else -math.inf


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


def _weigh(tested: Sequence[Finding], *, significant: bool) -> _Decision:
    strongest = min(tested, key=_p_value)
    if significant:
        evidence = [finding for finding in tested if finding.verdict == "evidence"]
        return _Decision("evidence", min(evidence, key=_narrowness, default=strongest))
    widest_first = sorted(tested, key=lambda finding: -finding.planned)
    for finding in widest_first:
        if finding.verdict == "inconclusive" and not _is_made_up_for(finding, widest_first[0]):
            return _Decision("inconclusive", finding)
    if strongest.verdict == "evidence":
        reason = f"{strongest.reason} That is too little once all {len(tested)} probes count. Raise --queries."
        return _Decision("inconclusive", strongest, reason)
    return _Decision(widest_first[0].verdict, widest_first[0])


def _narrowness(finding: Finding) -> tuple[bool, bool, float]:
    return find_probe(finding.probe).scope != "table", "rests_on" in finding.details, _p_value(finding)


def _is_made_up_for(finding: Finding, widest: Finding) -> bool:
    """A probe of four queries is inconclusive for want of one, which should not void hundreds of answers.

    Nor should a garbled top of the file, where the widest probe has asked about the top too.
    """
    if finding is widest or finding.outcomes.get("blocked") or finding.details.get("signs_of_memory"):
        return False
    lacking = finding.planned - finding.outcomes.get("answered", 0)
    garbled = find_probe(finding.probe).scope == "first-rows" and lacking == finding.outcomes.get("unreadable")
    return lacking == 1 or garbled
