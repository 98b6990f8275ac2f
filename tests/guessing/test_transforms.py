import numpy as np

from prober.guessing.transforms import anonymous_names, perturbed, standardized

ROWS = [("00889", "1.50", "elm", "1"), (".20", "NA", "ash", "0"), ("-3.5e2", "2.50", "", "1")]


def test_only_the_last_digit_of_a_quantity_moves():
    first, second, third = perturbed(ROWS, np.random.default_rng(0))
    assert (first, second) == (("00888", "1.51", "elm", "1"), (".21", "NA", "ash", "0"))
    assert third[0] in ("-3.4e2", "-3.6e2")


def test_kept_columns_stay_as_written():
    for copy in (perturbed(ROWS, np.random.default_rng(0), keep=[0]), standardized(ROWS, keep=[0])):
        assert [row[0] for row in copy] == ["00889", ".20", "-3.5e2"]


def test_a_standardized_copy_has_z_scores_and_codes_and_no_names():
    assert [row[1:] for row in standardized(ROWS)] == [("-1.00", "1", "1"), ("", "0", "0"), ("1.00", "", "1")]
    assert anonymous_names(3, 1) == ["X1", "Y", "X2"]


def test_constant_and_overflowing_numbers_stay_finite():
    assert standardized([("0.5", "1e999"), ("0.5", "2.5")]) == [("0.00", "1"), ("0.00", "0")]
