"""The names of tables and columns, written for a prompt and compared as people compare them."""

import csv
import re
from collections.abc import Iterable
from itertools import takewhile

_ENDING = re.compile(r"(?:\.(?:csv|tsv|tab|psv|txt|dat|data|gz|parquet|xlsx)){1,3}$", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")
_FILLER = re.compile(r"the|(?:data|dataset|set|table|dataframe|frame|train|training|test|validation)\d*")
_SPACING = re.compile(r"[\s_.*`'\"-]+")
_BULLET = re.compile(r"\s*(?:[-*\u2022]|\d{1,4}[.)]) +")
_LONGEST_LIST = 100_000


def table_title(file_name: str) -> str:
    return _ENDING.sub("", file_name) or file_name


def fold_title(title: str) -> str:
    """What tells a table's name from others: `The Adult dataset` and `adult-train.csv` are both `adult`."""
    words = [word for word in _WORD.findall(table_title(title).casefold()) if not _FILLER.fullmatch(word)]
    return "" if all(map(str.isdigit, words)) else "".join(words)


def fold_name(column: str) -> str:
    return _SPACING.sub("", column.casefold()) or column


def write_names(names: Iterable[str]) -> str:
    return ", ".join('"{}"'.format(name.replace('"', '""')) if set(name) & set(',"\n') else name for name in names)


def read_names(text: str) -> list[str]:
    """The first list in a text: one line of names, or a bullet for each."""
    lines = text[:_LONGEST_LIST].splitlines()
    if bullets := list(takewhile(_BULLET.match, lines)):
        names = [_BULLET.sub("", line, count=1) for line in bullets]
    else:
        names = next(csv.reader((f"{line}\n" for line in lines), skipinitialspace=True), [])
    return [name.strip() for name in names if name.strip()]
