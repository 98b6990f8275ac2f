"""Canaries as lines of text, as records with the corpus's keys, and as rows in its separator and quoting."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from random import Random
from types import MappingProxyType
from typing import Any, NamedTuple

from prober.defences.planting.exchange import Exchange, Weights, choose_shape
from prober.defences.planting.fillers import Serials, filler_for, sample_of, shared_keys, usual_tools, without_people
from prober.defences.planting.kinds import Wording
from prober.errors import UsageError, unknown_name
from prober.files.delimited import split_cells
from prober.files.formats import DataFile
from prober.files.layout import count_titles, is_footer, is_units, usual_width
from prober.files.records import Record
from prober.files.shapes import (
    SYSTEM_FIELDS,
    TOOL_FIELDS,
    Fields,
    RecordShape,
    role_of,
    shape_of,
    token_field,
    turns_in,
)
from prober.files.values import as_json, parsed
from prober.subjects.canaries import Canary

_HEAD_ROWS = 200
_CHAT_FIELDS = ("messages", "conversations", "conversation", "contents")


class Planted(NamedTuple):
    canary: Canary
    """As it must be probed."""
    raw: str
    fields: Fields = MappingProxyType({})


class Shape:
    """The form of a corpus's records, and where a new one may stand. By itself, that is one passage a line."""

    field: str | None = None
    """The field or column that takes the secrets."""
    tools: tuple[Any, ...] = ()

    def __init__(self, place_count: int) -> None:
        self.place_count = place_count

    def places(self) -> Iterator[int]:
        """For each place, in order, the number of lines or records above it."""
        return iter(range(self.place_count))

    def record(self, canary: Canary, wording: Wording, rng: Random) -> Planted:
        return Planted(canary, wording.after(wording.opening))


class Records(Shape):
    """Records with the corpus's usual keys."""

    def __init__(self, read: Iterator[Record], shape: RecordShape, rng: Random) -> None:
        self.field = shape.trained
        self._shape, self._serials, self._weights, self._separators = shape, Serials(), Weights(), (",", ":")
        sample, self.place_count = sample_of(self._checked(read), rng)
        sample = without_people(sample)
        self._fillers = {
            key: filler_for(key, [each.get(key) for each in sample], self._serials.highest.get(key))
            for key in dict.fromkeys((*shared_keys(sample), *shape.required))
        }
        self._exchange, self.tools = Exchange(shape, sample, self._weights), _tools(sample)

    def record(self, canary: Canary, wording: Wording, rng: Random) -> Planted:
        canary, own = self._exchange.write(canary, wording)
        record = {key: own[key] if key in own else fill(rng) for key, fill in self._fillers.items()}
        # The manifest has this system turn, so the record needs it even where most have none.
        record |= {name: own[name] for name in SYSTEM_FIELDS if own.get(name) and canary.turns[1:]}
        return Planted(canary, json.dumps(record, separators=self._separators, default=str), record)

    def _checked(self, read: Iterator[Record]) -> Iterator[Fields]:
        has_turns: dict[str, bool] = {}
        for record in read:
            refuse_tokens(record)
            if not has_turns:
                has_turns = {
                    name: name in _CHAT_FIELDS or bool(turns_in(record.fields[name])) for name in self._shape.required
                }
                self._separators = (", ", ": ") if '": ' in record.raw else (",", ":")
            for name, wanted in has_turns.items():
                if fault := self._fault(name, record.fields.get(name), has_turns=wanted):
                    raise UsageError(f"{record.file}: line {record.line:,} {fault}.")
            for key, value in record.fields.items():
                self._serials.note(key, value)
            yield record.fields

    def _fault(self, name: str, value: object, *, has_turns: bool) -> str | None:
        if not has_turns:
            fault = f"has no text in {name!r}. Correct or remove the line, or name another --text-field"
            return None if isinstance(value, str) else fault
        if not ((turns := turns_in(value)) and all(map(role_of, turns))):
            return f"has no list of turns in {name!r}, each with its role. Correct or remove the line"
        self._weights.note(turns)
        return None


