"""The coordinator's side of the relay: the one store, and the grants of money and of seats."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

from prober.audit.cluster.shares import Traffic
from prober.audit.events import Event, Progress
from prober.audit.outbox import Outbox
from prober.audit.workload import Load
from prober.engine.budget import Budget
from prober.engine.gate import Demand
from prober.errors import StoreError
from prober.store.database import Changes
from prober.store.records import Answer, Tally
from prober.store.store import Store
from prober.tasks import Signal
from prober_providers.backend import StatedLimits

_ROOM_FOR_RETRIES = 1.25


@dataclass(frozen=True)
class Orders:
    stop: str | None = None
    abandon: bool = False


@dataclass(frozen=True, kw_only=True)
class Grant:
    nanos: int | None
    earlier: Traffic
    seconds_left: float | None
    orders: Orders


@dataclass(kw_only=True)
class _Tenant:
    seat: int
    model: int
    """The row of the store that is charged with the unspent part of the grant."""
    unspent: int
    progress: Progress | None = None


class Desk:
    """Its async methods are what tasks may call. `caller` names one attempt at one task."""

    def __init__(self, store: Store, budget: Budget, outbox: Outbox, *, memory: float, ends_at: float | None) -> None:
        """`memory` is the longest window of any limit, in seconds."""
        self.orders = Orders()
        self.replies = self.retries = 0
        self.tenants: dict[str, _Tenant] = {}
        self.vacated = Signal()
        self.limited = False
        self.unfunded = 0
        """The expected cost of the groups that have yet to ask for money in this round."""
        self._store, self._budget, self._outbox = store, budget, outbox
        self._memory, self._ends_at = memory, ends_at
        self._clock = asyncio.get_running_loop().time
        self._lost: set[str] = set()
        self._sends: defaultdict[int, deque[tuple[float, str, Demand]]] = defaultdict(deque)
        self._stated: dict[str, StatedLimits] = {}

    async def model_id(self, caller: str, identity: str | None, name: str) -> int:
        return await self._store.model_id(identity, name)

    async def tallies(self, caller: str) -> dict[int, Tally]:
        return await self._store.tallies()

    async def document(self, caller: str, name: str) -> bytes | None:
        return (await self._store.documents(name))[0]

    async def answers(self, caller: str, model: int, requests: Sequence[bytes]) -> dict[bytes, Answer]:
        return await self._store.answers(model, requests)

    async def write(self, caller: str, changes: Changes) -> None:
        """Returns once it is on disk. What a task spends comes out of its grant in the same transaction."""
        for (model, request), answer in changes.answers.items():
            self._store.keep_answer(model, request, answer)
            self.replies += answer.reply is not None
        for name, body in changes.documents.items():
            self._store.keep_document(name, body)
        for model, change in changes.tallies.items():
            self._post(model, change)
            self.retries += change.retries
            if (tenant := self.tenants.get(caller)) and self._budget.cap is not None:
                self._set_unspent(tenant, tenant.unspent - change.nanos)
        await self._on_disk()
        if caller in self._lost:
            raise StoreError("This task was given to another worker.")

    async def grant(self, caller: str, seat: int, model: int, need: Load, take_all: bool) -> Grant:
        """A share of the money in proportion to `need`, charged before the task hears of it."""
        rerun = self._evict(seat)
        self.unfunded += need.expected if rerun else 0
        nanos = None
        if self._budget.cap is not None:
            left = 0 if self.orders.stop else max(0, int(self._budget.left))
            share = left * need.expected // max(1, need.expected, self.unfunded)
            nanos = left if take_all else min(share, int(need.worst * _ROOM_FOR_RETRIES))
        self.unfunded -= need.expected
        if not self.orders.stop:
            tenant = self.tenants[caller] = _Tenant(seat=seat, model=model, unspent=0)
            self._set_unspent(tenant, nanos or 0)
        await self._on_disk()
        now = self._clock()
        sends = list(self._sends[seat]) if self.limited or self._stated else []
        earlier = Traffic(sends, self._stated).shifted(-now)
        return Grant(
            nanos=nanos, earlier=earlier, seconds_left=self._ends_at and self._ends_at - now, orders=self.orders
        )

    async def report(self, caller: str, traffic: Traffic, events: Sequence[Event]) -> Orders:
        self._stated |= traffic.stated
        if tenant := self.tenants.get(caller):
            sends, now = self._sends[tenant.seat], self._clock()
            sends.extend(traffic.shifted(now).sends)
            while sends and sends[0][0] < now - self._memory:
                sends.popleft()
        for event in events:
            if not isinstance(event, Progress):
                self._outbox.put(event)
            elif tenant:
                tenant.progress = event
        return self.orders

    async def settle(self, caller: str) -> None:
        if tenant := self.tenants.pop(caller, None):
            self._set_unspent(tenant, 0)
            self.vacated.notify()

    def _evict(self, seat: int) -> bool:
        """A seat that is still held was a lost worker's. Its grant stays charged."""
        lost = [caller for caller, tenant in self.tenants.items() if tenant.seat == seat]
        for caller in lost:
            self._lost.add(caller)
            self._budget.add_reserved(-max(0, self.tenants.pop(caller).unspent))
            # It may have gone on sending after its last report, so its last second counts again, as of now.
            sends, now = self._sends[seat], self._clock()
            sends.extend([(now, model, demand) for time, model, demand in sends if time > sends[-1][0] - 1])
        return bool(lost)

    def _set_unspent(self, tenant: _Tenant, nanos: int) -> None:
        change, tenant.unspent = max(0, nanos) - max(0, tenant.unspent), nanos
        if change:
            self._budget.add_reserved(change)
            self._post(tenant.model, Tally(nanos=change, unconfirmed_nanos=change))
            self._budget.settled.notify()

    def _post(self, model: int, change: Tally) -> None:
        self._budget.add(change)
        self._store.add_to_tally(model, change)

    async def _on_disk(self) -> None:
        if not await self._store.committed():
            raise StoreError(str(self._store.failure))
