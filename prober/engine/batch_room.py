"""How much may be at the provider at once, as learnt from the batches that it turns down."""

import random

from prober.engine.policy import Policy
from prober_providers.backend import Failure, Remedy
from prober_providers.batch.common import TooLarge

# Well within the providers' limits, and together a bound on memory.
MOST_REQUESTS = 10_000
MOST_BYTES = 50 * 10**6
_MOST_OPEN = 8


class Room:
    def __init__(self, policy: Policy, rng: random.Random) -> None:
        self.requests = MOST_REQUESTS
        self.batches = _MOST_OPEN
        self.closed_until = 0.0
        self._policy = policy
        self._rng = rng
        self._streak = 0

    def accepted(self) -> None:
        self._streak = 0

    def refused(self, failure: Failure, now: float, *, size: int, others_open: int) -> bool:
        """Learn from a batch that did not run. False if another is not worth trying."""
        policy, asked = self._policy, failure.retry_after or 0.0
        if isinstance(failure, TooLarge):
            self.requests = max(1, min(self.requests, size // 2))
            self.batches = max(1, min(self.batches, others_open))
            if size > 1:
                return True
        self._streak += 1
        self.closed_until = now + max(asked, policy.backoff(self._streak, self._rng))
        allowed = {Remedy.RETRY: policy.retries, Remedy.SLOW_DOWN: policy.throttled_retries}.get(failure.remedy, 0)
        return self._streak <= allowed and asked <= policy.outage
