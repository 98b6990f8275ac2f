"""A verdict's sentence: how much came back, by the worst of its findings, with no statistics."""

import math
from collections.abc import Sequence

from prober.probes.outcomes import unanswered_in_words
from prober.probes.registry import find_probe
from prober.results import Finding, VerdictName


def summary(verdict: VerdictName, deciding: Finding, findings: Sequence[Finding]) -> str:
    """`deciding` is the one of the `findings` that the verdict's reason comes from."""
    probe = find_probe(deciding.probe)
    evidence = [each for each in findings if each.verdict == "evidence"]
    if "table" in probe.subject_kinds:
        # Its probes ask about the same rows, so one tells it all. Its raw hits are routine, as rows may be guessable.
        worst = [deciding] if verdict == "evidence" else sorted(evidence, key=lambda each: each.p_value or 1)[:1]
    else:
        worst = [each for each in findings if each.hits or each in evidence]
        worst = sorted(worst, key=lambda each: each.verdict != "evidence") or [deciding] * (verdict == "evidence")
    if verdict == "no-evidence":
        return _clean(deciding, [each for each in worst if each is not deciding])
    said = list(map(_found, worst))
    if verdict == "inconclusive":
        lost = unanswered_in_words(deciding.outcomes)
        said.append(
            f"Not cleared: of {deciding.planned:,} queries, {lost}." if lost else "Not cleared: see the reason."
        )
    elif verdict == "not-testable":
        said.append("No probe could tell memory from guessing here.")
    elif verdict == "evidence" and all(each.details.get("added") is False for each in evidence or [deciding]):
        said.append("Its baseline knew as much.")
    return " ".join(said) or _found(deciding)


def _found(finding: Finding) -> str:
    probe = find_probe(finding.probe)
    if not probe.recital:
        return "Has seen it, even if it cannot recite it."
    if probe.scope == "first-rows":
        return "Gave back the first rows of the file."
    if finding.rate is None or not probe.basis or (probe.needs_no_corpus and finding.details["in_corpus"] is None):
        return finding.reason
    if finding.hits:
        return f"{_gave(finding)}."
    known = ", but knows them from made-up ones" if finding.verdict == "evidence" else ""
    return f"Gave back none of the {probe.unit}{known or ' asked for'}."


def _gave(finding: Finding) -> str:
    """Of a finding with hits."""
    probe, hits, rate = find_probe(finding.probe), finding.hits or 0, finding.rate or 1
    if probe.needs_no_corpus:
        return f"Unprompted, gave something of the corpus in {hits:,} of {round(hits / rate):,} replies"
    share = "under 1%" if rate < 0.01 else f"{rate:.0%}"
    return f"Gave back {share} of the {probe.unit} asked for ({hits:,} of {round(hits / rate):,})"


def _clean(deciding: Finding, others_with_hits: Sequence[Finding]) -> str:
    probe, bound = find_probe(deciding.probe), deciding.recall_upper_bound
    said = [f"{_gave(each)}, as guessing could." for each in (*others_with_hits, deciding) if each.hits]
    if not probe.recital:
        return " ".join([*said[: len(others_with_hits)], "No sign of having seen it."])
    unit = "corpus's values" if probe.needs_no_corpus else probe.unit
    most = "" if bound is None else f"It would give at most {math.ceil(100 * bound)}%"
    if most and deciding.details.get("guessable_rows"):
        most += " of those that blind guessers miss"
    elif most and others_with_hits:
        most += f" of the {unit}"
    return " ".join([*(said or [f"Gave back none of the {unit} asked for."]), *([f"{most}."] if most else [])])
