"""How a run is doing, from its folder alone. `Status` is the JSON of `prober status`, field for field."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from prober.results import Gate, Notice, Result, Spend
from prober.store.database import is_claimed
from prober.store.store import Store, open_store, pack, unpack
from prober.version import VERSION

LAST_BUDGET = "budget"
"""The document that holds the latest cap that a command set."""
_AS_IT_ENDED = "status"
_LISTS = {"gates": Gate, "notices": Notice}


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
    running = is_claimed(folder)
    async with open_store(folder, read_only=True) as store:
        body, budget = await store.documents(_AS_IT_ENDED, LAST_BUDGET)
        if body and not running and (kept := unpack(body)).pop("version") == VERSION:
            gates, notices = (tuple(kind(**each) for each in kept[name]) for name, kind in _LISTS.items())
            status = Status(**kept | {"spend": Spend(**kept["spend"]), "gates": gates, "notices": notices})
        else:
            status = await _judged(folder, store, running=running)
    return replace(status, budget=unpack(budget) if budget else None)


def keep_status(store: Store, result: Result | None) -> None:
    """Of a run that has ended, or None once that no longer holds. The `result` is masked."""
    body = pack({**vars(_of(result, running=False)), "version": VERSION}) if result else None
    store.keep_document(_AS_IT_ENDED, body)


async def _judged(folder: Path, store: Store, *, running: bool) -> Status:
    """Importing the probes takes longer than all else that `status` does."""
    from prober.audit.holdings import held_records, held_result
    from prober.audit.masking import open_door
    from prober.audit.record import load_record
    from prober.workers import Pool

    if running and not await load_record(store, Pool()):
        return Status(status="planning")
    (record,) = await held_records(folder, store, pool := Pool(), everything=False)
    status = _of(await held_result([record], store, pool), running=running)
    door = await open_door([record], store, pool)
    return door.passed(replace(status, notices=tuple(record.notices)) if running else status)


def _of(result: Result, *, running: bool) -> Status:
    failed, left = sum(each.failed for each in result.models), sum(each.not_run for each in result.models)
    waiting = {(each.subject, each.model) for each in result.findings if running and each.outcomes.get("not-run")}
    return Status(
        status="running" if running else result.status,
        **{name: getattr(result.setup, name) for name in ("label", "started_at", "finished_at")},
        replied=sum(each.queries for each in result.models) - failed - left,
        failed=failed,
        left=left,
        spend=result.spend,
        verdicts=dict(
            Counter("pending" if (each.subject, each.model) in waiting else each.verdict for each in result.verdicts)
        ),
        gates=result.gates,
        notices=result.notices,
    )
