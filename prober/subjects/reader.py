"""Text into a Table, in one pass."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import chain, islice
from typing import NamedTuple

from prober.files import layout
from prober.files.delimited import Row, join_rows, split_cells
from prober.files.limits import MAX_COLUMNS, Unreadable, excerpt
from prober.files.text import split_lines
from prober.subjects.forms import Form, split_row
from prober.subjects.options import ReadOptions
from prober.subjects.stretches import keep_stretches
from prober.subjects.table import Table

_HEAD_LINES = 100
_HEAD_CHARACTERS = 2_000_000
_TAIL_RECORDS = 12


@dataclass(frozen=True, kw_only=True)
class Written:
    """A table whose top has been read, and whose rows are still to come."""

    form: Form
    separator: str = ","
    columns: tuple[str, ...]
    header_line: str | None
    lines: Iterable[str]
    line_end: str = "\n"


def parse_table(
    name: str, chunks: Iterable[str], options: ReadOptions, notes: list[str] | None = None, *, whole: bool = False
) -> Table:
    """Read a delimited or aligned table, adding to `notes` whatever was guessed or left out."""
    notes = [] if notes is None else notes
    split, records = _open_records(split_lines(chunks), options, notes)
    blanks = Counter[str]()
    records = _not_blank(records, split.separator, blanks, notes)
    head = _take_head(records)
    if not head:
        fix = "Lower --skip-rows." if options.skip_rows else "Export the table again, or leave it out."
        raise Unreadable(f"it is empty. {fix}")
    header, names, start = _read_top(head, split, options, notes)
    records = chain(head[start:], records)
    if options.skip_rows is None:
        records = _without_footer(records, split, len(names), notes)

    def lines() -> Iterator[str]:
        count = 0
        for count, line in enumerate(_of_width(records, len(names), split, notes), 1):  # noqa: B007
            yield line
        if not count and blanks["rows"]:
            raise Unreadable("its rows have no values, only separators. Export the table again, or leave it out.")

    columns = column_names(names)
    written = Written(form=split.form, separator=split.separator, columns=columns, header_line=header, lines=lines())
    return read_rows(name, written, notes, whole=whole)


def read_rows(name: str, written: Written, notes: list[str], *, whole: bool = False) -> Table:
    """Of a large table only a part is kept, unless it is wanted `whole`."""
    form, separator, columns, header = written.form, written.separator, written.columns, written.header_line
    kept = keep_stretches(written.lines, len(columns), whole=whole)
    if not kept.lines:
        fix = "If its one line is data, pass --no-header." if form == "delimited" else "Export the table again."
        raise Unreadable(f"it has a header and no rows. {fix}")
    if len(kept.lines) < kept.total_rows:
        notes.append(f"Kept {len(kept.lines):,} of {kept.total_rows:,} rows: the top, and stretches at random.")
    return Table(
        name=name,
        digest=sha256(ascii((separator, header, kept.digest)).encode()).hexdigest(),
        separator=separator,
        columns=columns,
        header_line=header,
        lines=kept.lines,
        rows=[tuple(split_row(line, form, separator, columns)[: len(columns)]) for line in kept.lines],
        total_rows=kept.total_rows,
        breaks=kept.breaks,
        notes=tuple(notes),
        form=form,
        line_end=written.line_end,
    )


class _Split(NamedTuple):
    form: Form
    separator: str

    def __call__(self, text: str) -> list[str]:
        return split_row(text, self.form, self.separator, ())


def _open_records(lines: Iterator[str], options: ReadOptions, notes: list[str]) -> tuple[_Split, Iterator[Row]]:
    skipped = options.skip_rows or 0
    lines = islice(lines, skipped, None)
    head, size = [], 0
    for line in lines:
        head.append(line.lstrip("\ufeff") if size == 0 else line)
        size += len(line)
        if len(head) == _HEAD_LINES or size > _HEAD_CHARACTERS:
            break
    separator = options.separator
    if head and (declared := layout.SEPARATOR_LINE.fullmatch(head[0])):
        notes.append(f"Skipped line {skipped + 1}, which names the separator.")
        separator = separator or declared[1]
        head, skipped = head[1:], skipped + 1
    guessed = separator or layout.guess_separator(head)
    if separator in (None, " ") and layout.is_aligned(head, guessed, asked=separator is not None):
        if separator is None:
            notes.append("Split its lines at runs of spaces. If that is wrong, pass --separator.")
        split = _Split("aligned", " ")
        return split, (
            Row(number, line, len(split(line))) for number, line in enumerate(chain(head, lines), skipped + 1)
        )
    return _Split("delimited", guessed), join_rows(chain(head, lines), guessed, skipped + 1)


def _not_blank(records: Iterable[Row], separator: str, blanks: Counter[str], notes: list[str]) -> Iterator[Row]:
    filler = f' \t\xa0\x1a"{separator}'
    for record in records:
        text = record[1]
        if text.strip(filler) or ('"' in text and any(split_cells(text, separator))):
            yield record
        else:
            blanks["rows" if record[2] > 1 else "lines"] += 1
    if blanks:
        notes.append(f"Skipped {_count(blanks.total(), 'line')} with no values.")


def _take_head(records: Iterator[Row]) -> list[Row]:
    head, size = [], 0
    for record in records:
        if record[2] > MAX_COLUMNS:
            raise Unreadable(f"line {record[0]:,} is over the limit of {MAX_COLUMNS:,} columns. Keep fewer.")
        head.append(record)
        size += len(record[1])
        if len(head) == _HEAD_LINES or size > _HEAD_CHARACTERS:
            break
    return head


def _read_top(
    head: Sequence[Row], split: _Split, options: ReadOptions, notes: list[str]
) -> tuple[str | None, list[str], int]:
    """The header's text, the names in it, and the index of the first row of data. With no header, names are empty."""
    guessing = options.skip_rows is None
    cells = layout.without_trailing_separators([split(text) for _, text, _ in head], layout.usual_width(head))
    start = _count_titles(head, cells, split.separator, notes) if guessing else 0
    (number, text, width), names = head[start], cells[start]
    has_header = options.header
    if has_header is None:
        has_header = layout.is_header(cells[start], cells[start + 1 :])
        if has_header is None:
            notes.append(f"Took line {number} for the header. If it is data, pass --no-header.")
        elif not has_header:
            notes.append(f"Found no header: line {number} looks like data. If it is one, pass --header.")
    if has_header is False:
        return None, [""] * width, start
    start += 1
    if guessing and start < len(head) and layout.is_second_heading(names, cells[start], cells[start + 1 :]):
        notes.append(f"Took lines {number} and {head[start][0]} together for the header. --skip-rows overrides this.")
        text, names = f"{text}\n{head[start][1]}", layout.joined_headings(names, cells[start])
        start += 1
    if guessing and start < len(head) and layout.is_units(cells[start], cells[start + 1 :]):
        notes.append(_skipped(head[start], "units"))
        start += 1
    elif guessing and start < len(head) and layout.names_columns(cells[start], cells[start + 1 :]):
        below = head[start][0]
        notes.append(f"Took line {number} for the header. If line {below} is the header, pass --skip-rows {below - 1}.")
    return text, names, start


