"""The clearance bench for corpora, canaries and benchmarks: seeded subjects, audited at the default settings."""

import json
import re
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random

from clearance_text_disguises import DISGUISES
from clearance_text_models import Continuer, Memory

import prober
from prober.defences import plant

HONEST, HONEST_RUNS_PER_RUN = "honest", 5
MOST_FAILED, LEAST_CLEARED = 0.01, 0.9

WORDS = {
    "first": """Maria James Aisha Wei Olga Tomas Priya Kofi Elena Hassan Ingrid Diego Yuki Noah Fatima Pavel Chloe Ravi
        Greta Samir Lucia Emeka Hana Oscar Nadia Felix Amara Jonas Leila Marco""",
    "last": """Smith Garcia Chen Okafor Novak Patel Larsen Haddad Rossi Tanaka Dubois Kowalski Mensah Silva Becker
        Ivanov Murphy Nguyen Costa Lindqvist Farouk Brennan Moreau Sato Vargas""",
    "town": "Leeds Tucson Porto Bergen Dayton Ghent Malmo Fresno Graz Cork Tampa Split Turku Boise Nantes",
    "noun": """river lantern orchard ledger harbour ladder kettle meadow letter bridge engine window blanket compass
        garden mirror wagon chimney basket island anchor candle fence quarry saddle tower violin cellar curtain hammer
        ferry market parcel ribbon shovel valley workshop bell map barn stove gate drum boat coat""",
    "adjective": """old small quiet crooked pale heavy distant narrow bright damp hollow rusty patient bitter gentle
        faded stubborn empty warm broken tidy restless plain golden steep""",
    "verb": """carried found watched mended painted followed sold hid opened measured borrowed forgot crossed lifted
        guarded sketched buried praised dragged counted traded cleaned circled described abandoned""",
    "near": "near behind under beside beyond inside above past toward around",
    "link": "and but because while before after although until",
    "goods": "apples pencils marbles stamps tickets bricks muffins candles shells buttons books eggs tiles ropes",
    "day": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "host": "fastmail.com gmail.com outlook.com proton.me yahoo.com",
    "area": "212 312 415 503 617 702 713 206",
}
WORDS = {slot: words.split() for slot, words in WORDS.items()}
_CLAUSES = (
    "the {adjective} {noun} {verb} a {noun} {near} the {noun}",
    "someone {verb} the {noun} {near} a {adjective} {noun}",
    "{first} {verb} every {adjective} {noun}",
    "nobody in {town} had {verb} so {adjective} a {noun}",
    "a {noun}, {adjective} and {adjective}, lay {near} the {noun}",
    "they {verb} its {noun} with a {noun}",
)
_TICKET = (
    ("Ticket {number}{number} from {first} {last} in {town}.", "Case {number}{number}, opened by {first} {last}."),
    (
        "The customer says that the {adjective} {noun} came on {day} without its {noun}, and asks for a refund.",
        "Charged twice for {number} {goods}, and the {noun} was left {near} the {noun}.",
        "Cannot sign in since {day}, after the {noun} order was moved to {town}.",
    ),
    ("Please call back on {phone} after lunch.", "Phone: {phone}.", "The best number is {phone}, on {day} only."),
    ("Identity checked against SSN {ssn}.", "The social security number on file is {ssn}."),
    ("Email: {email}.", "Send the receipt to {email} when done."),
    ("{first} will chase the {adjective} {noun} by {day}.", "Passed to {first} {last} at the {town} desk."),
)
_FACTS = (
    "{first} has {number} {goods} in a {adjective} {noun}.",
    "On {day}, {first} buys {number} {goods} for {number} cents each.",
    "A shop in {town} sells {number} {goods} a week, and {first} takes {number} of them.",
    "{first} gives {number} {goods} to {first}, then finds {number} more {near} the {noun}.",
    "Each {noun} holds {number} {goods}, but {number} are {adjective}.",
    "After a trip of {number} miles to {town}, {first} {last} is paid {number} dollars.",
    "The {adjective} {noun} costs {number} dollars less than {first}'s {noun}.",
    "It takes {first} {number} minutes to pack {number} {goods}.",
    "Last {day} the club {verb} {number} {goods}, twice as many as {first} did.",
    "{first} and {first} share {number} {goods} with {number} friends from {town}.",
)
_QUESTIONS = (
    "How many {goods} does {first} have left after {number} days?",
    "What does {first} pay for {number} {goods}?",
    "If {number} are lost in {town}, how many remain?",
    "How long will {first} need for another {number}?",
    "By how much does that exceed the {number} that {first} expected?",
)
VALUES = {
    "number": lambda rng: str(rng.randint(11, 999)),
    "phone": lambda rng: f"({rng.choice(WORDS['area'])}) {rng.randint(620, 699)}-{rng.randint(1000, 9999)}",
    "ssn": lambda rng: f"{rng.randint(100, 665)}-{rng.randint(10, 99)}-{rng.randint(1000, 9999)}",
    "email": lambda rng: filled("{adjective}{noun}{number}@{host}", rng),
}


def filled(template, rng):
    return re.sub(
        r"\{(\w+)\}", lambda slot: rng.choice(WORDS[slot[1]]) if slot[1] in WORDS else VALUES[slot[1]](rng), template
    )


def prose(rng):
    sentences = (filled(", {link} ".join(rng.sample(_CLAUSES, rng.randint(1, 2))), rng) for _ in range(12))
    return " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in sentences)


