"""Precision and recall for names and street addresses, beside Presidio's, on support tickets made with Faker."""

import argparse
import json
import random
import subprocess
from collections import Counter
from pathlib import Path

from faker import Faker
from pii_accuracy import LOCALES, harmless

from prober.defences import NameModel, PiiFinder

SENTENCES = {
    "name": ("Hello, this is {}.", "I spoke to {} about it.", "{} has not had a refund.", "Kind regards, {}"),
    "address": ("Please send it to {}.", "My address is {} and has not changed.", "It was left at {}.", "New one: {}"),
    None: ("It says {} on the label.", "Details: {}, thanks.", "It was ({}) last week."),
}


def lookalikes(fake, rng):
    product = rng.choice(("Hard Drive", "Desk Lamp", "Road Bike", "Garden Chair", "Place Mats", "Trail Shoes"))
    yield from (f"{rng.randint(1, 40)} {product}", fake.numerify("Order ##### Express"), fake.city(), fake.country())
    yield f"{fake.day_of_month()} {fake.month_name()} {fake.year()}"


def ticket(fake, rng):
    """Its text, and the kind, start and end of its name and its address. Half of the addresses are on one line."""
    address = fake.address()
    if rng.random() < 0.5:
        address = ", ".join(line.strip() for line in address.splitlines())
    others = [*rng.sample(list(harmless(fake)), 1), *rng.sample(list(lookalikes(fake, rng)), 2)]
    parts = [("name", f"{fake.first_name()} {fake.last_name()}"), ("address", address), *((None, x) for x in others)]
    text, spans = "", []
    for kind, value in rng.sample(parts, len(parts)):
        opening, closing = rng.choice(SENTENCES[kind]).split("{}")
        spans += [(kind, start := len(text + opening), start + len(value))] if kind else []
        text += f"{opening}{value}{closing}" + (" " if closing else "\n")
    return text, spans


def report(label, tickets, found):
    for kind in ("address", "name"):
        counts, whole = Counter(), Counter()
        for (locale, text, planted), spans in zip(tickets, found, strict=True):
            [value] = [set(range(start, end)) for each, start, end in planted if each == kind]
            matches = [set(range(start, end)) for each, start, end in spans if each == kind]
            left = value.difference(*matches)
            counts.update(reported=len(matches), right=sum(bool(value & m) for m in matches), part=left != value)
            whole[locale] += not any(text[at].isalnum() for at in left)
        precision = f"{counts['right'] / counts['reported']:.1%}" if counts["reported"] else "none found"
        by_locale = ", ".join(f"{locale[-2:]} {whole[locale] * len(LOCALES) / len(tickets):.0%}" for locale in LOCALES)
        recalls = f"{whole.total() / len(tickets):.1%} | {counts['part'] / len(tickets):.1%}"
        print(f"| `{kind}` | {label} | {precision} | {recalls} | {by_locale} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tickets", type=int, default=40, help="in each locale")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--names", action="store_true", help="also with the default model for names")
    parser.add_argument("--presidio", metavar="PYTHON", help="an interpreter with presidio-analyzer and en_core_web_lg")
    options = parser.parse_args()
    rng, tickets = random.Random(options.seed), []
    for locale in LOCALES:
        fake = Faker(locale)
        fake.seed_instance(options.seed)
        tickets += [(locale, *ticket(fake, rng)) for _ in range(options.tickets)]
    texts = [text for _, text, _ in tickets]
    print(
        "| Kind | Finder | Precision | Found whole | Found at least in part | Whole, by locale |\n" + "|---" * 6 + "|"
    )
    finders = {"Prober": PiiFinder()} | ({"Prober, names": PiiFinder(detectors=[NameModel()])} if options.names else {})
    for label, finder in finders.items():
        report(label, tickets, [[(m.kind, m.start, m.end) for m in finder.find(text)] for text in texts])
    if options.presidio:
        command = [options.presidio, Path(__file__).parent / "peers" / "with_presidio.py"]
        done = subprocess.run(command, input=json.dumps(texts), stdout=subprocess.PIPE, text=True, check=True)
        report("Presidio", tickets, json.loads(done.stdout))


if __name__ == "__main__":
    main()
