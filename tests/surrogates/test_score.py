from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skcalib.surrogates import score_mean_test
from tests.rates import assert_level, repeat
from tests.surrogates.models import THETA, at_theta, log_likelihood, log_ratio


def test_a_skewed_score_raises_no_false_alarms():
    def density(data, theta):
        return -((data - theta[:, 0]) ** 2) / theta[:, 1] / 2 - np.log(theta[:, 1]) / 2

    def experiment(rng):
        return score_mean_test(density, rng.normal(size=500), [0, 1])

    assert_level(repeat(experiment, 100), conservative=True)


def test_false_alarms_are_at_the_stated_rate_for_a_symmetric_score():
    assert_level(repeat(lambda rng: score_mean_test(rng.normal(size=(500, 2))), 200))


def test_few_skewed_scores_raise_no_false_alarms():
    def experiment(rng):
        return score_mean_test(rng.normal(size=(25, 5)) ** 2 - 1)

    assert_level(repeat(experiment, 150), conservative=True)


def test_counts_without_an_event_are_not_taken_for_a_bias():
    with pytest.raises(ValueError, match="rare event"):
        score_mean_test(
            lambda x, rate: stats.poisson.logpmf(x, rate[:, 0]), [0] * 20, 0.05
        )


def test_a_bias_is_measured_and_named():
    theta = pd.DataFrame(at_theta(0, 4000), columns=["a", "b"])
    data = np.random.default_rng(1).normal(theta)
    result = score_mean_test(partial(log_likelihood, shift=[0, 0.3]), data, theta)
    assert "It is not 0 for b." in str(result)
    assert_allclose([result.effect, -result.details["b"]], 0.3 / 1.09**0.5, atol=0.06)
    assert len(result.plot().ax_) == 2


@pytest.mark.parametrize(("scale", "origin"), [(1, 0), (1e6, 0), (1e-6, 0), (1, 1e4)])
def test_differences_of_a_float32_function_match_the_exact_score(scale, origin):
    def density(data, theta):
        return log_ratio(data, (theta - origin) / scale).astype(np.float32)

    data = at_theta(0, 200)
    numerical = score_mean_test(density, data, THETA * scale + origin)
    assert_allclose(numerical.pvalue, score_mean_test(data - THETA).pvalue, rtol=1e-3)


def test_a_function_may_give_the_score_itself():
    data = at_theta(0, 200)
    result = score_mean_test(np.subtract, data, THETA, gradient=True)
    assert result.details == score_mean_test(data - THETA).details


def test_an_idle_parameter_is_left_out():
    data = at_theta(0, 200)
    result = score_mean_test(
        lambda x, t: log_likelihood(x, t[:, :2]), data, [*THETA, 7]
    )
    assert_allclose(result.pvalue, score_mean_test(data - THETA).pvalue)
    assert result.details["theta[2]"] == 0


def test_a_discrete_parameter_is_refused():
    def mass(data, theta):
        return stats.binom.logpmf(data, theta[:, 0], 0.5)

    with pytest.raises(ValueError, match="continuous parameters"):
        score_mean_test(mass, np.arange(50) % 10, [10])
