"""Made-up values for the other fields of a canary's record: like the real ones, but nobody's."""

import json
import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import count
from random import Random
from typing import Any

from prober.subjects.canaries_secrets import draw

Filler = Callable[[Random], Any]

_MOST_CATEGORIES = 30
_LONGEST_TEXT = 60
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,6})(?:([.,])([0-9]{1,17}))?")
_DATE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d\d(\d\d)?|\d\d?:\d\d)([T :][\d:.+\-Z APM]*)?")
_WORDY_DATE = re.compile(r"(\d\d?[ -])?(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*[ -](\d\d?, )?\d{4}")
_EXPONENT = re.compile(r"(-?\d)([.,]\d+)([eE][-+]?\d+)")
_LONG_NUMBER = re.compile(r"[+(]?(?:\d[ ().-]{0,2}){7,}")


class Serials:
    """The highest whole number in each field, so that a canary's id is no real record's."""

    def __init__(self) -> None:
        self.highest: dict[object, int] = {}

    def note(self, field: object, value: object) -> None:
        if isinstance(value, str) and len(value) < 19 and value.isdecimal():
            value = int(value)
        if isinstance(value, int) and value >= self.highest.get(field, 0):
            self.highest[field] = value


def filler_for(values: Sequence[Any], highest: int | None = None) -> Filler:
    """A maker of values like these, of the same JSON type."""
    present = [value for value in values if value not in (None, "")]
    if not present:
        return lambda rng: values[0]
    form: Any = Counter(map(type, present)).most_common(1)[0][0]
    present = [value for value in present if type(value) is form]
    if form is dict:
        fillers = {key: filler_for([each[key] for each in present if key in each]) for key in present[0]}
        return lambda rng: {key: fill(rng) for key, fill in fillers.items()}
    if form not in (str, int, float, bool, list):
        # Parquet has dates, which identify nobody, and bytes, which are somebody's picture or voice.
        return lambda rng: None if form is bytes else rng.choice(present)
    if form is list and any(isinstance(each, dict | list) for value in present for each in value):
        return lambda rng: []
    if categories := present if form is bool else _categories(present):
        return lambda rng: rng.choice(categories)
    if form is list:
        return lambda rng: []
    if form is float:
        return lambda rng: round(rng.uniform(min(present), max(present)), 4)
    if highest is not None and len(set(present)) == len(present) and all(map(_is_serial, present)):
        serials = count(highest + 1)
        return lambda rng: form(next(serials))
    if form is int:
        return lambda rng: rng.randint(min(present), max(present))
    numbers = [float(text.replace(",", ".")) for text in present if _NUMBER.fullmatch(text)]
    return lambda rng: _text_like(rng.choice(present), numbers, rng)


def _is_serial(value: object) -> bool:
    return re.fullmatch("0|[1-9][0-9]{0,8}", str(value)) is not None


def _categories(values: Sequence[Any]) -> list[Any]:
    """The values that many records share, if the field is a label. They identify no record."""
    texts = [json.dumps(value, ensure_ascii=False, default=str) for value in values]
    counts = Counter(texts)
    shared = [
        value
        for value, text in zip(values, texts, strict=True)
        if counts[text] > 1 and not re.search("[@\ufffd]", text) and not _LONG_NUMBER.fullmatch(str(value))
    ]
    return shared if len(counts) <= _MOST_CATEGORIES and len(shared) >= 2 * len(values) / 3 else []


def _text_like(model: str, numbers: Sequence[float], rng: Random) -> str:
    if number := _NUMBER.fullmatch(model):
        return f"{rng.uniform(min(numbers), max(numbers)):.{len(number[2] or '')}f}".replace(".", number[1] or "")
    if number := _EXPONENT.fullmatch(model):
        return number[1] + "".join(_character_like(each, rng) for each in number[2]) + number[3]
    if _DATE.fullmatch(model) or _WORDY_DATE.fullmatch(model):
        # From 1 to 12 is a valid day, month, hour and minute alike.
        return re.sub(r"(?<!\d)\d\d?(?!\d)", lambda part: f"{rng.randint(1, 12):0{len(part[0])}}", model)
    if "://" in model:
        return draw("https://{letters:8}.invalid/{letters:6}", rng)
    if "@" in model:
        return draw("{letters:6}@{letters:6}.invalid", rng)
    text = "".join(_character_like(each, rng) for each in model[:_LONGEST_TEXT])
    return re.sub(r"\d", "9", text, count=3) if _LONG_NUMBER.fullmatch(model) else text


def _character_like(character: str, rng: Random) -> str:
    if character.isdigit():
        return rng.choice(string.digits)
    if character.isalpha() or not character.isascii():
        return rng.choice(string.ascii_uppercase if character.isupper() else string.ascii_lowercase)
    return character if character.isprintable() else " "
