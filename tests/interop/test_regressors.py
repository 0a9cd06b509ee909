"""Draws from the regressors that people use, and what is not draws."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import (
    BaggingRegressor,
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    BayesianRidge,
    LinearRegression,
    LogisticRegression,
    QuantileRegressor,
)
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    TimeSeriesSplit,
    cross_val_score,
    cross_validate,
)
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skcalib import (
    C2STScorer,
    CoverageCalibrator,
    CoverageTest,
    EnergyScorer,
    JointCalibrationTest,
    LogProbScorer,
    MMDScorer,
    PosteriorSampler,
    SBCValidator,
    as_draws,
    compare,
    diagnose,
)
from skcalib.interop import draws_from

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 1))
Y = 2 * X[:, 0] + RNG.normal(size=600)


class Exact(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.fitted_ = True
        return self

    def predict(self, X):
        return 2 * X[:, -1]


class ByHook(Exact):
    def predict_draws(self, X, n_draws, rng):
        return rng.normal(2 * X[:, -1:], size=(len(X), n_draws))


class BySampleY(Exact):
    def sample_y(self, X, n_samples, random_state):
        return ByHook().predict_draws(X, n_samples, np.random.default_rng(random_state))


class ByDistribution(Exact):
    def pred_dist(self, X):
        return stats.norm(2 * X[:, -1])


class ByQuantiles(Exact):
    def predict_quantiles(self, X, levels):
        return 2 * X[:, -1:] + stats.norm.ppf(levels)


def voters(make, levels=(0.9, 0.1, 0.5)):
    return VotingRegressor([(f"q{level}", make(level)) for level in levels])


EXACT = [
    ByHook(),
    BySampleY(),
    ByDistribution(),
    ByQuantiles(),
    voters(lambda level: QuantileRegressor(quantile=level, alpha=0)),
    BaggingRegressor(BayesianRidge(), 3, random_state=0),
    StackingRegressor([("a", LinearRegression())], BayesianRidge(), cv=2),
    GridSearchCV(make_pipeline(StandardScaler(), BayesianRidge()), {}, cv=2),
    TransformedTargetRegressor(BayesianRidge(), transformer=StandardScaler()),
]


def draw(regressor, X, n_draws=4000):
    return draws_from(regressor, X, n_draws=n_draws, rng=np.random.default_rng(0))[0]


@pytest.mark.parametrize("regressor", EXACT, ids=lambda r: type(r).__name__)
def test_each_kind_of_regressor_gives_the_law_of_a_linear_model(regressor):
    step = PosteriorSampler(regressor, n_draws=4000, random_state=0).fit(X, Y)
    new = np.array([[-1.0], [1.0]])

    for draws in (step.transform(new), draw(step.regressors_[0], new)):
        assert_allclose(draws.mean(axis=1), 2 * new, atol=0.3)
        assert_allclose(draws.std(axis=1), 1, atol=0.2)
        assert abs(np.corrcoef(draws[..., 0])[0, 1]) < 0.07
    assert_array_equal(step.transform(new[1:])[0], step.transform(new)[1])
    if hasattr(step, "log_prob"):
        assert_allclose(step.log_prob(new, 2 * new), stats.norm.logpdf(0), atol=0.2)


def test_a_transformed_target_is_drawn_on_its_own_scale_and_has_no_density():
    model = TransformedTargetRegressor(
        BayesianRidge(), func=np.log, inverse_func=np.exp
    )
    model.fit(X, np.exp(Y))
    assert np.log(draw(model, [[0.0]])).std() == pytest.approx(1, abs=0.15)
    with pytest.raises(TypeError, match="no density"):
        LogProbScorer()(model, X, np.exp(Y))


def test_each_of_several_outputs_has_its_own_regressor():
    both = np.c_[Y, 10 * Y[::-1]]
    model = MultiOutputRegressor(ByDistribution()).fit(X, both)
    expected = stats.norm.logpdf(both, 2 * X).sum(axis=1).mean()
    assert LogProbScorer()(model, X, both) == pytest.approx(expected)
    model = MultiOutputRegressor(BayesianRidge()).fit(X, both)
    assert_allclose(draw(model, [[0.0]])[0].std(axis=0), [1, 22.4], rtol=0.15)


@pytest.mark.parametrize(
    "ensemble",
    [
        RandomForestRegressor(5, random_state=0),
        BaggingRegressor(n_estimators=5, max_features=1, random_state=0),
        VotingRegressor(
            [("a", LinearRegression()), ("b", "drop"), ("c", Exact())],
            weights=[1, 9, 3],
        ),
    ],
    ids=lambda r: type(r).__name__,
)
def test_the_draws_of_members_average_to_the_prediction(ensemble):
    rows = np.c_[X, X[::-1]][:100]
    draws = draw(ensemble.fit(rows, Y[:100]), rows[:9])[..., 0]
    errors = draws.mean(axis=1) - ensemble.predict(rows[:9])
    assert draws.std() > 0
    assert np.all(np.abs(errors) <= 0.08 * draws.std(axis=1) + 1e-9)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (GradientBoostingRegressor(n_estimators=3), "CalibratedRegressor"),
        (GradientBoostingRegressor(n_estimators=3, loss="quantile"), "one quantile"),
        (LogisticRegression(), "sklearn.calibration"),
        (
            VotingRegressor([("a", QuantileRegressor(quantile=0.9)), ("b", Exact())]),
            "must all predict quantiles",
        ),
    ],
)
def test_a_model_without_a_spread_is_told_the_way(model, message):
    with pytest.raises(TypeError, match=message):
        EnergyScorer()(model.fit(X[:40], Y[:40] > 0), X[:40], Y[:40])


def test_the_noise_in_a_gaussian_process_alpha_gets_a_warning():
    with pytest.warns(UserWarning, match="leaves out the noise"):
        draw(GaussianProcessRegressor(alpha=1, optimizer=None).fit(X[:9], Y[:9]), X[:2])


def table(n_rows):
    frame = pd.DataFrame(
        {"kind": np.resize(["a", "b", "c"], n_rows), "x": X[:n_rows, 0]}
    )
    return frame.assign(x=frame.x.mask(frame.index % 10 == 0))


def after_encoding(regressor):
    steps = (OneHotEncoder(), ["kind"]), (SimpleImputer(), ["x"])
    return make_pipeline(make_column_transformer(*steps), regressor)


def boosted(level):
    return HistGradientBoostingRegressor(
        loss="quantile", quantile=level, max_iter=30, min_samples_leaf=5
    )


def peer(name):
    if name == "NGBoost":
        return pytest.importorskip("ngboost").NGBRegressor(
            n_estimators=20, verbose=False
        )
    return pytest.importorskip("quantile_forest").RandomForestQuantileRegressor(10)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "regressor",
    [
        *EXACT,
        RandomForestRegressor(20),
        voters(boosted),
        MultiOutputRegressor(BayesianRidge()),
        "NGBoost",
        "quantile forest",
    ],
    ids=lambda r: r if isinstance(r, str) else type(r).__name__,
)
def test_every_scorer_takes_each_regressor_on_a_table_with_text(regressor):
    regressor = peer(regressor) if isinstance(regressor, str) else regressor
    y = np.c_[Y, -Y][:80] if isinstance(regressor, MultiOutputRegressor) else Y[:80]
    kinds = EnergyScorer, MMDScorer, C2STScorer
    kinds += SBCValidator, CoverageTest, JointCalibrationTest
    scoring = {kind.__name__: kind(n_draws=20, random_state=0) for kind in kinds}
    split = [(np.arange(40), np.arange(40, 80))]

    results = cross_validate(
        after_encoding(regressor),
        table(80),
        y,
        scoring=scoring,
        cv=split,
        error_score="raise",
    )

    assert all(np.isfinite(results[f"test_{name}"]) for name in scoring)
    # Ignoring the features would score -0.56 for one target, and -0.8 for two.
    assert results["test_EnergyScorer"] > -0.55 * y.ndim**0.5


def test_a_table_reaches_the_regressor_in_the_order_that_it_was_fitted():
    frame = table(60)
    step = PosteriorSampler(after_encoding(BayesianRidge()), random_state=0)
    assert np.isfinite(step.fit_transform(frame, Y[:60])).all()
    assert_array_equal(step.transform(frame[["x", "kind"]]), step.transform(frame))

    numbers = pd.DataFrame({"a": X[:, 0], "b": X[::-1, 0]})
    frozen = FrozenEstimator(BayesianRidge().fit(numbers, Y))
    with pytest.raises(ValueError, match="same order"):
        PosteriorSampler(frozen).fit(numbers[["b", "a"]], Y)


def test_sparse_rows_are_drawn_for_and_scored():
    rows = csr_array(X[:60])
    step = PosteriorSampler(RandomForestRegressor(5), cv=2, random_state=0)
    draws = step.fit_transform(rows, Y[:60])
    assert np.corrcoef(draws.mean(axis=1)[:, 0], Y[:60])[0, 1] > 0.5
    assert CoverageTest(random_state=0)(step, rows, Y[:60]) > -0.5


def test_routed_weights_and_groups_reach_the_regressor_and_its_folds():
    groups, weight = np.arange(600) // 2, np.arange(600) % 2
    with config_context(enable_metadata_routing=True):
        regressor = BayesianRidge().set_fit_request(sample_weight=True)
        pipeline = make_pipeline(
            PosteriorSampler(regressor, cv=GroupKFold(2), n_draws=20),
            CoverageCalibrator(bounds=(None, None)),
        ).fit(X, np.where(weight, Y, -Y), sample_weight=weight, groups=groups)
        # Since scikit-learn 1.10, one that says nothing gets the weights by default.
        undecided = BayesianRidge().set_fit_request(sample_weight=None)
        with pytest.warns(UserWarning, match="set_fit_request"):
            PosteriorSampler(undecided).fit(X, Y, sample_weight=weight)
    assert pipeline[0].regressors_[0].coef_ == pytest.approx(2, abs=0.25)


def test_folds_keep_groups_together_and_refuse_to_skip_rows():
    twice = np.repeat(np.arange(50), 2)
    step = PosteriorSampler(RandomForestRegressor(3, bootstrap=False), random_state=0)
    draws = step.fit_transform(X[twice], Y[twice], groups=twice)
    assert np.abs(draws[:, 0, 0] - Y[twice]).min() > 0
    with pytest.raises(ValueError, match="CalibratedRegressor takes it"):
        step.set_params(cv=TimeSeriesSplit()).fit_transform(X[:50], Y[:50])


def test_a_score_with_a_given_scale_is_the_same_for_folds_of_any_size():
    def score(scorer, cv):
        return cross_val_score(
            ByHook(), X[:60], Y[:60], scoring=scorer, cv=cv, error_score="raise"
        ).mean()

    # The closed form of the CRPS of a standard normal (Gneiting and Raftery, 2007).
    z = Y[:60] - 2 * X[:60, 0]
    crps = z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5
    for cv in (KFold(3), LeaveOneOut()):
        scorer = EnergyScorer(scale=2, n_draws=5000)
        assert score(scorer, cv) == pytest.approx(-crps.mean() / 2, abs=0.01)
    for scorer in (EnergyScorer(), MMDScorer()):
        with pytest.raises(ValueError, match="size of the fold"):
            score(scorer, KFold(30))


def test_a_scale_is_matched_by_its_labels():
    y = pd.DataFrame({"a": Y, "b": 10 * Y})
    draws = y.to_numpy()[:, None] + RNG.normal(size=(600, 5, 2))
    scorer = EnergyScorer(scale=y.std(ddof=0)[["b", "a"]])
    assert scorer.score(draws, y) == pytest.approx(EnergyScorer().score(draws, y))


def ranked(X, y):
    return compare({"a": X, "b": X + 1}, y)


@pytest.mark.parametrize("n_levels", [3, 9, 99])
def test_quantiles_are_refused_as_draws_and_converted_with_their_levels(n_levels):
    levels = np.linspace(0.05, 0.95, n_levels)
    quantiles = 2 * X + stats.norm.ppf(levels)
    crossing = quantiles + 0.2 * np.random.default_rng(0).normal(size=quantiles.shape)
    for given in (quantiles, quantiles[:, ::-1], crossing):
        for call in (diagnose, EnergyScorer().score, SBCValidator().fit, ranked)[
            :n_levels
        ]:
            with pytest.raises(ValueError, match="levels="):
                call(given, Y)

    draws, _ = as_draws(quantiles[:, ::-1], Y, levels=levels[::-1])

    assert stats.kstest((draws[..., 0] - 2 * X).ravel(), "norm").pvalue > 1e-4
    with pytest.raises(ValueError, match="There are 2 levels"):
        as_draws(quantiles, Y, levels=[0.1, 0.9])


def test_quantiles_come_as_a_table_and_never_with_a_guessed_axis():
    levels = [0.1, 0.5, 0.9]
    quantiles = 2 * X + stats.norm.ppf(levels)
    expected = as_draws(quantiles, Y, levels=levels)[0]
    frame = pd.DataFrame(quantiles, columns=levels)
    assert_array_equal(as_draws(frame, pd.Series(Y), levels=levels)[0], expected)

    three, y = quantiles[:, None] + [[0], [10], [20]], Y[:, None] + [0, 10, 20]
    with pytest.raises(ValueError, match="may be their levels"):
        as_draws(three, y, levels=levels)
    draws, _ = as_draws(three, y, levels=levels, axes=("sim", "param", "draw"))
    assert_allclose(draws.mean(axis=(0, 1)), y.mean(axis=0), atol=0.2)


@pytest.mark.parametrize("law", [stats.uniform(), stats.cauchy(), stats.poisson(3)])
@pytest.mark.parametrize("n_draws", [3, 10, 200])
def test_sorted_draws_are_still_scored(law, n_draws, recwarn):
    draws = law.rvs((100, n_draws), random_state=0)
    expected = EnergyScorer().score(draws, Y[:100])
    assert not recwarn
    assert EnergyScorer().score(np.sort(draws), Y[:100]) == pytest.approx(expected)


def test_class_probabilities_are_refused():
    p = stats.norm.cdf(X[:, 0])
    with pytest.raises(ValueError, match="class probabilities"):
        diagnose(np.c_[1 - p, p].round(2), Y > 0)
