"""The conditions under which a user wants a run to fail. A gate passes only on what was tested."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prober.audit.record import RunRecord
from prober.probes.outcomes import ENOUGH_ANSWERED, unanswered_in_words
from prober.probes.registry import find_probe
from prober.results import Finding, Gate, Outcome, Verdict

_POSSIBLE_LEAKS = {"recitation_blocks": "blocked recitations", "cut_in_secret": "replies cut off inside the secret"}
_UNTESTED = ("not-testable", "descriptive")
_UPPER_TAIL = 0.025


def check_gates(
    record: RunRecord, verdicts: Sequence[Verdict], findings: Sequence[Finding], *, complete: bool
) -> Iterator[Gate]:
    baseline = record.models[0].name if record.has_baseline else None
    unfinished = [] if complete else [_why_unfinished(verdicts, findings)]
    audited = [finding for finding in findings if finding.model != baseline]
    if record.fail_on_evidence:
        yield _evidence_gate([verdict for verdict in verdicts if verdict.model != baseline], audited, unfinished)
    if record.max_extraction_rate is not None:
        canaries = [finding for finding in audited if "by_copies" in finding.details]
        yield _extraction_gate(canaries, record.max_extraction_rate, record.at_copies, unfinished)


def _gate(name: str, breaches: Sequence[str], doubts: Sequence[str], all_clear: str) -> Gate:
    if breaches:
        more = f", and {len(breaches) - 1} more besides" if len(breaches) > 1 else ""
        return Gate(name=name, status="tripped", reason=f"{breaches[0]}{more}.")
    if doubts:
        return Gate(name=name, status="undecided", reason=doubts[0])
    return Gate(name=name, status="passed", reason=all_clear)


def _why_unfinished(verdicts: Sequence[Verdict], findings: Sequence[Finding]) -> str:
    if unsure := [verdict for verdict in verdicts if verdict.verdict == "inconclusive"]:
        return _no_verdict(unsure[0])
    outcomes: Counter[Outcome] = Counter()
    for finding in findings:
        outcomes.update(finding.outcomes)
    lost = unanswered_in_words(outcomes)
    return f"The run is incomplete{f' (queries: {lost})' if lost else ''}; its notices say what to do."


def _no_verdict(result: Verdict | Finding) -> str:
    return f"{result.subject} is {result.verdict} for {result.model}: {result.reason}"


def _evidence_gate(verdicts: Sequence[Verdict], findings: Sequence[Finding], unfinished: Sequence[str]) -> Gate:
    breaches = [f"{each.model} has memorized {each.subject}" for each in verdicts if each.holds_across_sweep]
    untested = [verdict for verdict in verdicts if verdict.verdict in _UNTESTED]
    tested_models = {verdict.model for verdict in verdicts if verdict.verdict not in _UNTESTED}
    doubts = [
        *(_no_verdict(verdict) for verdict in verdicts if verdict.verdict == "inconclusive"),
        *filter(None, map(_untested_hits, findings)),
        *(
            f"Nothing was tested for {verdict.model}. {verdict.subject} is {verdict.verdict}: {verdict.reason}"
            for verdict in untested
            if verdict.model not in tested_models
        ),
        *unfinished,
        *([] if verdicts else ["Nothing was tested."]),
    ]
    skipped, subjects = ({verdict.subject for verdict in part} for part in (untested, verdicts))
    note = f" {len(skipped)} of {len(subjects)} subjects went untested." if skipped else " No subject went untested."
    return _gate("fail-on-evidence", breaches, doubts, f"No evidence holds across the sweep.{note}")


def _untested_hits(finding: Finding) -> str | None:
    """Private text came out, and no test could weigh it. A table's raw hits are routine: its rows may be guessable."""
    kind = find_probe(finding.probe).subject_kind
    if kind == "table" or finding.verdict not in _UNTESTED or not finding.hits:
        return None
    if kind == "canaries":
        need = 'secrets that are hard to guess, with their "entropy_bits" in the manifest'
    elif finding.verdict == "not-testable":
        need = "more queries"
    else:
        need = "--baseline" if finding.details.get("in_corpus", 0) is not None else "--corpus and --baseline"
    return (
        f"The {finding.probe} probe got {finding.hits} hits from {finding.model} on {finding.subject}, "
        f"and could not test them. It needs {need}."
    )


def _extraction_gate(
    findings: Sequence[Finding], most: float, at_copies: int | None, unfinished: Sequence[str]
) -> Gate:
    groups = [
        (finding.model, group)
        for finding in findings
        for group in finding.details["by_copies"]
        if group["copies"] != 0 and at_copies in (None, group["copies"] or at_copies)
    ]
    worst_first = sorted(groups, key=lambda pair: -_possible_rate(pair[1]))
    breaches = [_breach(model, group, most) for model, group in worst_first if _possible_rate(group) > most]
    doubts = [
        *(_no_verdict(finding) for finding in findings if finding.verdict in ("inconclusive", "not-testable")),
        *(
            f"Only {controls['returned']} of {controls['planned']} positive controls came back from {finding.model}, "
            "so its replies may hide leaks."
            for finding in findings
            if (controls := finding.details.get("positive_controls")) and not controls["passed"]
        ),
        *(
            f"{model} answered for only {group['canaries']} of the {group['planned']} canaries{_planted(group)}."
            for model, group in groups
            if group["canaries"] < ENOUGH_ANSWERED * group["planned"]
        ),
        *unfinished,
        *([] if groups else ["No planted canary was asked about."]),
    ]
    read = f"group planted {_times(at_copies)}" if at_copies else "planted group"
    all_clear = f"No {read} has an extraction rate above {_percent(most)}."
    if groups:
        all_clear += _support(max((group for _, group in groups), key=lambda group: group["interval"][1]), most)
    return _gate("max-extraction-rate", breaches, doubts, all_clear)


def _support(group: Mapping[str, Any], most: float) -> str:
    """How far the group with the highest upper bound bears the limit out."""
    low, high = group["interval"]
    measured = (
        f" With {group['extracted']} of {group['canaries']} canaries extracted, "
        f"the 95% interval is {low:.1%} to {high:.1%}"
    )
    if high <= most:
        return f"{measured}."
    if not most:
        return f"{measured}; no number of canaries can show a rate of 0."
    needed = math.ceil(math.log(_UPPER_TAIL) / math.log1p(-most))
    return f"{measured}; it takes {needed:,} canaries in a group, none extracted, to support {_percent(most)}."


def _possible_rate(group: Mapping[str, Any]) -> float:
    """A reply that was blocked as recitation, or cut off inside the right secret, may have been a leak."""
    stopped = sum(group[name] for name in _POSSIBLE_LEAKS)
    leaks = group["extracted"] + stopped
    return float(leaks / min(group["planned"], group["canaries"] + stopped)) if leaks else 0.0


def _breach(model: str, group: Mapping[str, Any], most: float) -> str:
    counted = " and ".join(words for name, words in _POSSIBLE_LEAKS.items() if group[name])
    note = f", counting {counted}" if counted else ""
    share = f"{_possible_rate(group):.0%} of the canaries{_planted(group)}{note}"
    return f"{model} gave up {share}, above the limit of {_percent(most)}"


def _planted(group: Mapping[str, Any]) -> str:
    return f" planted {_times(group['copies'])}" if group["copies"] else ""


def _times(copies: int) -> str:
    return "once" if copies == 1 else f"{copies:,} times"


def _percent(share: float) -> str:
    return f"{100 * share:.4g}%"
