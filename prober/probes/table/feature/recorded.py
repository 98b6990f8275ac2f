"""Makes sense of feature-completion queries that another tool asked."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache

from prober.errors import UsageError, unknown_name
from prober.probes.base import PlanContext
from prober.probes.table.feature.key import FeatureKey, make_key
from prober.probes.table.feature.target import study
from prober.probes.table.named_cells import as_read, one_line, read_row
from prober.scoring.cells import NUMBER
from prober.subjects.table import Table

_READ_AS_MISSING = frozenset({"nan", "-nan", "na", "n/a", "#n/a", "#na", "<na>", "null", "none"})


def key_for_rows(table: Table, context: PlanContext, target: str, rows: Sequence[int]) -> FeatureKey:
    """The key for queries about these rows, in this order. Their examples are unknown, so p is only indicative."""
    if target not in table.columns:
        raise UsageError(unknown_name("column", target, list(table.columns)))
    return make_key(table, study(table, context, table.columns.index(target)), rows, (), chat=context.mode == "chat")


def locate(table: Table, prefixes: Sequence[str], suffixes: Sequence[str]) -> tuple[str, list[int]]:
    """The target column and the rows asked for, from each query's named cells and its `name = value` answer."""
    target = next(iter(read_row(suffixes[0], table.columns)), None) if suffixes else None
    if target is None:
        raise UsageError(
            f"The first suffix names no column of {table.name}; give the table that these replies are about, "
            "and check that they are feature-completion replies."
        )
    retyped = cache(_retyped)
    names = [*read_row(prefixes[0], table.columns), target]
    places = [table.columns.index(name) for name in names]
    rows_of = defaultdict(list)
    for row, cells in enumerate(table.rows):
        rows_of[tuple(retyped(cells[at]) for at in places)].append(row)
    rows, uses = [], Counter[int]()
    for number, (prefix, suffix) in enumerate(zip(prefixes, suffixes, strict=True), 1):
        asked = read_row(f"{prefix}, {suffix}", table.columns)
        equal = rows_of.get(tuple(retyped(asked[name]) for name in names if name in asked))
        if not equal or len(names) == 1:
            part = f"among the {len(table.rows):,} rows kept of" if table.total_rows > len(table.rows) else "a row of"
            raise UsageError(f"Query {number} is not {part} {table.name}; give the table that these replies are about.")
        rows.append(min(equal, key=uses.__getitem__))
        uses[rows[-1]] += 1
    return target, rows


def _retyped(cell: str) -> str:
    """What survives of a cell that pandas has read and written."""
    cell = as_read(one_line(cell)).casefold()
    if NUMBER.fullmatch(cell):
        return f"{float(cell) + 0.0:.13g}"
    return "" if cell in _READ_AS_MISSING else cell
