"""`calibrate` answers for the observation, whatever the sampler does elsewhere."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skcalib import ScoringRuleCalibrator, calibrate
from skcalib._core.weights import pareto_k_threshold
from skcalib.calibration._calibrate.trend import (
    curved_terms,
    fit_trend,
    forward_selection,
)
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


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The observation lies outside")
@pytest.mark.parametrize("offset", [0, 2])
@pytest.mark.parametrize("curve", CURVES)
def test_an_error_that_grows_away_from_the_observation_is_left_there(curve, offset):
    errors = [MODEL.errors(run(curve, offset, seed), 0) for seed in range(5)]
    bias, ratio = np.mean(errors, axis=0).ravel()
    assert abs(bias) < 0.35
    assert 0.8 < ratio < 1.25


@pytest.mark.exhaustive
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


COUNTS = np.array([4, 3, 5, 6, 2, 4, 7, 3, 5, 4])
RATE = COUNTS, [stats.gamma(2, scale=5)], lambda t, rng: rng.poisson(t[0], 10)
MEAN = np.ones(1), [stats.uniform(0, 10)], lambda t, rng: rng.normal(t)
EXACT_RATE = stats.gamma(45, scale=1 / 10.2)


def newton(x, rng):
    return 45 / 10.2 * rng.lognormal((x.sum() - 43) / 45, 45**-0.5, (200, 1))


def capped(x, rng):
    return rng.gamma(2 + np.minimum(x, 7).sum(), 1 / 10.2, (200, 1))


def clipped(x, rng):
    return np.clip(rng.normal(x, 1, (200, 1)), 0, 10)


def distance(draws, exact):
    levels = np.linspace(0.01, 0.99, 99)
    return np.mean(np.abs(np.quantile(draws, levels) - exact.ppf(levels))) / exact.std()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("model", "sampler", "exact"),
    [
        (RATE, newton, EXACT_RATE),
        (RATE, capped, EXACT_RATE),
        (MEAN, clipped, stats.truncnorm(-1, 9, 1)),
    ],
    ids=["newton", "capped", "clipped"],
)
def test_a_trend_that_fits_badly_does_not_spoil_the_observation(model, sampler, exact):
    runs = [
        calibrate(*model, sampler, progress=False, random_state=i) for i in range(8)
    ]
    losses = [
        distance(r.draws, exact) - distance(r.observed_draws, exact) for r in runs
    ]
    assert np.sum(np.array(losses) > 0.15) <= 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_draws_the_calibrator_and_the_report_agree_on_a_step_held_back():
    runs = [calibrate(*MEAN, clipped, progress=False, random_state=i) for i in range(4)]
    result = next(r for r in runs if not r.calibrator.report_.applied)

    assert np.array_equal(result.draws, result.observed_draws)
    assert np.array_equal(result.calibrator.transform(result.draws), result.draws)
    assert not result.report.changed
    assert "rows like the observation" in repr(result.report)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_numeric_penalty_applies_the_whole_fit_whatever_the_nearest_rows_say():
    whole = ScoringRuleCalibrator(penalty=0)
    result = calibrate(*MEAN, clipped, calibrator=whole, progress=False, random_state=0)
    assert result.calibrator.report_.applied
    assert not result.calibrator.report_.held_back


def test_the_misfit_of_far_rows_is_not_taken_for_the_width_at_the_observation():
    scales = []
    for seed in range(10):
        z, noise = np.random.default_rng(seed).normal(size=(2, 100, 1))
        offsets = 6.7 * np.expm1(0.75 * z)
        terms = curved_terms(offsets, 0 * z, np.empty((100, 0)))
        errors = 5 * z - offsets + noise
        scales.append(fit_trend(terms, errors, 1 + 0 * z, np.ones(100)).scale)
    assert 0.85 < np.mean(scales) < 1.2
