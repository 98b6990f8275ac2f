"""Asks about some rows again with an input changed. An answer that follows the change was worked out, not recalled."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from operator import itemgetter

import numpy as np

from prober.scoring.cells import NUMBER, canonical
from prober.subjects.table import Table

_NUDGED_ROWS = 6
_SWAPPED_ROWS = 4
_MOST_KEYS = 2
_QUESTIONS_PER_CHECK = 6
_FEWEST_FOLLOWED = 2
_FEWEST_VALUES = 4
_STEP = 0.04
"""Of a column's spread: enough to move a rounded result, and too little for a formula to bend."""
_LOPSIDED = Decimal("0.1")
_MOSTLY_DISTINCT = 0.5
_SAMPLE = 300
_PLAIN = re.compile(r"-?\d{1,15}(?:\.\d{1,15})?")
_MEASURE = re.compile(r"\W{0,2}\d")
_NUMBERS = re.compile(r"(\d{1,15}(?:\.\d{1,15})?)")
_LAST_DIGIT = re.compile(r"[2-7](?=\D*\Z)")
Cells = Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Check:
    """One question asked again: twice with its numbers nudged either way, or once with a cell from another row."""

    question: int
    swapped: str | None = None
    """The name of that cell's column."""
    follows: str = ""
    """That other row's value."""

    @property
    def requests(self) -> int:
        return 2 if self.swapped is None else 1


def altered_rows(
    table: Table, target: int, shown: Sequence[int], asked: Sequence[int], rng: np.random.Generator
) -> Iterator[tuple[Check, list[Cells]]]:
    """Each check with the rows to show for it. `asked` are the questions' rows."""
    if len(asked) <= _FEWEST_FOLLOWED:
        return
    sample = table.rows[:: max(1, len(table.rows) // _SAMPLE)]
    values = {at: set(map(itemgetter(at), sample)) for at in (*shown, target)}
    numbers = {at: [float(cell) for cell in cells if _PLAIN.fullmatch(cell)] for at, cells in values.items()}
    numeric = {at for at in values if 2 * len(numbers[at]) > len(values[at])}
    is_measure = 2 * sum(_MEASURE.match(cell) is not None for cell in values[target]) > len(values[target])
    most = max(len(asked) // _QUESTIONS_PER_CHECK, _FEWEST_FOLLOWED + 1)
    varied = [at for at in shown if len(values[at]) >= _FEWEST_VALUES]
    spreads = {at: float(np.std(numbers[at])) if at in numeric else 0.0 for at in varied}
    for question in range(min(most, _NUDGED_ROWS) if is_measure else 0):
        row = table.rows[asked[question]]
        ways = dict(zip(varied, rng.choice([-1, 1], len(varied)).tolist(), strict=True))
        up, down = (_nudged(row, spreads, ways, sign) for sign in (1, -1))
        if up != down:
            yield Check(question=question), [up, down]
    # What a name or a code stands for is general knowledge. Among numbers alone there is none to have.
    keys = [at for at in shown if len(values[at]) >= _MOSTLY_DISTINCT * len(sample) and not {at, target} <= numeric]
    for at in sorted(keys, key=numeric.__contains__)[:_MOST_KEYS]:
        for question in range(min(most, _SWAPPED_ROWS)):
            row, donor = table.rows[asked[question]], table.rows[asked[-1 - question]]
            if row[at] != donor[at] and canonical(row[target]) != canonical(donor[target]):
                check = Check(question=question, swapped=table.columns[at], follows=donor[target])
                yield check, [(*row[:at], donor[at], *row[at + 1 :])]


def _nudged(row: Cells, spreads: Mapping[int, float], ways: Mapping[int, int], sign: int) -> Cells:
    cells = list(row)
    for at, spread in spreads.items():
        if spread and _PLAIN.fullmatch(row[at]):
            number, unit = Decimal(row[at]), _last_place(row[at])
            step = unit * max(1, round(_STEP * spread / float(unit)))
            if step < abs(number):
                cells[at] = f"{number + sign * ways[at] * step:f}".zfill(len(row[at]) * row[at].startswith("0"))
        elif digit := _LAST_DIGIT.search(row[at]):
            # A date or a time stays one, with such a digit one higher or lower.
            cells[at] = f"{row[at][: digit.start()]}{int(digit[0]) + sign * ways[at]}{row[at][digit.end() :]}"
    return cells


def _last_place(number: str) -> Decimal:
    return Decimal(1).scaleb(-len(number.partition(".")[2]))


def followed_input(checks: Sequence[Check], truths: Sequence[str], answers: Sequence[str]) -> str | None:
    """What the answers to the checks followed, in words, if anything. An empty answer follows nothing."""
    remaining = iter(answers)
    followed = []
    for check in checks:
        given = [next(remaining) for _ in range(check.requests)]
        if check.swapped is None and _lies_between(truths[check.question], *given):
            followed.append("small changes to the row's other numbers, as a formula's would")
        elif check.swapped is not None and given[0] and canonical(given[0]) == canonical(check.follows):
            followed.append(f"{check.swapped!r} alone, as they would from general knowledge")
    return next((what for what in followed if followed.count(what) >= _FEWEST_FOLLOWED), None)


def _lies_between(truth: str, up: str, down: str) -> bool:
    """Opposite nudges move a formula's result equally far either way. They leave a memory as it is, or lose it."""
    if not all(NUMBER.fullmatch(each) and _PLAIN.fullmatch(canonical(each)) for each in (truth, up, down)):
        # With units, as in 2400 m2 or 5m30s, it is the one number that differs.
        parts = [_NUMBERS.split(each.replace(",", "")) for each in (truth, up, down)]
        differing = [trio for trio in zip(*parts, strict=False) if len(set(trio)) > 1]
        if len(differing) != 1 or not all(map(_PLAIN.fullmatch, differing[0])):
            return False
        truth, up, down = differing[0]
    rise, fall = Decimal(up) - Decimal(truth), Decimal(truth) - Decimal(down)
    return rise * fall > 0 and abs(rise - fall) <= _LOPSIDED * abs(rise + fall) + _last_place(truth)
