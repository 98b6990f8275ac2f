"""The pass before any sending: read each subject, store its plans, and count what is left to ask.

So a bad file costs no money, and totals are exact. Only a few subjects are in memory at a time.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from prober.audit import plans
from prober.audit.description import Audit, recall_bound_for, settings_for_model
from prober.audit.judging import Stored, load_stored
from prober.audit.models import check_priced
from prober.audit.record import (
    ModelRecord,
    RunRecord,
    SubjectRecord,
    audit_parameters,
    model_parameters,
    now,
    subject_parameters,
)
from prober.audit.status import LAST_BUDGET
from prober.audit.subjects import Subject, check_columns
from prober.audit.workload import Workload
from prober.engine.engine import OpenModel, has_open_batches
from prober.engine.prices import to_nanos, to_usd
from prober.errors import UsageError
from prober.files.text import describe_guesses
from prober.probes.base import Probe
from prober.probes.prompts import Context
from prober.probes.registry import as_recorded
from prober.results import Notice
from prober.store.schema import Answer
from prober.store.store import Store, unpack
from prober.tasks import task_group
from prober.version import VERSION
from prober.workers import Pool, Worker

_ROOM_FOR_ANY_REQUEST = 32_000
_SUBJECTS_AT_ONCE = 16
_LARGE_BYTES = 300_000
_READER_REVISION = 4
"""Raise it when the same file may be read as other text, so that no stored plan stands in for the new reading."""
_TOKEN_LIMITS = ("tokens_per_minute", "input_tokens_per_minute")


@dataclass(frozen=True)
class Opened:
    """An audit's subjects and models, checked, and its run folder."""

    subjects: list[Subject]
    models: list[OpenModel]
    store: Store
    pool: Pool
    remarks: Sequence[str] = ()
    """On how the subjects were found."""

    @property
    def probes(self) -> dict[str, Probe]:
        return {probe.name: probe for subject in self.subjects for probe in subject.probes}


@dataclass(frozen=True)
class Planned:
    record: RunRecord
    workloads: list[Workload]
    open_batches: bool = False
    """Whether an earlier run left any."""


async def plan_audit(audit: Audit, opened: Opened, on_subject: Callable[[], None] = lambda: None) -> Planned:
    store, record = opened.store, await _new_record(audit, opened)
    workloads, counter = [Workload(model, record.rule, batch=audit.batch) for model in opened.models], Worker()
    entries: dict[int, SubjectRecord] = {}
    skipped: dict[int, Notice] = {}
    guesses: dict[int, dict[str, str]] = {}
    columns: set[str] = set()

    async def plan_each(subjects: Iterator[tuple[int, Subject]]) -> None:
        for place, subject in subjects:
            try:
                entries[place], stored = await _plan_subject(audit, subject, opened, record, counter)
            except UsageError as error:
                if not subject.skippable:
                    raise
                skipped[place] = Notice(message=f"Skipped: {error}", incomplete=True)
            else:
                first = stored[0].index
                columns.update(first.columns)
                guesses[place] = {f"{subject.name}/{file}".rstrip("/"): each for file, each in first.guesses.items()}
                for workload, each in zip(workloads, stored, strict=True):
                    await workload.add(each, store, counter)
            if store.failure:
                raise store.failure
            on_subject()

    waiting = enumerate(opened.subjects)
    async with task_group() as tasks:
        for _ in range(_SUBJECTS_AT_ONCE):
            tasks.start_soon(plan_each, waiting)
    record.models[:] = [replace(model, stale=each.stale) for model, each in zip(record.models, workloads, strict=True)]
    record.subjects.extend(entries[place] for place in sorted(entries))
    record.notices.extend(skipped[place] for place in sorted(skipped))
    if not entries:
        raise UsageError(f"No file could be read. {record.notices[-1].message.removeprefix('Skipped: ')}")
    guessed = {file: guess for place in sorted(guesses) for file, guess in guesses[place].items()}
    record.notices.extend(Notice(message=message) for message in describe_guesses(guessed))
    # An option may be meant for some of the tables, but one that fits none is a mistake.
    check_columns({name for place in entries for name in opened.subjects[place].options.columns_named()}, columns)
    open_batches = any([await has_open_batches(store, model.id) for model in record.models])
    record.notices.extend(_reuse_notice(each.model.profile.name, each.reused) for each in workloads if each.reused)
    record.notices.extend(await _budget_notices(audit, store, workloads))
    return Planned(record, workloads, open_batches)


async def folder_budget(audit: Audit, store: Store) -> int | None:
    """In nanos. A command that sets no cap runs under the folder's last."""
    (body,) = await store.documents(LAST_BUDGET)
    usd = unpack(body) if body and audit.budget is None else audit.budget
    return None if usd is None else to_nanos(usd)


async def _budget_notices(audit: Audit, store: Store, workloads: Sequence[Workload]) -> list[Notice]:
    cap, busy = await folder_budget(audit, store), [each.model for each in workloads if each.left.requests]
    if cap is None or audit.budget is not None or all(model.price and model.price.free for model in busy):
        return []
    stands = f"This folder's --budget {to_usd(cap):g} stands until a command sets another."
    check_priced(busy, f"{stands} ")
    return [Notice(message=stands)]


