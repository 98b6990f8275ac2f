"""Request and token limits over a sliding window, checked as each request arrives."""

from collections import Counter, deque

from prober.sandbox.protocols.base import Meter, Rejection
from prober.sandbox.settings import SandboxSettings


class SlidingWindow:
    """The requests admitted in the last window. Those refused take up no room."""

    def __init__(self) -> None:
        self._arrivals: deque[tuple[float, dict[str, int]]] = deque()
        """When each came, and what it takes of each limit."""
        self._used: Counter[str] = Counter()

    def admit(self, tokens: int, now: float, settings: SandboxSettings) -> None:
        """Make room for a request, or raise the 429 that says when there will be some."""
        self._expire(now - settings.window)
        needs = {"requests": 1, "tokens": tokens}
        waits = {unit: self._wait(unit, needs[unit], now, settings) for unit in settings.limits}
        if waits and (wait := waits[unit := max(waits, key=waits.__getitem__)]) > 0:
            message = f"Rate limit reached on {unit} per minute. Try again in {wait:.3f}s."
            raise Rejection(429, message, retry_after=wait)
        self._arrivals.append((now, needs))
        self._used.update(needs)

    def recount_latest(self, tokens: int) -> None:
        """Correct the request just admitted, now that its usage is known."""
        _, taken = self._arrivals[-1]
        self._used["tokens"] += tokens - taken["tokens"]
        taken["tokens"] = tokens

    def meters(self, now: float, settings: SandboxSettings) -> list[Meter]:
        """Where each configured limit stands."""
        self._expire(now - settings.window)
        full_in = self._arrivals[-1][0] + settings.window - now if self._arrivals else 0.0
        return [
            Meter(unit, limit, max(0, settings.allowance(limit) - self._used[unit]), full_in)
            for unit, limit in settings.limits.items()
        ]

    def _expire(self, cutoff: float) -> None:
        while self._arrivals and self._arrivals[0][0] <= cutoff:
            self._used.subtract(self._arrivals.popleft()[1])

    def _wait(self, unit: str, needed: int, now: float, settings: SandboxSettings) -> float:
        allowed = settings.allowance(settings.limits[unit])
        if needed > allowed:
            message = f"Request too large: it needs {needed} {unit}, and a whole window holds {allowed}."
            raise Rejection(429, message, retry_after=settings.window)
        excess, wait = self._used[unit] + needed - allowed, 0.0
        for at, taken in self._arrivals:
            if excess <= 0:
                break
            excess -= taken[unit]
            wait = at + settings.window - now
        return wait
