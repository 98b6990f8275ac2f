import random

import numpy as np
import pytest
from sklearn.datasets import load_iris

from prober.errors import UsageError
from prober.guessing.learners import RowIndependence, row_independence
from prober.subjects.table import Table
from tests.probes.tables import random_table, table_of

pytestmark = pytest.mark.filterwarnings("error")
IRIS = Table.from_text(load_iris(as_frame=True).frame.to_csv(index=False))


def test_a_table_sorted_by_class_is_rejected():
    result = row_independence(IRIS)
    assert result.rejected
    assert "target" in result.columns
    assert result == row_independence(IRIS)


def test_shuffled_tables_are_rejected_within_the_error_rate():
    shuffles = (random.Random(seed).sample(IRIS.lines, 150) for seed in range(20))
    assert sum(row_independence(table_of(IRIS.header_line, lines), 0.9).rejected for lines in shuffles) <= 2


def test_a_dependence_that_no_line_fits_is_found_and_named():
    rng = np.random.default_rng(0)
    values = [0.3]
    for _ in range(499):
        values.append(3.99 * values[-1] * (1 - values[-1]))
    table = table_of("noise,chaos", [f"{rng.random()},{value}" for value in values])
    assert row_independence(table).columns == ("chaos",)


def test_one_telling_column_is_found_among_hundreds():
    cells = np.random.default_rng(0).integers(1000, size=(200, 400))
    cells[:, 377].sort()
    table = table_of(",".join(f"c{at}" for at in range(400)), [",".join(map(str, row)) for row in cells])
    assert row_independence(table).columns == ("c377",)


@pytest.mark.parametrize("table", [random_table(5), table_of("a,b", ["1,x"] * 100)], ids=["short", "constant"])
def test_a_table_with_nothing_to_test_has_no_p_value(table):
    assert row_independence(table) == RowIndependence(rejected=False, p_value=None)


def test_a_confidence_in_percent_is_refused():
    with pytest.raises(UsageError, match="between 0 and 1"):
        row_independence(IRIS, 99)
