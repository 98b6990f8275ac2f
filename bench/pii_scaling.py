"""Peak memory and time of `prober scan` and `prober redact`, on one long line and on one ten times longer."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MEGABYTES = 3
WORDS = ["the", "meeting", "was", "moved", "to", "Tuesday,", "and", "nobody", "objected.", "Please", "confirm", "it"]


def write_corpus(path, megabytes):
    """Prose with a year in every sentence, and an address and a phone number in one of fifty."""
    rng = random.Random(0)
    lines = [f"{' '.join(rng.choices(WORDS, k=30))} in {rng.randrange(1990, 2030)}." for _ in range(1000)]
    for number in range(0, len(lines), 50):
        lines[number] += f" Ask user{number}@corp.org on +44 20 7219 {number:04}."
    block = " ".join([*lines, ""])
    with path.open("w") as file:
        file.writelines(block for _ in range(round(megabytes * 1e6 / len(block))))


def measure(command, path):
    """Seconds on the clock, seconds of CPU and peak megabytes, with start-up."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "prober", command, path], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"prober {command} failed")
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak


def main():
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.txt"), Path(folder, "large.txt")
        print(f"{MEGABYTES} MB -> {10 * MEGABYTES} MB")
        write_corpus(small, MEGABYTES)
        write_corpus(large, 10 * MEGABYTES)
        for command in ("scan", "redact"):
            figures = zip(("s", "s of CPU", "MB"), measure(command, small), measure(command, large), strict=True)
            print(f"{command:7}", *(f"{a:.1f} -> {b:.1f} {unit} (x{b / a:.2f}) " for unit, a, b in figures))


if __name__ == "__main__":
    main()
