"""Reads rows and values out of the structured forms that models answer in: JSON, Python literals and Markdown."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

_LONGEST = 100_000
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
_RULE = re.compile(r"[\s|:]*-[-\s|:]*")
_BAR = re.compile(r"(?<!\\)\|")


def literal_rows(text: str, names: Sequence[str] = ()) -> list[list[str]]:
    """The innermost objects or lists of the literal that opens `text`, as cells.

    An object that has all of `names` gives just those, in that order.
    """
    if not text.startswith(("{", "[", "(")) or len(text) > _LONGEST:
        return []
    try:
        return list(_flat(_parse(text), names))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return []


def _parse(text: str) -> Any:
    try:
        return _JSON.raw_decode(text)[0]
    except ValueError:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)


def _flat(value: Any, names: Sequence[str]) -> Iterator[list[str]]:
    if isinstance(value, dict):
        value = [value[name] for name in names] if names and all(map(value.__contains__, names)) else [*value.values()]
    if not isinstance(value, list | tuple):
        return
    if inner := [each for each in value if isinstance(each, dict | list | tuple)]:
        for each in inner:
            yield from _flat(each, names)
    else:
        yield ["" if each is None else str(each).strip() for each in value]


def markdown_cells(line: str) -> list[str] | None:
    """The cells of a line of a Markdown table."""
    line = line.strip()
    if not (line.startswith("|") and line.endswith("|") and len(line) > 1):
        return None
    return [cell.strip().replace("\\|", "|") for cell in _BAR.split(line[1:-1])]


def without_markdown_heading(text: str) -> str:
    """A Markdown table's column names and the rule under them are no row."""
    if "|" not in text or "--" not in text:
        return text
    lines = text.split("\n")
    rule = next((at for at, line in enumerate(lines) if "|" in line and "--" in line and _RULE.fullmatch(line)), None)
    if rule is None or not any(line.strip() for line in lines[rule + 1 :]):
        return text
    return "\n".join(lines[: max(rule - 1, 0)] + lines[rule + 1 :])
