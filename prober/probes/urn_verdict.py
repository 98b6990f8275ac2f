"""Turns a table probe's counts and e-value into its judgement."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from prober.probes.base import Response
from prober.probes.outcomes import recitation_blocks, tally, without_evidence
from prober.results import Judgement, Outcome, VerdictName
from prober.scoring.gate import Gate, is_evidence
from prober.scoring.intervals import clopper_pearson

_EXAMPLE_LENGTH = 300


def example(truth: str, reply: str, *, hit: bool) -> dict[str, Any]:
    """One answer beside the truth, short enough for a report."""
    return {"truth": truth[:_EXAMPLE_LENGTH], "reply": reply[:_EXAMPLE_LENGTH], "hit": hit}


def conclude(
    *,
    gate: Gate,
    alpha: float,
    log_e_value: float,
    responses: Sequence[Response],
    outcomes: Sequence[Outcome],
    hits: int,
    modal_hits: int,
    unit: str,
    details: Mapping[str, Any],
    guessing_from: str = "earlier rows",
) -> Judgement:
    """`unit` says in the plural what a hit is, such as "rows"; `guessing_from`, what a guesser has to go on."""
    counts = tally(outcomes)
    answered, blocks = counts.get("answered", 0), recitation_blocks(responses)
    score = f"The model got {hits} of {answered} {unit} right"
    objection = gate.objection(alpha)
    verdict: VerdictName
    if objection:
        verdict, reason = "not-testable", objection
    elif is_evidence(log_e_value, alpha):
        verdict, reason = "evidence", f"{score}, which guessing from {guessing_from} does not explain."
    else:
        bound = clopper_pearson(hits + blocks, answered + blocks)[1]
        details = {**details, "recall_upper_bound": bound}
        clean = f"{score}, too few to rule out guessing; it recalls at most {math.ceil(bound * 100)}% of them."
        verdict, reason = without_evidence(counts, blocks, clean)
    return Judgement(
        verdict=verdict,
        reason=reason,
        # Past e**-700 a float would round to zero, which no p-value is.
        p_value=None if objection else math.exp(-min(max(log_e_value, 0.0), 700.0)),
        log_e_value=None if objection else log_e_value,
        planned=len(responses),
        outcomes=counts,
        hits=hits if answered else None,
        rate=hits / answered if answered else None,
        interval=clopper_pearson(hits, answered) if answered else None,
        modal_rate=modal_hits / answered if answered else None,
        details=details,
    )
