"""The records of a JSON Lines file or of a JSON array, one at a time, each with its own text and line.

Where a JSON object wraps several arrays, `choose_array` tells which holds the data.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

from prober.files.limits import MAX_ROW_CHARACTERS, Unreadable, excerpt, listed
from prober.files.shapes import holder_of
from prober.files.text import split_lines, whole_lines
from prober.files.values import DECODER, parsed

Layout = Literal["jsonl", "json"]
SUFFIXES = (".jsonl", ".ndjson", ".json")

_SAMPLE_LINES = 50
_LONGEST_INDENT = 80
_DEEPEST = 4
_PIECE = 1 << 18
_SPACE = re.compile(r"[\s\ufeff]*")
_BETWEEN_VALUES = re.compile(r"[\s\ufeff,:\]}]+")
_OPENS_OBJECT = re.compile(r'[\s\ufeff]*\{\s*"')
_OPENS_RECORDS = re.compile(r'[\s\ufeff]*\[\s*\{\s*"')
_UNFINISHED = re.compile(r'\ufeff?(?:\[\s*|(?:\[\s*)?\{\s*|\{\s*"[^\r\n]*)')
_TURN_KEYS = {"role", "from", "parts"}


_SAMPLE = 200
_MOST_ARRAYS = 200
_MOST_KEYWORDS = 100
_DWARFED = 10
_WORDS_OF_PROSE = 6


class JsonRecord(NamedTuple):
    line: int
    raw: str
    fields: Any
    """An object, once `json_records` has checked it."""
    indent: str = ""
    """The white space before an item of an array, on its own line."""
    on_new_line: bool = True


class _Damaged(Unreadable):
    pass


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


def is_unfinished(head: str) -> bool:
    """Whether JSON may have begun, and too little of it has come to tell its layout."""
    return len(head) < MAX_ROW_CHARACTERS and _UNFINISHED.fullmatch(head) is not None


def json_layout(head: str, suffix: str) -> Layout | None:
    """How the file that starts with `head` holds its records, or None if it is not JSON."""
    lines = [line for line in re.split("[\r\n]+", head, maxsplit=_SAMPLE_LINES)[:_SAMPLE_LINES] if line.strip()]
    if suffix == ".json" and lines:
        first = _parse_object(lines[0])
        return "json" if first is None or (len(lines) == 1 and any(map(_lists_records, first.values()))) else "jsonl"
    if _OPENS_RECORDS.match(head):
        return "json"
    objects = sum(bool(_OPENS_OBJECT.match(line) and _parse_object(line)) for line in lines)
    return "jsonl" if suffix in SUFFIXES or objects > len(lines) / 2 else None


def json_records(chunks: Iterable[str], layout: Layout, array: str | None = None) -> Iterator[JsonRecord]:
    """`array` is needed if the records are wrapped."""
    if layout == "json":
        for name, items in JsonScanner(chunks).arrays():
            for item in items if name == (array or "") else ():
                if not isinstance(item.fields, dict | str):
                    raise Unreadable(f"the item at line {item.line:,} is not a JSON object. Write each record as one.")
                yield item if isinstance(item.fields, dict) else item._replace(fields={"text": item.fields})
        return
    for number, line in enumerate(split_lines(chunks), 1):
        # Files that were joined have byte-order marks in the middle.
        if (line := line.removeprefix("\ufeff")).strip():
            if (fields := _parse_object(line)) is None:
                raise Unreadable(
                    f"line {number:,} is not a JSON object. Repair or remove it: JSONL has one object on a line."
                )
            yield JsonRecord(number, line, fields)


def choose_array(chunks: Iterable[str], named: str | None, how_to_name: str | None) -> tuple[str, str | None]:
    """The array's name, and what is left of `named`, which is `ARRAY`, `ARRAY.FIELD` or `FIELD`.

    `how_to_name` is the option that gave `named`, if there is one. Raises Unreadable if two could be meant.
    """
    arrays = {}
    for name, items in JsonScanner(chunks).arrays():
        sample = [item.fields for item in islice(items, _SAMPLE)]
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


class JsonScanner:
    """Steps through an array whose items `json` decodes. A streaming parser would not give each item's own text."""

    def __init__(self, chunks: Iterable[str]) -> None:
        self._chunks, self._text, self._at, self._line = iter(chunks), "", 0, 1
        self._space = ""
        """What was last skipped since a mark."""

    def pieces(self) -> Iterator[tuple[str, int, str]]:
        """The text, cut into JSON values of bounded size: what stands before each, its line, and the value as written.

        From where it is damaged, lines take the place of values.
        """
        gap = ""
        with suppress(_Damaged):
            while self._at < len(self._text) or self._read_more():
                between = _BETWEEN_VALUES.match(self._text, self._at)
                if between or not self._is_small():
                    end = between.end() if between else self._at + 1
                    gap += self._text[self._at : end]
                    self._move_to(end)
                else:
                    line, raw, _ = self._value(as_written=True)
                    yield gap, line, raw
                    gap = ""
        for line, text in enumerate(whole_lines(chain([self._text[self._at :]], self._chunks)), self._line):
            yield gap, line, text
            gap = ""
        yield gap, self._line, ""

    def _is_small(self) -> bool:
        """False for an array or object that must be taken apart."""
        if self._text[self._at] not in "[{":
            return True
        while True:
            # It is tried first, since to wait for more from a pipe would hold back what it has given.
            with suppress(ValueError, RecursionError):
                return DECODER.raw_decode(self._text, self._at)[1] - self._at < _PIECE
            if len(self._text) - self._at >= _PIECE or not self._read_more():
                return False

    def arrays(self) -> Iterator[tuple[str, Iterator[JsonRecord]]]:
        """Each array that lies in no other, with its name: "" if it is the whole file, or else as in `data.test`."""
        if self._peek() not in ("{", "["):
            raise self._fault()
        yield from self._arrays(())
        if self._peek():
            raise self._fault()

    def _arrays(self, path: tuple[str, ...]) -> Iterator[tuple[str, Iterator[JsonRecord]]]:
        if self._take("["):
            yield ".".join(path), (items := self._items())
            deque(items, maxlen=0)  # what the caller left
        elif len(path) < _DEEPEST and self._take("{"):
            while not self._take("}"):
                key = self._value()[2]
                if not (isinstance(key, str) and self._take(":")):
                    raise self._fault()
                yield from self._arrays((*path, key))
                if not self._take(",") and self._peek() != "}":
                    raise self._fault()
        else:
            self._value()

    def _items(self) -> Iterator[JsonRecord]:
        while not self._take("]"):
            _, newline, indent = self._space.rpartition("\n")
            yield JsonRecord(*self._value(), indent, bool(newline))
            if not self._take(",") and self._peek() != "]":
                raise self._fault()

    def _value(self, *, as_written: bool = False) -> tuple[int, str, Any]:
        self._peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._at)
            except (ValueError, RecursionError):
                if len(self._text) - self._at > MAX_ROW_CHARACTERS or not self._read_more():
                    raise self._fault() from None
                continue
            # A number may go on in the next chunk.
            if end < len(self._text) or not self._read_more():
                line, raw = self._line, self._text[self._at : end]
                self._move_to(end)
                return line, raw if as_written else raw.replace("\r\n", "\n"), value

    def _take(self, mark: str) -> bool:
        if found := self._peek() == mark:
            self._at, self._space = self._at + 1, ""
        return found

    def _peek(self) -> str:
        while True:
            space = _SPACE.match(self._text, self._at)
            self._space = (self._space + (space[0] if space else ""))[-_LONGEST_INDENT:]
            self._move_to(space.end() if space else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _move_to(self, end: int) -> None:
        self._line += self._text.count("\n", self._at, end)
        self._at = end

    def _read_more(self) -> bool:
        if chunk := next(filter(None, self._chunks), ""):
            self._text, self._at = self._text[self._at :] + chunk, 0
        return bool(chunk)

    def _fault(self) -> Unreadable:
        return _Damaged(
            f"the JSON from line {self._line:,} on is damaged or cut short, or a record there is over "
            f"{MAX_ROW_CHARACTERS:,} characters. Repair it, or save the file again."
        )


def _parse_object(line: str) -> dict[str, Any] | None:
    """The JSON object on a line, if there is one."""
    value = parsed(line.lstrip("\ufeff"))
    return value if isinstance(value, dict) else None


def _lists_records(value: object, depth: int = 1) -> bool:
    if isinstance(value, dict):
        return depth < _DEEPEST and any(_lists_records(each, depth + 1) for each in value.values())
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict) and _TURN_KEYS.isdisjoint(value[0])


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
