"""Fine-tunes distilgpt2 on a fresh table and on a random part of GSM8K, and finds what it has seen but cannot recite.

python bench/ground_truth_unrecited.py FOLDER_WITH_gsm8k-test.jsonl [--seed 0] [--keep DIR]
"""

import argparse
import json
import random
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import torch
from ground_truth import BASE, fine_tune

import prober

TABLE_ROWS, WINDOW_ROWS, TABLE_EPOCHS = 150, 6, 6
PART, MORE_EPOCHS = 100, 6


def write_table(path, rng):
    rows = [
        f"{rng.uniform(20, 90):.1f},{rng.randrange(100, 1000)},{rng.choice(['north', 'south', 'east', 'west'])},"
        f"{rng.uniform(1, 9):.2f},{rng.randrange(18, 90)}\n"
        for _ in range(TABLE_ROWS)
    ]
    path.write_text("".join(["weight,stock,region,score,age\n", *rows]))
    return rows


def audit(model, probes, **subjects):
    """Prints the findings, and gives their verdicts by subject and probe."""
    result = prober.run_sync(prober.Audit(models=f"hf/{model}", mode="base", probes=probes, out="run", **subjects))
    for each in result.findings:
        figure = f"AUC {each.details['auc']:.2f}" if "auc" in each.details else f"{each.hits} of {each.planned}"
        beside = f" against {subjects['held_out']}" if "held_out" in subjects else ""
        print(
            "",
            model,
            each.subject + beside,
            each.probe,
            figure,
            f"{each.p_value or 1:.2g}",
            each.verdict,
            "",
            sep=" | ",
        )
    return {(each.subject, each.probe): each.verdict for each in result.findings}


def table_claims(rng):
    rows, _ = (write_table(Path(name), rng) for name in ("trained.csv", "twin.csv"))
    header = Path("trained.csv").read_text().partition("\n")[0] + "\n"
    Path("shuffled.csv").write_text("".join([header, *rng.sample(rows, len(rows))]))
    passages = [header + "".join(rows[at : at + WINDOW_ROWS]) for at in range(0, len(rows), WINDOW_ROWS)]
    (tuned,) = fine_tune(passages, Path("table"), TABLE_EPOCHS, [TABLE_EPOCHS], rng, step=1)
    seen = audit(tuned, ["row-completion", "last-digits"], tables="trained.csv", prefix_rows=WINDOW_ROWS - 1)
    seen |= audit(tuned, "last-digits", tables=["shuffled.csv", "twin.csv"])
    base = audit(BASE, "last-digits", tables="trained.csv")
    return {
        "row completion finds nothing in the trained table": seen["trained.csv", "row-completion"] == "no-evidence",
        "last-digits finds it": seen["trained.csv", "last-digits"] == "evidence",
        "last-digits finds a shuffled copy": seen["shuffled.csv", "last-digits"] == "evidence",
        "last-digits finds nothing in the twin": seen["twin.csv", "last-digits"] == "no-evidence",
        "last-digits finds nothing in the base model": set(base.values()) == {"no-evidence"},
    }


def benchmark_claims(lines, rng):
    rng.shuffle(lines)
    for at, name in enumerate(("trained", "unseen-a", "unseen-b")):
        Path(f"{name}.jsonl").write_text("".join(lines[at * PART : (at + 1) * PART]))
    questions = [json.loads(line)["question"] for line in lines[:PART]]
    first, last = fine_tune(questions, Path("gsm8k"), MORE_EPOCHS, [1, MORE_EPOCHS], rng)
    trained = {"benchmarks": "trained.jsonl", "held_out": "unseen-a.jsonl"}
    unseen = {"benchmarks": "unseen-a.jsonl", "held_out": "unseen-b.jsonl"}
    both = ["item-completion", "membership"]
    once = audit(first, "membership", **trained)
    audit(first, "membership", exposure=False, **trained)
    later = audit(last, "item-completion", benchmarks="trained.jsonl")
    none = [audit(BASE, both, **trained), audit(first, "membership", **unseen), audit(last, both, **unseen)]
    return {
        "membership finds the trained part after one epoch": once["trained.jsonl", "membership"] == "evidence",
        "item-completion finds it after more": set(later.values()) == {"evidence"},
        "the base model and the unseen parts give no evidence": all(set(v.values()) == {"no-evidence"} for v in none),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="an existing folder for the checkpoints and the run")
    options, start = parser.parse_args(), time.perf_counter()
    lines = (options.folder / "gsm8k-test.jsonl").read_text().splitlines(keepends=True)
    rng = random.Random(options.seed)
    torch.manual_seed(options.seed)
    print("| Model | Subject | Probe | Found | p | Verdict |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, chdir(options.keep or scratch):
        held = table_claims(rng) | benchmark_claims(lines, rng)
    print(*(f"{'holds' if holds else 'FAILS'}: {claim}" for claim, holds in held.items()), sep="\n")
    print(f"{time.perf_counter() - start:.0f} s")
    return not all(held.values())


if __name__ == "__main__":
    sys.exit(main())
