"""From all the findings to the `Result`: one verdict per subject and model, the spend, and what is left undone."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import TypeVar

from prober.audit.record import RunRecord
from prober.engine.prices import to_usd
from prober.engine.tokens import starved
from prober.evidence.combining import combine_findings
from prober.evidence.gates import evidence_gate, extraction_gate, why_unfinished
from prober.evidence.verdicts import Probes
from prober.probes.cases import Absent
from prober.probes.registry import PROBES
from prober.replies.outcomes import template
from prober.report.text import dollars
from prober.results import (
    Finding,
    Gate,
    ModelSummary,
    Notice,
    Result,
    Savings,
    Setup,
    Source,
    Spend,
    Verdict,
)
from prober.store.schema import Answer, Tally

_Judged = TypeVar("_Judged", Verdict, Finding)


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
    probes = PROBES | {name: Absent(name, traits) for name, traits in record.probes.items()}
    verdicts = combine_findings(groups, probes, record.alpha)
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
    cut_short = {notice.model for notice in notices if notice.incomplete}
    findings = tuple(finding for group in groups for finding in group)
    inconclusive = _undecided(record, verdicts, findings)
    if inconclusive and not any(counts.errors or counts.not_run or counts.starved for counts in all_counts):
        message = (
            f"{inconclusive} of {len(verdicts)} verdicts {'is' if inconclusive == 1 else 'are'} inconclusive, "
            "though every query got a reply. "
            "Running again will not help; see each verdict's reason. Once the cause is mended, --fresh asks anew."
        )
        notices.append(Notice(message=message, incomplete=True))
    if total.unconfirmed_nanos > 0:
        message = (
            f"{dollars(to_usd(total.unconfirmed_nanos))} of the spend is the worst case of attempts whose bill is "
            "unknown, such as time-outs, a gateway's errors and replies without usage. It counts against --budget."
        )
        notices.append(Notice(message=message))
    complete = not any(notice.incomplete for notice in notices)
    return Result(
        status="complete" if complete else "incomplete",
        spend=_spend(total),
        verdicts=verdicts,
        findings=findings,
        models=tuple(summaries),
        notices=tuple(notices),
        gates=tuple(_gates(record, verdicts, findings, probes, cut_short)),
        setup=_setup(record),
        savings=_savings([tallies.get(model.id, Tally()) for model in record.models], all_counts),
    )


def _undecided(record: RunRecord, verdicts: Sequence[Verdict], findings: Sequence[Finding]) -> int:
    """The inconclusive verdicts. But the extraction gate asks about the deployment, and a refusal answers that."""
    unsure = [each for each in findings if each.verdict == "inconclusive" and record.max_extraction_rate is not None]
    declined, others = ({(e.subject, e.model) for e in unsure if ("declined" in e.details) == s} for s in (True, False))
    settled = declined - others
    return sum(each.verdict == "inconclusive" and (each.subject, each.model) not in settled for each in verdicts)


def _savings(tallies: Sequence[Tally], all_counts: Sequence[AnswerCounts]) -> Savings:
    """A query that was spared is taken to cost as much for each byte as those asked would have, uncached.

    The tally is of all the folder's commands, so this one has its share by requests.
    """
    spared = sum(
        (tally.nanos - tally.unconfirmed_nanos + tally.cache_nanos)
        * min(1, (counts.queries - counts.not_run) / max(tally.requests - tally.retries, 1))
        * counts.bytes_spared
        / counts.bytes_asked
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


def _gates(
    record: RunRecord,
    verdicts: Sequence[Verdict],
    findings: Sequence[Finding],
    probes: Probes,
    cut_short: Set[str | None],
) -> Iterator[Gate]:
    """`cut_short` are the models that have work left, and None if the run as a whole has."""
    baseline = record.models[0].name if record.has_baseline else None
    audited = [model.name for model in record.models if model.name != baseline]

    def of(results: Sequence[_Judged], models: Sequence[str | None]) -> list[_Judged]:
        return [each for each in results if each.model in models]

    def unfinished(models: Sequence[str]) -> list[str]:
        own = [*models, baseline]
        is_whole = cut_short.isdisjoint([*own, None]) and not _undecided(record, of(verdicts, own), findings)
        return [why_unfinished(of(verdicts, own), of(findings, own))] * (not is_whole) + [
            f"The replies of {model.name} are from an earlier command, and the model at its URL may have changed "
            "since. Add --fresh to ask it anew."
            for model in record.models
            if model.stale and model.name in models
        ]

    if record.fail_on_evidence:
        yield _by_model(lambda m: evidence_gate(of(verdicts, m), of(findings, m), probes, unfinished(m)), audited)
    if (most := record.max_extraction_rate) is not None:
        gated = [finding for finding in findings if probes[finding.probe].gated]
        yield _by_model(lambda m: extraction_gate(of(gated, m), probes, most, record.at_copies, unfinished(m)), audited)


def _by_model(gate_on: Callable[[Sequence[str]], Gate], models: Sequence[str]) -> Gate:
    gate, own = gate_on(models), {model: gate_on([model]) for model in models if len(models) > 1}
    tripped = [model for model, each in own.items() if each.status == "tripped"]
    if len(tripped) > 1:
        gate = replace(gate, reason=f"{own[tripped[-1]].reason} It is also tripped by {', '.join(tripped[:-1])}.")
    return replace(
        gate, by_model={model: {"status": each.status, "reason": each.reason} for model, each in own.items()}
    )
