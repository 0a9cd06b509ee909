import warnings
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skcalib import CoverageCalibrator
from skcalib.calibration import CorrectionWarning
from skcalib.calibration._coverage.quantiles import anderson_darling
from tests.calibration.helpers import coverage, gain
from tests.posteriors import gaussian

pytestmark = pytest.mark.filterwarnings("error")


def fit(X, y, sample_weight=None, bounds=None):
    calibrator = CoverageCalibrator(bounds=[bounds] * y.shape[1], random_state=0)
    return calibrator.fit(X, y, sample_weight)


@pytest.mark.parametrize(
    "truth",
    [stats.norm(0, 6), stats.norm(4), stats.norm(0, 0.2), stats.t(2), stats.expon()],
    ids=["narrow", "biased", "wide", "tails", "skewed"],
)
def test_every_level_is_repaired(truth):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(6000, 99, 1)), truth.rvs((6000, 1), random_state=rng)
    # 99 normal draws cannot be made to reach the last percent of a longer tail.
    is_longer = truth.dist.name != "norm"
    with pytest.warns(match="too light a tail") if is_longer else nullcontext():
        corrected = fit(X[:3000], y[:3000]).transform(X[3000:])
    levels = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    quantiles = np.quantile(corrected, levels, axis=1, method="weibull")
    assert_allclose(np.mean(y[3000:] < quantiles, axis=(1, 2)), levels, atol=0.045)


def test_nine_draws_come_out_with_uniform_ranks():
    X, y, _ = gaussian(0, 12_000, 9, 1, scale=0.5)
    corrected = fit(X[:6000], y[:6000]).transform(X[6000:])
    ranks = np.sum(corrected < y[6000:, None], axis=1).ravel()
    assert_allclose(np.bincount(ranks) / 6000, 0.1, atol=0.025)


def test_draws_keep_their_order_and_go_past_their_range():
    X, y, _ = gaussian(0, shift=0.5, scale=0.3)
    corrected = fit(X, y).transform(X)
    assert_array_equal(np.argsort(corrected, axis=1), np.argsort(X, axis=1))
    assert np.all(np.ptp(corrected, axis=1) > 1.5 * np.ptp(X, axis=1))


def test_breaking_ties_adds_no_dependence():
    rng = np.random.default_rng(0)
    X, y = np.zeros((300, 500, 2)), rng.binomial(1, 0.5, size=(300, 2))
    corrected = fit(X, y, bounds=(0, 1)).transform(X[0])
    assert_allclose(corrected.mean(axis=0), 0.5, atol=0.15)
    assert abs(np.corrcoef(corrected.T)[0, 1]) < 0.15


@pytest.mark.parametrize("coin", [False, True])
def test_exact_marginals_are_mostly_left_exactly_as_they_are(coin):
    X, y, _ = gaussian(0, 200, 9, 100)
    X, y = (X > 0, y > 0) if coin else (X, y)
    assert np.mean(np.all(fit(X, y).transform(X) == X, axis=(0, 1))) > 0.72


def test_forty_rows_do_little_harm():
    X, y, _ = gaussian(99, 500, 30, 10)
    fits = (fit(*gaussian(seed, 40, 30, 10)[:2]) for seed in range(10))
    assert min(gain(c.transform(X), X, y) for c in fits) > -0.008


def test_forty_rows_repair_a_clear_fault():
    X, y, _ = gaussian(0, 540, 30, 10, scale=0.4)
    assert coverage(fit(X[:40], y[:40]).transform(X[40:]), y[40:]).mean() > 0.8


def test_a_repair_that_spoils_the_score_is_held_back_for_that_parameter_alone():
    rng = np.random.default_rng(0)
    y = np.column_stack([rng.beta(0.3, 0.3, 2000), rng.uniform(size=2000)])
    heads, trust = rng.binomial(10, y)[:, None], np.array([1, 3])
    # The first has the wrong prior, and the second counts its data three times.
    X = rng.beta(1 + trust * heads, 1 + trust * (10 - heads), size=(2000, 60, 2))

    with pytest.warns(UserWarning, match=r"Held back .* for theta\[0\]: "):
        calibrator = fit(X[:500], y[:500], bounds=(0, 1))

    X, y = X[500:], y[500:]
    corrected, ends = calibrator.transform(X), calibrator.predict_interval(X)
    assert gain(corrected[..., :1], X[..., :1], y[:, :1]) > -0.015
    assert coverage(corrected, y)[1] == pytest.approx(0.9, abs=0.05)
    inside = (ends[..., 0] <= y) & (y <= ends[..., 1])
    assert_allclose(inside.mean(axis=0), 0.9, atol=0.05)


