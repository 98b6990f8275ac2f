import asyncio

from prober.engine.budget import Account, Budget
from prober.store.store import open_store


class Flat(Account):
    def worst_case(self, request, tier=None):
        return 60


async def test_an_attempt_waits_for_another_runs_refund_but_not_for_a_run_that_has_ended():
    overall = Budget(100, {})
    async with open_store(None) as store:
        first, second = (Flat(Budget(None, {}, overall), store, 1, None) for _ in range(2))
        held = await first.reserve(None, retry=False)
        waiting = asyncio.create_task(second.reserve(None, retry=False))
        await asyncio.sleep(0)
        assert not waiting.done()
        first.fail(held, maybe_billed=False)
        assert await waiting == 60

        waiting = asyncio.create_task(first.reserve(None, retry=False))
        await asyncio.sleep(0)
        second.budget.close()
        assert await waiting is None
    assert (overall.left, overall.reserved) == (40, 0)


async def test_a_run_that_its_own_cap_stops_does_not_wait_for_others():
    overall = Budget(1000, {})
    async with open_store(None) as store:
        assert await Flat(Budget(None, {}, overall), store, 1, None).reserve(None, retry=False) == 60
        assert await Flat(Budget(50, {}, overall), store, 1, None).reserve(None, retry=False) is None
