import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.stats import norm
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import HuberRegressor, LinearRegression, Ridge
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    TimeSeriesSplit,
    cross_validate,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR
from sklearn.utils.estimator_checks import parametrize_with_checks

from skcalib import CalibratedRegressor, EnergyScorer


def calibrated(regressor, **settings):
    return CalibratedRegressor(regressor, random_state=0, **settings)


def coverage(model, X, y):
    ends = model.predict_interval(X)
    return np.mean((ends[..., 0] <= y) & (y <= ends[..., 1]), axis=0)


def linear(n_rows, seed=0, sd=lambda X: 1.0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n_rows, 2))
    return X, 2 * X[:, 0] + sd(X) * rng.normal(size=n_rows)


def patients(n_groups, n_visits, seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(n_groups), n_visits)
    X = rng.normal(size=(n_groups, 3))[groups] + rng.normal(0, 0.02, (len(groups), 3))
    y = X[:, 0] + rng.normal(size=n_groups)[groups] + rng.normal(0, 0.2, len(groups))
    return X, y, groups


@pytest.mark.slow
@pytest.mark.newest
@parametrize_with_checks([CalibratedRegressor(Ridge(), cv=2)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_widths_follow_a_feature_that_the_regressor_has_no_use_for():
    X, y = linear(1500, sd=lambda X: np.exp(X[:, 1]))
    model = calibrated(make_pipeline(StandardScaler(), Ridge())).fit(X, y)
    new, levels = np.array([[0.5, -0.7], [-0.5, 0.7]]), [0.1, 0.5, 0.9]

    errors = model.predict_quantiles(new, levels) - 2 * new[:, :1]

    assert_allclose(errors / np.exp(new[:, 1:]), [norm.ppf(levels)] * 2, atol=0.35)
    assert "stretch follows" in model.report_[0]


def test_intervals_quantiles_and_draws_describe_one_skewed_law():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 1))
    model = calibrated(Ridge()).fit(X, X[:, 0] + rng.exponential(size=2000))

    quantiles = model.predict_quantiles([[0.0]], [0.95, 0.05])[0]
    draws = model.sample_y([[0.0]], 20_000)[0]

    assert_allclose(quantiles, -np.log([0.05, 0.95]), rtol=0.15, atol=0.1)
    assert_allclose(model.predict_interval([[0.0]])[0], quantiles[::-1], atol=0.05)
    assert_allclose(np.quantile(draws, [0.95, 0.05]), quantiles, rtol=0.05, atol=0.01)


def test_the_point_prediction_loses_a_clear_bias_and_ignores_an_outlier():
    X, y = linear(300)
    biased = FrozenEstimator(Ridge().fit(X, y + 3))
    assert calibrated(biased).fit(X, y).predict([[0, 0]]) == pytest.approx(0, abs=0.4)
    y[0] = 1e6
    model = calibrated(HuberRegressor()).fit(X, y)
    assert model.predict([[0, 0]]) == pytest.approx(0, abs=0.3)


def test_rows_without_noise_do_not_give_the_others_wild_tails():
    X, y = linear(1200)
    y = np.where(X[:, 1] > 0, np.exp(y / 2 + 3), 0)
    trees = HistGradientBoostingRegressor(loss="poisson", max_iter=30)
    model = calibrated(trees, cv=3).fit(X[:600], y[:600])
    error = np.abs(model.estimators_[0].predict(X[600:]) - y[600:]).mean()
    assert -EnergyScorer(scale=1)(model, X[600:], y[600:]) < error


def test_a_frozen_regressor_has_the_split_conformal_intervals():
    X, y = linear(59)
    frozen = FrozenEstimator(DummyRegressor(strategy="constant", constant=7).fit(X, y))
    model = calibrated(frozen).fit(X, y)

    # Of 60 exchangeable values, the new one is below the third of the rest in 5%.
    assert_allclose(model.predict_interval(X[:1])[0], np.sort(y)[[2, -3]], rtol=1e-7)
    with pytest.warns(UserWarning, match="need 199 held-out rows"):
        assert np.isinf(model.predict_interval(X, level=0.99)).all()


