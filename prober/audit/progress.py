"""Turns counts into a rate and the time left."""

from collections import deque

_RECENT_SECONDS = 10.0


class Speedometer:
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
