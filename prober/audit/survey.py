"""The pass before any sending: read each subject in turn, store its plans, and count what is left to ask.

So a bad file costs no money, and totals are exact. Only one subject is in memory at a time.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from prober.audit import plans
from prober.audit.agenda import Agenda, AgendaModel, AgendaSubject
from prober.audit.description import Audit, settings_for_model
from prober.audit.models import OpenModel
from prober.audit.parameters import audit_parameters, model_parameters, subject_parameters
from prober.audit.subjects import Subject, check_columns
from prober.audit.workload import Workload
from prober.engine.batch_sender import has_open_batches
from prober.engine.headroom import Headroom
from prober.engine.prices import BATCH
from prober.errors import UsageError
from prober.probes.base import Brief
from prober.report.text import counted
from prober.results import Notice
from prober.store.store import Store
from prober.subjects.table import Table
from prober.tasks import Worker
from prober.version import VERSION

_ROOM_FOR_ANY_REQUEST = 32_000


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
    for subject in subjects:
        try:
            entry, indexes = await _plan_subject(audit, subject, models, store, worker)
        except UsageError as error:
            if not subject.skippable:
                raise
            agenda.notices.append(Notice(message=f"Skipped: {error}", incomplete=True))
        else:
            agenda.subjects.append(entry)
            wanted.update(subject.options.columns_named())
            columns.update(indexes[0].columns)
            for listed, workload, index in zip(agenda.models, workloads, indexes, strict=True):
                await worker.run(workload.add, index, await store.answers(listed.id, index.digests))
        if store.failure:
            raise store.failure
        on_subject()
    if not agenda.subjects:
        raise UsageError(f"No table could be read. {agenda.notices[-1].message.removeprefix('Skipped: ')}")
    # An option may be meant for some of the tables, but one that fits none is a mistake.
    check_columns(wanted, columns)
    return Survey(agenda, workloads, [await has_open_batches(store, model.id) for model in agenda.models])


async def _plan_subject(
    audit: Audit, subject: Subject, models: Sequence[OpenModel], store: Store, worker: Worker
) -> tuple[AgendaSubject, list[plans.Index]]:
    fingerprint = await worker.run(subject.fingerprint)
    read = cache(subject.read)
    plan_ids, indexes = [], {}
    for model in models:
        briefs = _briefs(audit, subject, model)
        plan_ids.append(plan_id := _plan_id(subject, fingerprint, briefs))
        if plan_id in indexes:
            continue
        (body,) = await store.documents(plans.document_name("index", plan_id))
        if body is None:
            documents = await worker.run(_plan, subject, read, briefs)
            for part, document in () if store.read_only else documents.items():
                store.keep_document(plans.document_name(part, plan_id), document)
            body = documents["index"]
        indexes[plan_id] = plans.decode_index(body)
    entry = AgendaSubject(
        name=subject.name,
        kind=subject.kind,
        fingerprint=fingerprint,
        plan_ids=plan_ids,
        notes=indexes[plan_ids[0]].notes,
        parameters=subject_parameters(audit, subject.name),
    )
    return entry, [indexes[plan_id] for plan_id in plan_ids]


def _briefs(audit: Audit, subject: Subject, model: OpenModel) -> list[Brief]:
    brief = Brief(
        seed=audit.seed,
        alpha=audit.alpha,
        mode=model.profile.mode,
        context_tokens=_room(audit, model),
        scores_text=model.profile.scores_text,
        self_hosted=model.profile.free or model.profile.url is None,
        with_row_completion=any(probe.name == "row-completion" for probe in subject.probes),
        options=subject.options,
    )
    return [replace(brief, named=probe.name in audit.probes) for probe in subject.probes]


def _room(audit: Audit, model: OpenModel) -> int | None:
    """A request must fit the model's context, and a minute's tokens too."""
    per_minute = (model.limit("tokens_per_minute"), model.limit("input_tokens_per_minute"))
    tight = [limit for limit in per_minute if limit and limit < _ROOM_FOR_ANY_REQUEST]
    return min(
        filter(
            None, (model.profile.context_tokens, settings_for_model(audit, model.profile.name).context_tokens, *tight)
        ),
        default=None,
    )


def _plan_id(subject: Subject, fingerprint: str, briefs: Sequence[Brief]) -> str:
    probes = [(probe.name, probe.revision) for probe in subject.probes]
    return hashlib.sha256(ascii((VERSION, fingerprint, subject.read_as, probes, briefs)).encode()).hexdigest()[:32]


def _plan(subject: Subject, read: Callable[[], Any], briefs: Sequence[Brief]) -> dict[plans.Part, bytes]:
    content = read()
    made = {probe.name: probe.plan(content, brief) for probe, brief in zip(subject.probes, briefs, strict=True)}
    return plans.encode_plans(made, getattr(content, "columns", ()), _how_read(content))


def _how_read(content: object) -> list[str]:
    notes = list(getattr(content, "notes", ()))
    if not isinstance(content, Table):
        return notes
    size = f"{counted(content.total_rows, 'row')}, {counted(len(content.columns), 'column')}"
    header = "no header" if content.header_line is None else "with a header"
    return [f"{size}, separator {content.separator!r}, {header}.", *notes]
