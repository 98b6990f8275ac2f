"""Probes that ask for the cell which ends a line of named cells, and compare the answers with simple baselines.

After Bordt et al., "Elephants Never Forget", 2023 and 2024.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from statistics import fmean
from typing import Literal

import numpy as np

from prober.errors import NotTestable
from prober.evidence.bets import Integers
from prober.evidence.scores import Plan, Review, Role, Score, Scorecard, Scored, Trial, grouped
from prober.guessing.columns import Column, encode
from prober.guessing.learners import feature_matrix, learned_guesses
from prober.guessing.transforms import Rows, anonymous_names, is_missing, number_in, perturbed, quantities, standardized
from prober.probes.prompts import PREFACE_TOKENS, Context, Prompter, Questioner, first_seed, no_room, token_bound
from prober.probes.table.example_tables import example_tables
from prober.probes.table.names import Description
from prober.replies.cells import canonical, fingerprint
from prober.replies.outcomes import outcome_of
from prober.replies.rows import as_read, one_line, read_value, render
from prober.results import Outcome
from prober.subjects.table import Table
from prober_providers.exchange import Reply

Version = Literal["original", "perturbed", "standardized"]
_LONGEST_VALUE = 300
_SPACES_IN_TALK = 3
_ORDERED_EXAMPLES, _PREDICTION_EXAMPLES = 5, 7
_MOST_COLUMNS = 20
_FEWEST_ROWS, _MOST_FITTED = 20, 1000
_MOST_FEATURES, _MOST_CLASSES = 100, 20
_LARGEST_ERROR = 1e150
"""Keeps sums of squares finite."""
_ORDERED_INSTRUCTION = (
    "The user sends the first cells of a row of a data set, ending with the name of the next column. Reply with "
    "a value that the data set has in that column after these cells, and nothing else. If you are unsure, give "
    "your best guess."
)
_PREDICTION_INSTRUCTION = (
    "The user sends one case from a data set, ending with the name of a column to predict. Reply with your "
    "prediction of its value, written as in the examples, and nothing else. If you are unsure, give your best guess."
)


def question(names: Sequence[str], cells: Sequence[str]) -> str:
    """The line up to the `=` of its last name, whose cell is left out."""
    return render(names, [*cells[: len(names) - 1], ""]).removesuffix(" ")


def value_cap(cells: Iterable[str]) -> int:
    """An output cap that is the same for every row of a column."""
    return min(max(map(token_bound, cells)), _LONGEST_VALUE) + PREFACE_TOKENS


def read_cell(response: Reply, names: Sequence[str], known: Container[int]) -> tuple[Outcome, str]:
    """The outcome, and the canonical value of the last name. One whose fingerprint is `known` is never talk."""
    outcome = outcome_of(response)
    if outcome != "answered":
        return outcome, ""
    value = read_value(response.text, names[-1], names)
    if response.finish == "length" and (not value or response.text.rstrip(" ").endswith(value)):
        return "truncated", ""
    if value and fingerprint(canonical(value)) in known:
        return outcome, canonical(value)
    if not value or (value.endswith((".", "?", "!", ":")) and value.count(" ") >= _SPACES_IN_TALK):
        return "refused", ""
    return outcome, canonical(value.removesuffix("."))


@dataclass(frozen=True, kw_only=True)
class RowStart:
    """Some first cells, and what follows them in the table."""

    column: int
    values: tuple[int, ...]
    """The fingerprints of every value that follows them."""
    modal: bool
    """Whether the column's commonest value is among those."""
    chance: float
    """That a value drawn from the column is."""


