"""Cells and texts compared as people compare them, and what tells an attempt at a value from a placeholder."""

import re
import zlib
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from statistics import fmean

from rapidfuzz.distance import Levenshtein, Prefix

NO_ANSWER = 0
"""The fingerprint of nothing. It is never a hit."""
CELL_END = "\x1f"
_REMEMBERED = 4096

NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
PLAIN_NUMBER = re.compile(r"-?(?:[1-9][0-9]*(?:\.[0-9]*[1-9])?|0\.[0-9]*[1-9])|0")


@lru_cache(maxsize=_REMEMBERED)
def canonical(cell: str) -> str:
    """One spelling for equal cells: `00885` is `885`, `.280` is `0.28`. No digit is ever rounded away."""
    if PLAIN_NUMBER.fullmatch(cell):
        return cell
    cell = cell.strip()
    if not NUMBER.fullmatch(cell):
        return cell
    plain = f"{Decimal(cell):f}"
    if "." in plain:
        plain = plain.rstrip("0").rstrip(".")
    return "0" if plain == "-0" else plain


def fingerprint(text: str) -> int:
    """A small, stable stand-in for cells joined by `CELL_END`, so that stored keys need not hold the rows."""
    if not text.strip(CELL_END):
        return NO_ANSWER
    return zlib.crc32(text.encode(errors="replace")) + 1


NEAR_MATCH = 0.9
"""The similarity from which an answer is a near match."""


def similarity(answer: str, truth: str) -> float:
    """1 for equal texts, 0 for texts with nothing in common."""
    return Levenshtein.normalized_similarity(answer, truth)


def closeness(pairs: Sequence[tuple[str, str]]) -> dict[str, float]:
    """Figures on answers, each beside its truth."""
    similarities = [similarity(*pair) for pair in pairs]
    return {
        "verbatim": similarities.count(1.0),
        "similarity": fmean(similarities),
        "near_match_rate": fmean(value >= NEAR_MATCH for value in similarities),
    }


def correct_run(answer: str, truth: str) -> int:
    """The number of characters before the first mistake."""
    return Prefix.similarity(answer, truth)


def alignment(answer: str, truth: str) -> list[list[str]]:
    """Pieces of [operation, answer, truth], where the operation is equal, replace, insert or delete."""
    return [
        [step.tag, answer[step.src_start : step.src_end], truth[step.dest_start : step.dest_end]]
        for step in Levenshtein.opcodes(answer, truth)
    ]


_SAMPLE = 200
_MOST_COMPARED, _MOST_TWINS = 2000, 200
_MOSTLY = 0.8
_MOST_GAPS = 8
_REGULAR = 0.9
_FEWEST_DIGITS = 3
_FLOAT_DIGITS = 15
_WORD_OR_NUMBER = re.compile(r"(?:(?<!\w)-)?(?:\d*\.)?\d+|[^\W\d_]+")
_RUNS = re.compile(r"(\d+)|([^\W\d_]+)")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


@dataclass(frozen=True, kw_only=True)
class Kind:
    numeric: bool
    gaps: tuple[str, ...]
    """What stands in place of a value, such as "" or NA."""
    patterns: tuple[str, ...] = ()
    """The `pattern` of each text, if they are so few that a new value should have one of them too."""
    marks: str = ""
    """The characters of those patterns."""
    longest: int = 0
    twins: tuple[str, ...] = ()
    """The `loose` forms that several values share, as `<6m` and `>6m` do. There, every sign and capital counts."""

    @classmethod
    def of(cls, cells: Iterable[str]) -> "Kind":
        values = dict.fromkeys(cells)
        texts = [value for value in values if not NUMBER.fullmatch(value)]
        numbers = len(values) - len(texts)
        twins = _twins(values) if texts else ()
        if numbers and len(texts) <= _MOST_GAPS and (numbers >= _MOSTLY * len(values) or len(texts) <= 2):
            return cls(numeric=True, gaps=tuple(texts), twins=twins)
        counts = Counter(map(pattern, islice(filter(None, values), _SAMPLE)))
        # The share of values whose pattern is theirs alone estimates how often a new value would bring a new one.
        regular = len(values) < _MOST_GAPS or sum(n for n in counts.values() if n > 1) >= _REGULAR * counts.total()
        return cls(
            numeric=False,
            gaps=("",) if "" in values else (),
            patterns=tuple(counts) if regular else (),
            marks="".join(sorted(set("".join(counts)))),
            longest=max(map(len, values), default=0),
            twins=twins,
        )

    def admits(self, cell: str) -> bool:
        if cell in self.gaps:
            return True
        if self.numeric:
            return NUMBER.fullmatch(cell) is not None
        if not cell or len(cell) > 3 * self.longest:
            return False
        return pattern(cell) in self.patterns if self.patterns else not pattern(cell).strip(self.marks)


