"""Gathers concurrent attempts for one thread, which does all of a model's work."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from prober_providers.exchange import Reply, Request

_T = TypeVar("_T")
_LINGER = 0.02
"""Seconds for which an idle thread waits for more of a burst."""


@dataclass(eq=False)
class Job:
    request: Request
    outcome: Future[Reply] = field(default_factory=Future)

    def wanted(self) -> bool:
        return not self.outcome.done()

    def answer(self, reply: Reply) -> None:
        with suppress(InvalidStateError):
            self.outcome.set_result(reply)

    def fail(self, error: Exception) -> None:
        with suppress(InvalidStateError):
            self.outcome.set_exception(error)


class Batcher:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="prober-hf")
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._waiting: list[Job] = []
        self._open: set[Job] = set()

    async def call(self, work: Callable[[], _T]) -> _T:
        return await asyncio.wrap_future(self._thread.submit(work))

    async def ask(self, request: Request, serve: Callable[[list[Job]], None]) -> Reply:
        """Have `serve` answer `request`, along with all others that wait by then."""
        job = Job(request)
        with self._lock:
            self._waiting.append(job)
            if len(self._waiting) == 1:
                self._thread.submit(self._drain, serve)
        self._open.add(job)
        try:
            return await asyncio.wrap_future(job.outcome)
        finally:
            self._open.discard(job)

    async def aclose(self) -> None:
        self._closing.set()
        for job in self._open:
            job.outcome.cancel()
        # Once this has had its turn the thread is idle, so joining it does not hold up the loop.
        await self.call(lambda: None)
        self._thread.shutdown()

    def _drain(self, serve: Callable[[list[Job]], None]) -> None:
        count = 0
        while count < (count := len(self._waiting)):
            self._closing.wait(_LINGER)
        with self._lock:
            jobs, self._waiting = self._waiting, []
        try:
            serve(jobs)
        except Exception as error:
            for job in jobs:
                job.fail(error)
