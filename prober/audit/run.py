"""One audit from start to end: open, plan, send, judge, write."""

import asyncio
import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import anyio

from prober.audit.description import Audit, as_seconds
from prober.audit.events import EventStream, Noticed, Progress
from prober.audit.holdings import REPORT_ALL, before_fresh, hidden_findings
from prober.audit.judging import Judge
from prober.audit.leftovers import reopen, still_open, with_open_batches
from prober.audit.masking import Door, open_door
from prober.audit.models import open_models
from prober.audit.outputs import with_queries, write_run
from prober.audit.planning import Opened, Planned, folder_budget, plan_audit
from prober.audit.record import RunRecord, keep_earlier, keep_record, load_all, mark_finished, now, requests_of
from prober.audit.scheduler import Scheduler
from prober.audit.status import LAST_BUDGET, keep_status
from prober.audit.subjects import find_subjects, with_local_sources
from prober.engine.budget import Budget
from prober.engine.engine import Engine
from prober.engine.rate_limit import RateLimiters, read_limits
from prober.engine.retries import Policy
from prober.errors import ProbeError, StoreError, UsageError
from prober.report.files import remove_outputs
from prober.report.text import counted
from prober.results import Notice, Result
from prober.store.store import Store, open_store, pack
from prober.tasks import task_group, uninterrupted
from prober.workers import Pool, Worker
from prober_providers.http import Http
from prober_providers.registry import provider_names

INTERRUPTED = "The run was stopped. Run it again to go on."
_DEADLINE_PASSED = "The deadline passed. Run again to go on."
_SECONDS_TO_CANCEL_BATCHES = 900.0
_SUBJECTS_WORTH_A_PROCESS, _MOST_PROCESSES = 24, 3


@dataclass(frozen=True, kw_only=True)
class Shared:
    """What the audits of one `Prober` have in common."""

    http: Http
    limiters: RateLimiters
    environ: Mapping[str, str]
    limits: Path | None
    overall: Budget | None = None


class Stoppable(Protocol):
    """An `Engine`, or what stands for the engines of a cluster."""

    def stop(self, reason: str, *, cancel_batches: bool = False) -> None: ...
    def abandon(self) -> None: ...
    async def idle(self) -> None: ...


