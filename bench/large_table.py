"""The peak memory of auditing a 1 GB table, and how far through the file its targets reach."""

import asyncio
import random
import resource
import tempfile
import time
from pathlib import Path

from common import mixed_row

import prober

GIGABYTE = 10**9


class Listener:
    name, mode = "listener", "base"

    def __init__(self):
        self.rows = []

    async def generate(self, request):
        if (last := request.prompt.splitlines()[-1].partition(",")[0]).isdigit():
            self.rows.append(int(last))
        return prober.Reply(text="1,2\n")


def write_table(path):
    rng, rows = random.Random(0), 0
    stock = [mixed_row(rng) for _ in range(100_003)]
    with path.open("w") as file:
        file.write("row,code,weight,share,region,age,insured,day,score,plant,stock\n")
        while file.tell() < GIGABYTE:
            file.writelines(f"{rows + at},{line}" for at, line in enumerate(rng.sample(stock, 50_000)))
            rows += 50_000
    return rows


def main():
    with tempfile.TemporaryDirectory() as scratch:
        path, model = Path(scratch, "large.csv"), Listener()
        rows, start = write_table(path), time.perf_counter()
        result = asyncio.run(prober.Prober().run(prober.Audit(tables=path, models=model)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{rows:,} rows, {result.spend.requests} queries, {time.perf_counter() - start:.0f} s")
    print(f"peak memory {peak / 1e6:.0f} MB, {peak / GIGABYTE:.2f} of the file")
    print(f"targets fall in {len({10 * row // rows for row in model.rows})} of the file's ten tenths")


if __name__ == "__main__":
    main()
