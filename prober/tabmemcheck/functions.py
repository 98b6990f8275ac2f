"""The tests, under the module name that tabmemcheck gives them."""

from prober.tabmemcheck.completion_tests import (
    feature_completion_test,
    first_token_test,
    header_test,
    row_completion_test,
)
from prober.tabmemcheck.knowledge_tests import dataset_name_test, feature_names_test, feature_values_test, sample
from prober.tabmemcheck.tasks import run_all_tests
from prober.tabmemcheck.trial import DEFAULT_FEW_SHOT_CSV_FILES

__all__ = [
    "DEFAULT_FEW_SHOT_CSV_FILES",
    "dataset_name_test",
    "feature_completion_test",
    "feature_names_test",
    "feature_values_test",
    "first_token_test",
    "header_test",
    "row_completion_test",
    "run_all_tests",
    "sample",
]
