import itertools
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from skcalib import EnergyScorer, ScoringRuleCalibrator
from skcalib.calibration._score.conditional.projection_pursuit import best_subset
from tests.calibration.helpers import coverage, distorted, gain, within_correlation
from tests.posteriors import gaussian

pytestmark = pytest.mark.filterwarnings("error")
conditional = partial(ScoringRuleCalibrator, family="conditional", random_state=0)


def simulate(seed, n_sims, mean, log_sd, n_features=6):
    """Return standard normal draws, truths, data and the exact draws."""
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(n_sims, n_features))
    noise = rng.normal(size=(n_sims, 41, 1))
    exact = noise * np.exp(np.reshape(log_sd(data.T), (-1, 1, 1)))
    exact += np.reshape(mean(data.T), (-1, 1, 1))
    return noise[:, 1:], exact[:, 0], data, exact[:, 1:]


def none(data):
    return 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mean", "log_sd", "n_features"),
    [
        (lambda x: 0.6 * np.tanh(2 * (x[0] - x[3])), none, 6),
        (lambda x: 0.5 * x[1] ** 2, none, 6),
        (lambda x: 0.8 * x[1] * x[2], none, 6),
        (lambda x: np.sin(2 * x[5]), none, 100),
        (lambda x: 0.2 * np.cos(np.arange(40)) @ x, none, 40),
        (lambda x: 3 * np.log(x.std(axis=0)), none, 20),
        (none, lambda x: 0.8 * x[4], 6),
        (lambda x: 10 * x[0], lambda x: 0.5 * x[1] - 1, 3),
    ],
    ids=["step", "square", "product", "wave", "dense", "variance", "scale", "both"],
)
def test_most_of_the_gap_to_the_exact_posterior_is_closed(mean, log_sd, n_features):
    X, y, data, _ = simulate(0, 2000, mean, log_sd, n_features)
    calibrator = conditional(bounds=[None]).fit(X, y, data=data)
    X, y, data, exact = simulate(1, 5000, mean, log_sd, n_features)

    corrected = calibrator.transform(X, data=data)

    assert gain(corrected, X, y) > 0.8 * gain(exact, X, y)
    assert coverage(corrected, y) == pytest.approx(0.9, abs=0.04)


def test_without_data_a_bias_that_goes_with_the_width_is_removed():
    rng = np.random.default_rng(0)
    width = np.exp(rng.normal(size=(3000, 1, 1)))
    X, y = width * rng.normal(1, size=(3000, 40, 1)), rng.normal(0, width[:, 0])
    corrected = conditional(bounds=[None]).fit(X[:1000], y[:1000]).transform(X)
    bias = (corrected / width).mean(axis=(1, 2))
    for rows in np.array_split(np.argsort(width.ravel()), 3):
        assert abs(bias[rows].mean()) < 0.2


def test_many_features_and_few_rows_do_not_make_the_posterior_too_narrow():
    model = partial(simulate, mean=lambda x: 0.3 * x.sum(0), log_sd=none, n_features=80)
    X, y, data, _ = model(0, 150)
    calibrator = conditional(bounds=[None]).fit(X, y, data=data)
    X, y, data, _ = model(1, 1000)
    assert coverage(calibrator.transform(X, data=data), y) > 0.8


def test_a_prior_that_is_twenty_times_too_wide_is_narrowed_in_full():
    model = partial(simulate, mean=lambda x: x[0], log_sd=lambda x: -3, n_features=2)
    X, y, data, _ = model(0, 1000)
    corrected = conditional(bounds=[None]).fit_transform(X, y, data=data)
    assert corrected.std(axis=1).mean() == pytest.approx(np.exp(-3), rel=0.15)
    frozen = conditional(bounds=[None], penalty=1e6).fit_transform(X, y, data=data)
    assert_allclose(frozen, X, atol=1e-3)


def test_the_shared_matrix_is_found_from_few_draws_too():
    root = np.linalg.cholesky(0.6 + 0.4 * np.eye(4))
    X, y = distorted(0, 1500, 20, matrix=root, root=root)
    data = np.random.default_rng(1).normal(size=(1500, 1))
    corrected = conditional(bounds=[None] * 4).fit_transform(X, y + data, data=data)
    assert_allclose(within_correlation(corrected), root @ root.T, atol=0.12)


def test_with_nothing_local_to_learn_it_is_usually_the_affine_map():
    same = []
    for seed in range(8):
        X, y, data = gaussian(seed, 200, 20, 1, shift=1.0)
        found = conditional(bounds=[None]).fit_transform(X, y, data=data)
        expected = conditional(bounds=[None], family="affine").fit_transform(X, y)
        same.append(np.array_equal(found, expected))
    assert sum(same) >= 6


def test_weights_keep_it_from_learning_the_posterior_of_the_proposal():
    rng = np.random.default_rng(0)
    y = rng.normal(scale=2, size=(3000, 1))
    data, X = y + rng.normal(size=y.shape), rng.normal(size=(3000, 30, 1))

    def slope(weight):
        calibrator = conditional(bounds=[None]).fit(X, y, weight, data=data)
        low, high = calibrator.transform(X[[0, 0]], data=[[-1], [1]]).mean(axis=(1, 2))
        return (high - low) / 2

    assert slope(None) == pytest.approx(0.8, abs=0.08)
    assert slope(np.exp(-3 * y[:, 0] ** 2 / 8)) == pytest.approx(0.5, abs=0.08)


