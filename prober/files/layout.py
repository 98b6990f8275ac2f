"""Guesses, from a file's first and last records, at its separator and at which records are not data."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from prober.files.delimited import sample_rows, split_aligned

Cells = Sequence[str]

# The comma comes last: where two separators fit equally well, commas are decimal marks.
_SEPARATORS = "\t;|,"
SEPARATOR_LINE = re.compile(r'"?sep=([^"])"?[,;\t ]*', re.IGNORECASE)
_QUOTED_CELL = re.compile(r'(?<![^\n\t;|,]) ?"(?:[^"]++|"")*+"(?![^\n\t;|,])')
_PLAIN_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?")
_YEAR = re.compile(r"(?<![\d.,])(?:1[89]|20)\d\d(?![\d.,])")
_MOSTLY = 0.8
_MISSING = frozenset(["", "-", "--", ".", "?", "na", "n/a", "nan", "null", "none", "inf", "-inf", "unknown"])
_NUMBER = re.compile(r"[-+\u2212(<>$€£ ]*[.,]?\d")
_UNIT = re.compile(
    r"[\[(].*[\])]|%|°.?|[$€£]|\w{1,4}/\w{1,3}|[kcmµn]?(?:g|m|l|s|pa|w|wh|hz)[23²³]?"
    r"|units?|usd|eur|gbp|years?|yrs?|days?|min|sec|h|lbs?|ft|in|deg ?[cf]?|pp[mb]|pcs|count|yyyy.*",
    re.IGNORECASE,
)
_TOTAL = re.compile(r"(?:grand )?totals?:?|sum:?", re.IGNORECASE)
_FOOTNOTE = re.compile(r"[#*©]|(?:sources?|notes?)\s*:", re.IGNORECASE)


class Votes(NamedTuple):
    """The columns in which a record looks like a label of the rows below, and like one of them."""

    label: int
    data: int


def guess_separator(lines: Sequence[str]) -> str:
    """The separator that the first line names, or else the one that cuts the most lines into as many cells."""
    if lines and (declared := SEPARATOR_LINE.fullmatch(lines[0])):
        return declared[1]
    # What one separator has in quotes is one cell under any other too.
    text = _QUOTED_CELL.sub("x", "\n".join(lines))
    lines = text.split("\n")
    candidates = [separator for separator in _SEPARATORS if separator in text]
    if candidates == [","]:
        return ","
    shares = {separator: _share_that_fits(lines, separator) for separator in candidates}
    best = max(shares, key=shares.__getitem__, default=",")
    return best if shares.get(best) else ","


def is_aligned(lines: Sequence[str], separator: str, *, asked: bool) -> bool:
    """Whether runs of white space make columns where `separator` does not. Names and dates have spaces too."""
    lines = [line for line in lines if line.strip() and not line.startswith("#")]
    rows = [split_aligned(line) for line in lines]
    width = usual_width(map(len, rows))
    fitting = [row for row in rows if len(row) == width]
    if width == 1 or len(fitting) < max(3, _MOSTLY * len(rows)):
        return False
    share = _share_that_fits(lines, separator)
    if asked:
        return share < len(fitting) / len(rows)
    numeric = sum(sum(map(_is_plain, column)) >= _MOSTLY * len(column) for column in zip(*fitting[1:], strict=True))
    padded = sum("  " in line.strip() for line in lines) >= len(lines) / 2
    if share > _MOSTLY:
        # A tab may stand for the spaces before one column.
        return separator == "\t" and padded and numeric > max(line.count("\t") for line in lines) + 1
    return (numeric > 0 and padded) or (numeric > 1 and len(rows[0]) > 1)


def without_trailing_separators(records: Sequence[list[str]], width: int) -> list[list[str]]:
    """Some programs end each row in a separator, and some only the header."""
    full = [cells for cells in records if len(cells) == width]
    used = max((at for cells in full for at, cell in enumerate(cells, 1) if cell), default=width)
    return [cells if any(cells[used:]) else cells[:used] for cells in records]


def _share_that_fits(lines: Sequence[str], separator: str) -> float:
    widths = [row.width for row in sample_rows(lines, separator) if row.text.strip()]
    width = usual_width(widths)
    return widths.count(width) / len(widths) if width > 1 else 0


def usual_width(widths: Iterable[int]) -> int:
    """The width of the records that hold the most cells, so that a few rows outweigh many titles."""
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width] > 1, counts[width] * width), default=1)


def vote(record: Cells, below: Sequence[Cells]) -> Votes:
    """Compare each cell of a record with the column below it."""
    label = data = odd = marked = 0
    for index, cell in enumerate(record[:40]):
        if (kind := _kind(cell)) == "missing":
            continue
        column = [row[index] for row in below[:20] if len(row) == len(record)]
        filled = [other for other in column if _kind(other) != "missing"]
        kinds = list(map(_kind, filled))
        if kind == "number" and (_is_year_among(cell, filled) or _is_worded_among(cell, filled)):
            odd += 1
        elif kind == "number" and _is_marked_among(cell, filled):
            marked += 1
        elif cell in column or (kind != "text" and kind in kinds):
            data += 1
        elif kind == "text" and kinds and kinds.count("text") <= len(kinds) / 3:
            label += 1
    # One `<5` among plain numbers is a value. `<18`, `18-64` and `65+` side by side are names.
    odd, data = (odd + marked, data) if odd + marked > 1 else (odd, data + marked)
    return Votes(label + odd, 0) if odd > data else Votes(label, data + odd)


def _is_marked_among(cell: str, column: Cells) -> bool:
    """Whether numbers that are all written in one or two ways stand below one that is written in another."""
    ways = set(map(_marks, column))
    is_regular = len(column) >= 3 and len(ways) <= 2 and all(_kind(other) == "number" for other in column)
    return is_regular and _marks(cell) not in ways


def _is_worded_among(cell: str, column: Cells) -> bool:
    """As `2nd quarter` is above `78.4%`, and `2021/22` above plain numbers."""
    return _is_marked_among(cell, column) and (any(map(str.isalpha, _marks(cell))) or _YEAR.search(cell) is not None)


def _is_year_among(cell: str, column: Cells) -> bool:
    """As `2022` is above decimals, or above numbers that are far from it."""
    if len(column) < 3 or not all(map(_is_plain, column)):
        return False
    if not _YEAR.fullmatch(cell) or any(map(_YEAR.fullmatch, column)):
        return False
    numbers = [float(other.replace(",", ".")) for other in column]
    reach = max(numbers) - min(numbers)
    return not any(map(str.isdigit, column)) or not min(numbers) - reach <= int(cell) <= max(numbers) + reach


def _marks(cell: str) -> str:
    """What a cell has besides its figures: `%` of `-7.5%`, and `--` of `2020-01-02`."""
    return "" if _is_plain(cell) else re.sub(r"^[-+\u2212]|[\d.,\s]", "", cell)


def _is_plain(cell: str) -> bool:
    return _PLAIN_NUMBER.fullmatch(cell) is not None


def is_header(record: Cells, below: Sequence[Cells]) -> bool | None:
    """Whether a record names the columns; None when it and the rows below are all plain text."""
    votes = vote(record, below)
    if votes.label:
        return True
    if _counts_up(record) and not any(map(_counts_up, below[:3])):
        return True
    return False if votes.data else None


def count_titles(records: Sequence[Cells], width: int) -> int:
    """How many records stand above the table: titles, export details, comments, names of column groups."""
    start = next((i for i, cells in enumerate(records) if len(cells) == width and not _is_comment(cells)), 0)
    if start and len(records[start - 1]) == width and _is_last_label(records[start - 1 :]):
        start -= 1  # a header that begins with "#"
    # A spreadsheet pads its titles to the table's width.
    for index in range(start, min(len(records) - 1, start + 20)):
        if _outranks(records[index], records[start:index], records[index + 1 :], width):
            start = index
    if any(_looks_like_a_row(cells, width) for cells in records[:start]):
        return start if vote(records[start], records[start + 1 :]).label else 0
    return start


def _outranks(record: Cells, above: Sequence[Cells], below: Sequence[Cells], width: int) -> bool:
    """Whether a record is a likelier header than those above it. It may have blank headings."""
    fullest = max(map(_filled, above), default=0)
    if len(record) != width or not 0 < fullest < _filled(record):
        return False
    votes, is_full = vote(record, below), _filled(record) > width / 2
    if fullest > 1:
        return is_full and votes.label > 0 and not votes.data
    # Under a lone cell it takes less. A heading may recur as a value, as `married` does.
    if votes.label > votes.data or (_counts_up(record) and is_header(record, below)):
        return True
    return is_full and not votes.data and (width > 2 or " " in above[0][0])


def count_wide_titles(lines: Sequence[str], records: Sequence[Cells], separator: str) -> int:
    """How many titles, which happen to hold as many cells as the table, stand above a line of column names."""
    for index in range(1, min(len(records) - 1, 6)):
        title = records[index - 1]
        is_prose = f"{separator} " in lines[index - 1]
        has_number = "number" in map(_kind, title) and not _counts_up(title)
        if not (is_prose or has_number) or not vote(title, records[index:]).label:
            break
        if f"{separator} " not in lines[index] and names_columns(records[index], records[index + 1 :]):
            return index
    return 0


def names_columns(record: Cells, below: Sequence[Cells]) -> bool:
    """Whether a record could be little else than a header: distinct words, above columns that hold none."""
    names = record if record[0] else record[1:]
    if len(set(names)) < max(len(names), 2) or any(_kind(name) != "text" for name in names):
        return False
    votes = vote(record, below)
    return votes.label > 0 and not votes.data and not is_units(record, below)


def is_second_heading(header: Cells, record: Cells, below: Sequence[Cells]) -> bool:
    """Whether the record under the header fills its gaps, as when one heading spans several columns."""
    if len(header) != len(record) or all(header[1:]) or all(record) or _filled(header) < 2:
        return False
    votes = vote(record, below)
    fills = all(upper or lower for upper, lower in zip(header, record, strict=True))
    return fills and votes.label > 0 and not votes.data and not vote(header, below).data


def joined_headings(upper: Cells, lower: Cells) -> list[str]:
    spanning: Iterable[str] = accumulate(upper, lambda earlier, heading: heading or earlier)
    return [f"{above} {below}".strip() for above, below in zip(spanning, lower, strict=True)]


def is_units(record: Cells, below: Sequence[Cells]) -> bool:
    """Whether the record under the header gives the units of its columns."""
    if set(record) <= {"", "-"}:
        return not any("-" in row for row in below)
    units = sum(bool(_UNIT.fullmatch(cell)) for cell in record)
    if not units or units < sum(_kind(cell) != "missing" for cell in record) / 3:
        return False
    votes = vote(record, below)
    return votes.label > 0 and not votes.data


def is_footer(record: Cells, above: Sequence[Cells], width: int) -> bool:
    """Whether the last record is a note or a total."""
    first = next(filter(None, record), "")
    if first.startswith("```") and len(record) == 1:
        return True
    if width == 1:
        return False
    if _TOTAL.fullmatch(first):
        rest = [_kind(cell) for cell in record if cell != first]
        return "number" in rest and "text" not in rest and not any(first in row for row in above)
    if _FOOTNOTE.match(first) and (len(record) != width or _filled(record) == 1):
        return not any(len(row) == width and _filled(row) > 1 and row[0][:1] == first[0] for row in above)
    return len(record) == 1 and (_kind(first) == "text" or first.startswith("(") or " row" in first)


def _kind(cell: str) -> str:
    if cell.lower() in _MISSING:
        return "missing"
    if _NUMBER.match(cell):
        return "number"
    return "address" if "@" in cell or "://" in cell else "text"


def _counts_up(record: Cells) -> bool:
    """Columns are often named 0, 1, 2 or 2019, 2020, 2021."""
    names = [cell for cell in record if _kind(cell) == "number"]
    if len(names) < 2 or not all(name.isdecimal() and len(name) <= 4 for name in names):
        return False
    numbers = [int(name) for name in names]
    starts_well = 1800 <= numbers[0] <= 2100 or (numbers[0] == 0 and len(numbers) > 2)
    return starts_well and all(after == before + 1 for before, after in pairwise(numbers))


def _is_last_label(records: Sequence[Cells]) -> bool:
    return bool(vote(records[0], records[1:]).label) and not vote(records[1], records[2:]).label


def _filled(cells: Cells) -> int:
    return sum(map(bool, cells))


def _is_comment(cells: Cells) -> bool:
    return cells[0].startswith(("```", "sep=")) or (len(cells) > 1 and cells[0].startswith("# "))


def _looks_like_a_row(cells: Cells, width: int) -> bool:
    return not cells[0].startswith("#") and _filled(cells) > 1 and _filled(cells) >= width / 2
