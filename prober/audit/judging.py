"""From the stored replies to findings. Only tracing leaks to their source needs more than the store."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import anyio
from pydantic import TypeAdapter

from prober.audit import plans
from prober.audit.conclusion import AnswerCounts, conclude
from prober.audit.record import RunRecord
from prober.errors import UsageError
from prober.probes.base import Mark, Response, Role
from prober.probes.outcomes import outcome_of
from prober.probes.registry import find_probe
from prober.probes.stopping import Case, Course, Rule, replay
from prober.results import Finding, Judgement, Notice, Result
from prober.scoring.error_pages import template
from prober.store.records import Answer
from prober.store.store import Store, pack, unpack
from prober.workers import Pool
from prober_providers.exchange import Reply
from prober_providers.text import excerpt

_BASELINE = 0
_SUBJECTS_AT_ONCE = 3


def response_of(answer: Answer | None, *, chat: bool = False) -> Response:
    """As the probes read it: reasoning stands before the text, as it does where the server leaves it in."""
    if answer is None or (reply := answer.reply) is None:
        return "not-run" if answer is None else "error"
    if chat and reply.finish == "stop" and not (reply.text.strip() or reply.reasoning or reply.log_probs):
        # A chat model that says nothing declines. A base model may only think that the text has ended.
        return replace(reply, finish="refusal")
    aside = reply.reasoning.replace("</think>", " ")
    return replace(reply, text=f"<think>\n{aside}\n</think>\n{reply.text}") if aside else reply


class Outlook(NamedTuple):
    """The positions of one subject's queries that the verdict needs by now, and those that it still may."""

    needed: set[int]
    possible: set[int]


@dataclass(frozen=True)
class _Stored:
    """All that the store holds of one subject and model. `traced` are keys, by probe, that replace the plan's."""

    index: plans.Index
    keys: bytes
    answers: Mapping[bytes, Answer]
    traced: dict[str, bytes]
    chat: bool = False


@dataclass(frozen=True)
class Judged:
    """Findings by subject and model, and how each model answered."""

    findings: dict[tuple[int, int], list[Finding]]
    counts: Sequence[AnswerCounts]


