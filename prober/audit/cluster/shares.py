"""Rate limits, split evenly among seats. One task at a time holds a seat, and takes over what it has lately sent."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

from prober.audit.models import OpenModel
from prober.engine.gate import Demand
from prober.engine.lane import Lane, Ticket, Track
from prober.engine.lanes import Lanes
from prober.engine.limits import Limits
from prober_providers.backend import Profile, StatedLimits


@dataclass
class Traffic:
    """Sends as (time, model, demand), and the limits that each model's headers have stated."""

    sends: list[tuple[float, str, Demand]] = field(default_factory=list)
    stated: dict[str, StatedLimits] = field(default_factory=dict)

    def shifted(self, seconds: float) -> "Traffic":
        """Machines have different clocks, so times travel relative to the present."""
        return Traffic([(time + seconds, model, demand) for time, model, demand in self.sends], dict(self.stated))


def _given(limits: Limits) -> dict[str, int]:
    return limits.model_dump(exclude_none=True, include=set(Limits.model_fields))


def limits_set(models: Sequence[OpenModel]) -> list[int]:
    return [
        value for each in models for part in (each.shared_limits, each.own_limits) for value in _given(part).values()
    ]


def with_share(model: OpenModel, seats: int) -> OpenModel:
    shared, own = (
        Limits(**{name: value // seats for name, value in _given(limits).items()})
        for limits in (model.shared_limits, model.own_limits)
    )
    return replace(model, shared_limits=shared, own_limits=own)


class SeatLanes(Lanes):
    """Lanes that keep to one seat's share, and note what goes through them."""

    def __init__(self, models: Sequence[OpenModel], seats: int, earlier: Traffic) -> None:
        super().__init__()
        self._traffic = Traffic()
        self._tracks: dict[str, _SeatTrack] = {}
        for model in models:
            lane = super().track(model.profile)._lane
            track = self._tracks[model.profile.name] = _SeatTrack(lane, model.profile, seats, self._traffic)
            track.configure(model.shared_limits, model.own_limits)
            track.learn(earlier.stated.get(model.profile.name))
        for time, name, demand in earlier.shifted(asyncio.get_running_loop().time()).sends:
            self._tracks[name].count_earlier(time, demand)

    def track(self, profile: Profile) -> Track:
        return self._tracks[profile.name]

    def news(self) -> Traffic:
        """The traffic since the last call."""
        news = self._traffic.shifted(-asyncio.get_running_loop().time())
        self._traffic.sends.clear()
        return news


class _SeatTrack(Track):
    def __init__(self, lane: Lane, profile: Profile, seats: int, traffic: Traffic) -> None:
        super().__init__(lane, profile, asyncio.get_running_loop().time)
        self._model, self._seats, self._traffic = profile.name, seats, traffic
        self._whole: StatedLimits | None = None
        self._ramp = max(1, self._ramp // seats)

    def count_earlier(self, time: float, demand: Demand) -> None:
        for gate in (self._lane.gate, self._gate):
            gate.release(gate.take(time, demand), None)

    async def admit(self, demand: Demand, *, ramp: bool = True) -> Ticket:
        ticket = await super().admit(demand, ramp=ramp)
        self._traffic.sends.append((ticket.taken_at, self._model, demand))
        return ticket

    def learn(self, stated: StatedLimits | None) -> None:
        if stated is not None and stated != self._whole:
            self._whole = self._traffic.stated[self._model] = stated
            share = {name: max(1, value // self._seats) for name, value in asdict(stated).items() if value}
            super().learn(StatedLimits(**share))
