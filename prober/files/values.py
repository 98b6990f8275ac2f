"""Each value in a record, at any depth and through JSON in strings, with the way back to where it is written."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

DECODER = json.JSONDecoder(strict=False)

_OPENS_JSON = re.compile(r'\s*["\[{]')
_TOKEN = re.compile(r'(?s)"((?:[^"\\]++|\\.)*+)"(\s*:)?|(-?\d[\d.eE+-]*)|[\[\]{},]')
_ESCAPES = {
    "json": re.compile(r"(?si)\\ud[89ab]..\\ud[c-f]..|\\u....|\\."),
    "csv": re.compile('""'),
}

Path = tuple[str | int, ...]


class Edit(NamedTuple):
    start: int
    end: int
    text: str


@dataclass
class Value:
    """A string, a number, a key of an object or a cell. `start` is where it is `written` in the text around it."""

    text: str
    path: Path = ()
    """The keys, indices and columns that lead to it, outermost first. A key's ends in itself."""
    kind: Literal["text", "number", "key"] = "text"
    start: int = 0
    written: str = ""
    quoting: Literal["json", "csv"] | None = None
    outer: "Value | None" = None

    def written_at(self, position: int) -> int:
        """From a place in `text` to one in the outermost text."""
        places, shifts = self._escapes
        position += self.start + shifts[bisect_left(places, position)]
        return self.outer.written_at(position) if self.outer else position

    def edit(self, start: int, end: int, new: str) -> Edit:
        """The change to the outermost text that puts `new` at `text[start:end]`. A number becomes a string, whole."""
        if self.kind == "number":
            start, end, new = 0, len(self.text), json.dumps(new)
        value: Value | None = self
        while value:
            if value.quoting:
                new = json.dumps(new)[1:-1] if value.quoting == "json" else new.replace('"', '""')
            value = value.outer
        return Edit(self.written_at(start), self.written_at(end), new)

    def leaves(self) -> Iterator["Value"]:
        """Itself, or if it is JSON, the values in that."""
        if self.kind != "text" or parsed(self.text) is None:
            yield self
            return
        path = [*self.path]
        for token in _TOKEN.finditer(self.text):
            if (written := token[1]) is not None:
                text = DECODER.decode(f'"{written}"') if "\\" in written else written
                path[-1:] = [text] if token[2] else path[-1:]
                inner = Value(text, (*path,), "key" if token[2] else "text", token.start(1), written, "json", self)
                yield from inner.leaves()
            elif token[3]:
                yield Value(token[3], (*path,), "number", token.start(), outer=self)
            elif token[0] in "[{":
                path.append(0 if token[0] == "[" else "")
            elif token[0] != ",":
                path.pop()
            elif isinstance(index := path[-1], int):
                path[-1] = index + 1

    @cached_property
    def _escapes(self) -> tuple[list[int], list[int]]:
        """Where each escaped character stands in `text`, and how much longer the written text is up to each."""
        places, shifts = [], [0]
        for escape in _ESCAPES[self.quoting].finditer(self.written) if self.quoting else ():
            places.append(escape.start() - shifts[-1])
            shifts.append(shifts[-1] + len(escape[0]) - 1)
        return places, shifts


def parsed(text: object) -> Any:
    """The object, array or string that a text is in JSON, or else None."""
    if not (isinstance(text, str) and _OPENS_JSON.match(text)):
        return None
    try:
        return DECODER.decode(text)
    except (ValueError, RecursionError):
        return None


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def edited(text: str, edits: Iterable[Edit]) -> str:
    """`edits` come in order. One that overlaps the one before is left out."""
    parts, done = list[str](), 0
    for start, end, new in edits:
        if start >= done:
            parts += text[done:start], new
            done = end
    return "".join([*parts, text[done:]])
