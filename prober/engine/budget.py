"""The dollar cap. Each attempt's worst case is charged before it is sent, and refunded as far as its reply allows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import product

from prober.engine.prices import BATCH, Price, to_nanos
from prober.engine.tokens import fewest_tokens, most_input_tokens
from prober.store.schema import Tally
from prober.store.store import Store, pack, unpack
from prober.tasks import Signal
from prober_providers.backend import Receipt
from prober_providers.exchange import Request, Usage, utf8_length

_LEAST_IN_DOUBT = 0.05
"""The share of the cap that may be in flight even where the budget has no slack."""


class Budget:
    """All that a run folder has spent or reserved, against its cap in nanos.

    A `parent` is a cap that several folders share. It already counts `tallies`, and an attempt must fit both.
    """

    def __init__(self, cap: int | None, tallies: Mapping[int, Tally], parent: "Budget | None" = None) -> None:
        self._parent = parent
        caps = (cap, parent.cap if parent else None)
        self.cap: int | None = min((each for each in caps if each is not None), default=None)
        self.total = Tally()
        for tally in tallies.values():
            self.total.add(tally)
        self.reserved = 0
        """Nanos held for attempts that have yet to settle."""
        self.accounts: list[Account] = []
        self.settled: Signal = parent.settled if parent else Signal()

    @property
    def left(self) -> float:
        return min(self._own_left, self._parent.left) if self._parent else self._own_left

    @property
    def _own_left(self) -> float:
        return math.inf if self.cap is None else self.cap - self.total.nanos

    def may_risk(self, nanos: int) -> bool:
        """Whether one more attempt may be in flight. One gateway error can leave them all charged for nothing.

        So together they may hold half the slack.
        """
        if self.cap is None or (at_risk := self.reserved + nanos) <= _LEAST_IN_DOUBT * self.cap:
            return True
        return 2 * at_risk <= self.slack

    @property
    def slack(self) -> float:
        """What the cap leaves beyond the expected cost of the work to come."""
        return self.left + self.reserved - sum(account.still_needed for account in self.accounts)

    def bears(self, nanos: int) -> float:
        """How many more charges of this size could come to nothing, without cutting the work short by much."""
        return max(self.slack, _LEAST_IN_DOUBT * self.cap) / nanos if self.cap and nanos else math.inf

    def may_yet_fit(self, nanos: int) -> bool:
        """Whether each cap that `nanos` would pass has attempts in flight, which may give money back."""
        here = bool(self.reserved) or nanos <= max(0, self._own_left)
        return here and (self._parent is None or self._parent.may_yet_fit(nanos))

    def add(self, change: Tally) -> None:
        self.total.add(change)
        if self._parent:
            self._parent.add(change)

    def add_reserved(self, nanos: int) -> None:
        self.reserved += nanos
        if self._parent:
            self._parent.add_reserved(nanos)

    def close(self) -> None:
        """What the run left unsettled stays charged, and other runs stop waiting for it."""
        self.add_reserved(-self.reserved)
        self.settled.notify()


def ignores_cap(request: Request, receipt: Receipt) -> bool:
    """Whether the reply is longer than its output cap could allow, with any tokenizer."""
    text = receipt.reply.reasoning + receipt.reply.text
    return len(text) > request.max_tokens and fewest_tokens(text) > request.max_tokens


class Account:
    """One model's spending in one run."""

    def __init__(self, budget: Budget, store: Store, model_id: int, price: Price | None) -> None:
        self.budget = budget
        self.price = price
        self.model_id = model_id
        self.spent = 0
        """Nanos charged by this run, reservations included."""
        self.overrun = 1.0
        """The most by which a bill has passed its reservation, which later ones then allow for."""
        self._held = 0
        self._under_reserved = False
        """Set by an overrun until the attempts in flight, which may cost as much, have settled."""
        self._store = store
        self._overrun_document = f"overrun/{model_id}"
        self._served_as: set[str | None] = {None}
        self._queries = self._expected = self._replies = 0
        self.billed = 0
        """Nanos charged for this run's replies."""
        budget.accounts.append(self)

    def expect(self, queries: int, nanos: int) -> None:
        """Add to the work to come and to its estimate, or with negative numbers take from them."""
        self._queries += queries
        self._expected += nanos

    @property
    def still_needed(self) -> float:
        """By the estimate, until bills say better."""
        if not self._replies:
            return self._expected
        return max(0, self._queries - self._replies) * self.billed / self._replies

    @property
    def is_capped(self) -> bool:
        return self.budget.cap is not None and self.price is not None and not self.price.free

    @property
    def needs_usage(self) -> bool:
        """Whether only the server's counts can show that its bill keeps within a cap."""
        return self.is_capped and not (self.price and self.price.per_request)

    async def recall_overrun(self) -> None:
        (body,) = await self._store.documents(self._overrun_document)
        self.overrun = unpack(body) if body else 1.0

    def worst_case(self, request: Request, tier: str | None = None) -> int:
        return math.ceil(self._bound(request, tier) * self.overrun)

    def _bound(self, request: Request, tier: str | None) -> int:
        """The provider picks the service tier of each request, so the dearest is assumed."""
        if self.price is None:
            return 0
        tokens = most_input_tokens(request)
        ways = product([tier] if tier == BATCH else self.price.tiers, self._served_as)
        return max(self.price.most(tokens, request.max_tokens, *way) for way in ways)

    async def reserve(self, request: Request, *, retry: bool) -> int | None:
        """Charge the worst case, waiting for others to settle if need be. None if it can never fit."""
        while (nanos := self.worst_case(request)) > max(0, self.budget.left) or self._must_wait(nanos):
            if not self.budget.may_yet_fit(nanos):
                return None
            await self.budget.settled.wait()
        self.hold(nanos, retry=retry)
        return nanos

    def _must_wait(self, nanos: int) -> bool:
        return self._under_reserved or (self._held > 0 and not self.budget.may_risk(nanos))

    def hold(self, nanos: int, *, retry: bool = False) -> None:
        self.resume(nanos)
        self._post(Tally(nanos=nanos, unconfirmed_nanos=nanos, requests=1, retries=retry))

    def resume(self, held: int) -> None:
        """Take over a reservation that an earlier run charged."""
        self.budget.add_reserved(held)
        self._held += held

    def leave(self, held: int) -> None:
        """Leave a reservation charged, for a later run to settle."""
        self._close(held, Tally())

    def cancel(self, held: int, *, retry: bool = False) -> None:
        """The attempt was never sent."""
        self._close(held, Tally(nanos=-held, unconfirmed_nanos=-held, requests=-1, retries=-retry))

    def fail(self, held: int, *, maybe_billed: bool) -> None:
        """The attempt brought no reply. If it may have been billed all the same, it stays charged."""
        refund = 0 if maybe_billed else held
        self._close(held, Tally(nanos=-refund, unconfirmed_nanos=-refund))

    def can_price(self, receipt: Receipt) -> bool:
        return receipt.usd is not None or (self.price is not None and self.price.knows(receipt.tier))

    def settle(self, held: int, request: Request | None, receipt: Receipt) -> None:
        """Replace the reservation with the bill. A reply with no usage or no known price is charged its worst case."""
        usage, served_as = receipt.reply.usage, receipt.reply.model
        self._replies += 1
        if self.price and self.price.per_request:
            self.billed += held
            return self._close(held, Tally(unconfirmed_nanos=-held))
        if usage is None and request and ignores_cap(request, receipt):
            written = utf8_length(receipt.reply.text) + utf8_length(receipt.reply.reasoning)
            usage = Usage(input_tokens=most_input_tokens(request), output_tokens=written)
        if usage is None or (held and not self.can_price(receipt)):
            self.billed += held
            return self.fail(held, maybe_billed=True)
        cost = saved = 0
        if self.price is not None:
            terms = (receipt.tier, served_as, receipt.reply.region)
            cost = self.price.cost(usage, *terms)
            if cost > held and receipt.tier != BATCH:
                self.price.tiers.add(receipt.tier)
            if usage.cache_read_tokens or usage.cache_write_tokens:
                saved = self.price.cost(replace(usage, cache_read_tokens=0, cache_write_tokens=0), *terms) - cost
        if receipt.usd is not None and not (self.price and self.price.given_by_user):
            cost = to_nanos(receipt.usd)
        if cost > held and request and (bound := self._bound(request, receipt.tier)):
            self.overrun = max(self.overrun, cost / bound)
            self._under_reserved = self.budget.cap is not None
            self._store.keep_document(self._overrun_document, pack(self.overrun))
        self._served_as.add(served_as)
        self.billed += cost
        if receipt.reply.usage is None:
            return self._close(held, Tally(nanos=cost - held, unconfirmed_nanos=cost - held))
        tokens = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        return self._close(held, Tally(nanos=cost - held, unconfirmed_nanos=-held, cache_nanos=saved, **tokens))

    def _close(self, held: int, change: Tally) -> None:
        self.budget.add_reserved(-held)
        self._held -= held
        self._under_reserved &= self._held > 0
        self._post(change)
        self.budget.settled.notify()

    def _post(self, change: Tally) -> None:
        self.spent += change.nanos
        self.budget.add(change)
        self._store.add_to_tally(self.model_id, change)
