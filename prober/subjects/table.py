"""A table as text: the records as they are written, and their cells."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from prober.files.limits import Unreadable
from prober.results import SubjectKind
from prober.subjects.forms import Form, split_row


@dataclass(frozen=True)
class Table:
    """The records of one table, or of a large table's top and stretches from all over it."""

    kind: ClassVar[SubjectKind] = "table"
    name: str
    """The file's own name, such as "iris.csv"."""
    digest: str
    """Of the content as read: the same whatever the name, encoding, line ends or title lines."""
    separator: str
    columns: tuple[str, ...]
    """Unique and non-empty; column_1, column_2… when there is no header."""
    header_line: str | None
    lines: Sequence[str] = field(repr=False)
    """Each record as written, without its line end."""
    rows: Sequence[tuple[str, ...]] = field(repr=False)
    """The cells of each of `lines`, one for every column."""
    total_rows: int
    """The records in the file, kept or not."""
    breaks: tuple[int, ...] = ()
    """The indexes of the rows that, in the file, do not follow the row before them."""
    notes: tuple[str, ...] = ()
    """Sentences on how the file was read."""
    guessed_encoding: str | None = None
    """Set if the file is not Unicode and its encoding was not named, so that its letters beyond ASCII may be wrong."""
    form: Form = "delimited"
    line_end: str = "\n"
    """What follows each of `lines`. It is nothing in a JSON array that is written on one line."""
    memo: dict[Any, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
    """Where probes keep their analyses of this table."""

    def __hash__(self) -> int:
        return hash((self.name, self.digest))

    def split(self, line: str) -> list[str]:
        """The cells of a line that is written as this table's are."""
        return split_row(line, self.form, self.separator, self.columns)[: len(self.columns)]

    def text(self, rows: range, *, header: bool = False) -> str:
        """These rows as the file has them."""
        heading = [self.header_line] if header and self.header_line is not None else []
        return "".join(line + self.line_end for line in (*heading, *self.lines[rows.start : rows.stop]))

    @property
    def has_names(self) -> bool:
        """Whether the file names its columns."""
        return self.header_line is not None or self.form == "json"

    @classmethod
    def from_text(cls, text: str, name: str = "table.csv") -> "Table":
        """Read the text of a table."""
        from prober.subjects.options import ReadOptions
        from prober.subjects.reader import parse_table  # here, because the reader builds Tables

        try:
            return parse_table(name, [text], ReadOptions())
        except Unreadable as problem:
            raise problem.about(name) from None
