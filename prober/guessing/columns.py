"""A column as integers in natural sort order, with dates, times and amounts as numbers, for guessing."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from prober.evidence.bets import Integers
from prober.replies.cells import NUMBER, PLAIN_NUMBER, canonical

Floats = NDArray[np.float64]
_DIGITS = re.compile(r"([0-9]{1,18})")


@dataclass(frozen=True)
class Column:
    values: list[str]
    """The distinct canonical cells in order: numbers, then text, then the empty cell."""
    numbers: Floats
    """The leading `values` that are numbers."""
    codes: Integers
    """Each row's index into `values`."""
    timed: bool = False
    """Whether the numbers are dates or times, in seconds."""

    def series(self) -> Floats:
        """Each row's number, or NaN."""
        return np.append(self.numbers, np.nan).take(self.codes, mode="clip")

    def cells(self, codes: Integers) -> list[str]:
        values = self.values
        return [values[code] for code in codes.tolist()]


def encode(cells: Sequence[str]) -> Column:
    written = set(cells)
    # Most cells are numbers that need no respelling, and one pass in C sets those aside.
    plain = set(filter(PLAIN_NUMBER.fullmatch, written))
    spellings = {cell: canonical(cell) for cell in written - plain}
    others = set(spellings.values()) - plain
    numbers = sorted([*plain, *filter(NUMBER.fullmatch, others)])
    numbers.sort(key=float)  # Stable, so that long ids which share a float keep one order.
    values = [*numbers, *sorted(others.difference(numbers, [""]), key=_natural), ""]
    code_of = dict(zip(values, range(len(values)), strict=True))
    codes = np.fromiter(map(code_of.__getitem__, map(spellings.get, cells, cells)), np.int64, len(cells))
    return Column(values, np.fromiter(map(float, numbers), np.float64, len(numbers)), codes)


def _natural(text: str) -> tuple[str, str]:
    """Sorts `a2` before `a10`."""
    parts = _DIGITS.split(text.casefold())
    parts[1::2] = [digits.zfill(18) for digits in parts[1::2]]
    return "".join(parts), text


DAY = 86_400
_EPOCH = np.datetime64("1970-01-01")
_MOSTLY = 0.8
_SAMPLED = 12
_MOST_UNITS = 4
_MOST_TIMES = 4
_FEWEST_CLOCK_VALUES = 20
_ISO = re.compile(r"[12]\d{3}-\d\d(?:-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?)?")
_TIME_LIKE = re.compile(r"(?=.{4,40}$).*(?:\d:\d\d|\d[-/.]\d+[-/.]\d|[A-Za-z]{3}.*\d\d|\d[-/]\d{4}|\d{4}[-/]\d)")
_FORMATS = (
    *("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M%p", "%I:%M:%S %p", "%b %Y", "%b-%y", "%m/%Y", "%d-%b-%y", "%d %b %y"),
    *(f"{day}{time}" for day in ("%m/%d/%y", "%d/%m/%y", "%d.%m.%y") for time in ("", " %H:%M")),
)
"""Those that pandas does not guess."""
_QUARTER = re.compile(r"Q([1-4])\W?(\d{4})")
_AMOUNT = re.compile(r"(\D{0,8}?)(\d(?:[\d.,' \xa0\u202f]{0,24}\d)?)(\D{0,8})")
_DECIMAL_COMMA = re.compile(r",(?:\d\d?|\d{4,})$|\.\d{3},")
_NEGATIVE = re.compile(r"(?<![^\W\d])[-\u2212(]")


def quantified(column: Column) -> Column:
    """The same cells, with the dates, times or amounts among them leading as its numbers. Times are in seconds."""
    cells = column.values[:-1]
    if len(column.numbers) >= len(cells) - 1:
        return _compact_dates(column) or column
    numbers = _seconds(cells)
    timed = numbers is not None
    if numbers is None and (numbers := _amounts(cells, len(column.numbers))) is None:
        return column
    order = np.append(np.argsort(numbers, kind="stable"), len(cells))
    known = numbers[order[: np.count_nonzero(~np.isnan(numbers))]]
    return Column(column.cells(order), known, np.argsort(order)[column.codes], timed)


def _compact_dates(column: Column) -> Column | None:
    """Numbers such as 20240229."""
    numbers = column.numbers
    if len(numbers) > 1 and 19_000_101 <= numbers[0] <= numbers[-1] <= 20_991_231:
        with suppress(ValueError):
            days = np.array(list(map(date.fromisoformat, column.values[: len(numbers)])), "M8[D]")
            return replace(column, numbers=_in_seconds(days, _EPOCH), timed=True)
    return None


