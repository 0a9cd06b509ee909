import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import expm
from scipy.optimize import minimize

from skcalib import ScoringRuleCalibrator
from skcalib._core.energy import energy_scores
from skcalib.calibration import CorrectionWarning
from skcalib.calibration._score.maps import AffineFamily, Terms
from skcalib.calibration._score.objectives import EnergyObjective, EnergyTerms
from skcalib.calibration._score.sample import take_sample
from skcalib.calibration._score.shrinkage import squared_t, trust
from tests.calibration.helpers import coverage, distorted, gain, within_correlation
from tests.posteriors import gaussian

pytestmark = pytest.mark.filterwarnings("error")
seeds = st.integers(0, 10_000)


def fit(X, y, sample_weight=None, **settings):
    settings = {"random_state": 0, "bounds": [None] * y.shape[1], **settings}
    return ScoringRuleCalibrator(**settings).fit(X, y, sample_weight)


@given(seeds, st.sampled_from([0.5, 1.0, 1.5]))
def test_the_fit_undoes_an_affine_distortion(seed, beta):
    rng = np.random.default_rng(seed)
    log = rng.normal(scale=0.3, size=(2, 2))
    matrix, shift = expm(log + log.T), rng.normal(size=2)
    X, y = distorted(seed + 1, 1500, 30, matrix=matrix, shift=shift)

    calibrator = fit(X, y, beta=beta, penalty=0)

    assert_allclose(calibrator.shift_, shift, atol=0.15)
    assert_allclose(calibrator.matrix_ @ np.linalg.inv(matrix), np.eye(2), atol=0.2)


@pytest.mark.parametrize(
    ("family", "matrix"),
    [
        ("shift", np.eye(2)),
        ("diagonal", np.diag([3, 0.5])),
        ("cholesky", np.array([[1.5, 0], [-1, 0.7]])),
    ],
)
def test_each_family_finds_its_own_kind_of_map(family, matrix):
    root = matrix if family == "cholesky" else None
    X, y = distorted(0, 3000, 30, matrix=matrix, shift=[1, -2], root=root)

    calibrator = fit(X, y, family=family)

    assert_allclose(calibrator.shift_, [1, -2], atol=0.12)
    assert_allclose(calibrator.matrix_, matrix, rtol=0.1)  # Zeros are exact.


def test_transform_applies_the_stated_map_about_each_mean():
    X, y = distorted(0, 300, 20, matrix=np.array([[2, 1], [1, 2]]), shift=1)
    calibrator = fit(np.exp(X), np.exp(y), bounds=[(0, None)] * 2, penalty=0)
    mean = X.mean(axis=1, keepdims=True)
    expected = (X - mean) @ calibrator.matrix_.T + mean + calibrator.shift_
    assert_allclose(np.log(calibrator.transform(np.exp(X))), expected, atol=1e-9)


def test_the_affine_fit_does_not_depend_on_the_order_of_the_parameters():
    X, y = distorted(0, 300, 20, matrix=np.eye(3), root=np.tril(np.ones((3, 3))))
    X, order = X[..., [1, 2, 0]] * [0.5, 1, 1], [2, 0, 1]
    expected = fit(X, y).matrix_[np.ix_(order, order)]
    assert_allclose(fit(X[..., order], y[:, order]).matrix_, expected, atol=1e-3)


@pytest.mark.parametrize("n_params", [2, 5])
def test_restoring_a_correlation_keeps_marginals_that_were_right(n_params):
    root = np.linalg.cholesky(0.85 + 0.15 * np.eye(n_params))
    X, y = distorted(0, 2000, 40, matrix=root, root=root)
    corrected = fit(X[:500], y[:500]).transform(X[500:])
    assert_allclose(within_correlation(corrected), root @ root.T, atol=0.06)
    assert_allclose(coverage(corrected, y[500:]), 0.9, atol=0.06)


@pytest.mark.parametrize("scale", [0.5, 1, 2])
@pytest.mark.parametrize(("family", "n_params"), [("affine", 1), ("cholesky", 3)])
def test_nine_draws_give_the_same_scale_as_many(scale, family, n_params):
    X, y = distorted(0, 8000, 9, matrix=scale * np.eye(n_params))
    matrix = fit(X, y, family=family, penalty=0).matrix_
    assert_allclose(matrix.diagonal(), scale, rtol=0.05)


