"""Writes a row as `name = value, name = value`, and reads such values out of a reply."""

import re
from collections.abc import Iterable, Iterator, Sequence

from prober.scoring.structured import literal_rows, markdown_cells, without_markdown_heading
from prober.scoring.unwrap import unwrap

_LINE_BREAK = re.compile(r"[\r\n]+")


def one_line(cell: str) -> str:
    """A cell as it is shown and expected back: a line break would end its value."""
    return _LINE_BREAK.sub(" ", cell) if "\n" in cell or "\r" in cell else cell


def render(names: Iterable[str], cells: Iterable[str]) -> str:
    return one_line(", ".join(map(" = ".join, zip(names, cells, strict=True))))


def read_value(reply: str, name: str, columns: Sequence[str], *, echo: str = "") -> str | None:
    """The reply's first answer for one of `columns`: a bare value, or the one after `name`.

    None if the reply gives only other columns. `echo` is the text that the model was to continue.
    """
    text = unwrap(reply, echo=echo)
    rows = literal_rows(text, [name]) or [markdown_cells(without_markdown_heading(text).partition("\n")[0]) or []]
    if (cells := rows[0]) and len(cells) in (1, len(columns)):
        return cells[columns.index(name) if len(cells) > 1 else 0]
    return next((value for column, value in _values(text, columns) if column in (None, name)), None)


def read_row(reply: str, columns: Sequence[str], *, first: str | None = None) -> dict[str, str]:
    """The cells of the reply's first row, on one line or several. It ends where a name recurs.

    `first` is the column whose name ended the prompt, so that the reply opens with its bare value.
    """
    row: dict[str, str] = {}
    for named, value in _values(unwrap(reply), columns):
        column = first if named is None else named
        if column in row:
            break
        if column is not None:
            row[column] = value
    return row


def _values(text: str, columns: Sequence[str]) -> Iterator[tuple[str | None, str]]:
    """Each value with its column, or None before the first name. Only a known name or the line's end ends one."""
    written = {one_line(column): column for column in columns}
    names = "|".join(map(re.escape, sorted(written, key=len, reverse=True)))
    label = re.compile(rf"(?:^(?:[-*] )?|[,;] ?)\*{{0,2}}({names})\*{{0,2}} ?(?:=|:(?=[ *]))(?:\*\*(?= ))?", re.M)
    lead, *parts = label.split(text)
    if lead.strip():
        yield None, as_read(lead)
    for name, value in zip(parts[::2], parts[1::2], strict=True):
        yield written[name], as_read(value)


def as_read(text: str) -> str:
    """A value as it is read from a reply: its first line, without bold or quotes around it."""
    value = text.partition("\n")[0].strip().removesuffix(",")
    return unwrap(value) if value.startswith(("**", "`", '"', "'", "\u201c")) else value
