"""Spreads a budget or a deadline that may not cover the plan over all subjects and models.

Each round asks the same share of every subject, in its fixed random order. So wherever the run is cut off, every
subject has a fair sample, rather than some having all and the rest none.
"""

import asyncio
import math
from collections import deque
from collections.abc import Sequence

from prober.audit.feeder import Feeder
from prober.audit.workload import Load, Workload
from prober.engine.batch_sender import BatchSender
from prober.engine.budget import Budget
from prober.engine.sender import Sender

_GROWTH = 4
_SECONDS_BETWEEN_SHARINGS = 0.2


class Ration:
    """One model's queries, handed out in rounds."""

    def __init__(self, workload: Workload, feeder: Feeder, sender: Sender | BatchSender, ends_at: float | None) -> None:
        self._waiting = deque(sorted(workload.by_place.items()))
        self._feeder = feeder
        self._sender = sender
        self._ends_at = ends_at
        self._clock = asyncio.get_running_loop().time
        self._started_at = self._clock()
        self._whole = workload.left
        self._fed = Load()
        self._stalled = False

    @property
    def going(self) -> bool:
        return bool(self._waiting) and not self._sender.stopped

    async def spend(self, everyone: Sequence["Ration"], budget: Budget) -> None:
        """Send rounds within this model's share, until no model's share pays for another."""
        while self.going:
            if places := self._affordable(self._allowance(everyone, budget)):
                self._stalled = False
                await self._send_round(places)
            elif not self._stalled:
                await self._sender.queue.join()
                self._stalled = True
            elif all(ration._stalled for ration in everyone if ration.going):
                return
            else:
                await asyncio.sleep(_SECONDS_BETWEEN_SHARINGS)

    def _allowance(self, everyone: Sequence["Ration"], budget: Budget) -> float:
        """What is left of this model's share, when the money is split by expected cost among those still going."""
        going = [ration for ration in everyone if ration.going]
        if not (own_need := self._need()):
            return math.inf
        pool = max(0, budget.left) + sum(ration._sender.account.spent for ration in going)
        return pool * own_need / sum(ration._need() for ration in going) - self._sender.account.spent

    def _need(self) -> float:
        """What this model should cost in all, leaving out what it is too slow to ask before the deadline."""
        left: float = self._whole.expected - self._fed.expected
        now = self._clock()
        if self._ends_at and now - self._started_at > (self._ends_at - self._started_at) / 10:
            left *= min(1.0, self._requests_in_time() / (self._whole.requests - self._fed.requests))
        return self._sender.account.spent + left * self._actual_per_expected()

    def _requests_in_time(self) -> float:
        now = self._clock()
        if self._ends_at is None or now <= self._started_at or isinstance(self._sender, BatchSender):
            return math.inf
        return self._feeder.ended / (now - self._started_at) * max(0.0, self._ends_at - now)

    async def spend_the_rest(self) -> None:
        """The smallest rounds, until the budget itself stops the sender."""
        while self.going:
            await self._send_round(1)

    async def _send_round(self, count: int) -> None:
        taken = [self._waiting.popleft() for _ in range(count)]
        for _, load in taken:
            self._fed.add(load)
        await self._feeder.feed_part(range(taken[0][0], taken[-1][0] + 1))
        await self._sender.round_sent()

    def _actual_per_expected(self) -> float:
        spent = self._sender.account.spent
        return spent / self._fed.expected if spent > 0 and self._fed.expected else 1.0

    def _affordable(self, nanos: float) -> int:
        """How many places the next round takes: all that is sure to fit, or what should use half the money."""
        scale, overrun, most_requests = self._actual_per_expected(), self._sender.account.overrun, self._most_requests()
        count, total = 0, Load()
        for _, load in self._waiting:
            total.add(load)
            sure = total.worst * overrun <= nanos
            likely = total.expected * scale * (2 if count else 1) <= nanos and isinstance(self._sender, Sender)
            if not (sure or likely) or (count and total.requests > most_requests):
                break
            count += 1
        return count

    def _most_requests(self) -> float:
        """Rounds start small, and each takes half the time left at most. A batch takes as long whatever its size."""
        if isinstance(self._sender, BatchSender):
            return math.inf
        return min(self._fed.requests * _GROWTH, self._requests_in_time() / 2)


async def share_out(rations: Sequence[Ration], budget: Budget) -> None:
    async with asyncio.TaskGroup() as tasks:
        for ration in rations:
            tasks.create_task(ration.spend(rations, budget))
    async with asyncio.TaskGroup() as tasks:
        for ration in rations:
            tasks.create_task(ration.spend_the_rest())
