"""The scikit-learn contract, on 2-D input by their checks and on 3-D by ours."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import BayesianRidge
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    cross_val_score,
    cross_validate,
    learning_curve,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import skcalib
from skcalib import (
    C2STScorer,
    CoverageCalibrator,
    CoverageTest,
    EnergyScorer,
    JointCalibrationTest,
    SBCValidator,
    ScoringRuleCalibrator,
    smallest_budget,
)
from skcalib.inference import RejectionABC
from tests.diagnostics.cases import from_proposal
from tests.posteriors import gaussian

VALIDATORS = [SBCValidator(), CoverageTest(), JointCalibrationTest()]
ON_DRAWS = [
    *VALIDATORS,
    CoverageTest("tarp"),
    EnergyScorer(),
    C2STScorer(),
    ScoringRuleCalibrator(),
    CoverageCalibrator(),
]
each_routing = pytest.mark.parametrize("routing", [False, True])


def expected_failures(validator):
    return {
        "check_n_features_in_after_fitting": "score takes any number of draws.",
    }


@pytest.mark.filterwarnings("ignore:With sample_weight", "ignore:The draws are")
@parametrize_with_checks(
    [clone(validator).set_params(n_resamples=19) for validator in VALIDATORS],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture(params=ON_DRAWS, ids=repr)
def estimator(request):
    estimator = clone(request.param)
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=0)
    return estimator


def fit_and_score(estimator, X, y):
    return estimator.fit(X, y).score(X, y)


def test_inputs_settings_and_global_state_are_untouched(estimator):
    X, y, _ = gaussian(0, 60, 12, scale=0.7)
    X.flags.writeable = y.flags.writeable = False
    settings, state = estimator.get_params(), pickle.dumps(np.random.get_state())  # noqa: NPY002

    fit_and_score(estimator, X, y)

    assert estimator.get_params() == settings
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002


def test_containers_clones_and_pickles_give_one_score(estimator, tmp_path):
    X, y, _ = gaussian(0, 60, 12, scale=0.7)
    np.save(tmp_path / "X.npy", X)
    expected = pytest.approx(fit_and_score(estimator, X, y), rel=1e-5)

    assert pickle.loads(pickle.dumps(estimator)).score(X, y) == expected
    for draws, theta in [
        (X.tolist(), pd.DataFrame(y, columns=["a", "b"])),
        (np.asfortranarray(X), y.tolist()),
        (np.load(tmp_path / "X.npy", mmap_mode="r"), y),
    ]:
        assert fit_and_score(clone(estimator), draws, theta) == expected


def test_one_parameter_may_drop_its_axis(estimator):
    X, y, _ = gaussian(0, 60, 12, 1, scale=0.7)
    expected = fit_and_score(clone(estimator), X, y)
    assert fit_and_score(estimator, X[..., 0], y[:, 0]) == pytest.approx(expected)


def test_bad_draws_are_named(estimator):
    X, y, _ = gaussian(0, 60, 12)
    with pytest.raises(ValueError, match="swapaxes"):
        fit_and_score(estimator, X.swapaxes(0, 1), y)
    with pytest.raises(ValueError, match="same n_sims"):
        fit_and_score(estimator, X, y[1:])
    X[17, 3, 1] = np.nan
    with pytest.raises(ValueError, match="simulation 17"):
        fit_and_score(estimator, X, y)


@pytest.mark.parametrize("scorer", [*VALIDATORS, CoverageTest("hpd")], ids=repr)
def test_validators_score_a_plain_regressor(scorer):
    X, y = load_diabetes(return_X_y=True)
    scorer = clone(scorer).set_params(random_state=0)
    sure = BayesianRidge(alpha_1=1e4)  # A prior that makes it far too confident.
    good, bad = (
        cross_val_score(model, X, y, scoring=scorer, cv=2, error_score="raise").mean()
        for model in (BayesianRidge(), sure)
    )
    assert bad < good < 0


def abc_pipeline():
    return make_pipeline(
        StandardScaler(),
        RejectionABC(random_state=0),
        ScoringRuleCalibrator(family="diagonal", random_state=0),
    )


@each_routing
def test_a_search_over_budgets(routing):
    _, theta, data = gaussian(0, 600, 1)
    budget = "rejectionabc__n_simulations"
    search = GridSearchCV(
        abc_pipeline(),
        {budget: [100, 300]},
        scoring=EnergyScorer(),
        refit=smallest_budget(budget),
        cv=2,
        n_jobs=2,
        error_score="raise",
    )
    with config_context(enable_metadata_routing=routing):
        draws = pickle.loads(pickle.dumps(search.fit(data, theta))).transform(data)
    assert np.corrcoef(draws.mean(axis=1)[:, 0], data[:, 0])[0, 1] > 0.9


@each_routing
def test_halving_and_learning_curves(routing):
    X, y, _ = gaussian(0, 240, 20, scale=0.4)
    common = {"cv": 2, "n_jobs": 2, "error_score": "raise"}
    calibrator = ScoringRuleCalibrator(random_state=0)
    search = HalvingGridSearchCV(
        calibrator,
        {"family": ["shift", "diagonal"]},
        scoring=CoverageTest(random_state=0),
        min_resources=80,
        random_state=0,
        **common,
    )
    with config_context(enable_metadata_routing=routing):
        assert search.fit(X, y).best_params_ == {"family": "diagonal"}
        scores = learning_curve(calibrator, X, y, train_sizes=[40, 120], **common)[2]
    assert np.all(scores > EnergyScorer().score(X, y))


@each_routing
@pytest.mark.parametrize("validator", VALIDATORS, ids=repr)
def test_a_validator_ends_a_pipeline(validator, routing):
    X, y, data = gaussian(0, 400, 20, scale=0.4)
    validator = clone(validator).set_params(random_state=0)
    pipeline = make_pipeline(ScoringRuleCalibrator(random_state=0), validator)
    with config_context(enable_metadata_routing=routing):
        params = {"data": data} if routing else {}
        results = cross_validate(
            pipeline, X, y, cv=2, params=params, error_score="raise"
        )
    assert results["test_score"].min() > validator.score(X[:200], y[:200])


def test_log_ratio_reaches_a_scorer_as_weights_once_the_draws_have_moved():
    X, y, _, log_ratio = from_proposal(np.random.default_rng(0), 200)
    weight = np.exp(-log_ratio[:, 0])
    calibrator = ScoringRuleCalibrator(penalty=0, random_state=0).fit(X, y)
    scorer = CoverageTest(random_state=0)
    expected = scorer.score(calibrator.transform(X), y, sample_weight=weight)
    assert scorer(calibrator, X, y, log_ratio=log_ratio) == pytest.approx(expected)


def test_every_public_name_has_a_docstring():
    packages = [skcalib, *(p for p in vars(skcalib).values() if hasattr(p, "__path__"))]
    for package in packages:
        for name in getattr(package, "__all__", []):
            assert getattr(package, name).__doc__, name