def objective_of(name, beta, *, n_draws=12, local=False):
    X, y = distorted(0, 30, n_draws, matrix=np.eye(3) + 0.4, shift=0.5)
    X[:, 1] = X[:, 0]  # A repeated draw, as from a chain.
    rng, calibrator = np.random.default_rng(0), ScoringRuleCalibrator()
    training = calibrator._read_training(X, y, rng.random(30))
    sample = take_sample(training, calibrator._support, apart=local, rng=rng)
    terms = [Terms.from_columns(rng.normal(size=(30, 3)), sample.weight) for _ in "ab"]
    family = AffineFamily(name, 30, 3, tuple(terms) if local else None)
    return EnergyObjective(EnergyTerms(sample, beta), family)


@pytest.mark.parametrize("name", ["shift", "diagonal", "affine", "cholesky"])
@given(seed=seeds, beta=st.floats(0.3, 1.9), local=st.booleans(), at_zero=st.booleans())
def test_gradients_agree_with_finite_differences(name, seed, beta, local, at_zero):
    objective = objective_of(name, beta, local=local)
    size = objective.family.size
    coef = np.random.default_rng(seed).normal(scale=0.3 * (not at_zero), size=size)

    def value(c):
        return objective(c, np.arange(size))[0]

    gradient = objective(coef, np.arange(size))[1]

    nudges = 1e-6 * np.eye(size)
    assert_allclose(
        gradient,
        [(value(coef + d) - value(coef - d)) / 2e-6 for d in nudges],
        atol=1e-5,
    )


@pytest.mark.parametrize("beta", [0.5, 1.5])
def test_the_fit_is_the_minimum_of_the_exact_weighted_score(beta):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(150, 100, 1)), rng.exponential(2, size=(150, 1))
    weight, mean = np.exp(-y[:, 0] / 4), X.mean(axis=1, keepdims=True)

    def score(p):
        moved = mean + p[0] + p[1] * (X - mean)
        return weight @ energy_scores(moved, y, beta=beta)

    calibrator = fit(X, y, weight, beta=beta, penalty=0)

    found = [calibrator.shift_[0], calibrator.matrix_[0, 0]]
    best = minimize(score, [1, 1], method="Powell", options={"xtol": 0.01}).x
    assert_allclose(found, best, atol=0.08)


def test_a_larger_penalty_gives_a_smaller_correction():
    X, y, _ = gaussian(0, shift=1.0, scale=0.5)
    fits = [fit(X, y, penalty=penalty) for penalty in (0, 0.1, 1, 1e6)]
    shifts = [-calibrator.shift_[0] for calibrator in fits]
    assert shifts == sorted(shifts, reverse=True)
    assert_allclose(fits[-1].transform(X), X, atol=1e-4)


def test_an_exact_posterior_is_usually_left_exactly_as_it_is():
    fits = [fit(*gaussian(seed, 100, 20, 3)[:2]) for seed in range(60)]
    same = [not c.shift_.any() and np.array_equal(c.matrix_, np.eye(3)) for c in fits]
    assert np.mean(same) > 0.5  # Three groups, each switched on one time in nine.


@pytest.mark.parametrize(("n_rows", "rate"), [(20, 0.009), (300, 0.12)])
def test_noise_is_trusted_no_more_often_than_stated(n_rows, rate):
    rng, weight = np.random.default_rng(0), np.full(n_rows, 1 / n_rows)
    t2 = squared_t(rng.normal(size=(n_rows, 12_000)), weight)
    alarms = np.mean([trust(row, n_rows).any() for row in t2.reshape(-1, 4)])
    assert rate / 10 <= alarms < rate + 3 * np.sqrt(rate / 3000)


def test_forty_rows_do_no_harm_to_a_nearly_exact_posterior_of_ten_parameters():
    X, y, _ = gaussian(99, 500, 30, 10, shift=0.05, scale=0.95)
    gains = []
    for seed in range(10):
        few = gaussian(seed, 40, 100, 10, shift=0.05, scale=0.95)[:2]
        gains.append(gain(fit(*few).transform(X), X, y))
    assert min(gains) > -0.008


