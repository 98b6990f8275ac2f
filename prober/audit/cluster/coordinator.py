"""A run whose planning, sending and judging are tasks on a cluster."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from distributed import Client, KilledWorker
from distributed.client import FutureCancelledError

from prober.audit import agenda
from prober.audit.cluster.connection import connect
from prober.audit.cluster.desk import Desk, Orders
from prober.audit.cluster.groups import Group, distinct, divide, ran_short, still_needed
from prober.audit.cluster.jobs import Outcome, Terms, plan_group, send_group
from prober.audit.cluster.parcels import wrap
from prober.audit.cluster.relay import answering
from prober.audit.cluster.shares import limits_set
from prober.audit.description import Audit
from prober.audit.events import Found, Noticed, Progress
from prober.audit.judging import Judge
from prober.audit.outbox import Outbox
from prober.audit.run import INTERRUPTED, Opened, Run, Shared
from prober.audit.subjects import Subject
from prober.audit.survey import Survey, set_replies_aside, survey
from prober.engine.budget import Budget
from prober.engine.prices import to_nanos, to_usd
from prober.errors import ProberError, UsageError
from prober.report.files import remove_outputs
from prober.results import Notice
from prober.store.store import pack
from prober.version import VERSION

_T = TypeVar("_T")
_SECONDS_TO_SETTLE = 10.0
_SECONDS_WITHOUT_WORKERS = 300
_SECONDS_BETWEEN_REPORTS = 0.25


class ClusterLost(ProberError):
    """The cluster cannot go on with the run."""


class ClusterRun(Run):
    _needs_keys = False
    _client: Client
    _terms: Terms
    _opened: Opened

    def __init__(self, audit: Audit, shared: Shared, outbox: Outbox) -> None:
        super().__init__(audit, shared, outbox)
        self._desk: Desk | None = None

    def stop(self, reason: str, grace: float, *, cancel_batches: bool = False) -> None:
        super().stop(reason, grace)
        if desk := self._desk:
            desk.orders = replace(desk.orders, stop=self._stopped)
            abandon = Orders(self._stopped, abandon=True)
            self._timers.append(asyncio.get_running_loop().call_later(grace, setattr, desk, "orders", abandon))

    async def idle(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_SETTLE):
                while self._desk and self._desk.tenants:
                    await self._desk.vacated.wait()

    async def _send(self, opened: Opened) -> Judge:
        audit, models, store = self._audit, opened.models, opened.store
        assert audit.cluster
        self._opened = opened
        cap = None if audit.budget is None else to_nanos(audit.budget)
        budget = Budget(cap, await store.tallies(), self._shared.overall)
        memory = 86_500 if any(model.limit("requests_per_day") for model in models) else 61
        desk = self._desk = Desk(store, budget, self._outbox, memory=memory, ends_at=self._ends_at)
        desk.orders, desk.limited = Orders(self._stopped), bool(limits_set(models))
        self._outbox.put(Progress(stage="planning", done=0, total=len(opened.subjects)))
        async with (
            connect(audit.cluster, self._shared.environ) as (self._client, threads),
            answering(self._client, desk) as inbox,
        ):
            self._terms = Terms(
                version=VERSION,
                audit=audit.model_copy(update={"tables": ()}),
                inbox=inbox,
                identities=[model.profile.identity for model in models],
                limits=[(model.shared_limits, model.own_limits) for model in models],
                seats=threads,
                wants_replies=self._outbox.replies,
            )
            surveyed = await self._survey()
            reporter = asyncio.create_task(self._report(desk, budget, surveyed))
            try:
                with closing(budget):
                    judge = await self._send_groups(desk, surveyed)
            except ClusterLost as error:
                judge = await self._judge_here(surveyed.agenda, error)
            finally:
                reporter.cancel()
        self._outbox.put(self._progress(desk, budget, surveyed))
        store.keep_document(agenda.DOCUMENT, pack(surveyed.agenda))
        return judge

    async def _survey(self) -> Survey:
        opened, planned = self._opened, 0

        async def plan(group: Group, seat: int) -> None:
            nonlocal planned
            await self._task(plan_group, [opened.subjects[place] for place in group])
            planned += len(group)
            self._outbox.put(Progress(stage="planning", done=planned, total=len(opened.subjects)))

        await self._share(plan, divide([each.name for each in opened.subjects], self._terms.seats), self._terms.seats)
        surveyed = await survey(self._audit, opened.subjects, opened.models, opened.store, opened.worker)
        if any(surveyed.open_batches):
            raise UsageError("An earlier run left batches open. Run once without --cluster, to collect them.")
        for notice in surveyed.agenda.notices:
            self._outbox.put(Noticed(notice=notice))
        if self._audit.fresh:
            await set_replies_aside(surveyed.agenda, opened.store)
        opened.store.keep_document(agenda.DOCUMENT, pack(surveyed.agenda))
        if self._audit.out:
            remove_outputs(Path(self._audit.out))
        return surveyed

    async def _send_groups(self, desk: Desk, surveyed: Survey) -> Judge:
        whole, opened = surveyed.agenda, self._opened
        # Every seat needs at least 1 of each limit, and tokens enough for the largest request.
        fitting = [
            max(1, limit // workload.largest_request)
            for model, workload in zip(opened.models, surveyed.workloads, strict=True)
            for limit in filter(None, map(model.limit, ("tokens_per_minute", "input_tokens_per_minute")))
        ]
        seats = min(
            self._terms.seats, *fitting, *limits_set(opened.models), self._audit.concurrency or self._terms.seats
        )
        groups = divide([each.fingerprint for each in whole.subjects], seats, at_once=self._ends_at is not None)
        self._terms = replace(self._terms, seats=min(seats, len(groups)))
        traced = {each.name: each for each in opened.subjects if any(probe.trace for probe in each.probes)}
        outcomes: dict[Group, Outcome] = {}

        async def send(group: Group, seat: int, take_all: bool = False) -> None:
            part = replace(whole, subjects=[whole.subjects[place] for place in group], notices=[])
            subjects = [traced[each.name] for each in part.subjects if each.name in traced]
            outcome = outcomes[group] = await self._task(send_group, subjects, part, seat, take_all)
            if not ran_short(outcome):
                self._announce(outcome)
                # When every model has been given up on, later groups would only fail in the same way.
                stops = {each.model: each.message for each in outcome.notices if each.model and each.incomplete}
                if len(stops) == len(whole.models) and not self._stopped:
                    self.stop(next(iter(stops.values())), self._audit.timeout)

        desk.unfunded = sum(workload.left.expected for workload in surveyed.workloads)
        await self._send_in_rounds(desk, send, groups, outcomes)
        judge = Judge(whole, opened.store, opened.worker)
        for group in groups:
            judge.adopt(outcomes[group].judged, group)
            if ran_short(outcomes[group]):
                self._announce(outcomes[group])
        for notice in distinct([notice for group in groups for notice in outcomes[group].notices]):
            whole.notices.append(notice)
            self._outbox.put(Noticed(notice=notice))
        return judge

    async def _send_in_rounds(
        self,
        desk: Desk,
        send: Callable[..., Awaitable[None]],
        short: Sequence[Group],
        outcomes: Mapping[Group, Outcome],
    ) -> None:
        """Money that a round leaves is shared out again, among the groups that ran short."""
        while short:
            before = desk.replies
            await self._share(send, short, self._terms.seats)
            short = [group for group in short if ran_short(outcomes[group])]
            desk.unfunded = sum(still_needed(outcomes[group]) for group in short)
            if self._stopped or desk.replies == before:
                break
        # The shares have become too small to pay for a query, so what is left goes to one group after another.
        for group in short:
            if not self._stopped:
                await send(group, 0, take_all=True)
            if ran_short(outcomes[group]):
                break

    async def _share(self, work: Callable[[Group, int], Awaitable[None]], groups: Sequence[Group], seats: int) -> None:
        """Each seat works through groups, one at a time. On an error, the others first settle what they hold."""
        waiting = list(reversed(groups))
        errors: list[Exception] = []

        async def sit(seat: int) -> None:
            try:
                while waiting and not errors:
                    await self._outbox.room()
                    if waiting:
                        await work(waiting.pop(), seat)
            except Exception as error:
                errors.append(error)
                self.stop(INTERRUPTED, _SECONDS_TO_SETTLE)

        async with asyncio.TaskGroup() as tasks:
            for seat in range(seats):
                tasks.create_task(sit(seat))
        if errors:
            raise errors[0]

    async def _task(self, job: Callable[..., _T], subjects: Sequence[Subject], *arguments: object) -> _T:
        parcel = await self._opened.worker.run(wrap, subjects)
        future = self._client.submit(job, self._terms, parcel, *arguments, pure=False)
        try:
            outcome: _T = await self._while_workers_last(asyncio.ensure_future(future))
        except (KilledWorker, FutureCancelledError, OSError) as error:
            raise ClusterLost(f"The cluster could not finish a task ({type(error).__name__}). Run again.") from error
        finally:
            future.release()
        return outcome

    async def _while_workers_last(self, task: "asyncio.Future[_T]") -> _T:
        checks_without = 0
        try:
            while not (await asyncio.wait([task], timeout=1))[0]:
                checks_without = 0 if await self._client.nthreads() else checks_without + 1
                if checks_without > (0 if self._stopped else _SECONDS_WITHOUT_WORKERS):
                    raise ClusterLost("The cluster has no workers left. Start some, and run again.")
            return task.result()
        finally:
            task.cancel()

    async def _judge_here(self, whole: agenda.Agenda, why: ClusterLost) -> Judge:
        """The replies so far are in the run folder, so there is a partial result all the same."""
        whole.notices.append(Notice(message=str(why), incomplete=True))
        judge = Judge(whole, self._opened.store, self._opened.worker)
        await judge.judge_all()
        return judge

    def _announce(self, outcome: Outcome) -> None:
        for findings in outcome.judged.findings.values():
            for finding in findings:
                self._outbox.put(Found(finding=finding))

    async def _report(self, desk: Desk, budget: Budget, surveyed: Survey) -> None:
        while self._outbox.listening:
            self._outbox.put(self._progress(desk, budget, surveyed))
            await asyncio.sleep(_SECONDS_BETWEEN_REPORTS)

    def _progress(self, desk: Desk, budget: Budget, surveyed: Survey) -> Progress:
        parts = [tenant.progress for tenant in desk.tenants.values() if tenant.progress]
        total = sum(workload.planned for workload in surveyed.workloads)
        left = max(0, sum(workload.left.requests for workload in surveyed.workloads) - desk.replies)
        rate = sum(part.per_second for part in parts)
        return Progress(
            stage="sending",
            done=total - left,
            total=total,
            in_flight=sum(part.in_flight for part in parts),
            retries=desk.retries,
            usd=to_usd(budget.total.nanos - budget.reserved),
            priced=all(model.priced for model in surveyed.agenda.models),
            waiting=next((part.waiting for part in parts if part.waiting), None),
            per_second=rate,
            seconds_left=left / rate if rate else None,
        )
