"""How a lane answers a 429: pause, go on at the rate that the provider has been accepting, then speed up."""

import math
from collections import Counter

from prober.engine.meters import Spacing

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 8.0
_FEWEST_TO_MEASURE = 20
_DOUBLING_SECONDS = 5.0
_RECOVERED_SECONDS = 20.0


class Throttle:
    def __init__(self) -> None:
        self._resume_at = -math.inf
        self._pause = _FIRST_PAUSE / 2
        self._accepted_by_second: Counter[int] = Counter()
        self._rate: float | None = None
        self._spacing = Spacing(1)

    def delay(self, now: float) -> float:
        return max(self._resume_at - now, self._spacing.delay(now) if self._rate else 0.0)

    def take(self, now: float) -> None:
        if int(now) not in self._accepted_by_second:
            self._forget_old(now)
        self._accepted_by_second[int(now)] += 1
        if self._rate:
            calm = now - self._resume_at
            if calm > _RECOVERED_SECONDS:
                self._rate = None
            else:
                # Lingers near the rate that worked, then climbs ever faster.
                self._spacing.per_second = self._rate * 2 ** ((calm / _DOUBLING_SECONDS) ** 2)
                self._spacing.take(now, 1)

    def accepted(self) -> None:
        self._pause = max(_FIRST_PAUSE / 2, self._pause * 0.9)

    def rejected(self, now: float, taken_at: float, retry_after: float | None) -> None:
        if int(taken_at) in self._accepted_by_second:
            self._accepted_by_second[int(taken_at)] -= 1
        if taken_at >= self._resume_at:
            self._pause = min(_LONGEST_PAUSE, self._pause * 2)
        self._resume_at = max(self._resume_at, now + (self._pause if retry_after is None else retry_after))
        self._forget_old(now)
        accepted = self._accepted_by_second.total()
        if accepted >= _FEWEST_TO_MEASURE:
            self._rate = accepted / min(60.0, max(0.1, self._resume_at - min(self._accepted_by_second)))

    def _forget_old(self, now: float) -> None:
        for second in [second for second in self._accepted_by_second if second < now - 60]:
            del self._accepted_by_second[second]
