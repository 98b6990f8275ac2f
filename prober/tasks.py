"""Small asyncio tools that keep cancellation safe."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar

import anyio

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Item = TypeVar("_Item")


class Signal:
    """Wakes whoever waits now. Waiters check their own condition, in a loop."""

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []

    def notify(self) -> None:
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            for waiter in waiters:
                _wake(waiter)

    async def wait(self, seconds: float | None = None) -> None:
        """Until the next `notify`, or for `seconds` at most."""
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[None] = loop.create_future()
        self._waiters.append(waiter)
        if seconds is None:
            return await waiter
        timer = loop.call_later(seconds, _wake, waiter)
        try:
            return await waiter
        finally:
            timer.cancel()
            with suppress(ValueError):
                self._waiters.remove(waiter)


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


async def uninterrupted(work: Awaitable[_T], on_cancel: Callable[[], object] = lambda: None) -> _T:
    """Let `work` finish even if the caller is cancelled, and only then pass the cancellation on."""
    task = asyncio.ensure_future(work)
    cancellation: asyncio.CancelledError | None = None
    while not task.done():
        # Under anyio a cancellation repeats at every await, unless the scope is shielded.
        with anyio.CancelScope(shield=cancellation is not None):
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as error:
                cancellation = error
                on_cancel()
    if cancellation is not None:
        if not task.cancelled():
            task.exception()
        raise cancellation
    return task.result()


async def ahead(
    items: Iterable[_Item], work: Callable[[_Item], Coroutine[Any, Any, _T]], count: int
) -> AsyncGenerator[tuple[_Item, asyncio.Task[_T]], None]:
    """Each item in order with its task, while up to `count` later ones have been started. Closing cancels those."""
    started: deque[tuple[_Item, asyncio.Task[_T]]] = deque()
    try:
        for item in items:
            started.append((item, asyncio.create_task(work(item))))
            if len(started) > count:
                yield started.popleft()
        while started:
            yield started.popleft()
    finally:
        for _, task in started:
            task.cancel()
        await uninterrupted(asyncio.gather(*(task for _, task in started), return_exceptions=True))


class Worker:
    """A thread for computation that would block the loop. Unlike the loop's own pool, it ends when closed."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="prober-worker")

    async def run(self, function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        call = partial(function, *args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(self._thread, call)

    async def aclose(self) -> None:
        await uninterrupted(self.run(lambda: None))
        self._thread.shutdown()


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
