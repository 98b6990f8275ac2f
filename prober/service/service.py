"""What the service does for a client, apart from HTTP."""

import asyncio
import logging
import math
import re
import secrets
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import PurePosixPath

import anyio

from prober.audit.description import Audit
from prober.audit.masking import default_door
from prober.audit.prober import CappedProber, Prober
from prober.engine.budget import Budget
from prober.engine.prices import to_nanos, to_usd
from prober.errors import StoreError
from prober.report.files import outputs_in
from prober.service.ledger import Folders, Ledger, Record, Summary
from prober.service.policy import Policy, check_policy
from prober.service.runner import Job, Runner
from prober.service.schemas import AuditPage, AuditState, FindingEvent, NoticeEvent, Refusal, Submission
from prober.service.settings import ServiceSettings, find_token
from prober.service.uploads import save_uploads
from prober.store.schema import Tally
from prober.tasks import uninterrupted
from prober.workers import Worker

_ESTIMATES_AT_ONCE = 2
_SECONDS_BETWEEN_STATES = 15.0
_SECONDS_BETWEEN_SWEEPS = 60.0
_SECONDS_IN_A_DAY = 86_400
_VISIBLE = re.compile(r"[^\s\u200b-\u200f\u2060\ufeff]")
_log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Service:
    settings: ServiceSettings
    token: str | None = field(repr=False)
    policy: Policy
    prober: Prober
    overall: Budget
    runner: Runner
    folders: Folders
    ledger: Ledger
    clerk: Worker
    """The ledger's thread."""
    clock: Callable[[], float]
    arriving: int = 0
    """Uploads under way, each of which holds a place in the queue."""
    _estimating: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_ESTIMATES_AT_ONCE))
    _resuming: asyncio.Lock = field(default_factory=asyncio.Lock)

    def check_room(self, *, repeat: bool = False) -> None:
        """A `repeat` adds no audit, so the audits that are already here do not stand in its way."""
        if self.runner.stopping:
            raise Refusal(503, "The service is stopping. Try again once it is back.")
        taken = self.arriving + (0 if repeat else len(self.runner.jobs))
        if taken >= self.settings.max_running + self.settings.max_queued:
            raise Refusal(429, "The queue is full. Try again later.")

    async def knows_key(self, key: str | None) -> bool:
        return key is not None and await self.clerk.run(self.ledger.with_key, key) is not None

    async def submit(self, submission: Submission, key: str | None) -> AuditState:
        return await self.state(await uninterrupted(self._accept(submission, key)))

    async def _accept(self, submission: Submission, key: str | None) -> str:
        audit_id, kept = secrets.token_hex(12), None
        try:
            record, _ = await anyio.to_thread.run_sync(self._stage, audit_id, submission, key)
            kept = await self.clerk.run(self.ledger.add, record)
        finally:
            if kept is None or kept.id != audit_id:
                await anyio.to_thread.run_sync(self.folders.discard, audit_id)
        if kept.id == audit_id:
            self.runner.start(kept)
        elif kept.digest != record.digest:
            raise Refusal(409, "This Idempotency-Key was used for a different audit. Send a new key.")
        return kept.id

    def _stage(self, audit_id: str, submission: Submission, key: str | None) -> tuple[Record, Audit]:
        folder, choices = self.folders.uploads(audit_id), submission.choices()
        uploads, digest = save_uploads(submission, folder, self.settings.max_upload_bytes)
        record = Record(
            id=audit_id, idempotency_key=key, digest=digest, created_at=self.clock(), choices=choices, uploads=uploads
        )
        return record, self.policy.describe(choices, uploads, folder, None)

    async def estimate(self, submission: Submission) -> str:
        """The estimate as JSON. It allows for what is left of the overall cap."""
        scratch_id = secrets.token_hex(12)
        async with self._estimating:
            try:
                _, audit = await uninterrupted(anyio.to_thread.run_sync(self._stage, scratch_id, submission, None))
                if self.overall.cap is not None:
                    left = to_usd(max(0, self.overall.left))
                    own = submission.budget
                    audit = audit.model_copy(update={"budget": left if own is None else min(left, own)})
                return self.policy.conceal((await self.prober.estimate(audit)).to_json())
            finally:
                await uninterrupted(anyio.to_thread.run_sync(self.folders.discard, scratch_id))

    async def state(self, audit_id: str) -> AuditState:
        job = self.runner.jobs.get(audit_id)
        return _state(await self._record(audit_id), job)

    async def page(self, after: str | None, limit: int) -> AuditPage:
        jobs = dict(self.runner.jobs)
        records = await self.clerk.run(self.ledger.newest_first, after, limit + 1)
        audits = [_state(record, jobs.get(record.id)) for record in records[:limit]]
        return AuditPage(audits=audits, next=audits[-1].id if records[limit:] else None)

    async def follow(self, audit_id: str) -> AsyncIterator[AuditState | FindingEvent | NoticeEvent]:
        """The audit's news so far, then more as it comes. The last item is the state in which it ended."""
        record, told, shown = await self._record(audit_id), 0, None
        job = self.runner.jobs.get(audit_id)
        while job and (job.news[told:] or not job.ended):
            if told < len(job.news):
                yield job.news[told]
                told += 1
            elif (state := _state(record, job)) != shown:
                yield (shown := state)
            else:
                await job.changed.wait(_SECONDS_BETWEEN_STATES)
                shown = None  # Said again even if it is the same, so that proxies keep the connection open.
        yield await self.state(audit_id)

    async def cancel(self, audit_id: str) -> AuditState:
        if job := self.runner.jobs.get(audit_id):
            job.cancelled = True
            job.stop()
            await uninterrupted(self.clerk.run(self.ledger.cancel, audit_id))
            await asyncio.wait([job.task])
        else:
            await self.clerk.run(self.ledger.cancel, audit_id)
        return await self.state(audit_id)

    async def resume(self, audit_id: str, budget: float | None) -> AuditState:
        async with self._resuming:
            await uninterrupted(self._requeue(audit_id, budget))
        return await self.state(audit_id)

    async def _requeue(self, audit_id: str, budget: float | None) -> None:
        job = self.runner.jobs.get(audit_id)
        record = await self._record(audit_id)
        if job or audit_id in self.runner.jobs or record.status == "complete":
            raise Refusal(409, f"The audit is {_state(record, job).status}, so there is nothing to resume.")
        self.check_room()
        if budget is not None:
            if record.choices.budget is None:
                raise Refusal(422, "The audit has no budget of its own to raise. Resume it without one.")
            if budget < record.choices.budget:
                raise Refusal(422, f"The audit's budget is {record.choices.budget}. Give a higher one, or none.")
            record = replace(record, choices=record.choices.model_copy(update={"budget": budget}))
        await self.clerk.run(self.ledger.requeue, audit_id, record.choices)
        self.runner.start(record)

    async def delete(self, audit_id: str) -> None:
        async with self._resuming:
            await uninterrupted(self._erase(await self._record(audit_id)))

    async def delete_expired(self) -> None:
        cutoff = self.clock() - (self.settings.keep_days or math.inf) * _SECONDS_IN_A_DAY
        try:
            async with self._resuming:
                for record in await self.clerk.run(self.ledger.ended_before, cutoff):
                    if record.id not in self.runner.jobs:
                        await uninterrupted(self._erase(record))
        except (OSError, sqlite3.Error, StoreError) as error:
            _log.error("Cannot delete an expired audit: %r", error)

    async def _erase(self, record: Record) -> None:
        if record.status == "queued" or record.id in self.runner.jobs:
            raise Refusal(409, "The audit has not ended. Cancel it, and then delete it.")
        await self.clerk.run(self.ledger.delete, record.id)
        await anyio.to_thread.run_sync(self.folders.erase, record.id)

    async def output(self, audit_id: str, name: str) -> str:
        """A file that the audit's last run wrote."""
        status = (await self.state(audit_id)).status
        if status in ("queued", "running"):
            raise Refusal(409, f"The audit is {status}. Wait for it to end, or cancel it.")
        path = self.folders.run(audit_id) / name
        try:
            return await anyio.to_thread.run_sync(lambda: self.policy.conceal(path.read_bytes().decode()))
        except FileNotFoundError:
            raise Refusal(409, f"The audit is {status}, and has no results. See its reason, or resume it.") from None

    async def outputs(self, audit_id: str) -> list[str]:
        """The names of the files that its last run wrote."""
        is_over = (await self.state(audit_id)).status not in ("queued", "running")
        return [each.name for each in await anyio.to_thread.run_sync(outputs_in, self.folders.run(audit_id)) if is_over]

    async def _record(self, audit_id: str) -> Record:
        if record := await self.clerk.run(self.ledger.get, audit_id):
            return record
        raise Refusal(404, "There is no such audit. List them at /v1/audits.")


