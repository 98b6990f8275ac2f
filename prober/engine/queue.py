"""The queries that one model has yet to answer."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from prober.store.records import Answer
from prober.tasks import Signal
from prober_providers.exchange import Request

_BACKLOG = 512


@dataclass(slots=True, eq=False)
class Query:
    digest: bytes
    request: Request
    on_end: Callable[["Query", Answer | None], None]
    """Called once, after the answer is stored. None means that the query was not run."""
    attempts: int = 0
    failures: int = 0
    throttles: int = 0
    latest: Answer | None = None
    """What the query ends with if it is not tried again."""


class QueryQueue:
    """Bounded, so that plans are loaded only as fast as they are sent."""

    def __init__(self) -> None:
        self.changed = Signal()
        self.closed = False
        self.untried: deque[Query] = deque()
        self._due: deque[Query] = deque()
        self._resting: dict[Query, asyncio.TimerHandle] = {}
        self._unfinished = 0
        self._room = Signal()

    async def put(self, queries: Iterable[Query]) -> None:
        while len(self.untried) >= _BACKLOG:
            await self._room.wait()
        for query in queries:
            self._unfinished += 1
            if self.closed:
                self.end(query)
            else:
                self.untried.append(query)
        self.changed.notify()

    def __bool__(self) -> bool:
        return bool(self._due or self.untried)

    def pop(self, *, untried_first: bool = False) -> Query:
        if self._due and not (untried_first and self.untried):
            return self._due.popleft()
        if len(self.untried) <= _BACKLOG:
            self._room.notify()
        if len(self.untried) == 1:
            self.changed.notify()
        return self.untried.popleft()

    def retry(self, query: Query, seconds: float) -> None:
        """Offer `query` again later. It holds no slot while it waits."""
        if self.closed:
            self.end(query)
        else:
            self._resting[query] = asyncio.get_running_loop().call_later(seconds, self._wake, query)

    def _wake(self, query: Query) -> None:
        del self._resting[query]
        self._due.append(query)
        self.changed.notify()

    def end(self, query: Query) -> None:
        query.on_end(query, query.latest)
        self._unfinished -= 1
        if not self._unfinished:
            self._room.notify()

    def close(self) -> None:
        """End all that waits, now and from now on."""
        self.closed = True
        for timer in self._resting.values():
            timer.cancel()
        waiting = [*self._resting, *self._due, *self.untried]
        self._resting.clear()
        self._due.clear()
        self.untried.clear()
        for query in waiting:
            self.end(query)
        self._room.notify()
        self.changed.notify()

    async def join(self) -> None:
        while self._unfinished:
            await self._room.wait()
