import pytest

from prober.evidence.statistics import auc, epsilon_lower_bound, guess_members, true_positive_rate


def test_auc_counts_a_tie_as_half():
    assert (auc([1, 2], [0, 1]), auc([0, 0], [0])) == (0.875, 0.5)


def test_at_most_one_control_in_a_hundred_passes_the_threshold():
    assert true_positive_rate([98, 98.5, 200, 0], range(100)) == 0.5
    assert true_positive_rate([18.5, 19, 20, 0], range(20)) == 0.25


def test_the_middle_half_is_not_guessed():
    assert guess_members([True, False, True, True, True, True, False, False]) == (3, 4)


@pytest.mark.parametrize(("right", "guesses", "bound"), [(100, 100, 3.49), (55, 100, 0), (0, 0, 0)])
def test_the_epsilon_bound(right, guesses, bound):
    assert epsilon_lower_bound(right, guesses, 0.05) == pytest.approx(bound, abs=0.005)
