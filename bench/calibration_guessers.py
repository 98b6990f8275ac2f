"""Blind guessers for whole rows. Each guess uses all the rows before it and none after.

They share no code with the gate's guessers, and are meant to stay stronger: they look further back, count in
nested loops, and learn as they go which rule suits each column.
"""

import csv
import io
import re
from collections import Counter, defaultdict
from datetime import date, datetime, timedelta

import numpy as np
from calibration_carriers import carried_guesses

LONGEST_SEASON = 300
STEP_SEASONS = (1, 2, 3, 4, 5, 6, 7, 12)
_FADING = 0.8
_NUMBERED = re.compile(r"(.*?)([0-9]{1,15})(\D*)", re.DOTALL)
_DAY = re.compile(r"[12][0-9]{3}-[0-9]{2}-[0-9]{2}")
_MOMENT = re.compile(_DAY.pattern + r"[ T][0-9]{2}:[0-9]{2}(:[0-9]{2})?")
_CLOCK = re.compile(r"([0-9]{2}):([0-9]{2})")
_MINUTE = timedelta(minutes=1)


class Series:
    """One column as codes, with code 0 for the empty cell. A guess may add values that the column lacks."""

    def __init__(self, cells):
        self._codes = {"": 0}
        self.codes = np.array([self.code(cell) for cell in cells])
        self.cells = cells
        counted = {cell: _count_in(cell) for cell in set(cells)}
        self.numbers = [counted[cell][0] for cell in cells]
        self._spellers = [counted[cell][1] for cell in cells]
        self._moves = {}

    def code(self, cell):
        return self._codes.setdefault(cell, len(self._codes))

    def moved(self, row, step):
        """The code of a row's cell with `step` added to the number in it."""
        if not step or not abs(step) < 1e15:
            return self.codes[row]
        move = (self.cells[row], step)
        if move not in self._moves:
            self._moves[move] = self.code(self._spellers[row](self.numbers[row] + step))
        return self._moves[move]

    def spell(self, number, row):
        """The code of a number, written as the cell before `row` is."""
        if not abs(number) < 1e15:
            return 0
        if np.isnan(self.numbers[row - 1]):
            return self.code(f"{number:.13g}")
        return self.moved(max(row - 1, 0), round(number - self.numbers[max(row - 1, 0)], 9))

    def numbers_of(self, codes):
        cells = self.text(codes)
        numbers = dict(zip(self.cells, self.numbers, strict=True))
        return [numbers[cell] if cell in numbers else _count_in(cell)[0] for cell in cells]

    def text(self, codes):
        cells = list(self._codes)
        return [cells[code] for code in codes.tolist()]


def _count_in(cell):
    """The number in a cell such as 3.5, 1999-12-31, 23:59 or plot07, and how to write another in its place."""
    try:
        if _DAY.fullmatch(cell):
            day = date.fromisoformat(cell).toordinal()
            return day, lambda n: date.fromordinal(int(min(max(n, 1), date.max.toordinal()))).isoformat()
        if _MOMENT.fullmatch(cell):
            minutes = (datetime.fromisoformat(cell) - datetime.min) / _MINUTE
            return minutes, lambda n: (datetime.min + min(max(n, 0), 5e9) * _MINUTE).isoformat(cell[10])[: len(cell)]
        if clock := _CLOCK.fullmatch(cell):
            return 60 * int(clock[1]) + int(clock[2]), lambda n: f"{int(n) // 60 % 24:02}:{int(n) % 60:02}"
        return float(cell), lambda n: f"{n:.13g}"
    except ValueError:
        if match := _NUMBERED.fullmatch(cell):
            before, digits, after = match.groups()
            width = len(digits) if digits.startswith("0") else 1
            return int(digits), lambda n: f"{before}{int(n):0{width}}{after}"
        return float("nan"), lambda n: cell


def lagged(codes):
    """Row k - 1 of the result copies from k rows back."""
    padded = np.concatenate([np.zeros(LONGEST_SEASON, int), codes[:-1]])
    return np.lib.stride_tricks.sliding_window_view(padded, len(codes))[::-1]


def seasonal_steps(series):
    """The previous value, moved as it moved one season ago."""
    steps = [0, *np.diff(series.numbers).round(10).tolist()]
    recurring = Counter()
    guesses = np.tile(np.concatenate([[0], series.codes[:-1]]), (len(STEP_SEASONS), 1))
    for row in range(2, len(steps)):
        recurring[steps[row - 1]] += 1
        for at, season in enumerate(STEP_SEASONS):
            if season < row and (season == 1 or recurring[steps[row - season]] > 1):
                guesses[at, row] = series.moved(row - 1, steps[row - season])
    return guesses


