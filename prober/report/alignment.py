"""The Levenshtein alignment of truth and reply, as lines of equal width that need no colour."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

from rich.cells import cell_len

from prober.replies.cells import alignment
from prober.report.text import printable
from prober.results import Finding

LEGEND = "Under a reply, ^ marks a changed character, - a missing one and + an extra one."
_SHOWN = ("truth", "reply", "hit", "cells")
_MARKS = {"equal": " ", "replace": "^", "insert": "-", "delete": "+"}


class Piece(NamedTuple):
    """Three texts of one width."""

    truth: str
    reply: str
    marks: str

    @property
    def differs(self) -> bool:
        return bool(self.marks.strip())


class Comparison(NamedTuple):
    title: str
    lines: list[list[Piece]]


def comparisons(finding: Finding, width: int, *, without_rows: bool = False) -> list[Comparison]:
    return [
        Comparison(
            example_title(example),
            aligned_lines(example["truth"], example["reply"], width),
        )
        for example in finding.details.get("examples", ())
        if not (without_rows and cells_of(finding, example))
    ]


def cells_of(finding: Finding, example: Mapping[str, Any]) -> Sequence[Sequence[str]]:
    """Each as a column's name, the truth and the reply. Empty where the example is running text."""
    if target := finding.details.get("target"):
        return [(target, example["truth"], example["reply"])]
    return list(example.get("cells", ()))


def example_title(example: Mapping[str, Any]) -> str:
    place = (f"{name} {value}" for name, value in example.items() if name not in _SHOWN and value is not None)
    title = ", ".join(place) or "example"
    return f"{title[0].upper()}{title[1:]}: {'hit' if example['hit'] else 'miss'}"


def aligned_lines(truth: str, reply: str, width: int) -> list[list[Piece]]:
    lines: list[list[Piece]] = [[]]
    used = 0
    for column in _columns(truth, reply):
        if used + len(column.marks) > width:
            lines.append([])
            used = 0
        lines[-1].append(column)
        used += len(column.marks)
    return [
        [Piece(*map("".join, zip(*run, strict=True))) for _, run in groupby(line, key=lambda column: column.differs)]
        for line in lines
    ]


def _columns(truth: str, reply: str) -> Iterator[Piece]:
    for operation, said, real in alignment(reply, truth):
        for above, below in zip_longest(real, said, fillvalue=""):
            yield _column(above, below, operation)


@lru_cache(maxsize=4096)
def _column(truth: str, reply: str, operation: str) -> Piece:
    pair = printable(truth), printable(reply)
    width = max(*map(cell_len, pair), operation != "equal")
    above, below = (text + " " * (width - cell_len(text)) for text in pair)
    return Piece(above, below, _MARKS[operation] * width)
