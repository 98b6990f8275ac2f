"""How a run is doing, from its folder alone. `Status` is the JSON of `prober status`, field for field."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from prober.audit.holdings import held_records, held_result
from prober.audit.masking import open_door
from prober.audit.planning import LAST_BUDGET
from prober.audit.record import load_record
from prober.results import Gate, Notice, Spend
from prober.store.database import is_claimed
from prober.store.store import open_store, unpack
from prober.workers import Pool


@dataclass(frozen=True, kw_only=True)
class Status:
    format: int = 1
    status: Literal["planning", "running", "complete", "incomplete"]
    label: str | None = None
    started_at: str | None = None
    finished_at: str | None = None
    replied: int = 0
    failed: int = 0
    left: int = 0
    """The least: a probe that is still undecided after them asks more."""
    spend: Spend = field(default_factory=Spend)
    budget: float | None = None
    verdicts: dict[str, int] = field(default_factory=dict)
    """While it runs, those that lack replies are `pending`."""
    gates: tuple[Gate, ...] = ()
    notices: tuple[Notice, ...] = ()


async def read_status(folder: Path) -> Status:
    running, pool = is_claimed(folder), Pool()
    async with open_store(folder, read_only=True) as store:
        if running and not await load_record(store, pool):
            return Status(status="planning")
        (record,) = await held_records(folder, store, pool, everything=False)
        result = await held_result([record], store, pool)
        door = await open_door([record], store, pool)
        (budget,) = await store.documents(LAST_BUDGET)
    failed, left = sum(each.failed for each in result.models), sum(each.not_run for each in result.models)
    waiting = {(each.subject, each.model) for each in result.findings if running and each.outcomes.get("not-run")}
    status = Status(
        status="running" if running else result.status,
        label=record.label,
        started_at=record.started_at,
        finished_at=record.finished_at,
        replied=sum(each.queries for each in result.models) - failed - left,
        failed=failed,
        left=left,
        spend=result.spend,
        budget=unpack(budget) if budget else None,
        verdicts=dict(
            Counter("pending" if (each.subject, each.model) in waiting else each.verdict for each in result.verdicts)
        ),
        gates=result.gates,
        notices=tuple(record.notices) if running else result.notices,
    )
    return door.passed(status)
