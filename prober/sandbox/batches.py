"""The sandbox's batches, in no vendor's terms. They make progress whenever they are looked at."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from prober.sandbox.protocols.base import Json, Rejection, WireProtocol
from prober.sandbox.settings import SandboxSettings

RunItem = Callable[[WireProtocol, bytes, Mapping[str, str]], Json]
"""Answers and bills one request of a batch, or raises `Rejection`."""
_B = TypeVar("_B", bound="Batch")


class Result(NamedTuple):
    status: int
    body: Json


@dataclass(kw_only=True, eq=False)
class Batch:
    id: str
    protocol: WireProtocol
    headers: Mapping[str, str]
    items: list[tuple[str, bytes]]
    """Custom ids and bodies, in the order in which they are run."""
    results: list[Result] = field(default_factory=list)
    created_at: float = field(default_factory=time.time)
    started: float = 0.0
    cancelled: bool = False
    ended: bool = False

    @property
    def succeeded(self) -> int:
        return sum(result.status == 200 for result in self.results)

    def outcomes(self) -> list[tuple[str, Result | None]]:
        """Each custom id with its result, or with None if it was never run."""
        return [(name, self.results[at] if at < len(self.results) else None) for at, (name, _) in enumerate(self.items)]


class Batches:
    def __init__(self, run: RunItem, clock: Callable[[], float], rng: random.Random) -> None:
        self.all: list[Batch] = []
        self._run = run
        self._clock = clock
        self._rng = rng

    def add(self, batch: Batch) -> None:
        names = {name for name, _ in batch.items}
        if not names or len(names) < len(batch.items):
            raise Rejection(400, "A batch needs at least one request, each with a custom_id of its own.")
        self._rng.shuffle(batch.items)
        batch.started = self._clock()
        self.all.append(batch)

    def advance(self, settings: SandboxSettings) -> None:
        """Run the items that are due. A batch's are spread evenly over `batch_seconds`."""
        for batch in self.all:
            batch.ended = batch.ended or batch.cancelled
            if batch.ended:
                continue
            age = self._clock() - batch.started
            share = 1.0 if age >= settings.batch_seconds else age / settings.batch_seconds
            for _, body in batch.items[len(batch.results) : int(share * len(batch.items))]:
                try:
                    batch.results.append(Result(200, self._run(batch.protocol, body, batch.headers)))
                except Rejection as rejection:
                    batch.results.append(Result(rejection.status, batch.protocol.error(rejection)))
            batch.ended = share == 1

    def of_kind(self, kind: type[_B]) -> list[_B]:
        """Newest first."""
        return [batch for batch in reversed(self.all) if isinstance(batch, kind)]

    def find(self, kind: type[_B], batch_id: str) -> _B:
        for batch in self.of_kind(kind):
            if batch.id == batch_id:
                return batch
        raise Rejection(404, f"There is no batch {batch_id}.")

    def cancel(self, kind: type[_B], batch_id: str) -> _B:
        batch = self.find(kind, batch_id)
        if batch.ended:
            raise Rejection(409, f"The batch {batch_id} has ended.")
        batch.cancelled = True
        return batch


def page_of(batches: Sequence[Json], limit: str, after: str | None) -> Json:
    """One page of a list, in the shape that both vendors use."""
    ids = [batch["id"] for batch in batches]
    if not limit.isdecimal() or not 1 <= int(limit) <= 100 or (after is not None and after not in ids):
        raise Rejection(400, "A list takes a limit from 1 to 100, and may begin after a batch that exists.")
    start = 0 if after is None else ids.index(after) + 1
    end = start + int(limit)
    shown = ids[start:end] or [None]
    return {"data": batches[start:end], "first_id": shown[0], "last_id": shown[-1], "has_more": end < len(ids)}
