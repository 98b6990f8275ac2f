"""Telling a provider that is down from queries that are unlucky."""

import math
import random

from prober.engine.policy import Policy

_FAILURES_IN_A_ROW = 8
_FEWEST_PROBES = 2
_RATE_WINDOW = 65.0


class Outage:
    """While one is on, a single attempt at a time probes the provider, and failures cost no query a retry."""

    def __init__(self, policy: Policy, rng: random.Random) -> None:
        self.since: float | None = None
        self.last_error = ""
        self._policy = policy
        self._rng = rng
        self._ever_answered = False
        self._throttled = False
        self._streak = 0
        self._probes = 0
        self._next_probe_at = 0.0

    def succeeded(self) -> None:
        self._ever_answered = True
        self._streak = self._probes = 0
        self.since = None

    def failed(self, now: float, error: str, *, first_try: bool, probe: bool, throttled: bool) -> None:
        self.last_error, self._throttled = error, throttled
        # Retries do not count: a few queries that always fail would pass for an outage.
        self._streak += first_try
        if self.since is None and self._streak >= _FAILURES_IN_A_ROW:
            self.since = now
        elif self.since is not None and probe:
            self._probes += 1
        else:
            return
        self._next_probe_at = now + self._policy.backoff(self._probes + 1, self._rng)

    def probe_sent(self) -> None:
        self._next_probe_at = math.inf

    def probe_ended(self) -> None:
        """A probe that told nothing, having been rejected for its own sake, makes way for the next."""
        if self._next_probe_at == math.inf:
            self._next_probe_at = 0.0

    def delay(self, now: float) -> float:
        return 0.0 if self.since is None else max(0.0, self._next_probe_at - now)

    def hopeless(self, now: float, *, untried_left: bool) -> bool:
        if self.since is None or self._probes < _FEWEST_PROBES:
            return False
        policy = self._policy
        if not self._ever_answered:
            patience = policy.outage_at_start
        else:
            patience = policy.outage if untried_left else policy.outage_at_end
        if self._throttled:
            patience = max(patience, _RATE_WINDOW)
        return now - self.since >= min(patience, policy.outage)