def test_the_anderson_darling_statistic_agrees_with_its_integral():
    levels, grid = np.random.default_rng(0).random(20), np.arange(0.5, 1e5) / 1e5
    ecdf = np.searchsorted(np.sort(levels), grid) / 20
    expected = 20 * np.mean((ecdf - grid) ** 2 / (grid * (1 - grid)))
    assert anderson_darling(levels, np.full(20, 0.05)) == pytest.approx(expected, 1e-3)


def wrong_posteriors(kind, rng, shape):
    """Return draws, truths and bounds; each parameter is a repeat of the experiment."""
    noise = rng.normal(size=(shape[0], 7, shape[1]))
    if kind == "skewed":
        return np.exp(0.2 * noise), rng.exponential(size=shape), (0, None)
    if kind == "counts":
        return rng.poisson(2, noise.shape), rng.poisson(4, shape), (0, None)
    if kind == "atom":
        return np.exp(noise), np.maximum(rng.normal(0.5, size=shape), 0), (0, None)
    if kind == "stuck":
        stays = rng.random((shape[0], 1, shape[1])) < 0.3
        return np.where(stays, noise[:, :1], noise), rng.normal(size=shape), None
    return 3 + 0.1 * noise, rng.standard_cauchy(shape), None


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["far", "skewed", "stuck", "counts", "atom"])
@pytest.mark.parametrize(("n_sims", "level"), [(19, 0.9), (25, 0.8)])
def test_each_tail_is_missed_as_rarely_as_guaranteed(kind, n_sims, level):
    X, y, bounds = wrong_posteriors(kind, np.random.default_rng(0), (n_sims + 40, 600))
    with warnings.catch_warnings(action="ignore", category=CorrectionWarning):
        calibrator = fit(X[:n_sims], y[:n_sims], bounds=bounds)

    low, high = np.moveaxis(calibrator.predict_interval(X[n_sims:], level=level), 2, 0)

    misses = np.array([np.mean(y[n_sims:] < low), np.mean(y[n_sims:] > high)])
    exact = np.floor((n_sims + 1) * (1 - level) / 2 + 1e-9) / (n_sims + 1)
    assert np.all(misses < exact + 0.01)  # Four standard errors.
    if kind not in ("counts", "atom"):  # Ties can only add coverage.
        assert np.all(misses > exact - 0.01)
    assert bounds is None or low.min() >= 0


def test_weighted_intervals_cover_under_the_prior():
    rng = np.random.default_rng(0)
    y = rng.normal(scale=2, size=(3000, 1))
    weight, X = np.exp(-3 * y[:, 0] ** 2 / 8), rng.normal(size=(3000, 200, 1))
    ends = fit(X, y, weight).predict_interval(X).mean(axis=0)
    assert_allclose(ends, [[-1.645, 1.645]], atol=0.15)


def test_too_few_simulations_give_the_whole_support_and_say_so():
    X, y, _ = gaussian(0, 18)
    with pytest.warns(UserWarning, match="at least 19 simulations"):
        ends = fit(X, y, bounds=(-9, None)).predict_interval(X[0])
    assert_array_equal(ends, [[-9, np.inf]] * 2)


def test_fewer_draws_than_in_fit_are_warned_of():
    X, y, _ = gaussian(0)
    with pytest.warns(UserWarning, match="X has 9 draws and fit saw 50"):
        fit(X, y).predict_interval(X[:, :9])


def test_intervals_take_the_form_of_the_input_and_agree_with_the_draws():
    X, y, _ = gaussian(0, 500, 199, scale=0.5)
    calibrator = fit(X, pd.DataFrame(y, columns=["a", "b"]))
    ends = calibrator.predict_interval(X)
    assert ends.shape == (500, 2, 2)
    inside = np.mean((ends[..., 0] <= y) & (y <= ends[..., 1]), axis=0)
    assert_allclose(inside, coverage(calibrator.transform(X), y), atol=0.025)
    table = calibrator.predict_interval(pd.DataFrame(X[0, :, ::-1], columns=["b", "a"]))
    assert list(table.index) == ["b", "a"]
    assert_allclose(table.loc[["a", "b"], ["low", "high"]], ends[0])
    flat = CoverageCalibrator().fit(X[..., 0], y[:, 0])
    assert_allclose(flat.predict_interval(X[..., 0]), ends[:, 0])
    assert_allclose(flat.predict_interval(X[0, :, 0]), ends[0, 0])
    with pytest.raises(ValueError, match="level must be"):
        calibrator.predict_interval(X, level=90)
