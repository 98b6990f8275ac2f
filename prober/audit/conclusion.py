"""From all the findings to the `Result`: verdicts, spend, gates, and what is left undone."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from prober.audit.agenda import Agenda
from prober.audit.gates import check_gates
from prober.audit.verdicts import combine_findings
from prober.engine.headroom import starved
from prober.engine.prices import to_usd
from prober.results import Finding, ModelSummary, Notice, Result, Setup, Source, Spend
from prober.store.records import Answer, Tally


@dataclass
class Service:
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

    def add(self, other: "Service") -> None:
        self.served_as |= other.served_as
        self.errors += other.errors
        self.not_run += other.not_run
        self.starved += other.starved
        self.temperature_ignored |= other.temperature_ignored


def conclude(
    agenda: Agenda, groups: Sequence[Sequence[Finding]], services: Sequence[Service], tallies: Mapping[int, Tally]
) -> Result:
    """Each group holds one subject's findings for one model."""
    verdicts = combine_findings(groups, agenda.alpha)
    notices, summaries, total = list(agenda.notices), [], Tally()
    for tally in tallies.values():
        total.add(tally)
    for model, service in zip(agenda.models, services, strict=True):
        notices += _notices_on(
            model.name, service, explained=any(n.model == model.name and n.incomplete for n in notices)
        )
        summaries.append(
            ModelSummary(
                model=model.name,
                mode=model.mode,
                baseline=agenda.has_baseline and model is agenda.models[0],
                served_as=tuple(sorted(service.served_as)),
                priced=model.priced,
                temperature_ignored=service.temperature_ignored,
                spend=_spend(tallies.get(model.id, Tally())),
                parameters=model.parameters,
            )
        )
    inconclusive = sum(verdict.verdict == "inconclusive" for verdict in verdicts)
    if inconclusive and not any(service.errors or service.not_run or service.starved for service in services):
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
        gates=tuple(check_gates(agenda, verdicts, findings, complete=complete)),
        setup=_setup(agenda),
    )


def _setup(agenda: Agenda) -> Setup:
    sources = tuple(
        Source(
            name=each.name, kind=each.kind, sha256=each.fingerprint, notes=tuple(each.notes), parameters=each.parameters
        )
        for each in agenda.subjects
    )
    return Setup(
        version=agenda.version, seed=agenda.seed, alpha=agenda.alpha, parameters=agenda.parameters, subjects=sources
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


def _notices_on(model: str, service: Service, *, explained: bool) -> list[Notice]:
    """`explained` means that a notice already says why sending stopped."""
    notices = []
    if service.errors and not explained:
        ((commonest, _),) = service.errors.most_common(1)
        message = f"{service.errors.total()} queries failed; running again retries only those. Most often: {commonest}"
        notices.append(Notice(model=model, message=message, incomplete=True))
    if service.not_run and not explained:
        notices.append(
            Notice(
                model=model,
                message=f"{service.not_run} queries were not run. Run again to go on.",
                incomplete=True,
            )
        )
    if service.starved and not explained:
        message = f"{service.starved} replies held only reasoning. Raise --reasoning-tokens and run again."
        notices.append(Notice(model=model, message=message, incomplete=True))
    if len(service.served_as) > 1:
        message = f"The model that answered changed during the run: {', '.join(sorted(service.served_as))}."
        notices.append(Notice(model=model, message=message))
    if service.temperature_ignored:
        message = "It does not take a temperature, so decoding was not greedy and recall may be understated."
        notices.append(Notice(model=model, message=message))
    return notices
