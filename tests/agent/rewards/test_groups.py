import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workings.errors import UsageError
from workings.rewards import advantages


@pytest.mark.parametrize("rewards", [[0.35] * 8, [0.1 + 0.2, 0.3], [1.0, None], [None, None], []])
@pytest.mark.parametrize("normalise", [True, False])
def test_a_group_with_no_difference_has_exactly_zero(rewards, normalise):
    assert advantages(rewards, normalise=normalise) == [None if reward is None else 0 for reward in rewards]


def test_unscored_rollouts_are_left_out():
    assert advantages([1, None, 0], normalise=False) == [0.5, None, -0.5]


@given(st.lists(st.integers(-1000, 1000), min_size=2, unique=True), st.sampled_from([1e-6, 1, 1e200]))
def test_normalised_advantages_have_mean_zero_and_deviation_one(rewards, scale):
    result = advantages([reward * scale for reward in rewards])
    assert (statistics.mean(result), statistics.stdev(result)) == pytest.approx((0, 1), abs=1e-9)


def test_nan_is_refused():
    with pytest.raises(UsageError):
        advantages([1, float("nan")])