def _state(record: Record, job: Job | None) -> AuditState:
    progress = job.progress if job else None
    summary = (None if job else record.summary) or Summary()
    return AuditState(
        id=record.id,
        status=record.status if job is None else "running" if job.running else "queued",
        reason=None if job else record.reason,
        created_at=datetime.fromtimestamp(record.created_at, UTC),
        files=[default_door().text(PurePosixPath(path).name) for path in record.uploads.paths],
        models=record.choices.models,
        budget=record.choices.budget,
        usd=progress.usd if progress and progress.stage == "sending" else to_usd(record.nanos),
        progress=progress,
        label=default_door().text(label) if _VISIBLE.search(label := record.choices.label or "") else None,
        verdicts=summary.verdicts,
        gates=summary.gates,
    )


@asynccontextmanager
async def open_service(
    settings: ServiceSettings, environ: Mapping[str, str], clock: Callable[[], float] = time.time
) -> AsyncIterator[Service]:
    """Take up the unfinished audits. On leaving, they are stopped until next time."""
    token = find_token(settings, environ)
    async with AsyncExitStack() as stack:
        clerk = Worker()
        policy = await check_policy(settings, environ, clerk)
        ledger = await clerk.run(Ledger, settings.data)
        stack.push_async_callback(lambda: uninterrupted(clerk.run(ledger.close)))
        folders, records = Folders(settings.data), await clerk.run(ledger.oldest_first)
        await clerk.run(folders.prepare, {record.id for record in records})
        cap = None if settings.budget is None else to_nanos(settings.budget)
        overall = Budget(cap, await clerk.run(_spent, records, folders, ledger))
        limits = settings.limits.resolve() if settings.limits else None
        prober = await stack.enter_async_context(CappedProber(overall, limits=limits, environ=environ))
        runner = Runner(prober, overall, policy, folders, ledger, clerk, settings.max_running, clock)
        stack.push_async_callback(lambda: uninterrupted(runner.stop()))
        for record in records:
            if record.status == "queued":
                runner.start(record)
            elif record.summary is None:  # It was killed while it was being cancelled, or is of format 1.
                await runner.record_end(record.id, record.status, record.reason)
        service = Service(
            settings=settings,
            token=token,
            policy=policy,
            prober=prober,
            overall=overall,
            runner=runner,
            folders=folders,
            ledger=ledger,
            clerk=clerk,
            clock=clock,
        )
        if settings.keep_days:
            await service.delete_expired()
            stack.callback(asyncio.create_task(_keep_deleting(service)).cancel)
        yield service


async def _keep_deleting(service: Service) -> None:
    while True:
        await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)
        await service.delete_expired()


def _spent(records: Sequence[Record], folders: Folders, ledger: Ledger) -> dict[int, Tally]:
    """By each store's own account. For a folder that the operator has removed, the ledger remembers."""
    tallies = {}
    for number, record in enumerate(records):
        stored = folders.spend(record.id, recover=record.status == "queued")
        tally = tallies[number] = stored or Tally(nanos=record.nanos)
        if tally.nanos != record.nanos:
            ledger.note_spend(record.id, tally.nanos)
    deleted = ledger.deleted()
    for audit_id in deleted:  # A kill may have come between the ledger and the files.
        folders.discard(audit_id)
    return tallies | {len(records): Tally(nanos=sum(deleted.values()))}
