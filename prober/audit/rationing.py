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


class Ration:
    """One model's queries, handed out in rounds."""

    def __init__(self, workload: Workload, feeder: Feeder, sender: Sender | BatchSender, ends_at: float | None) -> None:
        self._waiting = deque(sorted(workload.by_place.items()))
        self._feeder = feeder
        self._sender = sender
        self._ends_at = ends_at
        self._clock = asyncio.get_running_loop().time
        self._started_at = self._clock()
        self._fed = Load()

    @property
    def going(self) -> bool:
        return bool(self._waiting) and not self._sender.stopped

    @property
    def expected_cost(self) -> float:
        return sum(load.expected for _, load in self._waiting) * self._actual_per_expected()

    async def spend(self, allowance: float) -> bool:
        """Send rounds until `allowance` nanos are spent. False if it pays for none."""
        account, fed_before = self._sender.account, self._fed.requests
        limit, settled = account.spent + allowance, True
        while self.going:
            if places := self._affordable(limit - account.spent):
                await self._send_round(places)
                settled = False
            elif settled:
                break
            else:
                await self._sender.queue.join()
                settled = True
        return self._fed.requests > fed_before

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
        now, fed = self._clock(), self._fed.requests
        if self._ends_at is None or now <= self._started_at:
            return fed * _GROWTH
        return min(fed * _GROWTH, self._feeder.ended / (now - self._started_at) * (self._ends_at - now) / 2)


async def share_out(rations: Sequence[Ration], budget: Budget) -> None:
    """Split the money between the models by expected cost, and then again whatever they leave."""
    progress = True
    while progress and (going := [ration for ration in rations if ration.going]):
        costs, left = [ration.expected_cost for ration in going], max(0, budget.left)
        async with asyncio.TaskGroup() as tasks:
            rounds = [
                tasks.create_task(ration.spend(left * cost / sum(costs) if cost else math.inf))
                for ration, cost in zip(going, costs, strict=True)
            ]
        progress = any(task.result() for task in rounds)
    async with asyncio.TaskGroup() as tasks:
        for ration in rations:
            tasks.create_task(ration.spend_the_rest())
