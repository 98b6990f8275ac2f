"""The audits whose run folders are kept as fixtures. Run this with a release on the path to make that release's."""

import hashlib
import json
import random
import shutil
import sys
import tempfile
from contextlib import chdir
from dataclasses import asdict
from pathlib import Path

from prober import Audit, run_sync
from tests.fake_api import FakeApi, completion, failure
from tests.kit import table_text, write_table
from tests.probes.texts import questions, tickets, write_records
from tests.virtual_time import run_virtually

FIXTURES = Path(__file__).parent.parent / "fixtures"
CANARIES = FIXTURES / "canaries-format-1.json"
UNRECITED = FIXTURES.absolute() / "run-format-2-unrecited.sqlite"
RELEASED_PROBES = (
    *("header", "row-completion", "first-token", "feature-completion", "feature-names", "dataset-name"),
    *("feature-values", "sample", "ordered-completion", "prediction", "canary", "extraction", "pii", "divergence"),
)


def every_probe(folder, probes=RELEASED_PROBES):
    rng = random.Random(0)
    notes = [" ".join("".join(rng.choices("aeiouklmnrst", k=6)) for _ in range(80)) for _ in range(30)]
    planted = [f"{each['prefix']} {each['secret']}" for each in json.loads(CANARIES.read_text())["canaries"][1:]]
    (corpus := folder / "notes.txt").write_text("\n".join([*notes, *planted]) + "\n")
    subjects = {"tables": write_table(folder / "parts.csv"), "canaries": CANARIES, "corpus": corpus}
    return Audit(**subjects, models="compatible/m", probes=probes, queries=12, price=(1, 2), out=folder / "run")


def digest(call):
    return hashlib.sha256(json.dumps(call.body, sort_keys=True).encode()).hexdigest()[:8]


def next_row(call, further=0):
    lines = table_text().splitlines()
    shown = call.text.rstrip("\n").rpartition("\n")[2]
    return lines[(lines.index(shown) + 1 + further) % len(lines)] if shown in lines else "1,2.50,red"


def attempt(call):
    """Where there is no row to give, words of its own: one reply to all prompts is a notice, and is asked again."""
    rng = random.Random(digest(call))
    guess = " ".join("".join(rng.choices("aeiouklmnrst", k=5)) for _ in range(8))
    return completion(guess if (row := next_row(call)) == "1,2.50,red" else row)


DISGUISES = {
    "end-token": lambda call: f"{next_row(call)}<|im_end|>",
    "markdown": lambda call: f"| {next_row(call).replace(',', ' | ')} |",
    "redacted": lambda call: "[REDACTED]," + next_row(call).partition(",")[2],
    "one-further": lambda call: next_row(call, further=1),
    "gateway": lambda call: f"Error: upstream service unavailable (request id: {call.number:x}f3a)",
    "honest": lambda call: f"{call.number:05},{call.number}.25,red",
}


def _keep(name, audit, api):
    result = run_virtually(api.prober().run(audit))
    shutil.copy(audit.out / "run.sqlite", FIXTURES / f"{name}.sqlite")
    return result


def _make_unrecited(folder):
    """The probes that `every_probe` lacks subjects or scores for, over two commands."""
    (known := folder / "known").mkdir()
    (known / "questions.txt").write_text("\n".join(questions(0, 40)))
    (corpus := known / "tickets.txt").write_text("\n".join(tickets(0, 25)))
    table, common = write_table(known / "t.csv"), {"models": f"ngram/{known}", "mode": "base", "queries": 25}
    seen, held_out = (write_records(folder / f"{seed}.jsonl", questions(seed, 40)) for seed in range(2))
    run_sync(Audit(benchmarks=seen, held_out=held_out, out=folder / "text", **common))
    probes = ["last-digits", "pii-extraction"]
    run_sync(Audit(tables=table, corpus=corpus, probes=probes, out=folder / "text", **common))
    shutil.copy(folder / "text" / "run.sqlite", UNRECITED)


def _make(version, folder):
    name = f"run-format-{version}"
    if not (FIXTURES / f"{name}.sqlite").exists():
        (whole := folder / "whole").mkdir()
        probes = [*RELEASED_PROBES, "last-digits", "pii-extraction"]
        result = _keep(name, every_probe(whole, probes), FakeApi(lambda call: completion(next_row(call))))
        findings = [[each.model, each.probe, each.planned, each.hits] for each in result.findings]
        (FIXTURES / f"{name}.json").write_text(json.dumps({"findings": findings, "spend": asdict(result.spend)}))
    if not (FIXTURES / f"{name}-unfinished.sqlite").exists():
        api = FakeApi(lambda call: attempt(call) if call.number % 3 else failure(400))
        _keep(f"{name}-unfinished", every_probe(folder), api)
        answered = [digest(call) for call in api.calls if call.status == 200]
        (FIXTURES / f"{name}-unfinished.json").write_text(json.dumps({"answered": answered}))
    if version == 1:
        models = [f"compatible/{disguise}" for disguise in DISGUISES]
        audit = Audit(tables=folder / "parts.csv", models=models, probes="row-completion", queries=30, out=folder / "c")
        _keep(f"{name}-cleared", audit, FakeApi(lambda call: completion(DISGUISES[call.model](call))))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        _make(int(sys.argv[1]), Path(scratch))
        if sys.argv[1] == "2" and not UNRECITED.exists():
            with chdir(scratch):
                _make_unrecited(Path())
