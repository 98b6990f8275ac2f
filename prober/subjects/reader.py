"""Text into a Table, in one pass. The top of a delimited table is guessed at; JSON and ARFF name their columns."""

import heapq
import random
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import chain, islice
from typing import Annotated, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, field_validator

from prober.files import layout
from prober.files.delimited import Row, join_rows, split_cells
from prober.files.json_records import JsonRecord, Layout
from prober.files.limits import MAX_COLUMNS, MAX_ROW_CHARACTERS, Unreadable, excerpt
from prober.files.text import split_lines
from prober.settings import Client, Flag, Topic
from prober.subjects.table import Form, Table, split_row

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


_HEAD_LINES = 100
_HEAD_CHARACTERS = 2_000_000
_TAIL_RECORDS = 12


_HEAD_RECORDS = 100
_ATTRIBUTE = re.compile(r"""\s*@attribute\s+(?:'((?:[^'\\]|\\.)*)'|"([^"]*)"|([^\s{]+))""", re.IGNORECASE)


KEPT_ROWS = 21_000  # California housing, a table often audited, has 20,640
KEPT_BYTES = 128 * 10**6
_MOST_BYTES = 4 * 10**9
"""Of a table that is wanted whole."""
_TOP_STRETCHES = 2
_BYTES_PER_CELL = 60


class ReadOptions(BaseModel):
    """How to read a table. What is left as None is worked out from the file."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    header: Annotated[bool | None, Flag(Topic.READING), Client()] = None
    """Whether tables start with column names."""
    separator: Annotated[str | None, Flag(Topic.READING, "CHAR"), Client()] = None
    """The tables' separator, if it is guessed wrongly."""
    encoding: Annotated[str | None, Flag(Topic.READING, "NAME"), Client(pattern=r"^[A-Za-z0-9_-]{1,30}$")] = None
    """The files' encoding, if it is guessed wrongly."""
    skip_rows: Annotated[int | None, Field(ge=0, le=1_000_000), Flag(Topic.READING, "N"), Client(le=10_000)] = None
    """Lines above each table.

    When given, no line is taken for a title, units or a total."""
    sheet: Annotated[str | None, Flag(Topic.READING, "NAME"), Client()] = None
    """The sheet to read from a workbook, or the list from a JSON file."""

    @field_validator("separator")
    @classmethod
    def _one_character(cls, separator: str | None) -> str | None:
        if separator is None:
            return None
        separator = _SEPARATOR_NAMES.get(separator, separator)
        if len(separator) != 1 or separator in '"\r\n':
            raise ValueError("give one character other than a quote or a line end, or 'tab' or 'space'")
        return separator

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        if encoding is not None:
            try:
                "a".encode(encoding)
            except (LookupError, ValueError):
                raise ValueError(f"unknown encoding {encoding!r}; try utf-8, cp1252 or utf-16") from None
        return encoding


@dataclass(frozen=True, kw_only=True)
class Written:
    """A table whose top has been read, and whose rows are still to come."""

    form: Form
    separator: str = ","
    columns: tuple[str, ...]
    header_line: str | None
    lines: Iterable[str]
    line_end: str = "\n"


class _Split(NamedTuple):
    form: Form
    separator: str

    def __call__(self, text: str) -> list[str]:
        return split_row(text, self.form, self.separator, ())


class _Kept(NamedTuple):
    lines: list[str]
    breaks: tuple[int, ...]
    total_rows: int
    digest: str
    """Of every line, kept or not."""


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

    columns = _column_names(names)
    written = Written(form=split.form, separator=split.separator, columns=columns, header_line=header, lines=lines())
    return read_rows(name, written, notes, whole=whole)


def read_rows(name: str, written: Written, notes: list[str], *, whole: bool = False) -> Table:
    """Of a large table only a part is kept, unless it is wanted `whole`."""
    form, separator, columns, header = written.form, written.separator, written.columns, written.header_line
    kept = _keep_stretches(written.lines, len(columns), whole=whole)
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


def json_table(records: Iterator[JsonRecord], layout: Layout, notes: list[str]) -> Written:
    """The columns are the fields of the first records. In an array, a row has its indentation and its comma."""
    head = list(islice(records, _HEAD_RECORDS))
    names = tuple(dict.fromkeys(name for record in head for name in record.fields))
    if not names or len(names) > MAX_COLUMNS:
        raise Unreadable(f"its records have {len(names):,} fields. Export the table again, with 1 to {MAX_COLUMNS:,}.")

    def lines() -> Iterator[str]:
        later: set[str] = set()
        for record in chain(head, records):
            if record.fields.keys().isdisjoint(names) or not record.raw.lstrip().startswith("{"):
                raise Unreadable(
                    f"the record at line {record.line:,} has none of the table's fields. Mend or remove it."
                )
            later.update(islice(record.fields.keys() - known, 0 if len(later) > 3 else 3))
            yield record.raw if layout == "jsonl" else f"{record.indent}{record.raw},"
        if later:
            notes.append(f"Fields that the first records lack count in no hit, such as {excerpt(min(later))}.")

    known, on_one_line = set(names), len(head) > 1 and layout == "json" and not head[1].on_new_line
    header = None if layout == "jsonl" else "["
    return Written(form="json", columns=names, header_line=header, lines=lines(), line_end="" if on_one_line else "\n")


