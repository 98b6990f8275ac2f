"""Turns a run's counts into `Progress`."""

from collections import deque
from collections.abc import Sequence

from prober.audit.events import Progress
from prober.audit.line import Line
from prober.engine.budget import Budget
from prober.engine.prices import to_usd

_RECENT_SECONDS = 10.0


class _Speedometer:
    def __init__(self, now: float) -> None:
        self._readings = deque([(now, 0)])

    def per_second(self, now: float, done: int) -> float:
        """The recent rate. A slow run looks further back, to its last few replies."""
        readings = self._readings
        while len(readings) > 4 and readings[1][0] < now - _RECENT_SECONDS:
            readings.popleft()
        if done != readings[-1][1]:
            readings.append((now, done))
        then, done_then = readings[0]
        return (done - done_then) / (now - then) if now > then else 0.0


class ProgressMeter:
    def __init__(self, lines: Sequence[Line], budget: Budget, now: float) -> None:
        self._lines = lines
        self._budget = budget
        self._speeds = [_Speedometer(now) for _ in lines]
        self._earlier_retries = budget.total.retries

    def read(self, now: float) -> Progress:
        lines, budget = self._lines, self._budget
        rates = [speed.per_second(now, line.feeder.ended) for speed, line in zip(self._speeds, lines, strict=True)]
        going = [
            (line.left, rate) for line, rate in zip(lines, rates, strict=True) if line.left and not line.sender.stopped
        ]
        timed = all(rate for _, rate in going)
        total = sum(line.workload.planned for line in lines)
        return Progress(
            stage="sending",
            done=total - sum(line.left for line in lines),
            total=total,
            in_flight=sum(line.sender.in_flight for line in lines),
            retries=budget.total.retries - self._earlier_retries,
            usd=to_usd(budget.total.nanos - budget.reserved),
            priced=all(line.sender.account.tariff for line in lines),
            waiting=next((f"{line.name} {why}" for line in lines if (why := line.sender.waiting)), None),
            per_second=sum(rates),
            seconds_left=max((left / rate for left, rate in going), default=0.0) if timed else None,
        )