def _twins(values: Iterable[str]) -> tuple[str, ...]:
    """The first values are enough, since any that is common is among them."""
    counts = Counter(map(loose, dict.fromkeys(map(canonical, islice(values, _MOST_COMPARED)))))
    return tuple(islice((form for form, count in counts.items() if count > 1), _MOST_TWINS))


@lru_cache(maxsize=4096)
def pattern(cell: str) -> str:
    """Each run of digits as 9, and each word as A, a or N by its case: "Smith, Mr. J 2" is "N, N. A 9"."""
    return _RUNS.sub(
        lambda run: "9" if run[1] else "A" if run[2].isupper() else "N" if run[2][0].isupper() else "a", cell
    )


def loose(cell: str, twins: Container[str] = (), *, ascii_only: bool = False) -> str:
    """What is left of a cell after a change of case or punctuation, or with `ascii_only` of encoding."""
    if NUMBER.fullmatch(cell):
        # A number that has been through a float may come back with noise in its last digits.
        return canonical(cell if len(cell) <= _FLOAT_DIGITS or cell.isdigit() else f"{float(cell):.{_FLOAT_DIGITS}g}")
    return cell.strip() if twins and squeezed(cell) in twins else squeezed(cell, ascii_only=ascii_only)


def are_twins(cell: str, truth: str, twins: Container[str]) -> bool:
    """Whether these are different values with the same letters and digits, such as `A+` and `A-`, or -1 and 1."""
    if canonical(cell) == canonical(truth) or squeezed(cell) != squeezed(truth):
        return False
    return squeezed(cell) in twins or bool(NUMBER.fullmatch(cell) and NUMBER.fullmatch(truth))


@lru_cache(maxsize=_REMEMBERED)
def squeezed(text: str, *, ascii_only: bool = False) -> str:
    text = text.encode("ascii", "ignore").decode() if ascii_only else text
    return _NOT_ALPHANUMERIC.sub("", text).casefold()


def is_rounding(answer: str, truth: str, digits: int = _FEWEST_DIGITS) -> bool:
    """Whether one number is the other with fewer decimals, and still has `digits` significant ones."""
    decimals = len(answer.partition(".")[2])
    if decimals >= len(truth.partition(".")[2]) or len(answer.lstrip("+-0.").replace(".", "")) < digits:
        return False
    if not (NUMBER.fullmatch(answer) and NUMBER.fullmatch(truth)):
        return False
    return abs(float(answer) - float(truth)) <= 0.5001 * 10.0**-decimals


def holds(text: str, truth: str) -> bool:
    """Whether the words and numbers of `truth` stand in `text` in their order, whatever is between them."""
    wanted, found = _WORD_OR_NUMBER.findall(truth), map(loose, _WORD_OR_NUMBER.findall(text))
    return bool(wanted) and all(loose(word) in found for word in wanted)


def is_respelled(text: str, truth: str) -> bool:
    """Whether the two differ only in spaces, case and punctuation. Unlike with `squeezed`, 1.5 is not 15."""
    runs = _RUNS.findall(truth.casefold())
    return bool(runs) and _RUNS.findall(text.casefold()) == runs
