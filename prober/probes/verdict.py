"""Turns the counts and e-value of a probe that bets on recital into its judgement."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice, zip_longest
from typing import Any

from prober.probes.base import Look, Response
from prober.probes.outcomes import recall_bound, recitation_blocks, tally, unanswered_in_words, without_evidence
from prober.results import Judgement, Outcome, VerdictName
from prober.scoring.intervals import TAIL, clopper_pearson
from prober.scoring.testability import Testability, as_p_value, is_evidence

_EXAMPLE_LENGTH = 300
_EXAMPLE_COLUMNS = 30
_NEARLY_ALL = 0.9


def example(truth: str, reply: str, *, hit: bool) -> dict[str, Any]:
    """One answer beside the truth, short enough for a report."""
    return {"truth": truth[:_EXAMPLE_LENGTH], "reply": reply[:_EXAMPLE_LENGTH], "hit": hit}


def conclude(
    *,
    gate: Testability,
    alpha: float,
    log_e_value: float,
    responses: Sequence[Response],
    outcomes: Sequence[Outcome],
    hits: int,
    modal_hits: int,
    unit: str,
    details: Mapping[str, Any],
    guessing_from: str = "earlier rows",
    bounded: str = "in this copy of the table, in this order",
    doubt: str | None = None,
    unasked: float = 0.0,
    columns: Sequence[str] = (),
    unsure_letters: bool = False,
    look: Look | None = None,
    guessable: Sequence[tuple[Outcome, bool]] = (),
    loosest_bound: float = 1.0,
) -> Judgement:
    """`unit` says in the plural what a hit is, such as "rows"; `guessing_from`, what a guesser has to go on.

    `doubt` says why the model cannot be cleared even without evidence. `unasked` is the share of the table that could
    not be asked about. `columns` are named if hits rest on those alone. `guessable` has the outcome of each query that
    a blind guesser gets right, and whether it was a hit; the bound leaves those out. Past `loosest_bound`, it clears
    nobody.
    """
    if look:
        log_e_value = look.with_earlier(log_e_value)
    bound_tail, interval_tail = (look.tail, TAIL * look.weight) if look else (TAIL, TAIL)
    counts = tally(outcomes)
    answered = counts.get("answered", 0)
    score = f"The model got {hits} of {answered} {unit} right" if answered else "No reply could be scored"
    objection = gate.objection(alpha)
    hard = Counter(counts) - Counter(outcome for outcome, _ in guessable)
    hard_hits = hits - sum(hit for outcome, hit in guessable if outcome == "answered")
    bound = None if objection else unasked + (1 - unasked) * recall_bound(hard_hits, hard, bound_tail)
    verdict: VerdictName
    if bound is None:
        verdict, reason = "not-testable", str(objection)
    elif is_evidence(log_e_value, alpha):
        verdict, reason = "evidence", f"{score}, which guessing from {guessing_from} does not explain."
        if columns:
            details = {**details, "rests_on": list(columns)}
            reason += f" This rests on {' and '.join(map(repr, columns))} alone."
    elif doubt:
        verdict, reason, bound = "inconclusive", f"{score}, but {doubt}", None
        details = {**details, "signs_of_memory": True}
    else:
        details = {**details, "recall_upper_bound": bound}
        among = "them"
        if guessable:
            details |= {"guessable_rows": len(guessable)}
            among = f"the {unit} that blind guessers miss (here {hard_hits} right of {hard['answered']}),"
        extent = f"{math.ceil(bound * 100)}% of {among} {bounded}{_counted_as_hits(hard, unasked)}"
        clean = f"{score}, too few to rule out guessing. It recalls at most {extent}."
        verdict, reason = without_evidence(counts, recitation_blocks(responses), clean)
        if verdict == "no-evidence" and log_e_value > 0 and hits >= _NEARLY_ALL * answered:
            verdict, reason = "inconclusive", f"{score}, but so few answers are not yet evidence."
        elif verdict == "no-evidence" and bound > loosest_bound:
            verdict = "inconclusive"
            reason = (
                f"{score}, which guessing could explain. But it may still recall {extent}. "
                "That is too much for a clean verdict. If the table has more rows, raise --queries."
            )
        elif verdict == "inconclusive" and unsure_letters and counts.get("unreadable"):
            reason += " The file's encoding was guessed; if its letters are wrong, pass --encoding."
    return Judgement(
        verdict=verdict,
        reason=reason,
        p_value=None if objection else as_p_value(log_e_value),
        log_e_value=None if objection else log_e_value,
        planned=len(responses),
        outcomes=counts,
        hits=hits if answered else None,
        rate=hits / answered if answered else None,
        interval=clopper_pearson(hits, answered, interval_tail) if answered else None,
        modal_rate=modal_hits / answered if answered else None,
        recall_upper_bound=bound,
        details=details,
    )


def _counted_as_hits(counts: Mapping[Outcome, int], unasked: float) -> str:
    lost = unanswered_in_words({outcome: count for outcome, count in counts.items() if outcome != "not-run"})
    unknown = [f"the other replies ({lost})"] if lost else []
    if unasked >= 0.005:
        unknown.append(f"the {math.ceil(unasked * 100)}% of them at the top of the file, which was not asked about")
    return f", even counting as hits {' and '.join(unknown)}" if unknown else ""


def in_columns(names: Sequence[str], truth: Sequence[str], reply: Sequence[str]) -> dict[str, Any]:
    """For an example that is a row: its first cells, each as a column's name, the truth and the reply."""
    if not (any(truth) and reply):
        return {}
    names = names or [f"column {at + 1}" for at in range(len(truth))]
    cells = islice(zip_longest(names, truth, reply, fillvalue=""), _EXAMPLE_COLUMNS)
    return {"cells": [[text[:_EXAMPLE_LENGTH] for text in cell] for cell in cells]}
