"""The records of a JSON Lines file or of a JSON array, one at a time, each with its own text and line."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from prober.subjects.limits import MAX_ROW_CHARACTERS, Unreadable
from prober.subjects.records import split_lines

Layout = Literal["jsonl", "json"]
SUFFIXES = (".jsonl", ".ndjson", ".json")

_SAMPLE_LINES = 50
_LONGEST_INDENT = 80
_DECODER = json.JSONDecoder(strict=False)
_SPACE = re.compile(r"[\s\ufeff]*")
_OPENS_OBJECT = re.compile(r'[\s\ufeff]*\{\s*"')
_OPENS_RECORDS = re.compile(r'[\s\ufeff]*\[\s*\{\s*"')
_TURN_KEYS = {"role", "from", "parts"}


class JsonRecord(NamedTuple):
    line: int
    raw: str
    fields: dict[str, Any]
    indent: str = ""
    """The white space before an item of an array, on its own line."""
    on_new_line: bool = True


def parse_object(line: str) -> dict[str, Any] | None:
    """The JSON object on a line, if there is one."""
    try:
        value = _DECODER.decode(line.lstrip("\ufeff"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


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


def json_records(chunks: Iterable[str], layout: Layout) -> Iterator[JsonRecord]:
    if layout == "json":
        yield from _Scanner(iter(chunks)).records()
        return
    for number, line in enumerate(split_lines(chunks), 1):
        # Files that were joined have byte-order marks in the middle.
        if (line := line.removeprefix("\ufeff")).strip():
            if (fields := parse_object(line)) is None:
                raise Unreadable(
                    f"line {number:,} is not a JSON object. Repair or remove it: JSONL has one object on a line."
                )
            yield JsonRecord(number, line, fields)


def _lists_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict) and _TURN_KEYS.isdisjoint(value[0])


class _Scanner:
    """Steps through an array whose items `json` decodes. A streaming parser would not give each item's own text."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks, self._text, self._at, self._line = chunks, "", 0, 1
        self._space = ""
        """What was last skipped since a mark."""

    def records(self) -> Iterator[JsonRecord]:
        """Of the array, or of an object's first array of objects, as in `{"name": ..., "examples": [...]}`."""
        if wrapped := self._take("{"):
            self._find_array()
        elif not self._take("["):
            raise self._fault()
        while not self._take("]"):
            _, newline, indent = self._space.rpartition("\n")
            line, raw, value = self._value()
            if not isinstance(value, dict | str):
                raise Unreadable(f"the item at line {line:,} is not a JSON object. Write each record as one.")
            yield JsonRecord(line, raw, value if isinstance(value, dict) else {"text": value}, indent, bool(newline))
            if not self._take(",") and self._peek() != "]":
                raise self._fault()
        if not wrapped and self._peek():
            raise self._fault()

    def _find_array(self) -> None:
        while self._peek() == '"' and self._value() and self._take(":"):
            if not self._take("["):
                self._value()
            elif self._peek() == "{":
                return
            else:
                while not self._take("]"):
                    self._value()
                    self._take(",")
            self._take(",")
        raise Unreadable("it holds no list of records. Save it as JSON Lines, or as an array of objects.")

    def _value(self) -> tuple[int, str, Any]:
        self._peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except (ValueError, RecursionError):
                if len(self._text) - self._at > MAX_ROW_CHARACTERS or not self._read_more():
                    raise self._fault() from None
                continue
            # A number may go on in the next chunk.
            if end < len(self._text) or not self._read_more():
                line, raw = self._line, self._text[self._at : end]
                self._move_to(end)
                return line, raw.replace("\r\n", "\n"), value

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
        return Unreadable(
            f"the JSON from line {self._line:,} on is damaged or cut short, or a record there is over "
            f"{MAX_ROW_CHARACTERS:,} characters. Repair it, or save the file again."
        )
