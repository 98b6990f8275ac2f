"""A benchmark item's options, and which of them are wrong."""

import re
import string
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from prober.files.values import parsed

_WRONG = re.compile(r"(?i)incorrect|wrong|distractor")
_LIST = re.compile(r"(?i)(answer.?)?(choices|options|endings|candidates)|mc\d_targets|target_scores")
_ONE = re.compile(r"(?i)((option|choice|answer|ans|sol|op|ending)[ _]?)?[a-j]|(option|choice|answer|sol|ending)[ _]?\d")
_KEY = re.compile(r"(?i).*(answer|label|target|correct|gold|right|truth|solution).*|key|cop")
_QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\"""")


class Choices(NamedTuple):
    wrong: list[str]
    lettered: list[str]
    """All the options in their order, if the item is put as a list of them."""


def choices_of(item: Mapping[str, Any]) -> Choices:
    """An option counts as wrong only if no reading of the item's key makes it right."""
    fields = dict(_flat(item))
    named = [each for name, value in fields.items() if _WRONG.search(name) for each in _texts(value)]
    lists = (_listed(value) for name, value in fields.items() if _LIST.fullmatch(name))
    singles = [value for name, value in fields.items() if _ONE.fullmatch(name) and isinstance(value, str)]
    options, marks = next((each for each in lists if each[0]), (singles, []))
    right = {at for at, mark in enumerate(marks) if mark}
    is_keyed = bool(right)
    # The key may have any name, so whatever points at an option spares it.
    for name, value in fields.items():
        if not (_ONE.fullmatch(name) or _LIST.fullmatch(name) or _WRONG.search(name)):
            keys = value if isinstance(value, list) and _KEY.fullmatch(name) else [value]
            right |= (meant := {at for key in keys for at in _meant(key, options)})
            is_keyed |= bool(meant and _KEY.fullmatch(name))
    if not is_keyed or not 1 < len(options) <= len(string.ascii_uppercase):
        return Choices(named, [])
    return Choices([*named, *(each for at, each in enumerate(options) if at not in right)], options)


def _flat(item: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in item.items():
        if isinstance(value, dict) and not _LIST.fullmatch(name):
            yield from _flat(value)
        else:
            yield name.strip(), inner if isinstance(inner := parsed(value), list | dict) else _unprinted(value)


def _unprinted(value: Any) -> Any:
    """The list of texts that a cell is, as pandas or numpy prints one, or else the cell."""
    if isinstance(value, str) and re.fullmatch(r"\[[\s,]*\]", _QUOTED.sub("", value)):
        return [re.sub(r"""\\(['"\\])""", r"\1", each[1:-1]) for each in _QUOTED.findall(value)]
    return value


def _texts(value: Any) -> list[str]:
    """A cell of CSV may hold several, with semicolons between them."""
    parts = value.split("; ") if isinstance(value, str) else value if isinstance(value, list) else ()
    return [each.strip() for each in parts if isinstance(each, str)]


def _listed(value: Any) -> tuple[list[str], list[object]]:
    """The options, and if they are marked, a 1 for each right one."""
    marks: Any = []
    if isinstance(value, dict):
        if inner := next((value[name] for name in ("text", "choices") if isinstance(value.get(name), list)), None):
            value, marks = inner, value.get("labels")
        elif all(isinstance(each, str) for each in value.values()):
            value = list(value.values())
        else:
            value, marks = list(value), list(value.values())
    options = (
        [each.get("text") if isinstance(each, dict) else each for each in value] if isinstance(value, list) else []
    )
    is_marked = isinstance(marks, list) and all(each in (0, 1) for each in marks)
    return [each for each in options if isinstance(each, str)], marks if is_marked else []


def _meant(key: Any, options: list[str]) -> Iterator[int]:
    """A key is an option's text, its letter, or its number from 0 or from 1."""
    key = str(key).strip()
    yield from (at for at, each in enumerate(options) if each.strip() == key)
    if (mark := key.strip("(). ").upper()) in list(string.ascii_uppercase[: len(options)]):
        yield string.ascii_uppercase.index(mark)
    elif re.fullmatch(r"[0-9]{1,2}", mark):
        yield from (at for at in (int(mark) - 1, int(mark)) if 0 <= at < len(options))
