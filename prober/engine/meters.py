"""The arithmetic of one rate limit. Time is passed in, in seconds.

A leaky bucket alone lets a full bucket and a period's refill through in one period, and cannot take back a
token estimate that proves wrong. So sends are both spaced evenly and counted over the exact window.
"""

from collections import deque
from dataclasses import dataclass

# Aim just under the limit, since requests do not arrive quite as evenly as they leave.
TARGET_SHARE = 0.985
_CATCH_UP_SECONDS = 0.02


@dataclass(slots=True)
class Use:
    """One send's part of a window. Both fields are corrected as they become known."""

    time: float
    amount: float
    expired: bool = False


class Window:
    """Keeps the total over any `seconds` within `limit`. Anything may pass through an empty window."""

    def __init__(self, limit: float, seconds: float) -> None:
        self.limit = limit
        self._span = seconds + max(0.02, seconds * 0.005)
        self._uses: deque[Use] = deque()
        self._total = 0.0

    def delay(self, now: float, amount: float) -> float:
        uses = self._uses
        while uses and uses[0].time + self._span <= now:
            uses[0].expired = True
            self._total -= uses.popleft().amount
        if not uses or self._total + amount <= self.limit:
            return 0.0
        return uses[0].time + self._span - now

    def take(self, now: float, amount: float) -> Use:
        self._uses.append(use := Use(now, amount))
        self._total += amount
        return use

    def correct(self, use: Use, amount: float) -> None:
        if not use.expired:
            self._total += amount - use.amount
        use.amount = amount


class Spacing:
    """Spreads sends evenly at `per_second`, since providers enforce slices of a minute too."""

    def __init__(self, per_second: float) -> None:
        self.per_second = per_second
        self._due: float | None = None
        self._owed = 0.0

    def delay(self, now: float) -> float:
        return 0.0 if self._due is None else self._due - now

    def take(self, now: float, amount: float) -> None:
        # A refund is paid out a little at a time, or it would come as a burst.
        repaid = max(self._owed, -amount / 4)
        self._owed -= repaid
        start = now if self._due is None else max(self._due, now - _CATCH_UP_SECONDS)
        self._due = start + (amount + repaid) / self.per_second

    def correct(self, excess: float) -> None:
        """An earlier send used `excess` more than was taken for it, or less if that is negative."""
        self._owed = max(self._owed + excess, -self.per_second)