class OrderedCompletion(Description):
    """Given the cells to its left, does the model write a cell that the table has there? Its key is the columns."""

    name = "ordered-completion"
    Data = RowStart

    def trials(self, table: Table, context: Context) -> Plan[RowStart]:
        target = context.options.target
        if len(table.columns) < 2 or not table.rows:
            raise NotTestable("The table needs a row and two columns: one to show and one to ask for.")
        if target and target not in table.columns:
            raise NotTestable(f"The table has no column {target!r}.")
        if target == table.columns[0]:
            raise NotTestable(f"{target!r} is the first column, with no cells to its left. Name another with --target.")
        places = [table.columns.index(target)] if target else range(1, min(len(table.columns), _MOST_COLUMNS + 1))
        column = cache(lambda at: encode([as_read(one_line(row[at])) for row in table.rows]))
        caps = {at: value_cap(column(at).values) for at in places}
        seed = first_seed(context, table.digest)
        questioner = Questioner(context, _ORDERED_INSTRUCTION, _examples(table, context), seed)
        rows = context.random(table.digest, self.name).permutation(len(table.rows))[: context.options.queries]
        trials, sizes = [], []
        for row, at in zip(rows.tolist(), cycle(places)):
            if questioner.room(text := question(table.columns[: at + 1], table.rows[row]), caps[at]) >= 0:
                trials.append(Trial(request=questioner.ask(text, caps[at], row), data=_row_start(column, row, at)))
                sizes.append(min(token_bound(table.rows[row][at]), caps[at]))
        if not trials:
            raise NotTestable(no_room(context))
        return Plan(trials=trials, key=table.columns[: places[-1] + 1], reply_bytes=round(fmean(sizes)))

    def score(self, trial: Trial[RowStart], reply: Reply) -> Score:
        outcome, value = read_cell(reply, trial.key[: trial.data.column + 1], trial.data.values)
        return Score(hit=fingerprint(value) in trial.data.values, outcome=outcome, attempt=bool(value) or None)

    def review(self, card: Scorecard[RowStart]) -> Review:
        if not card.answered:
            return Review()
        total, by_column = _rates(card.answered), grouped(card.answered, lambda each: each.trial.data.column)
        return Review(
            found=f"{card.hits} of {len(card.answered)} completed row starts occur in the table, against "
            f"{total['modal_rate']:.0%} with the column's commonest value "
            f"and {total['random_rate']:.0%} with a random one",
            figures={
                "random_rate": total["random_rate"],
                "by_column": [{"column": card.key[at], **_rates(part)} for at, part in by_column],
            },
            modal_rate=total["modal_rate"],
        )


def _rates(answered: Sequence[Scored[RowStart]]) -> dict[str, float]:
    return {
        "answered": len(answered),
        "rate": fmean(each.hit for each in answered),
        "modal_rate": fmean(each.trial.data.modal for each in answered),
        "random_rate": fmean(each.trial.data.chance for each in answered),
    }


def _examples(table: Table, context: Context) -> list[tuple[str, str]]:
    others = example_tables(table)
    examples = [
        (question(other.columns[: at + 1], other.rows[row]), other.rows[row][at])
        for row in range(min((len(other.rows) for other in others), default=0))
        for number, other in enumerate(others)
        for at in [1 + (row + number) % (len(other.columns) - 1)]
    ]
    return examples[: _ORDERED_EXAMPLES if context.options.examples is None else context.options.examples]


def _row_start(column: Callable[[int], Column], row: int, at: int) -> RowStart:
    asked = column(at)
    alike: Integers = np.arange(len(asked.codes))
    for left in range(at):
        if len(alike) > 1:
            alike = alike[column(left).codes[alike] == column(left).codes[row]]
    counts = np.bincount(asked.codes, minlength=len(asked.values))
    counts[-1] = 0  # The empty cell is never a hit.
    following = np.unique(asked.codes[alike])
    following = following[counts[following] > 0]
    return RowStart(
        column=at,
        values=tuple(map(fingerprint, asked.cells(following))),
        modal=bool(counts.argmax() in following),
        chance=float(counts[following].sum() / len(asked.codes)),
    )


@dataclass(frozen=True, kw_only=True)
class PredictionKey:
    columns: tuple[str, ...]
    """The features shown, then the target."""
    spread: float | None
    """The target's standard deviation. None if it is a class."""
    baselines: dict[str, tuple[float, ...]]
    """By baseline, its score on each row asked about: 1 or 0 for a class, or else the squared error."""
    truths: frozenset[int]


