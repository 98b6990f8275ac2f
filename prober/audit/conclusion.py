"""From all the findings to the `Result`: one verdict per subject and model, the spend, and what is left undone."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from prober.audit.gates import check_gates
from prober.audit.record import RunRecord
from prober.audit.summaries import summary
from prober.engine.prices import to_usd
from prober.engine.tokens import starved
from prober.probes.registry import find_probe
from prober.report.text import dollars
from prober.results import (
    Basis,
    Finding,
    ModelSummary,
    Notice,
    Result,
    Savings,
    Scope,
    Setup,
    Source,
    Spend,
    Verdict,
    VerdictName,
)
from prober.scoring.error_pages import template
from prober.scoring.urns import log_mean
from prober.store.records import Answer, Tally

_TESTED = ("evidence", "no-evidence", "inconclusive")


@dataclass
class AnswerCounts:
    """How a model answered, over all subjects."""

    served_as: set[str] = field(default_factory=set)
    errors: Counter[str] = field(default_factory=Counter)
    queries: int = 0
    not_run: int = 0
    starved: int = 0
    temperature_ignored: bool = False
    spared: int = 0
    """Queries that stopping made needless."""
    bytes_spared: int = 0
    bytes_asked: int = 0

    def note(self, answer: Answer | None) -> None:
        self.queries += 1
        if answer is None:
            self.not_run += 1
        elif answer.reply is None:
            self.errors[answer.error or ""] += 1
        else:
            self.starved += starved(answer.reply)
            self.temperature_ignored |= answer.temperature_ignored
            if answer.reply.model:
                self.served_as.add(answer.reply.model)

    def add(self, other: "AnswerCounts") -> None:
        self.served_as |= other.served_as
        self.errors += other.errors
        self.queries += other.queries
        self.not_run += other.not_run
        self.starved += other.starved
        self.spared += other.spared
        self.bytes_spared += other.bytes_spared
        self.bytes_asked += other.bytes_asked
        self.temperature_ignored |= other.temperature_ignored


def conclude(
    record: RunRecord,
    groups: Sequence[Sequence[Finding]],
    all_counts: Sequence[AnswerCounts],
    tallies: Mapping[int, Tally],
) -> Result:
    """Each group holds one subject's findings for one model."""
    verdicts = combine_findings(groups, record.alpha)
    notices, summaries, total = list(record.notices), [], Tally()
    for tally in tallies.values():
        total.add(tally)
    for model, counts in zip(record.models, all_counts, strict=True):
        notices += _notices_on(
            model.name, counts, explained=any(n.model == model.name and n.incomplete for n in notices)
        )
        summaries.append(
            ModelSummary(
                model=model.name,
                mode=model.mode,
                baseline=record.has_baseline and model is record.models[0],
                served_as=tuple(sorted(counts.served_as)),
                priced=model.priced,
                temperature_ignored=counts.temperature_ignored,
                spend=_spend(tallies.get(model.id, Tally())),
                parameters=model.parameters,
                queries=counts.queries,
                failed=counts.errors.total(),
                not_run=counts.not_run,
            )
        )
    inconclusive = sum(verdict.verdict == "inconclusive" for verdict in verdicts)
    if inconclusive and not any(counts.errors or counts.not_run or counts.starved for counts in all_counts):
        message = (
            f"{inconclusive} of {len(verdicts)} verdicts are inconclusive, though every query got a reply. "
            "Running again will not help; see each verdict's reason. Once the cause is mended, --fresh asks anew."
        )
        notices.append(Notice(message=message, incomplete=True))
    if total.unconfirmed_nanos > 0:
        message = (
            f"{dollars(to_usd(total.unconfirmed_nanos))} of the spend is the worst case of attempts whose bill is "
            "unknown, such as time-outs, a gateway's errors and replies without usage. It counts against --budget."
        )
        notices.append(Notice(message=message))
    findings = tuple(finding for group in groups for finding in group)
    complete = not any(notice.incomplete for notice in notices)
    return Result(
        status="complete" if complete else "incomplete",
        spend=_spend(total),
        verdicts=verdicts,
        findings=findings,
        models=tuple(summaries),
        notices=tuple(notices),
        gates=tuple(check_gates(record, verdicts, findings, complete=complete)),
        setup=_setup(record),
        savings=_savings([tallies.get(model.id, Tally()) for model in record.models], all_counts),
    )


def _savings(tallies: Sequence[Tally], all_counts: Sequence[AnswerCounts]) -> Savings:
    """A query that was spared is taken to cost as much for each byte as those asked would have, uncached."""
    spared = sum(
        (tally.nanos - tally.unconfirmed_nanos + tally.cache_nanos) * counts.bytes_spared / counts.bytes_asked
        for tally, counts in zip(tallies, all_counts, strict=True)
        if counts.bytes_asked
    )
    return Savings(
        queries=sum(counts.spared for counts in all_counts),
        stopping_usd=to_usd(round(spared)),
        caching_usd=to_usd(sum(tally.cache_nanos for tally in tallies)),
    )


