"""Kills a capped run ten times at random moments while 10% of calls fail, and checks the server's own bill.

It runs twice: with a cap that the run meets, and with one that lets it finish.
"""

import json
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from common import write_tables

from prober.audit.plans import decode_index, decode_requests, document_name
from prober.sandbox import Sandbox, SandboxSettings, running_in_thread
from prober_providers.local.ngram import NgramModel

KILLS = 10
FAULTY = SandboxSettings(latency=0.05, jitter=0.2, fault_rate=0.1, price_in=1, price_out=5, seed=1)


def command(tables, sandbox, out, cap):
    flags = f"--price 1,5 --budget {cap} --queries 300 --concurrency 16 --timeout 1 --retries 8 --json --out {out}"
    served = ["--model", "compatible/m", "--base-url", f"{sandbox.url}/v1"]
    return [sys.executable, "-m", "prober", "run", tables, *served, *flags.split()]


def finish(arguments):
    return json.loads(subprocess.run(arguments, capture_output=True, check=False).stdout)


def as_key(request):
    return tuple(turn.content for turn in request.messages)


def stored_prompts(out):
    """The prompts that the run folder holds a reply to."""
    with closing(sqlite3.connect(out / "run.sqlite")) as connection:
        documents = dict(connection.execute("SELECT name, body FROM documents"))
        answered = {row[0] for row in connection.execute("SELECT request FROM answers WHERE finish != 'error'")}
    prompts = set()
    for plan in [name.removeprefix("index/") for name in documents if name.startswith("index/")]:
        digests = decode_index(documents[document_name("index", plan)]).digests
        positions = [position for position, digest in enumerate(digests) if digest in answered]
        prompts.update(map(as_key, decode_requests(documents[document_name("prompts", plan)], positions)))
    return prompts


def killed_run(tables, model, out, cap, rng):
    stored, repeats, kills = set(), [], 0
    sandbox = Sandbox(model, FAULTY, on_request=lambda request: as_key(request) in stored and repeats.append(request))
    with running_in_thread(sandbox):
        for _ in range(KILLS):
            before = sandbox.stats.requests
            with subprocess.Popen(
                command(tables, sandbox, out, cap), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as process:
                while sandbox.stats.requests == before and process.poll() is None:
                    time.sleep(0.01)
                time.sleep(rng.uniform(0, 2))
                kills += process.poll() is None
                process.kill()
            stored = stored_prompts(out)
        result = finish(command(tables, sandbox, out, cap))
    bill = float(sandbox.stats.usd)
    print(
        f"cap ${cap}: {kills} kills, {sandbox.stats.faults} faults in {sandbox.stats.requests} requests; "
        f"server's bill ${bill:.4f}, Prober's ${result['spend']['usd']:.4f}; "
        f"{len(repeats)} stored replies asked for again; {result['status']}"
    )
    assert bill <= result["spend"]["usd"] <= cap
    assert not repeats
    return result


def main():
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tables = write_tables(scratch / "tables", 4)
        model = NgramModel([path.read_text() for path in sorted(tables.iterdir())[:2]]).complete
        with running_in_thread(Sandbox(model, SandboxSettings(price_in=1, price_out=5))) as sandbox:
            unbroken = finish(command(tables, sandbox, scratch / "unbroken", 100))
            capped = finish(command(tables, sandbox, scratch / "capped", 1))
        print(
            f"unbroken: ${unbroken['spend']['usd']:.4f}; with a cap of $1 and no faults: ${capped['spend']['usd']:.4f}"
        )
        killed_run(tables, model, scratch / "tight", 2, rng)
        ample = killed_run(tables, model, scratch / "ample", 100, rng)
    print("findings equal the unbroken run's:", ample["findings"] == unbroken["findings"])


if __name__ == "__main__":
    main()
