import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KernelDensity

from skcalib.inference._smoothing import sbibm_bandwidth, smooth_draws


def test_smoothing_keeps_the_weighted_mean_and_covariance():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(8, 2)) @ [[1, 0.8], [0, 0.6]]
    weight = rng.dirichlet(np.ones(8))
    bounds = np.array([[-np.inf, np.inf]] * 2)

    draws = smooth_draws(
        points, 200_000, rng, smoothing="auto", bounds=bounds, weight=weight
    )

    np.testing.assert_allclose(draws.mean(axis=0), weight @ points, atol=0.01)
    expected = np.cov(points.T, aweights=weight, ddof=0)
    np.testing.assert_allclose(np.cov(draws.T), expected, atol=0.01)


def test_the_published_bandwidth_is_that_of_a_grid_search():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(100, 2)) + rng.choice([-3, 3], size=(100, 1))
    grid = {"bandwidth": np.linspace(0.12, 0.25, 27) * points.std()}

    best = GridSearchCV(KernelDensity(), grid, cv=20).fit(points).best_params_

    assert sbibm_bandwidth(points) == pytest.approx(best["bandwidth"], rel=0.03)


def test_tight_modes_send_the_search_below_its_first_grid():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(100, 2)) + rng.choice([-30, 30], size=(100, 1))

    assert 0.3 < sbibm_bandwidth(points) < 0.8
