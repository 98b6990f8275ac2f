"""What `prober inspect` found, and how it is printed. The types are its JSON, field for field."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import orjson
from rich.console import Group, RenderableType
from rich.text import Text

from prober.report.terminal import grid, plain
from prober.report.text import counted, how_written, p_value

_MOST_NAMES = 20


@dataclass(frozen=True, kw_only=True)
class Prospect:
    """What one probe could show on the table."""

    probe: str
    testable: bool
    reason: str | None
    """Why it can give no evidence."""
    queries: int
    detectable_recall: float | None
    column: str | None
    """The column that it would ask for, if it asks for one."""
    columns: tuple[str, ...] = ()
    """The columns that serve it, if only some do."""
    dropped: Mapping[str, str] = field(default_factory=dict)
    """Why each other one does not."""


@dataclass(frozen=True, kw_only=True)
class RowOrder:
    confidence: float
    rejected: bool
    p_value: float | None
    columns: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Inspection:
    format: int = 1
    table: str
    rows: int
    rows_examined: int
    """Fewer than `rows` in a large table. Duplicates are counted among these."""
    columns: tuple[str, ...]
    form: str
    separator: str
    header: bool
    notes: tuple[str, ...]
    duplicate_rows: int
    masked: Mapping[str, str]
    row_independence: RowOrder
    alpha: float
    power: float
    probes: tuple[Prospect, ...]

    def to_json(self) -> str:
        return orjson.dumps(self, option=orjson.OPT_INDENT_2).decode()


def inspection_summary(inspection: Inspection) -> RenderableType:
    return Group(*_reading(inspection), Text(), *_order(inspection), Text(), *_prospects(inspection))


def _reading(found: Inspection) -> Iterator[RenderableType]:
    size = f"{counted(found.rows, 'row')}, {counted(len(found.columns), 'column')}"
    written = how_written(found.form, found.separator, found.header)
    yield Text.assemble(plain(f"{found.table}: ", "bold"), plain(f"{size}, {written}"))
    more = len(found.columns) - _MOST_NAMES
    yield plain(f"Columns: {', '.join(found.columns[:_MOST_NAMES])}{f' and {more:,} more' if more > 0 else ''}")
    yield from (plain(note, "yellow") for note in found.notes)
    among = f" among the {found.rows_examined:,} examined" if found.rows_examined < found.rows else ""
    yield plain(f"Rows that repeat an earlier one{among}: {found.duplicate_rows:,}")


def _order(found: Inspection) -> Iterator[RenderableType]:
    order = found.row_independence
    if order.p_value is None:
        outcome = "not tested, as the rows are too few or all alike."
    else:
        test = f"at {order.confidence:.0%} confidence (p {p_value(order.p_value)})."
        telling = f"Earlier rows help to predict {', '.join(order.columns)}."
        outcome = f"rejected {test} {telling}" if order.rejected else f"not rejected {test}"
    yield plain(f"Row independence: {outcome}")
    yield plain(f"Masked columns, which count in no hit:{'' if found.masked else ' none'}")
    yield from (plain(f"  {name}: {reason}") for name, reason in list(found.masked.items())[:_MOST_NAMES])
    if len(found.masked) > _MOST_NAMES:
        yield plain(f"  and {len(found.masked) - _MOST_NAMES:,} more, in --json", "dim")


def _prospects(found: Inspection) -> Iterator[RenderableType]:
    table = grid("Probe", "Can give evidence", "Queries", "Detects recall of", numeric=("Queries", "Detects recall of"))
    for each in found.probes:
        recall = "" if each.detectable_recall is None else f"{each.detectable_recall:.0%}"
        testable = Text("yes", style="green") if each.testable else Text("no", style="yellow")
        table.add_row(each.probe, testable, f"{each.queries:,}", recall)
    yield from (table, Text())
    if any(each.testable for each in found.probes):
        yield plain(
            f"Recalling that share of the rows is caught {found.power:.0%} of the time at alpha {found.alpha:g}.",
            "dim",
        )
    for each in found.probes:
        if each.reason:
            yield plain(f"{each.probe}: {each.reason}")
        elif each.column:
            yield plain(f"{each.probe} would ask for {each.column}.")
        elif each.columns:
            yield plain(f"{each.probe} would use {', '.join(each.columns)}.")
        yield from (plain(f"  not {name}: {why}") for name, why in list(each.dropped.items())[:_MOST_NAMES])
