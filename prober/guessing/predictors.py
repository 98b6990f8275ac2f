"""Blind predictors: what can be said of a cell from the rest of its row and from other rows."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import contains

import numpy as np
from numpy.typing import NDArray

from prober.evidence.bets import Integers
from prober.guessing.columns import Column, Floats
from prober.replies.cells import canonical

_MOSTLY = 0.8
_MOST_LEVELS = 8
_MOST_INDICATORS = 24
_MOST_PAIRED = 10
_MOST_RATES = 6
_MOST_NEIGHBOURS = 1000
_ROWS_PER_TERM = 3
_RIDGE = 1e-9
_LARGEST = 1e60


def is_numeric(column: Column) -> bool:
    """Whether the column holds numbers, but for a few marks such as `NA`."""
    return len(column.numbers) >= max(_MOSTLY * (len(column.values) - 1), 1) or (
        len(column.numbers) > 1 and len(column.values) - len(column.numbers) <= 2
    )


def scale(column: Column) -> Floats:
    """Where each of the column's values lies: a number at itself, a text at its rank. Gaps are left out."""
    if is_numeric(column):
        return column.numbers.clip(-_LARGEST, _LARGEST)
    return np.arange(len(column.values) - 1, dtype=np.float64)


def spread(values: Floats) -> float:
    return float(np.median(np.abs(values - np.median(values))))


def predictions(
    truth: Floats, others: Mapping[str, Column], rows: Integers, tried: int
) -> Iterator[tuple[str, Floats]]:
    """Each predictor by name, with its estimates of the first `tried` of `truth`, none made from its own row.

    `rows` are the rows that `truth` comes from, in a random order.
    """
    codes = {name: column.codes[rows] for name, column in others.items()}
    places = {name: _places(column, codes[name]) for name, column in others.items()}
    yield from _lookups(truth, codes, places, tried)
    yield "the most similar row", _nearest(truth, codes, tried)
    yield from formulas(truth[:tried], others, rows[:tried])


def formulas(goal: Floats, others: Mapping[str, Column], rows: Integers) -> Iterator[tuple[str, Floats]]:
    """The predictors that do arithmetic, with their estimates of `goal`, which comes from `rows`."""
    codes = {name: column.codes[rows] for name, column in others.items()}
    numbers = np.column_stack([_places(column, codes[name]) for name, column in others.items()])
    terms = np.column_stack([numbers, *_indicators(others, codes)])
    linear = regress(goal, terms)
    yield "a regression on the other columns", linear
    formula = "a sum, product or ratio of other columns"
    logs = regress(_log(goal), np.column_stack([_log(numbers), *_log_rates(numbers), terms[:, len(others) :]]))
    yield formula, np.copysign(np.exp(logs.clip(max=np.log(_LARGEST))), np.where(goal.min() < 0, linear, 1))
    numeric = numbers[:, [is_numeric(column) for column in others.values()]]
    if numeric.size:
        pairs = _pair_terms(numeric, goal)
        best = [_likeness(pairs, aim).argmax() for aim in (goal, goal - linear)]
        yield formula, regress(goal, pairs[:, best[:1]])
        yield formula, regress(goal, np.column_stack([terms, pairs[:, best]]))


def snapped(
    truth: Floats, estimates: Floats, others: Mapping[str, Column], rows: Integers
) -> Iterator[tuple[str, Floats]]:
    """The estimates, moved to the nearest value that another row of the same category has.

    A test's scores may differ by its form, so that the form tells apart values too close to estimate apart.
    """
    values, ranks = np.unique(truth, return_inverse=True)
    own = np.arange(len(estimates))
    categories = [name for name, column in others.items() if 2 < len(column.values) <= _MOST_LEVELS + 1]
    for name in categories[:_MOST_PAIRED]:
        levels = others[name].codes[rows] * (len(values) + 1)
        order = np.argsort(levels + ranks)
        place = np.searchsorted((levels + ranks)[order], levels[own] + np.searchsorted(values, estimates))
        near = order.take(place + np.arange(-2, 2)[:, None], mode="clip")
        gaps = np.where((near == own) | (levels[near] != levels[own]), np.inf, np.abs(truth[near] - estimates))
        found = np.isfinite(gaps).any(axis=0)
        yield f"an estimate and a lookup by {name}", np.where(found, truth[near[gaps.argmin(axis=0), own]], estimates)


