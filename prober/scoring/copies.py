"""Whether a column's cells are copied, in whole or in part, from the other cells of their rows."""

import re
from collections.abc import Iterable, Sequence
from operator import contains

from prober.scoring.cells import canonical

_SOME, _HALF = 0.1, 0.5
_MOST_INITIALS = 4
_NUMBER_PART = re.compile(r"\d+(?:\.\d+)?")
_DIGITS = re.compile(r"\d+")
_WORD = re.compile(r"[^\W\d_]+")
_PART = re.compile(r"[^\W\d_]{3,}|\d{2,}")
_MARKS = re.compile(r"[^\w\0]|_")


def copy_flaw(
    cells: Sequence[str], others: Sequence[Sequence[str]], texts: Sequence[Sequence[str]], *, numeric: bool
) -> str | None:
    """How `cells` are copied, or None. `others` are the other columns, and `texts` those that are not numbers."""
    if numeric:
        rests = map(" ".join, zip(*texts, strict=True))
        if _holds(map(_spells_out, rests, cells), _HALF, cells):
            return "is spelled out in other cells of its row"
    else:
        own, rest = _bare(cells), list(map(" ".join, zip(*others, strict=True)))
        if _holds(map(_shares_parts, cells, rest), _SOME, cells) or _holds(map(_is_initials, own, rest), _HALF, cells):
            return "shares parts with other cells of its row"
    own = _bare(cells)
    if any(_is_within(own, theirs) or _is_within(theirs, own) for theirs in map(_bare, others)):
        return "shares parts with other cells of its row"
    return None


def _holds(found: Iterable[bool], share: float, cells: Sequence[str]) -> bool:
    return sum(found) >= share * len(cells)


def _bare(cells: Sequence[str]) -> list[str]:
    """Letters and digits alone, so that `555-0142` is found in `(555) 0142`."""
    return _MARKS.sub("", "\0".join(cell.replace("\0", "") for cell in cells).casefold()).split("\0")


def _is_within(parts: Sequence[str], wholes: Sequence[str]) -> bool:
    """Whether most wholes hold their own row's part, and far fewer hold another row's."""
    needed = _HALF * len(parts)
    found = sum(map(contains, wholes, parts))
    return found >= needed and found - sum(map(contains, wholes[1:], parts)) >= needed


def _spells_out(rest: str, number: str) -> bool:
    if number in _NUMBER_PART.findall(rest):
        return True
    return f"0{number}" in rest and canonical(number) in (digits.lstrip("0") for digits in _DIGITS.findall(rest))


def _is_initials(bare: str, rest: str) -> bool:
    return 1 < len(bare) <= _MOST_INITIALS and set(bare) <= {word[0] for word in _WORD.findall(rest.casefold())}


def _shares_parts(cell: str, rest: str) -> bool:
    cell, rest = cell.casefold(), rest.casefold()
    own, theirs = _PART.findall(cell), _PART.findall(rest)
    return (
        not set(own).isdisjoint(theirs)
        or any(part in rest for part in own if len(part) > 3)
        or any(part in cell for part in theirs if len(part) > 3)
    )