def counter(series):
    """One wheel of an odometer: hold as long as last time, then turn as it did from here, or by its last step."""
    codes, numbers = series.codes.tolist(), series.numbers
    guesses, turned_to = [0], {}
    held, hold, step = 1, 1, 1
    for row in range(1, len(codes)):
        previous = codes[row - 1]
        if held != hold:
            guesses.append(previous)
        else:
            guesses.append(turned_to[previous] if previous in turned_to else series.moved(row - 1, step))
        if codes[row] == previous:
            held += 1
        else:
            turned_to[previous], hold, held = codes[row], held, 1
            step = round(numbers[row] - numbers[row - 1], 10)
    return np.array(guesses)


def commonest_after(codes, depth):
    """The commonest value so far after the last `depth` values. Ties go to the latest."""
    codes = codes.tolist()
    counts, best, guesses = defaultdict(int), {}, []
    for row, code in enumerate(codes):
        context = tuple(codes[max(row - depth, 0) : row])
        guesses.append(best.get(context, codes[row - 1] if row else 0))
        counts[context, code] += 1
        if counts[context, code] >= counts[context, guesses[-1]]:
            best[context] = code
    return np.array(guesses)


def nearest_successors(columns):
    """For each row, the row that followed the earlier one most like its predecessor. Ties go to the latest."""
    rows = len(columns[0].codes)
    alike = sum((series.codes[:, None] == series.codes).view(np.uint8) for series in columns)
    ranks = np.tril(alike.astype(int) * rows + np.arange(1, rows + 1), -1)
    return np.concatenate([[0, 0], ranks.argmax(axis=1)[1:-1] + 1])


def leaders(right):
    """For each row, the rule with the best record before it: over all the rows, and over the last few."""
    from scipy.signal import lfilter

    right = right.astype(np.float32)
    overall = right.cumsum(axis=1) - right
    lately = lfilter(np.float32([0, 1]), np.float32([1, -_FADING]), right) + 2 * overall / (np.arange(len(right.T)) + 1)
    return overall.argmax(axis=0), lately.argmax(axis=0)


def likeliest_change(rules, right):
    """The best rule among those that leave the previous value (rule 0), as repeating it earns no evidence."""
    changes = (rules != rules[0]) & (rules != 0)  # A rule with nothing to go on gives the empty cell.
    won = right & changes
    record = won.cumsum(axis=1, dtype=np.int16) - won
    return np.where(changes, record, -1).argmax(axis=0)


def guess_rows(table):
    """Each guesser's line for every row of the table."""
    columns = [Series(cells) for cells in zip(*table.rows, strict=True)]
    rows = np.arange(len(table.rows))
    nearest = nearest_successors(columns)
    guesses, all_rules, cells_right = defaultdict(list), [], 0
    for series in columns:
        codes, lags, counted = series.codes, lagged(series.codes), counter(series)
        successor = np.where(rows > 0, codes[nearest], 0)
        habits = [commonest_after(codes, depth) for depth in range(3)]
        rules = np.vstack([lags[0], counted, successor, *habits, seasonal_steps(series), lags[1:]])
        right = rules == codes
        overall, lately = leaders(right)
        season = (lags == codes).cumsum(axis=1, dtype=np.int16).argmax(axis=0)
        guesses["seasonal lags"].append(lags[np.concatenate([[0], season[:-1]]), rows])
        guesses["nested counters"].append(counted)
        guesses["nearest row's successor"].append(successor)
        guesses["best rule so far"].append(rules[overall, rows])
        guesses["best rule lately"].append(rules[lately, rows])
        guesses["likeliest change"].append(rules[likeliest_change(rules, right), rows])
        all_rules.append(rules)
        cells_right = cells_right + right.view(np.uint8)
    # Cubed, so that a few rows wholly right outweigh many half right.
    shared, _ = leaders((cells_right / len(columns)) ** 3)
    guesses["one rule for the whole row"] = [rules[shared, rows] for rules in all_rules]
    guesses |= carried_guesses(columns, guesses["best rule lately"])
    return {name: _lines(table, map(Series.text, columns, codes)) for name, codes in guesses.items()}


def _lines(table, columns):
    lines = []
    for cells in zip(*columns, strict=True):
        line = io.StringIO()
        csv.writer(line, delimiter=table.separator).writerow(cells)
        lines.append(line.getvalue().removesuffix("\r\n"))
    return lines
