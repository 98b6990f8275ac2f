"""How long the engine keeps trying: a query after its own failures, and a provider that is down."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, takewhile
from random import Random

import anyio
from tenacity import RetryCallState

from prober.tasks import Signal
from prober_providers.backend import Failure, Remedy

_FAILURES_IN_A_ROW = 8
_FEWEST_TRIALS = 2
_DOWN = ("unreachable", "unavailable")
_RATE_WINDOW = 65.0
_JITTER = Random()
"""tenacity's own jitter would draw from the host's generator, which may be seeded."""


@dataclass(frozen=True, kw_only=True)
class Policy:
    """All times are in seconds."""

    timeout: float = 120.0
    """The total deadline of one attempt."""
    local_timeout: float = math.inf
    """The same for weights in this process, where a time-out would only throw work away."""
    masked: Callable[[str], str] = str
    """Makes a message fit for the log."""
    retries: int = 5
    throttled_retries: int = 20
    """A 429 says nothing against the query, so it has an allowance of its own."""
    adaptations: int = 10
    """So has a request that is changed, to suit the model, before it is sent again."""
    outage: float = 900.0
    """How long to wait for a provider that is down or loading."""
    doubtful_outage: float = 45.0
    """How long to wait where the fault may as well lie in the queries, or in the server's set-up."""
    unreachable: float = 5.0
    """How long to wait where nothing has ever answered, since a wrong URL is likelier than an outage."""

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

    def __init__(self, policy: Policy, *, remote: bool) -> None:
        self.opened_at: float | None = None
        self.last_failure: Failure | None = None
        self.seconds_down = 0.0
        """In the outages that have ended."""
        self.changed = Signal()
        self._policy = policy
        self._remote = remote
        self._sent = self._last_answered = self._failing_from = 0
        """Attempts are numbered from 1, as they are sent."""
        self._failed: dict[int, bool] = {}
        """Those sent since the last one answered, and whether each counts against the provider."""
        self._streak = self._trials = 0
        self._next_trial_at = 0.0

    @property
    def is_open(self) -> bool:
        return self.opened_at is not None

    def sending(self) -> int:
        """Gives the attempt's number."""
        if self.is_open:
            self._next_trial_at = math.inf
        self._sent += 1
        return self._sent

    def succeeded(self, number: int) -> None:
        self._last_answered, self._streak = max(self._last_answered, number), 0
        if self._failed:
            self._failed = {at: counts for at, counts in self._failed.items() if at > number}
        # A reply that was on its way before the trouble began says nothing of the present.
        if self.opened_at is not None and number > self._failing_from:
            self.seconds_down += anyio.current_time() - self.opened_at
            self.opened_at, self._trials = None, 0
            self.changed.notify()

    def failed(self, number: int, failure: Failure, *, first_try: bool, trial: bool, bearable: float) -> None:
        """`bearable` is how many more such failures the budget can bear, if they may be billed."""
        now = anyio.current_time()
        # As a rule retries do not count: a few queries that always fail would pass for an outage.
        counts = first_try or failure.symptom in _DOWN or (failure.symptom == "slow" and not self._last_answered)
        self.last_failure, self._streak = failure, self._streak + counts
        if number > self._last_answered:
            self._failed[number] = counts
        if self.opened_at is None:
            # Errors come back sooner than replies, so they are lined up in the order of sending too.
            first = next(at for at in count(number, -1) if at not in self._failed) + 1
            in_a_row = sum(self._failed[at] for at in takewhile(self._failed.__contains__, count(first)))
            if max(self._streak, in_a_row) < min(_FAILURES_IN_A_ROW, max(2, bearable / 4)):
                return
            self.opened_at, self._failing_from = now, min(first, number)
        elif trial:
            self._trials += 1
        else:
            return
        # Each trial that may be billed eats into the budget, so those grow rarer, fast enough to span the whole wait.
        growth = min(3.0, max(0.1, self._policy.outage ** (1 / max(1.0, bearable)) - 1))
        sparing = growth * max(1.0, now - self.opened_at) if failure.maybe_billed else 0.0
        self._next_trial_at = now + max(backoff(self._trials + 1), sparing, failure.retry_after or 0.0)

    def trial_ended(self) -> None:
        """A trial that told nothing, having been rejected for its own sake, makes way for the next."""
        if self._next_trial_at == math.inf:
            self._next_trial_at = 0.0
        self.changed.notify()

    def delay(self) -> float:
        return max(0.0, self._next_trial_at - anyio.current_time()) if self.is_open else 0.0

    def hopeless(self, *, untried_left: bool) -> bool:
        if self.opened_at is None or self.last_failure is None or self._trials < _FEWEST_TRIALS:
            return False
        policy, symptom, answered = self._policy, self.last_failure.symptom, self._last_answered > 0
        if not answered and (symptom == "unreachable" or not self._remote):
            patience = policy.unreachable
        elif symptom in _DOWN or (untried_left if answered else symptom == "slow"):
            patience = policy.outage
        else:
            patience = _RATE_WINDOW if self.last_failure.remedy is Remedy.SLOW_DOWN else policy.doubtful_outage
        return anyio.current_time() - self.opened_at >= patience
