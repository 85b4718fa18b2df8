import numpy as np
import pytest

from handrail.measures import bootstrap, bootstrap_difference, proportion


def test_bootstrap_is_as_wide_as_the_standard_error_says():
    # 100 values of deviation 1: 1.96 / sqrt(100) either side.
    assert bootstrap([4.0, 6.0] * 50) == pytest.approx((5, 4.804, 5.196), abs=0.021)


def test_a_difference_adds_the_two_variances():
    interval = bootstrap_difference([4.0, 6.0] * 50, [0.0, 2.0] * 50)
    assert interval == pytest.approx((4, 4 - 0.196 * 2**0.5, 4 + 0.196 * 2**0.5), abs=0.021)


def test_bootstrap_repeats_and_one_seed_has_no_interval():
    values = np.random.default_rng(0).normal(size=7)
    assert bootstrap(values) == bootstrap(values)
    assert str(bootstrap([3.0])) == "3"


def test_none_in_five_leaves_room_for_many():
    assert proportion(0, 5) == pytest.approx((0, 0, 1.96**2 / (5 + 1.96**2)), abs=1e-4)
