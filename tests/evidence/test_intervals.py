import pytest

from prober.evidence.statistics import binomial_tail, clopper_pearson


def test_clopper_pearson():
    assert clopper_pearson(0, 100) == pytest.approx((0, 1 - 0.025**0.01))
    assert clopper_pearson(5, 10) == pytest.approx((0.1871, 0.8129), abs=1e-4)
    assert clopper_pearson(0, 0) == (0, 1)


def test_binomial_tail():
    assert [binomial_tail(k, 3, 0.5) for k in range(5)] == pytest.approx([1, 7 / 8, 1 / 2, 1 / 8, 0])
