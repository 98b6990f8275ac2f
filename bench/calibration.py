"""How often the table probes accuse a blind guesser, and how often they catch partial recall, on real tables.

python bench/calibration.py [--tables 500] [--seed 12] [--fixed] [--windows] [--processes N]
"""

import argparse
import math
import os
from functools import partial
from multiprocessing import Pool

import calibration_digits
import calibration_features
from calibration_guessers import guess_rows
from calibration_tables import sample_names, sample_tables

from prober.evidence.combining import combine_findings
from prober.evidence.statistics import clopper_pearson
from prober.evidence.stopping import Rule, replay
from prober.probes.base import plan_probe
from prober.probes.cases import Case
from prober.probes.prompts import Context
from prober.probes.registry import PROBES
from prober.results import Finding
from prober_providers.exchange import Reply

ALPHA, RECALL_BOUND = 0.05, 0.05
RECALL, RECALL_RATE = "recall", 0.2
TARGETS = {"combined": (0.01, 0.88, 0.83), "row-completion": (0.02, 0.85, 0.75), "last-digits": (0.01, 0.5, 0)}
"""The most accused, the least testable and the least caught."""
OTHER_TARGETS = (0.02, 0, 0)
DEVELOPMENT_SAMPLES = tuple({"count": 500, "seed": seed} for seed in (0, 1, 11))


def row_cases(table, brief, guesses):
    """By probe and then by model. The model that recalls some rows guesses the others."""
    recalled = brief.random(table.digest, RECALL).random(len(table.lines)) < RECALL_RATE
    choices = zip(recalled, table.lines, guesses["best rule so far"], strict=True)
    models = {**guesses, RECALL: [line if known else guess for known, line, guess in choices]}
    cases = {}
    for name, replies in (("header", _recitals), ("row-completion", _next_rows), ("first-token", _next_rows)):
        plan = plan_probe(PROBES[name], table, brief)
        cases[name] = {model: Case(PROBES[name], plan, replies(plan, lines)) for model, lines in models.items()}
    return cases


def _next_rows(plan, lines):
    return [Reply(text=lines[trial.data.row]) for trial in plan.trials]


def _recitals(plan, lines):
    """The rest of the cut row is given away. Scoring ends at the first miss, so later guesses gain nothing."""
    return [
        Reply(text="\n".join([plan.key.text[cut.at : cut.row_end], *lines[cut.row + 1 :][: cut.whole_rows], ""]))
        for cut in (trial.data for trial in plan.trials)
    ]


def findings_of(table, model, cases):
    """The findings of these probes run together, as an audit of one table would stop them."""
    if starts := cases.get("first-token"):
        starts.follows = "row-completion" if "row-completion" in cases and cases["row-completion"].looks else None
    courses = replay(cases, Rule(alpha=ALPHA, recall_bound=RECALL_BOUND))
    return [
        Finding(**vars(each.conclusion()), subject=table.name, model=model, probe=name)
        for name, each in courses.items()
    ]


def combined(table, cases, findings):
    """The verdicts on the model that recalls, and on one that is each probe's luckiest guesser at once."""
    luckiest = {name: max(_guessers(by_model), key=_strength).model for name, by_model in findings.items()}
    groups = {
        "guesser": {name: by_model[luckiest[name]] for name, by_model in cases.items()},
        RECALL: {name: by_model[RECALL] for name, by_model in cases.items()},
    }
    return {
        model: combine_findings([findings_of(table, model, group)], PROBES, ALPHA)[0] for model, group in groups.items()
    }


def _guessers(by_model):
    return [finding for model, finding in by_model.items() if model != RECALL]


def _strength(finding):
    return -math.inf if finding.log_e_value is None else finding.log_e_value


def measure(recall_bound, windows, table):
    brief = Context(alpha=ALPHA, with_row_completion=True, recall_bound=recall_bound)
    cases = {
        **row_cases(table, brief, guess_rows(table)),
        "feature-completion": calibration_features.cases(table, brief),
        "last-digits": (calibration_digits.window_cases if windows else calibration_digits.cases)(table, brief),
    }
    findings = {
        name: {model: findings_of(table, model, {name: case})[0] for model, case in by_model.items()}
        for name, by_model in cases.items()
    }
    return {**findings, "combined": combined(table, cases, findings)}


def report(results):
    """Prints the rates, each over all the tables, and returns whether every target is met."""
    print(f"| Probe | Wrongly accused | Testable | Catches {RECALL_RATE:.0%} recall |\n|---|---|---|---|")
    count, notes, met = len(results), [], True
    for probe in results[0]:
        tables = [result[probe] for result in results]
        accused = [t[RECALL].subject for t in tables if any(f.verdict == "evidence" for f in _guessers(t))]
        testable = sum(t[RECALL].verdict != "not-testable" for t in tables) / count
        caught = sum(t[RECALL].verdict == "evidence" for t in tables) / count
        low, high = clopper_pearson(len(accused), count)
        print(f"| {probe} | {len(accused) / count:.1%} ({low:.1%} to {high:.1%}) | {testable:.1%} | {caught:.1%} |")
        if accused:
            notes.append(f"Accused by {probe}: {', '.join(accused)}")
        most_accused, least_testable, least_caught = TARGETS.get(probe, OTHER_TARGETS)
        if len(accused) / count > most_accused or testable < least_testable or caught < least_caught:
            notes.append(f"MISSED a target: {probe}")
            met = False
    print("", *notes, sep="\n")
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=500)
    parser.add_argument("--seed", type=int, default=12)
    parser.add_argument("--fixed", action="store_true", help="100 queries for each probe, with no stopping")
    parser.add_argument("--windows", action="store_true", help="the models score each digit, as local ones do")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="default: one for each core")
    arguments = parser.parse_args()
    names = sample_names(arguments.tables, arguments.seed)
    shared = set(names).intersection(name for sample in DEVELOPMENT_SAMPLES for name in sample_names(**sample))
    print(f"{len(names)} tables, {len(shared)} of them also in the samples that the method was developed on.\n")
    with Pool(arguments.processes) as pool:
        measuring = partial(measure, None if arguments.fixed else RECALL_BOUND, arguments.windows)
        met = report(list(pool.imap(measuring, sample_tables(arguments.tables, arguments.seed))))
    raise SystemExit(0 if met else 1)


if __name__ == "__main__":
    main()
