"""Finds values that are carried from an earlier row, such as an opening balance that is the last closing one.

A rule gives a cell as `source + addend + step`. The source is a cell of an earlier row: one of the last few, or
the last with the same key. The addend, if any, is a second cell of that row or of the cell's own. The step is a
constant. All rules are screened on a sample of the rows, and only the best for each column are worked out in full.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from prober.evidence.bets import BLOCK_ROWS, Integers
from prober.guessing.columns import DAY, Column, Floats
from prober.guessing.guessers import NO_GUESS, last_alike
from prober.replies.cells import fingerprint

_LONGEST_LAG = 5
_MOST_TARGETS, _MOST_SOURCES, _MOST_SUMMED, _MOST_KEYS = 24, 256, 16, 4
_SCREENED_ROWS, _SCREENED_FOR_SUMS = 127, 48
_FEWEST_HITS = 4
_RULES_TRIED = 3
_TICKS = 1e6
"""Numbers are rounded to whole millionths, so that 0.1 + 0.2 is 0.3."""
_LARGEST = 1e30
_TIME_UNITS = (1, 60, 3600, DAY)


class Carry(NamedTuple):
    name: str
    guesses: Integers
    """Codes, or `NO_GUESS` where the rule only repeats the column's own earlier value, as simpler guessers do."""


@dataclass(frozen=True)
class _Link:
    """For each row, the earlier row that values are carried from, or -1."""

    name: str
    rows: Integers
    keyed: bool = False


@dataclass(frozen=True)
class _Rule:
    link: _Link
    target: int
    source: int
    sign: int = 1
    addend: int = 0
    factor: float = 0
    own_row: bool = False
    """Whether the addend is in the target's row."""


def find_carries(columns: Mapping[str, Column], wanted: Collection[str]) -> Iterator[tuple[str, Carry]]:
    """The likeliest rules for the `wanted` columns, each with its column's name, the best first."""
    varied = {name: column for name, column in columns.items() if len(column.values) > 2}
    # A wide row is out of a guesser's reach anyway. Its start, which `first-token` asks for, is not.
    varied = dict(list(varied.items())[:_MOST_SOURCES])
    names = list(varied)
    targets = [at for at, name in enumerate(names) if name in wanted][:_MOST_TARGETS]
    if not targets:
        return
    search = _Search(varied, np.array(targets))
    tried = dict.fromkeys(targets, 0)
    for _, rule in sorted(search.screen(), key=lambda scored: -scored[0]):
        if tried[rule.target] < _RULES_TRIED and search.needs_its_row(rule):
            tried[rule.target] += 1
            yield names[rule.target], search.work_out(rule)


