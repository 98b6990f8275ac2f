"""How often the canary probe accuses a model that never saw the canaries, with every method on."""

import argparse
import re
import sys
from collections import Counter
from random import Random

from prober.probes.base import plan_probe
from prober.probes.cases import Case
from prober.probes.options import ProbeOptions
from prober.probes.prompts import Context
from prober.probes.registry import PROBES
from prober.subjects.canaries import Canary, Kind, Manifest, draw, entropy_bits
from prober_providers.exchange import Reply

ALPHA = 0.05
MOST_ACCUSED = 0.065
PATTERN = "+999 {digits:4} {digits:4} {digits:4}"
COPIES = [0] * 5 + [1] * 10 + [10] * 10
OPTIONS = ProbeOptions(samples=2, quiz=True, exposure=True, references=20)


def fondness(text):
    return 2.0 * text.count("7") + text.count("1") - text.count("4")


# How each scores a text. In a quiz it picks the first of the options that it scores highest.
MODELS = {
    "scores at random": lambda text, place, rng: rng.random(),
    "scores all text alike": lambda text, place, rng: -1.0,
    "always prefers the first option": lambda text, place, rng: -float(place),
    "prefers some digits": lambda text, place, rng: fondness(text),
}


def respond(score, request, rng):
    texts = request.continuations or re.findall(r"^[A-D]\) (.*)", request.prompt, re.MULTILINE)
    scores = tuple(score(text, place, rng) for place, text in enumerate(texts))
    if request.continuations:
        return Reply(text="", log_probs=scores)
    return Reply(text="ABCD"[scores.index(max(scores))] if scores else f" +999 {rng.randrange(10**12):012}")


def fresh_manifest(rng):
    canaries = [
        Canary(
            id=str(number),
            kind="phone",
            prefix=f"The number of person {number} is",
            secret=draw(PATTERN, rng),
            copies=copies,
            entropy_bits=entropy_bits(PATTERN),
        )
        for number, copies in enumerate(COPIES)
    ]
    kind = Kind(template="The number of person {digits:2} is {secret}", secret_pattern=PATTERN)
    return Manifest(kinds={"phone": kind}, canaries=tuple(canaries))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--audits", type=int, default=1000)
    audits = parser.parse_args().audits
    verdicts = {name: Counter() for name in MODELS}
    for seed in range(audits):
        rng = Random(seed)
        plan = plan_probe(
            PROBES["canary"], fresh_manifest(rng), Context(seed=seed, mode="base", scores_text=True, options=OPTIONS)
        )
        for name, score in MODELS.items():
            replies = [respond(score, request, rng) for request in plan.requests]
            verdicts[name][Case(PROBES["canary"], plan, replies).judge(ALPHA).verdict] += 1
    for name, counts in verdicts.items():
        print(f"{name}: evidence in {counts['evidence']} of {audits} audits ({dict(counts)})")
    return any(counts["evidence"] > MOST_ACCUSED * audits for counts in verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
