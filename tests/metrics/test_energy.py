import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from skcalib.metrics import EnergyScorer, energy_score
from tests.posteriors import gaussian


def test_the_score_is_unbiased_for_two_draws():
    assert energy_score([[0, 2]], [1]) == [0]


@pytest.mark.parametrize("n_draws", [2, 50])
def test_mean_is_the_closed_form_for_a_normal_forecast(n_draws):
    X = np.random.default_rng(0).normal(size=(20_000, n_draws))
    z = 0.7
    expected = z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / np.sqrt(np.pi)

    assert energy_score(X, np.full(20_000, z)).mean() == pytest.approx(
        expected, abs=0.02
    )


@given(
    seed=st.integers(0, 999),
    beta=st.sampled_from([1.0, 1.3]),
    fault=st.sampled_from([{"shift": 0.6}, {"scale": 0.4}, {"scale": 2.0}]),
)
def test_the_score_is_proper_even_with_few_draws(seed, beta, fault):
    exact, wrong = (gaussian(seed, 4000, 4, **f)[:2] for f in ({}, fault))

    assert (
        energy_score(*exact, beta=beta).mean() < energy_score(*wrong, beta=beta).mean()
    )


def test_scorer_divides_by_the_spread_of_the_truths():
    X, y, _ = gaussian(0)
    weight = np.random.default_rng(0).random(len(y))
    scores = energy_score(X / y.std(axis=0), y / y.std(axis=0))

    score = EnergyScorer().score(X, y, sample_weight=weight)

    assert score == pytest.approx(-np.average(scores, weights=weight))


@pytest.mark.slow
def test_scores_do_not_depend_on_n_jobs():
    X, y, _ = gaussian(0, n_sims=300, n_draws=400, n_params=5)

    np.testing.assert_array_equal(energy_score(X, y, n_jobs=2), energy_score(X, y))


def test_bad_input_is_named():
    X, y, _ = gaussian(0)
    with pytest.raises(ValueError, match="beta"):
        energy_score(X, y, beta=2)
    with pytest.raises(ValueError, match="swapaxes"):
        energy_score(X.swapaxes(0, 1), y)
    X[17, 3, 0] = np.nan
    with pytest.raises(ValueError, match="simulation 17"):
        energy_score(X, y)


@pytest.mark.peers
def test_agrees_with_scoringrules():
    import scoringrules

    X, y, _ = gaussian(0, n_sims=5, n_draws=400, n_params=3)

    expected = scoringrules.es_ensemble(y, X, estimator="fair", backend="numpy")

    np.testing.assert_allclose(energy_score(X, y), expected, rtol=1e-5)