class _Search:
    def __init__(self, columns: Mapping[str, Column], targets: Integers) -> None:
        self.names, self.columns, self.targets = list(columns), list(columns.values()), targets
        self.scales = list(map(_ticks, self.columns))
        # The last place is for links that lead nowhere.
        pairs = zip(self.scales, self.columns, strict=True)
        self.cells = np.array([scale[np.append(column.codes, -1)] for scale, column in pairs])
        self.rows = np.arange(len(self.columns[0].codes))
        self.sample = np.random.default_rng(0).permutation(self.rows)[:_SCREENED_ROWS]
        numeric = [at for at, column in enumerate(self.columns) if 2 * len(column.numbers) >= len(column.values)]
        self.summed = np.array(numeric[:_MOST_SUMMED], np.int64)

    def screen(self) -> Iterator[tuple[float, _Rule]]:
        """For each link and target, the best rule without an addend and the best with one, if they beat chance."""
        lags = [
            _Link("the row before" if lag == 1 else f"{lag} rows back", np.maximum(self.rows - lag, -1))
            for lag in range(1, _LONGEST_LAG + 1)
        ]
        keyed = list(self._keyed_links())
        for link in (*lags, *keyed):
            goals, sources = self._fresh(link, self.targets, self.sample), self.cells[:, link.rows[self.sample]]
            scores = _excess(goals[:, None], sources[None])
            for at in np.flatnonzero(scores.max(axis=1) >= _FEWEST_HITS).tolist():
                yield scores[at].max(), _Rule(link, int(self.targets[at]), int(scores[at].argmax()))
        for link in (lags[0], *keyed):
            for rule in self._sums(link):
                if (score := float(_excess(*self._sides(rule, self.sample)))) >= _FEWEST_HITS:
                    yield score, rule

    def needs_its_row(self, rule: _Rule) -> bool:
        """False if an older row with the key does about as well. Then rows with one key are merely alike."""
        if not rule.link.keyed:
            return True
        older = replace(rule, link=replace(rule.link, rows=np.append(rule.link.rows, -1)[rule.link.rows]))
        last, before = (_commonest_count(np.subtract(*self._sides(each, self.sample))) for each in (rule, older))
        return bool(last >= 2 * before)

    def work_out(self, rule: _Rule) -> Carry:
        goals, sources = self._sides(rule, self.rows)
        steps, counts = np.unique((goals - sources)[~np.isnan(goals - sources)], return_counts=True)
        step = steps[counts.argmax()]
        expected = sources + step + self._addends(rule, self.rows)
        scale, codes = self.scales[rule.target], self.columns[rule.target].codes
        order = np.argsort(scale)
        guesses = order[np.searchsorted(scale[order], expected).clip(max=len(scale) - 1)]
        new = (scale[guesses] == expected) & (guesses != np.roll(codes, 1)) & (guesses != codes[rule.link.rows])
        name = f"carrying {self.names[rule.source]!r} from {rule.link.name}"
        if rule.factor:
            name += f" and {'adding' if rule.sign * rule.factor > 0 else 'subtracting'} {self.names[rule.addend]!r}"
        return Carry(f"{name} with a constant step" if step else name, np.where(new, guesses, NO_GUESS))

    def _keyed_links(self) -> Iterator[_Link]:
        """By the columns whose values come back soon, but not at once: the accounts of a ledger."""
        links = []
        for at, column in enumerate(self.columns[:_MOST_TARGETS]):
            if 3 * len(column.values) <= len(self.rows):
                earlier = last_alike(column.codes)
                gaps = (self.rows - earlier)[earlier >= 0]
                if np.count_nonzero((gaps > 1) & (gaps <= BLOCK_ROWS)) >= len(self.rows) / 5:
                    links.append(_Link(f"the last row with the same {self.names[at]!r}", earlier, keyed=True))
        yield from links[:_MOST_KEYS]

    def _fresh(self, link: _Link, targets: Integers, rows: Integers) -> Floats:
        """The targets' cells, without those that only repeat the row before or the linked row."""
        cells = self.cells[targets]
        goals = cells[:, rows]
        return np.where((goals == cells[:, rows - 1]) | (goals == cells[:, link.rows[rows]]), np.nan, goals)

    def _addends(self, rule: _Rule, rows: Integers) -> Floats:
        """An empty addend is nothing, as in a ledger's debit column."""
        cells = self.cells[rule.addend, rows if rule.own_row else rule.link.rows[rows]]
        return rule.factor * np.where(np.isnan(cells), 0.0, cells)

    def _sides(self, rule: _Rule, rows: Integers) -> tuple[Floats, Floats]:
        """The target less the addend, and the source. They differ by the step where the rule holds."""
        goals = self._fresh(rule.link, np.array([rule.target]), rows)[0]
        return goals - self._addends(rule, rows), rule.sign * self.cells[rule.source, rule.link.rows[rows]]

    def _sums(self, link: _Link) -> Iterator[_Rule]:
        """Each target's likeliest rule with an addend. Differences between rows cancel the unknown step."""
        rows, summed = self.sample[:_SCREENED_FOR_SUMS], self.summed
        targets = np.intersect1d(self.targets, summed)
        if len(summed) < 2 or len(rows) < 2 * _FEWEST_HITS:
            return
        earlier, own = self.cells[summed[:, None], link.rows[rows]], self.cells[summed[:, None], rows]
        both = np.nan_to_num(np.vstack([earlier, own]))
        spreads, changes = both[len(summed) :].std(axis=1), np.diff(both)
        changes[changes == 0] = np.nan
        sources = np.diff(np.vstack([earlier, -earlier]))
        sources[sources == 0] = np.nan
        sizes, widths = np.abs(changes), np.append(np.zeros(len(summed)), spreads)
        for target, goal in zip(targets.tolist(), np.diff(self._fresh(link, targets, rows)), strict=True):
            rest, best, most = goal - sources, None, _FEWEST_HITS - 1
            for unit in _TIME_UNITS if self.columns[target].timed else (1,):
                hits = (np.abs(rest)[:, None] == sizes * unit).sum(axis=2, dtype=np.int8)
                # Of two cells that give each other away within a row, only the wider is the total.
                hits[:, widths * unit >= max(spreads[np.searchsorted(summed, target)], 1)] = 0
                if hits.max() > most:
                    most, (source, addend) = hits.max(), divmod(int(hits.argmax()), len(sizes))
                    adds = 2 * np.count_nonzero(rest[source] == changes[addend] * unit) >= most
                    best = _Rule(link, target, int(summed[source % len(summed)]), 1 if source < len(summed) else -1)
                    factor, own_row = unit if adds else -unit, addend >= len(summed)
                    best = replace(best, addend=int(summed[addend % len(summed)]), factor=factor, own_row=own_row)
            if best:
                yield best


def _ticks(column: Column) -> Floats:
    """A number for each value that is the same in every column. A text stands for its fingerprint."""
    texts = np.fromiter(map(fingerprint, column.values[len(column.numbers) : -1]), np.float64)
    numbers = np.rint(column.numbers.clip(-_LARGEST, _LARGEST) * _TICKS)
    return np.concatenate([numbers, texts * _TICKS, [np.nan]])


def _excess(goals: Floats, sources: Floats) -> Floats:
    """How many more rows share one step from source to goal than chance would give, less a margin for luck."""
    chance = np.minimum(_commonest_count(goals), _commonest_count(sources))
    excess: Floats = _commonest_count(goals - sources) - chance - 1.5 * np.sqrt(chance)
    return excess


def _commonest_count(values: Floats) -> Floats:
    """Along the last axis, which has at most 127 places. NaN equals nothing."""
    ordered = np.sort(values)
    places = np.arange(1, values.shape[-1], dtype=np.int8)
    run_starts = np.maximum.accumulate((ordered[..., 1:] != ordered[..., :-1]) * places, axis=-1)
    counts: Floats = (places - run_starts).max(axis=-1, initial=0) + 1.0
    return counts
