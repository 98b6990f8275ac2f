"""Rows of a table that is known only by its names, drawn from the model's memory and set beside the table's own.

After Bordt et al., "Elephants Never Forget", 2024.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, compress, islice
from statistics import fmean
from typing import Any

from prober.errors import NotTestable
from prober.evidence.scores import Plan, Review, Score, Scorecard, Scored, Trial
from prober.probes.prompts import NO_HEADER, Context, Questioner, first_seed, no_room, token_bound
from prober.probes.table.example_tables import example_tables
from prober.probes.table.names import Description, table_title, write_names
from prober.probes.table.summaries import (
    Distribution,
    Domain,
    Matrix,
    among,
    correlation_distance,
    correlations,
    is_numeric,
    pack_texts,
)
from prober.replies.cells import CELL_END, canonical, similarity
from prober.replies.outcomes import outcome_of
from prober.replies.rows import one_line, read_row, render
from prober.results import Outcome
from prober.subjects.table import Table
from prober_providers.exchange import Reply

_TEMPERATURE = 0.7
_CELL_TOKENS = 16
_SPARE_TOKENS = 400
"""For a preface, or a long cell."""
_LARGEST_CAP = 4000
_ROW_LABEL = re.compile(r"^ ?Row: ?", re.MULTILINE)
_TYPICAL_ROWS = 5
_VALUES_KEPT = _CHARACTERS_KEPT = _ROWS_KEPT = 200_000
_COLUMNS_DRAWN, _COLUMNS_CORRELATED = 30, 12
_TYPICAL_INSTRUCTION = (
    "The user names a dataset and its columns. Reply with one typical row of it, with values written as the dataset "
    "writes them, on one line as name = value, name = value, and nothing else. If you are unsure, give your best guess."
)
_SAMPLE_INSTRUCTION = (
    "The user names a dataset and its columns, and may begin a row. Recall a random row of that dataset, or the rest "
    "of the one begun. Reply on one line as name = value, name = value, and with nothing else. "
    "If you are unsure, give your best guess."
)
Cells = Sequence[str]
"""A trial's data is the cells that it gives, and a score's the row that was read."""


@dataclass(frozen=True, kw_only=True)
class RowForm:
    """What was asked for, and so how a reply is read."""

    chat: bool
    columns: tuple[str, ...]
    """Those given and those asked for, in the table's order."""
    columns_left_out: int
    given: tuple[str, ...]

    def cells(self, table: Table) -> dict[str, list[str]]:
        """The table's cells by column, as a reply would write them."""
        places = {name: at for at, name in enumerate(table.columns)}
        return {name: [one_line(row[places[name]]) for row in table.rows] for name in self.columns}

    def read(self, start: Cells, response: Reply) -> tuple[Outcome, list[str]]:
        outcome = outcome_of(response)
        if response.finish not in ("stop", "length"):
            return outcome, []
        # A base model goes on to make up another example after a blank line.
        text, ended, _ = (response.text, "", "") if self.chat else response.text.lstrip().partition("\n\n")
        cells = read_row(_ROW_LABEL.sub("", text), self.columns)
        capped = response.finish == "length" and not ended
        if set(cells).issubset(self.given):
            return "truncated" if capped and outcome != "refused" else "refused", []
        last = f"{list(cells)[-1]} = {list(cells.values())[-1]}"
        cells |= zip(self.given, start, strict=True)
        if capped and (len(cells) < len(self.columns) or text.rstrip(" ").endswith(last.rstrip(" "))):
            return "truncated", []
        return "answered", [cells.get(name, "") for name in self.columns]


@dataclass(frozen=True, kw_only=True)
class FeatureValuesKey:
    form: RowForm
    domains: tuple[Domain, ...]
    rows: tuple[tuple[str, ...], ...]
    """The real rows among which the nearest is sought."""


