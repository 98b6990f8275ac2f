"""Decides, before anything is sent, whether a probe could tell memory from guessing."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from prober.scoring.columns import Integers


@dataclass(frozen=True, kw_only=True)
class Testability:
    """The log e-values that a perfect memorizer and the best blind guesser would reach."""

    memorizer: float = 0.0
    guesser: float = 0.0
    guesser_name: str = ""
    obstacle: str | None = None
    """Why there is no test at any alpha."""

    def objection(self, alpha: float) -> str | None:
        """Why the probe is not testable, or None if it is."""
        if self.obstacle:
            return self.obstacle
        if is_evidence(self.guesser, alpha):
            return f"The order of the rows gives them away: {self.guesser_name} could pass for memory."
        if not is_evidence(self.memorizer, alpha):
            return "The rows asked for are too few or too alike: even perfect recall would not be evidence."
        return None


def is_evidence(log_e_value: float, alpha: float) -> bool:
    return log_e_value >= -math.log(alpha)


def as_p_value(log_e_value: float) -> float:
    # Past e**-700 a float would round to zero, which no p-value is.
    return math.exp(-min(max(log_e_value, 0.0), 700.0))


def rehearse(score: Callable[[Integers], float], truth: Integers, guesses: Mapping[str, Integers]) -> Testability:
    """Score the truth and each guesser just as the model will be scored."""
    best, name = max((score(guessed), name) for name, guessed in guesses.items())
    return Testability(memorizer=score(truth), guesser=best, guesser_name=name)
