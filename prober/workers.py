"""Where computation goes, so that the event loop stays free: a thread, or where that pays, other processes.

A thread is not far enough for much work. Each time the loop touches a socket it gives up the GIL, and a busy thread
keeps it for 5 ms, so a thousand replies would hold the loop up for seconds. But a process takes a second to start.
"""

import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import anyio

from prober.errors import ProberError

_P = ParamSpec("_P")
_T = TypeVar("_T")
_JOBS_PER_PROCESS = 3
"""It needs some waiting, since a busy parent is slow to hand it the next."""


class Worker:
    """Makes blocking calls in anyio's threads, one at a time."""

    def __init__(self) -> None:
        self._turn = anyio.CapacityLimiter(1)
        self._lock = threading.Lock()

    async def run(self, function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        def alone() -> _T:
            with self._lock:  # A host's `task.cancel()` gives up the turn while the call goes on.
                return function(*args, **kwargs)

        return await anyio.to_thread.run_sync(alone, limiter=self._turn)


class Pool(Worker):
    """A worker with `processes` beside its thread. With none, it starts one only for a large job."""

    def __init__(self, processes: int = 0) -> None:
        super().__init__()
        self.processes = processes
        self._busy = 0
        self._slots = anyio.CapacityLimiter(max(1, _JOBS_PER_PROCESS * processes))
        self._places = anyio.Semaphore(_JOBS_PER_PROCESS * processes + 1)
        self._executor: Any = None
        self._starting = threading.Lock()
        self._usable = True

    async def compute(self, function: Callable[..., _T], *arguments: object, large: bool = False) -> _T:
        """In a process, if that pays. The function, its arguments and its result must be picklable."""
        if self._usable and (self.processes or large):
            self._busy += 1
            try:
                return await anyio.to_thread.run_sync(
                    self._submit, function, arguments, abandon_on_cancel=True, limiter=self._slots
                )
            except ProberError:
                pass  # A process may see another file, as with /dev/stdin, so only a refusal here counts.
            except Exception:
                self._usable = False  # Where Python is embedded there may be none to start. A bug will show here too.
            finally:
                self._busy -= 1
        return await self.run(function, *arguments)

    async def share(self, function: Callable[..., _T], *arguments: object, large: bool = False) -> _T:
        """As `compute`, but the thread takes its share of the jobs. For when the loop has little to do."""
        async with self._places:
            if large or self._busy < _JOBS_PER_PROCESS * self.processes:
                return await self.compute(function, *arguments, large=large)
            return await self.run(function, *arguments)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._shut_down)

    def _submit(self, function: Callable[..., _T], arguments: tuple[object, ...]) -> _T:
        # Unlike multiprocessing and anyio.to_process, loky does not run the user's script again.
        from loky import ProcessPoolExecutor

        with self._starting:
            if self._executor is None and self._usable:
                size = max(1, self.processes)
                with _terminal_signals_blocked():
                    self._executor = ProcessPoolExecutor(size, initializer=_prepare_process, initargs=(os.getpid(),))
            with _terminal_signals_blocked():
                future = self._executor.submit(function, *arguments)
        result: _T = future.result()
        return result

    def _shut_down(self) -> None:
        with self._starting:
            self._usable = False
            if self._executor is not None:
                self._executor.shutdown(kill_workers=True)
                self._executor = None


@contextmanager
def _terminal_signals_blocked() -> Iterator[None]:
    """In this thread, and so in the processes that it starts. Ctrl-C and a hang-up are the parent's to handle."""
    if sys.platform == "win32":
        yield
        return
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def _prepare_process(parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(0)

    gc.set_threshold(200_000)
    if hasattr(os, "setsid"):
        os.setsid()  # A supervisor's SIGTERM goes to the whole group.
        threading.Thread(target=end_with_parent, daemon=True).start()
