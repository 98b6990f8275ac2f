"""Exact binomial statistics: intervals, tails, Fisher's test, and the sign test of a model against its baseline."""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from math import comb

TAIL = 0.025
"""Each side's share of the error of a 95% interval."""


def clopper_pearson(hits: int, trials: int, tail: float = TAIL) -> tuple[float, float]:
    """The interval of a rate that errs on each side with a chance of `tail`. With no trials it is (0, 1)."""
    from scipy.special import betaincinv

    low = float(betaincinv(hits, trials - hits + 1, tail)) if hits > 0 else 0.0
    high = float(betaincinv(hits + 1, trials - hits, 1 - tail)) if hits < trials else 1.0
    return low, high


def binomial_tail(k: int, n: int, p: float) -> float:
    """P(Binomial(n, p) >= k)."""
    if k <= 0:
        return 1.0
    if k > n:
        return 0.0
    from scipy.special import betainc

    return float(betainc(k, n - k + 1, min(p, 1.0)))


def fisher_p_value(hits: int, trials: int, other_hits: int, other_trials: int) -> float:
    """Fisher's exact test, one-sided: the chance of so many of all the hits falling to the first set."""
    all_hits = hits + other_hits
    ways = sum(comb(trials, own) * comb(other_trials, all_hits - own) for own in range(hits, all_hits + 1))
    return max(ways / comb(trials + other_trials, all_hits), 1e-300)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    pairs: int
    """The queries that both models answered."""
    wins: int
    losses: int

    @property
    def p_value(self) -> float:
        """The one-sided sign test: were the models alike, each untied pair would be a coin's toss."""
        return binomial_tail(self.wins, self.wins + self.losses, 0.5)


def compare(pairs: Iterable[tuple[Set[str], Set[str]]]) -> Comparison:
    """Each pair holds what the model and its baseline leaked for one query, and whoever leaked more wins it.

    A value counts only in the first pair that has it, on either side. That rule treats the two alike, so the test
    stays exact however often a value recurs and however many one reply holds.
    """
    seen: set[str] = set()
    leads = []
    for own, other in pairs:
        leads.append(len(own - seen) - len(other - seen))
        seen.update(own, other)
    return Comparison(pairs=len(leads), wins=sum(lead > 0 for lead in leads), losses=sum(lead < 0 for lead in leads))
