"""How often membership accuses a model that saw neither part of GSM8K, and whether unlike parts are refused.

python bench/membership_calibration.py FOLDER_WITH_THE_BENCHMARKS [--splits 1000]
"""

import argparse
import asyncio
import csv
import json
import random
import sys
import tempfile
from collections import Counter
from contextlib import aclosing
from pathlib import Path

from sensitivity_training import BASE

from prober.probes.base import plan_probe
from prober.probes.cases import Case
from prober.probes.options import ProbeOptions
from prober.probes.prompts import Context
from prober.probes.registry import PROBES
from prober.subjects.corpus import Corpus
from prober_providers.backend import ModelSpec
from prober_providers.local.hf.backend import open_checkpoint

POOL, PART, ALPHA = 600, 150, 0.05
MOST_ACCUSED = 0.065
CONTEXT = Context(mode="base", scores_text=True, context_tokens=1024, options=ProbeOptions(queries=PART))


def unlike_splits(questions, truthful, rng):
    """Each keeps both parts long enough to be tested, so that only the gate can refuse it."""
    by_length = sorted(questions, key=len)
    leaning = sorted(questions, key=lambda text: len(text) + rng.gauss(0, 150))
    half = len(questions) // 2
    categories = sorted({row["Category"] for row in truthful})
    first = set(rng.sample(categories, len(categories) // 2))
    return {
        "GSM8K by length": (by_length[:half], by_length[half:]),
        "GSM8K leaning to length": (leaning[:half], leaning[half:]),
        "GSM8K by topic (money)": ([q for q in questions if ("$" in q) == side] for side in (True, False)),
        "TruthfulQA by category": (
            [r["Question"] for r in truthful if (r["Category"] in first) == s] for s in (True, False)
        ),
    }


def plan_of(folder, audited, held_out):
    for name, texts in (("audited", audited), ("held-out", held_out)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return plan_probe(
        PROBES["membership"],
        Corpus(path=folder / "audited.jsonl", held_out=Corpus(path=folder / "held-out.jsonl")),
        CONTEXT,
    )


async def random_splits(folder, questions, count, rng):
    """The model scores each question once, since a request depends on its document alone."""
    replies, verdicts = {}, Counter()
    async with aclosing(open_checkpoint(ModelSpec(name=f"hf/{BASE}", mode="base"))) as model:
        await model.start()
        for _ in range(count):
            drawn = rng.sample(questions, 2 * PART)
            plan = plan_of(folder, drawn[:PART], drawn[PART:])
            for request in set(plan.requests) - replies.keys():
                replies[request] = (await model.attempt(request)).reply
            verdicts[
                Case(PROBES["membership"], plan, [replies[each] for each in plan.requests]).judge(ALPHA).verdict
            ] += 1
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=1000)
    options, rng = parser.parse_args(), random.Random(0)
    questions = [
        json.loads(line)["question"] for line in (options.folder / "gsm8k-test.jsonl").read_text().splitlines()
    ]
    truthful = list(csv.DictReader((options.folder / "truthfulqa.csv").read_text("utf-8-sig").splitlines()))
    refused = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(20):
            for name, parts in unlike_splits(questions, truthful, rng).items():
                plan = plan_of(Path(scratch), *(rng.sample(part, PART) for part in parts))
                refused[name] += "told apart" in plan.untestable
        print(*(f"{name}: {count} of 20 refused" for name, count in refused.items()), sep="\n", flush=True)
        verdicts = asyncio.run(random_splits(Path(scratch), rng.sample(questions, POOL), options.splits, rng))
    print(f"{options.splits} random splits: {dict(verdicts)}")
    return verdicts["evidence"] > MOST_ACCUSED * options.splits or min(refused.values()) < 20


if __name__ == "__main__":
    sys.exit(main())
