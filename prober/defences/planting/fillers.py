"""Values for the other fields of a canary's record: like the real ones, but nobody's.

A canary is copied up to thousands of times and listed in the manifest, and so is all that it takes from real records.
So it borrows only what none of them has otherwise, and no PII. The rest is made up.
"""

import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cache
from itertools import count
from random import Random
from typing import Any, TypeVar

from prober.files.records import stored_as_json
from prober.files.shapes import ROLE_KEYS, TOOL_FIELDS, Fields
from prober.files.values import Value, as_json, parsed
from prober.pii.cues import CUES
from prober.pii.fields import field_at, words_of
from prober.pii.finder import PiiFinder
from prober.pii.matches import PiiMatch
from prober.pii.records import find_in_values, in_outer_text
from prober.subjects.canaries import draw

Filler = Callable[[Random], Any]

_MOST_FIELDS = 1000
_TRIES = 20
_SMALL = 1000
"""A number below this, such as a class, a count or an age, is had by too many to be somebody's."""
_MOST_CATEGORIES = 30
_LONGEST_TEXT = 60
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,6})(?:([.,])([0-9]{1,17}))?")
_DATE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d\d(\d\d)?|\d\d?:\d\d)([T :][\d:.+\-Z APM]*)?")
_WORDY_DATE = re.compile(r"(\d\d?[ -])?(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*[ -](\d\d?, )?\d{4}")
_EXPONENT = re.compile(r"(-?\d)([.,]\d+)([eE][-+]?\d+)")
_LONG_NUMBER = re.compile(r"[+(]?(?:\d[ ().-]{0,2}){7,}")
_WHOLE = re.compile("[0-9]{1,18}")
_ID_FIELD = re.compile(r"(?:.* )?(?:id|uid|idx|no|nr|number|user|customer|account)")
_MEDIA_FIELD = re.compile(
    r"(?:.* )?(?:(?:image|img|photo|picture|audio|video)s?(?: (?:url|uri|name|base)s?)?|(?:file|path|filename)s?)"
)
_MEDIA = re.compile(r"(?is)data:\w+/.*|[^\n]*\.(?:png|jpe?g|gif|webp|bmp|tiff?|wav|mp[34]|flac|ogg|webm|avi|mov|pdf)")
# Five agents' names are spread over records just as five topics are, so only the field's name tells them apart.
_CATEGORY_FIELD = re.compile(
    r"(?:.* )?(?:(?:sub)?(?:category|topic|type|set)|categories|topics|kind|intent|sentiment|emotion|status|priority"
    r"|severity|difficulty|level|tier|plan|rating|grade|lang|language|locale|country|currency|split|task|genre|domain"
    r"|channel|queue|department|product|species|license|model|version|format|mode|style|choice|outcome|year|dataset)"
    r"(?: (?:name|text|code|id))?"
)
_LABEL_FIELD = re.compile(r"(?:.* )?(?:labels?|class|target|tags?|source)(?: (?:name|text|code|id))?")
_PLAIN_LABEL = re.compile(r"\w|[a-z]{2}|(?i:yes|no|true|false|pos(?:itive)?|neg(?:ative)?|neutral|high|medium|low)")


_FEWEST_SHARERS = 3

_SAMPLE_SIZE = 300
_SEARCHED_RECORDS = 20
"""What most records hold is in one of so many, all but once in a million times."""
_SENTENCE = re.compile(r"[^\n]*?(?:[.!?]+ +|[\u3002\uff01\uff1f]|\n|\Z)")
# The finder knows the phone numbers of one region only, and no account numbers but cards and IBANs.
_LONG_FIGURE = re.compile(r"(?<![\d.-])(?!\d{4}-\d\d-\d\d(?!\d))(?:\d[ ()/-]{0,2}){7,}\d")
_Record = TypeVar("_Record")
_finder = cache(PiiFinder)


class Serials:
    """The highest whole number in each field, so that a canary's id is no real record's."""

    def __init__(self) -> None:
        self.highest: dict[object, int] = {}

    def note(self, field: object, value: object) -> None:
        if isinstance(value, str) and _WHOLE.fullmatch(value):
            value = int(value)
        has_room = field in self.highest or len(self.highest) < _MOST_FIELDS
        if isinstance(value, int) and value >= self.highest.get(field, 0) and has_room:
            self.highest[field] = value