async def _new_record(audit: Audit, opened: Opened) -> RunRecord:
    models = [
        ModelRecord(
            name=model.profile.name,
            id=await opened.store.model_id(model.profile.identity, model.profile.name),
            mode=model.profile.mode,
            priced=bool(model.price),
            price=settings_for_model(audit, model.profile.name).price,
            parameters=model_parameters(audit, model.profile, _room(audit, model)),
        )
        for model in opened.models
    ]
    probes = {name: as_recorded(probe) for name, probe in opened.probes.items() if not probe.built_in}
    return RunRecord(
        version=VERSION,
        seed=audit.seed,
        alpha=audit.alpha,
        models=models,
        has_baseline=audit.baseline is not None,
        fail_on_evidence=audit.fail_on_evidence,
        max_extraction_rate=audit.max_extraction_rate,
        at_copies=audit.at_copies,
        patterns=list(dict.fromkeys(pair for each in opened.subjects for pair in each.options.patterns.items())),
        recall_bound=audit.recall_bound,
        sweep_size=len(opened.subjects) * len(models),
        notices=[
            *(Notice(message=each) for each in opened.remarks),
            *(n for model in opened.models for n in model.notices),
        ],
        parameters=audit_parameters(audit, probes),
        probes=probes,
        started_at=now(),
        label=audit.label,
    )


def _reuse_notice(model: str, reused: Counter[int | None]) -> Notice:
    times = sorted(filter(None, reused))
    dates = dict.fromkeys(f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC" for time in times[:1] + times[-1:])
    when = [" to ".join(dates)] if dates else []
    when += ["an earlier version of Prober, which kept no dates"] if None in reused else []
    replies = "1 stored reply" if reused.total() == 1 else f"{reused.total():,} stored replies"
    return Notice(model=model, message=f"Reused {replies}, from {' and '.join(when)}. --fresh asks anew.")


async def _plan_subject(
    audit: Audit, subject: Subject, opened: Opened, record: RunRecord, worker: Worker
) -> tuple[SubjectRecord, list[Stored]]:
    """The subject's entry, and for each model its plans and replies."""
    store = opened.store
    fingerprint, size = await worker.run(lambda: (subject.fingerprint(), subject.size()))
    all_contexts = [_contexts(audit, subject, model) for model in opened.models]
    plan_ids = [_plan_id(subject, fingerprint, contexts) for contexts in all_contexts]
    ways = dict(zip(plan_ids, all_contexts, strict=True))
    bodies = await store.documents(*(plans.document_name("index", plan_id) for plan_id in ways))
    made: dict[str, dict[plans.Part, bytes]] = {}
    if missing := {plan_id: ways[plan_id] for plan_id, body in zip(ways, bodies, strict=True) if not body}:
        # What is in memory already, such as a DataFrame, would only have to be copied to a process.
        arguments = (subject.read, list(missing.values()))
        if size:
            planned = await opened.pool.share(plans.make_plans, *arguments, large=size >= _LARGE_BYTES)
        else:
            planned = await opened.pool.run(plans.make_plans, *arguments)
        made = dict(zip(missing, planned, strict=True))
        for plan_id, documents in () if store.read_only else made.items():
            for part, document in documents.items():
                store.keep_document(plans.document_name(part, plan_id), document)
    probes, answers = {probe.name: probe for probe in subject.probes}, dict[bytes, Answer]() if audit.fresh else None
    stored = [
        await load_stored(store, plan_id, model, probes, answers=answers, made=made.get(plan_id))
        for model, plan_id in zip(record.models, plan_ids, strict=True)
    ]
    entry = SubjectRecord(
        name=subject.name,
        kind=subject.kind,
        fingerprint=fingerprint,
        plan_ids=plan_ids,
        notes=stored[0].index.notes,
        parameters=subject_parameters(audit, subject.name),
    )
    return entry, stored


def _contexts(audit: Audit, subject: Subject, model: OpenModel) -> plans.Contexts:
    context = Context(
        seed=audit.seed,
        alpha=audit.alpha,
        mode=model.profile.mode,
        context_tokens=_room(audit, model),
        scores_text=model.profile.scores_text,
        scores_tokens=model.profile.scores_tokens,
        scores_digits=model.profile.scores_tokens and model.profile.url is None,
        own_base=model.profile.is_adapter and audit.baseline is None,
        self_hosted=model.profile.free or model.profile.url is None,
        behind_api=not model.profile.run_by_prober,
        has_chat_template=model.profile.has_chat_template,
        prefills=model.profile.run_by_prober,
        token_limit=_token_limit(audit, model),
        with_row_completion=any(probe.name == "row-completion" for probe in subject.probes),
        options=subject.options,
        recall_bound=recall_bound_for(audit, subject.name),
    )
    chosen = (probe for probe in subject.probes if probe.name in subject.named or probe.suits(context))
    return [(probe, replace(context, named=probe.name in subject.named)) for probe in chosen]


def _room(audit: Audit, model: OpenModel) -> int | None:
    """A request must fit the model's context, and a minute's tokens too."""
    tight = [limit for limit in map(model.limit, _TOKEN_LIMITS) if limit and limit < _ROOM_FOR_ANY_REQUEST]
    return min(
        filter(
            None, (model.profile.context_tokens, settings_for_model(audit, model.profile.name).context_tokens, *tight)
        ),
        default=None,
    )


def _token_limit(audit: Audit, model: OpenModel) -> str | None:
    room = _room(audit, model)
    return next((f"{name} = {room}" for name in _TOKEN_LIMITS if room and model.limit(name) == room), None)


def _plan_id(subject: Subject, fingerprint: str, contexts: plans.Contexts) -> str:
    probes = [(probe.name, probe.version, context) for probe, context in contexts]
    inputs = (VERSION, _READER_REVISION, fingerprint, subject.read_as, probes)
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()[:32]
