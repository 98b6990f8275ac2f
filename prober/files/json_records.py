"""The records of a JSON Lines file or of a JSON array, one at a time, each with its own text and line."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, Literal, NamedTuple

from prober.files.limits import MAX_ROW_CHARACTERS, Unreadable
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


class JsonRecord(NamedTuple):
    line: int
    raw: str
    fields: dict[str, Any]
    indent: str = ""
    """The white space before an item of an array, on its own line."""
    on_new_line: bool = True


class Item(NamedTuple):
    """Of an array. See `JsonRecord`."""

    line: int
    raw: str
    value: Any
    indent: str
    on_new_line: bool


def parse_object(line: str) -> dict[str, Any] | None:
    """The JSON object on a line, if there is one."""
    value = parsed(line.lstrip("\ufeff"))
    return value if isinstance(value, dict) else None


def is_unfinished(head: str) -> bool:
    """Whether JSON may have begun, and too little of it has come to tell its layout."""
    return len(head) < MAX_ROW_CHARACTERS and _UNFINISHED.fullmatch(head) is not None


def json_layout(head: str, suffix: str) -> Layout | None:
    """How the file that starts with `head` holds its records, or None if it is not JSON."""
    lines = [line for line in re.split("[\r\n]+", head, maxsplit=_SAMPLE_LINES)[:_SAMPLE_LINES] if line.strip()]
    if suffix == ".json" and lines:
        first = parse_object(lines[0])
        return "json" if first is None or (len(lines) == 1 and any(map(_lists_records, first.values()))) else "jsonl"
    if _OPENS_RECORDS.match(head):
        return "json"
    objects = sum(bool(_OPENS_OBJECT.match(line) and parse_object(line)) for line in lines)
    return "jsonl" if suffix in SUFFIXES or objects > len(lines) / 2 else None


def arrays_in(chunks: Iterable[str]) -> Iterator[tuple[str, Iterator[Item]]]:
    """Each array that lies in no other, with its name: "" if it is the whole file, or else as in `data.test`."""
    return _Scanner(iter(chunks)).arrays()


def json_pieces(chunks: Iterable[str]) -> Iterator[tuple[str, int, str]]:
    """A whole text, cut into JSON values of bounded size: what stands before each, its line, and the value as written.

    From where it is damaged, lines take the place of values.
    """
    return _Scanner(iter(chunks)).pieces()


def json_records(chunks: Iterable[str], layout: Layout, array: str | None = None) -> Iterator[JsonRecord]:
    """`array` is needed if the records are wrapped."""
    if layout == "json":
        for name, items in arrays_in(chunks):
            for number, raw, value, indent, on_new_line in items if name == (array or "") else ():
                if not isinstance(value, dict | str):
                    raise Unreadable(f"the item at line {number:,} is not a JSON object. Write each record as one.")
                yield JsonRecord(
                    number, raw, value if isinstance(value, dict) else {"text": value}, indent, on_new_line
                )
        return
    for number, line in enumerate(split_lines(chunks), 1):
        # Files that were joined have byte-order marks in the middle.
        if (line := line.removeprefix("\ufeff")).strip():
            if (fields := parse_object(line)) is None:
                raise Unreadable(
                    f"line {number:,} is not a JSON object. Repair or remove it: JSONL has one object on a line."
                )
            yield JsonRecord(number, line, fields)


def _lists_records(value: object, depth: int = 1) -> bool:
    if isinstance(value, dict):
        return depth < _DEEPEST and any(_lists_records(each, depth + 1) for each in value.values())
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict) and _TURN_KEYS.isdisjoint(value[0])


class _Damaged(Unreadable):
    pass


class _Scanner:
    """Steps through an array whose items `json` decodes. A streaming parser would not give each item's own text."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks, self._text, self._at, self._line = chunks, "", 0, 1
        self._space = ""
        """What was last skipped since a mark."""

    def pieces(self) -> Iterator[tuple[str, int, str]]:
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

    def arrays(self) -> Iterator[tuple[str, Iterator[Item]]]:
        if self._peek() not in ("{", "["):
            raise self._fault()
        yield from self._arrays(())
        if self._peek():
            raise self._fault()

    def _arrays(self, path: tuple[str, ...]) -> Iterator[tuple[str, Iterator[Item]]]:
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

    def _items(self) -> Iterator[Item]:
        while not self._take("]"):
            _, newline, indent = self._space.rpartition("\n")
            yield Item(*self._value(), indent, bool(newline))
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
