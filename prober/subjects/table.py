"""A table as text: the records as they are written, and their cells in each of the forms that a file may have."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from prober.files.delimited import split_aligned, split_cells
from prober.files.limits import Unreadable
from prober.results import SubjectKind

Form = Literal["delimited", "aligned", "arff", "json"]

# Numbers stay as they are written.
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
_JSON_PAIR = re.compile(r'"([^"\n]*)"\s*:\s*("(?:[^"\\]|\\.)*+"?|[^,}\n]*)')
_ARFF_CELL = re.compile(r"""\s*+(?:'((?:[^'\\]|\\.)*+)'\s*+|"((?:[^"\\]|\\.)*+)"\s*+|([^,]*+)),""")
_ESCAPE = re.compile(r"\\(.)")
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r"}


@dataclass(frozen=True)
class Table:
    """The records of one table, or of a large table's top and stretches from all over it."""

    kind: ClassVar[SubjectKind] = "table"
    name: str
    """The file's own name, such as "iris.csv"."""
    digest: str
    """Of the content as read: the same whatever the name, encoding, line ends or title lines."""
    separator: str
    columns: tuple[str, ...]
    """Unique and non-empty; column_1, column_2… when there is no header."""
    header_line: str | None
    lines: Sequence[str] = field(repr=False)
    """Each record as written, without its line end."""
    rows: Sequence[tuple[str, ...]] = field(repr=False)
    """The cells of each of `lines`, one for every column."""
    total_rows: int
    """The records in the file, kept or not."""
    breaks: tuple[int, ...] = ()
    """The indexes of the rows that, in the file, do not follow the row before them."""
    notes: tuple[str, ...] = ()
    """Sentences on how the file was read."""
    guessed_encoding: str | None = None
    """Set if the file is not Unicode and its encoding was not named, so that its letters beyond ASCII may be wrong."""
    form: Form = "delimited"
    line_end: str = "\n"
    """What follows each of `lines`. It is nothing in a JSON array that is written on one line."""
    memo: dict[Any, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
    """Where probes keep their analyses of this table."""

    def __hash__(self) -> int:
        return hash((self.name, self.digest))

    def split(self, line: str) -> list[str]:
        """The cells of a line that is written as this table's are."""
        return split_row(line, self.form, self.separator, self.columns)[: len(self.columns)]

    def text(self, rows: range, *, header: bool = False) -> str:
        """These rows as the file has them."""
        heading = [self.header_line] if header and self.header_line is not None else []
        return "".join(line + self.line_end for line in (*heading, *self.lines[rows.start : rows.stop]))

    @property
    def has_names(self) -> bool:
        """Whether the file names its columns."""
        return self.header_line is not None or self.form == "json"

    @classmethod
    def from_text(cls, text: str, name: str = "table.csv") -> "Table":
        """Read the text of a table."""
        from prober.subjects.reader import ReadOptions, parse_table  # here, because the reader builds Tables

        try:
            return parse_table(name, [text], ReadOptions())
        except Unreadable as problem:
            raise problem.about(name) from None


def split_row(text: str, form: Form, separator: str, names: Sequence[str]) -> list[str]:
    """The cells of one row. Any text is accepted."""
    if form == "aligned":
        return split_aligned(text)
    if form == "arff":
        cells = _ARFF_CELL.findall(f"{text},")
        return [(_ESCAPE.sub(_unescape, single or double) or bare).strip() for single, double, bare in cells]
    if form == "json" and (found := next(json_rows(text, names), None)):
        return found[1]
    return split_cells(text, separator)


def json_rows(text: str, names: Sequence[str]) -> Iterator[tuple[str, list[str], bool]]:
    """Each object that has some of the names: its text, its cells, and whether it is closed.

    A model's JSON may be broken or cut off, and its pairs are then read one by one.
    """
    start = text.find("{")
    while start >= 0:
        try:
            fields, end = _JSON.raw_decode(text, start)
            closed = True
        except (ValueError, RecursionError):
            ends = [at for at in (text.find("}", start) + 1, text.find("{", start + 1)) if at > 0]
            end, closed = min(ends, default=len(text)), bool(ends)
            fields = {name: value.strip('" ') for name, value in _JSON_PAIR.findall(text, start, end)}
        if fields.keys().isdisjoint(names):
            end = start + 1
        else:
            last = len(names) if closed else max(at for at, name in enumerate(names, 1) if name in fields)
            yield text[start : end + text.startswith(",", end)], json_cells(fields, names[:last]), closed
        start = text.find("{", end)


def json_cells(fields: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    values = (fields.get(name) for name in names)
    return [
        value.strip(" ") if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
        for value in values
    ]


def row_pattern(form: Form, separator: str, width: int) -> str:
    """A regex for a line that is a whole row."""
    if form == "json":
        return r"\s*\{.*\},?\s*"
    if form == "aligned":
        return rf'\s*(?:"[^"]*"|\S+)(?:\s+(?:"[^"]*"|\S+)){{{width - 1}}}\s*'
    quote = "'" if form == "arff" else '"'
    cell = f"(?:{quote}[^{quote}]*{quote}|[^{quote}{re.escape(separator)}])*"
    return f"(?=.){cell}(?:{re.escape(separator)}{cell}){{{width - 1}}}"


def _unescape(escape: re.Match[str]) -> str:
    return _ESCAPED.get(escape[1], escape[1])
