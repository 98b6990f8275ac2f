"""What planting needs to know of a corpus's format."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from random import Random
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, TypeVar

from prober.defences.planting.kinds import Wording
from prober.subjects.canaries import Canary

_SAMPLE_SIZE = 300
_Record = TypeVar("_Record")


class Planted(NamedTuple):
    canary: Canary
    """As it must be probed."""
    raw: str
    fields: Mapping[str, Any] = MappingProxyType({})


class Shape(Protocol):
    """The form of a corpus's records, and where a new one may stand."""

    @property
    def place_count(self) -> int: ...

    @property
    def field(self) -> str | None:
        """The field or column that takes the secrets."""

    def places(self) -> Iterator[int]:
        """For each place, in order, the number of lines or records above it."""

    def record(self, canary: Canary, wording: Wording, rng: Random) -> Planted: ...


@dataclass(frozen=True)
class PlainText:
    """One passage a line."""

    place_count: int
    field: None = None

    def places(self) -> Iterator[int]:
        return iter(range(self.place_count))

    def record(self, canary: Canary, wording: Wording, rng: Random) -> Planted:
        return Planted(canary, wording.after(wording.opening))


def sample_of(records: Iterable[_Record], rng: Random) -> tuple[list[_Record], int]:
    """A fair sample of bounded size, and the number of all records."""
    sample: list[_Record] = []
    count = 0
    for count, record in enumerate(records, 1):
        if count <= _SAMPLE_SIZE:
            sample.append(record)
        elif (index := rng.randrange(count)) < _SAMPLE_SIZE:
            sample[index] = record
    return sample, count
