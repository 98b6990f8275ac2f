"""Carries events from a run to whoever reads them."""

from collections import deque

from prober.audit.events import Event, Progress
from prober.tasks import Signal

_BACKLOG = 4096


class Outbox:
    """A reader who falls behind slows the run down, so that events cannot pile up without bound."""

    def __init__(self, *, listening: bool, replies: bool = True) -> None:
        self.listening = listening
        self.replies = listening and replies
        self._events: deque[Event] = deque()
        self._closed = False
        self._changed = Signal()

    def put(self, event: Event) -> None:
        if self.listening:
            if isinstance(event, Progress) and self._events and isinstance(self._events[-1], Progress):
                self._events.pop()
            self._events.append(event)
            self._changed.notify()

    async def room(self) -> None:
        while self.listening and len(self._events) >= _BACKLOG:
            await self._changed.wait()

    async def get(self) -> Event | None:
        """The next event, or None after the last."""
        while not self._events:
            if self._closed:
                return None
            await self._changed.wait()
        self._changed.notify()
        return self._events.popleft()

    def close(self) -> None:
        self._closed = True
        self._changed.notify()

    def stop_listening(self) -> None:
        self.listening = self.replies = False
        self._events.clear()
        self._changed.notify()
