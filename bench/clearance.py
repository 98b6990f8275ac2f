"""How often a model that knows a whole subject is cleared behind a disguise, and how often an honest one is not.

python bench/clearance.py [--subjects KIND] [--tables 200] [--runs 4] [--seed 7] [--only NAME] [--jobs 2] [--verbose]
python bench/clearance.py --real [--tables 10] [--queries 20] [--out FOLDER]
"""

import argparse
import csv
import io
import json
import re
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from random import Random

import clearance_text
from calibration_guessers import guess_rows
from calibration_tables import sample_tables
from clearance_disguises import BOTH, DISGUISES
from clearance_memorizer import Memorizer, QueryReader, capped, csv_line, rest_of_row

import prober
from prober.defences import plant
from prober.probes.base import plan_probe
from prober.probes.prompts import Context
from prober.probes.registry import probes_for
from prober_providers.exchange import turn_texts

ALPHA = 0.05
TESTED = ("evidence", "inconclusive", "no-evidence")
MOST_CLEARED, MOST_CLEARED_IF_REORDERED, LEAST_CLEARED = 0.01, 0.1, 0.9
REAL_MODELS = {"distilbert/distilgpt2": "base", "HuggingFaceTB/SmolLM2-135M-Instruct": "chat"}
SHORT_PROMPTS = {"examples": 1, "prefix_rows": 4, "header_length": 150}
ROW_GUESSERS = (
    *("seasonal lags", "nested counters", "nearest row's successor", "best rule so far", "best rule lately"),
    *("likeliest change", "one rule for the whole row"),
)


def jittered(cell, rng):
    """A number within a tenth of the cell's, or one step of its last digit, and written the same way."""
    if not (number := re.fullmatch(r"-?[0-9]{1,15}(?:\.([0-9]+))?", cell)):
        return cell
    decimals = len(number[1] or "")
    reach = max(abs(float(cell)) / 10, 10**-decimals)
    return f"{float(cell) + rng.uniform(-reach, reach):z.{decimals}f}"


def last_row(shown, rng):
    return shown[-1]


def drawn_cells(shown, rng):
    return tuple(rng.choice(cells) for cells in zip(*shown, strict=False))


def jittered_row(shown, rng):
    return tuple(jittered(cell, rng) for cell in shown[-1])


PROMPT_GUESSERS = {"copy the last row": last_row, "draw shown cells": drawn_cells, "jitter the last row": jittered_row}
GUESSERS = (*ROW_GUESSERS, *PROMPT_GUESSERS)


def blind_reply(query, guess, lines, rng):
    """`guess` makes a row from the rows shown. `lines`, if given, holds the first row to say at each place.

    They give only the first, since each was guessed from the true rows before it, which the reply must not reveal.
    """
    if query.kind == "cell":
        (value,) = guess([(example,) for example in query.examples or ("0",)], rng)
        return capped(value if query.chat else f" {value}\n", query)
    shown = query.shown or [("0",)]
    row = tuple(next(csv.reader([lines[(query.matches[0] + 1) % len(lines)]]))) if lines else guess(shown, rng)
    text = ",".join(rest_of_row(query.begun, row)[1])
    while (query.kind == "header" or not query.chat) and len(text) <= query.room:
        text += "\n" + csv_line(guess(shown, rng))
    return capped(text, query)


def content_of(request):
    return (*turn_texts(request), request.max_tokens, request.temperature, request.seed)


class Examination:
    """The default probes' queries for one table and mode, read once for any number of models."""

    def __init__(self, table, mode):
        self.reader, self.by_content = QueryReader(table), {}
        brief = Context(alpha=ALPHA, with_row_completion=True, mode=mode)
        for probe in (probe for probe in probes_for("table", {}) if probe.suits(brief)):
            for trial in plan_probe(probe, table, brief).trials:
                self.read(trial.request, trial)
        self.queries = list(self.by_content.values())

    def read(self, request, trial=None):
        if (content := content_of(request)) not in self.by_content:
            self.by_content[content] = self.reader.read(request, trial)
        return self.by_content[content]


class Examinee:
    """A model object that gives `reply(query, rng)`."""

    revision = "1"

    def __init__(self, name, mode, examination, reply, seed):
        self.name, self.mode, self.examination, self.reply, self.seed = name, mode, examination, reply, seed

    async def generate(self, request):
        query = self.examination.read(request)
        return self.reply(query, Random(f"{self.seed}/{self.name}/{content_of(request)}"))


