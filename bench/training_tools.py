"""Peak memory of each tool for training data at N and 10N support chats, and what `dedup --against` adds in time.

Usage: python bench/training_tools.py [N [ITEMS]]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RECORDS, ITEMS = 1000, 10_000
LEAKED = 20
_rng = random.Random(0)
VOCABULARY = ["".join(_rng.choices("abcdefghijklmnopqrstuvwxyz", k=_rng.randint(2, 8))) for _ in range(5000)]
SYSTEM = " ".join(_rng.choices(VOCABULARY, k=60))


def prose(rng, words):
    return " ".join(rng.choices(VOCABULARY, k=words))


def chat(rng, number, question):
    """Each has PII of its own, so that a tally of values would grow with the corpus."""
    contact = {"email": f"{prose(rng, 1)}{number}@mailbox.net", "phone": f"(617) 244-{number % 10_000:04}"}
    function = {"name": "lookup_order", "arguments": json.dumps({"order": number})}
    turns = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": question},
        {"role": "assistant", "tool_calls": [{"id": f"call_{number}", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": f"call_{number}", "content": json.dumps(contact)},
        {"role": "assistant", "content": f"{prose(rng, 40)}. I will write to {contact['email']}."},
    ]
    return {"id": number, "messages": turns}


def save(path, records):
    with path.open("w") as file:
        file.writelines(f"{json.dumps(record)}\n" for record in records)


def measure(command, folder):
    """Peak MiB and seconds. A child's peak starts from its parent's, so this script does not import prober."""
    start = time.perf_counter()
    with Path(folder, "stdout").open("w") as out:
        process = subprocess.Popen([sys.executable, "-m", "prober", *command.split()], stdout=out, cwd=folder)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"prober {command} failed.")
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), time.perf_counter() - start


def main(records=RECORDS, items=ITEMS):
    commands = {
        "plant": "plant in.jsonl --out planted.jsonl --manifest manifest.json",
        "plant --verify": "plant --verify planted.jsonl --manifest manifest.json",
        "scan": "scan in.jsonl",
        "redact": "redact in.jsonl",
        "dedup": "dedup in.jsonl --out deduped.jsonl",
        "dedup --against": "dedup in.jsonl --against items.jsonl --out clean.jsonl --json",
    }
    rng, runs = random.Random(1), []
    questions = [prose(rng, 40) for _ in range(items)]
    for count in (records, 10 * records):
        with tempfile.TemporaryDirectory() as folder:
            save(Path(folder, "items.jsonl"), ({"question": question} for question in questions))
            asked = (questions[number] if number < LEAKED else prose(rng, 25) for number in range(count))
            save(Path(folder, "in.jsonl"), (chat(rng, *each) for each in enumerate(asked)))
            runs.append({name: measure(command, folder) for name, command in commands.items()})
            found = json.loads(Path(folder, "stdout").read_text())["contaminated"]
        ratio = runs[-1]["dedup --against"][1] / runs[-1]["dedup"][1]
        print(f"{count:,} chats, {items:,} items: --against takes {ratio:.2f}x the time, and finds {found} of {LEAKED}")
    for name in commands:
        (small, quick), (large, slow) = (run[name] for run in runs)
        print(f"{name:16}{small:6.1f} MiB, then {large:6.1f} ({large / small:.2f}x); {quick:.1f} s, then {slow:.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