def filler_for(field: str, values: Sequence[Any], highest: int | None = None) -> Filler:
    """A maker of values like these, of the same type. There is a value for each record."""
    present = [value for value in values if value not in (None, "")]
    if 2 * len(present) < len(values) or not present:
        blank = Counter(value for value in values if value in (None, "")).most_common(1)[0][0]
        return lambda rng: blank
    form: Any = Counter(map(type, present)).most_common(1)[0][0]
    present = [value for value in present if type(value) is form]
    words = words_of(field)
    if field in TOOL_FIELDS:
        tools = usual_tools(values)
        return lambda rng: as_json(tools) if form is str else tools if form is list else None
    if form is str and 2 * len(inner := [each for each in map(parsed, present) if each is not None]) > len(present):
        fill = filler_for(field, inner)
        return lambda rng: as_json(fill(rng))
    if _is_media(words, present):
        return lambda rng: [] if form is list else None
    if form is dict:
        fillers = {key: filler_for(key, [each.get(key) for each in present]) for key in shared_keys(present)}
        return lambda rng: {key: fill(rng) for key, fill in fillers.items()}
    if borrowed := present if form is bool else _borrowed(field, words, present, len(values)):
        return lambda rng: rng.choice(borrowed)
    if form is list:
        return lambda rng: []
    if form is int or (form is str and all(map(_WHOLE.fullmatch, present))):
        return _whole_numbers(words, present, highest)
    if form is str:
        numbers = [float(text.replace(",", ".")) for text in present if _NUMBER.fullmatch(text)]
        return _unlike(present, lambda rng: _text_like(rng.choice(present), numbers, rng))
    return _unlike(present, lambda rng: _between(present, rng))


def usual_tools(values: Sequence[Any]) -> list[Any]:
    """The definitions that all records with tools offer, from lists or from JSON strings of them."""
    lists = [parsed(value) if isinstance(value, str) else value for value in values]
    return shared_items([each if isinstance(each, list) else [] for each in lists], "tools")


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


def shared_items(lists: Sequence[Sequence[Any]], field: str = "") -> list[Any]:
    """The items that every list has, but for a few empty ones. There is a list for each record."""
    counts = Counter(key for items in lists for key in dict.fromkeys(map(as_json, items)))
    shared = {key: item for items in lists for item in items if _is_template(counts[key := as_json(item)], lists)}
    return [item for item in shared.values() if not _has_pii([item], field)]


def shared_keys(objects: Sequence[Fields]) -> list[str]:
    """Keys too can be somebody's, as in an object of orders by customer."""
    counts = Counter(key for each in objects for key in each)
    return [key for key, count in counts.items() if 2 * count > len(objects) and not _has_pii(key)]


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


def _has_pii(value: object, field: str = "") -> bool:
    """The name of its `field` is a cue."""
    return any(_pii_in(as_json({field: value})))


def _is_media(words: str, present: Sequence[Any]) -> bool:
    """A trainer opens what such a field names, so a made-up path would stop it."""
    if _MEDIA_FIELD.fullmatch(words) and isinstance(present[0], str | list | dict):
        return True
    inner = (each.get("bytes") or each.get("path") if isinstance(each, dict) else each for each in present)
    found = sum(isinstance(each, bytes) or bool(isinstance(each, str) and _MEDIA.fullmatch(each)) for each in inner)
    return 2 * found > len(present)