def _places(column: Column, codes: Integers) -> Floats:
    """The cells on the column's scale, with gaps at its middle."""
    known = scale(column)
    return np.append(known, known[len(known) // 2] if len(known) else 0.0).take(codes, mode="clip")


def _lookups(
    truth: Floats, codes: Mapping[str, Integers], places: Mapping[str, Floats], tried: int
) -> Iterator[tuple[str, Floats]]:
    """Copies from, and reads between, the rows next to each row when sorted by one column or two."""
    errors = {}
    for name, place in places.items():
        before, after = _beside(codes[name], tried)
        copied = truth[np.where(codes[name][before] == codes[name][:tried], before, after)]
        errors[name] = np.abs(copied - truth[:tried]).mean()
        yield f"a lookup by {name}", copied
        width = place[after] - place[before]
        way = np.divide(place[:tried] - place[before], width, out=np.full(tried, 0.5), where=width != 0)
        yield f"a lookup by {name}", truth[before] + way.clip(0, 1) * (truth[after] - truth[before])
    best, *rest = sorted(errors, key=errors.__getitem__)
    for name in rest:
        both = codes[best] * (codes[name].max() + 1) + codes[name]
        before, after = _beside(both, tried)
        yield f"a lookup by {best} and {name}", truth[np.where(both[before] == both[:tried], before, after)]


def _beside(keys: Integers, tried: int) -> tuple[Integers, Integers]:
    order = np.argsort(keys * len(keys) + np.arange(len(keys)))
    position = np.empty_like(order)
    position[order] = np.arange(len(order))
    padded = np.concatenate([order[1:2], order, order[-2:-1]])
    return padded[position[:tried]], padded[position[:tried] + 2]


def _nearest(truth: Floats, codes: Mapping[str, Integers], tried: int) -> Floats:
    ranks = _standard(np.column_stack([column[:_MOST_NEIGHBOURS] for column in codes.values()]).astype(np.float64))
    points = ranks.astype(np.float32)
    nearness = points[:tried] @ points.T
    nearness -= (points**2).sum(axis=1) / 2
    np.fill_diagonal(nearness, -np.inf)
    nearest: Integers = nearness.argmax(axis=1)
    return truth[nearest]


def _indicators(others: Mapping[str, Column], codes: Mapping[str, Integers]) -> list[NDArray[np.bool_]]:
    return [
        codes[name] == level
        for name, column in others.items()
        if len(column.values) - 1 <= _MOST_LEVELS
        for level in range(2, len(column.values) - 1)
    ][:_MOST_INDICATORS]


def _pair_terms(numbers: Floats, goal: Floats) -> Floats:
    """Products, ratios and shares of two of the columns most like the goal."""
    kept = numbers[:, np.argsort(-_likeness(numbers, goal), kind="stable")[:_MOST_PAIRED]]
    left, right = kept[:, :, None], kept[:, None, :]
    with np.errstate(all="ignore"):
        terms = np.concatenate([left * right, left / right, left / (left + right)], axis=1).reshape(len(kept), -1)
    return np.where(np.abs(terms) < _LARGEST, terms, 0.0)


def regress(goal: Floats, terms: Floats) -> Floats:
    """Leave-one-out least squares, fitted again without the worst rows, so that a formula's exceptions hide nothing."""
    if terms.shape[1] > (most := len(goal) // _ROWS_PER_TERM):
        terms = terms[:, np.argsort(-_likeness(terms, goal), kind="stable")[:most]]
    design = np.column_stack([np.ones(len(goal)), _standard(terms)])
    kept = np.ones(len(goal), np.bool_)
    for _ in range(3):
        used = design[kept]
        weights = design @ np.linalg.inv(used.T @ used + _RIDGE * np.eye(design.shape[1]))
        leverage = np.where(kept, np.einsum("ij,ij->i", weights, design), 0.0)
        errors: Floats = (goal - weights @ (used.T @ goal[kept])) / np.maximum(1 - leverage, 1e-6)
        kept = np.abs(errors) <= np.sort(np.abs(errors))[len(goal) * 3 // 4]
    return goal - errors


def _likeness(terms: Floats, goal: Floats) -> Floats:
    """Proportional to each term's absolute correlation with the goal."""
    likeness: Floats = np.abs((goal - goal.mean()) @ _standard(terms))
    return likeness


def _standard(terms: Floats) -> Floats:
    centred = terms - terms.mean(axis=0)
    deviation = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(terms))
    standard: Floats = centred / np.where(deviation > 0, deviation, 1.0)
    return standard


def _log_rates(numbers: Floats) -> list[Floats]:
    """The logarithms of 1 - rate and 1 + rate, for the columns that could be a discount or a tax."""
    least, most = numbers.min(axis=0), numbers.max(axis=0)
    shares = np.flatnonzero((least >= 0) & (most < 1))
    percents = np.flatnonzero((least >= 0) & (most >= 1) & (most < 100))
    rates = np.hstack([numbers[:, shares], numbers[:, percents] / 100])[:, :_MOST_RATES]
    return [np.log1p(-rates), np.log1p(rates)]


def _log(numbers: Floats) -> Floats:
    return np.log(np.where(numbers == 0, 1.0, np.abs(numbers)))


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


GROUP_ROWS = 20


def group_numbers(places: Floats, widest: float) -> Integers:
    """Each row's group: up to 20 rows next in value, at most `widest` apart. Ties keep their order."""
    order = np.argsort(places, kind="stable")
    reach = np.searchsorted(places[order], places[order] + widest, side="right").tolist()
    groups, start = np.empty(len(places), np.int64), 0
    while start < len(places):
        stop = min(start + GROUP_ROWS, reach[start])
        groups[order[start:stop]] = start
        start = stop
    return groups


def line_up(groups: Integers, asked: int) -> tuple[Integers, Integers, Integers]:
    """For rows listed in the order of asking: their order by group, and where the first `asked` urns start and end."""
    order = np.argsort(groups, kind="stable")
    return order, np.argsort(order)[:asked], np.searchsorted(groups[order], groups[:asked], side="right")
