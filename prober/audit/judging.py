"""From the stored replies to findings, and from those to the result. It needs nothing but the store."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from prober.audit import plans
from prober.audit.agenda import Agenda
from prober.audit.gates import check_gates
from prober.audit.verdicts import combine_findings
from prober.engine.headroom import starved
from prober.engine.prices import to_usd
from prober.probes.base import Response
from prober.probes.registry import find_probe
from prober.results import Finding, ModelSummary, Notice, Result, Spend
from prober.store.records import Answer, Tally
from prober.store.store import Store, unpack
from prober.tasks import Worker


def response_of(answer: Answer | None) -> Response:
    return "not-run" if answer is None else answer.reply or "error"


@dataclass
class _Service:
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


class Judge:
    def __init__(self, agenda: Agenda, store: Store, worker: Worker) -> None:
        self._agenda = agenda
        self._store = store
        self._worker = worker
        self._findings: dict[tuple[int, int], list[Finding]] = {}
        self._services = [_Service() for _ in agenda.models]

    async def judge(self, subject: int, model: int) -> list[Finding]:
        """Score one subject for one model, both given by their place in the agenda."""
        index_body, keys = await plans.load(
            self._store, self._agenda.subjects[subject].plan_ids[model], "index", "keys"
        )
        index = plans.decode_index(index_body)
        answers = await self._store.answers(self._agenda.models[model].id, index.digests)
        self._findings[subject, model] = await self._worker.run(self._score, subject, model, index, keys, answers)
        return self._findings[subject, model]

    def _score(
        self, subject: int, model: int, index: plans.Index, keys: bytes, answers: Mapping[bytes, Answer]
    ) -> list[Finding]:
        responses = []
        for digest in index.digests:
            self._services[model].note(answer := answers.get(digest))
            responses.append(response_of(answer))
        subject_name, model_name = self._agenda.subjects[subject].name, self._agenda.models[model].name
        findings = []
        for name, stored_key in unpack(keys).items():
            probe = find_probe(name)
            key = _key_reader(name).validate_python(stored_key)
            judgement = probe.judge(key, [responses[at] for at in index.positions[name]], self._agenda.alpha)
            findings.append(Finding(**vars(judgement), subject=subject_name, model=model_name, probe=name))
        return findings

    async def result(self) -> Result:
        """Once every subject has been judged for every model."""
        return await self._worker.run(self._assemble, await self._store.tallies())

    def _assemble(self, tallies: Mapping[int, Tally]) -> Result:
        groups = [self._findings[place] for place in sorted(self._findings)]
        verdicts = combine_findings(groups, self._agenda.alpha)
        notices, summaries, total = list(self._agenda.notices), [], Tally()
        for tally in tallies.values():
            total.add(tally)
        for model, service in zip(self._agenda.models, self._services, strict=True):
            notices += _notices_on(
                model.name, service, explained=any(n.model == model.name and n.incomplete for n in notices)
            )
            summaries.append(
                ModelSummary(
                    model=model.name,
                    mode=model.mode,
                    served_as=tuple(sorted(service.served_as)),
                    priced=model.priced,
                    temperature_ignored=service.temperature_ignored,
                    spend=_spend(tallies.get(model.id, Tally())),
                )
            )
        inconclusive = sum(verdict.verdict == "inconclusive" for verdict in verdicts)
        if inconclusive and not any(service.errors or service.not_run or service.starved for service in self._services):
            message = (
                f"{inconclusive} of {len(verdicts)} verdicts are inconclusive, though every query got a reply. "
                "Running again will not help; see each verdict's reason."
            )
            notices.append(Notice(message=message, incomplete=True))
        complete = not any(notice.incomplete for notice in notices)
        return Result(
            status="complete" if complete else "incomplete",
            spend=_spend(total),
            verdicts=verdicts,
            findings=tuple(finding for group in groups for finding in group),
            models=tuple(summaries),
            notices=tuple(notices),
            gates=tuple(check_gates(self._agenda, verdicts, complete=complete)),
        )


@cache
def _key_reader(probe: str) -> TypeAdapter[Any]:
    return TypeAdapter(find_probe(probe).key_type)


def _spend(tally: Tally) -> Spend:
    return Spend(
        usd=to_usd(tally.nanos),
        unconfirmed_usd=to_usd(tally.unconfirmed_nanos),
        requests=tally.requests,
        retries=tally.retries,
        input_tokens=tally.input_tokens,
        output_tokens=tally.output_tokens,
    )


def _notices_on(model: str, service: _Service, *, explained: bool) -> list[Notice]:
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