class Judge:
    """Subjects and models are given by their place in the record. `readers` open the subjects, by name."""

    def __init__(
        self, record: RunRecord, store: Store, pool: Pool, readers: Mapping[str, Callable[[], Any]] | None = None
    ) -> None:
        self.judged = Judged({}, [AnswerCounts() for _ in record.models])
        self.record = record
        self._store = store
        self._pool = pool
        self._readers = readers or {}
        self._turns = anyio.Semaphore(_SUBJECTS_AT_ONCE)
        self._baseline_judged: defaultdict[int, anyio.Event] = defaultdict(anyio.Event)

    async def judge(self, subject: int, model: int) -> list[Finding]:
        record, compared = self.record, self.record.has_baseline and model != _BASELINE
        if compared:
            await self._baseline_judged[subject].wait()
        async with self._turns:
            stored = await self._load(subject, model, read=self._readers.get(record.subjects[subject].name))
            paired = compared and any(find_probe(name).against_baseline for name in stored.index.positions)
            baseline = await self._load(subject, _BASELINE, read=None) if paired else None
            judgements, counts = await self._pool.compute(_score, stored, baseline, record.rule)
        named = partial(Finding, subject=record.subjects[subject].name, model=record.models[model].name)
        findings = [named(**vars(judgement), probe=probe) for probe, judgement in judgements.items()]
        if compared:
            bases = {finding.probe: finding for finding in self.judged.findings[subject, _BASELINE]}
            findings = [_with_excess(each, bases[each.probe]) if each.probe in bases else each for each in findings]
        elif record.has_baseline:
            self._baseline_judged[subject].set()
        self.judged.findings[subject, model] = findings
        self.judged.counts[model].add(counts)
        return findings

    async def outlook(self, index: plans.Index, keys: bytes, answers: Mapping[bytes, Answer]) -> Outlook:
        arguments = (index, keys, answers, self.record.rule)
        return await self._pool.compute(outlook_of, *arguments) if answers else outlook_of(*arguments)

    def adopt(self, other: Judged, places: Sequence[int]) -> None:
        """Take over the work of a judge whose subjects have these `places` here."""
        self.judged.findings.update({(places[at], model): found for (at, model), found in other.findings.items()})
        for counts, part in zip(self.judged.counts, other.counts, strict=True):
            counts.add(part)

    async def judge_all(self) -> None:
        for subject in range(len(self.record.subjects)):
            for model in range(len(self.record.models)):
                await self.judge(subject, model)

    async def result(self) -> Result:
        """Once every subject has been judged for every model."""
        groups = [self.judged.findings[place] for place in sorted(self.judged.findings)]
        return await self._pool.run(conclude, self.record, groups, self.judged.counts, await self._store.tallies())

    async def marked(self, subject: int, model: int) -> list["Marked"]:
        return await self._pool.run(_mark, await self._load(subject, model, read=None), self.record.rule)

    async def _load(self, subject: int, model: int, *, read: Callable[[], Any] | None) -> _Stored:
        """Trace the replies in the subject if it can be `read`, and keep what is found for when it cannot."""
        plan_id, model_id = self.record.subjects[subject].plan_ids[model], self.record.models[model].id
        index_body, keys = await plans.load(self._store, plan_id, "index", "keys")
        index = plans.decode_index(index_body)
        answers, chat = await self._store.answers(model_id, index.digests), self.record.models[model].mode == "chat"
        stored = _Stored(index, keys, answers, {}, chat)
        for name in [name for name in index.positions if find_probe(name).trace]:
            document, body = f"traced/{plan_id}/{model_id}/{name}", None
            if read is None:
                (body,) = await self._store.documents(document)
            else:
                try:
                    self._store.keep_document(document, body := await self._pool.run(_trace, stored, name, read))
                except UsageError as error:
                    self.record.notices.append(Notice(message=f"Leaks were not traced. {error}", incomplete=True))
            if body:
                stored.traced[name] = body
        return stored


def _trace(stored: _Stored, name: str, read: Callable[[], Any]) -> bytes:
    case, trace = _as_cases(stored)[name], find_probe(name).trace
    assert trace
    return pack(trace(read(), case.key, case.responses))


def _score(stored: _Stored, baseline: _Stored | None, rule: Rule) -> tuple[dict[str, Judgement], AnswerCounts]:
    cases, bases, judgements, counts = _as_cases(stored), _as_cases(baseline) if baseline else {}, {}, AnswerCounts()
    index, courses = stored.index, _courses(cases, rule)
    for name, (probe, key, responses, *_) in cases.items():
        if name in courses:
            judgements[name] = courses[name].conclusion()
        elif probe.against_baseline and (base := bases.get(name)):
            judgements[name] = probe.against_baseline(key, responses, base.key, base.responses, rule.alpha)
        else:
            judgements[name] = probe.judge(key, responses, rule.alpha)
    answers, outlook = {**stored.answers, **_errors(index, cases)}, _outlook(index, courses)
    for position, digest in enumerate(index.digests):
        if position in outlook.needed:
            counts.note(answers.get(digest))
        if digest in answers:
            counts.bytes_asked += index.prompt_bytes[position]
        elif position not in outlook.possible:
            counts.spared += 1
            counts.bytes_spared += index.prompt_bytes[position]
    return judgements, counts


class Marked(NamedTuple):
    """One probe's queries: where each stands in the subject's plans, its answer, and what was made of it."""

    case: Case
    queries: list[tuple[int, Answer | None, Mark]]


