from functools import partial

import numpy as np
import pytest
from scipy import stats

from skcalib.surrogates import normalization_test, ratio_mean_test
from tests.rates import assert_level, repeat
from tests.surrogates.models import (
    THETA,
    at_theta,
    from_prior,
    log_likelihood,
    log_ratio,
)


@pytest.mark.parametrize("law", [stats.lognorm(1), stats.uniform(1e4, 1e-3)])
def test_a_skewed_or_bounded_density_integrates_to_one(law):
    def experiment(rng):
        return normalization_test(
            lambda data, theta: law.logpdf(data),
            law.rvs(100, random_state=rng),
            0,
            n_draws=2000,
            random_state=rng,
        )

    assert_level(repeat(experiment, 40), conservative=True)


@pytest.mark.parametrize("offset", [-1000, -0.05, 0.05, 5])
def test_a_lost_constant_is_measured(offset):
    density = partial(log_likelihood, offset=offset)
    result = normalization_test(density, at_theta(0, 300), THETA, random_state=0)
    assert not result.passed
    assert 1 + result.effect == pytest.approx(np.exp(offset), rel=0.015)


def test_counts_need_a_discrete_proposal():
    def mass(data, theta):
        return stats.poisson.logpmf(data, theta[:, 0])

    counts = np.random.default_rng(0).poisson(3, 100)
    with pytest.raises(ValueError, match="Pass proposal="):
        normalization_test(mass, counts, 3)
    proposal = stats.nbinom(2, 0.35)
    result = normalization_test(mass, counts, 3, proposal=proposal, random_state=0)
    assert abs(result.effect) < 4 * result.details["stderr"] < 0.03


@pytest.mark.filterwarnings("ignore:The weights leave")
def test_a_ratio_of_infinite_variance_raises_no_false_alarms():
    def experiment(rng):
        return ratio_mean_test(np.log1p(rng.pareto(1.2, 2000)) - np.log(6))

    assert_level(repeat(experiment, 300), conservative=True)


@pytest.mark.filterwarnings("ignore:The weights leave")
@pytest.mark.parametrize("spread", [0.3, 1.5, 3])
@pytest.mark.parametrize("bridge", [False, True])
def test_long_tails_raise_no_false_alarms_about_the_ratios_mean(spread, bridge):
    def ratio(data, theta):  # N(theta, 1) over N(0, 1), which is lognormal.
        return theta[:, 0] * data - theta[:, 0] ** 2 / 2

    def experiment(rng):
        data = rng.normal(spread, size=300) if bridge else None
        return ratio_mean_test(ratio, data, spread, marginal=rng.normal(size=1000))

    assert_level(repeat(experiment, 200), conservative=True)


@pytest.mark.parametrize("mean", [0.8, 1.2])
@pytest.mark.parametrize("data", [None, at_theta(0, 2000)], ids=["plain", "bridge"])
def test_the_ratios_mean_is_measured(mean, data):
    ratio = partial(log_ratio, offset=np.log(mean))
    result = ratio_mean_test(ratio, data, THETA, marginal=from_prior(1, 5000))
    assert not result.passed
    assert abs(result.details["mean"] - mean) < 4 * result.details["stderr"] < 0.1
    assert len(result.plot().ax_) == 1


def test_values_stand_in_for_the_function():
    marginal = from_prior(0, 500)
    by_function = ratio_mean_test(log_ratio, theta=THETA, marginal=marginal)
    assert ratio_mean_test(log_ratio(marginal, THETA)).pvalue == by_function.pvalue
    with pytest.raises(TypeError, match="on their own"):
        ratio_mean_test(np.zeros(500), marginal)


@pytest.mark.parametrize("log", [-1000, -1, 0, 1, 1000])
def test_a_flat_ratio_passes_only_if_it_is_one(log):
    assert ratio_mean_test(np.full(100, log)).passed == (log == 0)


def test_uneven_weights_are_reported_and_can_still_show_a_high_mean():
    logs = np.random.default_rng(0).normal(-8, 4, size=500)
    with pytest.warns(UserWarning, match="only a value above 1"):
        assert ratio_mean_test(logs).passed
        assert not ratio_mean_test(logs + 10).passed


def test_a_mode_that_the_data_lack_is_not_lost_mass():
    def density(data, theta, factor=1):
        modes = np.exp(-((data - [0, 40]) ** 2) / 2) / np.sqrt(2 * np.pi)
        return np.log(factor * modes @ [0.99, 0.01] + 1e-300)

    data = np.random.default_rng(0).normal(size=(100, 1))
    assert normalization_test(density, data, [0], random_state=0).passed
    lost = normalization_test(
        lambda x, t: density(x, t, 0.8), data, [0], random_state=0
    )
    assert lost.passed is False
