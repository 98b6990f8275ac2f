"""Request and token limits over a sliding window, checked as each request arrives."""

from collections import deque
from dataclasses import dataclass

from prober.sandbox.protocols.base import Meter, Rejection
from prober.sandbox.settings import SandboxSettings


@dataclass(slots=True)
class _Arrival:
    at: float
    tokens: int


class SlidingWindow:
    """The requests admitted in the last window. Those refused take up no room."""

    def __init__(self) -> None:
        self._arrivals: deque[_Arrival] = deque()
        self._tokens = 0

    def admit(self, tokens: int, now: float, settings: SandboxSettings) -> None:
        """Make room for a request, or raise the 429 that says when there will be some."""
        self._expire(now - settings.window)
        waits = {
            "requests": self._wait_for_request(now, settings),
            "tokens": self._wait_for_tokens(tokens, now, settings),
        }
        unit = max(waits, key=waits.__getitem__)
        if (wait := waits[unit]) > 0:
            message = f"Rate limit reached on {unit} per minute. Try again in {wait:.3f}s."
            raise Rejection(429, message, retry_after=wait)
        self._arrivals.append(_Arrival(now, tokens))
        self._tokens += tokens

    def recount_latest(self, tokens: int) -> None:
        """Correct the request just admitted, now that its usage is known."""
        latest = self._arrivals[-1]
        self._tokens += tokens - latest.tokens
        latest.tokens = tokens

    def meters(self, now: float, settings: SandboxSettings) -> list[Meter]:
        """Where each configured limit stands."""
        self._expire(now - settings.window)
        full_in = self._arrivals[-1].at + settings.window - now if self._arrivals else 0.0
        return [
            Meter(unit, limit, max(0, settings.allowance(limit) - used), full_in)
            for unit, limit, used in (
                ("requests", settings.requests_per_minute, len(self._arrivals)),
                ("tokens", settings.tokens_per_minute, self._tokens),
            )
            if limit is not None
        ]

    def _expire(self, cutoff: float) -> None:
        while self._arrivals and self._arrivals[0].at <= cutoff:
            self._tokens -= self._arrivals.popleft().tokens

    def _wait_for_request(self, now: float, settings: SandboxSettings) -> float:
        if settings.requests_per_minute is None:
            return 0.0
        allowed = settings.allowance(settings.requests_per_minute)
        if len(self._arrivals) < allowed:
            return 0.0
        return self._arrivals[-allowed].at + settings.window - now

    def _wait_for_tokens(self, tokens: int, now: float, settings: SandboxSettings) -> float:
        if settings.tokens_per_minute is None:
            return 0.0
        allowed = settings.allowance(settings.tokens_per_minute)
        if tokens > allowed:
            message = f"Request too large: it needs {tokens} tokens, and a whole window holds {allowed}."
            raise Rejection(429, message, retry_after=settings.window)
        excess, wait = self._tokens + tokens - allowed, 0.0
        for arrival in self._arrivals:
            if excess <= 0:
                break
            excess -= arrival.tokens
            wait = arrival.at + settings.window - now
        return wait
