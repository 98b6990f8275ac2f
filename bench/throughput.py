"""A whole audit's request rate, as a ratio to a bare aiohttp loop that posts the same bodies."""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

import aiohttp
import httpx
from common import idle_server, spread, write_tables

import prober

IN_FLIGHT = 1000


def audit(tables, url, out):
    return prober.Audit(
        tables=tables,
        models=["compatible/bench"],
        base_url=f"{url}/v1",
        probes=["row-completion"],
        queries=400,
        concurrency=IN_FLIGHT,
        price=(0.1, 0.5),
        budget=1000,
        out=out,
    )


async def record_bodies(tables, url):
    bodies = []

    def record(request):
        bodies.append(request.content)
        return httpx.Response(200, json={"choices": [{"message": {"content": "1,2"}, "finish_reason": "stop"}]})

    await prober.Prober(transport=httpx.MockTransport(record), environ={}).run(audit(tables, url, None))
    return bodies


async def bare_loop(bodies, url):
    waiting = iter(bodies)
    headers = {"content-type": "application/json"}
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers) as session:

        async def work():
            for body in waiting:
                async with session.post(f"{url}/v1/chat/completions", data=body) as response:
                    await response.read()

        await asyncio.gather(*(work() for _ in range(IN_FLIGHT)))


async def whole_audit(tables, url, out, expected):
    result = await prober.Prober(environ={}).run(audit(tables, url, out))
    assert (result.status, result.spend.requests) == ("complete", expected), result


def seconds(work):
    start = time.perf_counter()
    asyncio.run(work)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=75)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, idle_server() as url:
        tables = write_tables(Path(scratch, "tables"), options.tables)
        bodies = asyncio.run(record_bodies(tables, url))
        print(f"{len(bodies):,} requests of {sum(map(len, bodies)) // len(bodies):,} bytes, {IN_FLIGHT:,} in flight")
        bare, ours = [], []
        for turn in range(options.rounds):
            bare.append(len(bodies) / seconds(bare_loop(bodies, url)))
            ours.append(len(bodies) / seconds(whole_audit(tables, url, Path(scratch, f"run-{turn}"), len(bodies))))
    print(f"bare aiohttp  {spread(bare, 0)} requests/s")
    print(f"Prober        {spread(ours, 0)} requests/s")
    print(f"ratio         {spread([a / b for a, b in zip(ours, bare, strict=True)])}")


if __name__ == "__main__":
    main()
