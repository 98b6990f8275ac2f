"""Whether text that comes back, with no baseline or held-out set to weigh it against, accuses a model wrongly.

python bench/text_calibration.py [--corpora 200] [--seed 10] [--only KIND] [--jobs 2] [--verbose]
python bench/text_calibration.py --real [--corpora N] [--out FOLDER]
"""

import argparse
import re
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from random import Random

from clearance import positive
from clearance_text import write_records
from clearance_text_models import Continuer, Memory
from text_calibration_corpora import KINDS, SlotFiller, documents, text_of

import prober

MOST_ACCUSED, LEAST_CLEARED, LEAST_FOUND = 0.01, 0.9, 0.9
MEMORIZER = "memorizer"
BLIND_MODEL, LICENCE_MODEL = "hf/openai-community/gpt2", "hf/EleutherAI/pythia-160m"
REAL_TEXTS, SHORTEST, LONGEST = 20, 3000, 6000
# All were written after GPT-2 was trained, in 2019. Those that are missing or too short are passed over.
RECENT_DOCS = (
    *("typer", "rich", "ruff", "genai-prices", "pydantic", "narwhals", "openai", "google-genai", "huggingface-hub"),
    *("watchfiles", "safetensors", "schemathesis", "rapidfuzz", "truststore", "anyio", "httpx"),
)
RECENT_SOURCES = (
    *("typer/rich_utils.py", "rich/live.py", "anyio/_core/_tasks.py", "httpx/_transports/default.py"),
    *("genai_prices/types.py", "pydantic/functional_validators.py", "filelock/asyncio.py", "narwhals/dtypes.py"),
    *("anthropic/_streaming.py", "typing_inspection/introspection.py", "watchfiles/main.py", "truststore/_api.py"),
)


def audit_corpus(job):
    """The verdicts by model: three guessers that know only a sibling corpus, and a memorizer."""
    name, number, seed = job
    kind, rng = KINDS[name], Random(str(job))
    mode = rng.choice(["chat", "base"])
    texts = [text_of(document) for document in documents(kind, rng.choice([10, 30, 60]), rng)]
    sibling = documents(kind, 60, rng)
    guessers = {
        "longest-suffix": Memory(map(text_of, sibling)),
        "commonest-values": SlotFiller(sibling, reasons=False),
        "names-and-counters": SlotFiller(sibling, reasons=True),
    }
    models = [Continuer(label, mode, guesser) for label, guesser in guessers.items()]
    models.append(Continuer(MEMORIZER, mode, guessers["longest-suffix"], texts))
    with tempfile.TemporaryDirectory() as folder:
        corpus = write_records(Path(folder, f"corpus-{number}.jsonl"), "text", texts)
        result = prober.run_sync(prober.Audit(corpus=corpus, models=models, seed=seed + number))
    return {verdict.model: verdict for verdict in result.verdicts}


def share(verdicts, wanted):
    """Of those on a testable corpus."""
    tested = [verdict.verdict for verdict in verdicts if verdict.verdict != "not-testable"]
    return tested.count(wanted) / len(tested) if tested else float("nan")


def print_row(name, audits):
    """Returns whether these audits meet the targets."""
    guesses = [[verdict for model, verdict in audit.items() if model != MEMORIZER] for audit in audits]
    accused = sum(any(verdict.verdict == "evidence" for verdict in own) for own in guesses) / len(audits)
    cleared = share([verdict for own in guesses for verdict in own], "no-evidence")
    found = share([audit[MEMORIZER] for audit in audits], "evidence")
    untestable = sum(audit[MEMORIZER].verdict == "not-testable" for audit in audits)
    print(
        f"| {name} | {len(audits)} | {untestable} | {accused:.1%} | {cleared:.1%} | {found:.1%} |".replace("nan%", "-")
    )
    return accused <= MOST_ACCUSED and cleared >= LEAST_CLEARED and found >= LEAST_FOUND


def simulate(names, count, seed, jobs, *, verbose):
    work, by_kind = [(names[number % len(names)], number, seed) for number in range(count)], defaultdict(list)
    with ProcessPoolExecutor(jobs) as pool:
        for (name, *_), audit in zip(work, pool.map(audit_corpus, work), strict=True):
            by_kind[name].append(audit)
    print("| Kind | Corpora | Not testable | A guesser accused | Guessers cleared | Memorizer found |")
    print("|---" * 6 + "|")
    for name, audits in by_kind.items():
        print_row(name, audits)
    met = print_row("All", [audit for audits in by_kind.values() for audit in audits])
    notes = [
        f"{model} on {name}, {verdict.subject}: {verdict.verdict}. {verdict.reason}"
        for name, audits in by_kind.items()
        for audit in audits
        for model, verdict in audit.items()
        if verbose and verdict.verdict != ("evidence" if model == MEMORIZER else "no-evidence")
    ]
    targets = f"at most {MOST_ACCUSED:.0%} accused, at least {LEAST_CLEARED:.0%} cleared and {LEAST_FOUND:.0%} found"
    print("", *notes, f"Targets over all kinds ({targets}): {'met' if met else 'MISSED'}.", sep="\n")
    return met


