"""The service's figures, for Prometheus."""

from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from prober.engine.prices import to_usd
from prober.service.schemas import Status
from prober.service.service import Service


async def read_metrics(service: Service) -> bytes:
    registry = CollectorRegistry()
    counts = await service.clerk.run(service.ledger.counts)
    jobs, overall = service.runner.jobs.values(), service.overall
    counts["running"] = sum(job.running for job in jobs)
    counts["queued"] = len(jobs) - counts["running"]
    audits = Gauge("prober_audits", "Audits by status.", ["status"], registry=registry)
    for status in get_args(Status):
        audits.labels(status).set(counts.get(status, 0))
    # Gauges, since a reservation that is given back lowers the totals.
    for name, meaning, value in (
        ("spent_usd", "Dollars spent or reserved by all audits.", to_usd(overall.total.nanos)),
        ("reserved_usd", "Dollars held for requests in flight.", to_usd(overall.reserved)),
        ("cap_usd", "The overall cap.", float("inf") if overall.cap is None else to_usd(overall.cap)),
        ("requests", "Requests sent or about to be, retries included.", overall.total.requests),
        ("retries", "Requests that repeated a query.", overall.total.retries),
        ("requests_in_flight", "Requests under way.", sum(job.progress.in_flight for job in jobs if job.progress)),
    ):
        Gauge(f"prober_{name}", meaning, registry=registry).set(value)
    return generate_latest(registry)
