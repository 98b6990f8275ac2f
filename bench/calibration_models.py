"""How often real models are accused on real tables that nobody trained them on.

python bench/calibration_models.py [--tables 100] [--rows 600] [--seed 12] [--model NAME ...] [--every-probe]

The probes of recital take ten times as long as `last-digits`. So without --every-probe, the whole default audit is run
only where `last-digits` has evidence, and the combined rate leaves out what the others would accuse by themselves.
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from calibration_tables import ROWS_KEPT, sample_tables, save_table
from sensitivity import opened
from sensitivity_training import BASE

import prober

MODELS = (BASE, "HuggingFaceTB/SmolLM2-135M")
"""The first splits numbers into tokens of up to three digits, and the second into single digits."""
MOST_BY_DIGITS, MOST_COMBINED = 0.03, 0.01


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tables", type=int, default=100)
    parser.add_argument("--rows", type=int, default=ROWS_KEPT)
    parser.add_argument("--seed", type=int, default=12, help="the probe was tuned on seed 0")
    parser.add_argument("--model", action="append")
    parser.add_argument("--every-probe", action="store_true")
    options, missed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as folder:
        tables = (
            replace(each, lines=each.lines[: options.rows]) for each in sample_tables(options.tables, options.seed)
        )
        files = [save_table(each, Path(folder)) for each in tables]
        for model in map(opened, options.model or MODELS):
            digits = prober.run_sync(prober.Audit(tables=files, models=[model], probes="last-digits")).findings
            accused = [each.subject for each in digits if each.verdict == "evidence"]
            testable = sum(each.verdict != "not-testable" for each in digits)
            print(f"{model.name}: last-digits tests {testable} of {len(files)} and accuses {accused}", flush=True)
            again = [each for each in files if options.every_probe or each.name in accused]
            verdicts = prober.run_sync(prober.Audit(tables=again, models=[model])).verdicts if again else ()
            combined = [each.subject for each in verdicts if each.verdict == "evidence"]
            print(f"  Of the {len(again)} audited in full, the combined verdict accuses {combined}", flush=True)
            missed |= len(accused) > MOST_BY_DIGITS * len(files) or len(combined) > MOST_COMBINED * len(files)
    return missed


if __name__ == "__main__":
    sys.exit(main())
