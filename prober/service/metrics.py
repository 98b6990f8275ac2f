"""The service's figures, for Prometheus."""

from itertools import product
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
    gates = Gauge("prober_gates", "The gates of audits that have ended.", ["gate", "status"], registry=registry)
    # An alert on a rise needs the series to be there beforehand.
    for labels in product(("fail-on-evidence", "max-extraction-rate"), ("passed", "tripped", "undecided")):
        gates.labels(*labels)
    for gate, status, count in await service.clerk.run(service.ledger.gate_counts):
        gates.labels(gate, status).set(count)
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
