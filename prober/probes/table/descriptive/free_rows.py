"""Asks for rows of a table that is known only by its names, and reads them out of the replies."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from prober.probes.base import Mark, Marks, PlanContext, Response
from prober.probes.outcomes import outcome_of
from prober.probes.prompts import first_seed, no_room, token_bound
from prober.probes.table.descriptive.questions import NO_HEADER, Questioner
from prober.probes.table.example_tables import example_tables
from prober.probes.table.named_cells import one_line, read_row, render
from prober.results import Outcome
from prober.scoring.names import table_title, write_names
from prober.subjects.table import Table
from prober_providers.exchange import Request

_TEMPERATURE = 0.7
_CELL_TOKENS = 16
_SPARE_TOKENS = 400
"""For a preface, or a long cell."""
_LARGEST_CAP = 4000
_ROW_LABEL = re.compile(r"^ ?Row: ?", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class RowForm:
    """What was asked for, and so how a reply is read."""

    obstacle: str | None = None
    chat: bool = True
    columns: tuple[str, ...] = ()
    """Those given and those asked for, in the table's order."""
    columns_left_out: int = 0
    given: tuple[str, ...] = ()
    starts: tuple[tuple[str, ...], ...] = ()
    """The given cells of each request."""

    def cells(self, table: Table) -> dict[str, list[str]]:
        """The table's cells by column, as a reply would write them."""
        places = {name: at for at, name in enumerate(table.columns)}
        return {name: [one_line(row[places[name]]) for row in table.rows] for name in self.columns}

    def reply_bytes(self, table: Table) -> int:
        cells = dict(zip(table.columns, table.rows[0], strict=True))
        asked = [name for name in self.columns if name not in self.given]
        return token_bound(render(asked, map(cells.__getitem__, asked)))

    def read(self, responses: Sequence[Response]) -> tuple[list[Outcome], list[list[str]]]:
        """Each query's outcome, and the rows of those answered."""
        readings = [self._read(start, response) for start, response in zip(self.starts, responses, strict=True)]
        return [outcome for outcome, _ in readings], [row for outcome, row in readings if outcome == "answered"]

    def marks(self, responses: Sequence[Response], count_hits: Callable[[list[list[str]]], Iterable[int]]) -> Marks:
        """`count_hits` gives those of each row."""
        outcomes, rows = self.read(responses)
        hits = iter(count_hits(rows))
        return enumerate(Mark(each, hits=int(next(hits)) if each == "answered" else 0) for each in outcomes)

    def _read(self, start: Sequence[str], response: Response) -> tuple[Outcome, list[str]]:
        outcome = outcome_of(response)
        if isinstance(response, str) or response.finish not in ("stop", "length"):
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


def plan_rows(
    table: Table, context: PlanContext, instruction: str, *, count: int, given: Sequence[str] = ()
) -> tuple[list[Request], RowForm]:
    """Up to `count` requests, each for as many columns as fit. `given` may name other tables' columns."""
    given = tuple(name for name in table.columns if name in given)
    others = [name for name in table.columns if name not in given]
    if obstacle := _obstacle(table, others):
        return [], RowForm(obstacle=obstacle)
    if context.options.temperature is None:
        context = replace(context, options=context.options.model_copy(update={"temperature": _TEMPERATURE}))
    examples = [_example(other, len(given)) for other in example_tables(table, context.example_tables)]
    questioner = Questioner(context, instruction, examples, first_seed(context, table.digest))

    def fits(width: int, start: Sequence[str]) -> bool:
        cap = _cap(others[:width], context)
        return cap <= _LARGEST_CAP and questioner.room(_question(table, [*given, *others[:width]], start), cap) >= 0

    starts = [start for start in _starts(table, context, given, count) if fits(1, start)]
    if not starts:
        return [], RowForm(obstacle=no_room(context))
    longest = max(starts, key=lambda start: token_bound("".join(start)))
    asked = others[: bisect_left(range(1, len(others) + 1), True, key=lambda width: not fits(width, longest))]
    requests = [
        questioner.ask(_question(table, [*given, *asked], start), _cap(asked, context), number)
        for number, start in enumerate(starts)
    ]
    kept = {*given, *asked}
    return requests, RowForm(
        chat=context.mode == "chat",
        columns=tuple(name for name in table.columns if name in kept),
        columns_left_out=len(others) - len(asked),
        given=given,
        starts=tuple(starts),
    )


def _obstacle(table: Table, to_ask: Sequence[str]) -> str | None:
    if not table.has_names:
        return NO_HEADER
    if not table.rows:
        return "The table has no rows to compare with."
    return None if to_ask else "Every column is given, so nothing is left to ask for."


def _starts(table: Table, context: PlanContext, given: Sequence[str], count: int) -> list[tuple[str, ...]]:
    starts: list[tuple[str, ...]] = [()] * count
    if given:
        places = list(map(table.columns.index, given))
        rows = context.rng(table.digest, "given").permutation(len(table.rows))[:count].tolist()
        starts = [tuple(one_line(table.rows[row][at]) for at in places) for row in rows]
    # At temperature 0 a repeated prompt would be one answer, counted many times.
    return starts if context.options.temperature else list(dict.fromkeys(starts))


def _cap(asked: Iterable[str], context: PlanContext) -> int:
    spare = min(_SPARE_TOKENS, context.context_tokens // 16) if context.context_tokens else _SPARE_TOKENS
    return sum(token_bound(name) + _CELL_TOKENS for name in asked) + spare


def _question(table: Table, columns: Sequence[str], start: Sequence[str]) -> str:
    """`start` holds the cells of the first of `columns`."""
    begun = f" {render(columns[: len(start)], start)}," if start else ""
    return f"Dataset: {table_title(table.name)}\nColumns: {write_names(columns)}\nRow:{begun}"


def _example(table: Table, given: int) -> tuple[str, str]:
    row, split = table.rows[0], min(given, len(table.columns) - 1)
    return _question(table, table.columns, row[:split]), render(table.columns[split:], row[split:])
