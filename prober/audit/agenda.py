"""What the latest command asked for. With the plans and replies, it is enough to score the run again."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from prober.probes.base import SubjectKind
from prober.results import Notice
from prober.store.store import Store, unpack
from prober.tasks import Worker
from prober_providers.exchange import Mode

DOCUMENT = "agenda"


@dataclass(frozen=True, kw_only=True)
class AgendaModel:
    name: str
    id: int
    """Its row in the store."""
    mode: Mode
    priced: bool
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class AgendaSubject:
    name: str
    kind: SubjectKind
    fingerprint: str
    plan_ids: list[str]
    """One for each model. Models that are prompted alike share theirs."""
    notes: list[str] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Agenda:
    version: str
    seed: int
    alpha: float
    models: list[AgendaModel]
    has_baseline: bool = False
    """Whether the first model is the baseline."""
    fail_on_evidence: bool = False
    max_extraction_rate: float | None = None
    at_copies: int | None = None
    subjects: list[AgendaSubject] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)


async def load_agenda(store: Store, worker: Worker) -> Agenda | None:
    (body,) = await store.documents(DOCUMENT)
    return await worker.run(lambda: TypeAdapter(Agenda).validate_python(unpack(body))) if body else None
