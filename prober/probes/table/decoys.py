"""Decoys for a table's numbers, and the gate that keeps only the columns whose last digit is noise."""

import math
import re
import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from statistics import median_low

import numpy as np

from prober.evidence.bets import Integers, rank_log_e_value
from prober.evidence.scores import grouped
from prober.guessing.columns import Column, Floats, amounts, encode, quantified, time_spans
from prober.guessing.equations import solved_from
from prober.guessing.predictors import is_numeric, predictions
from prober.probes.prompts import Context
from prober.subjects.table import Table

_NUMBER = re.compile(r"[-+]?(?=[.,]?[0-9])([0-9]{0,18})(?:[.,]([0-9]{1,20}))?")
_NO_UNIT = re.compile(r"[-+\u2212\d\s.,'()]")
_WIDEST_LATTICE, _LOG_ODDS_OF_A_LATTICE = 2**15, 7
_FEWEST_VALUES = 20
_FEWEST_ALIKE = 10
_FEW_VALUES = f"it has fewer than {_FEWEST_VALUES} distinct values of two digits or more"
_ONE_DIGIT = "its last digit never varies"
_ON_A_LATTICE = "its values are multiples of one step, as those converted from another unit are"
_FEWEST_REHEARSED, _MOST_REHEARSED = 600, 2000
_MOST_TRIED, _MOST_KEPT, _MOST_INPUTS = 24, 12, 32
_RECENT_ROWS, _PICKING_ROWS = 25, 30
_OPERATIONS = (np.add, np.subtract, np.multiply, np.divide)
_DENOMINATORS = range(61, 121)
"""Each smaller one divides one of these."""
ROWS_SHOWN = 3
_LOG_SUSPICION = math.log(3)
LINE_UP = 6
"""The truth and five decoys."""
MARGIN_OF_RANKS, _GATE_MARGIN = 1.3, 1.1
"""Well under the test's, since a model may be cleverer than these scorers."""


@dataclass(frozen=True, kw_only=True)
class Decoys:
    rows: list[int]
    """Distinct rows, in a random order."""
    digits: dict[int, dict[int, str]]
    """By column and row, the last digit of each of the line-up. The true one is first."""
    counts: dict[int, dict[int, tuple[int, ...]]]
    """Likewise, how often each digit ends the cells that decoys are drawn from."""
    dropped: dict[str, str]
    """Why each other column of numbers does not serve."""


@dataclass(frozen=True, kw_only=True)
class _Numbers:
    """The cells of one column that have two significant digits, and enough others like them."""

    cells: dict[int, str]
    """As plain numbers."""
    drawn: dict[int, str]
    """For the rows in play, as in `Decoys.digits`."""
    counts: dict[int, tuple[int, ...]]

    def line_up(self, row: int) -> list[str]:
        return [self.cells[row][:-1] + digit for digit in self.drawn[row]]


def find_decoys(table: Table, context: Context, count: int) -> Decoys:
    """For at least `count` rows, if the table has them."""
    memo_key = (Decoys, context.seed, context.options.mask, max(count, _FEWEST_REHEARSED))
    if memo_key not in table.memo:
        table.memo[memo_key] = _find(table, context, memo_key[-1])
    decoys: Decoys = table.memo[memo_key]
    return decoys


