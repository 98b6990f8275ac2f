"""What a canary may take from real records: only what none of them has otherwise, and no PII.

A canary is copied up to thousands of times and listed in the manifest, and so is all that it takes.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Sized
from functools import cache
from random import Random
from typing import Any, TypeVar

from prober.files.records import stored_as_json
from prober.files.shapes import ROLE_KEYS, Fields
from prober.files.values import Value, parsed
from prober.pii.finder import PiiFinder
from prober.pii.matches import PiiMatch
from prober.pii.records import find_in_values, in_outer_text

FEWEST_SHARERS = 3

_SAMPLE_SIZE = 300
_SEARCHED_RECORDS = 20
"""What most records hold is in one of so many, all but once in a million times."""
_SENTENCE = re.compile(r"[^\n]*?(?:[.!?]+ +|[\u3002\uff01\uff1f]|\n|\Z)")
# The finder knows the phone numbers of one region only, and no account numbers but cards and IBANs.
_LONG_FIGURE = re.compile(r"(?<![\d.-])(?!\d{4}-\d\d-\d\d(?!\d))(?:\d[ ()/-]{0,2}){7,}\d")
_Record = TypeVar("_Record")
_finder = cache(PiiFinder)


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


def without_people(sample: Sequence[Fields]) -> list[Fields]:
    """Each record with a stand-in of its own for a name that a field gives away, so that no text with it is shared."""
    searched = sample[:: max(len(sample) // _SEARCHED_RECORDS, 1)]
    names = {match.text for each in searched for match in _matches(stored_as_json(each)) if match.kind == "name"}
    words = "|".join(map(re.escape, sorted(names, key=lambda name: (-len(name), name))))
    pattern = re.compile(rf"(?<![A-Za-z\\])(?:{words})(?![A-Za-z])")

    def changed(value: Any, stand_in: str) -> Any:
        if isinstance(value, dict):
            return {key: each if key in ROLE_KEYS else changed(each, stand_in) for key, each in value.items()}
        if isinstance(value, list):
            return [changed(each, stand_in) for each in value]
        return pattern.sub(stand_in, value) if isinstance(value, str) else value

    return [changed(each, f"Zq{number}x") if names else each for number, each in enumerate(sample)]


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _is_template(count: int, slots: Sequence[Sized]) -> bool:
    """Whether what `count` records have is in most of the `slots`, and in all that are filled.

    A majority is not enough: one customer may have four records in five, and only the fifth shows that she is a value.
    """
    return count >= FEWEST_SHARERS and 2 * count > len(slots) and count == sum(map(bool, slots))


def has_pii(value: object, field: str = "") -> bool:
    """The name of its `field` is a cue."""
    return any(_pii_in(as_json({field: value})))


def shared_items(lists: Sequence[Sequence[Any]], field: str = "") -> list[Any]:
    """The items that every list has, but for a few empty ones. There is a list for each record."""
    counts = Counter(key for items in lists for key in dict.fromkeys(map(as_json, items)))
    shared = {key: item for items in lists for item in items if _is_template(counts[key := as_json(item)], lists)}
    return [item for item in shared.values() if not has_pii([item], field)]


def shared_keys(objects: Sequence[Fields]) -> list[str]:
    """Keys too can be somebody's, as in an object of orders by customer."""
    counts = Counter(key for each in objects for key in each)
    return [key for key, count in counts.items() if 2 * count > len(objects) and not has_pii(key)]


def shared_text(texts: Sequence[str]) -> str:
    """The commonest text, less the sentences that another lacks or that hold PII. There is a text for each record."""
    counts = Counter(each for text in texts for each in {sentence.strip() for sentence in _sentences(text)})
    slots = [text.strip() for text in texts]
    is_filled = 2 * sum(map(bool, slots)) > len(slots)
    model = next((text for text, _ in Counter(texts).most_common() if text.strip() or not is_filled), "")
    kept = (
        each for each in sentences_without_pii(model) if not each.strip() or _is_template(counts[each.strip()], slots)
    )
    return "".join(kept)


def sentences_without_pii(text: str) -> Iterator[str]:
    spans, end = list(_pii_in(text)), 0
    for sentence in _sentences(text):
        start, end = end, end + len(sentence)
        if not any(first < end and start < last for first, last in spans):
            yield sentence


def _sentences(text: str) -> list[str]:
    """With the space after each. JSON is not cut, as half of it would not be valid."""
    return [text] if isinstance(parsed(text), dict | list) else _SENTENCE.findall(text)


def _matches(text: str) -> Iterator[PiiMatch]:
    return map(in_outer_text, find_in_values(Value(text).leaves(), _finder()))


def _pii_in(text: str) -> Iterator[tuple[int, int]]:
    yield from ((match.start, match.end) for match in _matches(text))
    yield from (figure.span() for figure in _LONG_FIGURE.finditer(text))