@pytest.mark.parametrize(("shift", "scale"), [(50, 1), (0, 1e-3), (50, 1e-3), (0, 5)])
def test_gross_faults_are_corrected_in_full(shift, scale):
    X, y, _ = gaussian(0, 1200, 200, 1, shift=shift, scale=scale)
    corrected = fit(X[:600], y[:600]).transform(X[600:])
    assert coverage(corrected, y[600:]) == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize(("n_sims", "n_draws", "n_params"), [(2, 2, 1), (3, 3, 6)])
@pytest.mark.parametrize("family", ["affine", "cholesky", "conditional"])
def test_the_smallest_inputs_give_finite_draws(n_sims, n_draws, n_params, family):
    X, y, _ = gaussian(0, n_sims, n_draws, n_params, shift=3.0)
    assert np.isfinite(fit(X, y, family=family).transform(X)).all()


def test_point_estimates_are_shifted_and_stay_points():
    X, y, _ = gaussian(0, 1000, 5, shift=2.0, scale=0.0)
    with pytest.warns(CorrectionWarning, match="hold the truth in 0%"):
        corrected = fit(X, y).transform(X)
    assert_allclose(corrected - X, -np.sqrt(2), atol=0.1)
    assert_array_equal(np.ptp(corrected, axis=1), 0)


def test_a_correction_that_suits_only_the_logit_scale_is_held_back():
    rng = np.random.default_rng(0)
    y = rng.beta(0.3, 0.3, size=(1500, 1))
    heads = rng.binomial(10, y)[:, None]
    X = rng.beta(1 + heads, 11 - heads, size=(1500, 40, 1))  # Under a flat prior.

    with pytest.warns(CorrectionWarning, match="Held back .* made the score worse"):
        careful = fit(X[:500], y[:500], bounds=[(0, 1)])
    with warnings.catch_warnings(action="ignore"):
        plain = fit(X[:500], y[:500], bounds=[(0, 1)], penalty=0)

    assert gain(plain.transform(X[500:]), X[500:], y[500:]) < -0.05
    assert gain(careful.transform(X[500:]), X[500:], y[500:]) > -0.02


def sparse_counts(seed, n_sims, shape):
    """Return exact draws and truths of a rate whose gamma prior piles up at 0."""
    rng = np.random.default_rng(seed)
    y = rng.gamma(shape, size=(n_sims, 1))
    return rng.gamma(shape + rng.poisson(2 * y)[:, None], 1 / 3, (n_sims, 60, 1)), y


def test_widening_a_logarithm_does_not_throw_draws_far_out():
    def narrow(seed, n_sims):
        X, y = sparse_counts(seed, n_sims, 0.5)
        return (X + X.mean(axis=1, keepdims=True)) / 2, y

    X, y = narrow(99, 2000)
    with pytest.warns(CorrectionWarning, match="A fault remains"):
        fits = [fit(*narrow(seed, 200), bounds=[(0, None)]) for seed in range(12)]
    assert np.mean([gain(c.transform(X), X, y) for c in fits]) > 0.045


def test_noise_that_is_dear_on_the_natural_scale_is_not_kept():
    # These rows show a shift by chance; kept, it costs over 2% of the score.
    X, y = sparse_counts(0, 200, 0.2)
    new_X, new_y = sparse_counts(1, 4000, 0.2)
    unshrunk = fit(X, y, bounds=[(0, None)], penalty=0)
    assert gain(unshrunk.transform(new_X), new_X, new_y) < -0.02
    assert_array_equal(fit(X, y, bounds=[(0, None)]).shift_, 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"family": "eigen"}, "family must be one of"),
        ({"family": None}, "n_coefficients"),
        ({"beta": 2}, r"beta must be a number in \(0, 2\)"),
        ({"beta": np.nan}, "beta must be"),
        ({"penalty": -1}, "penalty"),
        ({"penalty": "none"}, "auto"),
        ({"scoring_rule": "crps"}, "scoring_rule must be"),
        ({"random_state": -1}, "random_state"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        fit(*gaussian(0)[:2], **settings)