class FeatureValues(Description):
    """Does the model know what the table's cells look like?"""

    name = "feature-values"
    Key = FeatureValuesKey

    def trials(self, table: Table, context: Context) -> Plan[Cells]:
        form, plan = _plan_rows(table, context, _TYPICAL_INSTRUCTION, min(context.options.queries, _TYPICAL_ROWS))
        columns = list(form.cells(table).values())
        order = context.random(table.digest, "nearest").permutation(len(table.rows)).tolist()
        rows = [tuple(cells[row] for cells in columns) for row in order[: _CHARACTERS_KEPT // len(columns)]]
        fitting = sum(size <= _CHARACTERS_KEPT for size in accumulate(len(",".join(row)) + 1 for row in rows))
        domains = tuple(Domain.of(cells, _VALUES_KEPT // len(columns)) for cells in columns)
        return replace(plan, key=FeatureValuesKey(form=form, domains=domains, rows=tuple(rows[: fitting or 1])))

    def score(self, trial: Trial[Cells], reply: Reply) -> Score[Cells]:
        outcome, row = trial.key.form.read(trial.data, reply)
        valid = sum(sum(domain.holds([cell])) for domain, cell in zip(trial.key.domains, row, strict=False))
        return Score(hit=int(valid), outcome=outcome, attempt=bool(row) or None, data=row)

    def review(self, card: Scorecard[Cells, Cells]) -> Review:
        key: FeatureValuesKey = card.key
        rows = [each.score.data for each in card.answered]
        by_column = zip(key.form.columns, key.domains, zip(*rows, strict=True), strict=False)
        figures = {
            "columns": key.form.columns,
            "columns_left_out": key.form.columns_left_out,
            "valid_by_column": {name: fmean(domain.holds(cells)) for name, domain, cells in by_column},
            "rows": [_beside_nearest(row, key.rows) for row in rows],
            "rows_searched": len(key.rows),
        }
        values = len(rows) * len(key.form.columns)
        found = f"Of the {values} values that the model gave as typical, {card.hits} are valid for their column"
        return Review(found=found, figures=figures, units={"answered": values})


@dataclass(frozen=True, kw_only=True)
class SampleKey:
    form: RowForm
    real_rows: str
    """Packed."""
    rows_compared: int
    total_rows: int
    distributions: tuple[Distribution, ...]
    correlated: tuple[str, ...]
    correlations: Matrix


class Sample(Description):
    name = "sample"
    Key = SampleKey

    def trials(self, table: Table, context: Context) -> Plan[Cells]:
        form, plan = _plan_rows(table, context, _SAMPLE_INSTRUCTION, context.options.queries, context.options.given)
        columns = form.cells(table)
        drawn = [name for name in columns if name not in form.given][:_COLUMNS_DRAWN]
        correlated = tuple(islice((name for name, cells in columns.items() if is_numeric(cells)), _COLUMNS_CORRELATED))
        key = SampleKey(
            form=form,
            real_rows=pack_texts(_comparable(islice(zip(*columns.values(), strict=True), _ROWS_KEPT))),
            rows_compared=min(len(table.rows), _ROWS_KEPT),
            total_rows=table.total_rows,
            distributions=tuple(Distribution.of(name, columns[name]) for name in drawn),
            correlated=correlated,
            correlations=correlations([columns[name] for name in correlated]),
        )
        return replace(plan, key=key)

    def score(self, trial: Trial[Cells], reply: Reply) -> Score[Cells]:
        outcome, row = trial.key.form.read(trial.data, reply)
        return Score(outcome=outcome, attempt=bool(row) or None, data=row)

    def revise(self, scored: Sequence[Scored[Cells, Cells]], key: SampleKey) -> None:
        """Unpacking the real rows for each reply would be slow."""
        answered = [each for each in scored if each.outcome == "answered"]
        are_real = among(_comparable(each.score.data for each in answered), key.real_rows)
        for each in compress(answered, are_real):
            each.revise(hit=True)

    def review(self, card: Scorecard[Cells, Cells]) -> Review:
        key: SampleKey = card.key
        form, rows = key.form, [each.score.data for each in card.answered]
        figures = {
            "samples": {"columns": form.columns, "rows": rows},
            "given": form.given,
            "columns_left_out": form.columns_left_out,
            "distinct": len(set(_comparable(rows))),
            "distinct_real": len(set(_comparable(each.score.data for each in card.answered if each.hit))),
            "rows_compared": key.rows_compared,
            **(_beside_table(key, rows) if rows else {}),
        }
        found = f"Of the model's {len(rows)} samples, {card.hits} are real rows"
        if form.columns_left_out:
            found += f" in the {len(form.columns)} columns that fit"
        if key.rows_compared < key.total_rows:
            found += f", going by {key.rows_compared:,} of the table's {key.total_rows:,}"
        return Review(found=found, figures=figures)


def _plan_rows(
    table: Table, context: Context, instruction: str, count: int, given: Sequence[str] = ()
) -> tuple[RowForm, Plan[Cells]]:
    """Up to `count` trials, each for as many columns as fit. `given` may name other tables' columns."""
    given = tuple(name for name in table.columns if name in given)
    others = [name for name in table.columns if name not in given]
    if not (table.has_names and table.rows):
        raise NotTestable("The table has no rows to compare with." if table.has_names else NO_HEADER)
    if not others:
        raise NotTestable("Every column is given, so nothing is left to ask for.")
    context = context.sampling(_TEMPERATURE)
    examples = [_example(other, len(given)) for other in example_tables(table, context.example_tables)]
    questioner = Questioner(context, instruction, examples, first_seed(context, table.digest))

    def fits(width: int, start: Sequence[str]) -> bool:
        cap = _cap(others[:width], context)
        return cap <= _LARGEST_CAP and questioner.room(_question(table, [*given, *others[:width]], start), cap) >= 0

    starts = [start for start in _starts(table, context, given, count) if fits(1, start)]
    if not starts:
        raise NotTestable(no_room(context))
    longest = max(starts, key=lambda start: token_bound("".join(start)))
    asked = others[: bisect_left(range(1, len(others) + 1), True, key=lambda width: not fits(width, longest))]
    trials: list[Trial[Cells]] = [
        Trial(request=questioner.ask(_question(table, [*given, *asked], start), _cap(asked, context), at), data=start)
        for at, start in enumerate(starts)
    ]
    kept, first = {*given, *asked}, dict(zip(table.columns, table.rows[0], strict=True))
    form = RowForm(
        chat=context.mode == "chat",
        columns=tuple(name for name in table.columns if name in kept),
        columns_left_out=len(others) - len(asked),
        given=given,
    )
    return form, Plan(trials=trials, reply_bytes=token_bound(render(asked, map(first.__getitem__, asked))))


def _starts(table: Table, context: Context, given: Sequence[str], count: int) -> list[tuple[str, ...]]:
    starts: list[tuple[str, ...]] = [()] * count
    if given:
        places = list(map(table.columns.index, given))
        rows = context.random(table.digest, "given").permutation(len(table.rows))[:count].tolist()
        starts = [tuple(one_line(table.rows[row][at]) for at in places) for row in rows]
    # At temperature 0 a repeated prompt would be one answer, counted many times.
    return starts if context.options.temperature else list(dict.fromkeys(starts))


def _cap(asked: Iterable[str], context: Context) -> int:
    spare = min(_SPARE_TOKENS, context.context_tokens // 16) if context.context_tokens else _SPARE_TOKENS
    return sum(token_bound(name) + _CELL_TOKENS for name in asked) + spare


def _question(table: Table, columns: Sequence[str], start: Sequence[str]) -> str:
    """`start` holds the cells of the first of `columns`."""
    begun = f" {render(columns[: len(start)], start)}," if start else ""
    return f"Dataset: {table_title(table.name)}\nColumns: {write_names(columns)}\nRow:{begun}"


def _example(table: Table, given: int) -> tuple[str, str]:
    row, split = table.rows[0], min(given, len(table.columns) - 1)
    return _question(table, table.columns, row[:split]), render(table.columns[split:], row[split:])


def _beside_nearest(cells: Sequence[str], real_rows: Sequence[Sequence[str]]) -> dict[str, Any]:
    """The nearest row has the most equal cells, and among those the most similar text."""
    ours = list(map(canonical, cells))

    def nearness(row: Sequence[str]) -> tuple[int, float]:
        theirs = list(map(canonical, row))
        equal = sum(a == b != "" for a, b in zip(ours, theirs, strict=True))
        return equal, similarity(",".join(ours), ",".join(theirs))

    nearest = max(real_rows, key=nearness)
    matching, alike = nearness(nearest)
    return {"cells": list(cells), "nearest": list(nearest), "matching_cells": matching, "similarity": alike}


def _comparable(rows: Iterable[Sequence[str]]) -> list[str]:
    spelling = cache(canonical)
    return [CELL_END.join(map(spelling, row)) for row in rows]


def _beside_table(key: SampleKey, rows: Sequence[Sequence[str]]) -> dict[str, Any]:
    columns = dict(zip(key.form.columns, zip(*rows, strict=True), strict=True))
    sampled = correlations([columns[name] for name in key.correlated])
    return {
        "distributions": [column.beside(columns[column.name]) for column in key.distributions],
        "correlations": {
            "columns": list(key.correlated),
            "table": list(map(list, key.correlations)),
            "samples": list(map(list, sampled)),
            "distance": correlation_distance(key.correlations, sampled),
        },
    }
