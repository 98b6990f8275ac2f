"""What anyio lacks: a signal that repeats, and safe borders with a host that uses plain asyncio."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn, TypeVar

import anyio
from anyio.abc import TaskGroup

_T = TypeVar("_T")
Job = Callable[[], Awaitable[None]]


class Signal:
    """Wakes whoever waits now."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[None], None] = {}

    def notify(self) -> None:
        if waiting := self._waiting:
            self._waiting = {}
            for waiter in waiting:
                if not waiter.done():
                    waiter.set_result(None)

    async def wait(self, seconds: float = math.inf) -> None:
        """Until the next `notify`, or for `seconds` at most."""
        if seconds < math.inf:
            with anyio.move_on_after(seconds):
                await self.wait()
            return
        self._waiting[waiter := asyncio.get_running_loop().create_future()] = None
        try:
            await waiter
        finally:
            self._waiting.pop(waiter, None)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.wait()


class Turn:
    """A lock, first come first served, that costs next to nothing while it is free. Each query takes three."""

    def __init__(self) -> None:
        self._turns = anyio.Semaphore(1, fast_acquire=True)

    async def __aenter__(self) -> None:
        if self._turns.value:
            self._turns.acquire_nowait()
        else:
            await self._turns.acquire()

    async def __aexit__(self, *exc_info: object) -> None:
        self._turns.release()


class Turnstile:
    """Lets `count` tasks through in each turn of the loop, so that a crowd does not hold up the host's own work."""

    def __init__(self, count: int) -> None:
        self._count = self._room = count
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._loop = asyncio.get_running_loop()

    async def wait(self) -> None:
        if self._room == self._count:
            self._loop.call_soon(self._next_turn)
        if self._room:
            self._room -= 1
        else:
            self._waiting.append(waiter := self._loop.create_future())
            await waiter

    def _next_turn(self) -> None:
        self._room = self._count
        while self._room and self._waiting:
            if not (waiter := self._waiting.popleft()).done():
                waiter.set_result(None)
                self._room -= 1
        if self._room < self._count:
            self._loop.call_soon(self._next_turn)


class Crew:
    """Runs jobs side by side in `tasks`. A task that has done one waits for the next, as a new one costs far more."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._idle: list[asyncio.Future[Job]] = []

    def start(self, job: Job) -> None:
        while self._idle:
            if not (waiter := self._idle.pop()).done():
                return waiter.set_result(job)
        self._tasks.start_soon(self._work, job)
        return None

    async def _work(self, job: Job) -> NoReturn:
        create_future = asyncio.get_running_loop().create_future
        while True:
            await job()
            del job  # Or it would keep its request.
            self._idle.append(waiter := create_future())
            job = await waiter
            del waiter


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """A task group that raises its first error as it is, since callers catch `UsageError` and not a group."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
    except BaseExceptionGroup as group:
        first = group.exceptions[0]
    else:
        return
    raise first  # Raised in the handler, it would have the group that holds it for its context.


async def uninterrupted(work: Awaitable[_T]) -> _T:
    """Let `work` finish even if the caller is cancelled, and only then pass the cancellation on.

    anyio's shield alone does not stop a host's `task.cancel()`.
    """
    task = asyncio.ensure_future(work)
    cancellation: asyncio.CancelledError | None = None
    while not task.done():
        with anyio.CancelScope(shield=True):
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as error:
                cancellation = error
    if cancellation is not None:
        if not task.cancelled():
            task.exception()
        raise cancellation
    return task.result()


def run_in_own_loop(work: Coroutine[Any, Any, _T]) -> _T:
    """Run `work` in a thread, leaving the caller's loop and signal handlers alone. Ctrl-C cancels it cleanly."""
    started: Future[asyncio.Task[_T]] = Future()

    async def main() -> _T:
        task = asyncio.ensure_future(work)
        started.set_result(task)
        return await task

    with ThreadPoolExecutor(1, thread_name_prefix="prober-loop") as thread:
        outcome = thread.submit(asyncio.run, main())
        try:
            return outcome.result()
        except KeyboardInterrupt:
            task = started.result()
            with suppress(RuntimeError):  # The loop may have closed meanwhile.
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise
