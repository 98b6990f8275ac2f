"""Canaries as rows of a CSV table, in its own separator and quoting."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from random import Random

from prober.defences.planting.fillers import Serials, filler_for
from prober.defences.planting.kinds import Wording
from prober.defences.planting.records import Exchange, choose_shape
from prober.defences.planting.shapes import Planted, sample_of
from prober.errors import UsageError, unknown_name
from prober.files.delimited import Row, join_rows, split_cells
from prober.files.formats import DataFile
from prober.files.layout import count_titles, guess_separator, is_footer, is_header, is_units, usual_width
from prober.files.limits import Unreadable
from prober.files.shapes import shape_of
from prober.subjects.canaries import Canary

_HEAD_RECORDS = 200


def looks_like_a_table(head: str) -> bool:
    """Whether a file's first lines all have the same cells. Prose has a space after its commas."""
    lines = head.splitlines()[:_HEAD_RECORDS]
    separator = guess_separator(lines)
    records: list[Row] = []
    with suppress(Unreadable):  # the head may end inside a quoted cell
        records.extend(record for record in join_rows(lines, separator) if record[1].strip())
    widths = {width for _, _, width in records[:-1]}
    return len(records) > 2 and len(widths) == 1 and widths != {1} and f"{separator} " not in records[0][1]


class Table:
    """One record a row. The canary goes in one column, and the other cells are made up."""

    def __init__(self, corpus: DataFile, column: str | None, prompt: str | None, rng: Random) -> None:
        self._corpus = corpus
        self._separator = guess_separator(list(islice(corpus.lines(), _HEAD_RECORDS)))
        head = list(islice(self._records(), _HEAD_RECORDS))
        self._width = usual_width(head)
        cells = [split_cells(text, self._separator) for _, text, _ in head]
        self._skipped = count_titles(cells, self._width)
        names = [str(number) for number in range(1, self._width + 1)]
        first, *below = cells[self._skipped :]
        if column in first or is_header(first, below) is not False:
            names = first
            self._skipped += 2 if below and is_units(below[0], below[1:]) else 1

        serials = Serials()
        sample, self.place_count = sample_of(self._checked(serials), rng)
        if not sample:
            raise UsageError(f"{corpus.path} has no rows. Name the table that the model will be trained on.")
        sample = [(text, row) for text, row in sample if not is_footer(row, [], self._width)] or sample
        texts = [text for text, _ in sample]
        columns = list(zip(*(row for _, row in sample), strict=True))
        # A table whose columns are a prompt and its answer is read by those, and not as rows of text.
        records = [dict(zip(names, row, strict=True)) for _, row in sample]
        shape = choose_shape(records[0], str(corpus.path), column, prompt) if prompt else shape_of(records[0])
        self._exchange = (
            Exchange(shape, records) if shape and shape.prompt and column in (None, shape.trained) else None
        )
        self._names = names
        self._column = self._choose(shape.trained if shape and self._exchange else column, names, columns)
        self.field = names[self._column] if self._exchange else None
        self._fillers = [filler_for(values, serials.highest.get(index)) for index, values in enumerate(columns)]
        self._quoted = [self._is_quoted(values, texts) for values in columns]

    def places(self) -> Iterator[int]:
        return (number - 1 for number, _, _ in self._rows())

    def record(self, canary: Canary, wording: Wording, rng: Random) -> Planted:
        cells = [fill(rng) for fill in self._fillers]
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

    def _records(self) -> Iterator[Row]:
        try:
            yield from (record for record in join_rows(self._corpus.lines(), self._separator) if record[1].strip())
        except Unreadable as error:
            raise UsageError(f"{self._corpus.path}: {error}") from None

    def _rows(self) -> Iterator[Row]:
        for number, text, width in islice(self._records(), self._skipped, None):
            if width == self._width:
                yield Row(number, text, width)
            elif any(split_cells(text, self._separator)[self._width :]):
                raise UsageError(
                    f"{self._corpus.path}: line {number:,} has {width} cells, and the table {self._width} columns. "
                    f"Put quotes around a cell that holds {self._separator!r}."
                )

    def _checked(self, serials: Serials) -> Iterator[tuple[str, list[str]]]:
        for _, text, _ in self._rows():
            cells = split_cells(text, self._separator)
            for index, cell in enumerate(cells):
                serials.note(index, cell)
            yield text, cells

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
