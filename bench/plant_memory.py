"""Peak memory and time of `prober plant` and `--verify`, on a corpus and on one ten times larger."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import mixed_row

RECORDS = 10_000
FORMATS = {"txt": lambda row: row.replace(",", " "), "jsonl": lambda row: json.dumps({"text": row}) + "\n", "csv": str}


def measure(*arguments):
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "prober", "plant", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("prober plant failed.")
    return usage.ru_maxrss / 1024, time.perf_counter() - start


def main():
    for suffix, record in FORMATS.items():
        runs = []
        for count in (RECORDS, 10 * RECORDS):
            with tempfile.TemporaryDirectory() as folder:
                corpus, out, manifest = (Path(folder, name) for name in (f"in.{suffix}", f"out.{suffix}", "m.json"))
                rng = random.Random(0)
                with corpus.open("w") as file:
                    file.writelines(record(mixed_row(rng)) for _ in range(count))
                planting = measure(corpus, "--out", out, "--manifest", manifest)
                runs.append((planting, measure("--verify", out, "--manifest", manifest)))
        for step, (small, quick), (large, slow) in zip(("plant", "verify"), *runs, strict=True):
            memory = f"{small:.1f} MiB, then {large:.1f} ({large / small:.2f}x)"
            print(f"{suffix:6}{step:7}{memory}; {quick:.1f} s, then {slow:.1f}")


if __name__ == "__main__":
    main()
