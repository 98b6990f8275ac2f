"""The library's front: `Prober`, its streams, and `run_sync`."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from importlib import import_module
from pathlib import Path
from typing import Self

import anyio
import httpx

from prober.audit.description import Audit
from prober.audit.estimating import estimate
from prober.audit.events import Event, EventStream
from prober.audit.judging import Judge
from prober.audit.planning import Opened
from prober.audit.run import INTERRUPTED, Run, Shared, send_from_here
from prober.engine.budget import Budget
from prober.engine.rate_limit import RateLimiters
from prober.errors import UsageError
from prober.results import Estimate, Result
from prober.tasks import run_in_own_loop, uninterrupted
from prober_providers.http import Http

_GRACE_ON_CANCEL = 1.0


class Stream:
    """A running audit's events. Get one from `Prober.stream`."""

    def __init__(self, run: Run) -> None:
        self._run = run
        # A task group would tie the stream to the task that opened it, which a web framework may not keep.
        self._task = asyncio.create_task(run.execute())
        self._task.add_done_callback(lambda _: run.events.end())
        self._outcome_seen = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if event := await self._run.events.get():
            return event
        await self.result()
        raise StopAsyncIteration

    async def result(self) -> Result:
        """Wait for the audit to end. Events that have not been read are dropped."""
        self._run.events.stop_listening()
        await asyncio.wait([self._task])
        self._outcome_seen = True
        if self._task.cancelled() or (result := self._task.result()) is None:
            raise UsageError(
                "The audit was cancelled when its stream closed. Await `result()` inside the `async with`."
            )
        return result

    def stop(self, *, grace: float = 10.0) -> None:
        """Send nothing more, wait `grace` seconds at most for replies in flight, and end with a partial result."""
        self._run.stop(INTERRUPTED, grace)

    async def _close(self) -> None:
        self._run.events.stop_listening()
        if not self._task.done():
            await self._run.cancel(_GRACE_ON_CANCEL)
            await asyncio.wait([self._task])
        if not self._task.cancelled() and not self._outcome_seen:
            self._task.result()


class Prober:
    """Runs audits. Those that share a `Prober` share its connections and its rate limits.

    `transport` replaces the network with any httpx transport. `limits` is the `ratelimits.toml` for audits that
    name none. `environ` holds keys and URLs, in place of the process's environment.
    """

    def __init__(
        self,
        *,
        transport: httpx.AsyncBaseTransport | None = None,
        limits: str | os.PathLike[str] | None = None,
        environ: Mapping[str, str] | None = None,
    ) -> None:
        if transport is not None and not hasattr(transport, "handle_async_request"):
            raise UsageError(
                f"`transport` takes an httpx async transport, not {type(transport).__name__}. "
                "Pass one such as httpx.AsyncHTTPTransport(...). A client's headers and auth go in model_settings."
            )
        self._transport = transport
        self._limits = Path(limits) if limits else None
        self._environ = os.environ if environ is None else environ
        self._shared: Shared | None = None
        self._overall: Budget | None = None
        self._users = 0

    async def __aenter__(self) -> Self:
        self._enter()
        return self

    def _enter(self) -> Shared:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            fix = "Under trio, use `await trio.to_thread.run_sync(prober.run_sync, audit)`."
            raise UsageError(f"Prober runs on asyncio. {fix}") from None
        if self._shared is None:
            http = Http(self._transport, self._environ)
            self._shared = Shared(
                http=http, limiters=RateLimiters(), environ=self._environ, limits=self._limits, overall=self._overall
            )
        self._users += 1
        return self._shared

    async def __aexit__(self, *exc_info: object) -> None:
        self._users -= 1
        if not self._users and (shared := self._shared):
            self._shared = None
            await uninterrupted(shared.http.aclose())

    async def estimate(self, audit: Audit) -> Estimate:
        """What running `audit` would take. It sends nothing, writes nothing and needs no key."""
        shared = self._enter()
        try:
            return await estimate(audit, shared)
        finally:
            await self.__aexit__()

    async def run(self, audit: Audit) -> Result:
        """Run `audit` to its end. If cancelled, it keeps every reply that has arrived or does so within a second."""
        async with self.stream(audit, replies=False) as stream:
            return await stream.result()

    @asynccontextmanager
    async def stream(self, audit: Audit, *, replies: bool = True) -> AsyncIterator[Stream]:
        """Run `audit`, giving its events as they come, without `Replied` if `replies` is false.

        Leaving the block early cancels the audit.
        """
        send = await self._on_cluster(audit) if audit.cluster else send_from_here
        stream = Stream(Run(audit, self._enter(), EventStream(replies=replies), send))
        try:
            yield stream
        finally:
            try:
                await uninterrupted(stream._close())
            finally:
                await self.__aexit__()

    async def _on_cluster(self, audit: Audit) -> Callable[[Run, Opened], Awaitable[Judge]]:
        if self._transport is not None:
            raise UsageError("A transport cannot travel to a cluster. Leave out `transport` or `cluster`.")
        try:
            await anyio.to_thread.run_sync(import_module, "distributed")
        except ImportError:
            raise UsageError("--cluster needs Dask. In a clone of Prober, run: pip install '.[cluster]'") from None
        from prober.cluster.connection import check_portable
        from prober.cluster.coordinator import Coordinator

        check_portable(audit)
        return lambda run, opened: Coordinator(run, opened).send()


class CappedProber(Prober):
    """A `Prober` whose audits all draw on one budget, besides their own. The caller sees that models are priced."""

    def __init__(self, overall: Budget, *, limits: Path | None, environ: Mapping[str, str]) -> None:
        super().__init__(limits=limits, environ=environ)
        self._overall = overall


def run_sync(audit: Audit) -> Result:
    """Run `audit` from a script, or from a notebook whose event loop is already running."""
    return run_in_own_loop(Prober().run(audit))
