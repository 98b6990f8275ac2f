"""Keeping users' and models' text inert wherever it is shown."""

import re
from collections.abc import Sequence

# Control characters drive terminals; the marks of direction and the line separators reorder what is read.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FIELD = re.compile("[^;\t\r\n]+")
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def printable(text: str) -> str:
    """`text` on one line, with anything that a terminal would obey written as an escape."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def spreadsheet_text(cell: str) -> str:
    """`cell` with control characters as escapes, and an apostrophe wherever a spreadsheet would start a formula.

    One that splits at semicolons or tabs starts a cell after each of those, and after a line break.
    """

    def guarded(field: re.Match[str]) -> str:
        bare = field[0].strip().strip('"')
        return f"'{field[0]}" if bare.lstrip().startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(bare) else field[0]

    text = _FIELD.sub(guarded, _CONTROLS.sub(lambda match: printable(match[0]), cell))
    return f"'{text}" if text.startswith(("\t", "\r")) else text


def clipped(text: str, length: int) -> str:
    """Long text keeps its two ends."""
    half = length // 2
    return text if len(text) <= length else f"{text[:half]} [… {len(text) - 2 * half:,} characters …] {text[-half:]}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def how_written(form: str, separator: str, has_names: bool) -> str:
    split = "aligned by spaces" if form == "aligned" else f"separator {separator!r}"
    return {"json": "JSON records", "arff": "ARFF"}.get(form, f"{split}, {'with a' if has_names else 'no'} header")


def dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 1 or not usd else f"${usd:.4f}" if usd >= 1e-4 else "under $0.0001"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {rest} s" if minutes else f"{rest} s"


def p_value(p: float | None) -> str:
    return "" if p is None else "<1e-300" if p < 1e-300 else f"{p:.2g}"


def rate(share: float | None, interval: Sequence[float] | None = None) -> str:
    if share is None:
        return ""
    return f"{share:.0%} ({interval[0]:.0%} to {interval[1]:.0%})" if interval else f"{share:.0%}"


def copies_label(copies: int | None) -> str:
    return "unknown" if copies is None else f"{copies:,}" if copies else "0 (control)"