def _count_titles(head: Sequence[Row], cells: Sequence[list[str]], separator: str, notes: list[str]) -> int:
    start = layout.count_titles(cells, layout.usual_width([Row(0, "", len(each)) for each in cells]))
    if start and layout.is_second_heading(cells[start - 1], cells[start], cells[start + 1 :]):
        start -= 1
    start += layout.count_wide_titles([text for _, text, _ in head[start:]], cells[start:], separator)
    if start:
        shown = ", ".join(excerpt(text) for _, text, _ in head[: min(start, 3)]) + ("…" if start > 3 else "")
        notes.append(f"Skipped what stands above line {head[start][0]}: {shown}. --skip-rows overrides this.")
    return start


def _without_footer(records: Iterator[Row], split: _Split, width: int, notes: list[str]) -> Iterator[Row]:
    tail = deque(islice(records, _TAIL_RECORDS))
    for record in records:
        tail.append(record)
        yield tail.popleft()
    cells = [split(text) for _, text, _ in tail]
    while len(tail) > 1 and layout.is_footer(cells.pop(), cells, width):
        notes.append(_skipped(tail.pop(), "a note or a total"))
    yield from tail


def _skipped(record: Row, what: str) -> str:
    return (
        f"Skipped line {record[0]:,} as {what}: {excerpt(record[1])}. "
        "With --skip-rows, every line below those skipped is read."
    )


def _of_width(records: Iterable[Row], width: int, split: _Split, notes: list[str]) -> Iterator[str]:
    comments = 0
    for number, text, cells in records:
        if cells == width or (cells > width and not any(split(text)[width:])):
            yield text
        elif (cells == 1 or split.form == "aligned") and text.startswith("#"):
            comments += 1
        else:
            raise Unreadable(
                f"line {number:,} ({excerpt(text)}) has {_count(cells, 'cell')} where the table has {width}, "
                f"split at {split.separator!r}. Mend that line, or pass --separator or --skip-rows."
            )
    if comments:
        notes.append(f"Skipped {_count(comments, 'comment')} starting with '#'.")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def column_names(written: Sequence[str]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    taken = set(written)
    for position, cell in enumerate(written, 1):
        name = cell.strip() or f"column_{position}"
        while name in names or (name != cell and name in taken):
            name = f"{name}_{position}"
        names[name] = None
    return tuple(names)
