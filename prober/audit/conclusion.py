"""From all the findings to the `Result`: verdicts, spend, gates, and what is left undone."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from prober.audit.gates import check_gates
from prober.audit.record import RunRecord
from prober.audit.verdicts import combine_findings
from prober.engine.prices import to_usd
from prober.engine.tokens import starved
from prober.results import Finding, ModelSummary, Notice, Result, Setup, Source, Spend
from prober.store.records import Answer, Tally


@dataclass
class AnswerCounts:
    """How a model answered, over all subjects."""

    served_as: set[str] = field(default_factory=set)
    errors: Counter[str] = field(default_factory=Counter)
    not_run: int = 0
    starved: int = 0
    temperature_ignored: bool = False

    def note(self, answer: Answer | None) -> None:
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
        self.not_run += other.not_run
        self.starved += other.starved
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
            )
        )
    inconclusive = sum(verdict.verdict == "inconclusive" for verdict in verdicts)
    if inconclusive and not any(counts.errors or counts.not_run or counts.starved for counts in all_counts):
        message = (
            f"{inconclusive} of {len(verdicts)} verdicts are inconclusive, though every query got a reply. "
            "Running again will not help; see each verdict's reason. Once the cause is mended, --fresh asks anew."
        )
        notices.append(Notice(message=message, incomplete=True))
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
    )


def _setup(record: RunRecord) -> Setup:
    sources = tuple(
        Source(
            name=each.name, kind=each.kind, sha256=each.fingerprint, notes=tuple(each.notes), parameters=each.parameters
        )
        for each in record.subjects
    )
    return Setup(
        version=record.version, seed=record.seed, alpha=record.alpha, parameters=record.parameters, subjects=sources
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
        ((commonest, _),) = counts.errors.most_common(1)
        message = f"{counts.errors.total()} queries failed; running again retries only those. Most often: {commonest}"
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
