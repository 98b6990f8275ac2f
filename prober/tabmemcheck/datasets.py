"""Any table as a DataFrame: as it is, or changed so that memorizing it no longer helps."""

import csv
import io
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from prober.errors import UsageError, unknown_name
from prober.guessing.transforms import Rows, anonymous_names, perturbed, standardized
from prober.subjects.reader import ReadOptions
from prober.subjects.sources import TableSource, read_table
from prober.subjects.table import Table
from prober.tabmemcheck.utils import inert, write_line

if TYPE_CHECKING:
    from pandas import DataFrame

DATASET_PLAIN = "plain"
DATASET_ORIGINAL = "original"
DATASET_PERTURBED = "perturbed"
DATASET_TASK = "task"
DATASET_STATISTICAL = "statistical"
_TRANSFORMS = (DATASET_PLAIN, DATASET_ORIGINAL, DATASET_PERTURBED, DATASET_STATISTICAL)


def load_dataset(
    csv_file: "str | PathLike[str] | DataFrame",
    yaml_config: str | None = None,
    transform: str = DATASET_PLAIN,
    permute_columns: bool = False,
    print_stats: bool = False,
    seed: int | None = None,
) -> "DataFrame":
    """The whole table. Its last column is the target, which stays last and is never perturbed.

    "plain" and "original" change nothing. "perturbed" moves the last digit of each quantity by one. "statistical"
    has z-scores and category codes, in columns X1, X2… and Y. Without a `seed`, the seed is 0.
    """
    if yaml_config is not None or transform == DATASET_TASK:
        raise UsageError(
            'yaml_config and the "task" form need rules written for one dataset, which Prober does not read. '
            f"Leave out yaml_config, and use one of: {', '.join(_TRANSFORMS)}."
        )
    if transform not in _TRANSFORMS:
        raise UsageError(unknown_name("transform", transform, _TRANSFORMS))
    origin = Path(csv_file) if isinstance(csv_file, str | PathLike) else csv_file
    source = TableSource(origin.name if isinstance(origin, Path) else "table", origin)
    table = read_table(source, ReadOptions())
    names, before = list(table.columns), _all_rows(source, table)
    rng, target, rows = np.random.default_rng(seed or 0), len(names) - 1, before
    if transform == DATASET_PERTURBED:
        rows = perturbed(before, rng, keep=[target])
    elif transform == DATASET_STATISTICAL:
        rows = standardized(before)
    if print_stats:
        for at, name in enumerate(names):
            changed = sum(old[at] != new[at] for old, new in zip(before, rows, strict=True))
            write_line(f"{inert(name)}: {changed} of {len(rows)} values changed")
    frame = _typed(names, rows)
    if permute_columns:
        frame = frame[[names[at] for at in (*rng.permutation(target), target)]]
    return frame.set_axis(anonymous_names(len(names), target), axis=1) if transform == DATASET_STATISTICAL else frame


def _all_rows(source: TableSource, table: Table) -> Rows:
    """The reader keeps only a part of a large table. pandas reads all of it, and the two must agree."""
    import pandas as pd

    if len(table.rows) == table.total_rows:
        return table.rows
    if not isinstance(source.origin, Path):
        return list(source.origin.astype("string").fillna("").itertuples(index=False, name=None))
    header = None if table.header_line is None else 0
    try:
        whole = pd.read_csv(source.origin, sep=table.separator, header=header, dtype=str, na_filter=False)
    except ValueError:
        whole = pd.DataFrame()
    if whole.shape != (table.total_rows, len(table.columns)):
        raise UsageError(
            f"Cannot load all {table.total_rows:,} rows of {source.name}. "
            "Save it as a UTF-8 CSV with no title or total lines, or pass a DataFrame."
        )
    return list(whole.itertuples(index=False, name=None))


def _typed(names: list[str], rows: Rows) -> "DataFrame":
    """With the types that pandas would give the same cells in a file."""
    import pandas as pd

    text = io.StringIO()
    csv.writer(text).writerows([names, *rows])
    text.seek(0)
    return pd.read_csv(text, skip_blank_lines=False, low_memory=False)


def load_iris(*args: Any, **kwargs: Any) -> "DataFrame":
    """Fisher's irises, from scikit-learn's copy. The arguments are those of `load_dataset`, after the file."""
    from sklearn import datasets

    iris = datasets.load_iris(as_frame=True)
    frame = iris.data.set_axis(["sepal_length", "sepal_width", "petal_length", "petal_width"], axis=1)
    return load_dataset(frame.assign(species=iris.target_names[iris.target]), *args, **kwargs)


def load_wine(*args: Any, **kwargs: Any) -> "DataFrame":
    """UCI's wines, from scikit-learn's copy, with the cultivars numbered from 1 as at UCI."""
    from sklearn import datasets

    wine = datasets.load_wine(as_frame=True)
    return load_dataset(wine.data.assign(target=wine.target + 1), *args, **kwargs)


def load_adult(*args: Any, **kwargs: Any) -> "DataFrame":
    raise _not_bundled("Adult")


def load_housing(*args: Any, **kwargs: Any) -> "DataFrame":
    raise _not_bundled("California Housing")


def load_openml_diabetes(*args: Any, **kwargs: Any) -> "DataFrame":
    raise _not_bundled("OpenML Diabetes")


def _not_bundled(name: str) -> UsageError:
    return UsageError(f"Prober does not ship the {name} table. Give the path of your copy to load_dataset().")
