"""How long a host application's event loop is held up, with 1,000 requests in flight and a 100 MB table being planned.

It then cancels both audits, and looks for any task, thread or socket left behind.
"""

import argparse
import asyncio
import gc
import tempfile
import threading
import time
from pathlib import Path

from common import idle_server, write_tables

from prober import Audit, Prober, Progress
from prober.cli.process import collect_garbage_seldom

TICK = 0.005
ROWS_IN_100_MB = 1_900_000


async def heartbeat(delays):
    while True:
        start = time.perf_counter()
        await asyncio.sleep(TICK)
        delays.append(time.perf_counter() - start - TICK)


def belongings():
    """anyio's idle threads are left out. loky keeps two files, the pipes to its resource trackers."""
    threads = sum("AnyIO" not in thread.name for thread in threading.enumerate())
    return {"tasks": len(asyncio.all_tasks()), "threads": threads, "files": len(list(Path("/dev/fd").iterdir()))}


async def follow(shared, audit, sending, peaks):
    async with shared.stream(audit) as events:
        async for event in events:
            if isinstance(event, Progress) and event.stage == "sending":
                peaks.append(event.in_flight)
                sending.set()


async def host(url, small, large, scratch):
    common = {"models": "compatible/bench", "base_url": f"{url}/v1", "price": (1, 5), "budget": 1000}
    many = Audit(tables=small, probes="row-completion", queries=900, concurrency=1000, out=scratch / "a", **common)
    one = Audit(tables=large, out=scratch / "b", **common)
    shared, before, delays, peaks = Prober(environ={}), belongings(), [], []
    beat = asyncio.create_task(heartbeat(delays))
    first_sending, second_sending = asyncio.Event(), asyncio.Event()
    async with shared:
        tasks = [asyncio.create_task(follow(shared, many, first_sending, peaks))]
        await first_sending.wait()
        tasks.append(asyncio.create_task(follow(shared, one, second_sending, [])))
        await second_sending.wait()
        assert not tasks[0].done(), "the first audit ended before the large table was planned"
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    await asyncio.sleep(0.1)  # Sockets close on the loop's next turns.
    beat.cancel()
    await asyncio.wait([beat])
    delays.sort()
    print(f"{max(peaks):,} requests in flight at the peak, over {len(delays):,} ticks")
    print(
        f"longest hold-up {delays[-1] * 1000:.0f} ms; 99th percentile {delays[len(delays) * 99 // 100] * 1000:.0f} ms"
    )
    print("left behind:", {name: count - before[name] for name, count in belongings().items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune-gc", action="store_true", help="have the host collect garbage as the command does")
    if parser.parse_args().tune_gc:
        collect_garbage_seldom()
    pauses = []
    gc.callbacks.append(lambda phase, info: pauses.append(time.perf_counter()))
    with tempfile.TemporaryDirectory() as name, idle_server() as url:
        scratch = Path(name)
        small, large = write_tables(scratch / "small", 40), write_tables(scratch / "large", 1, rows=ROWS_IN_100_MB)
        print(f"the large table has {next(large.iterdir()).stat().st_size / 1e6:.0f} MB")
        asyncio.run(host(url, small, large, scratch))
    longest = max((end - start for start, end in zip(pauses[::2], pauses[1::2], strict=False)), default=0)
    print(f"longest pause of the garbage collector {longest * 1000:.0f} ms")


if __name__ == "__main__":
    main()