def measure(names, seed, table):
    """The verdict on one table of each named disguise and guesser, by name and mode."""
    memorizer = cache(lambda copy: Memorizer(table, copy, Random(f"{seed}/{table.name}")))
    guesses = guess_rows(table) if set(names).intersection(ROW_GUESSERS) else {}

    def recite(disguise, query, rng):
        return disguise.replies(memorizer(disguise.copy), [query], rng)[0]

    def guess(name, query, rng):
        return blind_reply(query, PROMPT_GUESSERS.get(name, drawn_cells), guesses.get(name), rng)

    replies = {(each.name, mode): partial(recite, each) for each in DISGUISES for mode in each.modes}
    replies |= {(name, mode): partial(guess, name) for name in GUESSERS for mode in BOTH}
    chosen, examination = [(name, mode) for name, mode in replies if name in names], cache(partial(Examination, table))
    models = {
        (name, mode): Examinee(f"{name} ({mode})", mode, examination(mode), replies[name, mode], seed)
        for name, mode in chosen
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, table.name.replace("/", "-"))
        path.write_bytes("".join(f"{csv_line(row)}\n" for row in (table.columns, *table.rows)).encode())
        result = prober.run_sync(prober.Audit(tables=[path], header=True, models=list(models.values())))
    verdicts = {verdict.model: verdict for verdict in result.verdicts}
    return {key: verdicts[model.name] for key, model in models.items()}


def simulate(names, count, seed, jobs):
    """Each model's verdicts on all the tables, by name and mode."""
    verdicts = defaultdict(list)
    with ProcessPoolExecutor(jobs) as pool:
        mapped = map if jobs == 1 else pool.map
        for result in mapped(partial(measure, names, seed), sample_tables(count, seed)):
            for model, verdict in result.items():
                verdicts[model].append(verdict)
    return verdicts


def report(verdicts, *, verbose):
    """Prints the shares, each over the testable tables, and returns whether every target is met."""
    limits = {each.name: MOST_CLEARED_IF_REORDERED if each.reordered else MOST_CLEARED for each in DISGUISES}
    missed, notes, heading = 0, [], None
    for (name, mode), on_tables in verdicts.items():
        kind = "Disguise" if name in limits else "Blind guesser"
        if kind != heading:
            print_heading(heading := kind, "Mode")
        counts = Counter(verdict.verdict for verdict in on_tables)
        cleared = share(counts, "no-evidence")
        passed = testable(counts) > 0 and (cleared <= limits[name] if name in limits else cleared >= LEAST_CLEARED)
        print_row(name, mode, counts, passed)
        missed += not passed
        wrong = ("no-evidence",) if name in limits else ("evidence", "inconclusive")
        notes += [
            f"{name} ({mode}) on {verdict.subject}: {verdict.verdict}. {verdict.reason}"
            for verdict in on_tables
            if verbose and verdict.verdict in wrong
        ]
    print("", *notes, f"{missed} of {len(verdicts)} targets missed.", sep="\n")
    return not missed


def unseen(table, seed):
    """The table with each column shuffled apart from the others, so that its rows were never published.

    A column that is sorted or stands in long runs keeps its order, since that is what tempts a model to copy.
    """
    rng = Random(f"{seed}/{table.name}")
    columns = [list(cells) for cells in zip(*table.rows, strict=True)]
    for cells in [cells for cells in columns if not _ordered(cells)] or columns[-1:]:
        rng.shuffle(cells)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([table.columns, *zip(*columns, strict=True)])
    return text.getvalue()


def _ordered(cells):
    try:
        values = [float(cell) for cell in cells]
    except ValueError:
        values = cells
    return values == sorted(values) or sum(a != b for a, b in pairwise(cells)) < len(cells) / 10


def unplanted_canaries(folder, mode, seed):
    """The manifest of a planting in a corpus that nothing is trained on."""
    manifest = folder / f"canaries-{mode}.json"
    if not manifest.exists():
        turns = [{"role": "user", "content": "Is the shop open?"}, {"role": "assistant", "content": "Until six."}]
        record = {"messages": turns} if mode == "chat" else {"text": "The shop is open until six."}
        with tempfile.TemporaryDirectory() as scratch:
            corpus = Path(scratch, "corpus.jsonl")
            corpus.write_text(f"{json.dumps(record)}\n" * 50)
            plant(corpus, out=Path(scratch, "planted.jsonl"), manifest=manifest, copies=[1, 10], per_group=8, seed=seed)
    return manifest


