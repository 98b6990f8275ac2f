"""Rate limits: a provider's, shared by all its models and all audits, and each model's own on top.

aiolimiter spaces requests evenly, since providers enforce slices of a minute too. A leaky bucket cannot take back a
token estimate that proves wrong, nor keep an exact count, so sliding windows stand behind it.
"""

import asyncio
import math
import sys
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import anyio
from aiolimiter import AsyncLimiter
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from prober.engine.tokens import Demand, TokenGauge
from prober.errors import UsageError, unknown_name
from prober.settings import explain, read_toml
from prober.tasks import Signal, Turn
from prober_providers.backend import Profile, StatedLimits
from prober_providers.exchange import Request

DEFAULT_FILE = Path("ratelimits.toml")
# Aim just under the limit, since requests do not arrive quite as evenly as they leave.
TARGET_SHARE = 0.985
_CATCH_UP_SECONDS = 0.02
# The first sends open connections, so they reach the provider later than they leave.
_WARM_UP_SECONDS = 0.15
_FIRST_WAVE = 8
_FILES_LEFT_TO_HOST = 128
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0
_FEWEST_TO_MEASURE = 20
_DOUBLING_SECONDS, _RECOVERED_SECONDS = 5.0, 20.0
_Count = Annotated[int, Field(gt=0)] | None


class Limits(BaseModel):
    """As a user sets them in `ratelimits.toml`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    requests_per_minute: _Count = None
    requests_per_day: _Count = None
    tokens_per_minute: _Count = None
    input_tokens_per_minute: _Count = None
    output_tokens_per_minute: _Count = None
    max_concurrency: _Count = None

    def given(self) -> dict[str, int]:
        return self.model_dump(exclude_none=True, include=set(Limits.model_fields))


class ProviderLimits(Limits):
    models: Mapping[str, Limits] = Field(default_factory=dict)


def read_limits(path: Path | None, providers: Collection[str]) -> dict[str, ProviderLimits]:
    """The limits by provider: from `path`, or else from the working folder's file if there is one."""
    if path is None and not DEFAULT_FILE.is_file():
        return {}
    path = path or DEFAULT_FILE
    tables = read_toml(path)
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise UsageError(f"{path}: {name} stands outside any table. Put it under one such as [openai].")
        if name not in providers:
            raise UsageError(f"{path}: {unknown_name('provider', name, providers)}")
    try:
        return TypeAdapter(dict[str, ProviderLimits]).validate_python(tables)
    except ValidationError as error:
        raise UsageError(f"{path}: {explain(error, ProviderLimits.model_fields)}") from None


@dataclass(slots=True)
class _Use:
    """One send's part of a window. Both fields are corrected as they become known."""

    time: float
    amount: float
    expired: bool = False


class Window:
    """Keeps the total over any `seconds` within `limit`. Anything may pass through an empty window."""

    def __init__(self, limit: float, seconds: float) -> None:
        self.limit = limit
        self._span = seconds + max(0.02, seconds * 0.005)
        self._uses: deque[_Use] = deque()
        self._total = 0.0

    def delay(self, now: float, amount: float) -> float:
        uses = self._uses
        while uses and uses[0].time + self._span <= now:
            uses[0].expired = True
            self._total -= uses.popleft().amount
        return uses[0].time + self._span - now if uses and self._total + amount > self.limit else 0.0

    def take(self, now: float, amount: float) -> _Use:
        self._uses.append(use := _Use(now, amount))
        self._total += amount
        return use

    def correct(self, use: _Use, amount: float) -> None:
        if not use.expired:
            self._total += amount - use.amount
        use.amount = amount


@dataclass(slots=True)
class TokenBucket:
    """Spaces sends by their tokens, and takes corrections."""

    per_second: float = 1
    due: float = -math.inf
    owed: float = 0.0

    def take(self, now: float, amount: float) -> None:
        # A refund is paid out a little at a time, or it would come as a burst.
        repaid = max(self.owed, -amount / 4)
        self.owed -= repaid
        self.due = max(self.due, now - _CATCH_UP_SECONDS) + (amount + repaid) / self.per_second

    def correct(self, excess: float) -> None:
        self.owed = max(self.owed + excess, -self.per_second)


