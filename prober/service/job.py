"""One audit while it waits or runs, and what its followers are told."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from prober.audit.description import Audit
from prober.audit.events import Event, Found, Noticed, Progress
from prober.audit.prober import Prober, Stream
from prober.results import Result
from prober.service.schemas import FindingEvent, NoticeEvent
from prober.tasks import Signal

GRACE_SECONDS = 10.0


class Job:
    """Followers read `news` at their own pace, so that a slow one holds up no audit."""

    task: "asyncio.Task[None]"

    def __init__(self, conceal: Callable[[str], str]) -> None:
        self.running = self.stopped = self.cancelled = self.ended = False
        self.progress: Progress | None = None
        self.news: list[FindingEvent | NoticeEvent] = []
        self.changed = Signal()
        self._conceal = conceal
        self._stream: Stream | None = None

    async def run(self, prober: Prober, audit: Audit) -> Result | None:
        """None if it was stopped before it began."""
        if self.stopped:
            return None
        async with prober.stream(audit, replies=False) as self._stream:
            async for event in self._stream:
                self._note(event)
                self.changed.notify()
            return await self._stream.result()

    def stop(self) -> None:
        """Send nothing more. Replies in flight are paid for, so they get some time to arrive."""
        self.stopped = True
        if self._stream:
            self._stream.stop(grace=GRACE_SECONDS)
        self.changed.notify()

    def _note(self, event: Event) -> None:
        match event:
            case Progress(waiting=waiting):
                self.progress = replace(event, waiting=waiting and self._conceal(waiting))
            case Found(finding=finding):
                self.news.append(FindingEvent.model_validate(finding, from_attributes=True))
            case Noticed(notice=notice):
                self.news.append(NoticeEvent(message=self._conceal(notice.message), model=notice.model))