# The prior for a posterior: all of the correction comes from the data.
_, Y, DATA = gaussian(0, 200)
X = np.random.default_rng(1).normal(size=(200, 20, 2))
FREE = [None, None]


@pytest.fixture(scope="module")
def fitted():
    data = pd.DataFrame(DATA, columns=["u", "v"])
    return conditional(bounds=FREE).fit(X, Y, data=data)


@pytest.mark.parametrize("place", [0, 1])  # One is scored and the other is not.
def test_one_wild_draw_does_not_hide_the_fault(place):
    x = X.copy()
    x[3, place] = 1e4
    calibrator = conditional(bounds=FREE).fit(x, Y, data=DATA)
    assert gain(calibrator.transform(X, data=DATA), X, Y) > 0.2


def test_it_depends_on_neither_units_nor_n_jobs(fitted):
    unit, data = np.array([1e6, 1e-3]), DATA * [1e-4, 1] + [0, 1e3]
    with parallel_config(backend="threading"):
        other = conditional(bounds=FREE, n_jobs=2).fit(X * unit, Y * unit, data=data)
    found = other.transform(X * unit, data=data) / unit
    assert gain(found, X, Y) > 0.2
    assert_allclose(found, fitted.transform(X, data=DATA), atol=1e-3)


def test_one_posterior_takes_its_one_data_set_in_any_form(fitted):
    frame = pd.DataFrame(DATA, columns=["u", "v"])[["v", "u"]]
    expected = fitted.transform(X, data=DATA)[5]
    for data in (DATA[5], DATA[5:6], list(DATA[5]), frame.iloc[5], frame[5:6]):
        assert_allclose(fitted.transform(X[5], data=data), expected)


def test_data_may_be_scalars_or_matrices_and_parameters_constant():
    x, y = (np.insert(values[..., :1], 0, 3.0, axis=-1) for values in (X, Y))
    for data in (DATA[:, 0], np.tile(DATA[:, None], (1, 5, 1)).round().astype(int)):
        calibrator = conditional(bounds=FREE).fit(x, y, data=data)
        corrected = calibrator.transform(x, data=data)
        assert_allclose(calibrator.transform(x[0], data=data[0]), corrected[0])
        assert_array_equal(corrected[..., 0], 3.0)
        assert gain(corrected, x, y) > 0.2


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "fitted with data="),
        (DATA[:9], r"shape \(200, 2\)"),
        (DATA[:, :1], r"shape \(2,\); got shape \(200, 1\)"),
        (np.where(np.arange(200)[:, None] == 7, np.nan, DATA), "data set 7"),
    ],
)
def test_wrong_data_are_named(fitted, data, message):
    with pytest.raises(ValueError, match=message):
        fitted.transform(X, data=data)


def test_too_large_data_are_refused_with_the_way_out():
    with pytest.raises(ValueError, match=r"at most 2,000 numbers.*summaries"):
        conditional().fit(X, Y, data=np.zeros((200, 50, 50)))


def test_data_far_from_any_seen_give_a_warning_and_no_wild_shift(fitted):
    with pytest.warns(UserWarning, match="far outside the range seen in fit"):
        corrected = fitted.transform(X[0], data=[1e6, 0])
    assert np.abs(corrected).max() < 10


@pytest.mark.parametrize("scoring", [EnergyScorer(), None], ids=["scorer", "default"])
def test_data_pass_through_pipelines_and_scorers(fitted, scoring):
    if scoring is None and sklearn.__version__.startswith("1.6"):
        pytest.skip("The default scorer of 1.6 routes nothing to a pipeline's steps.")
    pipeline = make_pipeline(conditional(bounds=FREE), EnergyScorer())
    pipeline.fit(X, Y, scoringrulecalibrator__data=DATA)
    expected = fitted.score(X, Y, data=DATA)
    assert EnergyScorer()(pipeline, X, Y, data=DATA) == pytest.approx(expected)
    with config_context(enable_metadata_routing=True):
        assert pipeline.fit(X, Y, data=DATA).score(X, Y, data=DATA) == expected
        scores = cross_val_score(
            pipeline,
            X,
            Y,
            cv=2,
            scoring=scoring,
            params={"data": DATA},
            error_score="raise",
        )
    assert scores.mean() > 0.85 * EnergyScorer().score(X, Y)


def test_best_subset_agrees_with_trying_every_subset():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 6)) + 3 * rng.normal(size=(200, 1))
    y = x @ [1, -1, 0, 0, 0.5, 0] + rng.normal(size=200)

    def fit(subset):
        return np.linalg.lstsq(x * subset, y)[0]

    def cost(subset):
        return np.sum((y - x @ fit(subset)) ** 2) + 10 * sum(subset)

    expected = fit(min(itertools.product([0, 1], repeat=6), key=cost))
    assert_allclose(best_subset(x.T @ x, y @ x, np.full(6, 10.0)), expected, atol=1e-6)