def test_tied_targets_stay_inside():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 1)), 0.1 * rng.integers(1, 3, size=40)
    frozen = FrozenEstimator(DummyRegressor().fit(X, y + 1 / 3))
    assert coverage(calibrated(frozen).fit(X, y), X, y) == 1


class Lognormal(RegressorMixin, BaseEstimator):
    """Knows that the skew changes sign with the first feature."""

    def fit(self, X, y):
        self.fitted_ = True
        return self

    def predict(self, X):
        return np.sign(X[:, 0])

    def predict_draws(self, X, n_draws, rng):
        return np.sign(X[:, :1]) * rng.lognormal(0, 0.8, (len(X), n_draws))


def test_a_regressor_keeps_its_own_shape_if_that_scores_better():
    X, _ = linear(1000)
    y = Lognormal().predict_draws(X, 1, np.random.default_rng(1))[:, 0]
    model = calibrated(Lognormal()).fit(X, y)

    ends = model.predict_interval(np.array([[0.5, 0], [-0.5, 0]]), level=0.8)

    exact = np.exp(0.8 * norm.ppf([0.1, 0.9]))
    assert_allclose(ends, [exact, -exact[::-1]], rtol=0.3)
    assert "own spread" in model.report_[0]


@pytest.mark.parametrize("regressor", [Ridge(), SVR(kernel="linear")], ids=repr)
def test_several_targets_keep_their_dependence(regressor):
    X, noise = linear(200)[0], np.random.default_rng(1).normal(size=(200, 2))
    y = np.c_[X[:, 0] + noise[:, 0], X[:, 1] - 2.4 * noise[:, 0] + 1.8 * noise[:, 1]]
    model = calibrated(regressor).fit(X, pd.DataFrame(y, columns=["a", "b"]))

    draws = model.sample_y(X[:3], 2000)

    assert draws.shape == (3, 2, 2000)
    swapped = pd.DataFrame(y[:, ::-1], columns=["b", "a"])
    assert model.score(X, swapped) == model.score(X, y)
    assert EnergyScorer()(model, X, swapped) == EnergyScorer()(model, X, y)
    assert model.predict_interval(X).shape == (200, 2, 2)
    assert model.predict_quantiles(X, [0.5]).shape == (200, 2, 1)
    assert np.corrcoef(draws[0])[0, 1] == pytest.approx(-0.8, abs=0.1)
    assert_allclose(draws.std(axis=2).mean(axis=0), [1, 3], rtol=0.25)


@pytest.mark.parametrize("cv", [GroupKFold(), 5], ids=repr)
def test_new_groups_are_covered(cv):
    X, y, groups = patients(300, 4, 0)
    model = calibrated(KNeighborsRegressor(), cv=cv).fit(X, y, groups=groups)
    assert coverage(model, *patients(3000, 1, 1)[:2]) == pytest.approx(0.9, abs=0.06)


def test_a_few_groups_do_not_teach_their_own_errors_as_widths():
    new, covered = patients(1000, 1, 99)[:2], []
    for seed in range(30):
        X, y, groups = patients(25, 12, seed)
        covered.append(coverage(calibrated(Ridge()).fit(X, y, groups=groups), *new))
    assert np.mean(covered) == pytest.approx(0.89, abs=0.05)


def test_a_splitter_that_cuts_groups_gets_a_warning():
    X, y, groups = patients(10, 4, 0)
    with pytest.warns(UserWarning, match="both sides of a split"):
        calibrated(Ridge(), cv=KFold(3)).fit(X, y, groups=groups)


class KnowsItsPast(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.last_ = X[:, 0].max()
        return self

    def predict(self, X):
        return np.where(X[:, 0] > self.last_, 0.0, 1000.0)


def test_a_forward_split_never_learns_from_the_future():
    X, y = np.arange(300.0)[:, None], np.random.default_rng(0).normal(size=300)
    model = calibrated(KnowsItsPast(), cv=TimeSeriesSplit()).fit(X, y)
    assert_allclose(model.predict_interval(X[-1:] + 1), [[-1.64, 1.64]], atol=0.7)


@pytest.mark.parametrize("regressor", [LinearRegression(), DummyRegressor()], ids=repr)
@pytest.mark.parametrize(
    "cv", [LeaveOneOut(), RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)]
)
def test_held_out_predictions_do_not_give_their_targets_away(regressor, cv):
    model = calibrated(regressor, cv=cv).fit(*linear(120))
    assert coverage(model, *linear(2000, 1)) > 0.8


