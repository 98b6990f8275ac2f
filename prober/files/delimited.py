"""Lines into rows, and a row into cells.

The csv module is not used: it hides a row's own text, and its limit on cell size is process-wide.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from prober.files.limits import MAX_ROW_CHARACTERS, Unreadable, too_long
from prober.files.values import Value

_ALIGNED_CELL = re.compile(r'"([^"]*)"(?!\S)|(\S+)')
_INSIDE_QUOTES = r'(?:[^"]++|"")*+'


class Row(NamedTuple):
    line: int
    """The number of its first."""
    text: str
    width: int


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


def split_cells(text: str, separator: str) -> list[str]:
    """The cells of one row, without their quotes or the spaces around them. Any text is accepted."""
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


def split_aligned(text: str) -> list[str]:
    """The same where runs of spaces part the cells."""
    return [quoted.strip(" ") or bare for quoted, bare in _ALIGNED_CELL.findall(text)] or [""]


def cells_in(text: str, separator: str, columns: Sequence[str]) -> Iterator[Value]:
    """Each cell where it is written, under its column's name or else its index."""
    for index, cell in enumerate(_grammar(separator).cell.finditer(text + separator)):
        path = (columns[index] if index < len(columns) else index,)
        if cell[1] is None:
            yield Value(cell[2], path, start=cell.start(2))
        else:
            yield Value(cell[1].replace('""', '"'), path, start=cell.start(1), written=cell[1], quoting="csv")


def join_rows(lines: Iterable[str], separator: str, first_number: int = 1, *, with_ends: bool = False) -> Iterator[Row]:
    """A row spans lines where a quoted cell does. Lines `with_ends` give rows with theirs."""
    grammar = _grammar(separator)
    numbered = enumerate(lines, first_number)
    for number, text in numbered:
        if len(text) > MAX_ROW_CHARACTERS:
            raise too_long(number)
        if '"' not in text:
            yield Row(number, text, text.count(separator) + 1)
            continue
        parts = text.split('"')
        cells = '"'.join(parts[::2]).split(separator)
        if len(parts) == 2 * cells.count('"') + 1:
            yield Row(number, text, len(cells))
            continue
        if grammar.ends_in_quotes.match(text.rstrip("\r\n").removeprefix("\ufeff")):
            text = ("" if with_ends else "\n").join(_read_to_closing_quote(number, text, numbered, grammar))
        yield Row(number, text, len(split_cells(text, separator)))


def sample_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Those of a file's first lines, which may end inside a quoted cell."""
    with suppress(Unreadable):
        yield from join_rows(lines, separator)


def _read_to_closing_quote(
    number: int, start: str, following: Iterator[tuple[int, str]], grammar: _Grammar
) -> list[str]:
    parts, size = [start], len(start)
    for _, line in following:
        parts.append(line)
        size += len(line) + 1
        if size > MAX_ROW_CHARACTERS:
            raise too_long(number)
        inside = grammar.closes_quotes.match(line := line.rstrip("\r\n"))
        if inside is None:
            break
        if inside[1] and not grammar.ends_in_quotes.match(line, inside.end()):
            return parts
    raise Unreadable(
        f'a quote in the row at line {number:,} is never closed. Close it; write a quote inside a cell as "".'
    )