def arff_table(chunks: Iterable[str]) -> Written:
    """Its header runs from @relation to @data."""
    numbered = enumerate(split_lines(chunks), 1)
    header, names, size = list[str](), [], 0
    for _, line in numbered:
        keyword = line.lstrip("\ufeff \t").lower()
        if header or keyword.startswith("@relation"):
            header.append(line.lstrip("\ufeff"))
        if attribute := _ATTRIBUTE.match(line):
            names.append("".join(filter(None, attribute.groups())))
        if keyword.startswith("@data") or (size := size + len(line)) > MAX_ROW_CHARACTERS:
            break
    if not names or not header or not header[-1].strip().lower().startswith("@data"):
        raise Unreadable("its ARFF header has no @attribute, or does not end in @data. Export the table again.")
    lines = _arff_rows(numbered, len(names))
    return Written(form="arff", columns=_column_names(names), header_line="\n".join(header), lines=lines)


def _column_names(written: Sequence[str]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    taken = set(written)
    for position, cell in enumerate(written, 1):
        name = cell.strip() or f"column_{position}"
        while name in names or (name != cell and name in taken):
            name = f"{name}_{position}"
        names[name] = None
    return tuple(names)


def _keep_stretches(lines: Iterable[str], width: int, *, whole: bool = False) -> _Kept:
    """A table's top, and stretches from all over it. Each draws a lot, and the lowest lots go when room runs out."""
    row_bytes = _BYTES_PER_CELL * width
    length = 250 if 250 * row_bytes < KEPT_BYTES / 16 else 25
    lots = random.Random(0)
    digest = sha256()
    held: list[tuple[float, int, int, list[str]]] = []
    held_rows = held_bytes = total = 0
    last_dropped = -1.0
    remaining = iter(lines)
    while True:
        start, size, stretch = total, 0, []
        for line in islice(remaining, length):
            digest.update(line.encode("utf-8", "surrogatepass") + b"\n")
            total += 1
            if size < KEPT_BYTES / 4:
                stretch.append(line)
                size += 2 * len(line) + row_bytes
        if not stretch:
            break
        lot = 1.0 if start < _TOP_STRETCHES * length else lots.random()
        if lot > last_dropped:
            heapq.heappush(held, (lot, start, size, stretch))
            held_rows += len(stretch)
            held_bytes += size
        while held_bytes > _MOST_BYTES if whole else held_rows > KEPT_ROWS or held_bytes > KEPT_BYTES:
            last_dropped, _, size, stretch = heapq.heappop(held)
            held_rows -= len(stretch)
            held_bytes -= size

    kept: list[str] = []
    breaks = []
    end = 0
    for _, start, _, stretch in sorted(held, key=lambda entry: entry[1]):
        if start != end:
            breaks.append(len(kept))
        kept += stretch
        end = start + len(stretch)
    return _Kept(kept, tuple(breaks), total, digest.hexdigest())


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
        if record.text.strip(filler) or ('"' in record.text and any(split_cells(record.text, separator))):
            yield record
        else:
            blanks["rows" if record.width > 1 else "lines"] += 1
    if blanks:
        notes.append(f"Skipped {_count(blanks.total(), 'line')} with no values.")


def _take_head(records: Iterator[Row]) -> list[Row]:
    head, size = [], 0
    for record in records:
        if record.width > MAX_COLUMNS:
            raise Unreadable(f"line {record.line:,} is over the limit of {MAX_COLUMNS:,} columns. Keep fewer.")
        head.append(record)
        size += len(record.text)
        if len(head) == _HEAD_LINES or size > _HEAD_CHARACTERS:
            break
    return head


def _read_top(
    head: Sequence[Row], split: _Split, options: ReadOptions, notes: list[str]
) -> tuple[str | None, list[str], int]:
    """The header's text, the names in it, and the index of the first row of data. With no header, names are empty."""
    guessing = options.skip_rows is None
    usual = layout.usual_width(row.width for row in head)
    cells = layout.without_trailing_separators([split(row.text) for row in head], usual)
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
        notes.append(f"Took lines {number} and {head[start].line} together for the header. --skip-rows overrides this.")
        text, names = f"{text}\n{head[start].text}", layout.joined_headings(names, cells[start])
        start += 1
    if guessing and start < len(head) and layout.is_units(cells[start], cells[start + 1 :]):
        notes.append(_skipped(head[start], "units"))
        start += 1
    elif guessing and start < len(head) and layout.names_columns(cells[start], cells[start + 1 :]):
        below = head[start].line
        notes.append(f"Took line {number} for the header. If line {below} is the header, pass --skip-rows {below - 1}.")
    return text, names, start


def _count_titles(head: Sequence[Row], cells: Sequence[list[str]], separator: str, notes: list[str]) -> int:
    start = layout.count_titles(cells, layout.usual_width(map(len, cells)))
    if start and layout.is_second_heading(cells[start - 1], cells[start], cells[start + 1 :]):
        start -= 1
    start += layout.count_wide_titles([text for _, text, _ in head[start:]], cells[start:], separator)
    if start:
        shown = ", ".join(excerpt(text) for _, text, _ in head[: min(start, 3)]) + ("…" if start > 3 else "")
        notes.append(f"Skipped what stands above line {head[start].line}: {shown}. --skip-rows overrides this.")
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
        f"Skipped line {record.line:,} as {what}: {excerpt(record.text)}. "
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


def _arff_rows(numbered: Iterable[tuple[int, str]], width: int) -> Iterator[str]:
    for number, line in numbered:
        if (start := line.lstrip()[:1]) == "{":
            raise Unreadable(f"line {number:,} is sparse ARFF, which has no rows of cells. Save it as dense ARFF.")
        if start not in ("", "%", "\x1a"):
            cells = split_row(line, "arff", ",", ())
            # A row may end in its weight, as in {3}.
            if width not in (len(cells), len(cells) - cells[-1].startswith("{")):
                raise Unreadable(
                    f"line {number:,} ({excerpt(line)}) has {len(cells)} cells, and the header {width} attributes. "
                    "Mend that line."
                )
            yield line
