from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skcalib.surrogates import likelihood_ratio_test
from tests.rates import assert_level, repeat
from tests.surrogates.models import THETA, at_theta, log_likelihood, log_ratio


def normal(data, theta):
    """The log likelihood of a mean and a variance, and NaN for a negative variance."""
    return -((data - theta[:, 0]) ** 2) / theta[:, 1] / 2 - np.log(theta[:, 1]) / 2


def test_false_alarms_are_at_most_the_stated_rate_with_enough_replicates():
    def experiment(rng):
        return likelihood_ratio_test(
            normal, rng.normal(size=4000), [0, 1], n_replicates=80
        )

    assert_level(repeat(experiment, 60), conservative=True)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_the_statistics_match_their_closed_form(scale):
    sets = np.random.default_rng(0).normal(size=(300, 10))
    exact = 10 * (np.mean(sets**2, axis=1) - 1 - np.log(sets.var(axis=1)))
    result = likelihood_ratio_test(
        normal, scale * sets.ravel(), [0, scale**2], n_replicates=10
    )
    assert_allclose(result.plot().observed, np.sort(exact), atol=0.01)
    assert_allclose(result.effect, likelihood_ratio_test(exact, df=2).effect, atol=1e-3)


@pytest.mark.parametrize("power", [0.1, 0.7, 1.5, 20])
def test_a_tempered_ratio_scales_the_statistic(power):
    result = likelihood_ratio_test(
        partial(log_ratio, power=power), at_theta(0, 1000), THETA
    )
    assert not result.passed
    assert_allclose(1 + result.effect, power, rtol=0.12)


def test_a_small_bias_shows_with_replicates():
    density, data = partial(log_likelihood, shift=0.15), at_theta(0, 5000)
    assert likelihood_ratio_test(density, data, THETA, n_replicates=50).pvalue < 1e-3


def test_parameters_that_act_together_count_once():
    def density(data, theta):
        return log_likelihood(data, theta.sum(axis=1, keepdims=True))

    data = np.random.default_rng(0).normal(size=(200, 1))
    result = likelihood_ratio_test(density, data, [1, -1])
    assert result.details["df"] == 1
    assert_allclose(result.details["mean"], np.mean(data**2), atol=1e-3)


def test_a_maximum_at_a_bound_is_reported():
    def density(data, theta):
        return np.where(theta[:, 0] > 0, log_likelihood(data, theta), -np.inf)

    with pytest.warns(UserWarning, match="peaks at a bound"):
        likelihood_ratio_test(density, at_theta(0, 200), THETA)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="pass df"):
        likelihood_ratio_test(np.ones(50))
    with pytest.raises(ValueError, match="does not depend on theta"):
        likelihood_ratio_test(lambda data, theta: data[:, 0], at_theta(0, 50), THETA)
    with pytest.raises(ValueError, match="must be one vector"):
        likelihood_ratio_test(
            log_ratio, at_theta(0, 50), at_theta(1, 50), n_replicates=2
        )


def poisson(data, theta, power=1):
    return power * (data * theta[:, 0] - np.exp(theta[:, 0]))


@pytest.mark.parametrize("mean", [5, 50])
def test_discrete_data_are_no_fault(mean):
    def experiment(rng):
        return likelihood_ratio_test(poisson, rng.poisson(mean, 500), [np.log(mean)])

    pvalues = repeat(experiment, 40)
    assert not np.isnan(pvalues).any()
    assert_level(pvalues, conservative=True)


def test_a_sharp_likelihood_of_counts_is_still_rejected():
    counts = np.random.default_rng(0).poisson(5, 1000)
    result = likelihood_ratio_test(partial(poisson, power=2), counts, [np.log(5)])
    assert result.passed is False


def test_there_is_no_verdict_where_the_law_does_not_apply():
    with pytest.warns(UserWarning, match="no verdict"):
        result = likelihood_ratio_test(
            poisson, np.random.default_rng(0).poisson(1, 500), [0]
        )
    assert result.passed is None
    assert np.isnan(result.pvalue)
    assert "no verdict" in result.plot().figure_.get_suptitle()
