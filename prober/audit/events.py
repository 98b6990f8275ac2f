"""What a running audit reports. Later releases may add kinds of event, so ignore those you do not know."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import anyio

from prober.results import Finding, Notice, Outcome
from prober_providers.exchange import Reply, Request

_BACKLOG = 4096
_SECONDS_BETWEEN_REPORTS = 0.25
_RECENT_SECONDS = 10.0


@dataclass(frozen=True, kw_only=True, slots=True)
class Replied:
    """A query has ended, and its answer is stored. Replies kept from an earlier run are not repeated."""

    subject: str
    model: str
    probe: str
    request: Request
    outcome: Outcome
    reply: Reply | None
    error: str | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Found:
    """A probe has judged one subject for one model."""

    finding: Finding


@dataclass(frozen=True, kw_only=True, slots=True)
class Noticed:
    """A file was skipped, or a model is failing or has stopped."""

    notice: Notice


@dataclass(frozen=True, kw_only=True, slots=True)
class Progress:
    """`done` and `total` count subjects while planning, and then queries, those of earlier runs included."""

    stage: Literal["planning", "sending"]
    done: int
    total: int
    in_flight: int = 0
    retries: int = 0
    usd: float = 0.0
    """What the run folder has spent, leaving out the reservations for requests in flight."""
    priced: bool = True
    """False if `usd` leaves out a model whose price is unknown."""
    waiting: str | None = None
    """Why a model is not being sent to, during an outage or a long pause."""
    per_second: float = 0.0
    seconds_left: float | None = None


Event = Replied | Found | Noticed | Progress


class EventStream:
    """Carries events from a run to its reader. One who falls behind slows the run down, so they cannot pile up."""

    def __init__(self, *, replies: bool = True) -> None:
        self.replies = replies
        """Whether the reader wants `Replied`."""
        self.door: Callable[[Event], Event] = lambda event: event
        """Masks an event as it is read. `Replied` is the caller's own view of the store, and stays as it is."""
        self._send, self._receive = anyio.create_memory_object_stream[Event](math.inf)

    def put(self, event: Event) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            self._send.send_nowait(event)

    async def room(self) -> None:
        while self._unread() >= _BACKLOG:
            await anyio.sleep(_SECONDS_BETWEEN_REPORTS / 10)

    async def report(self, progress: Callable[[], Progress]) -> None:
        """Report progress for as long as there is a reader, and no faster than it reads."""
        unread = -1
        while self._send.statistics().open_receive_streams:
            if self._unread() != unread or not unread:
                self.put(progress())
            unread = self._unread()
            await anyio.sleep(_SECONDS_BETWEEN_REPORTS)

    async def get(self) -> Event | None:
        """The next event, or None after the last."""
        with suppress(anyio.EndOfStream, anyio.ClosedResourceError):
            try:
                event = self._receive.receive_nowait()  # `receive` would give just one for each turn of the loop.
            except anyio.WouldBlock:
                event = await self._receive.receive()
            return event if isinstance(event, Replied) else self.door(event)
        return None

    def take_all(self) -> list[Event]:
        return [self._receive.receive_nowait() for _ in range(self._unread())]

    def end(self) -> None:
        self._send.close()

    def stop_listening(self) -> None:
        self.replies = False
        self._receive.close()

    def _unread(self) -> int:
        statistics = self._send.statistics()
        return statistics.current_buffer_used if statistics.open_receive_streams else 0


class Speedometer:
    def __init__(self) -> None:
        self._readings = deque([(anyio.current_time(), 0)])

    def per_second(self, done: int) -> float:
        """The recent rate. A slow run looks further back, to its last few replies."""
        readings, now = self._readings, anyio.current_time()
        while len(readings) > 4 and readings[1][0] < now - _RECENT_SECONDS:
            readings.popleft()
        if done != readings[-1][1]:
            readings.append((now, done))
        then, done_then = readings[0]
        return (done - done_then) / (now - then) if now > then else 0.0