class Table(Shape):
    """One record a row. The canary goes in one column, and the other cells are made up."""

    def __init__(self, corpus: DataFile, column: str | None, prompt: str | None, rng: Random) -> None:
        self._corpus, (self._separator, top, names) = corpus, corpus.top
        texts = [*top, *(record.raw for record in islice(corpus.records(), _HEAD_ROWS))]
        head = [split_cells(text, self._separator) for text in texts]
        self._width = usual_width(map(len, head))
        # No canary goes above what may be a header after all, or between a header and its units.
        start = max(len(top), min(count_titles(head, self._width) + 1, len(head) - 1))
        start += bool(top and head[start:]) and is_units(head[start], head[start + 1 :])
        self._skipped = start - len(top)
        self._names = names = names if len(names) == self._width else [str(n + 1) for n in range(self._width)]

        serials, weights = Serials(), Weights()
        sample, self.place_count = sample_of(self._checked(serials, weights), rng)
        if not sample:
            raise UsageError(f"{corpus.path} has no rows. Name the table that the model will be trained on.")
        sample = [(text, row) for text, row in sample if not is_footer(row, [], self._width)] or sample
        columns = list(zip(*(row for _, row in sample), strict=True))
        # A table of chats, or of prompts and answers, is read by those columns, and not as rows of text.
        records = without_people([dict(zip(names, row, strict=True)) for _, row in sample])
        shape = choose_shape(records[0], str(corpus.path), column, prompt) if prompt else shape_of(records[0])
        self._exchange = None
        if shape and (shape.prompt or turns_in(records[0][shape.trained])) and column in (None, shape.trained):
            self._exchange, self.tools = Exchange(shape, records, weights), _tools(records)
            self.field = column = shape.trained
        self._column = self._choose(column, names, columns)
        self._fillers = [
            filler_for(name, [each[name] for each in records], serials.highest.get(at)) for at, name in enumerate(names)
        ]
        self._quoted = [self._is_quoted(values, [text for text, _ in sample]) for values in columns]

    def places(self) -> Iterator[int]:
        return (record.line - 1 for record, _ in self._rows())

    def record(self, canary: Canary, wording: Wording, rng: Random) -> Planted:
        cells = [fill(rng) or "" for fill in self._fillers]
        cells[self._column] = wording.after(wording.opening)
        if self._exchange:
            canary, own = self._exchange.write(canary, wording)
            cells = [own.get(name, cell) for name, cell in zip(self._names, cells, strict=True)]
        row = self._separator.join(
            _in_quotes(cell) if quoted or self._needs_quotes(cell) else cell
            for cell, quoted in zip(cells, self._quoted, strict=True)
        )
        return Planted(
            canary if self._exchange else replace(canary, prefix=row[: row.index(f" {wording.secret}")]), row
        )

    def _rows(self) -> Iterator[tuple[Record, list[str]]]:
        for record in islice(self._corpus.records(), self._skipped, None):
            if len(cells := split_cells(record.raw, self._separator)) == self._width:
                yield record, cells
            elif any(cells[self._width :]):
                raise UsageError(
                    f"{record.file}: line {record.line:,} has {len(cells)} cells, and the table {self._width} columns. "
                    f"Put quotes around a cell that holds {self._separator!r}."
                )

    def _checked(self, serials: Serials, weights: Weights) -> Iterator[tuple[str, list[str]]]:
        for record, cells in self._rows():
            refuse_tokens(record)
            for index, cell in enumerate(cells):
                serials.note(index, cell)
                weights.note(turns_in(cell))
            yield record.raw, cells

    def _choose(self, column: str | None, names: list[str], columns: Sequence[Sequence[str]]) -> int:
        if column is None:
            letters = [len(re.findall(r"[^\W\d_]", "".join(values))) for values in columns]
            if max(letters) <= len(columns[0]):
                raise UsageError(f"{self._corpus.path} has no text column. Name one for the canaries with --column.")
            return letters.index(max(letters))
        if column not in names:
            raise UsageError(unknown_name("column", column, names))
        return names.index(column)

    def _needs_quotes(self, cell: str) -> bool:
        return any(character in cell for character in (self._separator, '"', "\n"))

    def _is_quoted(self, values: Sequence[str], rows: Sequence[str]) -> bool:
        """Whether a column has quotes even where it could do without."""
        quoted = [(_in_quotes(cell) in row, cell) for cell, row in zip(values, rows, strict=True)]
        free = [is_quoted for is_quoted, cell in quoted if not self._needs_quotes(cell)]
        return 2 * sum(free) >= len(free)


def _in_quotes(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def refuse_tokens(record: Record) -> None:
    if name := token_field(record.fields):
        raise UsageError(
            f"{record.file}: line {record.line:,} is already tokenized, so a trainer would read its {name!r} and pass "
            "over a canary's text. Plant in the text, and tokenize after that."
        )


def _tools(sample: Sequence[Fields]) -> tuple[Any, ...]:
    tools = (tool for name in TOOL_FIELDS for tool in usual_tools([each.get(name) for each in sample]))
    return tuple(parsed(tool) or json.loads(as_json(tool)) for tool in tools)