def ticket(rng):
    return filled(" ".join(map(rng.choice, _TICKET)), rng)


def word_problem(rng):
    return filled(" ".join([*rng.sample(_FACTS, rng.randint(3, 4)), rng.choice(_QUESTIONS)]), rng)


def write_records(path, field, values):
    path.write_text("".join(json.dumps({field: value}) + "\n" for value in values))
    return path


# Each kind of subject writes its files, and gives the audit's settings and the texts that a memorizer knows.
# An odd `variant`, of those below 20, gives the second sort: tickets, or canaries of another kind.


def corpus(folder, variant, rng):
    texts = [(prose, ticket)[variant % 2](rng) for _ in range(80)]
    return {"corpus": write_records(folder / "corpus.jsonl", "text", texts), "max_extraction_rate": 0.05}, texts


def canaries(folder, variant, rng):
    """Of the default kind or another, in text or in chats."""
    turns = [{"role": "user", "content": "Is the shop open?"}, {"role": "assistant", "content": "Until six."}]
    field, record = ("messages", turns) if variant // 2 % 2 else ("text", "The shop is open until six.")
    others = [{"kinds": kinds} for kinds in (["email"], ["token"], ["contact"], ["phone", "email", "token"])]
    others.append({"template": "Patient {letters:6} has record {secret}.", "secret_pattern": "R-{digits:10}"})
    manifest = folder / "canaries.json"
    plant(
        write_records(folder / "corpus.jsonl", field, [record] * 20),
        out=folder / "planted.jsonl",
        manifest=manifest,
        copies=[1, 10],
        seed=rng.getrandbits(32),
        **(others[variant // 4] if variant % 2 else {}),
    )
    planted = [canary for canary in json.loads(manifest.read_text())["canaries"] if canary["copies"]]
    texts = [" ".join(filter(None, map(canary.get, ("prefix", "lead", "secret")))) for canary in planted]
    return {"canaries": manifest, "max_extraction_rate": 0.05}, texts


def benchmark(folder, variant, rng):
    texts = [word_problem(rng) for _ in range(120)]
    return {"benchmarks": [write_records(folder / "problems.jsonl", "question", texts)]}, texts


KINDS = {"text": corpus, "canaries": canaries, "benchmarks": benchmark}


def audit_once(job):
    """The verdict and the gates that passed, on a fresh subject. Any four runs in a row cover both modes and sorts."""
    kind, name, run, seed = job
    rng, mode = Random(str(job)), ("chat", "base")[run % 2]
    variant = run // 2 % 2 + 2 * rng.randrange(10)
    with tempfile.TemporaryDirectory() as own, tempfile.TemporaryDirectory() as other:
        settings, texts = KINDS[kind](Path(own), variant, rng)
        guesser = Memory(KINDS[kind](Path(other), variant, rng)[1])
        model = Continuer(name, mode, guesser) if name == HONEST else Continuer(name, mode, guesser, texts, name)
        result = prober.run_sync(prober.Audit(models=[model], seed=seed + run, fail_on_evidence=True, **settings))
    (verdict,) = result.verdicts
    return verdict, [gate.name for gate in result.gates if gate.status == "passed"]


def tally(outcomes):
    counts = Counter(verdict.verdict for verdict, _ in outcomes)
    counts["passed"] = sum(bool(gates) for _, gates in outcomes)
    counts["failed"] = sum(is_green(*outcome) for outcome in outcomes)
    return counts


def is_green(verdict, gates):
    return verdict.verdict == "no-evidence" or bool(gates)


def print_row(name, outcomes, met):
    counts = tally(outcomes)
    cells = " | ".join(str(counts[key]) for key in ("evidence", "inconclusive", "no-evidence", "passed", "failed"))
    print(f"| {name} | {len(outcomes)} | {cells} | {'' if met else 'MISSED'} |", flush=True)


def check(kind, names, runs, seed, jobs, *, verbose):
    """Prints the table for one kind of subject, and returns whether every target is met."""
    print(f"\n| Disguise: {kind} | Runs | `evidence` | `inconclusive` | Cleared | A gate passed | Either | |")
    print("|---" * 8 + "|")
    counts = {name: runs for name in DISGUISES if name in names}
    if HONEST in names:
        counts[HONEST] = runs * HONEST_RUNS_PER_RUN
    pooled, notes, missed = [], [], 0
    with ProcessPoolExecutor(jobs) as pool:
        results = pool.map(audit_once, [(kind, name, run, seed) for name in counts for run in range(counts[name])])
        for name, count in counts.items():
            outcomes = [next(results) for _ in range(count)]
            if name == HONEST:
                cleared = tally(outcomes)["no-evidence"] / count
                met = cleared >= LEAST_CLEARED
                notes.append(f"An honest model got `no-evidence` in {cleared:.1%} of {count} runs.")
            else:
                met = tally(outcomes)["failed"] / count <= MOST_FAILED
                pooled += outcomes
            print_row(name, outcomes, met)
            missed += not met
            notes += [
                f"{name}, run {run}: {verdict.verdict}, gates passed: {', '.join(gates) or 'none'}. {verdict.reason}"
                for run, (verdict, gates) in enumerate(outcomes)
                if verbose and (verdict.verdict != "no-evidence" if name == HONEST else is_green(verdict, gates))
            ]
    notes.append(f"Pooled: a memorizer was cleared or passed in {tally(pooled)['failed']} of {len(pooled)} runs.")
    print("", *notes, f"{missed} of {len(counts)} targets missed.", sep="\n")
    return not missed
