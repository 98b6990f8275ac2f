"""Runs the recorded audits, some at a time, tells their followers the news, and records how each ends."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import anyio

from prober.audit.description import Audit
from prober.audit.events import Event, Found, Noticed, Progress
from prober.audit.masking import default_door
from prober.audit.prober import Prober, Stream
from prober.engine.budget import Budget
from prober.engine.prices import to_nanos
from prober.engine.sender import OUT_OF_BUDGET
from prober.errors import ProberError
from prober.results import Result
from prober.service.ledger import Folders, Ledger, Record
from prober.service.policy import Policy
from prober.service.schemas import FindingEvent, NoticeEvent, Status
from prober.tasks import Signal
from prober.workers import Worker

GRACE_SECONDS = 10.0
_log = logging.getLogger(__name__)
_SECONDS_TO_WRITE_RESULTS = 5.0


class Job:
    """One audit while it waits or runs. Followers read `news` at their own pace, so that a slow one holds up none."""

    task: "asyncio.Task[None]"

    def __init__(self, conceal: Callable[[str], str]) -> None:
        self.running = self.stopped = self.cancelled = self.ended = False
        self.progress: Progress | None = None
        self.news: list[FindingEvent | NoticeEvent] = []
        self.changed = Signal()
        self._conceal = conceal
        self._stream: Stream | None = None

    async def run(self, prober: Prober, audit: Audit) -> Result | None:
        """None if it was stopped before it began."""
        if self.stopped:
            return None
        async with prober.stream(audit, replies=False) as self._stream:
            async for event in self._stream:
                self._note(event)
                self.changed.notify()
            return await self._stream.result()

    def stop(self) -> None:
        """Send nothing more. Replies in flight are paid for, so they get some time to arrive."""
        self.stopped = True
        if self._stream:
            self._stream.stop(grace=GRACE_SECONDS)
        self.changed.notify()

    def _note(self, event: Event) -> None:
        match event:
            case Progress(waiting=waiting):
                self.progress = replace(event, waiting=waiting and self._conceal(waiting))
            case Found(finding=finding):
                self.news.append(FindingEvent.model_validate(finding, from_attributes=True))
            case Noticed(notice=notice):
                self.news.append(NoticeEvent(message=self._conceal(notice.message), model=notice.model))


@dataclass
class Runner:
    prober: Prober
    overall: Budget
    policy: Policy
    folders: Folders
    ledger: Ledger
    clerk: Worker
    """The ledger's thread."""
    free_places: int
    clock: Callable[[], float]
    jobs: dict[str, Job] = field(default_factory=dict)
    stopping: bool = False

    def start(self, record: Record) -> None:
        if not self.stopping:
            job = self.jobs[record.id] = Job(self.policy.conceal)
            job.task = asyncio.create_task(self._see_through(record, job))
            self._fill_places()

    async def stop(self) -> None:
        """Audits that this interrupts stay queued in the ledger."""
        self.stopping = True
        for job in self.jobs.values():
            job.stop()
        if tasks := [job.task for job in self.jobs.values()]:
            _, late = await asyncio.wait(tasks, timeout=GRACE_SECONDS + _SECONDS_TO_WRITE_RESULTS)
            for task in late:
                task.cancel()
            await asyncio.wait(tasks)

    async def record_end(self, audit_id: str, status: Status, reason: str | None) -> None:
        summary = await anyio.to_thread.run_sync(self.folders.summary, audit_id, self.policy.conceal)
        await self.clerk.run(self.ledger.end, audit_id, status, reason, self.clock(), summary)

    def _fill_places(self) -> None:
        for job in self.jobs.values():
            if self.free_places and not (job.running or job.stopped):
                self.free_places -= 1
                job.running = True
                job.changed.notify()

    async def _see_through(self, record: Record, job: Job) -> None:
        try:
            while not (job.running or job.stopped):
                await job.changed.wait()
            status, reason = await self._outcome(record, job)
            await self.record_end(record.id, status, reason)
            if spend := await anyio.to_thread.run_sync(self.folders.spend, record.id):
                await self.clerk.run(self.ledger.note_spend, record.id, spend.nanos)
        except Exception:
            _log.exception("Could not record the end of audit %s.", record.id)
        finally:
            del self.jobs[record.id]
            self.free_places += job.running
            self._fill_places()
            job.ended = True
            job.changed.notify()

    async def _outcome(self, record: Record, job: Job) -> tuple[Status, str | None]:
        uploads, out = self.folders.uploads(record.id), self.folders.run(record.id)
        try:
            audit = await anyio.to_thread.run_sync(self.policy.describe, record.choices, record.uploads, uploads, out)
            result = await job.run(self.prober, audit)
        except ProberError as error:
            _log.warning("Audit %s failed: %r", record.id, reason := default_door().message(str(error)))
            return "failed", self.policy.conceal(reason)
        except Exception:
            _log.exception("Audit %s met a bug in Prober.", record.id)
            return "failed", "This is a bug in Prober. The replies are kept, and the service's log says more."
        if result and result.status == "complete":
            return "complete", None
        if result is None or job.stopped:
            return "cancelled" if job.cancelled else "queued", None
        return "incomplete", self._why_incomplete(record, result)

    def _why_incomplete(self, record: Record, result: Result) -> str:
        message = next(notice.message for notice in result.notices if notice.incomplete)
        if message != OUT_OF_BUDGET:
            _log.warning("Audit %s is incomplete: %r", record.id, message)
            return self.policy.conceal(message).replace("--fresh asks anew", "start a new audit")
        if (own := record.choices.budget) is not None and to_nanos(own - result.spend.usd) <= self.overall.left:
            return "The audit's budget ran out. Resume it with a higher one."
        return "The service's overall cap is reached. Resume the audit once the operator has raised it."
