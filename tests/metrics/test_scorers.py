"""Every scorer in scikit-learn's tools, and the two that score estimators only."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn import clone, config_context
from sklearn.base import BaseEstimator
from sklearn.datasets import load_diabetes
from sklearn.exceptions import NotFittedError
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    KFold,
    cross_val_score,
    cross_validate,
    learning_curve,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from skcalib.calibration import ScoringRuleCalibrator
from skcalib.metrics import (
    C2STScorer,
    EnergyScorer,
    LogProbScorer,
    MMDScorer,
    ReferenceScorer,
    moment_errors,
    negative_log_prob,
    wasserstein,
)
from tests.posteriors import gaussian

X, y = load_diabetes(return_X_y=True)
MEAN, STD = BayesianRidge().fit(X, y).predict(X[:2], return_std=True)
REFERENCES = np.random.default_rng(0).normal(MEAN, STD, size=(300, 2)).T[..., None]
SCORERS = {
    "c2st": C2STScorer(classifier=GaussianNB(), n_draws=30),
    "energy": EnergyScorer(n_draws=30),
    "log_prob": LogProbScorer(),
    "mmd": MMDScorer(n_draws=30),
    "reference": ReferenceScorer(X[:2], REFERENCES, metric="wasserstein"),
}
each_scorer = pytest.mark.parametrize("scorer", SCORERS.values(), ids=SCORERS)
# The first pins the noise at a standard deviation of 0.1, where 55 is right.
GRID = {"bayesianridge__alpha_1": [1e9, 1e-6]}


@pytest.fixture(params=[False, True], ids=["routing off", "routing on"])
def routing(request):
    with config_context(enable_metadata_routing=request.param):
        yield request.param


class Normal(BaseEstimator):
    """The posterior of `gaussian`, with a density."""

    def __init__(self, scale=1.0):
        self.scale = scale

    def fit(self, X, y):
        return self

    def transform(self, X):
        noise = np.random.default_rng(0).normal(size=(len(X), 20, X.shape[1]))
        return X[:, None] / 2 + self.scale * np.sqrt(0.5) * noise

    def log_prob(self, data, theta):
        return norm.logpdf(theta, data / 2, self.scale * np.sqrt(0.5)).sum(axis=1)

    def __sklearn_is_fitted__(self):
        return True


@parametrize_with_checks(
    [C2STScorer(), EnergyScorer(), MMDScorer()],
    expected_failed_checks=lambda _: {
        "check_n_features_in_after_fitting": "score takes any number of draws."
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("scorer", "low", "high"),
    [
        (C2STScorer(), -0.58, -0.42),
        (EnergyScorer(), -0.45, -0.37),
        (LogProbScorer(), -5.5, -5.3),
        (MMDScorer(), -0.35, -0.2),
        (ReferenceScorer(X[:2], REFERENCES), -0.58, -0.42),
    ],
)
def test_defaults_score_a_plain_bayesian_ridge(scorer, low, high):
    scores = cross_val_score(
        BayesianRidge(), X, y, scoring=scorer, cv=2, error_score="raise"
    )

    assert low < scores.mean() < high


@each_scorer
def test_a_search_over_a_pipeline_picks_the_honest_model(scorer, routing):
    pipeline = make_pipeline(StandardScaler(), BayesianRidge())
    search = GridSearchCV(pipeline, GRID, scoring=scorer, cv=2, error_score="raise")

    restored = pickle.loads(pickle.dumps(clone(search).fit(X, y)))

    assert restored.best_index_ == 1
    assert restored.score(X, y) == scorer(restored.best_estimator_, X, y)


@each_scorer
def test_halving_and_learning_curves(scorer, routing):
    pipeline = make_pipeline(StandardScaler(), BayesianRidge())
    options = {"scoring": scorer, "cv": 2, "error_score": "raise"}
    search = HalvingGridSearchCV(
        pipeline, GRID, min_resources=200, factor=2, random_state=0, **options
    )

    scores = learning_curve(pipeline, X, y, train_sizes=[50, 200], **options)[2]

    assert search.fit(X, y).best_params_ == {"bayesianridge__alpha_1": 1e-6}
    assert scores.shape == (2, 2)
    assert np.isfinite(scores).all()


def test_a_search_passes_weights_to_a_dict_of_scorers(routing):
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = BayesianRidge()
    if routing:
        model.set_fit_request(sample_weight=True)
    train, test = next(KFold(2).split(X))
    fitted = BayesianRidge().fit(X[train], y[train], sample_weight=weight[train])
    search = GridSearchCV(
        model, {}, scoring=SCORERS, refit=False, cv=[(train, test)], error_score="raise"
    )

    results = search.fit(X, y, sample_weight=weight).cv_results_

    # Without routing, scikit-learn 1.6 gives no scorer the weights.
    reach = routing or hasattr(search, "_check_scorers_accept_sample_weight")
    for name, scorer in SCORERS.items():
        given = weight[test] if reach else None
        expected = scorer(fitted, X[test], y[test], sample_weight=given)
        assert results[f"mean_test_{name}"] == pytest.approx([expected])


def test_routed_data_reach_the_paired_test():
    _, theta, data = gaussian(0, n_sims=600)
    from_prior = np.random.default_rng(1).normal(size=(600, 10, 2))
    split = [(np.arange(100), np.arange(100, 600))]
    options = {"scoring": C2STScorer(), "cv": split, "error_score": "raise"}
    calibrator = ScoringRuleCalibrator(family="shift")

    blind = cross_validate(calibrator, from_prior, theta, **options)
    with config_context(enable_metadata_routing=True):
        seeing = cross_validate(
            calibrator, from_prior, theta, params={"data": data}, **options
        )

    assert seeing["test_score"] < -0.6 < blind["test_score"]


@pytest.mark.parametrize("name", ["c2st", "energy", "mmd"])
def test_a_scorer_can_end_a_pipeline(name, routing):
    _, theta, data = gaussian(0)

    pipeline = make_pipeline(Normal(), clone(SCORERS[name])).fit(data, theta)

    expected = SCORERS[name].score(Normal().transform(data), theta)
    assert pipeline.score(data, theta) == expected


@pytest.mark.slow
def test_scores_do_not_depend_on_n_jobs(routing):
    serial, parallel = (
        cross_validate(BayesianRidge(), X, y, scoring=SCORERS, cv=2, n_jobs=n_jobs)
        for n_jobs in (None, 2)
    )

    for name in SCORERS:
        assert parallel[f"test_{name}"] == pytest.approx(serial[f"test_{name}"])


@each_scorer
def test_an_estimator_without_uncertainty_is_refused(scorer):
    with pytest.raises(TypeError, match="Ridge gives no"):
        scorer(Ridge().fit(X, y), X, y)


def test_two_sample_scorers_need_a_reference():
    with pytest.raises(NotFittedError, match=r"fit\(reference\)"):
        C2STScorer().score(X)


def test_log_probability_is_the_entropy_of_an_exact_posterior():
    _, theta, data = gaussian(0, n_sims=4000)

    mean, stderr = LogProbScorer().evaluate(Normal(), data, theta)

    assert stderr == pytest.approx(1 / np.sqrt(4000), rel=0.1)
    assert mean == pytest.approx(np.log(np.pi * np.e), abs=4 * stderr)
    assert LogProbScorer()(Normal(0.7), data, theta) < -mean
    values = Normal().log_prob(data, theta)
    assert LogProbScorer().score(None, theta, log_prob_true=values) == -mean


def test_log_probability_warns_of_few_effective_pairs():
    with pytest.warns(UserWarning, match="1 effective pairs"):
        assert negative_log_prob(-2.0) == (2, np.inf)
    with pytest.warns(UserWarning, match="2 effective pairs"):
        result = negative_log_prob(
            [-1, -3] + [-np.inf] * 98, sample_weight=[1, 1] + [0] * 98
        )
    assert result == (2, 1)


def test_log_probability_of_an_impossible_truth_is_infinite():
    with pytest.warns(UserWarning, match="infinite at 1"):
        assert negative_log_prob([0] * 50 + [-np.inf]).mean == np.inf
    with pytest.raises(ValueError, match="NaN in simulation 50"):
        negative_log_prob([0] * 50 + [np.nan])


def test_log_probability_refuses_draws_that_were_moved():
    _, theta, data = gaussian(0)
    pipeline = make_pipeline(Normal(), FunctionTransformer(np.exp))

    with pytest.raises(TypeError, match="moved the draws"):
        LogProbScorer()(pipeline.fit(data, theta), data, theta)
    with pytest.raises(ValueError, match="log_prob_true="):
        LogProbScorer().score(Normal().transform(data), theta)


def test_reference_scorer_averages_its_metric_over_observations():
    observations = np.array([[0.0, 20.0], [2.0, 40.0]])
    draws = Normal().transform(observations)
    references = [draws[0] + [3, 4], draws[1] + [0, 1]]
    frames = [pd.DataFrame(r[:, ::-1], columns=["b", "a"]) for r in references]
    theta = pd.DataFrame(columns=["a", "b"])

    def largest_bias(draws, reference):
        return np.abs(moment_errors(draws, reference).mean).max()

    by_name = ReferenceScorer(observations, frames, metric=wasserstein)
    custom = ReferenceScorer(observations, references, metric=largest_bias)

    assert by_name(Normal(), None, theta) == pytest.approx(-3)
    assert custom(Normal(), None, None) == pytest.approx(-2.5)
    with pytest.raises(ValueError, match=r"\[observed\]"):
        ReferenceScorer(observations, references[:1])(Normal(), None, None)
