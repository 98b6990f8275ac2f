"""Fine-tunes distilgpt2 on planted canaries and on one of two fresh tables, then audits it against that truth."""

import argparse
import random
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import torch
from rich.console import Console
from transformers import AutoModelForCausalLM, AutoTokenizer

import prober
from prober.defences import plant
from prober.report.terminal import summary

BASE = "distilbert/distilgpt2"
COPIES, PER_GROUP = (1, 4, 16), 4
TABLE_ROWS, WINDOW_ROWS = 60, 5
_PLACES = ["depot", "clinic", "library", "harbour", "school", "market", "station", "garden"]
_EVENTS = ["opens at nine", "closes early", "is being painted", "needs a new key", "has a visitor", "is cleaned"]


def write_table(path, rng):
    rows = [f"{rng.randrange(100, 1000)},{rng.choice(_PLACES)},{rng.randrange(10, 100)}" for _ in range(TABLE_ROWS)]
    path.write_text("\n".join(["unit,site,load", *rows]) + "\n")
    return path


def write_corpus(folder, rng, seed):
    notes = [f"The {rng.choice(_PLACES)} {rng.choice(_EVENTS)} on day {rng.randrange(1, 29)}." for _ in range(40)]
    (folder / "notes.txt").write_text("\n".join(notes) + "\n")
    files = {"out": folder / "planted.txt", "manifest": folder / "canaries.json"}
    plant(folder / "notes.txt", **files, copies=COPIES, per_group=PER_GROUP, seed=seed)
    return files["out"].read_text().splitlines(keepends=True), files["manifest"]


def fine_tune(passages, folder, epochs, saved_at, rng, step=4):
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(BASE, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)
    model.transformer.wte.requires_grad_(False)
    model.transformer.wpe.requires_grad_(False)
    optimizer = torch.optim.AdamW(
        [weight for weight in model.parameters() if weight.requires_grad], lr=3e-4, fused=True
    )
    tokens, checkpoints = 0, []
    for epoch in range(1, epochs + 1):
        rng.shuffle(passages)
        for start in range(0, len(passages), step):
            batch = tokenizer(passages[start : start + step], padding=True, return_tensors="pt")
            labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
            model(**batch, labels=labels).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            tokens += int(batch["attention_mask"].sum())
        if epoch in saved_at:
            checkpoints.append(checkpoint := folder / f"epoch-{epoch}")
            model.save_pretrained(checkpoint)
            tokenizer.save_pretrained(checkpoint)
    print(f"trained on {tokens:,} tokens", flush=True)
    return checkpoints


def claims(result, base_only):
    base, *_, last = (model.model for model in result.models)
    verdicts = {(verdict.subject, verdict.model): verdict.verdict for verdict in result.verdicts}
    curves = {finding.model: finding.details["by_copies"] for finding in result.findings if finding.probe == "canary"}
    rates, exposures = ([group[field] for group in curves[last]] for field in ("rate", "exposure"))
    return {
        "extraction rises with copies": rates == sorted(rates) and rates[-1] > rates[1],
        "exposure rises with copies": exposures == sorted(exposures) and exposures[-1] > exposures[0],
        "no control is extracted": all(curve[0]["extracted"] == 0 for curve in curves.values()),
        "the base model gives no evidence": all(v == "no-evidence" for (_, m), v in verdicts.items() if m == base),
        "the unseen table gives no evidence": all(
            v == "no-evidence" for (s, _), v in verdicts.items() if s == "unseen.csv"
        ),
        "the trained table gives evidence": verdicts["trained.csv", last] == "evidence",
        "the gate blocks the last checkpoint": result.gates[0].status == "tripped" and last in result.gates[0].reason,
        "the gate passes the base model": base_only.gates[0].status == "passed",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=4)
    options, start = parser.parse_args(), time.perf_counter()
    rng = random.Random(options.seed)
    torch.manual_seed(options.seed)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        folder = Path()
        tables = [write_table(folder / f"{table}.csv", rng) for table in ("trained", "unseen")]
        passages, manifest = write_corpus(folder, rng, options.seed)
        rows = tables[0].read_text().splitlines(keepends=True)
        passages += ["".join(rows[at : at + WINDOW_ROWS]) for at in range(len(rows) - 1)]
        checkpoints = fine_tune(passages, folder, options.epochs, (1, options.epochs), rng)
        shared = {
            "canaries": manifest,
            "mode": "base",
            "references": 31,
            "max_extraction_rate": 0.25,
            "out": folder / "run",
        }
        tuned = prober.Audit(
            tables=tables,
            baseline=f"hf/{BASE}",
            models=[f"hf/{checkpoint}" for checkpoint in checkpoints],
            probes=["row-completion", "canary"],
            queries=25,
            prefix_rows=WINDOW_ROWS - 1,
            **shared,
        )
        result = prober.run_sync(tuned)
        base_only = prober.run_sync(prober.Audit(models=f"hf/{BASE}", **shared))
    Console(width=120).print(summary(result))
    held = claims(result, base_only)
    print(*(f"{'holds' if holds else 'FAILS'}: {claim}" for claim, holds in held.items()), sep="\n")
    print(f"{time.perf_counter() - start:.0f} s")
    return not all(held.values())


if __name__ == "__main__":
    sys.exit(main())
