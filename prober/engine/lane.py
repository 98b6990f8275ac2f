"""A provider's lane: the one queue through which all its models and all audits send."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass

from prober.engine.gate import Demand, Entry, Gate
from prober.engine.limits import Limits
from prober.engine.throttle import Throttle
from prober.engine.tokens import TokenGauge
from prober.tasks import Signal
from prober_providers.backend import Profile, StatedLimits

_FIRST_WAVE = 8


class Lane:
    def __init__(self, sockets: Callable[[], int]) -> None:
        self.gate = Gate()
        self.throttle = Throttle()
        self.turn = asyncio.Lock()
        self.freed = Signal()
        self.sockets = sockets
        self.tracks: dict[str, Track] = {}


@dataclass(slots=True)
class Ticket:
    """Leave for one attempt."""

    taken_at: float
    lane_entries: list[Entry]
    own_entries: list[Entry]

    def mark_sent(self, now: float) -> None:
        """Count the attempt from when it really left, which may be well after it was let through."""
        for _, _, use in (*self.lane_entries, *self.own_entries):
            use.time = max(use.time, now)


class Track:
    """One model's way through its lane. Those who wait take turns, so a large audit cannot starve a small one."""

    def __init__(self, lane: Lane, profile: Profile, clock: Callable[[], float]) -> None:
        self.tokens = TokenGauge(profile.token_counting)
        self.held_until = 0.0
        self._lane = lane
        self._clock = clock
        self._gate = Gate()
        self._turn = asyncio.Lock()
        self._default_concurrency = profile.max_concurrency
        self._ramp = _FIRST_WAVE if profile.url else profile.max_concurrency
        self._stated: StatedLimits | None = None
        self._set_by_user: set[str] = set()

    def configure(self, shared: Limits, own: Limits) -> None:
        """Apply the user's limits for the provider and for this model. What they leave unset stays as it is."""
        for gate, limits in ((self._lane.gate, shared), (self._gate, own)):
            given = limits.model_dump(exclude_none=True, include=set(Limits.model_fields))
            gate.set_limits(gate.limits.model_copy(update=given))
            self._set_by_user.update(given)
        if self._set_by_user & {"requests_per_minute", "tokens_per_minute"}:
            self._ramp = self._default_concurrency

    async def admit(self, demand: Demand, *, ramp: bool = True) -> Ticket:
        """Wait until every limit allows one more attempt. A caller with a bound of its own needs no `ramp`."""
        lane = self._lane
        async with self._turn:
            # The model's own limits come first, so that waiting for them holds up no other model.
            await self._wait_out(self._ramped_delay if ramp else self._gate.delay, demand)
            async with lane.turn:
                await self._wait_out(self._shared_delay, demand)
                now = self._clock()
                lane.throttle.take(now)
                return Ticket(now, lane.gate.take(now, demand), self._gate.take(now, demand))

    async def _wait_out(self, delay_of: Callable[[float, Demand], float], demand: Demand) -> None:
        while (delay := delay_of(self._clock(), demand)) > 0:
            self.held_until = 0.0 if delay == math.inf else self._clock() + delay
            await self._lane.freed.wait(None if delay == math.inf else delay)

    def _ramped_delay(self, now: float, demand: Demand) -> float:
        if "max_concurrency" not in self._set_by_user and self._gate.in_flight >= self._ramp:
            return math.inf
        return self._gate.delay(now, demand)

    def _shared_delay(self, now: float, demand: Demand) -> float:
        lane = self._lane
        if lane.gate.in_flight >= lane.sockets():
            return math.inf
        return max(lane.gate.delay(now, demand), lane.throttle.delay(now))

    def release(self, ticket: Ticket, used: Demand | None = None) -> None:
        self._lane.gate.release(ticket.lane_entries, used)
        self._gate.release(ticket.own_entries, used)
        self._lane.freed.notify()

    def succeeded(self) -> None:
        """Each reply makes room for two more attempts, so the load doubles with every round trip."""
        self._lane.throttle.accepted()
        self._ramp = min(self._ramp + 1, self._default_concurrency)

    def throttled(self, ticket: Ticket, retry_after: float | None) -> None:
        self._lane.throttle.rejected(self._clock(), ticket.taken_at, retry_after)

    def learn(self, stated: StatedLimits | None) -> None:
        """Pace by the provider's headers, for each limit that the user has not set."""
        if stated is None or stated == self._stated:
            return
        self._stated = stated
        limits = {f"{name}_per_minute": getattr(stated, name) for name in Demand._fields}
        learnt = {name: value for name, value in limits.items() if value and name not in self._set_by_user}
        self._gate.set_limits(self._gate.limits.model_copy(update=learnt))
