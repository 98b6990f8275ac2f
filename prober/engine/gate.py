"""One set of limits, a provider's or a model's, and what is in flight under it."""

import math
from collections import deque
from typing import NamedTuple

from prober.engine.limits import Limits
from prober.engine.meters import TARGET_SHARE, Spacing, Use, Window

# The first sends open connections, so they reach the provider later than they leave.
_WARM_UP_SECONDS = 0.15


class Demand(NamedTuple):
    """What one attempt takes from each per-minute limit."""

    requests: float = 1
    tokens: float = 0
    input_tokens: float = 0
    output_tokens: float = 0


Entry = tuple[int, Window, Use]
"""An index into `Demand`, and that amount's place in a window."""


class Gate:
    def __init__(self) -> None:
        self.in_flight = 0
        self.limits = Limits()
        self._windows: dict[tuple[int, int], Window] = {}
        self._spacings: dict[int, Spacing] = {}
        self._unmetered: deque[tuple[float, Demand]] = deque(maxlen=64)
        self._warm_at: float | None = None

    def set_limits(self, limits: Limits) -> None:
        """Change the limits, keeping count of what has been sent."""
        self.limits = limits
        for index, name in enumerate(Demand._fields):
            if per_minute := getattr(limits, f"{name}_per_minute"):
                self._set_window(index, 60, per_minute)
                self._spacings.setdefault(index, Spacing(1)).per_second = per_minute / 60 * TARGET_SHARE
        if limits.requests_per_minute:
            self._set_window(0, 1, math.ceil(limits.requests_per_minute / 60))
        if limits.requests_per_day:
            self._set_window(0, 86_400, limits.requests_per_day)
        # Limits learnt from a reply's headers already applied to the sends before it.
        while self._windows and self._unmetered:
            self._meter(*self._unmetered.popleft())

    def _set_window(self, index: int, seconds: int, limit: int) -> None:
        self._windows.setdefault((index, seconds), Window(limit, seconds)).limit = limit

    def delay(self, now: float, demand: Demand) -> float:
        """Seconds until `demand` may be worth asking about again; 0 if it may go, infinite if no slot is free."""
        if self.in_flight >= (self.limits.max_concurrency or math.inf):
            return math.inf
        delay = 0.0
        for spacing in self._spacings.values():
            delay = max(delay, spacing.delay(now))
        for (index, _), window in self._windows.items():
            delay = max(delay, window.delay(now, demand[index]))
        return delay

    def take(self, now: float, demand: Demand) -> list[Entry]:
        self.in_flight += 1
        if self._windows:
            return self._meter(now, demand)
        self._unmetered.append((now, demand))
        return []

    def _meter(self, now: float, demand: Demand) -> list[Entry]:
        if self._warm_at is None:
            self._warm_at = now + _WARM_UP_SECONDS
        for index, spacing in self._spacings.items():
            spacing.take(now, demand[index])
        arrival = max(now, self._warm_at)
        return [(index, window, window.take(arrival, demand[index])) for (index, _), window in self._windows.items()]

    def release(self, entries: list[Entry], used: Demand | None) -> None:
        """Free the slot, and replace the token estimates with what the reply says was `used`."""
        self.in_flight -= 1
        if used is not None:
            for index, window, use in entries:
                if excess := used[index] - use.amount:
                    self._spacings[index].correct(excess)
                    window.correct(use, used[index])