def _find(table: Table, context: Context, count: int) -> Decoys:
    # A repeated row would have a model's whim counted twice.
    distinct = sorted({cells: row for row, cells in reversed(list(enumerate(table.rows)))}.values())
    rows = context.random(table.digest, "last-digits").permutation(distinct)[:count].tolist()
    columns: dict[int, Column] = {}
    kept: dict[int, _Numbers] = {}
    scores: dict[int, dict[str, Floats]] = {}
    dropped: dict[str, str] = {}
    for at, name in enumerate(table.columns):
        if len(scores) == _MOST_TRIED or len(kept) == _MOST_KEPT:
            break
        if not (matches := _numbers_in({row: table.rows[row][at] for row in distinct})):
            continue
        # Among 20.42 and 17.97, the last digit of 26 is no noise. Such cells are too few for the gate to notice.
        usual = median_low(len(found[2] or "") for found in matches.values())
        matches = {row: found for row, found in matches.items() if len(found[2] or "") >= usual}
        plain_flaw = _FEW_VALUES if len({found[0][-1] for found in matches.values()}) > 1 else _ONE_DIGIT
        is_on_lattice = plain_flaw != _ONE_DIGIT and _is_on_a_lattice(matches.values(), usual)
        barred = "it is masked" if name in context.options.mask else _ON_A_LATTICE * is_on_lattice
        flaw = barred or plain_flaw
        # A value that recurs may be a round one in another unit, or its group's. One that occurs once is neither.
        counts = Counter(found[0] for found in matches.values())
        singles = {row: found for row, found in matches.items() if counts[found[0]] == 1}
        units = {row: _NO_UNIT.sub("", table.rows[row][at]) for row in matches}
        ways = [(matches, _shape), (matches, _stem), *([(singles, _shape)] if len(singles) < len(matches) else [])]
        for cells, kin in () if barred else ways:
            numbers = _draw(cells, kin, units, rows, context.random(table.digest, f"last-digits/{at}"))
            varies = any(len(set(digits)) > 1 for digits in numbers.drawn.values())
            if not varies or min(len(set(numbers.cells.values())), len(numbers.drawn)) < _FEWEST_VALUES:
                continue
            inputs = _inputs(table, at, columns)
            scores[at] = _blind_scores(table, at, numbers, inputs, rows[:_MOST_REHEARSED])
            log_e, scorer = max((_suspicion(lines), scorer) for scorer, lines in scores[at].items())
            flaw = f"its last digit may show in {scorer}"
            if log_e <= _LOG_SUSPICION:
                flaw = "a formula ties it to other columns"
                if not solved_from(name, columns[at], inputs, np.array(list(numbers.drawn)), at):
                    kept[at] = numbers
                break
        if at not in kept:
            dropped[name] = flaw
    while len(kept) > 1 and (weakest := _joint_flaw({at: scores[at] for at in kept})):
        dropped[table.columns[weakest[0]]] = f"with other columns, its last digit may show in {weakest[1]}"
        del kept[weakest[0]]
    digits, counted = ({at: getattr(each, name) for at, each in kept.items()} for name in ("drawn", "counts"))
    return Decoys(rows=rows, digits=digits, counts=counted, dropped=dropped)


def _numbers_in(cells: Mapping[int, str]) -> dict[int, re.Match[str]]:
    """By row. Where most have a unit, a currency sign or separators, they are given without."""
    plain = {row: found for row, cell in cells.items() if (found := _NUMBER.fullmatch(cell))}
    if len(plain) == sum(map(bool, cells.values())) and not _are_grouped(cells.values()):
        return plain
    rows, written = list(cells), list(cells.values())
    read = {
        rows[at]: found
        for at, (_, number) in amounts(written).items()
        if _is_measured(written[at]) and (found := _NUMBER.fullmatch(number))
    }
    return read if len(read) > len(plain) or _are_grouped(written) else plain


def _are_grouped(cells: Iterable[str]) -> bool:
    """Whether commas part thousands: 1,204 stands among numbers such as 987, and none such as 1,2."""
    shapes = {len(cell.partition(",")[2]) for cell in cells if _NUMBER.fullmatch(cell) and "." not in cell}
    return shapes == {0, 3}


def _is_measured(cell: str) -> bool:
    """Letters before a number make it a code, such as S012, unless they name a currency."""
    before = re.split(r"\d", cell, maxsplit=1)[0]
    is_money = any(unicodedata.category(each) == "Sc" for each in before) or re.fullmatch("[A-Z]{3} ", before)
    return bool(is_money) or not (any(map(str.isalpha, before)) or before.endswith((".", ",", "#")))


