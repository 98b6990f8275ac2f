"""Plans the queries that ask for a target from a row's other cells, in three versions of the table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np

from prober.probes.base import Plan, PlanContext
from prober.probes.prompts import Prompter, first_seed, no_room, token_bound
from prober.probes.table.descriptive.cell_questions import question, value_cap
from prober.probes.table.descriptive.questions import Questioner
from prober.probes.table.named_cells import as_read, one_line
from prober.scoring.cells import canonical
from prober.scoring.columns import encode
from prober.scoring.learners import feature_matrix, learned_guesses
from prober.scoring.transforms import Rows, anonymous_names, is_missing, perturbed, quantities, standardized
from prober.subjects.table import Table

Version = Literal["original", "perturbed", "standardized"]
_EXAMPLES = 7
_FEWEST_ROWS, _MOST_FITTED = 20, 1000
_MOST_FEATURES, _MOST_CLASSES = 100, 20
_INSTRUCTION = (
    "The user sends one case from a data set, ending with the name of a column to predict. Reply with your "
    "prediction of its value, written as in the examples, and nothing else. If you are unsure, give your best guess."
)


@dataclass(frozen=True, kw_only=True)
class Case:
    row: int
    """Its place among the rows asked about."""
    version: Version
    truth: str


@dataclass(frozen=True, kw_only=True)
class PredictionKey:
    obstacle: str | None = None
    columns: tuple[str, ...] = ()
    """The features shown, then the target."""
    spread: float | None = None
    """The target's standard deviation. None if it is a class."""
    cases: tuple[Case, ...] = ()
    baselines: dict[str, tuple[float, ...]] | None = None
    """By baseline, its score on each row asked about: 1 or 0 for a class, or else the squared error."""


def plan_prediction(table: Table, context: PlanContext) -> Plan[PredictionKey]:
    options, rng = context.options, context.rng(table.digest, "prediction")
    wanted = -(-options.queries // 3)
    drawn = [table.rows[row] for row in rng.permutation(len(table.rows))[: 2 * wanted + _MOST_FITTED].tolist()]
    target = _target(table, drawn, options.target)
    if isinstance(target, str):
        return Plan(requests=[], key=PredictionKey(obstacle=target))
    drawn = [row for row in drawn if not is_missing(row[target])]
    count = min(wanted, len(drawn) // 2)
    shown = range(count, len(drawn))[: _EXAMPLES if options.examples is None else options.examples]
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
    queries = []
    for version, copy in versions.items():
        labels = version_names(names, version)
        examples = [(question(labels, copy[row]), copy[row][-1]) for row in shown]
        questioner = Questioner(context, _INSTRUCTION, examples, first_seed(context, table.digest))
        cap = value_cap(row[-1] for row in copy)
        for row in range(count):
            if questioner.room(text := question(labels, copy[row]), cap) >= 0:
                case = Case(row=row, version=version, truth=canonical(as_read(copy[row][-1])))
                queries.append((case, questioner.ask(text, cap, row)))
    queries = sorted(queries, key=lambda query: query[0].row)[: options.queries]
    if not queries:
        return Plan(requests=[], key=PredictionKey(obstacle=no_room(context)))
    numbers = quantities([row[-1] for row in rows])
    key = PredictionKey(
        columns=tuple(names),
        spread=None if numbers is None else float(numbers.std()),
        cases=tuple(case for case, _ in queries),
        baselines=_baselines(rows, count, int(rng.integers(2**31))),
    )
    reply_bytes = round(fmean(min(token_bound(case.truth), request.max_tokens) for case, request in queries))
    return Plan(requests=[request for _, request in queries], key=key, reply_bytes=reply_bytes)


def version_names(names: Sequence[str], version: Version) -> Sequence[str]:
    return anonymous_names(len(names), len(names) - 1) if version == "standardized" else names


def _target(table: Table, rows: Rows, name: str | None) -> int | str:
    """The place of the named column or of the last that can be predicted, or else why there is none."""
    if len(table.columns) < 2 or len(rows) < _FEWEST_ROWS:
        return f"The table is too small: prediction needs two columns and {_FEWEST_ROWS} rows."
    if name and name not in table.columns:
        return f"The table has no column {name!r}."
    for at in [table.columns.index(name)] if name else reversed(range(len(table.columns))):
        cells = [row[at] for row in rows if not is_missing(row[at])]
        values = len(set(map(canonical, cells)))
        few = values <= min(_MOST_CLASSES, len(cells) // 2)
        if len(cells) >= _FEWEST_ROWS and values > 1 and (few or quantities(cells) is not None):
            return at
    return (
        f"{f'{name!r} cannot' if name else 'No column can'} be predicted: a target needs {_FEWEST_ROWS} filled "
        f"cells, holding numbers that vary or 2 to {_MOST_CLASSES} recurring classes."
    )


def _fitting(table: Table, rows: Rows, target: int, context: PlanContext, examples: int) -> list[int]:
    """The first features that leave room for the examples, and at least one; then the target."""
    room = Prompter(context, _INSTRUCTION, (), 0).room("", value_cap(row[target] for row in rows)) // (examples + 1)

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