@pytest.mark.parametrize("routing", [False, True])
def test_weights_and_groups_reach_a_search_inside_a_pipeline(routing):
    X, y = linear(80, sd=lambda X: 0.1)
    weight = np.arange(80) % 2
    y[weight == 0] *= -1
    with config_context(enable_metadata_routing=routing):
        scaler, ridge = StandardScaler(), Ridge(0.01)
        if routing:
            scaler.set_fit_request(sample_weight=False)
            ridge.set_fit_request(sample_weight=True).set_score_request(
                sample_weight=True
            )
        search = GridSearchCV(ridge, {}, cv=GroupKFold(2))
        model = calibrated(make_pipeline(scaler, search), cv=2)
        model.fit(X, y, weight, groups=np.arange(80) // 4)

    assert_allclose(model.predict_interval([[1.0, 0.0]]), [[1.83, 2.17]], atol=0.25)


def test_cross_validate_routes_groups_and_scores_draws():
    X, y, groups = patients(40, 4, 0)
    with config_context(enable_metadata_routing=True):
        results = cross_validate(
            calibrated(KNeighborsRegressor(3), cv=GroupKFold(3)),
            X,
            y,
            cv=GroupKFold(2),
            scoring=EnergyScorer(scale=1),
            params={"groups": groups},
            error_score="raise",
        )
    assert np.all(results["test_score"] > -1.3)


def test_a_regressor_without_weights_says_so():
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        calibrated(KNeighborsRegressor()).fit(*linear(30), np.ones(30))


@pytest.mark.parametrize("library", [pd, pl])
def test_text_sets_the_width_and_a_dropped_column_plays_no_part(library):
    if library is pl and sklearn.__version__.startswith("1.6"):
        pytest.skip("Its ColumnTransformer cannot find a column of polars 2 by name.")
    rng = np.random.default_rng(0)
    kind = rng.choice(["calm", "wild"], 400)
    y = rng.normal(size=400) * np.where(kind == "wild", 5, 1)
    X = library.DataFrame({"kind": kind, "answer": y})
    encode = make_column_transformer((OneHotEncoder(), ["kind"]))
    model = calibrated(make_pipeline(encode, Ridge())).fit(X, y)

    new = library.DataFrame({"answer": [9.0, 9.0], "kind": ["calm", "wild"]})

    assert_allclose(np.ptp(model.predict_interval(new), axis=1), [3.3, 16.4], rtol=0.3)
    assert list(model.feature_names_in_) == ["kind", "answer"]


def test_gaps_documents_and_sparse_rows_reach_the_regressor():
    X, y = linear(100)
    trees = HistGradientBoostingRegressor(max_iter=2)
    words = ["up" if x > 0 else "down" for x in X[:, 0]]
    for regressor, given, new in [
        (trees, X, [[np.nan, np.inf]]),
        (trees, pd.DataFrame({"bin": pd.cut(X[:, 0], 3)}), None),
        (make_pipeline(CountVectorizer(), Ridge()), words, ["up or so"]),
        (make_pipeline(StandardScaler(with_mean=False), Ridge()), csr_array(X), X[:1]),
    ]:
        model = calibrated(regressor, cv=2).fit(given, y)
        assert np.isfinite(model.predict_interval(given if new is None else new)).all()


@pytest.mark.slow
def test_results_depend_on_neither_units_nor_jobs_nor_pickling():
    X, y = linear(150, sd=lambda X: np.exp(X[:, 1]))
    regressor = TransformedTargetRegressor(LinearRegression())
    expected = calibrated(regressor).fit(X, y).predict_interval(X)

    model = calibrated(regressor).fit(1e3 * X, 1e-6 * y + 1)
    assert_allclose(1e6 * (model.predict_interval(1e3 * X) - 1), expected, atol=0.01)
    model = pickle.loads(pickle.dumps(calibrated(regressor, n_jobs=2).fit(X, y)))
    assert_array_equal(model.predict_interval(X), expected)
