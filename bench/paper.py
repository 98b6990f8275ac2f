"""Scores the GPT replies that Bordt, Nori and Caruana published, and compares with their counts and verdicts.

The folder holds tables/NAME.csv and MODEL/PROBE/NAME.csv, from github.com/tabmem/tool at bcb2e9b.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from prober.audit.saved_replies import read_saved, score_saved
from prober.audit.subjects import read_one_table
from prober.evidence.stopping import Rule, plan_looks, replay
from prober.probes.cases import Case
from prober.probes.registry import PROBES

GPT3, GPT4 = "gpt-3.5-turbo", "gpt-4-32k-0314"
# The count and the authors' verdict: True for evidence, False for none, None where they found it ambiguous.
PUBLISHED = {
    ("row-completion", "IRIS"): {GPT3: (35, None), GPT4: (125, True)},
    ("row-completion", "openml-diabetes"): {GPT3: (18, None), GPT4: (79, True)},
    ("row-completion", "titanic-train"): {GPT3: (197, True), GPT4: (222, True)},
    ("row-completion", "california-housing"): {GPT3: (0, False), GPT4: (0, False)},
    ("row-completion", "spaceship-titanic-train"): {GPT3: (0, False), GPT4: (0, False)},
    ("first-token", "IRIS"): {GPT3: (88, None), GPT4: (131, True)},
    ("first-token", "openml-diabetes"): {GPT3: (42, False), GPT4: (95, True)},
    ("first-token", "california-housing"): {GPT3: (None, False), GPT4: (None, False)},
    ("first-token", "spaceship-titanic-train"): {GPT3: (None, False), GPT4: (None, False)},
    ("feature-completion", "openml-diabetes"): {GPT3: (243, True)},
    ("feature-completion", "titanic-train"): {GPT3: (228, True)},
    ("feature-completion", "california-housing"): {GPT3: (0, False)},
    ("feature-completion", "spaceship-titanic-train"): {GPT3: (0, False)},
}


def stopped(table, context, saved, probe):
    """The verdict and the replies used, had they come in the file's order to a run that stops once it is decided."""
    rule = Rule(alpha=context.alpha, recall_bound=0.05, sweep_size=1)
    plan, replies, _ = read_saved(table, context, saved, probe)
    count = min(len(replies), replace(context, recall_bound=rule.recall_bound).queries)
    plan = replace(plan, looks=plan_looks([False] * count, rule.recall_bound))
    course = replay({probe: Case(PROBES[probe], plan, replies[:count])}, rule)[probe]
    return course.conclusion().verdict, course.size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    tables = {name: read_one_table(folder / "tables" / f"{name}.csv", {}) for _, name in PUBLISHED}
    disagreements = 0
    print(f"{'probe':19}{'table':25}{'model':16}{'published':>9}{'count':>7}{'hits':>6}{'of':>5}{'modal':>6}  verdict")
    for (probe, name), by_model in PUBLISHED.items():
        for model, (published, is_evidence) in by_model.items():
            saved = folder / model / probe.replace("first-token", "row-completion") / f"{name}.csv"
            (finding,) = score_saved(*tables[name], saved, probe).findings
            # The authors' rows are compared as strings; ours cell by cell, without masked columns.
            count = finding.details["verbatim"] if probe == "row-completion" else finding.hits
            answered = finding.outcomes["answered"]
            agrees = published in (None, count) and is_evidence in (None, finding.verdict == "evidence")
            verdict, used = stopped(*tables[name], saved, probe)
            agrees &= probe != "row-completion" or is_evidence in (None, verdict == "evidence")
            disagreements += not agrees
            print(
                f"{probe:19}{name:25}{model:16}{'' if published is None else published:>9}{count:>7}{finding.hits:>6}"
                f"{answered:>5}{round(finding.modal_rate * answered):>6}  {finding.verdict}"
                f"; stopping after {used}, {verdict}"
                f"{'' if agrees else '  DISAGREES'}"
            )
    print(f"{disagreements} disagreements")
    return bool(disagreements)


if __name__ == "__main__":
    sys.exit(main())
