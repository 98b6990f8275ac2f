"""Cells compared as people compare them: numbers as numbers, the rest as text."""

import re
import zlib
from decimal import Decimal

NO_ANSWER = 0
"""The fingerprint of nothing. It is never a hit."""
CELL_END = "\x1f"

NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
PLAIN_NUMBER = re.compile(r"-?(?:[1-9][0-9]*(?:\.[0-9]*[1-9])?|0\.[0-9]*[1-9])|0")


def canonical(cell: str) -> str:
    """One spelling for equal cells: `00885` is `885`, `.280` is `0.28`. No digit is ever rounded away."""
    if PLAIN_NUMBER.fullmatch(cell):
        return cell
    cell = cell.strip()
    if not NUMBER.fullmatch(cell):
        return cell
    plain = f"{Decimal(cell):f}"
    if "." in plain:
        plain = plain.rstrip("0").rstrip(".")
    return "0" if plain == "-0" else plain


def fingerprint(text: str) -> int:
    """A small, stable stand-in for cells joined by `CELL_END`, so that stored keys need not hold the rows."""
    if not text.strip(CELL_END):
        return NO_ANSWER
    return zlib.crc32(text.encode(errors="replace")) + 1
