"""A run whose planning, sending and judging are tasks on a cluster, each for a group of subjects."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TypeVar

from distributed import Client, KilledWorker
from distributed.client import FutureCancelledError

from prober.audit.events import Found, Noticed, Progress
from prober.audit.judging import Judge
from prober.audit.planning import Opened, Planned, plan_audit
from prober.audit.run import INTERRUPTED, Run
from prober.audit.subjects import Subject
from prober.cluster.connection import connect
from prober.cluster.grants import Grants
from prober.cluster.jobs import GroupResult, Terms, plan_group, send_group
from prober.cluster.relay import answering, pack_subjects
from prober.engine.sender import OUT_OF_BUDGET
from prober.errors import ProberError
from prober.results import Notice
from prober.tasks import task_group
from prober.version import VERSION

Group = tuple[int, ...]
"""Subjects, by their place."""
_T = TypeVar("_T")
_GROUPS_PER_SEAT, _MOST_IN_A_GROUP = 2, 32
_SECONDS_TO_SETTLE = 10.0
_SECONDS_WITHOUT_WORKERS = 300


class ClusterLost(ProberError):
    """The cluster cannot go on with the run."""


class Coordinator:
    """A seat is a place for one task at a time, with an even part of each rate limit."""

    _client: Client
    _terms: Terms
    _grants: Grants

    def __init__(self, run: Run, opened: Opened) -> None:
        self._run, self._opened = run, opened
        self._results: dict[Group, GroupResult] = {}
        self._limits = [(model.shared_limits, model.own_limits) for model in opened.models]
        self._limits_set = [value for pair in self._limits for limits in pair for value in limits.given().values()]

    async def send(self) -> Judge:
        run, audit, opened = self._run, self._run.audit, self._opened
        assert audit.cluster
        budget = await run.budget(opened.store)
        memory = 86_500 if any(model.limit("requests_per_day") for model in opened.models) else 61
        grants = Grants(opened.store, budget, run.events, memory, run.ends_at, limited=bool(self._limits_set))
        self._grants = grants
        run.control(grants)
        run.events.put(Progress(stage="planning", done=0, total=len(opened.subjects)))
        async with (
            connect(audit.cluster, run.shared.environ) as (self._client, threads),
            answering(self._client, grants) as inbox,
            task_group() as reporting,
        ):
            self._terms = Terms(
                version=VERSION,
                audit=audit.model_copy(update={"tables": ()}),
                probes=opened.probes,
                inbox=inbox,
                identities=[model.profile.identity for model in opened.models],
                limits=self._limits,
                seats=threads,
                wants_replies=run.events.replies,
            )
            planned = await self._plan()
            judge = Judge(planned.record, opened.store, opened.pool, opened.probes)
            reporting.start_soon(run.events.report, partial(grants.progress, planned))
            try:
                with closing(budget):
                    await self._send_groups(planned, judge)
            except ClusterLost as error:
                # The replies so far are in the run folder, so there is a partial result all the same.
                planned.record.notices.append(Notice(message=str(error), incomplete=True))
                await judge.judge_all()
            reporting.cancel_scope.cancel()
        run.events.put(grants.progress(planned, finished=not any(each.not_run for each in judge.judged.counts)))
        return judge

    async def _plan(self) -> Planned:
        subjects, seats, done = self._opened.subjects, self._terms.seats, 0

        async def plan(group: Group, seat: int) -> None:
            nonlocal done
            await self._task(plan_group, [subjects[place] for place in group])
            done += len(group)
            self._run.events.put(Progress(stage="planning", done=done, total=len(subjects)))

        await self._share(plan, _divide([each.name for each in subjects], seats))
        planned = await plan_audit(self._run.audit, self._opened)
        await self._run.begin(planned, self._opened.store)
        return planned

    async def _send_groups(self, planned: Planned, judge: Judge) -> None:
        run, whole, results = self._run, planned.record, self._results
        # Every seat needs at least 1 of each limit, and tokens enough for the largest request.
        fitting = [
            max(1, limit // workload.largest_request)
            for workload in planned.workloads
            for limit in filter(None, map(workload.model.limit, ("tokens_per_minute", "input_tokens_per_minute")))
        ]
        seats = min(self._terms.seats, *fitting, *self._limits_set, run.audit.concurrency or self._terms.seats)
        groups = _divide([each.fingerprint for each in whole.subjects], seats, at_once=run.ends_at is not None)
        self._terms = replace(self._terms, seats=min(seats, len(groups)))
        traced = {each.name: each for each in self._opened.subjects if any(probe.traces for probe in each.probes)}

        async def send(group: Group, seat: int, take_all: bool = False) -> None:
            part = replace(whole, subjects=[whole.subjects[place] for place in group], notices=[])
            subjects = [traced[each.name] for each in part.subjects if each.name in traced]
            result = results[group] = await self._task(send_group, subjects, part, seat, take_all)
            if not _ran_short(result):
                self._announce(result)
                # When every model has been given up on, later groups would only fail in the same way.
                stops = {each.model: each.message for each in result.notices if each.model and each.incomplete}
                if len(stops) == len(whole.models) and not run.stopped:
                    run.stop(next(iter(stops.values())), run.audit.timeout)

        self._grants.unfunded = sum(workload.left.expected for workload in planned.workloads)
        await self._send_in_rounds(send, groups)
        for group in groups:
            judge.adopt(results[group].judged, group)
            if _ran_short(results[group]):
                self._announce(results[group])
        for notice in _distinct([notice for group in groups for notice in results[group].notices]):
            whole.notices.append(notice)
            run.events.put(Noticed(notice=notice))

    async def _send_in_rounds(self, send: Callable[..., Awaitable[None]], short: Sequence[Group]) -> None:
        """Money that a round leaves is shared out again, among the groups that ran short."""
        grants, results = self._grants, self._results
        while short:
            before = grants.replies
            await self._share(send, short)
            short = [group for group in short if _ran_short(results[group])]
            grants.unfunded = sum(_still_needed(results[group]) for group in short)
            if self._run.stopped or grants.replies == before:
                break
        # The shares have become too small to pay for a query, so what is left goes to one group after another.
        for group in short:
            if not self._run.stopped:
                await send(group, 0, take_all=True)
            if _ran_short(results[group]):
                break

    async def _share(self, work: Callable[[Group, int], Awaitable[None]], groups: Sequence[Group]) -> None:
        """Each seat works through groups, one at a time. On an error, the others first settle what they hold."""
        waiting = iter(groups)
        errors: list[Exception] = []

        async def sit(seat: int) -> None:
            try:
                while not errors and (group := next(waiting, None)):
                    await self._run.events.room()
                    await work(group, seat)
            except Exception as error:
                errors.append(error)
                self._run.stop(INTERRUPTED, _SECONDS_TO_SETTLE)

        async with task_group() as tasks:
            for seat in range(self._terms.seats):
                tasks.start_soon(sit, seat)
        if errors:
            raise errors[0]

    async def _task(self, job: Callable[..., _T], subjects: Sequence[Subject], *arguments: object) -> _T:
        packed = await self._opened.pool.run(pack_subjects, subjects)
        future = self._client.submit(job, self._terms, packed, *arguments, pure=False)
        task: asyncio.Future[_T] = asyncio.ensure_future(future)
        checks_without = 0
        try:
            while not (await asyncio.wait([task], timeout=1))[0]:
                checks_without = 0 if await self._client.nthreads() else checks_without + 1
                if checks_without > (0 if self._run.stopped else _SECONDS_WITHOUT_WORKERS):
                    raise ClusterLost("The cluster has no workers left. Start some, and run again.")
            return task.result()
        except (KilledWorker, FutureCancelledError, OSError) as error:
            raise ClusterLost(f"The cluster could not finish a task ({type(error).__name__}). Run again.") from error
        finally:
            task.cancel()
            future.release()

    def _announce(self, result: GroupResult) -> None:
        for findings in result.judged.findings.values():
            for finding in findings:
                self._run.events.put(Found(finding=finding))


def _divide(keys: Sequence[str], seats: int, *, at_once: bool = False) -> list[Group]:
    """Subjects with one key stay together, so copies are paid for once. `at_once` leaves no group waiting."""
    alike: dict[str, list[int]] = {}
    for place, key in enumerate(keys):
        alike.setdefault(key, []).append(place)
    rounds = 1 if at_once else max(_GROUPS_PER_SEAT, math.ceil(len(alike) / seats / _MOST_IN_A_GROUP))
    sets, count = list(alike.values()), min(len(alike), seats * rounds)
    return [tuple(place for places in sets[first::count] for place in places) for first in range(count)]


def _ran_short(result: GroupResult) -> bool:
    return any(notice.message == OUT_OF_BUDGET for notice in result.notices)


def _still_needed(result: GroupResult) -> int:
    not_run = sum(counts.not_run for counts in result.judged.counts)
    return result.need.expected * min(not_run, result.need.requests) // max(1, result.need.requests)


def _distinct(notices: Sequence[Notice]) -> list[Notice]:
    """Groups repeat each other. A model gets one reason for stopping, and one remark on its bills."""
    first: dict[object, Notice] = {}
    for notice in notices:
        first.setdefault((notice.model, notice.incomplete) if notice.model else notice.message, notice)
    return list(first.values())
