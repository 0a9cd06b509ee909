import numpy as np
import pytest
from scipy import stats

from skcalib.inference import RejectionABC
from tests.inference.models import (
    OBSERVED,
    PRIOR,
    assert_near_posterior,
    simulations,
    simulator,
)


@pytest.mark.parametrize("make", [RejectionABC, RejectionABC.published])
def test_finds_a_known_posterior(make):
    abc = make(n_simulations=50_000, n_accepted=500, vectorized=True, random_state=0)

    draws = abc.sample_posterior(PRIOR, simulator, OBSERVED)

    assert len(draws) == 10_000
    assert_near_posterior(draws, 0.2)


def test_defaults_beat_the_prior_from_100_simulations():
    data, theta = simulations(100)
    held_out = simulations(500, seed=1)
    abc = RejectionABC(random_state=0)

    assert abc.fit_transform(data, theta).shape == (100, 200, 2)
    prior = RejectionABC(n_accepted=100, random_state=0).fit(data, theta)
    assert abc.score(*held_out) > prior.score(*held_out) + 0.1


def test_only_the_published_distance_depends_on_the_datas_units():
    data, theta = simulations(500)

    def kept(abc, scale):
        abc.set_params(n_accepted=10, smoothing="none", random_state=0)
        return set(abc.fit(data * scale, theta).transform([OBSERVED * scale]).flat)

    assert kept(RejectionABC(), 1) == kept(RejectionABC(), [1e6, 1])
    assert kept(RejectionABC.published(), 1) != kept(RejectionABC.published(), [1e6, 1])


def test_tied_data_do_not_favour_early_rows():
    rng = np.random.default_rng(0)
    theta = np.sort(rng.random(4000))
    abc = RejectionABC(n_draws=1, smoothing="none", random_state=0)

    draws = abc.fit(rng.random(4000) < theta, theta).transform(np.ones(300))

    assert stats.kstest(draws.ravel(), stats.beta(2, 1).cdf).pvalue > 1e-4


def test_draws_stay_in_the_support():
    abc = RejectionABC(vectorized=True, random_state=0)

    draws = abc.sample_posterior([stats.uniform()] * 2, simulator, [3, -3])

    assert np.all((draws > 0) & (draws < 1))
    assert len(np.unique(draws[:, 0])) == len(draws)


def test_a_discrete_parameter_keeps_its_values_beside_a_smoothed_one():
    abc = RejectionABC(vectorized=True, random_state=0)

    draws = abc.sample_posterior([stats.poisson(2), stats.norm()], simulator, [3, 0])

    assert set(draws[:, 0]) <= set(range(10))
    assert len(set(draws[:, 1])) == len(draws)


def test_keeping_more_than_there_are_is_refused():
    with pytest.raises(ValueError, match="n_accepted=100 exceeds the 50"):
        RejectionABC.published().fit(*simulations(50))
    with pytest.raises(ValueError, match="n_accepted=100 exceeds the 50"):
        RejectionABC.published(n_simulations=50).sample_posterior(
            PRIOR, pytest.fail, OBSERVED
        )