@asynccontextmanager
async def open_audit(audit: Audit, shared: Shared, *, read_only: bool = False) -> AsyncIterator[Opened]:
    """Check all that can be checked before the run folder is touched, then open it."""
    in_thread = anyio.to_thread.run_sync
    limits_file = Path(audit.limits) if audit.limits else shared.limits
    async with AsyncExitStack() as stack:
        scratch = cache(lambda: Path(stack.enter_context(TemporaryDirectory(prefix="prober-"))))
        local, remarks = await in_thread(partial(with_local_sources, audit, scratch, read_only=read_only)), list[str]()
        subjects = await in_thread(find_subjects, local, remarks)
        limits = await in_thread(lambda: read_limits(limits_file, [*provider_names(), "custom"]))
        need_keys = not (read_only or audit.cluster)
        models = await in_thread(partial(open_models, audit, limits, shared.http, shared.environ, need_keys=need_keys))
        processes = min(_MOST_PROCESSES, (os.cpu_count() or 1) - 1, len(subjects) // _SUBJECTS_WORTH_A_PROCESS)
        for model in models:
            stack.push_async_callback(lambda backend: uninterrupted(backend.aclose()), model.backend)
        pool = await stack.enter_async_context(aclosing(Pool(processes)))
        store = await stack.enter_async_context(open_store(Path(audit.out) if audit.out else None, read_only=read_only))
        yield Opened(subjects, models, store, pool, remarks)


def new_engine(
    audit: Audit, store: Store, budget: Budget, limiters: RateLimiters, events: EventStream, door: Door
) -> Engine:
    policy = Policy(
        timeout=audit.timeout,
        local_timeout=audit.timeout if "timeout" in audit.model_fields_set else math.inf,
        retries=audit.retries,
        masked=door.message,
        outage=max(Policy.outage, as_seconds(audit.deadline) or 0),
    )
    return Engine(
        store,
        budget,
        limiters,
        policy,
        batch=audit.batch,
        concurrency=audit.concurrency,
        on_notice=lambda notice: events.put(Noticed(notice=notice)),
    )


async def start_models(planned: Planned, pool: Pool) -> None:
    """Those whose weights fill the memory are loaded only when their turn comes."""
    for workload in planned.workloads:
        if workload.left.requests and not workload.model.profile.fills_memory:
            await workload.model.backend.start()
    if not pool.processes:
        # Scoring needs it. Beside a busy loop, the import would hold up each socket call for the GIL.
        await pool.run(import_module, "scipy.special")


async def send_from_here(run: "Run", opened: Opened) -> Judge:
    done = count()

    def report_planning() -> None:
        run.events.put(Progress(stage="planning", done=next(done), total=len(opened.subjects)))

    report_planning()
    planned = await plan_audit(run.audit, opened, report_planning)
    await start_models(planned, opened.pool)
    await run.begin(planned, opened.store)
    readers = {each.name: each.read for each in opened.subjects}
    judge = Judge(planned.record, opened.store, opened.pool, opened.probes, readers)
    with closing(await run.budget(opened.store)) as budget:
        run.control(engine := new_engine(run.audit, opened.store, budget, run.shared.limiters, run.events, run.door))
        async with AsyncExitStack() as collecting:
            for other in await with_open_batches(planned.record, run.earlier, opened.store) if run.earlier else ():
                if model := await opened.pool.run(reopen, other, run.audit, run.shared.http, run.shared.environ):
                    await collecting.enter_async_context(engine.collecting(model, other.id))
            await Scheduler(planned, engine, opened.store, judge, run.events, run.ends_at).run()
    return judge


class Run:
    """`send` plans, sends and judges, in this process or on a cluster."""

    door: Door
    """Once it has begun."""

    def __init__(
        self, audit: Audit, shared: Shared, events: EventStream, send: Callable[["Run", Opened], Awaitable[Judge]]
    ) -> None:
        self.audit, self.shared, self.events = audit, shared, events
        self.stopped: str | None = None
        self.earlier: list[RunRecord] = []
        """Once it has begun, the folder's other commands."""
        self.ends_at = (seconds := as_seconds(audit.deadline)) and anyio.current_time() + seconds
        self._clock = asyncio.get_running_loop().time  # anyio's needs a task, and `stop` may come from a callback.
        self._send = send
        self._sending: Stoppable | None = None
        self._whole, self._grace = anyio.CancelScope(), anyio.CancelScope()

    async def execute(self) -> Result | None:
        """None if it was cancelled."""
        result = None
        with self._whole:
            async with task_group() as timers:
                timers.start_soon(self._stop_at_deadline)
                timers.start_soon(self._abandon_after_grace)
                async with open_audit(self.audit, self.shared) as opened:
                    result = await self._conclude(await self._send(self, opened), opened)
                timers.cancel_scope.cancel()
        return result

    def stop(self, reason: str, grace: float) -> None:
        """Send nothing more, and wait `grace` seconds at most for the replies in flight."""
        self.stopped = self.stopped or reason
        self._grace.deadline = min(self._grace.deadline, self._clock() + grace)
        if self._sending:
            self._sending.stop(reason, cancel_batches=reason == _DEADLINE_PASSED)

    async def cancel(self, grace: float) -> None:
        """Stop, and end without a result once nothing is in flight."""
        self.stop(INTERRUPTED, grace)
        if self._sending:
            await self._sending.idle()
        self._whole.cancel()

    def control(self, sending: Stoppable) -> None:
        self._sending = sending
        if self.stopped:
            self.stop(self.stopped, math.inf)

    async def budget(self, store: Store) -> Budget:
        return Budget(await folder_budget(self.audit, store), await store.tallies(), self.shared.overall)

    async def begin(self, planned: Planned, store: Store) -> None:
        """From here on, the run folder is this command's."""
        if planned.open_batches and (flag := "--cluster" if self.audit.cluster else self.audit.fresh and "--fresh"):
            raise UsageError(f"An earlier run left batches open, and paid for. Collect them first, without {flag}.")
        record, fresh = planned.record, self.audit.fresh
        self.door = await open_door([record], store, Worker())
        self.events.door = self.door.passed
        stored = await (before_fresh(record, store, Worker()) if fresh else load_all(store, Worker()))
        asked_anew = [(model, index.digests) async for model, _, index in requests_of(record, store)] if fresh else []
        # One commit: no old reply is taken for a fresh one, and none is lost to its command, however this run ends.
        for model, digests in asked_anew:
            store.forget_answers(model, digests)
        self.earlier = keep_earlier(store, stored, record)
        if more := {each[:2] for old in self.earlier for each in old.plans} - {each[:2] for each in record.plans}:
            message = f"The folder holds {counted(len(more), 'more verdict')}: {REPORT_ALL}"
            planned.record.notices.append(Notice(message=message))
        for notice in planned.record.notices:
            self.events.put(Noticed(notice=notice))
        keep_record(store, planned.record)
        keep_status(store, None)
        if self.audit.budget is not None:
            store.keep_document(LAST_BUDGET, pack(float(self.audit.budget)))
        await store.committed()
        if store.failure:
            raise store.failure
        if self.audit.out:
            remove_outputs(Path(self.audit.out))

    async def _stop_at_deadline(self) -> None:
        await anyio.sleep_until(self.ends_at or math.inf)
        self.stop(_DEADLINE_PASSED, _SECONDS_TO_CANCEL_BATCHES if self.audit.batch else self.audit.timeout)

    async def _abandon_after_grace(self) -> None:
        with self._grace:
            await anyio.sleep_forever()
        if self._sending:
            self._sending.abandon()

    async def _last_notices(self, judge: Judge, opened: Opened) -> list[Notice]:
        notices: list[Notice] = []
        if self.earlier:
            notices += hidden_findings(chain(*judge.judged.findings.values()), self.earlier)
            notices += map(still_open, await with_open_batches(judge.record, self.earlier, opened.store))
        if self.audit.fresh and any(each.not_run or each.errors for each in judge.judged.counts):
            notices.append(Notice(message="To go on, leave out --fresh, which would buy these replies again."))
        return notices

    async def _conclude(self, judge: Judge, opened: Opened) -> Result:
        for notice in await self._last_notices(judge, opened):
            judge.record.notices.append(notice)
            self.events.put(Noticed(notice=notice))
        judge.record = replace(judge.record, finished_at=now())
        keep_record(opened.store, judge.record)
        result = await opened.pool.run(self.door.passed, await judge.result())
        if opened.store.failure:
            result = _marred(result, opened.store.failure)
        if self.audit.out:
            try:
                await write_run(result, [judge.record], self.door, Path(self.audit.out), opened.store, opened.pool)
            except StoreError as error:
                result = _marred(result, error)
            else:
                keep_status(opened.store, None if opened.store.failure else result)
                if not (opened.store.failure or any(model.failed or model.not_run for model in result.models)):
                    await mark_finished(judge.record, opened.store)
        for failure in judge.judged.failures[:1]:
            kept = " The run folder keeps the replies: mend the probe, and run again." * bool(self.audit.out)
            raise ProbeError(self.door.text(failure) + kept)
        origin = Path(self.audit.out).absolute() if self.audit.out else await opened.store.image()
        return with_queries(result, [judge.record], origin)


def _marred(result: Result, error: StoreError) -> Result:
    if any(notice.message == str(error) for notice in result.notices):
        return result
    return replace(result, status="incomplete", notices=(*result.notices, Notice(message=str(error), incomplete=True)))
