"""`Engine`, the one door to the models, for audits, for a cluster's tasks and for the tabmemcheck layer."""

import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

import anyio

from prober.engine.batch import BatchSender
from prober.engine.budget import Account, Budget
from prober.engine.direct import DirectSender
from prober.engine.open_batches import LISTING
from prober.engine.prices import Price
from prober.engine.rate_limit import Limits, RateLimiters
from prober.engine.retries import Policy
from prober.engine.sender import Sender
from prober.engine.tokens import ReasoningAllowance
from prober.errors import UsageError
from prober.results import Notice
from prober.store.store import Store
from prober_providers.backend import Backend, Profile

_WAITING = "Waiting for the batches that an earlier run submitted."
_TIMED_BATCH = 16
"""For a local model under --timeout, whose replies wait for the rest of their batch."""


@dataclass(frozen=True, kw_only=True)
class OpenModel:
    backend: Backend
    allowance: ReasoningAllowance
    price: Price | None = None
    shared_limits: Limits = field(default_factory=Limits)
    own_limits: Limits = field(default_factory=Limits)
    notices: Sequence[Notice] = ()

    @property
    def profile(self) -> Profile:
        return self.backend.profile

    def limit(self, name: str) -> int | None:
        """The tighter of the provider's and the model's limit called `name`."""
        return min(filter(None, (getattr(self.shared_limits, name), getattr(self.own_limits, name))), default=None)


async def has_open_batches(store: Store, model_id: int) -> bool:
    return await store.documents(LISTING.format(model_id)) != [None]


class Engine:
    """Sends one run's queries, directly or by batch, within its budget and the rate limits. It stores every reply.

    `concurrency` is the most requests in flight per provider.
    """

    def __init__(
        self,
        store: Store,
        budget: Budget,
        limiters: RateLimiters,
        policy: Policy,
        *,
        batch: bool = False,
        concurrency: int | None = None,
        on_notice: Callable[[Notice], object] = lambda notice: None,
    ) -> None:
        self.budget = budget
        self.batch = batch
        self._store = store
        self._limiters = limiters
        self._policy = policy
        self._concurrency = concurrency
        self._on_notice = on_notice
        self._slots: dict[str, anyio.Semaphore] = {}
        self._senders: list[Sender] = []
        self._collectors: dict[Sender, BatchSender] = {}
        """For the batches that an earlier run left open, when this one sends none."""
        self._stopped: tuple[str, bool] | None = None

    async def sender(self, model: OpenModel, model_id: int, queries: int = 0, expected: int = 0) -> Sender:
        """`model_id` is the model's row in the store. `queries` are to come, which should cost `expected` nanos."""
        account = Account(self.budget, self._store, model_id, model.price)
        account.expect(queries, expected)
        await account.recall_overrun()
        parts = (model.backend, model.allowance, account, self._store, self._policy)
        if self.batch:
            return self._added(BatchSender(*parts))
        limiter = self._limiters.for_model(model.profile)
        limiter.configure(model.shared_limits, model.own_limits)
        is_timed = model.profile.fills_memory and self._policy.local_timeout < math.inf
        if concurrency := self._concurrency or _TIMED_BATCH * is_timed:
            self._slots.setdefault(model.profile.provider, anyio.Semaphore(concurrency, fast_acquire=True))
        slots, tell = self._slots.get(model.profile.provider), partial(self._tell, model.profile.name)
        sender = self._added(DirectSender(*parts, limiter, slots, tell))
        if await has_open_batches(self._store, model_id):
            self._added(self._collectors.setdefault(sender, BatchSender(*parts)))
        return sender

    def _tell(self, model: str, message: str) -> None:
        self._on_notice(Notice(model=model, message=message))

    def _added(self, sender: Sender) -> Sender:
        self._senders.append(sender)
        if self._stopped:
            sender.stop(self._stopped[0], cancel_batches=self._stopped[1])
        return sender

    @asynccontextmanager
    async def sending(self, sender: Sender, *, load: bool = False) -> AsyncIterator[None]:
        """Within this, `sender` can be asked. With `load`, its model's weights are in memory for just that long."""
        if collector := self._collectors.get(sender):
            # Their queries are paid for, so nothing may be sent to the model until they are in.
            self._tell(sender.backend.profile.name, _WAITING)
            async with collector.running():
                pass
            if collector.stopped and collector.has_open_batches:
                sender.stop(collector.stopped)
        if load := load and not sender.stopped:
            try:
                await sender.backend.start()
            except UsageError as error:
                sender.stop(str(error))
        async with sender.running():
            yield
        if load:
            await sender.backend.aclose()

    @asynccontextmanager
    async def collecting(self, model: OpenModel, model_id: int) -> AsyncIterator[None]:
        """Collect the open batches of a model that is asked nothing. Leaving waits for them."""
        account = Account(self.budget, self._store, model_id, model.price)
        collector = self._added(BatchSender(model.backend, model.allowance, account, self._store, self._policy))
        async with collector.running():
            yield
            if collector.in_flight:
                self._tell(model.profile.name, _WAITING)

    def stop(self, reason: str, *, cancel_batches: bool = False) -> None:
        """Send nothing more. Open batches are cancelled and collected, or else left running for the next run."""
        self._stopped = self._stopped or (reason, cancel_batches)
        for sender in self._senders:
            sender.stop(reason, cancel_batches=cancel_batches)

    def abandon(self) -> None:
        """After `stop`, give up on what is in flight. It stays charged."""
        for sender in self._senders:
            sender.abandon()

    async def idle(self) -> None:
        """Until nothing is in flight."""
        for sender in self._senders:
            await sender.idle()
