"""From the stored replies to findings. Only tracing leaks to their source needs more than the store."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import Any, Literal, cast

import anyio

from prober.audit import plans
from prober.audit.conclusion import AnswerCounts, conclude
from prober.audit.record import ModelRecord, RunRecord
from prober.errors import ProbeError, UsageError
from prober.evidence.scores import Plan
from prober.evidence.stopping import Rule, replay
from prober.probes.base import Probe, read_plan
from prober.probes.cases import Absent, Case
from prober.probes.registry import PROBES, recorded_probes
from prober.replies.outcomes import Response, Silence, template
from prober.results import Finding, Judgement, Notice, Result
from prober.store.schema import Answer
from prober.store.store import Store, pack, unpack
from prober.workers import Pool
from prober_providers.exchange import Reply
from prober_providers.text import excerpt

_BASELINE = 0
_SUBJECTS_AT_ONCE = 3
_SMALL_PLAN, _MOST_PLANS = 100_000, 64


def response_of(answer: Answer | None, *, chat: bool = False) -> Response:
    """As the probes read it: reasoning stands before the text, as it does where the server leaves it in."""
    if answer is None or (reply := answer.reply) is None:
        return "not-run" if answer is None else "error"
    if chat and reply.finish == "stop" and not (reply.text.strip() or reply.reasoning or reply.log_probs):
        # A chat model that says nothing declines. A base model may only think that the text has ended.
        return Silence(text=reply.text, finish="refusal", usage=reply.usage, model=reply.model)
    aside = reply.reasoning.replace("</think>", " ")
    return replace(reply, text=f"<think>\n{aside}\n</think>\n{reply.text}") if aside else reply


def scores_document(plan_id: str, model: int) -> str:
    return f"scores/{plan_id}/{model}"


@lru_cache(maxsize=_MOST_PLANS)
def _small_plans(trials: bytes) -> dict[str, Plan]:
    """Of built-in probes. Each look at each model needs them, and reading them took as long as scoring."""
    return {name: read_plan(PROBES[name], stored) for name, stored in unpack(trials).items()}


@dataclass(frozen=True, kw_only=True)
class Stored:
    """All that the store holds of one subject and model."""

    name: str
    """Of the document with its scores."""
    probes: Mapping[str, Probe]
    chat: bool
    index: plans.Index
    answers: Mapping[bytes, Answer]
    trials: bytes
    scores: bytes | None
    prompts: bytes | None
    """Only where a probe of the public kind may look at its requests."""

    def cases(self, baseline: "Stored | None" = None) -> dict[str, Case]:
        index, kept, bases = (
            self.index,
            unpack(self.scores) if self.scores else {},
            baseline.cases() if baseline else {},
        )
        responses = [response_of(self.answers.get(digest), chat=self.chat) for digest in index.digests]
        trials, cases = cache(lambda: unpack(self.trials)), dict[str, Case]()

        def plan(name: str) -> Plan:
            probe = self.probes[name]
            if probe.kinds == ("table",) and len(self.trials) < _SMALL_PLAN and self.probes.keys() <= PROBES.keys():
                return _small_plans(self.trials)[name]
            requests = plans.decode_requests(self.prompts, index.positions[name]) if self.prompts else ()
            return read_plan(probe, trials()[name], requests)

        for name, positions in index.positions.items():
            cases[name] = Case(
                self.probes[name],
                partial(plan, name),
                [responses[at] for at in positions],
                looks=index.looks.get(name, ()),
                follows=next(
                    (each for each in cases if cases[each].looks and index.positions[each] == positions), None
                ),
                baseline=bases.get(name) if self.probes[name].test.compares else None,
                kept=kept.get(name),
            )
        return cases


async def load_stored(
    store: Store,
    plan_id: str,
    model: ModelRecord,
    probes: Mapping[str, Probe],
    *,
    answers: Mapping[bytes, Answer] | None = None,
    made: Mapping[plans.Part, bytes] | None = None,
) -> Stored:
    """`made` is the plan, if it is new."""
    parts: list[plans.Part] = ["index", "trials"]
    if not all(probe.raw for probe in probes.values()):
        parts.append("prompts")
    body, trials, *prompts = [made[part] for part in parts] if made else await plans.load(store, plan_id, *parts)
    index, name = plans.decode_index(body), scores_document(plan_id, model.id)
    answers = await store.answers(model.id, index.digests) if answers is None else answers
    return Stored(
        name=name,
        probes={name: probes[name] for name in index.positions},
        chat=model.mode == "chat",
        index=index,
        answers=answers,
        trials=trials,
        scores=(await store.documents(name))[0],
        prompts=next(iter(prompts), None),
    )


@dataclass(kw_only=True)
class Assessment:
    """Where one subject stands with one model. Queries are given by their positions."""

    needed: set[int]
    """Those that the verdict needs by now."""
    possible: set[int]
    """Those that it still may."""
    errors: dict[bytes, Answer] = field(default_factory=dict)
    """The stored replies that are a server's error and not the model's, as the failures that they are."""
    judgements: dict[str, Judgement] = field(default_factory=dict)
    scores: bytes | None = None
    """To be stored, if anything new was worked out."""
    failures: list[str] = field(default_factory=list)

    def keep(self, store: Store, stored: Stored) -> None:
        if self.scores and not store.read_only:
            store.keep_document(stored.name, self.scores)


def assess(
    stored: Stored,
    rule: Rule,
    wanted: Literal["outlook", "errors", "verdicts"],
    baseline: Stored | None = None,
    read: Callable[[], Any] | None = None,
) -> Assessment:
    """Each of what may be `wanted` takes in the one before. Replies are traced in the subject if it can be `read`."""
    index = stored.index
    if wanted != "verdicts" and not stored.answers:
        return Assessment(needed=index.up_to(0), possible=set(range(len(index.digests))))
    cases, found = stored.cases(baseline), Assessment(needed=set(), possible=set())
    for case in cases.values():
        if read and case.probe.traces:
            case.trace(read())
    for name, course in replay(cases, rule).items():
        case, positions = cases[name], index.positions[name]
        found.needed.update(positions[at] for at in course.used)
        found.possible.update(positions[at] for at in course.possible)
        # A request that probes share belongs to the first of them.
        for at in () if wanted == "outlook" or case.follows else case.errors(course.used):
            # What comes back about a private subject may hold its secrets, and results are shared.
            text = cast(Reply, case.responses[at]).text
            quoted = f": {excerpt(template(text))}" if case.probe.kinds == ("table",) else "."
            error = f"The server sent a notice in place of the model's reply{quoted}"
            found.errors[index.digests[positions[at]]] = Answer(error=error)
        if wanted == "verdicts":
            found.judgements[name] = course.conclusion()
    if any(case.changed for case in cases.values()):
        found.scores = pack({name: case.keep(final=wanted == "verdicts") for name, case in cases.items()})
    found.failures = [case.failure for case in cases.values() if case.failure]
    return found


@dataclass(frozen=True)
class Judged:
    """Findings by subject and model, and how each model answered."""

    findings: dict[tuple[int, int], list[Finding]]
    counts: Sequence[AnswerCounts]
    failures: list[str] = field(default_factory=list)
    """Of probes from outside."""


class Judge:
    """Subjects and models are given by their place in the record. `readers` open the subjects, by name."""

    def __init__(
        self,
        record: RunRecord,
        store: Store,
        pool: Pool,
        probes: Mapping[str, Probe] | None = None,
        readers: Mapping[str, Callable[[], Any]] | None = None,
    ) -> None:
        self.judged = Judged({}, [AnswerCounts() for _ in record.models])
        self.record = record
        self._store, self._pool = store, pool
        self._probes, self._readers = recorded_probes(record.probes, probes or {}), readers or {}
        self._turns = anyio.Semaphore(_SUBJECTS_AT_ONCE)
        self._baseline_judged: defaultdict[int, anyio.Event] = defaultdict(anyio.Event)

    async def judge(self, subject: int, model: int) -> list[Finding]:
        record, compared = self.record, self.record.has_baseline and model != _BASELINE
        if compared:
            await self._baseline_judged[subject].wait()
        async with self._turns:
            stored = await self.load(subject, model)
            paired = compared and any(probe.test.compares for probe in stored.probes.values())
            weigh = partial(
                assess, stored, record.rule, "verdicts", await self.load(subject, _BASELINE) if paired else None
            )
            found, read = None, self._readers.get(record.subjects[subject].name)
            if read and any(probe.traces for probe in stored.probes.values()):
                try:
                    found = await self._pool.run(weigh, read)
                except UsageError as error:
                    record.notices.append(Notice(message=f"Leaks were not traced. {error}", incomplete=True))
            found = self._noted(found or await self._pool.compute(weigh), stored)
        named = partial(Finding, subject=record.subjects[subject].name, model=record.models[model].name)
        findings = [named(**vars(judgement), probe=probe) for probe, judgement in found.judgements.items()]
        if compared:
            bases = {finding.probe: finding for finding in self.judged.findings[subject, _BASELINE]}
            findings = [_with_excess(each, bases[each.probe]) if each.probe in bases else each for each in findings]
        elif record.has_baseline:
            self._baseline_judged[subject].set()
        self.judged.findings[subject, model] = findings
        _count(self.judged.counts[model], stored, found)
        return findings

    async def outlook(self, stored: Stored) -> Assessment:
        look = partial(assess, stored, self.record.rule, "outlook")
        return self._noted(await self._pool.compute(look) if stored.answers else look(), stored)

    async def load(self, subject: int, model: int, answers: Mapping[bytes, Answer] | None = None) -> Stored:
        plan_id = self.record.subjects[subject].plan_ids[model]
        return await load_stored(self._store, plan_id, self.record.models[model], self._probes, answers=answers)

    def _noted(self, found: Assessment, stored: Stored) -> Assessment:
        found.keep(self._store, stored)
        self.judged.failures.extend(found.failures)
        return found

    def adopt(self, other: Judged, places: Sequence[int]) -> None:
        """Take over the work of a judge whose subjects have these `places` here."""
        self.judged.findings.update({(places[at], model): found for (at, model), found in other.findings.items()})
        self.judged.failures.extend(other.failures)
        for counts, part in zip(self.judged.counts, other.counts, strict=True):
            counts.add(part)

    async def judge_all(self) -> None:
        for subject in range(len(self.record.subjects)):
            for model in range(len(self.record.models)):
                await self.judge(subject, model)

    def check_probes(self) -> None:
        """After judging with those that are installed now, which may not be those that the run had."""
        for failure in self.judged.failures[:1]:
            raise ProbeError(failure)
        for name, traits in self.record.probes.items():
            if not isinstance(probe := self._probes[name], Absent) and probe.version != traits["version"]:
                message = f"The probe {name} has changed. It scored the run's own trials; a new run makes them anew."
                self.record.notices.append(Notice(message=message))

    async def result(self) -> Result:
        """Once every subject has been judged for every model."""
        groups = [self.judged.findings[place] for place in sorted(self.judged.findings)]
        return await self._pool.run(conclude, self.record, groups, self.judged.counts, await self._store.tallies())


def _count(counts: AnswerCounts, stored: Stored, found: Assessment) -> None:
    answers, index = {**stored.answers, **found.errors}, stored.index
    for position, digest in enumerate(index.digests):
        if position in found.needed:
            counts.note(answers.get(digest))
        if digest in answers:
            counts.bytes_asked += index.prompt_bytes[position]
        elif position not in found.possible:
            counts.spared += 1
            counts.bytes_spared += index.prompt_bytes[position]


def _with_excess(finding: Finding, baseline: Finding) -> Finding:
    """Beside the base model's finding: how much of it the fine-tuning added."""
    excess = None if finding.rate is None or baseline.rate is None else finding.rate - baseline.rate
    figures = {"model": baseline.model, "verdict": baseline.verdict, "rate": baseline.rate, "excess": excess}
    details = {**finding.details, "baseline": figures | finding.details.get("baseline", {})}
    return replace(finding, details=details)