Asked = tuple[int, Version]
"""A row, by its place among those asked about, in one version of the table."""


class Prediction(Description):
    """Does the model predict a target better on the table as written than on altered copies?"""

    name = "prediction"
    Key, Data = PredictionKey, Asked

    def trials(self, table: Table, context: Context) -> Plan[Asked]:
        options, rng = context.options, context.random(table.digest, "prediction")
        wanted = -(-options.queries // 3)
        drawn = [table.rows[row] for row in rng.permutation(len(table.rows))[: 2 * wanted + _MOST_FITTED].tolist()]
        target = _target(table, drawn, options.target)
        drawn = [row for row in drawn if not is_missing(row[target])]
        count = min(wanted, len(drawn) // 2)
        shown = range(count, len(drawn))[: _PREDICTION_EXAMPLES if options.examples is None else options.examples]
        places = _fitting(table, drawn[: shown.stop], target, context, len(shown))
        names = [table.columns[at] for at in places]
        rows = [tuple(one_line(row[at]) for at in places) for row in drawn]
        versions: dict[Version, Rows] = {
            "original": rows,
            "perturbed": perturbed(rows, rng, keep=[len(names) - 1]),
            "standardized": standardized(rows),
        }
        if versions["perturbed"] == rows:
            del versions["perturbed"]
        trials: list[Trial[Asked]] = []
        for version, copy in versions.items():
            labels, cap = _version_names(names, version), value_cap(row[-1] for row in copy)
            examples = [(question(labels, copy[row]), copy[row][-1]) for row in shown]
            questioner = Questioner(context, _PREDICTION_INSTRUCTION, examples, first_seed(context, table.digest))
            role: Role = "test" if version == "original" else "check"
            for row in range(count):
                if questioner.room(text := question(labels, copy[row]), cap) >= 0:
                    request, truth = questioner.ask(text, cap, row), canonical(as_read(copy[row][-1]))
                    trials.append(Trial(request=request, truth=truth, role=role, data=(row, version)))
        if not (trials := sorted(trials, key=lambda trial: trial.data[0])[: options.queries]):
            raise NotTestable(no_room(context))
        numbers = quantities([row[-1] for row in rows])
        key = PredictionKey(
            columns=tuple(names),
            spread=None if numbers is None else float(numbers.std()),
            baselines=_baselines(rows, count, int(rng.integers(2**31))),
            truths=frozenset(fingerprint(trial.truth or "") for trial in trials),
        )
        sizes = (min(token_bound(trial.truth or ""), trial.request.max_tokens) for trial in trials)
        return Plan(trials=trials, key=key, reply_bytes=round(fmean(sizes)))

    def score(self, trial: Trial[Asked], reply: Reply) -> Score:
        """Its value is 1 or 0 for a class, or else the squared error in the original's units."""
        key: PredictionKey = trial.key
        (_, version), truth = trial.data, trial.truth or ""
        outcome, value = read_cell(reply, _version_names(key.columns, version), key.truths)
        if outcome != "answered":
            return Score(outcome=outcome)
        if key.spread is None:
            return Score(hit=(hit := value.casefold() == truth.casefold()), value=float(hit), attempt=True)
        if (number := number_in(value)) is None:
            return Score(outcome="refused")
        error = abs(number - float(truth)) * (key.spread if version == "standardized" else 1)
        return Score(value=min(error, _LARGEST_ERROR) ** 2, attempt=True)

    def review(self, card: Scorecard[Asked]) -> Review:
        key: PredictionKey = card.key
        scores: dict[Version, dict[int, float]] = {}
        for each in card.scored:
            if each.score.value is not None:
                scores.setdefault(each.trial.data[1], {})[each.trial.data[0]] = each.score.value
        original, altered, is_class = scores.get("original", {}), scores.get("perturbed", {}), key.spread is None
        drops = [original[row] - altered[row] for row in original if row in altered]
        means = {version: fmean(by_row.values()) for version, by_row in scores.items()}
        baselines = {name: fmean(each[row] for row in original) for name, each in key.baselines.items() if original}
        figures = {
            "target": key.columns[-1],
            "features": len(key.columns) - 1,
            "metric": "accuracy" if is_class else "mse",
            "scores": means,
            "answered": {version: len(by_row) for version, by_row in scores.items()},
            "baselines": baselines,
            "drop": fmean(drop if is_class else -drop for drop in drops) if drops else None,
        }
        metric, spec = ("Accuracy", ".0%") if is_class else ("Mean squared error", ".3g")
        own, others = (
            ", ".join(f"{name.replace('_', ' ')} {score:{spec}}" for name, score in part)
            for part in (means.items(), baselines.items())
        )
        found = f"{metric} on {key.columns[-1]!r}: {own}{f' (baselines: {others})' if others else ''}"
        return Review(
            found=found, figures=figures, units=None if is_class else {}, modal_rate=baselines.get("majority")
        )


def _version_names(names: Sequence[str], version: Version) -> Sequence[str]:
    return anonymous_names(len(names), len(names) - 1) if version == "standardized" else names


def _target(table: Table, rows: Rows, name: str | None) -> int:
    """The place of the named column, or of the last that can be predicted."""
    if len(table.columns) < 2 or len(rows) < _FEWEST_ROWS:
        raise NotTestable(f"The table is too small: prediction needs two columns and {_FEWEST_ROWS} rows.")
    if name and name not in table.columns:
        raise NotTestable(f"The table has no column {name!r}.")
    for at in [table.columns.index(name)] if name else reversed(range(len(table.columns))):
        cells = [row[at] for row in rows if not is_missing(row[at])]
        values = len(set(map(canonical, cells)))
        few = values <= min(_MOST_CLASSES, len(cells) // 2)
        if len(cells) >= _FEWEST_ROWS and values > 1 and (few or quantities(cells) is not None):
            return at
    raise NotTestable(
        f"{f'{name!r} cannot' if name else 'No column can'} be predicted: a target needs {_FEWEST_ROWS} filled "
        f"cells, holding numbers that vary or 2 to {_MOST_CLASSES} recurring classes."
    )


def _fitting(table: Table, rows: Rows, target: int, context: Context, examples: int) -> list[int]:
    """The first features that leave room for the examples, and at least one; then the target."""
    room = Prompter(context, _PREDICTION_INSTRUCTION, (), 0).room("", value_cap(row[target] for row in rows)) // (
        examples + 1
    )

    def size(at: int) -> int:
        # No less than `X100 = -1.23, ` in the standardized version.
        return max(token_bound(table.columns[at]), 4) + max(5, *(token_bound(row[at]) for row in rows)) + 5

    features = [at for at in range(len(table.columns)) if at != target][:_MOST_FEATURES]
    fit = np.cumsum([size(at) for at in features]) <= room - size(target) - 16
    return [*features[: max(int(fit.sum()), 1)], target]


def _baselines(rows: Rows, asked: int, seed: int) -> dict[str, tuple[float, ...]]:
    """Each baseline's scores on the first `asked` rows, fitted on the others."""
    *features, cells = zip(*rows, strict=True)
    numbers = quantities(cells)
    answers = encode(cells).codes if numbers is None else numbers
    matrix, fitted = feature_matrix(features), slice(asked, asked + _MOST_FITTED)
    known, truth = answers[fitted], answers[:asked]
    guesses = learned_guesses(matrix[fitted], known, matrix[:asked], classify=numbers is None, seed=seed)
    if numbers is None:
        guesses["majority"] = np.full(asked, Counter(known.tolist()).most_common(1)[0][0])
        return {name: tuple((guessed == truth).astype(float).tolist()) for name, guessed in guesses.items()}
    guesses["mean"] = np.full(asked, known.mean())
    return {name: tuple(float(f"{error:.6g}") for error in (guessed - truth) ** 2) for name, guessed in guesses.items()}
