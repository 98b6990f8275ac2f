"""Submits 20 audits at once to `prober serve`, kills it half-way, restarts it, and reads the model server's own bill.

It runs twice: with a cap that lets the audits finish, and with one that they meet.
"""

import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
from common import write_tables

from prober import Reply
from prober.sandbox import Sandbox, SandboxSettings, running_in_thread

AUDITS, QUERIES, PER_MINUTE = 20, 30, 3000
LIMITED = SandboxSettings(
    latency=0.05, jitter=0.1, requests_per_minute=PER_MINUTE, window=5, rate_headers=False, price_in=1, price_out=5
)


@contextmanager
def service(sandbox, data, cap):
    """A client of a service that is killed on leaving."""
    limits = data.with_name("limits.toml")
    limits.write_text(f"[compatible]\nrequests_per_minute = {PER_MINUTE}\n")
    flags = f"serve --port 0 --model compatible/m --base-url {sandbox.url}/v1 --price 1,5 --budget {cap}"
    command = [sys.executable, "-m", "prober", *flags.split(), "--data", data, "--limits", limits]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield client
        finally:
            process.kill()


def submit(client, table):
    form = {"models": "compatible/m", "probes": "row-completion", "queries": QUERIES}
    client.post("/v1/audits", data=form, files={"tables": (table.name, table.read_bytes())}).raise_for_status()


def killed_service(tables, data, cap, half_way):
    with running_in_thread(Sandbox(lambda _: Reply(text="1,2,3\n"), LIMITED)) as sandbox:
        with service(sandbox, data, cap) as client, ThreadPoolExecutor(AUDITS) as pool:
            list(pool.map(lambda table: submit(client, table), tables))
            while not half_way(sandbox.stats):
                time.sleep(0.01)
        before = sandbox.stats.requests
        with service(sandbox, data, cap) as client:
            while True:
                audits = client.get("/v1/audits").json()["audits"]
                statuses = Counter(audit["status"] for audit in audits)
                if not statuses.keys() & {"queued", "running"}:
                    break
                time.sleep(0.5)
    stats, counted = sandbox.stats, sum(audit["usd"] for audit in audits)
    print(
        f"cap ${cap}: killed after {before} of {stats.requests} requests ({AUDITS * QUERIES} planned); "
        f"{dict(statuses)}; {stats.throttled} throttled; server's bill ${stats.usd:.4f}, Prober's ${counted:.4f}",
        flush=True,
    )
    assert not stats.throttled
    assert float(stats.usd) <= round(counted, 9) <= cap
    return statuses, float(stats.usd)


def main():
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tables = sorted(write_tables(scratch / "tables", AUDITS, rows=400).iterdir())
        statuses, bill = killed_service(
            tables, scratch / "ample", 5, lambda stats: stats.requests >= AUDITS * QUERIES / 2
        )
        assert statuses == {"complete": AUDITS}
        cap = round(bill / 2, 2)
        statuses, _ = killed_service(tables, scratch / "tight", cap, lambda stats: stats.usd >= cap / 2)
        assert statuses["incomplete"] and not statuses["failed"]


if __name__ == "__main__":
    main()
