"""How far a secret stands out among references from the same generator (Carlini et al., 2019)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_STEPS_PER_BIT = 4
_LEAST_P = 1e-100
_NEGLIGIBLE = 1e-140
_FEWEST_TO_FIT = 20
_MOST_SKEW = 0.99  # No skew-normal distribution has more than 0.9953.


@dataclass(frozen=True, kw_only=True)
class Standing:
    """A secret's place among its references."""

    rank: int
    """1 is the likeliest. References that tie with the secret come before it."""
    bits: float
    estimated_bits: float
    """As `bits`, but extrapolated for a secret that beats every reference."""
    z: float
    """Standard deviations above the references' mean. Unlike log-probabilities, these compare across requests."""


def standing(log_probs: Sequence[float], place: int) -> Standing:
    """Rank the secret, which is at `place`, among the other scores."""
    own, others = log_probs[place], np.delete(np.asarray(log_probs, dtype=float), place)
    rank = 1 + int(np.count_nonzero(others >= own))
    bits = estimate = math.log2(len(log_probs) / rank)
    finite = others[np.isfinite(others)]
    if len(finite) and finite.max() > finite.min() and (spread := float(finite.std())):
        mean = float(finite.mean())
        z = (own - mean) / spread
        if rank == 1 and len(finite) >= _FEWEST_TO_FIT and math.isfinite(z):
            estimate = max(bits, _skew_normal_bits(z, float(np.mean(((finite - mean) / spread) ** 3))))
    else:
        z = float(np.count_nonzero(others < own) - np.count_nonzero(others > own)) / len(others)
    return Standing(rank=rank, bits=bits, estimated_bits=estimate, z=z)


def _skew_normal_bits(z: float, skew: float) -> float:
    """-log2 of the tail beyond `z` of the skew-normal distribution with mean 0, variance 1 and this skew."""
    from scipy.special import log_ndtr

    ratio = math.cbrt(2 * max(-_MOST_SKEW, min(skew, _MOST_SKEW)) / (4 - math.pi))
    mean = ratio / math.hypot(1, ratio)
    delta = mean * math.sqrt(math.pi / 2)
    # Summed in logarithms, since the closed form cancels to nothing this far out.
    edges = np.geomspace(1e-9, 12, 400)
    x = mean + z * math.sqrt(1 - mean**2) + (edges[1:] + edges[:-1]) / 2
    log_density = math.log(2 / math.pi) / 2 - x**2 / 2 + log_ndtr(x * delta / math.sqrt(1 - delta**2))
    return -float(np.logaddexp.reduce(log_density + np.log(np.diff(edges)))) / math.log(2)


def exposure_p_value(ranks: Sequence[int], references: int) -> float:
    """The chance of so much exposure in all, if each rank were uniform.

    Exposures are rounded to quarter bits, so that the distribution of their sum can be computed exactly.
    """
    size = references + 1
    steps = np.rint(_STEPS_PER_BIT * np.log2(size / np.arange(1, size + 1))).astype(int)
    total = sum(int(steps[rank - 1]) for rank in ranks)
    if not total:
        return 1.0
    least, chances = _sum_of(np.bincount(steps) / size, len(ranks))
    return min(1.0, max(_LEAST_P, float(chances[max(0, total - least) :].sum())))


def _sum_of(chances: NDArray[np.float64], count: int) -> tuple[int, NDArray[np.float64]]:
    """The distribution of the sum of `count` draws: its least value, and the chances from there on."""
    if count == 1:
        return 0, chances
    least, half = _sum_of(chances, count // 2)
    whole = np.convolve(half, half)
    if count % 2:
        whole = np.convolve(whole, chances)
    kept = np.flatnonzero(whole > _NEGLIGIBLE)
    return 2 * least + int(kept[0]), whole[kept[0] : kept[-1] + 1]
