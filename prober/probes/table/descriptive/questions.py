"""What the probes that put a question about a table share: their prompts, and their verdict."""

from collections.abc import Mapping, Sequence
from typing import Any

from prober.probes.base import PlanContext, Response
from prober.probes.outcomes import recitation_blocks, tally, without_evidence
from prober.probes.prompts import Prompter, token_bound
from prober.results import Judgement, Outcome
from prober.scoring.intervals import clopper_pearson
from prober_providers.exchange import Request

NO_HEADER = "The table has no header, so its columns have no names."


class Questioner(Prompter):
    """A question is no part of the file, so a base model too needs the examples, which are written out before it."""

    def __init__(self, context: PlanContext, instruction: str, examples: Sequence[tuple[str, str]], seed: int) -> None:
        examples = examples[: context.options.examples]
        super().__init__(context, instruction, examples, seed)
        self._written = [f"{question} {answer}\n\n" for question, answer in examples]

    def ask(self, question: str, max_tokens: int, number: int = 0) -> Request:
        lead = ""
        for example in () if self._chat else self._written:
            if token_bound(example) <= self.room(lead + question, max_tokens):
                lead += example
        return self.request(lead + question, max_tokens, number=number, most_examples=len(self._written))


def not_testable(reason: str) -> Judgement:
    return Judgement(verdict="not-testable", reason=reason)


def describe(
    responses: Sequence[Response],
    outcomes: Sequence[Outcome],
    reason: str,
    *,
    hits: int = 0,
    trials: int = 0,
    details: Mapping[str, Any],
) -> Judgement:
    """`reason` stands unless too little was answered."""
    counts = tally(outcomes)
    verdict, reason = without_evidence(counts, recitation_blocks(responses), reason)
    return Judgement(
        verdict="inconclusive" if verdict == "inconclusive" else "descriptive",
        reason=reason,
        planned=len(responses),
        outcomes=counts,
        hits=hits if trials else None,
        rate=hits / trials if trials else None,
        interval=clopper_pearson(hits, trials) if trials else None,
        details=details,
    )
