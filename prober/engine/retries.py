"""How long the engine keeps trying: a query after its own failures, and a provider that is down."""

import math
from dataclasses import dataclass
from random import Random

import anyio
from tenacity import RetryCallState

from prober.tasks import Signal
from prober_providers.backend import Failure, Remedy

_FAILURES_IN_A_ROW = 8
_FEWEST_TRIALS = 2
_RATE_WINDOW = 65.0
_JITTER = Random()
"""tenacity's own jitter would draw from the host's generator, which may be seeded."""


@dataclass(frozen=True, kw_only=True)
class Policy:
    """All times are in seconds."""

    timeout: float = 120.0
    """The total deadline of one attempt."""
    retries: int = 5
    throttled_retries: int = 20
    """A 429 says nothing against the query, so it has an allowance of its own."""
    adaptations: int = 10
    """So has a request that is changed, to suit the model, before it is sent again."""
    outage: float = 900.0
    """How long to wait for a provider that has been answering."""
    outage_at_start: float = 5.0
    """How long to wait for one that has never answered, where a wrong URL is likelier than an outage."""
    outage_at_end: float = 45.0
    """How long to wait once every query left has failed, since the queries may be at fault."""

    def allowed(self, remedy: Remedy) -> int:
        """How many such failures of one query are tried again."""
        by_remedy = {Remedy.RETRY: self.retries, Remedy.SLOW_DOWN: self.throttled_retries}
        return self.adaptations if remedy is Remedy.ADAPTED else by_remedy.get(remedy, 0)


def backoff(failures: int) -> float:
    """Doubles with each failure. The jitter keeps queries that failed together from returning together."""
    return min(15.0, 0.25 * 2.0 ** min(failures - 1, 30)) * _JITTER.uniform(0.5, 1)


def wait_after_failure(state: RetryCallState) -> float:
    """For tenacity: the backoff, or longer if the provider asks for that."""
    failure = state.outcome.exception() if state.outcome else None
    if not isinstance(failure, Failure):
        return backoff(state.attempt_number)
    return 0.0 if failure.remedy is Remedy.ADAPTED else max(failure.retry_after or 0.0, backoff(state.attempt_number))


class CircuitBreaker:
    """Tells a provider that is down from queries that are unlucky.

    While it is open, one trial request goes at a time, and failures cost no query a retry.
    """

    def __init__(self, policy: Policy) -> None:
        self.opened_at: float | None = None
        self.last_error = ""
        self.changed = Signal()
        self._policy = policy
        self._ever_answered = False
        self._throttled = False
        self._streak = 0
        self._trials = 0
        self._next_trial_at = 0.0

    @property
    def is_open(self) -> bool:
        return self.opened_at is not None

    def succeeded(self) -> None:
        self._ever_answered = True
        self._streak = self._trials = 0
        self.opened_at = None
        self.changed.notify()

    def failed(self, failure: Failure, *, first_try: bool, trial: bool) -> None:
        self.last_error, self._throttled = str(failure), failure.remedy is Remedy.SLOW_DOWN
        # Retries do not count: a few queries that always fail would pass for an outage.
        self._streak += first_try
        if not self.is_open and self._streak >= _FAILURES_IN_A_ROW:
            self.opened_at = anyio.current_time()
        elif self.is_open and trial:
            self._trials += 1
        else:
            return
        self._next_trial_at = anyio.current_time() + backoff(self._trials + 1)

    def trial_sent(self) -> None:
        self._next_trial_at = math.inf

    def trial_ended(self) -> None:
        """A trial that told nothing, having been rejected for its own sake, makes way for the next."""
        if self._next_trial_at == math.inf:
            self._next_trial_at = 0.0
        self.changed.notify()

    def delay(self) -> float:
        return max(0.0, self._next_trial_at - anyio.current_time()) if self.is_open else 0.0

    def hopeless(self, *, untried_left: bool) -> bool:
        if self.opened_at is None or self._trials < _FEWEST_TRIALS:
            return False
        policy = self._policy
        if not self._ever_answered:
            patience = policy.outage_at_start
        else:
            patience = policy.outage if untried_left else policy.outage_at_end
        if self._throttled:
            patience = max(patience, _RATE_WINDOW)
        return anyio.current_time() - self.opened_at >= min(patience, policy.outage)
