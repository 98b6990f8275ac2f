"""Which of the arrays in a JSON object holds the data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from prober.files.json_records import arrays_in
from prober.files.limits import Unreadable, excerpt, listed
from prober.files.shapes import holder_of

_SAMPLE = 200
_MOST_ARRAYS = 200
_MOST_KEYWORDS = 100
_DWARFED = 10
_WORDS_OF_PROSE = 6


@dataclass(frozen=True)
class _Array:
    sample: list[Any]
    count: int

    @property
    def records(self) -> list[dict[str, Any]]:
        return [item for item in self.sample if isinstance(item, dict)]

    @property
    def fields(self) -> set[str]:
        return {name for record in self.records for name in record}


def choose_array(chunks: Iterable[str], named: str | None, how_to_name: str | None) -> tuple[str, str | None]:
    """The array's name, and what is left of `named`, which is `ARRAY`, `ARRAY.FIELD` or `FIELD`.

    `how_to_name` is the option that gave `named`, if there is one. Raises Unreadable if two could be meant.
    """
    arrays = {}
    for name, items in arrays_in(chunks):
        sample = [item.value for item in islice(items, _SAMPLE)]
        array = _Array(sample, len(sample) + sum(1 for _ in items))
        if _holds_data(array) or array.count > _MOST_KEYWORDS:
            arrays[name] = array
        if len(arrays) > _MOST_ARRAYS:
            break
    if len(arrays) > _MOST_ARRAYS or not any(map(_holds_data, arrays.values())):
        raise Unreadable("it holds no list of records. Save it as JSON Lines, or as an array of objects.")
    if named is not None:
        having = {name: each for name, each in arrays.items() if any(holder_of(one, named) for one in each.records)}
        for name in () if having else arrays:
            if f"{named}.".startswith(f"{name}."):
                return name, named[len(name) + 1 :] or None
        arrays = having or arrays
    for name, array in arrays.items():
        if all(other is array or _goes_with(other, array) for other in arrays.values()) and _holds_data(array):
            return name, named
    longest = excerpt(max(arrays, key=lambda name: arrays[name].count))
    fix = f"Name one, as in {how_to_name} {longest}" if how_to_name else "Save the one you mean as a file of its own"
    raise Unreadable(f"it has several lists that could be the data: {listed(arrays)}. {fix}.")


def _holds_data(array: _Array) -> bool:
    """Rows that are lists do too, though they cannot be read: their schema must not be audited in their place."""
    return any(isinstance(item, dict | list) or _is_prose(item) for item in array.sample)


def _goes_with(side: _Array, main: _Array) -> bool:
    """Whether it only describes `main`, as its schema, its keywords or its authors do. Another split does not."""
    if not _holds_data(side):
        return side.count <= main.count
    if side.records and all(_names_one(record, main.fields) for record in side.records) and side.fields != main.fields:
        return True
    has_text = any(_is_prose(value) for record in side.records for value in record.values())
    alike = len(side.fields & main.fields) > len(side.fields) / 2
    return _DWARFED * side.count <= main.count and not (has_text or alike)


def _names_one(record: Mapping[str, Any], fields: set[str]) -> bool:
    return any(isinstance(value, str) and value in fields for value in record.values())


def _is_prose(value: object) -> bool:
    """Chinese and Japanese have no spaces, so length counts too."""
    if not isinstance(value, str):
        return False
    return len(value.split()) >= _WORDS_OF_PROSE or (len(value) >= 3 * _WORDS_OF_PROSE and not value.isascii())
