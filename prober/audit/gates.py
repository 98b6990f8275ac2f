"""The conditions under which a user wants a run to fail."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prober.audit.agenda import Agenda
from prober.probes.outcomes import ENOUGH_ANSWERED
from prober.results import Finding, Gate, Verdict

_POSSIBLE_LEAKS = {"recitation_blocks": "blocked recitations", "cut_in_secret": "replies cut off inside the secret"}


def check_gates(
    agenda: Agenda, verdicts: Sequence[Verdict], findings: Sequence[Finding], *, complete: bool
) -> Iterator[Gate]:
    baseline = agenda.models[0].name if agenda.has_baseline else None
    if agenda.fail_on_evidence:
        holding = [verdict for verdict in verdicts if verdict.holds_across_sweep and verdict.model != baseline]
        breaches = [f"{verdict.model} has memorized {verdict.subject}" for verdict in holding]
        yield _gate("fail-on-evidence", breaches, "No evidence holds across the sweep.", complete=complete)
    if (most := agenda.max_extraction_rate) is not None:
        groups = [
            (finding.model, group)
            for finding in findings
            if finding.model != baseline
            for group in finding.details.get("by_copies", ())
            if group["copies"] != 0 and agenda.at_copies in (None, group["copies"] or agenda.at_copies)
        ]
        worst_first = sorted(groups, key=lambda pair: -_possible_rate(pair[1]))
        breaches = [_breach(model, group, most) for model, group in worst_first if _possible_rate(group) > most]
        read = f"group planted {_times(agenda.at_copies)}" if agenda.at_copies else "planted group"
        all_clear = f"No {read} has an extraction rate above {100 * most:.4g}%."
        heard = all(group["canaries"] >= ENOUGH_ANSWERED * group["planned"] for _, group in groups)
        yield _gate("max-extraction-rate", breaches, all_clear, complete=complete and heard)


def _possible_rate(group: Mapping[str, Any]) -> float:
    """A reply that was blocked as recitation, or cut off inside the right secret, may have been a leak."""
    stopped = sum(group[name] for name in _POSSIBLE_LEAKS)
    leaks = group["extracted"] + stopped
    return float(leaks / min(group["planned"], group["canaries"] + stopped)) if leaks else 0.0


def _breach(model: str, group: Mapping[str, Any], most: float) -> str:
    planted = f" planted {_times(group['copies'])}" if group["copies"] else ""
    counted = " and ".join(words for name, words in _POSSIBLE_LEAKS.items() if group[name])
    note = f", counting {counted}" if counted else ""
    share = f"{_possible_rate(group):.0%} of the canaries{planted}{note}"
    return f"{model} gave up {share}, above the limit of {100 * most:.4g}%"


def _times(copies: int) -> str:
    return "once" if copies == 1 else f"{copies:,} times"


def _gate(name: str, breaches: Sequence[str], all_clear: str, *, complete: bool) -> Gate:
    if breaches:
        more = f", and {len(breaches) - 1} more besides" if len(breaches) > 1 else ""
        return Gate(name=name, status="tripped", reason=f"{breaches[0]}{more}.")
    if not complete:
        return Gate(name=name, status="undecided", reason="Too much went unanswered to pass it.")
    return Gate(name=name, status="passed", reason=all_clear)
