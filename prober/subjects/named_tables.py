"""Tables whose format names its columns, so that nothing about them is guessed: JSON records and ARFF."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from prober.files.json_records import JsonRecord, Layout
from prober.files.limits import MAX_COLUMNS, MAX_ROW_CHARACTERS, Unreadable, excerpt
from prober.files.text import split_lines
from prober.subjects.forms import split_row
from prober.subjects.reader import Written, column_names

_HEAD_RECORDS = 100
_ATTRIBUTE = re.compile(r"""\s*@attribute\s+(?:'((?:[^'\\]|\\.)*)'|"([^"]*)"|([^\s{]+))""", re.IGNORECASE)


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
    return Written(form="arff", columns=column_names(names), header_line="\n".join(header), lines=lines)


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