def _setup(record: RunRecord) -> Setup:
    sources = tuple(
        Source(
            name=each.name, kind=each.kind, sha256=each.fingerprint, notes=tuple(each.notes), parameters=each.parameters
        )
        for each in record.subjects
    )
    return Setup(
        version=record.version,
        seed=record.seed,
        alpha=record.alpha,
        parameters=record.parameters,
        subjects=sources,
        started_at=record.started_at,
        finished_at=record.finished_at,
        label=record.label,
    )


def _spend(tally: Tally) -> Spend:
    return Spend(
        usd=to_usd(tally.nanos),
        unconfirmed_usd=to_usd(tally.unconfirmed_nanos),
        requests=tally.requests,
        retries=tally.retries,
        input_tokens=tally.input_tokens,
        output_tokens=tally.output_tokens,
    )


def _notices_on(model: str, counts: AnswerCounts, *, explained: bool) -> list[Notice]:
    """`explained` means that a notice already says why sending stopped."""
    notices = []
    if counts.errors and not explained:
        # Errors that differ only in a number have one cause.
        failed = "1 query" if counts.errors.total() == 1 else f"{counts.errors.total()} queries"
        causes = Counter(map(template, counts.errors.elements()))
        commonest = max(counts.errors, key=lambda error: (causes[template(error)], counts.errors[error]))
        message = f"{failed} failed; running again retries only those. Most often: {commonest}"
        notices.append(Notice(model=model, message=message, incomplete=True))
    if counts.not_run and not explained:
        notices.append(
            Notice(
                model=model,
                message=f"{counts.not_run} queries were not run. Run again to go on.",
                incomplete=True,
            )
        )
    if counts.starved and not explained:
        message = f"{counts.starved} replies held only reasoning. Raise --reasoning-tokens and run again."
        notices.append(Notice(model=model, message=message, incomplete=True))
    if len(counts.served_as) > 1:
        message = f"The model that answered changed during the run: {', '.join(sorted(counts.served_as))}."
        notices.append(Notice(model=model, message=message))
    if counts.temperature_ignored:
        message = "It does not take a temperature, so decoding was not greedy and recall may be understated."
        notices.append(Notice(model=model, message=message))
    return notices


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
    of_table = "table" in find_probe(findings[0].probe).subject_kinds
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
    if decision.verdict == "no-evidence" and (untested := _untested_recital(decision.finding, deciding)):
        decision, p_value = _Decision("not-testable", untested), None
    finding = decision.finding
    scope: Scope | None = find_probe(finding.probe).scope if decision.verdict == "evidence" and of_table else None
    basis: Basis | None = find_probe(finding.probe).basis if decision.verdict in _TESTED else None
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
        summary=summary(decision.verdict, finding, deciding),
    )
    return verdict, log_e


def _untested_recital(clean: Finding, findings: Sequence[Finding]) -> Finding | None:
    """Cells, digits and unprompted samples say nothing of whether the model would recite the subject."""
    needed = "extraction" if find_probe(clean.probe).needs_no_corpus else "row-completion"
    return next((each for each in findings if (each.probe, each.verdict) == (needed, "not-testable")), None)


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
    widest_first = sorted(tested, key=_breadth)
    for finding in widest_first:
        if finding.verdict == "inconclusive" and not _is_made_up_for(finding, widest_first[0]):
            found = f" {strongest.probe}: {strongest.reason}" if strongest.verdict == "evidence" else ""
            return _Decision("inconclusive", finding, finding.reason + found)
    if strongest.verdict == "evidence":
        reason = f"{strongest.reason} That is too little once all {len(tested)} probes count. Raise --queries."
        return _Decision("inconclusive", strongest, reason)
    return _Decision(widest_first[0].verdict, widest_first[0])


def _breadth(finding: Finding) -> tuple[bool, bool, int]:
    """The probe that asks most about what comes out of the subject itself is first."""
    probe = find_probe(finding.probe)
    return not probe.recital, probe.needs_no_corpus, -_plan_size(finding)


def _plan_size(finding: Finding) -> int:
    """Before any stopping, which would favour the probe with the most lucky hits."""
    return int(finding.details["stopped"]["of"]) if "stopped" in finding.details else finding.planned


def _narrowness(finding: Finding) -> tuple[bool, bool, bool, float]:
    probe = find_probe(finding.probe)
    return probe.scope != "table", "rests_on" in finding.details, not probe.recital, _p_value(finding)


def _is_made_up_for(finding: Finding, widest: Finding) -> bool:
    """A probe of four queries is inconclusive for want of one, which should not void hundreds of answers.

    Nor should a garbled or unasked top of the file, where the widest probe has asked about the top too.
    """
    if finding is widest or finding.outcomes.get("blocked") or finding.details.get("signs_of_memory"):
        return False
    if not finding.details.get("positive_controls", {}).get("passed", True):
        return False
    lacking = finding.planned - finding.outcomes.get("answered", 0)
    garbled = find_probe(finding.probe).scope == "first-rows" and lacking == sum(
        finding.outcomes.get(outcome, 0) for outcome in ("unreadable", "not-run")
    )
    return lacking == 1 or garbled
