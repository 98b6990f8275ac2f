"""A sweep of real tables by three models, at the default settings. Then the same again, and `prober status`."""

import asyncio
import subprocess
import sys
import time

from harness import measure
from with_prober import write_limits

from prober import Audit, Prober

MODELS = [f"compatible/guesser-{number}" for number in range(3)]
AUDITS = []


def run(job, limits):
    settings = {"price": dict.fromkeys(MODELS, (0.1, 0.5)), "budget": 1000, "limits": limits, "out": "run"}
    AUDITS.append(Audit(tables=job.tables, models=MODELS, base_url=job.base_url, concurrency=job.in_flight, **settings))
    return asyncio.run(Prober(environ={}).run(AUDITS[0]))


def count_replies(job, result):
    assert not any(model.failed or model.not_run for model in result.models), result.notices
    return result.spend.requests


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


if __name__ == "__main__":
    first = measure(run, count_replies, prepare=write_limits, fixed=False)
    again = timed(lambda: asyncio.run(Prober(environ={}).run(AUDITS[0])))
    status = timed(
        lambda: subprocess.run([sys.executable, "-m", "prober", "status", "run"], capture_output=True, check=True)
    )
    print(f"Run again, it takes {again / first:.2f} of that time, and `status` {status / first:.2f}.")
