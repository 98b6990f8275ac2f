"""Whether a column can show memory, and which of its rows are interchangeable to a model that has none."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from prober.probes.base import PlanContext
from prober.scoring.columns import Column, Floats, Integers, encode
from prober.scoring.copies import copy_flaw
from prober.scoring.equations import solved_from
from prober.scoring.predictors import formulas, is_numeric, predictions, scale, snapped, spread
from prober.scoring.quantities import as_time, quantified, time_spans
from prober.scoring.urns import Urns
from prober.scoring.value_groups import GROUP_ROWS, group_numbers, line_up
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


def candidates(table: Table, context: PlanContext) -> Iterator[Feature]:
    """The most distinct columns, in that order."""
    unmasked = [at for at, name in enumerate(table.columns) if name not in context.options.mask]
    distinct = {at: len(set(map(itemgetter(at), table.rows))) for at in unmasked or [0]}
    for at in sorted(distinct, key=lambda at: -distinct[at])[:_MOST_CANDIDATES]:
        yield study(table, context, at)


def study(table: Table, context: PlanContext, at: int) -> Feature:
    name, column = table.columns[at], _encoded(table, at)
    shown = tuple(other for other in range(len(table.columns)) if other != at)[:_MOST_SHOWN]
    rows = context.rng(table.digest, "feature-targets").permutation(len(table.rows))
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
