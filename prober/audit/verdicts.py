"""One verdict per subject and model, and the correction across all of them."""

import math
from collections.abc import Sequence
from dataclasses import replace

from prober.probes.registry import find_probe
from prober.results import Finding, Scope, Verdict, VerdictName
from prober.scoring.urns import log_mean

_TESTED = ("evidence", "no-evidence", "inconclusive")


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
    tested = [finding for finding in findings if finding.verdict in _TESTED]
    scope: Scope | None = None
    of_table = find_probe(findings[0].probe).subject_kind == "table"
    p_value: float | None
    if len(tested) > 1 and not of_table:
        # These probes give exact p-values, which take Bonferroni's correction.
        p_value = min(1.0, len(tested) * min(map(_p_value, tested)))
        log_e = _staked(p_value, alpha / sweep_size)
        name, reason = _weigh(tested, significant=p_value <= alpha)
    elif len(tested) > 1:
        log_e = _log_mean_e(tested)
        p_value = math.exp(-max(0.0, log_e))
        name, reason = _weigh(tested, significant=log_e >= -math.log(alpha))
    else:
        (alone, *_) = tested or sorted(findings, key=lambda finding: (finding.verdict != "not-testable") == of_table)
        name, reason, p_value = alone.verdict, alone.reason, alone.p_value
        log_e = _staked(_p_value(alone), alpha / sweep_size) if alone.log_e_value is None else alone.log_e_value
    if name == "evidence" and of_table:
        beyond_header = [finding for finding in tested if finding.probe != "header"]
        scope = "table" if any(finding.verdict == "evidence" for finding in beyond_header) else "first-rows"
    first = findings[0]
    verdict = Verdict(
        subject=first.subject,
        model=first.model,
        verdict=name,
        p_value=p_value,
        scope=scope,
        holds_across_sweep=False,
        reason=reason,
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


def _weigh(tested: Sequence[Finding], *, significant: bool) -> tuple[VerdictName, str]:
    strongest = min(tested, key=_p_value)
    if significant:
        wider = [finding for finding in tested if finding.verdict == "evidence" and finding.probe != "header"]
        return "evidence", min(wider, key=_p_value, default=strongest).reason
    widest_first = sorted(tested, key=lambda finding: -finding.planned)
    for finding in widest_first:
        if finding.verdict == "inconclusive" and not _one_short(finding):
            return "inconclusive", finding.reason
    if strongest.verdict == "evidence":
        return "no-evidence", (
            f"The {strongest.probe} probe gives evidence, but too little once all {len(tested)} probes count."
        )
    return widest_first[0].verdict, widest_first[0].reason


def _one_short(finding: Finding) -> bool:
    """A probe of four queries is inconclusive for want of one, which should not void hundreds of answers."""
    return finding.planned - finding.outcomes.get("answered", 0) == 1 and not finding.outcomes.get("blocked")