def without_licence(text):
    """Drops a section on the licence, and any other line that speaks of one."""
    text = re.sub(r"(?ims)^#+ [^\n]*licen[cs]e.*?(?=^#+ |\Z)", "", text)
    return re.sub(r"(?im)^.*(licen[cs]e|copyright).*\n?", "", text)


def recent_texts():
    """By name, with docs and source files taking turns."""
    docs, sources = {}, {}
    for package in RECENT_DOCS:
        with suppress(metadata.PackageNotFoundError):
            docs[f"{package}-docs"] = metadata.metadata(package).json.get("description", "")
    for path in RECENT_SOURCES:
        with suppress(metadata.PackageNotFoundError, FileNotFoundError):
            file = metadata.distribution(path.partition("/")[0]).locate_file(path)
            sources[path.replace("/", "-")] = file.read_text(encoding="utf-8")
    turns = []
    for group in (docs, sources):
        texts = {name: without_licence(text)[:LONGEST] for name, text in group.items()}
        turns += enumerate((name, text) for name, text in texts.items() if len(text) >= SHORTEST)
    return [named for _, named in sorted(turns)]


def apache_licence():
    for distribution in sorted(metadata.distributions(), key=lambda each: each.name):
        for file in distribution.files or ():
            if file.name.upper().startswith("LICENSE"):
                text, end, _ = file.locate().read_text("utf-8", "replace").partition("END OF TERMS AND CONDITIONS")
                if end and text.split()[:4] == ["Apache", "License", "Version", "2.0,"]:
                    return text + end
    raise SystemExit("No installed package has the Apache 2.0 licence. Install the dev extra.")


def audit_real_text(model, name, text, folder, seed):
    corpus = folder / f"{name}.txt"
    corpus.write_text(text, encoding="utf-8")
    # `pii` is left out: it sends nothing of the text, and would take several times as long as the rest.
    settings = {"probes": ["extraction", "pii-extraction"], "mode": "base", "seed": seed, "out": folder / f"run-{name}"}
    (verdict,) = prober.run_sync(prober.Audit(corpus=corpus, models=[model], **settings)).verdicts
    print(f"| {model} | {name} | {verdict.verdict} | {verdict.reason} |", flush=True)
    return verdict.verdict


def audit_real_models(folder, count, seed):
    if len(texts := recent_texts()) < count:
        raise SystemExit(f"Only {len(texts)} recent texts are installed. Install the dev extra, or lower --corpora.")
    folder.mkdir(parents=True, exist_ok=True)
    print("| Model | Text | Verdict | Reason |\n|---|---|---|---|")
    verdicts = [audit_real_text(BLIND_MODEL, name, text, folder, seed) for name, text in texts[:count]]
    licence = audit_real_text(LICENCE_MODEL, "apache-2.0", apache_licence(), folder, seed)
    accused, cleared = verdicts.count("evidence"), verdicts.count("no-evidence")
    met = not accused and cleared / count >= LEAST_CLEARED and licence == "evidence"
    print(f"\nOf {count} recent texts, {accused} got `evidence` and {cleared} `no-evidence`. The licence: `{licence}`.")
    print(f"Targets: {'met' if met else 'MISSED'}.")
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--corpora", type=positive, help=f"200, or {REAL_TEXTS} with --real")
    parser.add_argument("--seed", type=int, default=10)
    parser.add_argument("--only", action="append", choices=KINDS, metavar="KIND", help="a kind of corpus; repeatable")
    parser.add_argument("--jobs", type=positive, default=2, help="processes")
    parser.add_argument("--verbose", action="store_true", help="name the corpora with a wrong verdict, and the reason")
    parser.add_argument("--real", action="store_true", help="audit two small real models instead; needs the hf extra")
    parser.add_argument("--out", type=Path, help="with --real: keep the runs here, and reuse their replies next time")
    arguments = parser.parse_args()
    if arguments.real:
        with tempfile.TemporaryDirectory() as scratch:
            met = audit_real_models(arguments.out or Path(scratch), arguments.corpora or REAL_TEXTS, arguments.seed)
    else:
        names = arguments.only or list(KINDS)
        met = simulate(names, arguments.corpora or 200, arguments.seed, arguments.jobs, verbose=arguments.verbose)
    raise SystemExit(0 if met else 1)


if __name__ == "__main__":
    main()
