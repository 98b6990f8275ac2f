"""The coordinator's side of the relay: the one store, and the grants of money and of seats."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import anyio

from prober.audit.events import Event, EventStream, Progress
from prober.audit.planning import Planned
from prober.audit.workload import Load
from prober.engine.budget import Budget
from prober.engine.prices import to_usd
from prober.engine.tokens import Demand
from prober.errors import StoreError
from prober.store.database import Changes
from prober.store.schema import Answer, Tally
from prober.store.store import Store
from prober.tasks import Signal
from prober_providers.backend import StatedLimits

_ROOM_FOR_RETRIES = 1.25
_SECONDS_TO_SETTLE = 10.0


@dataclass(frozen=True)
class Orders:
    stop: str | None = None
    abandon: bool = False


@dataclass
class Traffic:
    """Sends as (time, model, demand), and the limits that each model's headers have stated."""

    sends: list[tuple[float, str, Demand]] = field(default_factory=list)
    stated: dict[str, StatedLimits] = field(default_factory=dict)

    def shifted(self, seconds: float) -> "Traffic":
        """Machines have different clocks, so times travel relative to the present."""
        return Traffic([(time + seconds, model, demand) for time, model, demand in self.sends], dict(self.stated))


@dataclass(frozen=True, kw_only=True)
class Grant:
    nanos: int | None
    earlier: Traffic
    seconds_left: float | None
    orders: Orders


@dataclass(kw_only=True)
class _Holder:
    seat: int
    model: int
    """The row of the store that is charged with the unspent part of the grant."""
    unspent: int
    progress: Progress | None = None


class Grants:
    """Tasks call the methods that take a `caller`. That names one attempt at one task."""

    def __init__(
        self, store: Store, budget: Budget, events: EventStream, memory: float, ends_at: float | None, *, limited: bool
    ) -> None:
        """`memory` is the longest window of any limit, in seconds; `limited`, whether the user has set any."""
        self._orders = Orders()
        self.replies = self._retries = 0
        self._holders: dict[str, _Holder] = {}
        self._vacated = Signal()
        self._limited = limited
        self.unfunded = 0
        """The expected cost of the groups that have yet to ask for money in this round."""
        self._store, self._budget, self._events = store, budget, events
        self._memory, self._ends_at = memory, ends_at
        self._lost: set[str] = set()
        self._sends: defaultdict[int, deque[tuple[float, str, Demand]]] = defaultdict(deque)
        self._stated: dict[str, StatedLimits] = {}

    def stop(self, reason: str, *, cancel_batches: bool = False) -> None:
        self._orders = replace(self._orders, stop=self._orders.stop or reason)

    def abandon(self) -> None:
        self._orders = replace(self._orders, abandon=True)

    async def idle(self) -> None:
        with anyio.move_on_after(_SECONDS_TO_SETTLE):
            await self._vacated.until(lambda: not self._holders)

    def progress(self, planned: Planned, *, finished: bool = False) -> Progress:
        """Once the run has `finished`, what was not asked was not needed."""
        parts = [holder.progress for holder in self._holders.values() if holder.progress]
        done = sum(workload.reused.total() for workload in planned.workloads) + self.replies
        left = max(0, sum(workload.left.requests for workload in planned.workloads) - self.replies)
        left *= not finished
        rate = sum(part.per_second for part in parts)
        return Progress(
            stage="sending",
            done=done,
            total=done + left,
            in_flight=sum(part.in_flight for part in parts),
            retries=self._retries,
            usd=to_usd(self._budget.total.nanos - self._budget.reserved),
            priced=all(model.priced for model in planned.record.models),
            waiting=next((part.waiting for part in parts if part.waiting), None),
            per_second=rate,
            seconds_left=left / rate if rate else None,
        )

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
        for model, requests in changes.finished:
            self._store.mark_finished(model, requests)
        for model, change in changes.tallies.items():
            self._post(model, change)
            self._retries += change.retries
            if (holder := self._holders.get(caller)) and self._budget.cap is not None:
                self._set_unspent(holder, holder.unspent - change.nanos)
        await self._on_disk()
        if caller in self._lost:
            raise StoreError("This task was given to another worker.")

    async def grant(self, caller: str, seat: int, model: int, need: Load, take_all: bool) -> Grant:
        """A share of the money in proportion to `need`, charged before the task hears of it."""
        rerun = self._evict(seat)
        self.unfunded += need.expected if rerun else 0
        nanos = None
        if self._budget.cap is not None:
            left = 0 if self._orders.stop else max(0, int(self._budget.left))
            share = left * need.expected // max(1, need.expected, self.unfunded)
            nanos = left if take_all else min(share, int(need.worst * _ROOM_FOR_RETRIES))
        self.unfunded -= need.expected
        if not self._orders.stop:
            holder = self._holders[caller] = _Holder(seat=seat, model=model, unspent=0)
            self._set_unspent(holder, nanos or 0)
        await self._on_disk()
        now = anyio.current_time()
        sends = list(self._sends[seat]) if self._limited or self._stated else []
        earlier = Traffic(sends, self._stated).shifted(-now)
        return Grant(
            nanos=nanos, earlier=earlier, seconds_left=self._ends_at and self._ends_at - now, orders=self._orders
        )

    async def report(self, caller: str, traffic: Traffic, events: Sequence[Event]) -> Orders:
        self._stated |= traffic.stated
        if holder := self._holders.get(caller):
            sends, now = self._sends[holder.seat], anyio.current_time()
            sends.extend(traffic.shifted(now).sends)
            while sends and sends[0][0] < now - self._memory:
                sends.popleft()
        for event in events:
            if not isinstance(event, Progress):
                self._events.put(event)
            elif holder:
                holder.progress = event
        return self._orders

    async def settle(self, caller: str) -> None:
        if holder := self._holders.pop(caller, None):
            self._set_unspent(holder, 0)
            self._vacated.notify()

    def _evict(self, seat: int) -> bool:
        """A seat that is still held was a lost worker's. Its grant stays charged."""
        lost = [caller for caller, holder in self._holders.items() if holder.seat == seat]
        for caller in lost:
            self._lost.add(caller)
            self._budget.add_reserved(-max(0, self._holders.pop(caller).unspent))
            # It may have gone on sending after its last report, so its last second counts again, as of now.
            sends, now = self._sends[seat], anyio.current_time()
            sends.extend([(now, model, demand) for time, model, demand in sends if time > sends[-1][0] - 1])
        return bool(lost)

    def _set_unspent(self, holder: _Holder, nanos: int) -> None:
        change, holder.unspent = max(0, nanos) - max(0, holder.unspent), nanos
        if change:
            self._budget.add_reserved(change)
            self._post(holder.model, Tally(nanos=change, unconfirmed_nanos=change))
            self._budget.settled.notify()

    def _post(self, model: int, change: Tally) -> None:
        self._budget.add(change)
        self._store.add_to_tally(model, change)

    async def _on_disk(self) -> None:
        if not await self._store.committed():
            raise StoreError(str(self._store.failure))
