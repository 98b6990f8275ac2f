import numpy as np

from prober.guessing.predictors import group_numbers, line_up


def test_a_group_ends_after_twenty_rows_or_where_values_lie_too_far_apart():
    groups = group_numbers(np.array([500.0, *range(30)]), widest=100)
    assert groups.tolist() == [30] + [0] * 20 + [20] * 10


def test_an_urn_holds_the_target_and_the_rest_of_its_group_that_is_still_unasked():
    order, starts, ends = line_up(np.array([5, 0, 5, 0, 5]), asked=3)
    assert [order[start:end].tolist() for start, end in zip(starts, ends, strict=True)] == [[0, 2, 4], [1, 3], [2, 4]]
