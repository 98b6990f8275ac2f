"""The stage of a run in which every model is fed, sent to and judged, side by side."""

import asyncio
import random
from collections.abc import Sequence
from dataclasses import dataclass

from prober.audit.description import Audit
from prober.audit.events import Noticed, Progress
from prober.audit.feeder import Feeder
from prober.audit.judging import Judge
from prober.audit.models import OpenModel
from prober.audit.outbox import Outbox
from prober.audit.progress import Speedometer
from prober.audit.survey import Survey
from prober.audit.workload import Workload
from prober.engine.budget import Account, Budget
from prober.engine.lanes import Lanes
from prober.engine.policy import Policy
from prober.engine.prices import to_usd
from prober.engine.sender import Sender
from prober.results import Notice
from prober.store.store import Store

_SECONDS_BETWEEN_REPORTS = 0.25


@dataclass(frozen=True)
class _Line:
    """One model's part of the run."""

    name: str
    workload: Workload
    sender: Sender
    feeder: Feeder
    speed: Speedometer


class Sending:
    def __init__(
        self,
        audit: Audit,
        models: Sequence[OpenModel],
        survey: Survey,
        *,
        lanes: Lanes,
        budget: Budget,
        store: Store,
        judge: Judge,
        outbox: Outbox,
    ) -> None:
        self._agenda = survey.agenda
        self._budget = budget
        self._outbox = outbox
        self._clock = asyncio.get_running_loop().time
        self._earlier_retries = budget.total.retries
        self._lines: list[_Line] = []
        policy = Policy(timeout=audit.timeout, retries=audit.retries)
        slots = {model.profile.provider: asyncio.Semaphore(audit.concurrency) for model in models if audit.concurrency}
        for place, (model, workload) in enumerate(zip(models, survey.workloads, strict=True)):
            track = lanes.track(model.profile)
            track.configure(model.shared_limits, model.own_limits)
            account = Account(budget, store, self._agenda.models[place].id, model.tariff)
            sender = Sender(
                model.backend,
                track,
                account,
                workload.headroom,
                store,
                slots.get(model.profile.provider),
                policy,
                random.Random(),
            )
            feeder = Feeder(place, self._agenda, workload, sender, store, judge, outbox)
            self._lines.append(_Line(model.profile.name, workload, sender, feeder, Speedometer(self._clock())))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            reporter = tasks.create_task(self._report())
            work = [tasks.create_task(self._send(line)) for line in self._lines]
            work += [tasks.create_task(line.feeder.judge_all()) for line in self._lines]
            await asyncio.wait(work)
            reporter.cancel()
        self._outbox.put(self._progress())

    def stop(self, reason: str) -> None:
        for line in self._lines:
            line.sender.stop(reason)

    def abandon(self) -> None:
        for line in self._lines:
            line.sender.abandon()

    async def idle(self) -> None:
        """Until no attempt is in flight."""
        for line in self._lines:
            while line.sender.in_flight:
                await line.sender.queue.changed.wait()

    async def _send(self, line: _Line) -> None:
        async with line.sender.running():
            await line.feeder.feed_all()
        if line.sender.stopped and line.sender.answered + line.feeder.found_stored < line.workload.requests:
            self._notice(Notice(model=line.name, message=line.sender.stopped, incomplete=True))
        if (overrun := line.sender.account.overrun) > 1:
            message = (
                f"The server billed up to {overrun:.1f} times a request's worst case. It may ignore the output cap."
            )
            self._notice(Notice(model=line.name, message=message))

    def _notice(self, notice: Notice) -> None:
        self._agenda.notices.append(notice)
        self._outbox.put(Noticed(notice=notice))

    async def _report(self) -> None:
        while self._outbox.listening:
            self._outbox.put(self._progress())
            await asyncio.sleep(_SECONDS_BETWEEN_REPORTS)

    def _progress(self) -> Progress:
        now, lines = self._clock(), self._lines
        rates = [line.speed.per_second(now, line.feeder.ended) for line in lines]
        left = [line.workload.requests - line.feeder.ended - line.feeder.found_stored for line in lines]
        going = [
            (count, rate)
            for line, count, rate in zip(lines, left, rates, strict=True)
            if count > 0 and not line.sender.stopped
        ]
        total = sum(line.workload.planned for line in lines)
        return Progress(
            stage="sending",
            done=total - sum(left),
            total=total,
            in_flight=sum(line.sender.in_flight for line in lines),
            retries=self._budget.total.retries - self._earlier_retries,
            usd=to_usd(self._budget.total.nanos - self._budget.reserved),
            priced=all(model.priced for model in self._agenda.models),
            waiting=next((f"{line.name} {why}" for line in lines if (why := line.sender.waiting)), None),
            per_second=sum(rates),
            seconds_left=max((count / rate for count, rate in going), default=0.0)
            if all(rate for _, rate in going)
            else None,
        )
