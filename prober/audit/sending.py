"""The stage of a run in which every model is fed, sent to and judged, side by side."""

import asyncio
import random
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext

from prober.audit.description import Audit
from prober.audit.events import Noticed
from prober.audit.feeder import Feeder
from prober.audit.judging import Judge
from prober.audit.line import Line
from prober.audit.models import OpenModel
from prober.audit.outbox import Outbox
from prober.audit.progress import ProgressMeter
from prober.audit.rationing import Ration, share_out
from prober.audit.survey import Survey
from prober.engine.batch_sender import BatchSender, has_open_batches
from prober.engine.budget import Account, Budget
from prober.engine.lanes import Lanes
from prober.engine.policy import Policy
from prober.engine.prices import to_usd
from prober.engine.sender import Sender
from prober.errors import UsageError
from prober.report.text import dollars
from prober.results import Notice
from prober.store.store import Store

_SECONDS_BETWEEN_REPORTS = 0.25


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
        self._audit = audit
        self._agenda = survey.agenda
        self._budget = budget
        self._store = store
        self._outbox = outbox
        self._memory = asyncio.Lock()
        self._lines: list[Line] = []
        self._collectors: dict[str, BatchSender] = {}
        """By model, for batches that an earlier run left open, when this one sends none."""
        policy, rng = Policy(timeout=audit.timeout, retries=audit.retries), random.Random()
        slots = {model.profile.provider: asyncio.Semaphore(audit.concurrency) for model in models if audit.concurrency}
        for place, (model, workload) in enumerate(zip(models, survey.workloads, strict=True)):
            backend, profile, headroom = model.backend, model.profile, workload.headroom
            account = Account(budget, store, self._agenda.models[place].id, model.tariff)
            sender: Sender | BatchSender
            if audit.batch:
                sender = BatchSender(backend, account, headroom, store, policy, rng)
            else:
                track = lanes.track(profile)
                track.configure(model.shared_limits, model.own_limits)
                sender = Sender(backend, track, account, headroom, store, slots.get(profile.provider), policy, rng)
                if survey.open_batches[place]:
                    self._collectors[profile.name] = BatchSender(backend, account, headroom, store, policy, rng)
            feeder = Feeder(place, self._agenda, workload, sender, store, judge, outbox)
            self._lines.append(
                Line(name=profile.name, backend=backend, workload=workload, sender=sender, feeder=feeder)
            )

    async def run(self, ends_at: float | None) -> None:
        clock = asyncio.get_running_loop().time
        for line in self._lines:
            await line.sender.account.recall_overrun()
        meter = ProgressMeter(self._lines, self._budget, clock())
        async with asyncio.TaskGroup() as tasks:
            reporter = tasks.create_task(self._report(meter))
            work = [tasks.create_task(line.feeder.judge_all()) for line in self._lines]
            affordable = (
                sum(line.workload.left.worst * line.sender.account.overrun for line in self._lines) <= self._budget.left
            )
            if affordable and (ends_at is None or self._audit.batch):
                work += [tasks.create_task(self._send_whole(line)) for line in self._lines]
            else:
                work.append(tasks.create_task(self._send_in_rounds(ends_at)))
            await asyncio.wait(work)
            reporter.cancel()
        if self._audit.batch and self._budget.cap and any(line.left for line in self._lines):
            self._notice(Notice(message=f"{dollars(to_usd(max(0, self._budget.left)))} of the budget is left unused."))
        self._outbox.put(meter.read(clock()))

    def stop(self, reason: str, *, cancel_batches: bool = False) -> None:
        for sender in self._senders():
            sender.stop(reason, cancel=cancel_batches)

    def abandon(self) -> None:
        for sender in self._senders():
            sender.abandon()

    async def idle(self) -> None:
        """Until no attempt is in flight."""
        for sender in self._senders():
            while sender.in_flight:
                await sender.queue.changed.wait()

    def _senders(self) -> list[Sender | BatchSender]:
        return [*(line.sender for line in self._lines), *self._collectors.values()]

    async def _send_whole(self, line: Line) -> None:
        await self._collect_open_batches(line)
        async with (
            self._memory if line.backend.profile.fills_memory else nullcontext(),
            _loaded(line),
            line.sender.running(),
        ):
            if line.workload.left.requests:
                await line.feeder.feed_whole()
            else:
                line.feeder.all_ended()
        self._finish(line)

    async def _send_in_rounds(self, ends_at: float | None) -> None:
        async with AsyncExitStack() as senders:
            for line in self._lines:
                await self._collect_open_batches(line)
                await senders.enter_async_context(_loaded(line))
                await senders.enter_async_context(line.sender.running())
            # Inherited batches hold money that they will partly give back, so they settle before it is shared out.
            for line in self._lines:
                await line.sender.round_sent()
            rations = [Ration(line.workload, line.feeder, line.sender, ends_at) for line in self._lines]
            await share_out(rations, self._budget)
        for line in self._lines:
            line.feeder.all_ended()
            self._finish(line)

    async def _collect_open_batches(self, line: Line) -> None:
        """Their queries are paid for, so nothing may be sent to the model until they are in."""
        if collector := self._collectors.get(line.name):
            message = "Waiting for the batches that an earlier run submitted."
            self._outbox.put(Noticed(notice=Notice(model=line.name, message=message)))
            async with collector.running():
                pass
            if collector.stopped and await has_open_batches(self._store, line.sender.account.model_id):
                line.sender.stop(collector.stopped)

    def _finish(self, line: Line) -> None:
        line.finished = True
        for notice in line.closing_notices():
            self._notice(notice)

    def _notice(self, notice: Notice) -> None:
        self._agenda.notices.append(notice)
        self._outbox.put(Noticed(notice=notice))

    async def _report(self, meter: ProgressMeter) -> None:
        while self._outbox.listening:
            self._outbox.put(meter.read(asyncio.get_running_loop().time()))
            await asyncio.sleep(_SECONDS_BETWEEN_REPORTS)


@asynccontextmanager
async def _loaded(line: Line) -> AsyncIterator[None]:
    """Holds a model's weights in memory only while it is asked. Other models were started before the run."""
    wanted = line.backend.profile.fills_memory and line.workload.left.requests and not line.sender.stopped
    if wanted:
        try:
            await line.backend.start()
        except UsageError as error:
            line.sender.stop(str(error))
    yield
    if wanted:
        await line.backend.aclose()
