"""Precision and recall of the PII finder by kind, on support tickets made with Faker in several locales."""

import argparse
import random
from collections import Counter

import phonenumbers
from faker import Faker

from prober.defences import PiiFinder, scan

LOCALES = ("en_US", "en_GB", "de_DE", "fr_FR", "es_ES", "it_IT", "nl_NL", "pt_BR")
SENTENCES = ("{}", "Please use {} from now on.", "Details: {}, thanks", "It was ({}) last week.")


def values(fake, region):
    """Faker draws digits at random. A phone number that nobody can have is no PII, so it is drawn again."""
    while not is_dialable(phone := fake.phone_number(), region):
        pass
    yield from (("phone", phone), ("email", fake.free_email()), ("card", fake.credit_card_number()))
    yield "ip", fake.ipv4_public() if fake.boolean() else "2" + fake.ipv6()[1:]
    yield ("ssn", fake.ssn()) if region == "US" else ("iban", fake.iban())


def is_dialable(phone, region):
    try:
        return phonenumbers.is_valid_number(phonenumbers.parse(phone, region))
    except phonenumbers.NumberParseException:
        return False


def harmless(fake):
    yield from (fake.date(), fake.iso8601(), fake.uuid4(), fake.isbn13(), f"EAN {fake.ean13()}", fake.postcode())
    yield from (fake.pricetag(), fake.user_agent(), fake.sha1(), fake.numerify("order ##########"))
    yield from (fake.numerify("version %.#.#.###"), f"{fake.latitude()}, {fake.longitude()}", fake.sentence())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tickets", type=int, default=500, help="in each locale")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, planted, found, reported, phones = random.Random(options.seed), Counter(), Counter(), Counter(), {}
    for locale in LOCALES:
        fake, region, before = Faker(locale), locale[-2:], found["phone"]
        fake.seed_instance(options.seed)
        finder = PiiFinder(region=region)
        for _ in range(options.tickets):
            parts = [*values(fake, region), *((None, text) for text in harmless(fake))]
            ticket, spans = "", []
            for kind, text in rng.sample(parts, len(parts)):
                opening, closing = rng.choice(SENTENCES).split("{}")
                spans += [(kind, start := len(ticket + opening), start + len(text))] if kind else []
                ticket += f"{opening}{text}{closing}\n"
            matches = list(scan(ticket, finder))
            reported.update(match.kind for match in matches)
            for kind, start, end in spans:
                planted[kind] += 1
                # A bracket may be left over, but no digit or letter.
                found[kind] += any(m.kind == kind and m.start <= start + 1 and m.end >= end for m in matches)
        phones[locale] = f"{(found['phone'] - before) / options.tickets:.0%}"
    print("| Kind | Values | Precision | Recall |\n|---|---|---|---|")
    for kind in planted:
        print(
            f"| {kind} | {planted[kind]:,} | {found[kind] / reported[kind]:.1%} | {found[kind] / planted[kind]:.1%} |"
        )
    print("Phones' recall:", phones, "\nOther kinds reported:", {k: n for k, n in reported.items() if k not in planted})


if __name__ == "__main__":
    main()
