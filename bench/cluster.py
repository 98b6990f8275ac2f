"""A real scheduler and two worker processes: findings, limits, the cap, a killed worker, and CPU per query."""

import asyncio
import os
import signal
import tempfile
import time
from pathlib import Path

from common import idle_server, sandbox, sandbox_stats, write_tables
from distributed import Client

from prober import Audit, Prober
from prober.cluster.connection import local_cluster

PRICES = ("--price", "1,5")


def audit(tables, url, **settings):
    settings = {"queries": 30, "probes": ["row-completion"], "price": "1,5", "budget": 100} | settings
    return Audit(tables=tables, models=["compatible/m"], base_url=f"{url}/v1", **settings)


async def cpu_of_cluster(client):
    """Seconds so far, for the scheduler and for all workers."""
    return await client.run_on_scheduler(time.process_time), sum((await client.run(time.process_time)).values())


async def guarantees(tables, cluster, client):
    with sandbox(tables / "table-0000.csv", *PRICES) as url:
        alone = await Prober().run(audit(tables, url))
    with sandbox(tables / "table-0000.csv", *PRICES, "--rpm", 6000, "--window", 1) as url:
        (limits := tables.parent / "limits.toml").write_text("[compatible]\nrequests_per_minute = 6000")
        result, stats = await Prober().run(audit(tables, url, cluster=cluster, limits=limits)), sandbox_stats(url)
    print(f"Same {len(alone.findings)} findings as one process: {result.findings == alone.findings}")
    print(f"At 6,000 requests a minute: {stats['answered']} replies, {stats['throttled']} refused with 429")
    with sandbox(tables / "table-0000.csv", *PRICES) as url:
        await Prober().run(audit(tables, url, cluster=cluster, budget=(cap := alone.spend.usd / 2)))
        print(f"A cap of half the cost: the sandbox billed {sandbox_stats(url)['usd'] / cap:.1%} of it")
    with sandbox(tables / "table-0000.csv", *PRICES, "--latency", 0.1) as url:
        victim = min((await client.run(os.getpid)).values())
        run = asyncio.create_task(Prober().run(audit(tables, url, cluster=cluster, concurrency=8)))
        while sandbox_stats(url)["requests"] < 80 and not run.done():
            await asyncio.sleep(0.02)
        os.kill(victim, signal.SIGKILL)
        result, stats = await run, sandbox_stats(url)
    print(
        f"One worker killed: {result.status}, same findings: {result.findings == alone.findings}, "
        f"{stats['requests'] - alone.spend.requests} requests repeated, "
        f"${result.spend.usd:.3f} charged for a bill of ${stats['usd']:.3f}"
    )


async def cost(tables, cluster, client, url):
    before, own = await cpu_of_cluster(client), time.process_time()
    result = await Prober().run(
        audit(tables, url, cluster=cluster, queries=400, concurrency=2000, out=tables.parent / "run")
    )
    own, after = time.process_time() - own, await cpu_of_cluster(client)
    queries = result.spend.requests
    scheduler, workers = (late - early for early, late in zip(before, after, strict=True))
    for name, seconds in (("coordinator", own), ("scheduler", scheduler), ("workers", workers)):
        print(f"CPU per query over {queries:,} queries, {name}: {seconds / queries * 1e6:.0f} µs")
    print(f"One coordinator feeds {workers / own:.1f} busy workers, and one scheduler {workers / scheduler:.1f}")


async def main(folder):
    small, large = write_tables(folder / "small", 8, rows=200), write_tables(folder / "large", 40)
    async with (
        local_cluster(os.environ, workers=2) as cluster,
        Client(cluster, asynchronous=True, set_as_default=False) as client,
    ):
        with idle_server() as url:
            await Prober().run(audit(small, url, cluster=cluster, queries=5))  # Imports are not a cost per query.
            await cost(large, cluster, client, url)
        await guarantees(small, cluster, client)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
