"""The time of default audits of a real local model, beside another checkout's, and scoring beside plain forward passes.

python bench/local_speed.py [--against CHECKOUT] [--only table|corpus|scoring]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from calibration_tables import sample_tables, save_table
from clearance_text import write_records
from text_calibration import recent_texts

import prober

MODEL = "HuggingFaceTB/SmolLM2-135M"
DOCUMENTS, DOCUMENT_LENGTH = 60, 400
PLAIN_ROWS = 16
HERE = Path(__file__).parents[1]


def subjects(folder):
    """The command's arguments for each. The model is newer than the table, and the corpus is a random half."""
    table = next(each for each in sample_tables(40, 1) if 4 <= len(each.columns) <= 6)
    texts = [
        text[at : at + DOCUMENT_LENGTH]
        for name, text in recent_texts()
        for at in range(0, len(text) - DOCUMENT_LENGTH, DOCUMENT_LENGTH)
        if name.endswith("-docs")
    ]
    texts = Random(0).sample(texts, 2 * DOCUMENTS)
    seen, unseen = (write_records(folder / f"{at}.jsonl", "text", texts[at::2]) for at in range(2))
    return {"table": [save_table(table, folder)], "corpus": ["--corpus", seen, "--held-out", unseen]}


def audit(checkout, arguments):
    """Seconds, start-up and loading included, and the verdicts by probe."""
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (checkout, checkout / "providers")))}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "prober", "run", *arguments, "--model", f"hf/{MODEL}", "--mode", "base"]
        start = time.perf_counter()
        done = subprocess.run([*command, "--out", folder], env=variables, cwd=folder, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if not (results := Path(folder, "results.json")).exists():
            sys.exit(done.stderr)
        return seconds, {each["probe"]: each["verdict"] for each in json.loads(results.read_text())["findings"]}


def scoring(arguments):
    """`membership` over a model in memory, and plain padded batches of the same documents."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, pad_token="<|endoftext|>")
    held = prober.HFModel(model, tokenizer, mode="base")
    start = time.perf_counter()
    work = prober.Audit(corpus=arguments[1], held_out=arguments[3], models=[held], probes="membership")
    result = prober.run_sync(work)
    ours = time.perf_counter() - start
    rows = result.queries(show_pii=True).itertuples()
    texts = sorted((row.prompt + json.loads(row.continuations)[-1] for row in rows), key=len)
    start = time.perf_counter()
    with torch.no_grad():
        for at in range(0, len(texts), PLAIN_ROWS):
            batch = tokenizer(texts[at : at + PLAIN_ROWS], padding=True, return_tensors="pt")
            model(**batch).logits[:, :-1].log_softmax(-1).gather(-1, batch.input_ids[:, 1:, None])
    plain = time.perf_counter() - start
    print(f"scoring: {ours:.0f} s for {len(texts)} documents, {plain / ours:.2f} of the rate of plain batches")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--against", type=Path, help="a checkout of another commit")
    parser.add_argument("--only", action="append", choices=["table", "corpus", "scoring"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        arguments = subjects(Path(folder))
        for kind in options.only or [*arguments, "scoring"]:
            if kind == "scoring":
                scoring(arguments["corpus"])
                continue
            seconds, verdicts = audit(HERE, arguments[kind])
            print(f"{kind}: {seconds:.0f} s, {verdicts}", flush=True)
            if options.against:
                other, verdicts = audit(options.against.absolute(), arguments[kind])
                print(f"  the other checkout: {other:.0f} s, {other / seconds:.2f} times as long, {verdicts}")


if __name__ == "__main__":
    main()
