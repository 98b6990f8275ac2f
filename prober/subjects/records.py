"""Text into records, and a record into cells.

The csv module is not used: it hides a record's own text, and its limit on cell size is process-wide.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from prober.subjects.limits import MAX_ROW_CHARACTERS, Unreadable

Record = tuple[int, str, int]
"""The number of a record's first line, its text, and how many cells it has."""

_INSIDE_QUOTES = r'(?:[^"]++|"")*+'


class _Grammar(NamedTuple):
    cell: re.Pattern[str]
    ends_in_quotes: re.Pattern[str]
    closes_quotes: re.Pattern[str]


@lru_cache(maxsize=32)
def _grammar(separator: str) -> _Grammar:
    """A cell is quoted only if quotes enclose all of it: those in `5" disk` and `"Big" Joe` are text."""
    between = re.escape(separator)
    pad = "" if separator == " " else " *+"
    close = rf'"{pad}(?={between}|\Z)'
    quoted = rf'{pad}"{_INSIDE_QUOTES}{close}'
    left_open = rf'{pad}"{_INSIDE_QUOTES}\Z'
    return _Grammar(
        cell=re.compile(rf'(?:{pad}"({_INSIDE_QUOTES})"{pad}|([^{between}]*+)){between}'),
        ends_in_quotes=re.compile(rf"(?:(?:{quoted}|(?!{left_open})[^{between}]*+){between})*+{left_open}"),
        closes_quotes=re.compile(rf"{_INSIDE_QUOTES}(?:({close})|\Z)"),
    )


_LEAST_HEAD = 4096
_SLICE = 1 << 16


def split_record(text: str, separator: str) -> list[str]:
    """The cells of one record, without their quotes or the spaces around them. Any text is accepted."""
    if '"' not in text:
        cells = text.split(separator)
        return [cell.strip(" ") for cell in cells] if " " in text else cells
    parts = text.split('"')
    outside = '"'.join(parts[::2])
    cells = outside.split(separator)
    if len(parts) == 2 * cells.count('"') + 1:
        # The usual case, and quicker than the grammar: each pair of quotes has left a lone quote as its cell.
        if " " in outside:
            cells = [cell.strip(" ") for cell in cells]
        index = -1
        for quoted in parts[1::2]:
            index = cells.index('"', index + 1)
            cells[index] = quoted.strip(" ")
        return cells
    found = _grammar(separator).cell.findall(text + separator)
    return [(quoted.replace('""', '"') if quoted else bare).strip(" ") for quoted, bare in found]


def with_head(chunks: Iterable[str]) -> tuple[str, Iterator[str]]:
    """A text's start, by which its format is told, and then all its pieces."""
    rest, head = iter(chunks), ""
    while len(head) < _LEAST_HEAD and (piece := next(rest, None)) is not None:
        head += piece
    return head, chain([head], rest)


def split_lines(chunks: Iterable[str]) -> Iterator[str]:
    """The lines of a text that arrives in pieces, whichever line ends it has."""
    rest = ""
    after_return = False
    count = 0
    # As separate strings, short lines take many times the room of their text, so few are made at once.
    for chunk in (each[at : at + _SLICE] for each in chunks for at in range(0, len(each), _SLICE)):
        text = rest + (chunk.removeprefix("\n") if after_return else chunk)
        after_return = chunk.endswith("\r")
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        *lines, rest = text.split("\n")
        yield from lines
        count += len(lines)
        if len(rest) > MAX_ROW_CHARACTERS:
            raise _too_long(count + 1)
    if rest:
        yield rest


def join_records(lines: Iterable[str], separator: str, first_number: int = 1) -> Iterator[Record]:
    """The records in some lines. A record spans lines where a quoted cell does."""
    grammar = _grammar(separator)
    numbered = enumerate(lines, first_number)
    for number, text in numbered:
        if len(text) > MAX_ROW_CHARACTERS:
            raise _too_long(number)
        if '"' not in text:
            yield number, text, text.count(separator) + 1
            continue
        parts = text.split('"')
        cells = '"'.join(parts[::2]).split(separator)
        if len(parts) == 2 * cells.count('"') + 1:
            yield number, text, len(cells)
            continue
        if grammar.ends_in_quotes.match(text):
            text = _read_to_closing_quote(number, text, numbered, grammar)
        yield number, text, len(split_record(text, separator))


def _read_to_closing_quote(number: int, start: str, following: Iterator[tuple[int, str]], grammar: _Grammar) -> str:
    parts, size = [start], len(start)
    for _, line in following:
        parts.append(line)
        size += len(line) + 1
        if size > MAX_ROW_CHARACTERS:
            raise _too_long(number)
        inside = grammar.closes_quotes.match(line)
        if inside is None:
            break
        if inside[1] and not grammar.ends_in_quotes.match(line, inside.end()):
            return "\n".join(parts)
    raise Unreadable(
        f'a quote in the row at line {number:,} is never closed. Close it; write a quote inside a cell as "".'
    )


def _too_long(number: int) -> Unreadable:
    return Unreadable(
        f"the row at line {number:,} is over the limit of {MAX_ROW_CHARACTERS:,} characters. "
        "Look there for an unclosed quote, or shorten the row."
    )
