"""How the command scales: with requests in flight, with the size of a sweep, on a second run, and at start-up."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from common import idle_server, spread, write_tables

QUERIES = 400


@dataclass
class Cost:
    seconds: float
    cpu: float
    megabytes: float


def cost_of(*arguments):
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, arguments
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def sweep(tables, url, out, in_flight=1000):
    flags = f"--probe row-completion --queries {QUERIES} --concurrency {in_flight} --price 0.1,0.5 --budget 100000"
    cost = cost_of(
        "-m",
        "prober",
        "run",
        tables,
        "--model",
        "compatible/bench",
        "--base-url",
        f"{url}/v1",
        "--out",
        out,
        *flags.split(),
    )
    assert json.loads((out / "results.json").read_text())["spend"]["requests"] == QUERIES * len(list(tables.iterdir()))
    return cost


def start_up(scratch, url, options):
    for name, arguments in (("prober --help", ("-m", "prober", "--help")), ("import prober", ("-c", "import prober"))):
        ratios = [cost_of(*arguments).seconds / cost_of("-c", "import pandas").seconds for _ in range(5)]
        print(f"{name}: {spread(ratios)} of the time of import pandas")


def in_flight(scratch, url, options):
    tables = write_tables(scratch / "few", 75)
    few, many = (
        sweep(tables, url, scratch / f"flight-{count}", count).cpu / (75 * QUERIES) * 1e6 for count in (500, 5000)
    )
    print(f"CPU per request: {few:.0f} us at 500 in flight, {many:.0f} us at 5,000, ratio {many / few:.2f}")


def large_sweep(scratch, url, options):
    count, out = options.tables, scratch / "large-run"
    small = sweep(write_tables(scratch / "small", count // 10), url, scratch / "small-run")
    large = sweep(tables := write_tables(scratch / "large", count), url, out)
    print(
        f"{count * QUERIES:,} queries: {large.seconds:.0f} s, {large.seconds / small.seconds:.1f} times a tenth of them"
    )
    print(f"peak memory {large.megabytes:.0f} MB, {large.megabytes / small.megabytes:.2f} times a tenth's")
    print(f"store: {(out / 'run.sqlite').stat().st_size / (count * QUERIES):,.0f} bytes a query")
    again = sweep(tables, url, out)
    print(f"running it again: {again.seconds:.0f} s, {again.seconds / large.seconds:.2f} of the first run")


PARTS = {"start-up": start_up, "in-flight": in_flight, "sweep": large_sweep}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=PARTS, action="append", help="all by default")
    parser.add_argument("--tables", type=int, default=2500, help=f"the large sweep, at {QUERIES} queries a table")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch, idle_server() as url:
        for part in options.part or PARTS:
            PARTS[part](Path(scratch), url, options)


if __name__ == "__main__":
    main()