def time_spans(columns: Mapping[str, Column]) -> Iterator[tuple[str, Column]]:
    """What a model can work out from dates and times: the span between two, the day of the year, the time of day."""
    times = {name: seconds for name, column in columns.items() if (seconds := as_time(column)) is not None}
    times = dict(list(times.items())[:_MOST_TIMES])
    for (first, start), (second, end) in combinations(times.items(), 2):
        span = end - start
        if _is_clock(start) and _is_clock(end):
            span = min(span % DAY, -span % DAY, key=lambda way: float(np.nansum(way)))
        elif _is_clock(start) or _is_clock(end):
            continue
        yield f"the time between {first} and {second}", _column_of(span)
    for name, seconds in times.items():
        if not columns[name].timed:
            yield f"{name} as a time", _column_of(seconds)
        elif not _is_clock(seconds):
            moments = seconds.astype("datetime64[s]")
            yield f"the day of the year of {name}", _column_of(_in_seconds(moments, moments.astype("M8[Y]")) // DAY)
            if np.nansum(seconds % DAY):
                yield f"the time of day of {name}", _column_of(seconds % DAY)


def as_time(column: Column) -> Floats | None:
    """Each row's time in seconds, also where 13:45 is written as the number 1345."""
    numbers = column.numbers
    if column.timed:
        return column.series()
    if len(numbers) < _FEWEST_CLOCK_VALUES or not 0 <= numbers[0] <= 1200 <= numbers[-1] <= 2400:
        return None
    # Round sums such as 450 and 1200 would pass for times too.
    if not np.isin(numbers % 100, range(60)).all() or not (numbers % 50).any():
        return None
    hours, minutes = np.divmod(column.series(), 100)
    seconds: Floats = 3600 * hours + 60 * minutes
    return seconds


def _is_clock(seconds: Floats) -> bool:
    return not ((seconds < 0) | (seconds > DAY)).any()


def _column_of(series: Floats) -> Column:
    numbers = np.unique(series[~np.isnan(series)])
    return Column([*map(str, numbers.tolist()), ""], numbers, np.searchsorted(numbers, series))


def _mostly_match(pattern: re.Pattern[str], cells: Sequence[str]) -> bool:
    sample = _sample(cells)
    return sum(pattern.fullmatch(cell) is not None for cell in sample) >= _MOSTLY * len(sample)


def _sample(cells: Sequence[str]) -> Sequence[str]:
    return cells[:: max(len(cells) // _SAMPLED, 1)]


def _in_seconds(moments: np.typing.ArrayLike, since: np.typing.ArrayLike) -> Floats:
    seconds: Floats = np.subtract(moments, since) / np.timedelta64(1, "s")
    return seconds


def _seconds(cells: Sequence[str]) -> Floats | None:
    """Since 1970, or since midnight for times of day. None if the cells are no dates or times."""
    if _mostly_match(_QUARTER, cells):
        cells = [_QUARTER.sub(lambda quarter: f"{quarter[2]}-{3 * int(quarter[1]):02}", cell) for cell in cells]
    if _mostly_match(_ISO, cells):
        # numpy reads these many times faster than pandas, and spares its import.
        with suppress(ValueError):
            return _in_seconds(np.array([cell if _ISO.fullmatch(cell) else "NaT" for cell in cells], "M8[ms]"), _EPOCH)
    sample = [cell for cell in _sample(cells) if _TIME_LIKE.match(cell)]
    if len(sample) < _MOSTLY * len(_sample(cells)):
        return None
    import pandas as pd

    best, fewest = None, (1 - _MOSTLY) * len(cells)
    for form in _formats(sample):
        moments = pd.to_datetime(list(cells), format=form, errors="coerce", utc=True).tz_localize(None).to_numpy()
        seconds = _in_seconds(moments, _EPOCH)
        if (unread := int(np.isnan(seconds).sum())) < fewest:
            best, fewest = seconds if "%y" in form.lower() else seconds % DAY, unread
    return best


def _formats(sample: Sequence[str]) -> Iterator[str]:
    """The formats that fit a cell from the middle of the sample. Only the whole column tells day from month."""
    from pandas.tseries.api import guess_datetime_format

    cell = sample[len(sample) // 2]
    guessed = []
    with warnings.catch_warnings(action="ignore"), suppress(ValueError, OverflowError):
        guessed = [guess_datetime_format(text, dayfirst=first) for text in (sample[0], cell) for first in (False, True)]
    for form in dict.fromkeys([*filter(None, guessed), *_FORMATS]):
        with suppress(ValueError, re.error):
            datetime.strptime(cell, form)
            yield form


def amounts(cells: Sequence[str]) -> dict[int, tuple[str, str]]:
    """By place: the unit, prefix or currency sign, and the number without separators. None if the units are many."""
    parts = {at: match.groups() for at, cell in enumerate(cells) if (match := _AMOUNT.fullmatch(cell))}
    comma = any(_DECIMAL_COMMA.search(digits) for _, digits, _ in parts.values())
    marks = str.maketrans(",", ".", ".' \xa0\u202f") if comma else str.maketrans("", "", ",' \xa0\u202f")
    found = {
        at: ((before + after).strip("+-\u2212() "), "-" * bool(_NEGATIVE.search(before)) + digits.translate(marks))
        for at, (before, digits, after) in parts.items()
    }
    return found if len({unit for unit, _ in found.values()}) <= _MOST_UNITS else {}


def _amounts(cells: Sequence[str], plain: int) -> Floats | None:
    """Numbers with separators or with a unit, prefix or currency sign. The first `plain` cells are bare numbers."""
    if not _mostly_match(_AMOUNT, cells[plain:]):
        return None
    numbers = np.full(len(cells), np.nan)
    numbers[:plain] = list(map(float, cells[:plain]))
    for at, (_, number) in amounts(cells[plain:]).items():
        with suppress(ValueError):
            numbers[plain + at] = float(number)
    return numbers if np.isnan(numbers).mean() <= 1 - _MOSTLY else None
