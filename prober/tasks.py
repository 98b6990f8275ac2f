"""What anyio lacks: a signal that repeats, and safe borders with a host that uses plain asyncio."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

_T = TypeVar("_T")


class Signal:
    """Wakes whoever waits now."""

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def notify(self) -> None:
        if event := self._event:
            self._event = None
            event.set()

    async def wait(self, seconds: float = math.inf) -> None:
        """Until the next `notify`, or for `seconds` at most."""
        event = self._event = self._event or anyio.Event()
        if seconds == math.inf:
            await event.wait()
        else:
            with anyio.move_on_after(seconds):
                await event.wait()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.wait()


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
