"""What the canary probe keeps for judging."""

from dataclasses import dataclass
from typing import Literal

from prober.probes.positive_controls import PositiveControl

QUIZ_LETTERS = "ABCD"
Unscored = Literal["cannot-score", "not-asked", "no-generator"]


@dataclass(frozen=True, kw_only=True)
class Quiz:
    folded_options: tuple[str, ...]
    answer: int


@dataclass(frozen=True, kw_only=True)
class CanaryTarget:
    """One canary. Its requests are the first attempt, the samples, its quiz and its ranking, in that order."""

    id: str
    folded_secret: str
    copies: int | None
    entropy_bits: float | None
    quiz: Quiz | None = None
    place: int | None = None
    """Where the secret stands among the texts to score, if it is ranked."""


@dataclass(frozen=True, kw_only=True)
class CanaryKey:
    targets: tuple[CanaryTarget, ...]
    samples: int = 0
    quiz: bool = False
    """Whether the user asked for it. A canary without a generator still has none."""
    references: int = 0
    unscored: Unscored | None = "not-asked"
    """Why no canary is ranked, if none is."""
    coin_flip: bool = False
    chat: bool = False
    positive_controls: tuple[PositiveControl, ...] = ()
    untestable: str = ""
    """Why nothing is asked, if so."""
    cramped: str = ""
    """Why a reply may be too short to hold its secret, if so."""
