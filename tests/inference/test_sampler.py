import pickle
from threading import Lock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import BayesianRidge, LinearRegression
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcalib import EnergyScorer, PosteriorSampler, ScoringRuleCalibrator
from skcalib.interop import log_prob_from
from tests.posteriors import gaussian

_, THETA, DATA = gaussian(0, n_sims=150, n_draws=1)
SD = np.sqrt(0.5)


def sampler(data, rng, width=1.0, n_draws=40):
    return rng.normal(data / 2, width * SD, size=(n_draws, 2))


def log_density(data, theta, width=1.0):
    return norm.logpdf(theta, data / 2, width * SD).sum(axis=1)


def named(data, rng):
    a, b = sampler(data, rng).T
    return {"b": b, "lp__": a * b, "a": a}


class OnlySamples(BaseEstimator):
    def fit(self, X, y):
        self.ridge_ = BayesianRidge().fit(X, y)
        return self

    def sample_y(self, X, n_samples, random_state):
        mean, std = self.ridge_.predict(X, return_std=True)
        rng = np.random.default_rng(random_state)
        return rng.normal(mean[:, None], std[:, None], (len(X), n_samples))


@pytest.fixture(params=[sampler, BayesianRidge()], ids=["function", "regressor"])
def step(request):
    return PosteriorSampler(request.param, random_state=0).fit(DATA, THETA)


def test_a_row_gets_the_same_draws_in_any_company_and_after_pickling(step):
    draws = step.transform(DATA)

    restored = pickle.loads(pickle.dumps(step))
    assert_allclose(restored.transform(DATA[::-7].tolist()), draws[::-7], atol=1e-12)


def test_repeats_of_a_data_set_get_independent_draws(step):
    step.set_params(n_draws=2000)
    first, second = step.transform(DATA[[0, 0]])[..., 0]

    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1  # 4.5 standard errors.


def test_the_columns_of_a_table_are_matched_by_name(step):
    X, y = pd.DataFrame(DATA, columns=["u", "v"]), pd.DataFrame(THETA, columns=[*"ab"])
    step.fit(X, y)

    assert step.score(X[["v", "u"]], y[["b", "a"]]) == step.score(X, y)


def test_a_function_needs_no_fit_and_a_regressor_does(step):
    if step.sampler is sampler:
        assert_array_equal(clone(step).transform(DATA), step.transform(DATA))
    else:
        with pytest.raises(NotFittedError):
            clone(step).transform(DATA)


def test_draws_do_not_depend_on_n_jobs():
    one, two = (PosteriorSampler(sampler, n_jobs=n, random_state=1) for n in (1, 2))

    assert_array_equal(one.transform(DATA), two.transform(DATA))


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_finds_the_right_setting(routing):
    step = PosteriorSampler(sampler, settings={"n_draws": 20}, random_state=0)
    grid = {"posteriorsampler__settings__width": [0.2, 1.0, 3.0]}
    search = GridSearchCV(
        make_pipeline(step), grid, scoring=EnergyScorer(), cv=2, error_score="raise"
    )

    with config_context(enable_metadata_routing=routing):
        search.fit(DATA, THETA)

    assert search.best_estimator_[0].settings == {"n_draws": 20, "width": 1.0}
    assert step.settings == {"n_draws": 20}


def test_a_setting_can_be_the_resource_of_a_halving_search():
    search = HalvingGridSearchCV(
        PosteriorSampler(sampler, random_state=0),
        {"settings__width": [0.1, 1.0, 4.0]},
        resource="settings__n_draws",
        min_resources=5,
        max_resources=15,
        cv=2,
        error_score="raise",
    ).fit(DATA, THETA)

    assert search.best_params_ == {"settings__width": 1.0, "settings__n_draws": 15}


def test_a_calibrator_after_it_undoes_a_narrow_sampler():
    step = PosteriorSampler(sampler, settings={"width": 0.4}, random_state=0)
    pipeline = make_pipeline(step, ScoringRuleCalibrator(random_state=0))

    draws = pipeline.fit(DATA, THETA).transform(DATA)

    assert_allclose(draws.std(axis=1).mean(axis=0), SD, rtol=0.25)


def test_a_clone_shares_a_sampler_that_cannot_be_copied():
    class Compiled:
        def __init__(self):
            self.lock = Lock()

        def __call__(self, data, rng):
            return sampler(data, rng)

    step = PosteriorSampler(Compiled(), settings={}).fit(DATA)
    twin = clone(step)

    assert twin.sampler is step.sampler
    assert twin.settings is not step.settings
    assert not hasattr(twin, "n_features_in_")


def test_named_draws_follow_y_or_the_names_or_the_prior():
    expected = PosteriorSampler(sampler, random_state=0).transform(DATA)[..., ::-1]
    step = PosteriorSampler(named, random_state=0)

    with pytest.raises(ValueError, match="parameter_names="):
        step.transform(DATA)
    one = step.sample_posterior({"b": norm(), "a": norm()}, None, DATA[0])
    assert_array_equal(one, expected[0])
    y = pd.DataFrame(THETA, columns=["b", "a"])
    assert_array_equal(clone(step).fit_transform(DATA, y), expected)
    step.set_params(parameter_names=["b", "a"])
    assert_array_equal(step.transform(DATA), expected)


def test_n_draws_is_passed_to_a_function_that_names_it_and_thins_any_other():
    def fixed(data, rng):
        return np.arange(12.0)

    def required(data, rng, n_draws):
        return np.zeros(n_draws)

    assert PosteriorSampler(sampler, n_draws=70).transform(DATA).shape[1] == 70
    assert PosteriorSampler(required).transform(DATA).shape[1] == 200
    thinned = PosteriorSampler(fixed, n_draws=3).transform(DATA)
    assert_array_equal(thinned[0, :, 0], [0, 4, 8])
    with pytest.raises(ValueError, match="12 draws; every fit needs at least 13"):
        PosteriorSampler(fixed, n_draws=13).transform(DATA)