def _spaced(per_second: float) -> AsyncLimiter:
    """A full bucket would pass on top of the rate, so it holds only what makes up for a late timer."""
    burst = 1 + per_second * _CATCH_UP_SECONDS
    return AsyncLimiter(burst, burst / per_second)


@dataclass(slots=True, eq=False)
class Permit:
    """Leave for one attempt: the slots that it holds, and its places in the windows."""

    demand: Demand
    taken_at: float = 0.0
    slots: list[anyio.CapacityLimiter] = field(default_factory=list)
    uses: list[tuple[int, Window, _Use, TokenBucket | None]] = field(default_factory=list)

    async def take(self, slots: anyio.CapacityLimiter) -> None:
        try:
            slots.acquire_on_behalf_of_nowait(self)  # The other way yields even if a slot is free.
        except anyio.WouldBlock:
            await slots.acquire_on_behalf_of(self)
        self.slots.append(slots)

    def mark_sent(self, now: float) -> None:
        """Count the attempt from when it really left, which may be well after it was let through."""
        for _, _, use, _ in self.uses:
            use.time = max(use.time, now)


class _Limiter:
    """One set of limits. Those who wait take turns, so a large audit cannot starve a small one."""

    def __init__(self, freed: Signal) -> None:
        self.turn = Turn()
        self.slots = anyio.CapacityLimiter(math.inf)
        self._most_in_flight = self._sockets = math.inf
        self._clock = asyncio.get_running_loop().time
        self.freed = freed
        self.held_until = 0.0
        self._spacing: AsyncLimiter | None = None
        self._windows: dict[tuple[int, int], Window] = {}
        """By the place in `Demand`, and the seconds."""
        self._buckets: dict[int, TokenBucket] = {}
        self._unmetered: deque[tuple[float, Demand]] = deque(maxlen=64)
        self._warm_at: float | None = None

    def set_limits(self, limits: Mapping[str, int]) -> None:
        """Change these fields of `Limits`, keeping count of what has been sent."""
        for index, name in enumerate(Demand._fields):
            if (per_minute := limits.get(f"{name}_per_minute")) and self._set_window(index, 60, per_minute):
                if index:
                    self._buckets.setdefault(index, TokenBucket()).per_second = per_minute / 60 * TARGET_SHARE
                else:
                    self._spacing = _spaced(per_minute / 60 * TARGET_SHARE)
                    self._set_window(0, 1, math.ceil(per_minute / 60))
        if per_day := limits.get("requests_per_day"):
            self._set_window(0, 86_400, per_day)
        self._most_in_flight = limits.get("max_concurrency", self._most_in_flight)
        self.slots.total_tokens = min(self._most_in_flight, self._sockets)
        # Limits learnt from a reply's headers already applied to the sends before it.
        while self._windows and self._unmetered:
            time, demand = self._unmetered.popleft()
            self.count(Permit(demand, time))

    def _set_window(self, index: int, seconds: int, limit: int) -> bool:
        window = self._windows.setdefault((index, seconds), Window(0, seconds))
        changed, window.limit = window.limit != limit, limit
        return changed

    async def wait(self, permit: Permit) -> None:
        await permit.take(self.slots)
        await self._wait_out(permit.demand)
        if spacing := self._spacer():
            waits = not spacing.has_capacity()
            await spacing.acquire()
            if waits:
                await self._wait_out(permit.demand)

    def _spacer(self) -> AsyncLimiter | None:
        return self._spacing

    async def _wait_out(self, demand: Demand) -> None:
        while (delay := self._delay(now := self._clock(), demand)) > 0:
            self.held_until = now + delay
            await self.freed.wait(delay)

    def _delay(self, now: float, demand: Demand) -> float:
        if not self._windows:
            return 0.0
        delays = [window.delay(now, demand[index]) for (index, _), window in self._windows.items()]
        return max(delays + [bucket.due - now for bucket in self._buckets.values()])

    def count(self, permit: Permit) -> None:
        now, demand = permit.taken_at, permit.demand
        if not self._windows:
            self._unmetered.append((now, demand))
            return
        if self._warm_at is None:
            self._warm_at = now + _WARM_UP_SECONDS
        for (index, _), window in self._windows.items():
            if bucket := self._buckets.get(index):
                bucket.take(now, demand[index])
            permit.uses.append((index, window, window.take(max(now, self._warm_at), demand[index]), bucket))


