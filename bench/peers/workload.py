"""The audit that Prober runs, and whose requests the peers send."""

from prober import Audit

QUERIES = 400


def audit(tables, base_url, **settings):
    return Audit(
        tables=tables,
        models=["compatible/bench"],
        base_url=base_url,
        probes=["row-completion"],
        queries=QUERIES,
        price=(0.1, 0.5),
        budget=1000,
        **settings,
    )
