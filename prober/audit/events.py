"""What a running audit reports. Later releases may add kinds of event, so ignore those you do not know."""

from dataclasses import dataclass
from typing import Literal

from prober.results import Finding, Notice, Outcome
from prober_providers.exchange import Reply, Request


@dataclass(frozen=True, kw_only=True, slots=True)
class Replied:
    """A query has ended, and its answer is stored. Replies kept from an earlier run are not repeated."""

    subject: str
    model: str
    probe: str
    request: Request
    outcome: Outcome
    reply: Reply | None
    error: str | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Found:
    """A probe has judged one subject for one model."""

    finding: Finding


@dataclass(frozen=True, kw_only=True, slots=True)
class Noticed:
    """A file was skipped, or a model has stopped."""

    notice: Notice


@dataclass(frozen=True, kw_only=True, slots=True)
class Progress:
    """`done` and `total` count subjects while planning, and then queries, those of earlier runs included."""

    stage: Literal["planning", "sending"]
    done: int
    total: int
    in_flight: int = 0
    retries: int = 0
    usd: float = 0.0
    """What the run folder has spent, leaving out the reservations for requests in flight."""
    priced: bool = True
    """False if `usd` leaves out a model whose price is unknown."""
    waiting: str | None = None
    """Why a model is not being sent to, during an outage or a long pause."""
    per_second: float = 0.0
    seconds_left: float | None = None


Event = Replied | Found | Noticed | Progress
