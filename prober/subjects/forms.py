"""The ways in which a text file writes a table's rows, and the cells of a row in each."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from prober.files.delimited import split_aligned, split_cells

Form = Literal["delimited", "aligned", "arff", "json"]

# Numbers stay as they are written.
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
_JSON_PAIR = re.compile(r'"([^"\n]*)"\s*:\s*("(?:[^"\\]|\\.)*+"?|[^,}\n]*)')
_ARFF_CELL = re.compile(r"""\s*+(?:'((?:[^'\\]|\\.)*+)'\s*+|"((?:[^"\\]|\\.)*+)"\s*+|([^,]*+)),""")
_ESCAPE = re.compile(r"\\(.)")
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r"}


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
