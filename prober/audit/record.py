"""What the latest command asked for. With the plans and replies, it is enough to score the run again.

Its parameters let a run be repeated. Keys stay out, and so does private text but for `patterns`.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pydantic import TypeAdapter

from prober.audit import plans
from prober.audit.description import Audit, TableSettings, recall_bound_for, settings_for_model
from prober.evidence.stopping import Rule
from prober.results import Notice, SubjectKind
from prober.store.store import Store, pack, unpack
from prober.workers import Worker
from prober_providers.backend import Profile
from prober_providers.exchange import Mode
from prober_providers.text import public_url

_DOCUMENT = "agenda"
_EARLIER = "earlier-agendas"
_RECORDED = {
    *TableSettings.model_fields.keys() - {"held_out"},
    *("text_field", "reasoning_tokens", "batch", "fail_on_evidence", "max_extraction_rate", "at_copies"),
}


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    name: str
    id: int
    """Its row in the store."""
    mode: Mode
    priced: bool
    price: tuple[float, ...] | None = None
    """The user's own, by which a later command settles its open batches."""
    stale: bool = False
    """It cannot be pinned, and replies of another day or of a finished command are reused. It may have changed."""
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class SubjectRecord:
    name: str
    kind: SubjectKind
    fingerprint: str
    plan_ids: list[str]
    """One for each model. Models that are prompted alike share theirs."""
    notes: list[str] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    version: str
    seed: int
    alpha: float
    models: list[ModelRecord]
    has_baseline: bool = False
    """Whether the first model is the baseline."""
    fail_on_evidence: bool = False
    max_extraction_rate: float | None = None
    at_copies: int | None = None
    patterns: list[tuple[str, str]] = field(default_factory=list)
    """The names and regexes of the user's kinds of PII, for masking."""
    recall_bound: float = 0.05
    sweep_size: int = 1
    """Subjects times models, in the whole run."""
    subjects: list[SubjectRecord] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)
    probes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What it takes to do without those from outside Prober, by name."""
    started_at: str | None = None
    finished_at: str | None = None
    label: str | None = None
    stands_for: tuple[tuple[str, str], ...] = ()
    """If set, this is a part of an earlier command, held only for the findings of these models and probes."""

    @property
    def plans(self) -> set[tuple[str, str, int, str]]:
        """Each subject and model, with the row of its replies and its plan."""
        return {
            (subject.name, model.name, model.id, plan_id)
            for subject in self.subjects
            for model, plan_id in zip(self.models, subject.plan_ids, strict=True)
        }

    @property
    def rule(self) -> Rule:
        return Rule(alpha=self.alpha, recall_bound=self.recall_bound, sweep_size=self.sweep_size)


def keep_record(store: Store, record: RunRecord) -> None:
    store.keep_document(_DOCUMENT, pack(record))


async def load_record(store: Store, worker: Worker) -> RunRecord | None:
    (body,) = await store.documents(_DOCUMENT)
    return await worker.run(lambda: TypeAdapter(RunRecord).validate_python(unpack(body))) if body else None


async def load_earlier(store: Store, worker: Worker) -> list[RunRecord]:
    """The commands before the latest, newest first."""
    (body,) = await store.documents(_EARLIER)
    return await worker.run(lambda: TypeAdapter(list[RunRecord]).validate_python(unpack(body))) if body else []


async def load_all(store: Store, worker: Worker) -> list[RunRecord]:
    return list(filter(None, (await load_record(store, worker), *await load_earlier(store, worker))))


def keep_earlier(store: Store, earlier: Sequence[RunRecord], latest: RunRecord) -> list[RunRecord]:
    """As `latest` replaces the stored record, keep and give those that hold anything more."""
    kept, seen = [], latest.plans
    for record in earlier:
        if not record.plans <= seen:
            kept.append(record)
            seen |= record.plans
    store.keep_document(_EARLIER, pack(kept) if kept else None)
    return kept


async def requests_of(record: RunRecord, store: Store) -> AsyncIterator[tuple[int, str, plans.Index]]:
    """For each subject and model: the model's row, and the plan's id and index."""
    for subject in record.subjects:
        for model, plan_id in zip(record.models, subject.plan_ids, strict=True):
            (index,) = await plans.load(store, plan_id, "index")
            yield model.id, plan_id, plans.decode_index(index)


async def mark_finished(record: RunRecord, store: Store) -> None:
    """The command has nothing left to ask, so whatever uses its replies from now on is no resumption."""
    async for model, _, index in requests_of(record, store):
        store.mark_finished(model, index.digests)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def audit_parameters(audit: Audit, probes: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """`probes` are as recorded, which leaves the secrets out of their options."""
    chosen: dict[str, Any] = {
        "probes": [each if isinstance(each, str) else each.name for each in audit.probes],
        "recall_bound": recall_bound_for(audit, ""),
    }
    if options := {name: traits["options"] for name, traits in probes.items() if traits["options"]}:
        chosen["probe_settings"] = options
    # To give the default number of queries would turn stopping off.
    unset = {"queries": None} if chosen["recall_bound"] else {}
    return _without_patterns(chosen | audit.model_dump(mode="json", include=_RECORDED) | unset)


def subject_parameters(audit: Audit, name: str) -> dict[str, Any]:
    settings = TableSettings.model_validate(audit.table_settings.get(name, {}))
    return _without_patterns(settings.model_dump(mode="json", exclude_unset=True, exclude={"held_out"}))


def model_parameters(audit: Audit, profile: Profile, prompt_room: int | None) -> dict[str, Any]:
    settings = settings_for_model(audit, profile.name)
    return {
        "base_url": profile.url and public_url(profile.url),
        "protocol": settings.protocol,
        "context_tokens": prompt_room,
        # Some gateways take their key in the body, so its values stay out.
        "extra_body_fields": sorted(settings.extra_body),
    }


def _without_patterns(values: dict[str, Any]) -> dict[str, Any]:
    """A pattern may spell out the very PII that it is there to mask, so only its name is kept."""
    return {name: sorted(value) if name == "patterns" else value for name, value in values.items()}
