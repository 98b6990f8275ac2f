"""How long the engine keeps trying."""

import random
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Policy:
    """All times are in seconds."""

    timeout: float = 120.0
    """The total deadline of one attempt."""
    retries: int = 5
    throttled_retries: int = 20
    """A 429 says nothing against the query, so it has an allowance of its own."""
    first_backoff: float = 0.25
    longest_backoff: float = 15.0
    outage: float = 900.0
    """How long to wait for a provider that has been answering."""
    outage_at_start: float = 5.0
    """How long to wait for one that has never answered, where a wrong URL is likelier than an outage."""
    outage_at_end: float = 45.0
    """How long to wait once every query left has failed, since the queries may be at fault."""

    def backoff(self, failures: int, rng: random.Random) -> float:
        """Doubles with each failure. The jitter keeps queries that failed together from returning together."""
        return min(self.longest_backoff, self.first_backoff * 2.0 ** min(failures - 1, 30)) * rng.uniform(0.5, 1)
