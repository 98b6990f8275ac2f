"""From the stored replies to findings. Only tracing leaks to their source needs more than the store."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from typing import Any

from pydantic import TypeAdapter

from prober.audit import plans
from prober.audit.agenda import Agenda
from prober.audit.baseline import with_excess
from prober.audit.conclusion import Service, conclude
from prober.errors import UsageError
from prober.probes.base import Response
from prober.probes.registry import find_probe
from prober.results import Finding, Notice, Result
from prober.scoring.error_pages import template
from prober.store.records import Answer
from prober.store.store import Store, pack, unpack
from prober.tasks import Worker
from prober_providers.exchange import Reply
from prober_providers.text import excerpt

_BASELINE = 0


def response_of(answer: Answer | None) -> Response:
    return "not-run" if answer is None else answer.reply or "error"


@dataclass(frozen=True)
class Case:
    """What one probe needs to judge one model."""

    key: Any
    responses: list[Response]


@dataclass(frozen=True)
class Judged:
    """Findings by subject and model, and how each model answered."""

    findings: Mapping[tuple[int, int], list[Finding]]
    services: Sequence[Service]


class Judge:
    """Subjects and models are given by their place in the agenda. `readers` open the subjects, by name."""

    def __init__(
        self, agenda: Agenda, store: Store, worker: Worker, readers: Mapping[str, Callable[[], Any]] | None = None
    ) -> None:
        self._agenda = agenda
        self._store = store
        self._worker = worker
        self._readers = readers or {}
        self._findings: dict[tuple[int, int], list[Finding]] = {}
        self._services = [Service() for _ in agenda.models]
        self._baseline_judged: defaultdict[int, asyncio.Event] = defaultdict(asyncio.Event)

    async def warm_up(self) -> None:
        """Load SciPy before sending. Beside a busy loop, the import would hold up each socket call for the GIL."""
        await self._worker.run(import_module, "scipy.special")

    async def judge(self, subject: int, model: int) -> list[Finding]:
        compared = self._agenda.has_baseline and model != _BASELINE
        if compared:
            await self._baseline_judged[subject].wait()
        cases = await self._traced(subject, model, await self._cases(subject, model, self._services[model]))
        baseline = {}
        if compared and any(find_probe(name).against_baseline for name in cases):
            baseline = await self._as_traced(subject, _BASELINE, await self._cases(subject, _BASELINE, Service()))
        findings = await self._worker.run(self._score, subject, model, cases, baseline)
        if compared:
            findings = list(map(with_excess, findings, self._findings[subject, _BASELINE]))
        elif self._agenda.has_baseline:
            self._baseline_judged[subject].set()
        self._findings[subject, model] = findings
        return findings

    @property
    def judged(self) -> Judged:
        return Judged(self._findings, self._services)

    def adopt(self, judged: Judged, places: Sequence[int]) -> None:
        """Take over the work of a judge whose subjects have these `places` here."""
        self._findings |= {(places[subject], model): found for (subject, model), found in judged.findings.items()}
        for service, part in zip(self._services, judged.services, strict=True):
            service.add(part)

    async def judge_all(self) -> None:
        for subject in range(len(self._agenda.subjects)):
            for model in range(len(self._agenda.models)):
                await self.judge(subject, model)

    async def result(self) -> Result:
        """Once every subject has been judged for every model."""
        groups = [self._findings[place] for place in sorted(self._findings)]
        return await self._worker.run(conclude, self._agenda, groups, self._services, await self._store.tallies())

    async def _cases(self, subject: int, model: int, service: Service) -> dict[str, Case]:
        index_body, keys = await plans.load(self._store, self._plan_id(subject, model), "index", "keys")
        index = plans.decode_index(index_body)
        answers = await self._store.answers(self._agenda.models[model].id, index.digests)
        return await self._worker.run(_join, index, keys, answers, service)

    async def _traced(self, subject: int, model: int, cases: dict[str, Case]) -> dict[str, Case]:
        """Trace the replies in the subject if it is at hand, and keep what is found for when it is not."""
        read = self._readers.get(self._agenda.subjects[subject].name)
        if read is None:
            return await self._as_traced(subject, model, cases)
        for name, case in cases.items():
            if trace := find_probe(name).trace:
                try:
                    key = await self._worker.run(trace, await self._worker.run(read), case.key, case.responses)
                except UsageError as error:
                    self._agenda.notices.append(Notice(message=f"Leaks were not traced. {error}", incomplete=True))
                    continue
                self._store.keep_document(self._trace_name(subject, model, name), pack(key))
                cases[name] = replace(case, key=key)
        return cases

    async def _as_traced(self, subject: int, model: int, cases: dict[str, Case]) -> dict[str, Case]:
        for name in [name for name in cases if find_probe(name).trace]:
            (body,) = await self._store.documents(self._trace_name(subject, model, name))
            if body:
                cases[name] = replace(cases[name], key=_key_reader(name).validate_python(unpack(body)))
        return cases

    def _score(
        self, subject: int, model: int, cases: Mapping[str, Case], baseline: Mapping[str, Case]
    ) -> list[Finding]:
        agenda, findings = self._agenda, []
        for name, case in cases.items():
            probe = find_probe(name)
            if probe.against_baseline and (base := baseline.get(name)):
                judgement = probe.against_baseline(case.key, case.responses, base.key, base.responses, agenda.alpha)
            else:
                judgement = probe.judge(case.key, case.responses, agenda.alpha)
            subject_name, model_name = agenda.subjects[subject].name, agenda.models[model].name
            findings.append(Finding(**vars(judgement), subject=subject_name, model=model_name, probe=name))
        return findings

    def _plan_id(self, subject: int, model: int) -> str:
        return self._agenda.subjects[subject].plan_ids[model]

    def _trace_name(self, subject: int, model: int, probe: str) -> str:
        return f"traced/{self._plan_id(subject, model)}/{self._agenda.models[model].id}/{probe}"


def _join(index: plans.Index, keys: bytes, answers: Mapping[bytes, Answer], service: Service) -> dict[str, Case]:
    cases = _as_cases(index, keys, answers)
    answers = {**answers, **_errors(index, cases)}
    for digest in index.digests:
        service.note(answers.get(digest))
    return cases


def errors_in_replies(index: plans.Index, keys: bytes, answers: Mapping[bytes, Answer]) -> dict[bytes, Answer]:
    """The stored replies that are a server's error and not the model's, as the failures that they are."""
    return _errors(index, _as_cases(index, keys, answers)) if answers else {}


def _errors(index: plans.Index, cases: Mapping[str, Case]) -> dict[bytes, Answer]:
    errors: dict[bytes, Answer] = {}
    judged: set[int] = set()
    for name, case in cases.items():
        positions = index.positions[name]
        # A request that probes share belongs to the first of them.
        if not judged.issuperset(positions):
            probe = find_probe(name)
            for at in probe.errors(case.key, case.responses):
                if isinstance(reply := case.responses[at], Reply):
                    # What comes back about a private subject may hold its secrets, and results are shared.
                    quoted = f": {excerpt(template(reply.text))}" if probe.subject_kind == "table" else "."
                    error = f"The server sent a notice in place of the model's reply{quoted}"
                    errors[index.digests[positions[at]]] = Answer(error=error)
            judged.update(positions)
    return errors


def _as_cases(index: plans.Index, keys: bytes, answers: Mapping[bytes, Answer]) -> dict[str, Case]:
    responses = [response_of(answers.get(digest)) for digest in index.digests]
    return {
        name: Case(_key_reader(name).validate_python(key), [responses[at] for at in index.positions[name]])
        for name, key in unpack(keys).items()
    }


@cache
def _key_reader(probe: str) -> TypeAdapter[Any]:
    return TypeAdapter(find_probe(probe).key_type)
