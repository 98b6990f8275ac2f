"""Blind guessers that carry values between columns. Each guess uses all the rows before it and none after.

They share no code with the gate's search for carried values, and are meant to stay stronger: they try every column,
further back and by every key, change their rule as they go, and use one that has worked only a few times.
"""

from itertools import combinations

import numpy as np

LONGEST_LAG = 10
MOST_SUMMED, MOST_KEYS = 14, 6
_SELDOM = 0.03


def carried_guesses(columns, guessed):
    """By guesser, the codes for each column. `guessed` holds another guesser's, used where no carry has worked.

    A rule that needs a cell of the same row, as a key or an addend, learns from the true one and bets on the guess.
    """
    true = np.array([series.numbers for series in columns], float)
    hoped = np.array([series.numbers_of(codes) for series, codes in zip(columns, guessed, strict=True)], float)
    summed = np.flatnonzero(np.isfinite(true).mean(axis=1) > 0.5)[:MOST_SUMMED]
    rows = np.arange(true.shape[1])
    lags = [(np.maximum(rows - lag, 0),) * 2 for lag in range(1, LONGEST_LAG + 1)]
    keys = [at for at, series in enumerate(columns) if 1 < len(set(series.cells)) <= len(rows) / 2][:MOST_KEYS]
    keyed = [_last_with_key(columns[at].codes, guessed[at]) for at in keys]
    earlier = np.array([*lags, *keyed])
    texts = np.array([series.cells for series in columns], object)
    ids = np.unique(texts.ravel().astype(str), return_inverse=True)[1].reshape(texts.shape)
    copies = ids[:, earlier[:, 0]].reshape(-1, len(rows))
    copied = texts[:, earlier[:, 1]].reshape(-1, len(rows))
    with np.errstate(all="ignore"):
        shared = _previous_row_rules(true[summed], lags[0][0])
    guesses = {"carried where it does best": [], "carried wherever it has worked": []}
    for at, series in enumerate(columns):
        right, sums = copies == ids[at], None
        if at in summed:
            with np.errstate(all="ignore"):
                known, sums = _own_rules(at, true, hoped, summed, [lags[0], *keyed])
                known, sums = np.vstack([shared, known]), np.vstack([shared, sums])
                right = np.vstack([right, np.abs(known - true[at]) <= 1e-7 + 1e-13 * np.abs(true[at])])
        changed = series.codes != np.roll(series.codes, 1)
        won = right & changed & (rows > LONGEST_LAG // 5)
        records = won.cumsum(axis=1, dtype=np.int16) - won
        leader, record = records.argmax(axis=0), records.max(axis=0)
        carried = [
            series.code(copied[rule, row]) if rule < len(copies) else series.spell(sums[rule - len(copies), row], row)
            for row, rule in enumerate(leader.tolist())
        ]
        rival = (guessed[at] == series.codes).cumsum() - (guessed[at] == series.codes)
        guesses["carried where it does best"].append(np.where(record > rival, carried, guessed[at]))
        guesses["carried wherever it has worked"].append(np.where(record > _SELDOM * rows, carried, guessed[at]))
    return guesses


def _last_with_key(codes, guessed):
    """For each row, the last one before it with its true key, and with its guessed key."""
    last, found = {}, []
    for row, (code, guess) in enumerate(zip(codes.tolist(), guessed.tolist(), strict=True)):
        found.append((last.get(code, max(row - 1, 0)), last.get(guess, max(row - 1, 0))))
        last[code] = row
    return np.array(found).T


def _previous_row_rules(numbers, before):
    """Sums and differences of two cells of the row before."""
    last = np.nan_to_num(numbers[:, before])
    rules = [rule for one, other in combinations(last, 2) for rule in (one + other, one - other, other - one)]
    return np.reshape(rules, (-1, len(before)))


def _own_rules(at, true, hoped, summed, links):
    """Another column with the step that it took last time or most often; the column's own value with an addend."""
    known, bets = [], []
    before, others = links[0][0], summed[summed != at]
    for source in true[summed][:, before]:
        steps = (true[at] - source).round(9)
        for step in (steps[before], _commonest_so_far(steps)):
            known.append(source + step)
            bets.append(source + step)
    for link, guessed_link in links:
        for sign in (1, -1):
            known += list(true[at, link] + sign * np.nan_to_num(true[others]))
            bets += list(true[at, guessed_link] + sign * np.nan_to_num(hoped[others]))
    return np.array(known), np.array(bets)


def _commonest_so_far(values):
    order = np.argsort(values, kind="stable")
    counts = np.empty(len(values), int)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    counts[np.isnan(values)] = -1
    leaders = np.maximum.accumulate((counts + 1) * len(values) + np.arange(len(values))) % len(values)
    return np.concatenate([[np.nan], values[leaders[:-1]]])
