"""`calibrate` answers for the observation, whatever the sampler does elsewhere."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skcalib._core.weights import pareto_k_threshold
from skcalib.calibration._calibrate.trend import forward_selection
from tests.calibration.normal_model import NormalModel

MODEL = NormalModel(prior_sd=10, n_draws=400)
CURVES = {
    "bias": (lambda x: 0.08 * x**2, lambda x: 1, {}),
    "width": (lambda x: 0, lambda x: 1 + 0.1 * x**2, {}),
    "far proposal": (lambda x: 0.2 * x, lambda x: 1, {"proposal": stats.norm(6, 4)}),
}


def run(curve, offset, seed):
    bias, width, settings = CURVES[curve]

    def sampler(x, rng):
        mean, sd = MODEL.exact(x)
        return rng.normal(mean + offset + bias(x), sd * width(x), (400, 1))

    return MODEL.calibrate([0.0], sampler=sampler, random_state=seed, **settings)


@pytest.mark.filterwarnings("ignore:The observation lies outside")
@pytest.mark.parametrize("offset", [0, 2])
@pytest.mark.parametrize("curve", CURVES)
def test_an_error_that_grows_away_from_the_observation_is_left_there(curve, offset):
    errors = [MODEL.errors(run(curve, offset, seed), 0) for seed in range(5)]
    bias, ratio = np.mean(errors, axis=0).ravel()
    assert abs(bias) < 0.35
    assert 0.8 < ratio < 1.25


@pytest.mark.slow
def test_helped_is_judged_at_the_observation():
    helped = [[run("bias", b, i).report.helped for i in range(12)] for b in (0, 2)]
    assert sum(helped[0]) <= 3
    assert all(helped[1])


def test_forward_selection_is_least_squares_on_the_terms_that_matter():
    rng = np.random.default_rng(0)
    terms, weight = rng.normal(1, 1, (200, 6)), rng.uniform(0.5, 1, 200)
    y = 3 + terms[:, [1, 4]] @ [2, -1] + rng.normal(size=200)

    intercept, drift, inflation = forward_selection(terms, y, weight, np.full(6, 20))

    design = np.column_stack([np.ones(200), terms[:, [1, 4]]])
    inverse = np.linalg.inv(design.T * weight @ design)
    coef = inverse @ (design.T * weight) @ y
    assert intercept == pytest.approx(coef[0])
    assert_allclose(drift, design[:, 1:] @ coef[1:])
    assert inflation == pytest.approx(inverse[0, 0] * weight.sum())


def test_the_threshold_for_pareto_k_follows_the_number_of_weights():
    found = [pareto_k_threshold(n) for n in (100, 1000, 10_000)]
    assert_allclose(found, [0.5, 2 / 3, 0.7])


def test_an_error_that_grows_with_the_distance_in_ten_dimensions_is_left_there():
    model = NormalModel(n_params=10, prior_sd=10, n_draws=100)

    def sampler(x, rng):
        mean, sd = model.exact(x)
        return rng.normal(mean + 0.08 * np.mean(x**2), sd, (100, 10))

    settings = {"sampler": sampler, "n_simulations": 200}
    runs = [model.calibrate(np.zeros(10), random_state=i, **settings) for i in range(3)]
    assert abs(np.mean([result.draws for result in runs])) < 0.25


def test_a_term_that_extrapolates_needs_more_evidence():
    term, noise = stats.zscore(np.random.default_rng(0).normal(size=(2, 100)), axis=1)
    y = 0.3 * term + noise - term * (term @ noise) / 100  # A squared t of about 9.

    near, far = (
        forward_selection(term[:, None] + distance, y, np.ones(100), np.array([4.0]))
        for distance in (1, 7)
    )

    assert near[0] == pytest.approx(-0.3)
    assert far[0] == pytest.approx(0)
