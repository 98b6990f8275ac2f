import numpy as np
import pandas as pd
import pytest

from prober.errors import UsageError
from prober.subjects.reader import KEPT_ROWS
from prober.tabmemcheck import datasets


@pytest.mark.parametrize("transform", ["plain", "original"])
def test_the_plain_form_is_what_pandas_reads(table, transform):
    pd.testing.assert_frame_equal(datasets.load_dataset(table, transform=transform), pd.read_csv(table))


def test_a_large_table_is_loaded_whole(tmp_path):
    frame = pd.DataFrame({"number": range(KEPT_ROWS + 500), "colour": "red"})
    frame.to_csv(tmp_path / "large.csv", sep=";", index=False)
    for given in (tmp_path / "large.csv", frame):
        pd.testing.assert_frame_equal(datasets.load_dataset(given), frame)


def test_perturbing_is_seeded_and_spares_the_target():
    plain = datasets.load_iris()
    first, again, other = (datasets.load_iris(transform="perturbed", seed=seed) for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    assert np.allclose((first.iloc[:, :4] - plain.iloc[:, :4]).abs(), 0.1)
    assert first.species.equals(plain.species)


def test_the_statistical_form_is_anonymous_and_standardized():
    frame = datasets.load_wine(transform="statistical", permute_columns=True)
    assert list(frame) == [*(f"X{n}" for n in range(1, 14)), "Y"]
    assert np.allclose(frame.iloc[:, :13].std(), 1, atol=0.01)
    assert sorted(frame.Y.value_counts()) == [48, 59, 71]


def test_permuting_keeps_the_values_and_the_target_last():
    plain, permuted = datasets.load_wine(), datasets.load_wine(permute_columns=True)
    assert list(permuted) != list(plain) and list(permuted)[-1] == "target"
    assert permuted[list(plain)].equals(plain)


@pytest.mark.parametrize(
    ("load", "cause"),
    [
        (lambda: datasets.load_iris(transform="task"), "does not read"),
        (lambda: datasets.load_iris(transform="perturb"), "perturbed"),
        (lambda: datasets.load_dataset("absent.csv"), "absent.csv"),
        (datasets.load_adult, "path of your copy"),
    ],
)
def test_what_cannot_be_loaded_says_why(load, cause):
    with pytest.raises(UsageError, match=cause):
        load()
