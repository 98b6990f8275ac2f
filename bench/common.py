"""Tables and servers for the benchmarks."""

import json
import random
import re
import statistics
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from prober.cli.process import allow_many_connections

HERE = Path(__file__).parent
_WORDS = ["kelp", "moss", "fern", "reed", "sedge", "heath", "gorse", "vetch"]


def mixed_row(rng):
    cells = (
        rng.randrange(10_000),
        f"{rng.uniform(0, 99):.2f}",
        f"{rng.random():.3f}",
        rng.choice(["north", "south", "east", "west"]),
        rng.randrange(18, 90),
        rng.choice(["yes", "no"]),
        f"20{rng.randrange(10, 25)}-{rng.randrange(1, 13):02}-{rng.randrange(1, 29):02}",
        f"{rng.uniform(0, 10):.1f}",
        rng.choice(_WORDS),
        rng.randrange(1000),
    )
    return ",".join(map(str, cells)) + "\n"


def write_tables(folder, count, rows=1000):
    """Seeded tables of 10 mixed columns."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        rng = random.Random(number)
        with (folder / f"table-{number:04}.csv").open("w") as file:
            file.write("code,weight,share,region,age,insured,day,score,plant,stock\n")
            file.writelines(mixed_row(rng) for _ in range(rows))
    return folder


@contextmanager
def _serving(*arguments):
    allow_many_connections()
    with subprocess.Popen(
        [sys.executable, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.kill()


def idle_server():
    """`server.py` in a process of its own. Gives its URL."""
    return _serving(HERE / "server.py")


def sandbox(*flags):
    """`prober sandbox` in a process of its own. Gives its URL."""
    return _serving("-m", "prober", "sandbox", "--port", "0", *map(str, flags))


def sandbox_stats(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/stats") as response:
        return json.load(response)


def spread(values, digits=2):
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"
