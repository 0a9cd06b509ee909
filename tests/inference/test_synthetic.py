import numpy as np
import pytest
from scipy import stats

from skcalib.inference import SyntheticLikelihood
from skcalib.inference._synthetic import gaussian_log_likelihood
from tests.inference.models import OBSERVED, PRIOR, assert_near_posterior, simulator


def test_the_estimate_is_a_gaussian_with_the_sample_moments():
    sound = np.random.default_rng(0).normal(size=(10, 2))
    repeats = np.array([sound] * 3)
    repeats[1, 7:, 0] = repeats[2, 2:, 1] = np.nan

    values = gaussian_log_likelihood(repeats, OBSERVED, np.zeros(2))

    full, part = (
        stats.multivariate_normal(rows.mean(axis=0), np.cov(rows.T)).logpdf(OBSERVED)
        for rows in (sound, sound[:7])
    )
    np.testing.assert_allclose(values, [full, part + np.log(0.7), -np.inf])


def test_chains_that_stay_in_separate_modes_are_reported():
    def squared(theta, rng):
        return theta**2 + 0.05 * rng.normal(size=theta.shape)

    algorithm = SyntheticLikelihood(
        n_repeats=20, n_warmup=0, n_draws=600, vectorized=True, random_state=0
    )

    with pytest.warns(UserWarning, match="chains of SyntheticLikelihood disagree"):
        algorithm.sample_posterior(PRIOR, squared, [2, 2])


def test_finds_a_known_posterior_and_reports_the_excess():
    algorithm = SyntheticLikelihood(n_simulations=1000, vectorized=True, random_state=0)

    with pytest.warns(UserWarning, match="ran 1502100 simulations, over its budget"):
        draws = algorithm.sample_posterior(PRIOR, simulator, OBSERVED)

    assert_near_posterior(draws, 0.08)
    assert np.all(algorithm.rhat_ < 1.05)


def test_constant_and_repeated_features_do_no_harm():
    def padded(theta, rng):
        data = simulator(theta, rng)
        return np.column_stack([data, data[:, 0], np.zeros(len(data))])

    algorithm = SyntheticLikelihood(n_draws=4000, vectorized=True, random_state=0)

    draws = algorithm.sample_posterior(PRIOR, padded, [*OBSERVED, OBSERVED[0], 0])

    assert_near_posterior(draws, 0.12)


def test_too_few_repeats_for_a_covariance_are_refused():
    with pytest.raises(ValueError, match="n_repeats must be an integer of at least 3"):
        SyntheticLikelihood(n_repeats=2).sample_posterior(PRIOR, simulator, OBSERVED)
