"""The time to plan row completion for 1,000 rows of 10 mixed columns, in calls of `pandas.read_csv` on that file."""

import tempfile
import time
from pathlib import Path

import pandas as pd
from common import spread, write_tables

from prober.audit.plans import encode_plans
from prober.audit.subjects import read_one_table
from prober.probes.base import plan_probe
from prober.probes.registry import PROBES


def plan(path):
    """Read, mask, gate, write the prompts and encode them for the store."""
    table, brief = read_one_table(path, {})
    probe = PROBES["row-completion"]
    encode_plans([(probe, plan_probe(probe, table, brief))], table.columns, table.notes, {})


def seconds(function, path):
    start = time.perf_counter()
    function(path)
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as scratch:
        first, *paths = sorted(write_tables(Path(scratch), 22).iterdir())
        plan(first)
        ratios = [seconds(plan, path) / min(seconds(pd.read_csv, path) for _ in range(5)) for path in paths]
    print(f"planning takes {spread(ratios, 0)} read_csv calls")


if __name__ == "__main__":
    main()
