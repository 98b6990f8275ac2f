"""What runs on a worker: the ordinary planning, sending and judging, for one group of subjects."""

import os
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import anyio

from prober.audit.description import Audit
from prober.audit.events import EventStream, Progress, Replied
from prober.audit.judging import Judge, Judged, load_stored
from prober.audit.masking import open_door
from prober.audit.models import open_models
from prober.audit.planning import Opened, Planned, plan_audit
from prober.audit.record import RunRecord
from prober.audit.run import new_engine, start_models
from prober.audit.scheduler import Scheduler
from prober.audit.workload import Load, Workload
from prober.cluster.connection import check_version
from prober.cluster.grants import Grant, Orders, Traffic
from prober.cluster.relay import PackedSubjects, Relay, unpacked
from prober.engine.budget import Budget
from prober.engine.engine import Engine, OpenModel
from prober.engine.rate_limit import Limits, Permit, RateLimiters
from prober.errors import StoreError, UsageError
from prober.probes.base import Probe
from prober.results import Notice
from prober.store.store import Store, open_store
from prober.tasks import task_group
from prober.version import VERSION
from prober.workers import Pool
from prober_providers.http import Http

_SECONDS_BETWEEN_REPORTS = 0.2


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What all the tasks of a run have in common."""

    version: str
    audit: Audit
    probes: dict[str, Probe]
    inbox: str
    identities: list[str | None]
    limits: list[tuple[Limits, Limits]]
    seats: int
    wants_replies: bool


@dataclass(frozen=True, kw_only=True)
class GroupResult:
    judged: Judged
    notices: list[Notice]
    need: Load
    """What the group had left to ask when the task began."""


def plan_group(terms: Terms, packed: PackedSubjects) -> None:
    anyio.run(_plan, terms, packed, Relay(terms.inbox))


def send_group(terms: Terms, packed: PackedSubjects, record: RunRecord, seat: int, take_all: bool) -> GroupResult:
    return anyio.run(_send, terms, packed, Relay(terms.inbox), record, seat, take_all)


@asynccontextmanager
async def _opened(terms: Terms, packed: PackedSubjects, relay: Relay) -> AsyncIterator[Opened]:
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(open_store(None, database=relay))
        check_version(VERSION, terms.version, socket.gethostname())
        http = await stack.enter_async_context(aclosing(Http(None, os.environ)))
        try:
            models = open_models(terms.audit, {}, http, os.environ, need_keys=True)
        except UsageError as error:
            raise UsageError(f"On the worker {socket.gethostname()}: {error}") from None
        for model, identity in zip(models, terms.identities, strict=True):
            stack.push_async_callback(model.backend.aclose)
            if model.profile.identity != identity:
                raise UsageError(
                    f"{model.profile.name} is another model on the worker {socket.gethostname()} than here. "
                    "Give both the same base URL, or the same files."
                )
        models = [
            replace(model, shared_limits=shared, own_limits=own)
            for model, (shared, own) in zip(models, terms.limits, strict=True)
        ]
        subjects = stack.enter_context(unpacked(packed))
        yield Opened(subjects, models, store, Pool())


async def _plan(terms: Terms, packed: PackedSubjects, relay: Relay) -> None:
    """Only stores the plans. The coordinator finds them, and names any bad file by its real path."""
    async with _opened(terms, packed, relay) as opened:
        subjects = [replace(subject, skippable=True) for subject in opened.subjects]
        with suppress(UsageError):
            await plan_audit(terms.audit, replace(opened, subjects=subjects))


async def _send(
    terms: Terms, packed: PackedSubjects, relay: Relay, record: RunRecord, seat: int, take_all: bool
) -> GroupResult:
    audit = terms.audit
    audit = audit.model_copy(update={"concurrency": audit.concurrency and audit.concurrency // terms.seats})
    async with _opened(terms, packed, relay) as opened, AsyncExitStack() as stack:
        places, need = range(len(opened.models)), Load()
        planned = Planned(record, [await _workload(record, place, opened, terms.probes) for place in places])
        for workload in planned.workloads:
            need.add(workload.left)
        await start_models(planned, opened.pool)
        dearest = record.models[max(places, key=lambda place: planned.workloads[place].left.expected)]
        stack.push_async_callback(_settle, opened.store, relay)
        grant: Grant = await anyio.to_thread.run_sync(relay.call, "grant", seat, dearest.id, need, take_all)
        seated, events = _Seat(opened.models, terms.seats, grant.earlier), EventStream(replies=terms.wants_replies)
        stack.callback(events.stop_listening)
        stack.callback(events.end)
        door = await open_door([record], opened.store, opened.pool)
        engine = new_engine(audit, opened.store, Budget(grant.nanos, {}), seated.limiters, events, door)
        readers = {each.name: each.read for each in opened.subjects}
        judge = Judge(record, opened.store, opened.pool, terms.probes, readers)

        async def report() -> None:
            last = False
            while not last:
                with anyio.move_on_after(_SECONDS_BETWEEN_REPORTS):
                    await done.wait()
                last = done.is_set()
                # Findings and notices travel in the result, once they are final.
                news = [event for event in events.take_all() if isinstance(event, Progress | Replied)]
                _obey(await anyio.to_thread.run_sync(relay.call, "report", seated.news(), news), engine)

        _obey(grant.orders, engine)
        done, ends_at = anyio.Event(), None if grant.seconds_left is None else anyio.current_time() + grant.seconds_left
        async with task_group() as tasks:
            tasks.start_soon(report)
            await Scheduler(planned, engine, opened.store, judge, events, ends_at).run()
            done.set()
        return GroupResult(judged=judge.judged, notices=record.notices, need=need)


async def _settle(store: Store, relay: Relay) -> None:
    with anyio.CancelScope(shield=True), suppress(StoreError):
        await store.committed()
        await anyio.to_thread.run_sync(relay.call, "settle")


async def _workload(record: RunRecord, place: int, opened: Opened, probes: dict[str, Probe]) -> Workload:
    workload = Workload(opened.models[place], record.rule, batch=False)
    for subject in record.subjects:
        stored = await load_stored(opened.store, subject.plan_ids[place], record.models[place], probes)
        await workload.add(stored, opened.store, opened.pool)
    return workload


def _obey(orders: Orders, engine: Engine) -> None:
    if orders.stop:
        engine.stop(orders.stop)
    if orders.abandon:
        engine.abandon()


class _Seat:
    """One seat's part of the rate limits. It counts what the task before it in this seat has lately sent."""

    def __init__(self, models: Sequence[OpenModel], seats: int, earlier: Traffic) -> None:
        self.limiters = RateLimiters(parts=seats)
        self._by_name = {model.profile.name: self.limiters.for_model(model.profile) for model in models}
        self._traffic = Traffic()
        for model, (name, limiter) in zip(models, self._by_name.items(), strict=True):
            limiter.configure(model.shared_limits, model.own_limits)
            limiter.learn(earlier.stated.get(name))
            limiter.on_permit = partial(self._note, name)
        for time, name, demand in earlier.shifted(anyio.current_time()).sends:
            self._by_name[name].count_for_both(Permit(demand, time))

    def _note(self, model: str, permit: Permit) -> None:
        self._traffic.sends.append((permit.taken_at, model, permit.demand))

    def news(self) -> Traffic:
        """The traffic since the last call."""
        news, self._traffic = self._traffic, Traffic()
        news.stated = {name: limiter.stated for name, limiter in self._by_name.items() if limiter.stated}
        return news.shifted(-anyio.current_time())
