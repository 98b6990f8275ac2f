"""A whole audit's request rate beside other clients', all posting the same bodies to one loopback server."""

import argparse
import asyncio
import gc
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import httpx
from calibration_tables import sample_tables, save_table
from common import idle_server, spread, write_tables
from peers.environments import PEERS, PROBER, SWEEP, interpreter
from peers.harness import Job
from peers.workload import QUERIES, audit
from server import LATENCY, REPLY

from prober import Prober
from prober.cli.process import collect_garbage_seldom

IN_FLIGHT = 1000
CEILING = IN_FLIGHT / LATENCY
REAL_TABLES = 80
RECORDED_TABLES = 10
"""The peers go round the bodies of this many tables."""


async def record_bodies(tables, base_url):
    bodies = []

    def record(request):
        bodies.append(request.content)
        return httpx.Response(200, json={"choices": [{"message": {"content": REPLY}, "finish_reason": "stop"}]})

    await Prober(transport=httpx.MockTransport(record), environ={}).run(audit(tables, base_url))
    return bodies


@dataclass
class Bench:
    base_url: str
    scratch: Path
    tables: list[str]
    bodies_file: Path

    def job(self, client, requests):
        tables = self.tables[: max(1, round(requests / QUERIES))] if client is PROBER else []
        return Job(
            base_url=self.base_url,
            requests=len(tables) * QUERIES or max(1, round(requests)),
            in_flight=IN_FLIGHT,
            reply=REPLY,
            gc_threshold=gc.get_threshold(),
            bodies_file=str(self.bodies_file),
            tables=[str(self.scratch / "real")] if client is SWEEP else tables,
        )

    def rate(self, client, requests):
        """Runs the client in a fresh home folder, and with none of the caller's keys or proxies."""
        job = self.job(client, requests)
        with tempfile.TemporaryDirectory(dir=self.scratch) as home:
            Path(home, "job.json").write_text(json.dumps(asdict(job)))
            variables = {"HOME": home, "TMPDIR": home, "PATH": os.defpath, "PYTHONUTF8": "1", **client.variables}
            command = [interpreter(client), client.script]
            done = subprocess.run(command, cwd=home, env=variables, input="", capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{client.name} failed:\n{done.stderr[-3000:]}")
            replies, seconds = json.loads(Path(home, "measured.json").read_text())
        remark = done.stdout.strip() if client is SWEEP else ""
        print(f"  {client.name:12} {replies:7,} replies in {seconds:4.1f} s. {remark}", flush=True)
        return replies / seconds


def prepare(base_url, scratch, seconds):
    folder = write_tables(scratch / "tables", max(1, round(CEILING * seconds / QUERIES)))
    tables = sorted(map(str, folder.iterdir()))
    (scratch / "real").mkdir()
    for table in sample_tables(REAL_TABLES, 0):
        save_table(table, scratch / "real")
    bodies = asyncio.run(record_bodies(tables[:RECORDED_TABLES], base_url))
    bodies_file = scratch / "bodies.jsonl"
    bodies_file.write_bytes(b"\n".join(bodies))
    print(
        f"Bodies of {sum(map(len, bodies)) // len(bodies):,} bytes. {IN_FLIGHT:,} in flight at {LATENCY * 1000:.0f} ms "
        f"caps any client at {CEILING:,.0f} requests/s."
    )
    return Bench(base_url, scratch, tables, bodies_file)


def print_summary(rates):
    print(f"\n{'Median (range)':14} {'Requests/s':32} {'The fixed plan over it':24} The sweep over it")
    for name, theirs in rates.items():
        fixed, sweep = ([a / b for a, b in zip(rates[ours.name], theirs, strict=True)] for ours in (PROBER, SWEEP))
        print(f"{name:14} {spread(theirs, 1):32} {spread(fixed):24} {spread(sweep)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", action="append", choices=[peer.name for peer in PEERS], help="default: all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=8.5, help="about how long each client runs in a round")
    options = parser.parse_args()
    if options.rounds < 1 or options.seconds <= 0:
        parser.error("--rounds and --seconds must be above 0")
    clients = [PROBER, SWEEP, *(peer for peer in PEERS if not options.peer or peer.name in options.peer)]
    for client in clients:
        interpreter(client)
    collect_garbage_seldom()
    rates = {client.name: [] for client in clients}
    with tempfile.TemporaryDirectory() as scratch, idle_server() as url:
        bench = prepare(f"{url}/v1", Path(scratch), options.seconds)
        for turn in range(options.rounds):
            print(f"Round {turn + 1}")
            for client in clients:
                so_far = rates[client.name]
                so_far.append(bench.rate(client, options.seconds * (so_far[-1] if so_far else client.first_guess)))
    print_summary(rates)


if __name__ == "__main__":
    main()
