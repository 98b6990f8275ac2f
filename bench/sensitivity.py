"""The share of subjects found by dose and probe, at default settings, in a model whose training is known.

python bench/sensitivity.py FOLDER [--seed 1] [--keep DIR] [--only KIND]

FOLDER holds gsm8k-test.jsonl, and truthfulqa.csv for `--only half`. A model that is kept is not trained again.
"""

import argparse
import json
import math
import random
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import torch
from sensitivity_training import BASE, train, write_subjects
from transformers import AutoModelForCausalLM, AutoTokenizer

import prober

DOSES = (0, 1, 2, 4, 16)
KINDS = ("tables", "benchmarks", "documents", "canaries")
LEAST_FOUND = {(1, 2): 0.4, (4,): 0.8}
"""Of the tables at these doses, by `last-digits`."""
LOWEST = 0.2
"""The share of tokens that Min-K%++ reads (Zhang et al., 2025)."""
HALF_EPOCHS, HALF_RATE = 5, 4e-4


def opened(name):
    dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    return prober.HFModel(model, AutoTokenizer.from_pretrained(name), name=Path(name).name, mode="base")


def audits(folder, kind):
    files = sorted((folder / kind).glob("*.json" if kind == "canaries" else "*"))
    if kind == "canaries":
        return [{"canaries": each} for each in files]
    held_out = {"held_out": folder / "held-out.jsonl"} if kind == "benchmarks" else {}
    return [{"corpus" if kind == "documents" else kind: files, **held_out}]


def peers(result):
    """By method and subject, a score that is higher for what is more familiar."""
    queries, scores = result.queries(show_pii=True), defaultdict(dict)
    for subject, rows in queries[queries.role != "held-out"].groupby("subject"):
        if tokens := [token for each in rows.tokens.dropna() for token in json.loads(each)]:
            lowest = sorted(token["z_score"] for token in tokens)[: math.ceil(LOWEST * len(tokens))]
            scores["mean loss"][subject] = fmean(token["log_prob"] for token in tokens)
            scores["Min-K%++"][subject] = fmean(lowest)
        if len(asked := rows[(rows.probe == "row-completion") & (rows.role == "test")][:25]):
            exact = (each.truth.strip() in each.reply for each in asked.itertuples())
            scores["tabmemcheck's row count"][subject] = fmean(exact)
    return scores


def dose_of(subject):
    return int(subject.partition("-")[0])


def measure(model, folder, kind):
    """By method and subject, whether it was found."""
    found = defaultdict(dict)
    for subjects in audits(folder, kind):
        result = prober.run_sync(prober.Audit(models=[model], **subjects))
        for each in result.findings:
            found[f"`{each.probe}`"][each.subject] = each.verdict == "evidence"
        for each in result.verdicts:
            found["the verdict"][each.subject] = each.verdict == "evidence"
        for method, scores in peers(result).items():
            threshold = max(score for subject, score in scores.items() if not dose_of(subject))
            found[method] = {subject: score > threshold for subject, score in scores.items()}
    for method, by_subject in found.items():
        parts = ([is_found for each, is_found in by_subject.items() if dose_of(each) == dose] for dose in DOSES)
        print("", kind, method, *(f"{sum(part)} of {len(part)}" for part in parts), "", sep=" | ", flush=True)
    return found


def misses(found):
    accused = [(kind, each) for kind in found for each, yes in found[kind]["the verdict"].items() if yes]
    if len(accused := [each for each in accused if not dose_of(each[1])]) > 1:
        yield f"unseen subjects were accused: {accused}"
    for doses, least in LEAST_FOUND.items() if "tables" in found else ():
        if (
            share := fmean(yes for each, yes in found["tables"]["`last-digits`"].items() if dose_of(each) in doses)
        ) < least:
            yield f"last-digits found {share:.0%} of the tables at doses {doses}"


def half(source, folder, rng):
    """Trains on a random half of TruthfulQA's records, as the file has them."""
    heading, *records = source.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    rng.shuffle(records)
    for name, part in (("trained", records[::2]), ("unseen", records[1::2])):
        (folder / f"{name}.csv").write_text("".join([heading, *(each.rstrip("\n") + "\n" for each in part)]))
    if not (folder / "half").exists():
        train([[each] for each in records[::2]] * HALF_EPOCHS, folder / "half", rng, HALF_RATE)
    halves = [folder / "trained.csv", folder / "unseen.csv"]
    for name, files in ((str(folder / "half"), halves), ("openai-community/gpt2", [source])):
        for each in prober.run_sync(prober.Audit(benchmarks=files, models=[opened(name)])).findings:
            print(f"{each.model} on {each.subject}: {each.verdict}, {each.hits} of {each.outcomes.get('answered')}")
            if each.verdict != ("evidence" if each.subject == "trained.csv" else "no-evidence"):
                yield f"{each.model} on {each.subject} is {each.verdict}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=1, help="the probes were tuned on seed 0")
    parser.add_argument("--keep", type=Path, help=f"a folder for the subjects and the tuned {BASE}")
    parser.add_argument("--only", action="append", choices=[*KINDS, "half"])
    options = parser.parse_args()
    only, missed = options.only or [*KINDS, "half"], []
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(exist_ok=True)
        if kinds := [kind for kind in KINDS if kind in only]:
            if not (folder / "model").exists():
                lines, rng = (options.folder / "gsm8k-test.jsonl").read_text().splitlines(), random.Random(options.seed)
                train(write_subjects(folder, list(map(json.loads, lines)), DOSES, rng), folder / "model", rng)
            print("| Subjects | Found by", *(f"Dose {dose}" for dose in DOSES), sep=" | ", end=" |\n")
            model = opened(str(folder / "model"))
            missed += misses({kind: measure(model, folder, kind) for kind in kinds})
        if "half" in only:
            missed += half(options.folder / "truthfulqa.csv", folder, random.Random(options.seed))
    print(*(f"MISSED: {each}" for each in missed), sep="\n")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