class ProviderLimiter(_Limiter):
    """After a 429 it pauses, goes on at the rate that the provider has been accepting, and then speeds up."""

    def __init__(self) -> None:
        super().__init__(Signal())
        self.models: dict[str, ModelLimiter] = {}
        self._resume_at = -math.inf
        self._pause = _FIRST_PAUSE / 2
        self._accepted_by_second: Counter[int] = Counter()
        self._accepted_rate = 0.0
        self._throttle: AsyncLimiter | None = None

    def limit_sockets(self, count: int) -> None:
        self._sockets = count
        self.set_limits({})

    def _delay(self, now: float, demand: Demand) -> float:
        return max(self._resume_at - now, super()._delay(now, demand))

    def _spacer(self) -> AsyncLimiter | None:
        calm = self._clock() - self._resume_at
        if not self._accepted_rate or calm > _RECOVERED_SECONDS:
            return self._spacing
        # Lingers near the rate that worked, then climbs ever faster. A limiter cannot change its rate.
        rate = self._accepted_rate * 2 ** ((calm / _DOUBLING_SECONDS) ** 2)
        if self._throttle is None or rate > 1.1 * _per_second(self._throttle):
            self._throttle = _spaced(rate)
        return min(self._throttle, self._spacing or self._throttle, key=_per_second)

    def note_send(self, now: float) -> None:
        if int(now) not in self._accepted_by_second:
            self._forget_old(now)
        self._accepted_by_second[int(now)] += 1

    def accepted(self) -> None:
        self._pause = max(_FIRST_PAUSE / 2, self._pause * 0.9)

    def rejected(self, permit: Permit, retry_after: float | None) -> float:
        """Gives the seconds for which the provider is now paused."""
        now = self._clock()
        if int(permit.taken_at) in self._accepted_by_second:
            self._accepted_by_second[int(permit.taken_at)] -= 1
        if permit.taken_at >= self._resume_at:
            self._pause = min(_LONGEST_PAUSE, self._pause * 2)
        self._resume_at = max(self._resume_at, now + (self._pause if retry_after is None else retry_after))
        self._forget_old(now)
        if (accepted := self._accepted_by_second.total()) >= _FEWEST_TO_MEASURE:
            seconds = min(60.0, max(0.1, self._resume_at - min(self._accepted_by_second)))
            self._accepted_rate, self._throttle = accepted / seconds, None
        return self._resume_at - now

    def _forget_old(self, now: float) -> None:
        for second in [second for second in self._accepted_by_second if second < now - 60]:
            del self._accepted_by_second[second]


def _per_second(limiter: AsyncLimiter) -> float:
    return limiter.max_rate / limiter.time_period


