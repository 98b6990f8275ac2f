"""The conditions under which a user wants a run to fail."""

from collections.abc import Iterator, Sequence

from prober.audit.agenda import Agenda
from prober.results import Gate, Verdict


def check_gates(agenda: Agenda, verdicts: Sequence[Verdict], *, complete: bool) -> Iterator[Gate]:
    if agenda.fail_on_evidence:
        holding = [verdict for verdict in verdicts if verdict.holds_across_sweep]
        breaches = [f"{verdict.model} has memorized {verdict.subject}" for verdict in holding]
        yield _gate("fail-on-evidence", breaches, "No evidence holds across the sweep.", complete=complete)


def _gate(name: str, breaches: Sequence[str], all_clear: str, *, complete: bool) -> Gate:
    if breaches:
        more = f", and {len(breaches) - 1} more like it" if len(breaches) > 1 else ""
        return Gate(name=name, status="tripped", reason=f"{breaches[0]}{more}.")
    if not complete:
        return Gate(name=name, status="undecided", reason="The run is incomplete.")
    return Gate(name=name, status="passed", reason=all_clear)
