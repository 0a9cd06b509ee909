from functools import partial

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from skcalib.surrogates import ratio_auc_test
from tests.rates import assert_level, repeat
from tests.surrogates.models import THETA, at_theta, from_prior, log_ratio

auc_test = partial(ratio_auc_test, classifier=LinearDiscriminantAnalysis())


@pytest.mark.slow
@pytest.mark.parametrize("n_params", [2, 8], ids=["even weights", "uneven weights"])
def test_false_alarms_are_at_the_stated_rate(n_params):
    def experiment(rng):
        theta = rng.normal(size=(100, n_params))
        marginal = rng.normal(0, np.sqrt(2), size=(500, n_params))
        return auc_test(
            log_ratio, rng.normal(theta), theta, marginal=marginal, random_state=rng
        )

    assert_level(repeat(experiment, 50))


@pytest.mark.parametrize("power", [0.4, 2.5])
def test_a_ratio_that_is_too_flat_or_too_sharp_fails(power):
    ratio, marginal = partial(log_ratio, power=power), from_prior(1, 6000)
    result = ratio_auc_test(
        ratio, at_theta(0, 400), THETA, marginal=marginal, random_state=0
    )
    assert result.pvalue < 0.001
    assert len(result.plot().ax_) == 1


@pytest.mark.parametrize("shift", [0, 1])
def test_the_auc_matches_its_closed_form(shift):
    # The ratio of a shifted theta reweights the marginal to N(theta + shift, I).
    def ratio(data, theta):
        return log_ratio(data, theta + np.array([0, shift]), offset=50)

    result = auc_test(
        ratio, at_theta(0, 2000), THETA, marginal=from_prior(1, 20_000), random_state=0
    )
    assert result.details["auc"] == pytest.approx(
        norm.cdf(shift / np.sqrt(2)), abs=0.03
    )


def test_a_ratio_of_zero_where_the_simulator_goes_fails():
    def ratio(data, theta):
        return np.where(data[:, 0] > 0.5, log_ratio(data, theta), -np.inf)

    result = auc_test(
        ratio, at_theta(0, 200), THETA, marginal=from_prior(1, 400), random_state=0
    )
    assert result.pvalue < 0.001


@pytest.mark.parametrize(
    ("ratio", "theta", "n_marginal", "message"),
    [
        (log_ratio, THETA, 30, "marginal must hold at least 50"),
        (log_ratio, np.zeros((7, 2)), 50, "one for each of the 50"),
        (log_ratio, np.zeros(50), 50, r"theta\[:, None\]"),
        (lambda data, theta: data, THETA, 50, r"must return shape \(50,\)"),
        (lambda data, theta: data[:, 0] * np.nan, THETA, 50, "nan in row 0"),
    ],
)
def test_bad_input_is_named(ratio, theta, n_marginal, message):
    with pytest.raises(ValueError, match=message):
        auc_test(ratio, at_theta(0, 50), theta, marginal=from_prior(1, n_marginal))
