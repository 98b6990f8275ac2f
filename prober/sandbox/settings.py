"""How the sandbox behaves: its delays, limits, faults and prices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property

from prober.errors import UsageError, unknown_name

FAULTS = ("500", "503", "408", "429", "disconnect", "hang", "drip", "html", "empty-choices", "error-in-200")
BILLED_FAULTS = frozenset({"disconnect", "hang", "drip"})
"""The model did its work, and the reply was lost on the way."""


@dataclass(frozen=True, kw_only=True)
class SandboxSettings:
    """Times are in seconds, and prices in dollars per million tokens. All models share the limits."""

    latency: float = 0.0
    jitter: float = 0.0
    """Each reply waits up to this much longer, at random."""
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    window: float = 60.0
    """Any stretch of this length may hold `limit * window / 60` of each limit."""
    rate_headers: bool = True
    fault_rate: float = 0.0
    faults: Sequence[str | int] = FAULTS
    seed: int = 0
    price_in: Decimal | float = 0
    price_out: Decimal | float = 0
    least_cached_tokens: int = 1024
    """A shorter prefix is not cached."""
    batch_seconds: float = 0.0
    """How long a batch takes. Its requests cost half, and count against no rate limit."""
    batch_queue_tokens: int | None = None
    """The most that may wait in OpenAI's batches at once."""

    def __post_init__(self) -> None:
        for name in ("latency", "jitter", "price_in", "price_out", "batch_seconds"):
            value = getattr(self, name)
            if not math.isfinite(value) or value < 0:
                raise UsageError(f"The sandbox's {name} is {value}. Give a number that is 0 or more.")
        self._check_limits()
        self._check_faults()

    def _check_limits(self) -> None:
        if not 0 < self.window < math.inf:
            raise UsageError(f"The sandbox's window is {self.window}. Give a number of seconds above 0.")
        for unit, limit in self.limits.items():
            if self.allowance(limit) < 1:
                raise UsageError(
                    f"A limit of {limit} {unit} a minute admits nothing in a window of {self.window:g} s. "
                    "Raise the limit or lengthen the window."
                )

    def _check_faults(self) -> None:
        if not 0 <= self.fault_rate <= 1:
            raise UsageError(f"The fault rate is {self.fault_rate}. Give a share from 0 to 1, such as 0.1.")
        for fault in self.faults:
            if str(fault) not in FAULTS:
                raise UsageError(unknown_name("fault", str(fault), FAULTS))
        if self.fault_rate and not self.faults:
            raise UsageError(f"A fault rate needs a kind of fault. Name one of: {', '.join(FAULTS)}.")

    @cached_property
    def limits(self) -> dict[str, int]:
        """Those that are set, per minute, by what they count."""
        limits = {"requests": self.requests_per_minute, "tokens": self.tokens_per_minute}
        return {unit: limit for unit, limit in limits.items() if limit is not None}

    @cached_property
    def at_half_price(self) -> "SandboxSettings":
        return replace(self, price_in=Decimal(str(self.price_in)) / 2, price_out=Decimal(str(self.price_out)) / 2)

    def allowance(self, per_minute: int) -> int:
        """The part of a per-minute limit that one window holds."""
        # Rounding first keeps a float that falls a hair short of a whole number from losing a request.
        return math.floor(round(per_minute * self.window / 60, 6))