def test_a_function_gets_a_copy_of_each_data_set_with_its_dtype_and_shape():
    def count(data, rng):
        counts = np.bincount(data, minlength=2)
        data[:] = 0
        return np.tile(counts, (3, 1))

    ragged = [np.array([0, 1, 1]), np.array([1])]

    assert_array_equal(
        PosteriorSampler(count).transform(ragged)[:, 0], [[1, 2], [0, 1]]
    )
    assert_array_equal(ragged[0], [0, 1, 1])


def test_log_prob_of_a_function_uses_its_settings():
    step = PosteriorSampler(
        sampler, settings={"width": 2.0, "n_draws": 5}, log_density=log_density
    )
    draws = step.transform(DATA)

    expected = norm.logpdf(draws, DATA[:, None] / 2, 2 * SD).sum(axis=2)
    assert_allclose(step.log_prob(DATA, draws[:, 0]), expected[:, 0])
    assert_allclose(log_prob_from(step, DATA, draws), expected)
    assert not hasattr(PosteriorSampler(sampler), "log_prob")
    assert not hasattr(PosteriorSampler(OnlySamples()), "log_prob")


@pytest.mark.parametrize(
    "regressor",
    [BayesianRidge(), make_pipeline(StandardScaler(), BayesianRidge()), OnlySamples()],
)
def test_a_regressor_learns_the_gaussian_posterior(regressor):
    _, theta, data = gaussian(1, n_sims=3000, n_draws=1)
    step = PosteriorSampler(regressor, n_draws=4000, random_state=0).fit(data, theta)

    draws = step.transform([[1.0, -1.0]])[0]

    assert_allclose(draws.mean(axis=0), [0.5, -0.5], atol=0.09)
    assert_allclose(np.cov(draws.T), np.eye(2) / 2, atol=0.07)
    if hasattr(step, "log_prob"):
        peak = step.log_prob([[1.0, -1.0]], [[0.5, -0.5]])
        assert_allclose(peak, -np.log(np.pi), atol=0.08)


def test_a_regressor_that_memorises_gives_out_of_fold_draws_in_fit_transform():
    regressor = GaussianProcessRegressor(alpha=1e-8, optimizer=None)
    step = PosteriorSampler(regressor, random_state=0)
    data, theta = 30 * DATA[:40], THETA[:40]

    held_out = step.fit_transform(data, theta).mean(axis=1)

    assert len(step.regressors_) == 1
    assert np.abs(step.transform(data).mean(axis=1) - theta).max() < 0.01
    assert np.abs(held_out - theta).mean() > 0.3


def test_a_frozen_regressor_is_not_fitted_again():
    frozen = FrozenEstimator(BayesianRidge().fit(DATA, THETA[:, 0] + 100))

    draws = PosteriorSampler(frozen).fit_transform(DATA, THETA[:, 0])

    assert draws.mean() == pytest.approx(100, abs=0.5)
    with pytest.raises(ValueError, match=r"gives 1 parameter.*y has 2"):
        PosteriorSampler(frozen).fit(DATA, THETA)


def test_a_regressor_keeps_to_its_budget_in_sample_posterior():
    step = PosteriorSampler(BayesianRidge(), n_simulations=300, random_state=0)

    draws = step.sample_posterior(norm(), lambda theta, rng: rng.normal(theta), [2.0])

    assert step.n_simulator_calls_ == 300
    assert draws.mean() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (PosteriorSampler("nuts"), "must be a function"),
        (PosteriorSampler(lambda data: data), r"sampler\(data, rng\)"),
        (PosteriorSampler(sampler, settings={"widht": 1}), "widht"),
        (PosteriorSampler(sampler, settings=[1]), "must be a dict"),
        (PosteriorSampler(sampler, n_draws=0), "n_draws must be"),
        (PosteriorSampler(sampler, n_simulations=9), "n_simulations has no effect"),
        (PosteriorSampler(BayesianRidge(), settings={"tol": 1}), "settings has no"),
        (PosteriorSampler(LinearRegression()), "gives no posterior draws"),
        (PosteriorSampler(lambda x, rng: [[0, np.nan]]), "NaN.*simulation 0"),
        (PosteriorSampler(lambda x, rng: np.ones((4, 9, 2))), "Join chains"),
        (PosteriorSampler(lambda x, rng: np.ones((2, 50))), "2 parameter"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(step, message):
    with pytest.raises((TypeError, ValueError), match=message):
        step.fit_transform(DATA, THETA)


def test_errors_name_the_row_and_the_key():
    step = PosteriorSampler(lambda data, rng: [1 / int(data)])

    with pytest.raises(ZeroDivisionError, match="row 2 of X"):
        step.transform([1, 1, 0])
    with pytest.raises(ValueError, match="NaN or infinity in simulation 1"):
        step.transform([1, np.nan])
    with pytest.raises(ValueError, match="as settings__width"):
        step.set_params(sampler__width=2)


def test_names_in_another_order_than_y_or_the_prior_are_refused():
    step = PosteriorSampler(
        lambda data, rng: {"a": np.zeros(5), "b": np.ones(5)},
        parameter_names=["b", "a"],
    )

    with pytest.raises(ValueError, match="order of y"):
        step.fit([[0.0]], pd.DataFrame({"a": [0.0], "b": [1.0]}))
    with pytest.raises(ValueError, match="order of the prior"):
        step.sample_posterior({"a": norm(), "b": norm()}, None, [0.0])