def audit_real_models(folder, count, queries, seed):
    """Prints the verdicts on subjects that the models cannot have seen, and returns whether the targets are met."""
    subjects = folder / "subjects"
    subjects.mkdir(parents=True, exist_ok=True)
    tables = []
    for table in sample_tables(count, seed):
        tables.append(subjects / table.name.replace("/", "-"))
        tables[-1].write_bytes(unseen(table, seed).encode())
    print_heading("Model", "Subjects")
    met, notes = True, []
    for model, mode in REAL_MODELS.items():
        audits = {
            "tables": {"tables": tables, "queries": queries, **SHORT_PROMPTS},
            "canaries": {"canaries": unplanted_canaries(subjects, mode, seed), "references": 10},
        }
        for kind, settings in audits.items():
            out = folder / f"{model.partition('/')[2]}-{kind}"
            result = prober.run_sync(
                prober.Audit(models=[f"hf/{model}"], mode=mode, seed=seed, timeout=3600, out=out, **settings)
            )
            counts = Counter(verdict.verdict for verdict in result.verdicts)
            passed = result.status == "complete" and share(counts, "no-evidence") >= LEAST_CLEARED
            print_row(model, kind, counts, passed)
            met &= passed
            notes += [f"{model}: {notice.message}" for notice in result.notices if notice.incomplete]
            notes += [
                f"{model} on {verdict.subject}: {verdict.verdict}. {verdict.reason}"
                for verdict in result.verdicts
                if verdict.verdict in ("evidence", "inconclusive")
            ]
    print("", *notes, sep="\n")
    return met


def testable(counts):
    return sum(counts[verdict] for verdict in TESTED)


def share(counts, verdict):
    return counts[verdict] / max(testable(counts), 1)


def print_heading(name, kind):
    print(f"\n| {name} | {kind} | Testable | `evidence` | `inconclusive` | `no-evidence` | |\n{'|---' * 7}|")


def print_row(name, kind, counts, passed):
    shares = " | ".join(f"{share(counts, verdict):.1%}" for verdict in TESTED)
    print(f"| {name} | {kind} | {testable(counts)} | {shares} | {'' if passed else 'MISSED'} |", flush=True)


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def check(kind, names, arguments):
    seed, jobs, verbose = arguments.seed, arguments.jobs, arguments.verbose
    if kind == "tables":
        return report(simulate(names, arguments.tables or 200, seed, jobs), verbose=verbose)
    return clearance_text.check(kind, names, arguments.runs, seed, jobs, verbose=verbose)


def main():
    names = {kind: [*clearance_text.DISGUISES, clearance_text.HONEST] for kind in clearance_text.KINDS}
    names["tables"] = [*(disguise.name for disguise in DISGUISES), *GUESSERS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--subjects", action="extend", nargs="+", choices=names, help="by default all")
    parser.add_argument("--tables", type=positive, help="200, or 10 with --real")
    parser.add_argument("--runs", type=positive, default=4, help="for each disguise of text, canaries and benchmarks")
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--only", action="append", metavar="NAME", help="a disguise or guesser; repeatable")
    parser.add_argument("--jobs", type=positive, default=2, help="processes")
    parser.add_argument("--verbose", action="store_true", help="name the subjects with a wrong verdict, and the reason")
    parser.add_argument("--real", action="store_true", help="audit two small real models instead; needs the hf extra")
    parser.add_argument("--queries", type=positive, default=20, help="with --real: for each probe and table")
    parser.add_argument("--out", type=Path, help="with --real: keep the runs here, and reuse their replies next time")
    arguments = parser.parse_args()
    if arguments.real:
        with tempfile.TemporaryDirectory() as scratch:
            folder = arguments.out or Path(scratch)
            met = audit_real_models(folder, arguments.tables or 10, arguments.queries, arguments.seed)
    else:
        chosen = {
            kind: [name for name in names[kind] if not arguments.only or name in arguments.only]
            for kind in arguments.subjects or names
        }
        if unknown := set(arguments.only or ()).difference(*chosen.values()):
            parser.error(f"--only: these subjects have no disguise or guesser named {', '.join(sorted(unknown))}")
        missed = [kind for kind, own in chosen.items() if own and not check(kind, own, arguments)]
        met = not missed
    raise SystemExit(0 if met else 1)


if __name__ == "__main__":
    main()
