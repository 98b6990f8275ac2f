from itertools import product

import pytest

from prober.scoring.intervals import compare


def test_five_wins_and_no_loss_are_five_heads_in_a_row():
    pairs = [({name}, set()) for name in "abcde"] + [({"f"}, {"f"}), (set(), set())]
    assert compare(pairs).p_value == pytest.approx(1 / 32)


def test_a_value_given_often_and_a_reply_with_many_values_are_one_trial_each():
    assert compare([({"a"}, set())] * 50).p_value == 0.5
    assert compare([(set("abcdefghij"), set())]).p_value == 0.5


def test_the_level_holds_over_every_way_of_swapping_the_two_models():
    given = ["ab", "ac", "d", "efg", "h", "i", "a", "jk"]
    pairs = [(set(own), set(other)) for own, other in zip(given, ["", "b", "", "h", "h", "", "", "c"], strict=True)]
    p_values = [
        compare(pair[::step] for pair, step in zip(pairs, steps, strict=True)).p_value
        for steps in product((1, -1), repeat=len(pairs))
    ]
    assert 0 < sum(p <= 0.05 for p in p_values) / len(p_values) <= 0.05
