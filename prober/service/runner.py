"""Runs the recorded audits, some at a time, and records how each ends."""

import asyncio
import logging
from collections.abc import Callable

import anyio

from prober.audit.masking import default_door
from prober.audit.prober import Prober
from prober.engine.budget import Budget
from prober.engine.prices import to_nanos
from prober.engine.sender import OUT_OF_BUDGET
from prober.errors import ProberError
from prober.results import Result
from prober.service.folders import Folders
from prober.service.job import GRACE_SECONDS, Job
from prober.service.ledger import Ledger, Record
from prober.service.policy import Policy
from prober.service.schemas import Status
from prober.workers import Worker

_log = logging.getLogger(__name__)
_SECONDS_TO_WRITE_RESULTS = 5.0


class Runner:
    def __init__(
        self,
        prober: Prober,
        overall: Budget,
        policy: Policy,
        folders: Folders,
        ledger: Ledger,
        clerk: Worker,
        most: int,
        clock: Callable[[], float],
    ) -> None:
        self.jobs: dict[str, Job] = {}
        self.stopping = False
        self._prober = prober
        self._overall = overall
        self._policy = policy
        self._folders = folders
        self._ledger = ledger
        self._clerk = clerk
        self._free_places = most
        self._clock = clock

    def start(self, record: Record) -> None:
        if not self.stopping:
            job = self.jobs[record.id] = Job(self._policy.conceal)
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
        summary = await anyio.to_thread.run_sync(self._folders.summary, audit_id, self._policy.conceal)
        await self._clerk.run(self._ledger.end, audit_id, status, reason, self._clock(), summary)

    def _fill_places(self) -> None:
        for job in self.jobs.values():
            if self._free_places and not (job.running or job.stopped):
                self._free_places -= 1
                job.running = True
                job.changed.notify()

    async def _see_through(self, record: Record, job: Job) -> None:
        try:
            while not (job.running or job.stopped):
                await job.changed.wait()
            status, reason = await self._outcome(record, job)
            await self.record_end(record.id, status, reason)
            if spend := await anyio.to_thread.run_sync(self._folders.spend, record.id):
                await self._clerk.run(self._ledger.note_spend, record.id, spend.nanos)
        except Exception:
            _log.exception("Could not record the end of audit %s.", record.id)
        finally:
            del self.jobs[record.id]
            self._free_places += job.running
            self._fill_places()
            job.ended = True
            job.changed.notify()

    async def _outcome(self, record: Record, job: Job) -> tuple[Status, str | None]:
        uploads, out = self._folders.uploads(record.id), self._folders.run(record.id)
        try:
            audit = await anyio.to_thread.run_sync(self._policy.describe, record.choices, record.uploads, uploads, out)
            result = await job.run(self._prober, audit)
        except ProberError as error:
            _log.warning("Audit %s failed: %r", record.id, reason := default_door().message(str(error)))
            return "failed", self._policy.conceal(reason)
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
            return self._policy.conceal(message).replace("--fresh asks anew", "start a new audit")
        if (own := record.choices.budget) is not None and to_nanos(own - result.spend.usd) <= self._overall.left:
            return "The audit's budget ran out. Resume it with a higher one."
        return "The service's overall cap is reached. Resume the audit once the operator has raised it."
