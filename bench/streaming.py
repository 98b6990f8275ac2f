"""Peak memory on an input and on one ten times larger: for each form of source, and for `prober export`."""

import json
import random
import subprocess
import sys
import tempfile
import time
import zipfile
from itertools import pairwise
from pathlib import Path

import pandas as pd
from fsspec.compression import compr

import prober

ROWS = 100_000
PACKED = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}
READ = (
    "from prober.subjects.sources import *; import sys; read_table(find_tables(sys.argv[1:])[0], ReadOptions())",
    "from prober.cli.app import invoke; import sys; sys.exit(invoke(['export', sys.argv[1], '--out', sys.argv[2]]))",
)
# A child's ru_maxrss starts from its parent's, so the child reports its own peak.
PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])); "


def peak(code, *arguments):
    return int(subprocess.check_output([sys.executable, "-c", PEAK + code, *arguments]).split()[-1]) / 1024


def table(rows, seed=0):
    rng = random.Random(seed)
    cells = [(rng.randrange(10**6), round(rng.uniform(1, 99), 2), rng.choice("abc")) for _ in range(rows)]
    return pd.DataFrame(cells, columns=["code", "weight", "kind"])


def forms(folder, rows):
    frame = table(rows)
    text = frame.to_csv(index=False).encode()
    arff = b"@relation t\n@attribute code real\n@attribute weight real\n@attribute kind string\n@data"
    contents = {"t.csv": text, "t.data": text.replace(b",", b"   "), "t.arff": arff + text[text.index(b"\n") :]}
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    for suffix, name in PACKED.items():
        with (folder / f"t.csv{suffix}").open("wb") as file, compr[name](file, mode="wb") as stream:
            stream.write(text)
    with zipfile.ZipFile(folder / "t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", text)
    frame.to_json(folder / "t.jsonl", orient="records", lines=True)
    frame.to_json(folder / "t.json", orient="records")
    (folder / "shards").mkdir()
    for at in range(0, rows, ROWS // 2):
        frame[at : at + ROWS // 2].to_parquet(folder / "shards" / f"{at // 1000:04}.parquet", index=False)
    return {path.name: peak(READ[0], path) for path in sorted(folder.iterdir())}


class Half:
    """Knows the rows that start with an even digit."""

    name, mode = "half", "base"

    def __init__(self, frames):
        lines = [line for frame in frames for line in frame.to_csv(index=False).splitlines()]
        self.next = dict(pairwise(lines))

    async def generate(self, request):
        row = self.next.get(request.prompt.splitlines()[-1], "1")
        return prober.Reply(text=f"{row if row[0] in '2468' else '1,2.5,a'}\n")


def exports(folder, queries):
    frames = {f"t{seed}": table(1000, seed) for seed in range(queries // 500)}
    audit = prober.Audit(tables=frames, models=Half(frames.values()), probes="row-completion", queries=500, out=folder)
    hits = sum(finding.hits for finding in prober.run_sync(audit).findings)
    peaks = {f"export {name}": peak(READ[1], folder, folder / name) for name in ("q.jsonl", "q.csv", "q.parquet")}
    with (folder / "q.jsonl").open() as file:
        rows = [json.loads(line)["hit"] for line in file]
    assert (len(rows), sum(rows)) == (queries, hits)
    print(f"{queries:,} queries exported, with the findings' {hits:,} hits")
    return peaks


def refusal(folder):
    with zipfile.ZipFile(folder / "big.zip", "w", zipfile.ZIP_DEFLATED) as archive, archive.open("t.csv", "w") as file:
        file.writelines(b"1,2\n" * 2**18 for _ in range(1000))
    start = time.perf_counter()
    ran = subprocess.run(
        [sys.executable, "-m", "prober", "inspect", folder / "big.zip"], capture_output=True, text=True
    )
    print(f"A zip of 1 GB: exit {ran.returncode} after {time.perf_counter() - start:.1f} s. {ran.stderr}")


def main():
    for measure, size in ((exports, 10_000), (forms, ROWS)):
        runs = []
        for scale in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                runs.append(measure(Path(folder), scale * size))
        for name, small in runs[0].items():
            print(f"{name:18}{small:.0f} MiB, then {runs[1][name]:.0f} ({runs[1][name] / small:.2f}x)", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        refusal(Path(folder))


if __name__ == "__main__":
    main()
