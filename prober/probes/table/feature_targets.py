"""Whether a column can show memory, and which of its rows are interchangeable to a model that has none."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from prober.evidence.bets import Integers, Urns
from prober.guessing.columns import Column, Floats, as_time, encode, quantified, time_spans
from prober.guessing.equations import solved_from
from prober.guessing.predictors import (
    GROUP_ROWS,
    copy_flaw,
    formulas,
    group_numbers,
    is_numeric,
    line_up,
    predictions,
    scale,
    snapped,
    spread,
)
from prober.probes.prompts import Context
from prober.replies.cells import NUMBER, canonical
from prober.subjects.table import Table

NO_GROUP = -1
_MOST_SHOWN = 32
_MOST_CANDIDATES = 12
_TRIED_ROWS = 300
_TEXT_ROWS = 100
_WIDEST_IN_ERRORS = 3.0
_NEARLY_EXACT = 0.01
_ROUNDING = 1e-6
_NEEDED = 4.0
_MARGIN = 1.5
_LOG_SUSPICION = math.log(10)
_NEARLY_ALL = 0.9
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|uuid|guid|index|rownames))$|[a-z](?:Id|ID)$")
_DATE = re.compile(r"\d{1,4}([-/.])(?:\d\d?|[A-Za-z]{3})\1\d{1,4}|\d:\d\d|[A-Za-z]{3}\.? (?:\d\d?, )?(?:19|20)\d\d$")


@dataclass(frozen=True, kw_only=True)
class Feature:
    """A column as a target."""

    at: int
    column: Column
    shown: tuple[int, ...]
    """The columns that a prompt may hold."""
    rows: Integers
    """The rows that have a value, shuffled. Those that their other cells identify come first."""
    groups: Integers
    """The group of each of the table's rows, or `NO_GROUP` where a hit would show nothing."""
    flaw: str | None = None
    """Why the column can give no evidence."""


def candidates(table: Table, context: Context) -> Iterator[Feature]:
    """The most distinct columns, in that order."""
    unmasked = [at for at, name in enumerate(table.columns) if name not in context.options.mask]
    distinct = {at: len(set(map(itemgetter(at), table.rows))) for at in unmasked or [0]}
    for at in sorted(distinct, key=lambda at: -distinct[at])[:_MOST_CANDIDATES]:
        yield study(table, context, at)


def study(table: Table, context: Context, at: int) -> Feature:
    name, column = table.columns[at], _encoded(table, at)
    shown = tuple(other for other in range(len(table.columns)) if other != at)[:_MOST_SHOWN]
    rows = context.random(table.digest, "feature-targets").permutation(len(table.rows))
    rows = rows[column.codes[rows] < len(scale(column))]
    feature = Feature(at=at, column=column, shown=shown, rows=rows, groups=np.full(len(table.rows), NO_GROUP))
    if flaw := "is masked" if name in context.options.mask else _plain_flaw(table, feature):
        return replace(feature, flaw=f"{name} {flaw}")

    column = _quantified(table, at)
    others = {table.columns[other]: _quantified(table, other) for other in shown}
    measured = column.codes[rows] < len(scale(column))
    alone = _is_identified(list(others.values()))[rows]
    # A value that fills a group is a category, which is predicted rather than recalled.
    usable = alone & measured & (np.bincount(column.codes)[column.codes[rows]] <= GROUP_ROWS)
    feature = replace(feature, rows=np.concatenate([rows[alone], rows[~alone]]))
    if (count := int(usable.sum())) < GROUP_ROWS:
        lack = "rare values" if alone.sum() >= GROUP_ROWS else "values in rows that the other cells tell apart"
        return replace(feature, flaw=f"{name} has too few {lack}")
    if flaw := _text_flaw(table, feature):
        return replace(feature, flaw=f"{name} {flaw}")
    results = [other for other in others if is_numeric(others[other]) and not others[other].timed]
    others |= time_spans(others)
    groups, predictor = _rehearse(column, others, np.concatenate([rows[usable], rows[measured & ~usable]]), count)
    feature.groups[rows[usable]] = groups
    if predictor:
        return replace(feature, flaw=f"{name} is predicted by {predictor}")
    rows = rows[measured]
    if result := _computed_from(name, column, others, results, rows) or solved_from(name, column, others, rows, at):
        flaw = "is predicted by a formula of other columns" if result == name else f"can be worked back from {result}"
        return replace(feature, flaw=f"{name} {flaw}")
    return feature


