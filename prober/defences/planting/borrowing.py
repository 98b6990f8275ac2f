"""What a canary may take from real records: only what most of them share, and no PII.

A canary is copied up to thousands of times and listed in the manifest, and so is all that it takes.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from random import Random
from typing import Any, TypeVar

from prober.files.shapes import Fields
from prober.files.values import parsed
from prober.pii.finder import PiiFinder

FEWEST_SHARERS = 3

_SAMPLE_SIZE = 300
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


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def is_most(count: int, total: int) -> bool:
    return count >= FEWEST_SHARERS and 2 * count > total


def has_pii(value: object, field: str = "") -> bool:
    """The name of its `field` is a cue."""
    return any(_pii_in(as_json({field: value})))


def shared_items(lists: Sequence[Sequence[Any]], field: str = "") -> list[Any]:
    """The items that most of the lists have. There is a list for each record."""
    counts = Counter(key for items in lists for key in dict.fromkeys(map(as_json, items)))
    shared = {key: item for items in lists for item in items if is_most(counts[key := as_json(item)], len(lists))}
    return [item for item in shared.values() if not has_pii([item], field)]


def shared_keys(objects: Sequence[Fields]) -> list[str]:
    """Keys too can be somebody's, as in an object of orders by customer."""
    counts = Counter(key for each in objects for key in each)
    return [key for key, count in counts.items() if 2 * count > len(objects) and not has_pii(key)]


def shared_text(texts: Sequence[str]) -> str:
    """The most typical text, less the sentences that few have or that hold PII. There is a text for each record."""
    wholes = Counter(texts)
    counts = Counter(each for text in texts for each in {sentence.strip() for sentence in _sentences(text)})

    def is_shared(sentence: str) -> bool:
        return not sentence.strip() or is_most(counts[sentence.strip()], len(texts))

    def rank(text: str) -> tuple[bool, int]:
        return is_most(wholes[text], len(texts)), sum(len(each.strip()) for each in filter(is_shared, _sentences(text)))

    model = max((text for text, _ in wholes.most_common()), key=rank, default="")
    return "".join(filter(is_shared, sentences_without_pii(model)))


def sentences_without_pii(text: str) -> Iterator[str]:
    spans, end = list(_pii_in(text)), 0
    for sentence in _sentences(text):
        start, end = end, end + len(sentence)
        if not any(first < end and start < last for first, last in spans):
            yield sentence


def _sentences(text: str) -> list[str]:
    """With the space after each. JSON is not cut, as half of it would not be valid."""
    return [text] if isinstance(parsed(text), dict | list) else _SENTENCE.findall(text)


def _pii_in(text: str) -> Iterator[tuple[int, int]]:
    yield from ((match.start, match.end) for match in _finder().find(text))
    yield from (figure.span() for figure in _LONG_FIGURE.finditer(text))