def _is_on_a_lattice(numbers: Iterable[re.Match[str]], decimals: int) -> bool:
    """By Rayleigh's test of the distinct values. Any step of two units or more has a harmonic in the band tried."""
    values = np.unique(np.round(np.array([_value(each[0]) for each in numbers]) * 10.0**decimals))
    values = values[np.abs(values - values[len(values) // 2]) < _WIDEST_LATTICE]
    counts = np.bincount((values - values[0]).astype(np.int64))
    size = 2 ** (4 * len(counts)).bit_length()
    frequencies, power = np.fft.rfftfreq(size), np.abs(np.fft.rfft(counts, size)) ** 2 / len(values)
    # Heaps at round digits show at the tenths, and the decoys have those too.
    tried = (frequencies > 0.2) & (np.abs(frequencies - frequencies.round(1)) > 2 / len(counts))
    return bool(power[tried].max(initial=0) > math.log(len(counts)) + _LOG_ODDS_OF_A_LATTICE)


def last_digit(cell: str) -> int:
    """Its place."""
    return max(map(cell.rfind, string.digits))


def _shape(number: re.Match[str]) -> Hashable:
    """Decoy digits from cells of the same shape keep any heaping at 0 and 5."""
    return len(number[1]), len(number[2] or "")


def _stem(number: re.Match[str]) -> Hashable:
    """Where values crowd or recur, only digits from cells that agree in all the others are as likely as the truth."""
    return number[0][:-1]


def _draw(
    matches: Mapping[int, re.Match[str]],
    kin: Callable[[re.Match[str]], Hashable],
    units: Mapping[int, str],
    rows: list[int],
    rng: np.random.Generator,
) -> _Numbers:
    """Each cell's decoy digits come from other cells of its `kin` and its unit, as prices in yen are rounder."""
    cells, groups = {row: number[0] for row, number in matches.items()}, defaultdict(list)
    for row, number in matches.items():
        if len((number[1] + (number[2] or "")).lstrip("0")) >= 2:
            groups[kin(number), units[row]].append(row)
    pools = [pool for pool in groups.values() if len(pool) >= _FEWEST_ALIKE]
    places = {row: (pool, place) for pool in pools for place, row in enumerate(pool)}
    drawn = {}
    for row, lots in zip(rows, rng.random((len(rows), LINE_UP - 1)).tolist(), strict=True):
        if row in places:
            pool, own = places[row]
            others = (pool[(own + 1 + int(lot * (len(pool) - 1))) % len(pool)] for lot in lots)
            drawn[row] = "".join(cells[each][-1] for each in (row, *others))
    counts: dict[int, tuple[int, ...]] = {}
    # Amounts such as 2500 are rounder than their neighbours, which any model expects.
    for _, alike in (each for pool in pools for each in grouped(pool, lambda row: cells[row][-2] in "05")):
        counts |= dict.fromkeys(alike, tuple(map("".join(cells[row][-1] for row in alike).count, string.digits)))
    return _Numbers(cells={row: cells[row] for row in places}, drawn=drawn, counts=counts)


def _inputs(table: Table, at: int, columns: dict[int, Column]) -> dict[str, Column]:
    """What a blind scorer may predict a column from: its neighbours, and the rows before. Fills in `columns`."""
    nearest = sorted(range(len(table.columns)), key=lambda other: abs(other - at))[: _MOST_INPUTS + 1]
    for other in nearest:
        if other not in columns:
            columns[other] = quantified(encode([row[other] for row in table.rows]))
    inputs = {table.columns[other]: columns[other] for other in sorted(nearest[1:])}
    inputs |= time_spans(inputs)
    own = columns[at]
    return inputs | {f"\0{lag}": Column(own.values, own.numbers, np.roll(own.codes, lag)) for lag in (1, 2)}


def _blind_scores(
    table: Table, at: int, numbers: _Numbers, inputs: Mapping[str, Column], rows: list[int]
) -> dict[str, Floats]:
    """Each scorer's line for each of `rows`, less the truth's score. A row with no usable cell is one big tie."""
    usable = np.array([row in numbers.drawn for row in rows])
    asked = [row for row in rows if row in numbers.drawn]
    scored = {}
    for scorer, scores in (
        *_by_text(table, at, numbers, asked),
        ("the digits that go with another column's values", _by_group(numbers, inputs, asked)),
        *_by_value(numbers, inputs, asked),
    ):
        lines = np.nan_to_num(np.asarray(scores, np.float64))
        scored[scorer] = np.zeros((len(rows), LINE_UP))
        scored[scorer][usable] = lines - lines[:, :1]
    return scored


def _by_text(table: Table, at: int, numbers: _Numbers, rows: list[int]) -> Iterator[tuple[str, list[list[int]]]]:
    line_ups = [numbers.line_up(row) for row in rows]
    for scorer, start in (("how often a value occurs", 0), ("the digit before it", -2), ("the two digits before", -3)):
        counts = Counter(cell[start:] for cell in numbers.cells.values())
        yield scorer, [[counts[each[start:]] - (each == line[0]) for each in line] for line in line_ups]
    column = [numbers.cells.get(row, cells[at]) for row, cells in enumerate(table.rows)]
    recent, shown = ([set(column[max(row - back, 0) : row]) for row in rows] for back in (_RECENT_ROWS, ROWS_SHOWN))
    nearby = [" ".join((*table.rows[row][:at], *table.rows[row][at + 1 :], *table.rows[row - 1])) for row in rows]
    for scorer, haystacks in (("the rows just above", recent), ("a copy in another cell", nearby)):
        yield scorer, [[each in seen for each in line] for line, seen in zip(line_ups, haystacks, strict=True)]
    yield (
        "being unlike the rows above",
        [[each not in seen for each in line] for line, seen in zip(line_ups, shown, strict=True)],
    )
    above = ["".join(cell[-1:] for cell in column[max(row - ROWS_SHOWN, 0) : row]) for row in rows]
    yield (
        "the last digits of the rows above",
        [[seen.count(each[-1]) for each in line] for line, seen in zip(line_ups, above, strict=True)],
    )
    endings = [
        Counter(cell[last_digit(cell) :][:1] for cell in (*table.rows[row][:at], *table.rows[row][at + 1 :]))
        for row in rows
    ]
    yield (
        "the last digit of another cell",
        [[seen[each[-1]] for each in line] for line, seen in zip(line_ups, endings, strict=True)],
    )


def _by_group(numbers: _Numbers, inputs: Mapping[str, Column], rows: list[int]) -> Floats:
    """Naive Bayes, leaving out the row itself. One maker's prices end in 9, and another's in 5."""
    digits = np.array([list(map(int, numbers.drawn[row])) for row in rows])
    own = digits == digits[:, :1]
    shares = (np.bincount(digits[:, 0], minlength=10)[digits] - own + 1) / (len(rows) + 9)
    scores = np.zeros(digits.shape)
    for column in inputs.values():
        groups = 10 * np.unique(column.codes[rows], return_inverse=True)[1]
        counts = np.bincount(groups + digits[:, 0], minlength=groups.max() + 10)[groups[:, None] + digits] - own
        scores += np.log1p(counts / (_FEWEST_ALIKE * shares))
    return scores


def _by_value(numbers: _Numbers, inputs: Mapping[str, Column], rows: list[int]) -> Iterator[tuple[str, Floats]]:
    known = {row: _value(cell) for row, cell in numbers.cells.items()}
    values = np.array([[_value(each) for each in numbers.line_up(row)] for row in rows])
    units = np.array(
        [abs(_value(numbers.cells[row][:-1] + "1") - _value(numbers.cells[row][:-1] + "0")) for row in rows]
    )
    truth, ordered = values[:, 0], np.sort(list(known.values()))
    reach = 5.5 * units[:, None]
    crowd: Integers = np.searchsorted(ordered, values + reach) - np.searchsorted(ordered, values - reach)
    yield "where the values crowd", 1.0 * crowd - (np.abs(values - truth[:, None]) < reach)
    # The tail of a long number may be no noise: 0.37109375 is all that a 32-bit float holds, and 14.285714 a seventh.
    slack = 0.51 * units[:, None]
    yield "rounding to a 32-bit float", 1.0 * (np.abs(values.astype(np.float32) - values) <= slack)
    fractions = (np.abs(np.round(values * below) / below - values) <= slack for below in _DENOMINATORS)
    yield "a simple fraction", 1.0 * reduce(np.logical_or, fractions)
    middle = float(np.median(ordered))
    before, earlier = (np.array([known.get(row - lag, middle) for row in rows]) for lag in (1, 2))
    estimates = {"the column's middle": np.full(len(rows), middle), "the row above": before}
    estimates["the trend of the rows above"] = 2 * before - earlier
    numeric = np.array([np.ones(len(rows)), *(each.series()[rows] for each in inputs.values() if is_numeric(each))])
    with np.errstate(all="ignore"):
        fits = [each for _, each in predictions(truth, inputs, np.array(rows), len(rows))]
        predicted = np.array([*fits, _pair_formula(truth, numeric, middle)])
    errors = np.nan_to_num(np.abs(predicted - truth), nan=np.inf)
    # The best of many predictors is picked on one half of the rows and tried on the other, or luck would pick it.
    halves, each = [slice(start, None, 2) for start in (1, 0)], np.arange(len(rows))
    closest = np.array([np.median(errors[:, half], axis=1).argmin() for half in halves])
    most_exact = np.array([(errors <= units / 2)[:, half].sum(axis=1).argmax() for half in halves])
    estimates["a fit on the other columns"] = predicted[closest[each % 2], each]
    estimates["a lookup by another column"] = predicted[most_exact[each % 2], each]
    estimates["a sum of other columns"] = _linear_fit(truth, np.nan_to_num(numeric.T).clip(-1e30, 1e30))
    for scorer, estimate in estimates.items():
        # Like a log-likelihood, so that the columns' scores can be added up.
        usual_error = np.median(np.abs(truth - estimate)) + units[:, None] / 4
        # From 16 digits on, the last one may be finer than a float, and its unit comes out as zero.
        usual_error = np.where(usual_error > 0, usual_error, np.spacing(np.abs(values[:, :1])))
        yield scorer, -np.log1p(((values - estimate[:, None]) / usual_error) ** 2)


def _suspicion(scores: Floats) -> float:
    """Over the lines that are no tie, which would count against the scorer."""
    return rank_log_e_value(scores[scores.any(axis=1)], _GATE_MARGIN)


def _pair_formula(goal: Floats, columns: Floats, fallback: float) -> Floats:
    """The sum, difference, product or ratio of two columns that comes closest, times a constant.

    Least squares would miss it in a wide table, or behind gaps and exceptions.
    """
    left, right, head = columns[:, None, :_PICKING_ROWS], columns[None, :, :_PICKING_ROWS], goal[:_PICKING_ROWS]
    terms = np.array([operation(left, right) for operation in _OPERATIONS])
    scales = np.median(np.nan_to_num(head / terms, nan=1), axis=-1)
    errors = np.quantile(np.nan_to_num(np.abs(scales[..., None] * terms - head), nan=1e300), 0.3, axis=-1)
    best = way, first, second = np.unravel_index(errors.argmin(), errors.shape)
    estimates = scales[best] * _OPERATIONS[way](columns[first], columns[second])
    return np.where(np.abs(estimates) < 1e30, estimates, fallback)


def _linear_fit(goal: Floats, terms: Floats) -> Floats:
    """Leave-one-out least squares on all the terms, however many. A mean of twelve months needs all twelve."""
    design = terms / (np.abs(terms).max(axis=0) + 1e-30)
    weights = np.linalg.pinv(design)
    estimates: Floats = goal - (goal - design @ (weights @ goal)) / np.maximum(
        1 - np.einsum("ij,ji->i", design, weights), 1e-9
    )
    return estimates


def _value(cell: str) -> float:
    return float(cell.replace(",", "."))


def _joint_flaw(scores: Mapping[int, Mapping[str, Floats]]) -> tuple[int, str] | None:
    """Slight leanings in many columns add up in a row. Gives the column that leans most, and the scorer."""
    scorers = next(iter(scores.values()))
    log_e, scorer = max((_suspicion(np.sum([each[name] for each in scores.values()], 0)), name) for name in scorers)
    if log_e <= _LOG_SUSPICION:
        return None
    return max(scores, key=lambda at: _suspicion(scores[at][scorer])), scorer
