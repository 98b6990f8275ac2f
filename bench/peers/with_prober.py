"""A whole audit: plan, limits, budget, send, durable store, score and report."""

import asyncio
from pathlib import Path

from harness import measure
from workload import audit

from prober import Prober

_LIMITS = "[compatible]\nrequests_per_minute = 100_000_000\ntokens_per_minute = 1_000_000_000_000\n"


def write_limits(job):
    file = Path("limits.toml")
    file.write_text(_LIMITS)
    return file


def run(job, limits):
    work = audit(job.tables, job.base_url, concurrency=job.in_flight, limits=limits, out="run")
    return asyncio.run(Prober(environ={}).run(work))


def count_replies(job, result):
    assert (result.status, result.spend.requests) == ("complete", job.requests), (result.status, result.spend)
    assert Path("run/report.html").is_file()
    return sum(finding.outcomes.get("answered", 0) for finding in result.findings)


if __name__ == "__main__":
    measure(run, count_replies, prepare=write_limits)