def _computed_from(
    name: str, column: Column, others: dict[str, Column], results: list[str], rows: Integers
) -> str | None:
    """One of `results` that a formula gives almost exactly, and only with this column, which solving it gives away."""
    if not is_numeric(column):
        return None
    inputs = dict(others)
    for result in results:
        outputs = others[result]
        known = rows[outputs.codes[rows] < len(outputs.numbers)][:_TRIED_ROWS]
        if len(known) < GROUP_ROWS or len(inputs) == 1:
            continue
        goal = scale(outputs)[outputs.codes[known]]
        rest = {other: inputs[other] for other in inputs if other != result}
        if not (scatter := spread(goal)):
            continue
        error = _formula_error(goal, {**rest, name: column}, known)
        if error <= _NEARLY_EXACT * scatter:
            if _formula_error(goal, rest, known) > _NEEDED * error + _ROUNDING * scatter:
                return result
            # It adds nothing to the rest, and would hide this column's part in its twin, such as a total with tax.
            inputs = rest
    return None


def _formula_error(goal: Floats, inputs: dict[str, Column], rows: Integers) -> float:
    return min(float(np.median(np.abs(estimates - goal))) for _, estimates in formulas(goal, inputs, rows))


def _rehearse(column: Column, others: dict[str, Column], rows: Integers, usable: int) -> tuple[Integers, str | None]:
    """The groups of the first `usable` rows, narrowed to what the best predictor cannot resolve; and who beats them."""
    values, codes, tried = scale(column), column.codes[rows], min(usable, _TRIED_ROWS)
    places = values[codes]
    names, estimates = zip(*predictions(places, others, rows, tried), strict=True)
    errors = np.median(np.abs(np.array(estimates) - places[:tried]), axis=1)
    groups = group_numbers(places[:usable], _WIDEST_IN_ERRORS * errors.min())
    if errors.min() <= _NEARLY_EXACT * spread(places[:tried]):
        return groups, names[errors.argmin()]
    order, starts, ends = line_up(groups, tried)
    urns = Urns(codes[order], starts, ends)
    guesses = [*zip(names, estimates, strict=True), *snapped(places, estimates[errors.argmin()], others, rows)]
    midpoints = (values[1:] + values[:-1]) / 2
    score, best = max(
        (urns.log_e_value(np.searchsorted(midpoints, guess), margin=_MARGIN), name) for name, guess in guesses
    )
    return groups, best if score >= _LOG_SUSPICION else None


def _encoded(table: Table, at: int) -> Column:
    if (Column, at) not in table.memo:
        table.memo[Column, at] = encode(list(map(itemgetter(at), table.rows)))
    column: Column = table.memo[Column, at]
    return column


def _quantified(table: Table, at: int) -> Column:
    if (quantified, at) not in table.memo:
        table.memo[quantified, at] = quantified(_encoded(table, at))
    column: Column = table.memo[quantified, at]
    return column


def _is_identified(others: Sequence[Column]) -> NDArray[np.bool_]:
    """Whether each row differs from all others in these columns."""
    cells = np.column_stack([column.codes for column in others])
    _, kinds, counts = np.unique(cells.view(f"V{cells[0].nbytes}").ravel(), return_inverse=True, return_counts=True)
    alone: NDArray[np.bool_] = counts[kinds] == 1
    return alone


def _plain_flaw(table: Table, feature: Feature) -> str | None:
    if not feature.shown:
        return "is the only column"
    if len(feature.rows) < GROUP_ROWS:
        return f"has fewer than {GROUP_ROWS} values"
    return "is an id" if _is_id(table.columns[feature.at], feature) else None


def _text_flaw(table: Table, feature: Feature) -> str | None:
    rows = [table.rows[row] for row in feature.rows[:_TEXT_ROWS].tolist()]
    cells, numeric = [row[feature.at] for row in rows], is_numeric(feature.column)
    if as_time(_quantified(table, feature.at)) is not None or (
        not numeric and sum(_DATE.search(cell) is not None for cell in cells) >= _NEARLY_ALL * len(cells)
    ):
        return "holds dates or times, which tend to follow a schedule"
    others = {at: [row[at] for row in rows] for at in feature.shown}
    texts = [others[at] for at in others if not is_numeric(_encoded(table, at))]
    return copy_flaw(cells, list(others.values()), texts, numeric=numeric)


def _is_id(name: str, feature: Feature) -> bool:
    """Named as one; or distinct, and either counting or in order."""
    if _ID_NAME.search(name):
        return True
    values, count = scale(feature.column), len(feature.rows)
    if len(values) < _NEARLY_ALL * count:
        return False
    if is_numeric(feature.column):
        return bool((np.diff(values) == 1).mean() >= _NEARLY_ALL)
    return bool((np.diff(feature.column.codes) > 0).mean() >= _NEARLY_ALL) and all(
        any(map(str.isdigit, value)) for value in feature.column.values[: len(values)]
    )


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
    for at, deviation in spreads.items():
        if deviation and _PLAIN.fullmatch(row[at]):
            number, unit = Decimal(row[at]), _last_place(row[at])
            step = unit * max(1, round(_STEP * deviation / float(unit)))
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
