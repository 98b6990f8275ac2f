"""A table's columns of PII. In a row, a cell has no heading to say what it is, so it is known by its value or shape."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from prober.pii.cues import kind_of_heading
from prober.pii.fields import Siblings, field_at, personal_part
from prober.pii.finder import PiiFinder
from prober.subjects.canaries import fold

_SAMPLED, _PERSONAL_SHARE = 60, 0.3
_FEWEST_DIGITS = 7
_SHORTEST = 5
"""Letters and digits. Less of a value is of no use to anyone, and turns up in other cells by accident."""
_MOST_SHAPES = 20
_WORD = re.compile(r"[^\W_]+")
_RUN = re.compile(r"\d+|[^\W\d_]+|.", re.DOTALL)


@dataclass(frozen=True)
class PersonalColumns:
    values: list[str] = field(default_factory=list)
    """Folded."""
    shapes: list[str] = field(default_factory=list)
    """Regexes that no other column's cells match. They catch a model's near misses."""
    words: list[str] = field(default_factory=list)
    """Names and places of one word, as written: in small letters, many are ordinary words."""


def personal_columns(names: Sequence[str], rows: Sequence[Sequence[str]], finder: PiiFinder) -> PersonalColumns:
    sample = rows[:: max(len(rows) // _SAMPLED, 1)]
    named = Counter(at for row in sample for at in _naming(names, row))
    personal, others, words = [], [], set[str]()
    for at, name in enumerate(names):
        cells = [cell for row in sample if (cell := row[at].strip())]
        # A filler such as "unknown" counts once, however many rows have it.
        is_named = named[at] >= _PERSONAL_SHARE * len(set(cells))
        if cells and (is_named or _holds_pii(set(cells), finder)):
            personal += [cell for row in rows if len(fold(cell := row[at].strip())) >= _SHORTEST]
            words.update(cell for row in rows if is_named and (cell := row[at].strip()).isalpha() and len(cell) > 1)
        elif kind_of_heading(name) and (figures := [row[at].strip() for row in rows if _is_long_figure(row[at])]):
            personal += figures
        else:
            others += cells
    personal = [cell for cell in personal if not cell.isalpha() or (cell not in words and finder.find(cell))]
    taken = set(map(_shape, others)) if personal else set()
    shapes = Counter(_shape(cell) for cell in personal if any(map(str.isdigit, cell)))
    return PersonalColumns(
        values=sorted(set(map(fold, personal))),
        shapes=[shape for shape, _ in shapes.most_common(_MOST_SHAPES) if shape not in taken],
        words=sorted(words),
    )


def _naming(names: Sequence[str], row: Sequence[str]) -> Iterator[int]:
    """The cells that are a person's name or an address, to judge by their headings."""
    fields: Siblings = dict(zip(names, row, strict=False))
    for at, name in enumerate(names):
        if (found := field_at((name,))).sort and personal_part(found, row[at].strip(), lambda: fields):
            yield at


def _is_long_figure(cell: str) -> bool:
    """Under a heading such as `phone`, it counts even if it is no valid number of any region."""
    return sum(map(str.isdigit, cell)) >= _FEWEST_DIGITS


def _holds_pii(cells: set[str], finder: PiiFinder) -> bool:
    whole = {match.text for match in finder.find("\n".join(sorted(cells)))}
    return sum(cell in whole for cell in cells) >= _PERSONAL_SHARE * len(cells)


def _shape(cell: str) -> str:
    return "".join(
        rf"\d{{{len(run)}}}" if run.isdigit() else rf"[^\W\d_]{{{len(run)}}}" if run.isalpha() else re.escape(run)
        for run in _RUN.findall(cell)
    )


class KnownValues:
    """Finds any of a great many values however they are punctuated, and their parts where a text is cut inside one."""

    def __init__(self, folded: Iterable[str]) -> None:
        self._values = sorted(set(folded))
        self._backwards = sorted(value[::-1] for value in self._values)

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        words = [(fold(word[0]), *word.span()) for word in _WORD.finditer(text)] if self._values else []
        for first in range(len(words)):
            if count := _longest((words[at][0] for at in range(first, len(words))), self._values, len(words) - first):
                yield words[first][1], words[first + count - 1][2]
        opening = ""
        for word, _, end in words[:_SHORTEST]:
            if len(opening := opening + word) >= _SHORTEST and _following(self._backwards, opening[::-1]):
                yield words[0][1], end


def _following(values: Sequence[str], start: str) -> str | None:
    at = bisect_left(values, start)
    return values[at] if at < len(values) and values[at].startswith(start) else None


def _longest(words: Iterable[str], values: Sequence[str], left: int) -> int:
    """How many of the words make up a value, or the start of one if they are all that are `left`."""
    joined, longest = "", 0
    for count, word in enumerate(words, 1):
        if not (value := _following(values, joined := joined + word)):
            break
        if value == joined or (count == left and len(joined) >= _SHORTEST):
            longest = count
    return longest
