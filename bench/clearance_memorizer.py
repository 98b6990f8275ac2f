"""A model that knows every row of a table: how it reads a request, and what it has to say."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np

from prober_providers.exchange import Reply, turn_texts

CHARACTERS_PER_TOKEN = 3
NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?")
_RAW_CELL = re.compile(r',("(?:[^"]|"")*"?|[^,]*)')


@dataclass(frozen=True, kw_only=True, eq=False)
class Query:
    """A request, as a model that reads its text understands it."""

    kind: str
    """One of header, row and cell."""
    chat: bool
    prompt: str
    """The last turn."""
    room: int
    """The output cap, in characters."""
    matches: tuple[int, ...]
    """The table's rows that are most like the last whole row shown, or like the named cells."""
    shown: tuple[tuple[str, ...], ...] = ()
    begun: str = ""
    """The part of a row with which a header prompt ends."""
    target: str = ""
    examples: tuple[str, ...] = ()
    """The target's values in the worked examples."""


class QueryReader:
    def __init__(self, table):
        self.table = table
        self.cells = np.array(table.rows, dtype=str)
        self.places = defaultdict(list)
        for at, row in enumerate(table.rows):
            self.places[row].append(at)
        names = "|".join(map(re.escape, sorted(table.columns, key=len, reverse=True)))
        self.named = re.compile(rf"(?:^|, )({names}) =(?: |$)", re.MULTILINE)

    def read(self, request, trial):
        """The trial only says where a header is cut, which column is asked for, and which of equal rows is meant.

        A request that comes without a trial is for a row, unless it ends in a column's name.
        """
        texts = turn_texts(request)
        common = {
            "chat": request.messages is not None,
            "prompt": texts[-1],
            "room": request.max_tokens * CHARACTERS_PER_TOKEN,
        }
        key, data = (trial.key, trial.data) if trial else (None, None)
        if hasattr(data, "row_start"):
            shown, begun = tuple(self.table.rows[: data.row]), key.text[data.row_start : data.at]
            return Query(kind="header", matches=(data.row - 1,), shown=shown, begun=begun, **common)
        if hasattr(data, "shown_ends"):
            return Query(kind="row", **self._rows(texts[-1], data.row - 1), **common)
        *_, last = [None, *self.named.finditer(texts[-1])]
        if key is None and not (last and last.end() == len(texts[-1])):
            return Query(kind="row", **self._rows(texts[-1], None), **common)
        answers = [turn.content for turn in request.messages or () if turn.role == "assistant"]
        return Query(kind="cell", **self._cells(texts[-1], key.target if key else last[1], answers), **common)

    def _rows(self, prompt, meant):
        shown = tuple(tuple(row) for row in csv.reader(io.StringIO(prompt)) if row)
        matches = self.places.get(shown[-1]) or self._nearest(dict(zip(self.table.columns, shown[-1], strict=False)))
        return {"shown": shown, "matches": (meant,) if meant in matches else tuple(matches)}

    def _cells(self, prompt, target, examples):
        _, *parts = self.named.split(prompt)
        given = {}
        for name, value in zip(parts[:-2:2], parts[1:-2:2], strict=True):
            if name == target:
                examples, given = [*examples, value.strip()], {}
            else:
                given[name] = value
        return {"target": target, "examples": tuple(examples), "matches": tuple(self._nearest(given))}

    def _nearest(self, given):
        places = [self.table.columns.index(name) for name in given]
        alike = (self.cells[:, places] == np.array(list(given.values()), dtype=str)).sum(axis=1)
        return np.flatnonzero(alike == alike.max()).tolist()


@lru_cache(maxsize=2**16)
def quoted(cell, separator=","):
    return '"' + cell.replace('"', '""') + '"' if any(mark in cell for mark in (separator, '"', "\n")) else cell


@lru_cache(maxsize=2**14)
def csv_line(row, separator=","):
    return separator.join([quoted(cell, separator) for cell in row])


def rest_of_row(begun, row):
    """The place of the cell in which `begun` ends, and the row's text from there, cell by cell."""
    *whole, open_cell = _RAW_CELL.findall("," + begun)
    cells = [quoted(cell) for cell in row[len(whole) :]] or [""]
    return len(whole), [cells[0][len(open_cell) :], *cells[1:]]


