"""One audit from start to end: open, survey, send, judge, write."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

from prober.audit import agenda
from prober.audit.description import Audit
from prober.audit.events import Noticed, Progress
from prober.audit.judging import Judge
from prober.audit.models import OpenModel, open_models
from prober.audit.outbox import Outbox
from prober.audit.outputs import write_run
from prober.audit.sending import Sending
from prober.audit.subjects import Subject, find_subjects
from prober.audit.survey import set_replies_aside, survey
from prober.audit.values import as_seconds
from prober.engine.budget import Budget
from prober.engine.lanes import Lanes
from prober.engine.limits import read_limits
from prober.engine.prices import to_nanos
from prober.errors import StoreError
from prober.report.files import remove_outputs
from prober.results import Notice, Result
from prober.store.store import Store, open_store, pack
from prober.tasks import Worker, uninterrupted
from prober_providers.http import Http
from prober_providers.registry import provider_names

INTERRUPTED = "The run was stopped. Run it again to go on."
_DEADLINE_PASSED = "The deadline passed. Run again to go on."
_SECONDS_TO_CANCEL_BATCHES = 900.0


@dataclass(frozen=True, kw_only=True)
class Shared:
    """What the audits of one `Prober` have in common."""

    http: Http
    lanes: Lanes
    environ: Mapping[str, str]
    limits: Path | None
    overall: Budget | None = None


@dataclass(frozen=True)
class Opened:
    subjects: list[Subject]
    models: list[OpenModel]
    store: Store
    worker: Worker


@asynccontextmanager
async def open_audit(
    audit: Audit, shared: Shared, *, read_only: bool = False, need_keys: bool = True
) -> AsyncIterator[Opened]:
    """Check all that can be checked before the run folder is touched, then open it."""
    async with AsyncExitStack() as stack:
        worker = Worker()
        stack.push_async_callback(worker.aclose)
        subjects = await worker.run(find_subjects, audit)
        limits_file = Path(audit.limits) if audit.limits else shared.limits
        limits = await worker.run(lambda: read_limits(limits_file, [*provider_names(), "custom"]))
        need_keys = need_keys and not read_only
        models = await worker.run(open_models, audit, limits, shared.http, shared.environ, need_keys=need_keys)
        for model in models:
            stack.push_async_callback(lambda backend: uninterrupted(backend.aclose()), model.backend)
        store = await stack.enter_async_context(open_store(Path(audit.out) if audit.out else None, read_only=read_only))
        yield Opened(subjects, models, store, worker)


class Run:
    _needs_keys = True

    def __init__(self, audit: Audit, shared: Shared, outbox: Outbox) -> None:
        self._audit = audit
        self._shared = shared
        self._outbox = outbox
        self._sending: Sending | None = None
        self._stopped: str | None = None
        self._ends_at: float | None = None
        self._timers: list[asyncio.TimerHandle] = []

    def stop(self, reason: str, grace: float, *, cancel_batches: bool = False) -> None:
        """Send nothing more, and wait `grace` seconds at most for the replies in flight."""
        self._stopped = self._stopped or reason
        if self._sending is not None:
            self._sending.stop(reason, cancel_batches=cancel_batches)
            self._timers.append(asyncio.get_running_loop().call_later(grace, self._sending.abandon))

    async def idle(self) -> None:
        if self._sending is not None:
            await self._sending.idle()

    async def execute(self) -> Result:
        if seconds := as_seconds(self._audit.deadline):
            grace = _SECONDS_TO_CANCEL_BATCHES if self._audit.batch else self._audit.timeout
            stop = partial(self.stop, _DEADLINE_PASSED, grace, cancel_batches=True)
            self._timers.append(timer := asyncio.get_running_loop().call_later(seconds, stop))
            self._ends_at = timer.when()
        try:
            async with open_audit(self._audit, self._shared, need_keys=self._needs_keys) as opened:
                return await self._conclude(await self._send(opened), opened)
        except ExceptionGroup as group:
            raise _first_error(group) from None
        finally:
            self._sending = None
            for timer in self._timers:
                timer.cancel()

    async def _send(self, opened: Opened) -> Judge:
        audit, store, outbox = self._audit, opened.store, self._outbox
        planned = count()

        def report_planning() -> None:
            outbox.put(Progress(stage="planning", done=next(planned), total=len(opened.subjects)))

        report_planning()
        surveyed = await survey(audit, opened.subjects, opened.models, store, opened.worker, report_planning)
        for notice in surveyed.agenda.notices:
            outbox.put(Noticed(notice=notice))
        for model, workload in zip(opened.models, surveyed.workloads, strict=True):
            if workload.left.requests and not model.profile.fills_memory:
                await model.backend.start()
        if audit.fresh:
            await set_replies_aside(surveyed.agenda, store)
        store.keep_document(agenda.DOCUMENT, pack(surveyed.agenda))
        if audit.out:
            remove_outputs(Path(audit.out))
        cap = None if audit.budget is None else to_nanos(audit.budget)
        budget = Budget(cap, await store.tallies(), self._shared.overall)
        judge = Judge(surveyed.agenda, store, opened.worker, {each.name: each.read for each in opened.subjects})
        await judge.warm_up()
        self._sending = Sending(
            audit,
            opened.models,
            surveyed,
            lanes=self._shared.lanes,
            budget=budget,
            store=store,
            judge=judge,
            outbox=outbox,
        )
        if self._stopped:
            self._sending.stop(self._stopped, cancel_batches=self._stopped == _DEADLINE_PASSED)
        with closing(budget):
            await self._sending.run(self._ends_at)
        store.keep_document(agenda.DOCUMENT, pack(surveyed.agenda))
        return judge

    async def _conclude(self, judge: Judge, opened: Opened) -> Result:
        result = await judge.result()
        if opened.store.failure:
            result = _marred(result, opened.store.failure)
        if self._audit.out:
            try:
                await write_run(result, Path(self._audit.out), opened.store, opened.worker)
            except StoreError as error:
                result = _marred(result, error)
        return result


def _marred(result: Result, error: StoreError) -> Result:
    if any(notice.message == str(error) for notice in result.notices):
        return result
    return replace(result, status="incomplete", notices=(*result.notices, Notice(message=str(error), incomplete=True)))


def _first_error(error: Exception) -> Exception:
    return _first_error(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
