import itertools
import math

import numpy as np
import pytest

from prober.evidence.bets import Urns, block_ends, log_e_value


def test_one_hit_and_one_miss_give_the_stated_product():
    chance = 2 * 0.1 / 1.1
    products = [(1 - stake + stake / chance) * (1 - stake) for stake in (0.01, 0.03, 0.1, 0.3, 0.6, 0.9)]
    assert log_e_value([True, False, False], [0.1, 0.5, 0]) == pytest.approx(math.log(np.mean(products)))


@pytest.mark.parametrize("targets", [[1, 2, 3, 4, 5], [4, 1, 2]])
def test_over_all_orders_of_a_block_a_guesser_that_counts_cards_averages_one(targets):
    targets, e_values = np.array(targets), []
    for order in set(itertools.permutations([0, 0, 0, 1, 1, 2])):
        guesses = np.array([np.bincount(order[row:]).argmax() for row in targets])
        urns = Urns(np.array(order), targets, block_ends(6)[targets])
        e_values.append(math.exp(urns.log_e_value(guesses, margin=1)))
    assert np.mean(e_values) == pytest.approx(1)


def test_blocks_start_anew_at_a_break():
    assert block_ends(60, [30]).tolist() == [25] * 25 + [30] * 5 + [55] * 25 + [60] * 5
