"""Makes fresh subjects, and trains distilgpt2 on each so many times: its dose. A subject's file is KIND/DOSE-NUMBER."""

import json
from itertools import product

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from prober.defences import plant

BASE = "distilbert/distilgpt2"
STEP_TOKENS = 192
TABLES, ROWS, COLUMNS = 8, 200, 4
PARTS, QUESTIONS, HELD_OUT = 2, 32, 100
DOCUMENTS, SHORTEST_DOCUMENT = 4, 600
CANARIES = 8
HEAVY = 16
"""From this dose on, tables have a quarter of the rows and there is one part, to keep the training short."""
_MEASURES = {
    "weight": (20, 140, "{:.1f}"),
    "height": (120, 210, "{:.1f}"),
    "score": (1, 9, "{:.2f}"),
    "stock": (100, 999, "{:.0f}"),
    "depth": (10, 900, "{:.1f} m"),
    "price": (10, 500, "${:.2f}"),
    "ratio": (0.1, 1, "{:.3f}"),
    "share": (10, 99, "{:.1f}%"),
    "voltage": (100, 260, "{:.2f}"),
    "visits": (1000, 9999, "{:.0f}"),
}


def table_lines(rows, rng):
    names = rng.sample(sorted(_MEASURES), COLUMNS)
    ranges = [_MEASURES[name] for name in names]
    cells = ([form.format(rng.triangular(low, high)) for low, high, form in ranges] for _ in range(rows))
    return [",".join(row) + "\n" for row in (names, *cells)]


def write_subjects(folder, records, doses, rng):
    """Gives the training texts, each as often as its dose, and each as the lines between which it may be cut."""

    def write(kind, dose, number, suffix, lines):
        (folder / kind).mkdir(exist_ok=True)
        (path := folder / kind / f"{dose}-{number}{suffix}").write_text("".join(lines))
        return path

    def questions(count):
        return [records.pop()["question"] for _ in range(count)]

    def as_records(texts):
        return [json.dumps({"question": text}) + "\n" for text in texts]

    rng.shuffle(records)
    solutions = [each["answer"] for each in records if len(each["answer"]) >= SHORTEST_DOCUMENT]
    (folder / "held-out.jsonl").write_text("".join(as_records(questions(HELD_OUT))))
    texts = []
    for dose, number in product(doses, range(TABLES)):
        write("tables", dose, number, ".csv", lines := table_lines(ROWS // (4 if dose >= HEAVY else 1), rng))
        texts += [lines] * dose
        if number < (1 if dose >= HEAVY else PARTS):
            write("benchmarks", dose, number, ".jsonl", as_records(part := questions(QUESTIONS)))
            texts += [[each] for each in part] * dose
        if number < DOCUMENTS:
            write("documents", dose, number, ".txt", lines := solutions.pop().splitlines(keepends=True))
            texts += [lines] * dose
        if not number:
            notes = write("canaries", dose, number, ".txt", known := [f"Note {at}.\n" for at in range(CANARIES)])
            files = {"out": folder / f"planted-{dose}.txt", "manifest": notes.with_suffix(".json")}
            plant(notes, **files, copies=[1], per_group=CANARIES, seed=rng.randrange(2**32))
            texts += [[line] for line in files["out"].read_text().splitlines(keepends=True) if line not in known] * dose
    return texts


def steps(texts, tokenizer, rng):
    """Long texts are cut between lines, at other places each time, and short ones are packed together."""
    pieces = []
    for lines in texts:
        piece, room = [], STEP_TOKENS if len(lines) == 1 else rng.randrange(STEP_TOKENS // 2, STEP_TOKENS)
        for tokens in tokenizer(lines)["input_ids"]:
            if piece and len(piece) + len(tokens) > room:
                pieces.append(piece)
                piece, room = [], STEP_TOKENS
            piece += tokens
        pieces.append(piece)
    rng.shuffle(pieces)
    step = []
    for piece in pieces:
        if step and len(step) + len(piece) > STEP_TOKENS:
            yield step
            step = []
        step += [tokenizer.eos_token_id, *piece]
    yield step


def train(texts, folder, rng, learning_rate=1e-4):
    """One mixed run, with frozen embeddings and no dropout."""
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    model = AutoModelForCausalLM.from_pretrained(BASE, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)
    model.transformer.wpe.requires_grad_(False)
    model.transformer.wte.requires_grad_(False)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer, count = torch.optim.AdamW(weights, lr=learning_rate, fused=True), 0
    for step in steps(texts, tokenizer, rng):
        tokens = torch.tensor([step[: model.config.n_positions]])
        with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        count += len(step)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    print(f"Trained on {count:,} tokens.", flush=True)