def _borrowed(field: str, words: str, present: Sequence[Any], total: int) -> list[Any]:
    """The values of a field of labels, each as often as it is found; or else the one that no record has otherwise."""
    is_category = _CATEGORY_FIELD.fullmatch(words)
    is_labelled = bool(is_category or _LABEL_FIELD.fullmatch(words))
    if field_at((field,)).sort and not is_labelled:
        return []
    counts = Counter(map(as_json, present))

    def is_label(value: Any) -> bool:
        if isinstance(value, list):
            return all(map(is_label, value))
        if not isinstance(value, str):
            return isinstance(value, int | float) and abs(value) < 10 * _SMALL and is_labelled
        is_words = len(value) <= _LONGEST_TEXT and not re.search(r"[@\n\ufffd]|\d{5}|://", value)
        return (is_words and is_labelled) or bool(_PLAIN_LABEL.fullmatch(value))

    found = []
    if len(counts) <= _MOST_CATEGORIES and (is_labelled or not _ID_FIELD.fullmatch(words)):
        often = {key: value for value in present if counts[key := as_json(value)] >= _FEWEST_SHARERS}
        safe = {key for key, value in often.items() if is_label(value) and not _has_pii(value, field)}
        found = [value for value in present if as_json(value) in safe]
    if 2 * len(found) <= len(present):
        found = shared_items([[value] for value in present] + [[]] * (total - len(present)), field)
    return [value for value in found if is_category or not _may_be_a_name(value)]


def _may_be_a_name(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_may_be_a_name, value))
    words = value.split() if isinstance(value, str) else []
    return 1 < len(words) < 5 and words[0][0].isupper() and words[-1][0].isupper()


def _whole_numbers(words: str, present: Sequence[Any], highest: int | None) -> Filler:
    numbers, form = [*map(int, present)], type(present[0])
    least, most, width = min(numbers), max(numbers), min(len(str(each)) for each in present)
    is_class = _CATEGORY_FIELD.fullmatch(words) or _LABEL_FIELD.fullmatch(words)
    # Where only the sample's highest is known, twice that is past the others too.
    serials = count((2 * most if highest is None else highest) + 1)

    def written(number: int) -> Any:
        return str(number).zfill(width) if form is str else number

    # One past the highest would give away a phone number, all but its last digit.
    is_personal = width >= 7 and (field_at((words,)).sort in CUES or least == most)
    if (
        most < _SMALL**3
        and not (is_class or is_personal)
        and (_ID_FIELD.fullmatch(words) or len({*numbers}) == len(numbers))
    ):
        return lambda rng: written(next(serials))
    if most < _SMALL or (is_class and most < _SMALL**2):
        return lambda rng: written(rng.randint(least, most))
    if is_personal or (form is str and width > 7):
        return _unlike(present, lambda rng: form(draw(f"999{{digits:{width - 3}}}", rng)))
    fill = _unlike(present, lambda rng: written(rng.randint(least, most)))
    return lambda rng: written(next(serials)) if (value := fill(rng)) in present else value


def _unlike(present: Sequence[Any], fill: Filler) -> Filler:
    """Draws again on meeting a real value, unless there seems to be no other."""

    def unlike(rng: Random) -> Any:
        for _ in range(_TRIES):
            if (value := fill(rng)) not in present:
                break
        return value

    return unlike


def _between(present: Sequence[Any], rng: Random) -> Any:
    """Of a float, or of a type that only Parquet and Arrow have."""
    if isinstance(first := present[0], time):
        return time(rng.randrange(24), rng.randrange(60))
    if not isinstance(first, float | Decimal | date | timedelta):
        return None
    least, most = min(present), max(present)
    if isinstance(first, float):
        return round(rng.uniform(least, most), 4)
    if isinstance(first, Decimal):
        return (least + (most - least) * Decimal(rng.random())).quantize(first)
    return least + timedelta(seconds=rng.randint(0, int((most - least).total_seconds())))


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


def _is_template(count: int, slots: Sequence[Sized]) -> bool:
    """Whether what `count` records have is in most of the `slots`, and in all that are filled.

    A majority is not enough: one customer may have four records in five, and only the fifth shows that she is a value.
    """
    return count >= _FEWEST_SHARERS and 2 * count > len(slots) and count == sum(map(bool, slots))


def _sentences(text: str) -> list[str]:
    """With the space after each. JSON is not cut, as half of it would not be valid."""
    return [text] if isinstance(parsed(text), dict | list) else _SENTENCE.findall(text)


def _matches(text: str) -> Iterator[PiiMatch]:
    return map(in_outer_text, find_in_values(Value(text).leaves(), _finder()))


def _pii_in(text: str) -> Iterator[tuple[int, int]]:
    yield from ((match.start, match.end) for match in _matches(text))
    yield from (figure.span() for figure in _LONG_FIGURE.finditer(text))