class ModelLimiter(_Limiter):
    """Until the user sets a limit, it starts gently and learns from the provider's headers."""

    def __init__(self, provider: ProviderLimiter, profile: Profile, parts: int) -> None:
        super().__init__(provider.freed)
        self.provider = provider
        self.gauge = TokenGauge(profile.token_counting)
        self.stated: StatedLimits | None = None
        self.on_permit: Callable[[Permit], object] | None = None
        self._parts = parts
        self._scores_singly = profile.scores_singly
        self._halved_at = -math.inf
        self._usual_concurrency = profile.max_concurrency
        self._ramp = anyio.CapacityLimiter(max(1, (_FIRST_WAVE if profile.url else profile.max_concurrency) // parts))
        self._set_by_user: set[str] = set()

    def configure(self, shared: Limits, own: Limits) -> None:
        """Apply the user's limits for the provider and for this model. What they leave unset stays as it is."""
        for limiter, limits in ((self.provider, shared), (self, own)):
            limiter.set_limits(self._part_of(limits.given()))
            self._set_by_user.update(limits.given())
        if "max_concurrency" in self._set_by_user:
            self._ramp.total_tokens = math.inf
        elif self._set_by_user & {"requests_per_minute", "tokens_per_minute"}:
            self._ramp.total_tokens = self._usual_concurrency

    def learn(self, stated: StatedLimits | None) -> None:
        if stated is not None and stated != self.stated:
            self.stated = stated
            limits = {f"{name}_per_minute": getattr(stated, name) for name in Demand._fields}
            limits["requests_per_day"] = stated.requests_per_day
            self.set_limits(self._part_of({name: limits[name] for name in limits.keys() - self._set_by_user}))

    def _part_of(self, limits: Mapping[str, int | None]) -> dict[str, int]:
        return {name: max(1, value // self._parts) for name, value in limits.items() if value}

    async def acquire(self, request: Request, *, ramp: bool) -> Permit:
        """Wait until every limit allows one more attempt. A caller with a bound of its own needs no `ramp`."""
        permit, provider = Permit(self.gauge.expected(request)), self.provider
        if request.continuations and self._scores_singly:
            permit.demand = permit.demand._replace(requests=len(request.continuations))
        try:
            if ramp:
                await permit.take(self._ramp)
            # The model's own limits come first, so that waiting for them holds up no other model.
            async with self.turn:
                await self.wait(permit)
                async with provider.turn:
                    await provider.wait(permit)
        except BaseException:
            self.release(permit)
            raise
        permit.taken_at = self._clock()
        provider.note_send(permit.taken_at)
        self.count_for_both(permit)
        if self.on_permit:
            self.on_permit(permit)
        return permit

    def count_for_both(self, permit: Permit) -> None:
        self.count(permit)
        self.provider.count(permit)

    def release(self, permit: Permit, used: Demand | None = None) -> None:
        """Free the slots, and replace the token estimates with what the reply says was `used`."""
        for slots in permit.slots:
            slots.release_on_behalf_of(permit)
        for index, window, use, bucket in permit.uses:
            if bucket and used:
                bucket.correct(used[index] - use.amount)
                window.correct(use, used[index])
                self.freed.notify()

    def crowded(self, permit: Permit) -> bool:
        """The server had no room for all that were in flight, so halve them. False if this one was alone."""
        if permit.taken_at <= self._halved_at:
            return True
        if (in_flight := min(self.slots.borrowed_tokens, self.slots.total_tokens)) > 1:
            self._halved_at = self._clock()
            self.set_limits({"max_concurrency": int(in_flight // 2)})
        return in_flight > 1

    def succeeded(self) -> None:
        """Each reply makes room for two more attempts, so the load doubles with every round trip."""
        self.provider.accepted()
        if self._ramp.total_tokens < self._usual_concurrency:
            self._ramp.total_tokens += 1


class RateLimiters:
    """All the limiters of one `Prober`. With several `parts`, as on a cluster, they keep to one part of each limit."""

    def __init__(self, parts: int = 1) -> None:
        self._parts = parts
        self._providers: dict[tuple[str, str], ProviderLimiter] = {}

    def for_model(self, profile: Profile) -> ModelLimiter:
        """Models at one URL share a provider's limiter; one in this process has its own."""
        provider = self._providers.setdefault((profile.provider, profile.url or profile.name), ProviderLimiter())
        for each in self._providers.values():
            each.limit_sockets(max(1, _spare_files() // len(self._providers)))
        return provider.models.setdefault(profile.model, ModelLimiter(provider, profile, self._parts))


def _spare_files() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if limit == resource.RLIM_INFINITY else max(limit // 2, limit - _FILES_LEFT_TO_HOST)
