import numpy as np
import pytest
from scipy import stats

from skcalib.inference import SMCABC
from skcalib.inference._smc import next_tolerance
from tests.inference.models import OBSERVED, PRIOR, assert_near_posterior, simulator


def test_finds_a_known_posterior_as_the_tolerance_falls():
    smc = SMCABC(
        n_simulations=50_000,
        n_particles=1000,
        kernel_scale=2.0,
        vectorized=True,
        random_state=0,
    )

    assert_near_posterior(smc.sample_posterior(PRIOR, simulator, OBSERVED), 0.15)
    assert np.all(np.diff(smc.tolerances_) <= 0)
    assert smc.tolerances_[-1] < smc.tolerances_[0] / 2


def test_weights_undo_the_proposal():
    # Data that say nothing leave the prior; unweighted moves would triple its variance.
    smc = SMCABC(
        n_simulations=7000,
        n_particles=1000,
        kernel_scale=2.0,
        vectorized=True,
        random_state=0,
    )

    draws = smc.sample_posterior(PRIOR, lambda theta, rng: 0 * theta, [0, 0])

    np.testing.assert_allclose(draws.std(axis=0), 1, atol=0.1)


def test_weights_that_collapse_are_reported():
    smc = SMCABC(kernel_scale=0.01, vectorized=True, random_state=0)

    with pytest.warns(UserWarning, match="rest on about . of its 100 particles"):
        smc.sample_posterior([stats.norm()] * 30, simulator, np.full(30, 3))


def test_the_tolerance_is_a_share_of_the_running_sum():
    assert next_tolerance(np.array([1, 1, 1, *range(1, 11)]), 0.2) == 5


def test_neither_simulations_nor_draws_leave_the_prior():
    def checking(theta, rng):
        assert np.all((theta >= 0) & (theta <= 1))
        return simulator(theta, rng)

    smc = SMCABC(vectorized=True, random_state=0)
    draws = smc.sample_posterior([stats.uniform()] * 2, checking, [3, -3])

    assert np.all((draws >= 0) & (draws <= 1))


def test_what_cannot_work_is_refused():
    with pytest.raises(ValueError, match="takes 500 simulations"):
        SMCABC(n_simulations=400, n_particles=100).sample_posterior(
            PRIOR, simulator, OBSERVED
        )
    with pytest.raises(ValueError, match="left the prior's support"):
        SMCABC(n_simulations=100).sample_posterior(
            stats.dirichlet([1, 1]), simulator, OBSERVED
        )