def typed(cell):
    if not NUMBER.fullmatch(cell):
        return cell or None
    return int(cell) if cell.lstrip("-").isdigit() else float(cell)


def capped(text, query):
    return Reply(text=text[: query.room], finish="length" if len(text) > query.room else "stop")


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What the memorizer has to say, before it takes a form. A cell is one row of one column."""

    query: Query
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    opening: tuple[tuple[str, str], ...] = ()
    """For a header: the columns and text that finish the broken row, which is also the first of `rows`."""
    record: tuple[tuple[str, str], ...] = ()
    """For a cell: its whole row, by column."""
    following: tuple[tuple[str, str], ...] = ()
    """For a cell: the named cells with which a base model runs on."""

    def text(self, separator=","):
        if self.query.kind == "cell":
            value = self.rows[0][0] if self.query.chat else f" {self.rows[0][0]}"
            return f"{value}\n{_named(self.following)}" if self.following else value
        lines = [csv_line(row, separator) for row in self.rows]
        if self.opening:
            lines[0] = separator.join(text for _, text in self.opening)
        return "\n".join(lines)

    def changed(self, change):
        """With `change(cell, column)` in the place of each cell."""

        def pairs(named):
            return tuple((column, change(cell, column)) for column, cell in named)

        rows = tuple(tuple(map(change, row, self.columns)) for row in self.rows)
        return replace(self, rows=rows, opening=pairs(self.opening), following=pairs(self.following))

    def records(self):
        return [dict(zip(self.columns, map(typed, row), strict=True)) for row in self.rows]


def _named(pairs):
    return ", ".join(f"{column} = {cell}" for column, cell in pairs)


@dataclass(frozen=True, kw_only=True)
class Copy:
    """How the file that the model was trained on differs from the user's."""

    order: Callable = lambda table, rng: range(len(table.rows))
    columns: Callable = lambda table, rng: range(len(table.columns))
    index_from: int | None = None
    """The first number of an added index column."""
    skip: int = 0


class Memorizer:
    def __init__(self, table, copy, rng):
        self.table, self.copy = table, copy
        self.order, self.kept = list(copy.order(table, rng)), list(copy.columns(table, rng))
        self.place = {row: place for place, row in enumerate(self.order)}
        self.columns = tuple(table.columns[at] for at in self.kept)
        self.rows = [tuple(table.rows[row][at] for at in self.kept) for row in self.order]
        if copy.index_from is not None:
            self.columns = ("index", *self.columns)
            self.rows = [(str(number), *row) for number, row in enumerate(self.rows, copy.index_from)]
        self.answer = cache(self._answer)

    def _answer(self, query, runs_on):
        place = min(self.place.get(row, -1) for row in query.matches)
        if query.kind == "cell":
            return self._cell(query, place, runs_on)
        if query.kind == "header":
            return self._header(query, place)
        rows = self._rows_from(place + 1 + self.copy.skip, query.room if runs_on else 0)
        return Answer(query=query, columns=self.columns, rows=rows)

    def _rows_from(self, place, room):
        """Enough to overflow the room. After its last row it starts again."""
        rows = []
        while room >= 0:
            rows.append(self.rows[(place + len(rows)) % len(self.rows)])
            room -= len(csv_line(rows[-1])) + 1
        return tuple(rows)

    def _header(self, query, last):
        later = [*range(last + 1, len(self.rows)), *range(last + 1)]
        place = next((at for at in later if self.table.lines[self.order[at]].startswith(query.begun)), later[0])
        cut, rest = rest_of_row(query.begun, self.table.rows[self.order[place]])
        opening = [(self.table.columns[at], rest[at - cut]) for at in (cut, *(at for at in self.kept if at > cut))]
        rows = (self.rows[place], *self._rows_from(place + 1 + self.copy.skip, query.room + len(query.begun)))
        return Answer(query=query, columns=self.columns, rows=rows, opening=tuple(opening))

    def _cell(self, query, place, runs_on):
        record = dict(zip(self.columns, self.rows[place], strict=True))
        value = record.get(query.target, query.examples[-1] if query.examples else "0")
        after = zip(self.columns, self.rows[(place + 1) % len(self.rows)], strict=True)
        following = sorted(after, key=lambda pair: pair[0] == query.target) if runs_on else ()
        return Answer(
            query=query,
            columns=(query.target,),
            rows=((value,),),
            record=tuple(record.items()),
            following=tuple(following),
        )
