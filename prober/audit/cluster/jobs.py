"""What runs on a worker: the ordinary survey, sending and judging, for one group of subjects."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, replace

from prober.audit import plans
from prober.audit.agenda import Agenda
from prober.audit.cluster.connection import check_version
from prober.audit.cluster.desk import Grant, Orders
from prober.audit.cluster.parcels import Parcel, unwrapped
from prober.audit.cluster.relay import Relay
from prober.audit.cluster.shares import SeatLanes, with_share
from prober.audit.description import Audit
from prober.audit.events import Event, Progress, Replied
from prober.audit.judging import Judge, Judged
from prober.audit.models import OpenModel, open_models
from prober.audit.outbox import Outbox
from prober.audit.run import Opened
from prober.audit.sending import Sending
from prober.audit.survey import Survey, survey
from prober.audit.workload import Load, Workload
from prober.engine.budget import Budget
from prober.engine.headroom import Headroom
from prober.engine.limits import Limits
from prober.errors import StoreError, UsageError
from prober.results import Notice
from prober.store.store import Store, open_store
from prober.tasks import Worker
from prober.version import VERSION
from prober_providers.http import open_http

_SECONDS_BETWEEN_REPORTS = 0.2


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What all the tasks of a run have in common."""

    version: str
    audit: Audit
    inbox: str
    identities: list[str | None]
    limits: list[tuple[Limits, Limits]]
    seats: int
    wants_replies: bool


@dataclass(frozen=True, kw_only=True)
class Outcome:
    judged: Judged
    notices: list[Notice]
    need: Load
    """What the group had left to ask when the task began."""


def plan_group(terms: Terms, parcel: Parcel) -> None:
    asyncio.run(_plan(terms, parcel, Relay(terms.inbox)))


def send_group(terms: Terms, parcel: Parcel, agenda: Agenda, seat: int, take_all: bool) -> Outcome:
    return asyncio.run(_send(terms, parcel, Relay(terms.inbox), agenda, seat, take_all))


@asynccontextmanager
async def _opened(terms: Terms, parcel: Parcel, relay: Relay) -> AsyncIterator[Opened]:
    async with AsyncExitStack() as stack:
        store = await stack.enter_async_context(open_store(None, database=relay))
        check_version(VERSION, terms.version, socket.gethostname())
        http = await stack.enter_async_context(aclosing(open_http(None, os.environ)))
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
        subjects = stack.enter_context(unwrapped(parcel))
        yield Opened(subjects, models, store, await stack.enter_async_context(aclosing(Worker())))


async def _plan(terms: Terms, parcel: Parcel, relay: Relay) -> None:
    """Only stores the plans. The coordinator's survey finds them, and names any bad file by its real path."""
    async with _opened(terms, parcel, relay) as opened:
        subjects = [replace(subject, skippable=True) for subject in opened.subjects]
        with suppress(UsageError):
            await survey(terms.audit, subjects, opened.models, opened.store, opened.worker)


async def _send(terms: Terms, parcel: Parcel, relay: Relay, agenda: Agenda, seat: int, take_all: bool) -> Outcome:
    audit, clock = terms.audit, asyncio.get_running_loop().time
    audit = audit.model_copy(update={"concurrency": audit.concurrency and audit.concurrency // terms.seats})
    async with _opened(terms, parcel, relay) as opened, AsyncExitStack() as stack:
        models = [with_share(model, terms.seats) for model in opened.models]
        workloads = [await _workload(audit, agenda, place, opened) for place in range(len(models))]
        need = Load()
        for model, workload in zip(models, workloads, strict=True):
            need.add(workload.left)
            if workload.left.requests and not model.profile.fills_memory:
                await model.backend.start()
        dearest = max(range(len(models)), key=lambda place: workloads[place].left.expected)
        stack.push_async_callback(_settle, opened.store, relay)
        grant: Grant = await asyncio.to_thread(relay.call, "grant", seat, agenda.models[dearest].id, need, take_all)
        lanes, budget = SeatLanes(models, terms.seats, grant.earlier), Budget(grant.nanos, {})
        judge = Judge(agenda, opened.store, opened.worker, {each.name: each.read for each in opened.subjects})
        outbox = _Collector(listening=True, replies=terms.wants_replies)
        surveyed = Survey(agenda, workloads, [False] * len(models))
        sending = Sending(
            audit, models, surveyed, lanes=lanes, budget=budget, store=opened.store, judge=judge, outbox=outbox
        )
        _obey(grant.orders, sending)
        work = asyncio.create_task(sending.run(None if grant.seconds_left is None else clock() + grant.seconds_left))
        try:
            done = False
            while not done:
                done = bool((await asyncio.wait([work], timeout=_SECONDS_BETWEEN_REPORTS))[0])
                _obey(await asyncio.to_thread(relay.call, "report", lanes.news(), outbox.take()), sending)
            await work
        finally:
            work.cancel()
            await asyncio.wait([work])
        return Outcome(judged=judge.judged, notices=agenda.notices, need=need)


async def _settle(store: Store, relay: Relay) -> None:
    await store.committed()
    with suppress(StoreError):
        await asyncio.to_thread(relay.call, "settle")


async def _workload(audit: Audit, agenda: Agenda, place: int, opened: Opened) -> Workload:
    model: OpenModel = opened.models[place]
    workload = Workload(model.tariff, Headroom(model.profile, audit.reasoning_tokens), None)
    for subject in agenda.subjects:
        body, keys = await plans.load(opened.store, subject.plan_ids[place], "index", "keys")
        index = plans.decode_index(body)
        workload.add(index, keys, await opened.store.answers(agenda.models[place].id, index.digests))
    return workload


def _obey(orders: Orders, sending: Sending) -> None:
    if orders.stop:
        sending.stop(orders.stop)
    if orders.abandon:
        sending.abandon()


class _Collector(Outbox):
    def take(self) -> Sequence[Event]:
        """Findings and notices are left out: they travel in the outcome, once they are final."""
        events = [event for event in self._events if isinstance(event, Progress | Replied)]
        self._events.clear()
        self._changed.notify()
        return events