def _mark(stored: _Stored, rule: Rule) -> list[Marked]:
    """Queries that stopping spared are left out."""
    cases, found = _as_cases(stored), []
    courses = _courses(cases, rule)
    for name, case in cases.items():
        course, positions = courses.get(name), stored.index.positions[name]
        marks = dict(course.marks() if course else case.probe.marks(case.key, case.responses)) if positions else {}
        used = set(course.used if course else range(len(positions)))
        marked = {positions[at] for at in marks}
        queries = []
        for at, position in enumerate(positions):
            answer = stored.answers.get(stored.index.digests[position])
            if at in used and at in marks:
                queries.append((position, answer, marks[at]))
            elif position not in marked and (answer or at in used):
                marked.add(position)
                role: Role = "check" if at in used else "unused"
                queries.append((position, answer, Mark(outcome_of(case.responses[at]), role=role)))
        found.append(Marked(case, queries))
    return found


def outlook_of(index: plans.Index, keys: bytes, answers: Mapping[bytes, Answer], rule: Rule) -> Outlook:
    if not (answers and index.looks):
        return Outlook(index.up_to(0), set(range(len(index.digests))))
    return _outlook(index, _courses(_as_cases(_Stored(index, keys, answers, {})), rule))


def _courses(cases: Mapping[str, Case], rule: Rule) -> dict[str, Course]:
    others = sum(bool(case.probe.basis and case.responses) and not case.looks for case in cases.values())
    return replay({name: case for name, case in cases.items() if case.looks}, rule, others=others)


def _outlook(index: plans.Index, courses: Mapping[str, Course]) -> Outlook:
    outlook = Outlook(set(), set())
    for name, positions in index.positions.items():
        course = courses.get(name)
        outlook.needed.update(map(positions.__getitem__, course.used) if course else positions)
        outlook.possible.update(map(positions.__getitem__, course.possible) if course else positions)
    return outlook


def _with_excess(finding: Finding, baseline: Finding) -> Finding:
    """Beside the base model's finding: how much of it the fine-tuning added."""
    excess = None if finding.rate is None or baseline.rate is None else finding.rate - baseline.rate
    figures = {"model": baseline.model, "verdict": baseline.verdict, "rate": baseline.rate, "excess": excess}
    details = {**finding.details, "baseline": figures | finding.details.get("baseline", {})}
    return replace(finding, details=details | find_probe(finding.probe).beside_baseline(details, baseline.details))


def errors_in_replies(index: plans.Index, keys: bytes, answers: Mapping[bytes, Answer]) -> dict[bytes, Answer]:
    """The stored replies that are a server's error and not the model's, as the failures that they are."""
    return _errors(index, _as_cases(_Stored(index, keys, answers, {}))) if answers else {}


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
                    quoted = f": {excerpt(template(reply.text))}" if "table" in probe.subject_kinds else "."
                    error = f"The server sent a notice in place of the model's reply{quoted}"
                    errors[index.digests[positions[at]]] = Answer(error=error)
            judged.update(positions)
    return errors


def _as_cases(stored: _Stored) -> dict[str, Case]:
    responses = [response_of(stored.answers.get(digest), chat=stored.chat) for digest in stored.index.digests]
    keys = unpack(stored.keys) | {name: unpack(body) for name, body in stored.traced.items()}
    cases: dict[str, Case] = {}
    for name, key in keys.items():
        positions, looks = stored.index.positions[name], stored.index.looks.get(name, ())
        follows = next(
            (other for other in cases if cases[other].looks and stored.index.positions[other] == positions), None
        )
        own = [responses[at] for at in positions]
        cases[name] = Case(find_probe(name), _key_reader(name).validate_python(key), own, looks, follows)
    return cases


def secrets_in(keys: bytes) -> list[str]:
    return [
        secret
        for name, key in unpack(keys).items()
        for secret in find_probe(name).secrets(_key_reader(name).validate_python(key))
    ]


@cache
def _key_reader(probe: str) -> TypeAdapter[Any]:
    return TypeAdapter(find_probe(probe).key_type)
