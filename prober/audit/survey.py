"""The pass before any sending: read each subject, store its plans, and count what is left to ask.

So a bad file costs no money, and totals are exact. Only a few subjects are in memory at a time.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from prober.audit import plans
from prober.audit.agenda import Agenda, AgendaModel, AgendaSubject
from prober.audit.description import Audit, settings_for_model
from prober.audit.models import OpenModel
from prober.audit.parameters import audit_parameters, model_parameters, subject_parameters
from prober.audit.planner import Briefs, Planners
from prober.audit.subjects import Subject, check_columns
from prober.audit.workload import Workload
from prober.engine.batch_sender import has_open_batches
from prober.engine.headroom import Headroom
from prober.engine.prices import BATCH
from prober.errors import UsageError
from prober.probes.base import Brief
from prober.results import Notice
from prober.store.store import Store
from prober.subjects.guesses import describe_guesses
from prober.tasks import Worker, ahead
from prober.version import VERSION

_ROOM_FOR_ANY_REQUEST = 32_000
_PLANNED_AHEAD = 32
_READER_REVISION = 1
"""Raise it when the same file may be read as other text, so that no stored plan stands in for the new reading."""
_TOKEN_LIMITS = ("tokens_per_minute", "input_tokens_per_minute")


@dataclass(frozen=True)
class Survey:
    agenda: Agenda
    workloads: list[Workload]
    open_batches: list[bool]


async def survey(
    audit: Audit,
    subjects: Sequence[Subject],
    models: Sequence[OpenModel],
    store: Store,
    worker: Worker,
    on_subject: Callable[[], None] = lambda: None,
) -> Survey:
    agenda = Agenda(
        version=VERSION,
        seed=audit.seed,
        alpha=audit.alpha,
        models=[],
        has_baseline=audit.baseline is not None,
        fail_on_evidence=audit.fail_on_evidence,
        max_extraction_rate=audit.max_extraction_rate,
        at_copies=audit.at_copies,
        parameters=audit_parameters(audit),
    )
    workloads = []
    for model in models:
        profile = model.profile
        agenda.notices.extend(model.notices)
        model_id = await store.model_id(profile.identity, profile.name)
        agenda.models.append(
            AgendaModel(
                name=profile.name,
                id=model_id,
                mode=profile.mode,
                priced=bool(model.tariff),
                parameters=model_parameters(audit, profile, _room(audit, model)),
            )
        )
        headroom = Headroom(profile, audit.reasoning_tokens)
        workloads.append(Workload(model.tariff, headroom, BATCH if audit.batch else None))
    wanted: set[str] = set()
    columns: set[str] = set()
    guesses: dict[str, str] = {}
    async with (
        aclosing(Planners(len(subjects))) as planners,
        aclosing(
            ahead(
                subjects, lambda subject: _plan_subject(audit, subject, models, store, worker, planners), _PLANNED_AHEAD
            )
        ) as planning,
    ):
        async for subject, planned in planning:
            try:
                entry, stored = await planned
            except UsageError as error:
                if not subject.skippable:
                    raise
                agenda.notices.append(Notice(message=f"Skipped: {error}", incomplete=True))
            else:
                agenda.subjects.append(entry)
                wanted.update(subject.options.columns_named())
                first = stored[0][0]
                columns.update(first.columns)
                guesses |= {f"{subject.name}/{file}".rstrip("/"): each for file, each in first.guesses.items()}
                for listed, workload, (index, keys) in zip(agenda.models, workloads, stored, strict=True):
                    answers = {} if audit.fresh else await store.answers(listed.id, index.digests)
                    await worker.run(workload.add, index, keys, answers)
            if store.failure:
                raise store.failure
            on_subject()
    if not agenda.subjects:
        raise UsageError(f"No table could be read. {agenda.notices[-1].message.removeprefix('Skipped: ')}")
    agenda.notices.extend(Notice(message=message) for message in describe_guesses(guesses))
    # An option may be meant for some of the tables, but one that fits none is a mistake.
    check_columns(wanted, columns)
    open_batches = [await has_open_batches(store, model.id) for model in agenda.models]
    if audit.fresh and any(open_batches):
        raise UsageError("An earlier run left batches open, which are paid for. Collect them first, without --fresh.")
    agenda.notices.extend(
        _reuse_notice(model.name, load.reused)
        for model, load in zip(agenda.models, workloads, strict=True)
        if load.reused
    )
    return Survey(agenda, workloads, open_batches)


async def set_replies_aside(agenda: Agenda, store: Store) -> None:
    """So that none is taken for a fresh one, however early this run ends. Other subjects keep theirs."""
    for subject in agenda.subjects:
        for model, plan_id in zip(agenda.models, subject.plan_ids, strict=True):
            (index,) = await plans.load(store, plan_id, "index")
            await store.set_aside(model.id, plans.decode_index(index).digests)


def _reuse_notice(model: str, reused: Counter[int | None]) -> Notice:
    times = sorted(filter(None, reused))
    dates = dict.fromkeys(f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC" for time in times[:1] + times[-1:])
    when = [" to ".join(dates)] if dates else []
    when += ["an earlier version of Prober, which kept no dates"] if None in reused else []
    replies = "1 stored reply" if reused.total() == 1 else f"{reused.total():,} stored replies"
    return Notice(model=model, message=f"Reused {replies}, from {' and '.join(when)}. --fresh asks anew.")


async def _plan_subject(
    audit: Audit, subject: Subject, models: Sequence[OpenModel], store: Store, worker: Worker, planners: Planners
) -> tuple[AgendaSubject, list[tuple[plans.Index, bytes]]]:
    """The subject's entry, and for each model the index and the keys of its plans."""
    fingerprint = await worker.run(subject.fingerprint)
    all_briefs = [_briefs(audit, subject, model) for model in models]
    plan_ids = [_plan_id(subject, fingerprint, briefs) for briefs in all_briefs]
    ways = dict(zip(plan_ids, all_briefs, strict=True))
    bodies = await store.documents(*(plans.document_name("index", plan_id) for plan_id in ways))
    indexes = {plan_id: plans.decode_index(body) for plan_id, body in zip(ways, bodies, strict=True) if body}
    keys = {plan_id: (await plans.load(store, plan_id, "keys"))[0] for plan_id in indexes}
    if missing := {plan_id: briefs for plan_id, briefs in ways.items() if plan_id not in indexes}:
        for plan_id, documents in zip(missing, await planners.plan(subject, list(missing.values())), strict=True):
            for part, document in () if store.read_only else documents.items():
                store.keep_document(plans.document_name(part, plan_id), document)
            indexes[plan_id] = plans.decode_index(documents["index"])
            keys[plan_id] = documents["keys"]
    entry = AgendaSubject(
        name=subject.name,
        kind=subject.kind,
        fingerprint=fingerprint,
        plan_ids=plan_ids,
        notes=indexes[plan_ids[0]].notes,
        parameters=subject_parameters(audit, subject.name),
    )
    return entry, [(indexes[plan_id], keys[plan_id]) for plan_id in plan_ids]


def _briefs(audit: Audit, subject: Subject, model: OpenModel) -> Briefs:
    brief = Brief(
        seed=audit.seed,
        alpha=audit.alpha,
        mode=model.profile.mode,
        context_tokens=_room(audit, model),
        scores_text=model.profile.scores_text,
        self_hosted=model.profile.free or model.profile.url is None,
        behind_api=model.profile.url is not None,
        token_limit=_token_limit(audit, model),
        with_row_completion=any(probe.name == "row-completion" for probe in subject.probes),
        options=subject.options,
    )
    return [(probe.name, replace(brief, named=probe.name in audit.probes)) for probe in subject.probes]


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


def _plan_id(subject: Subject, fingerprint: str, briefs: Briefs) -> str:
    probes = [(probe.name, probe.revision) for probe in subject.probes]
    inputs = (VERSION, _READER_REVISION, fingerprint, subject.read_as, probes, briefs)
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()[:32]
