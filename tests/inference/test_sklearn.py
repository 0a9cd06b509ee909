import numpy as np
import pytest
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, learning_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from skcalib import EnergyScorer, ScoringRuleCalibrator, smallest_budget
from skcalib.inference import RandomForestABC, RejectionABC
from tests.inference.models import OBSERVED, assert_near_posterior, simulations


def expected_failures(estimator):
    return {"check_fit1d": "A 1-D X holds data sets of one number each."}


@parametrize_with_checks(
    [RejectionABC(n_draws=5), RandomForestABC(n_trees=2, n_draws=5)],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_over_the_budget_passes_over_one_that_is_too_small(routing):
    budget = "rejectionabc__n_simulations"
    search = GridSearchCV(
        make_pipeline(
            StandardScaler(),
            RejectionABC(n_draws=50, random_state=0),
            ScoringRuleCalibrator(family="diagonal", random_state=0),
        ),
        {budget: [4, 400]},
        scoring=EnergyScorer(),
        refit=smallest_budget(budget),
        cv=3,
        error_score="raise",
    )

    with config_context(enable_metadata_routing=routing):
        search.fit(*simulations(600))

    assert search.best_params_ == {budget: 400}
    assert_near_posterior(search.transform([OBSERVED] * 20).reshape(-1, 2), 0.3)


def test_a_learning_curve_rises():
    _, _, scores = learning_curve(
        RejectionABC(n_draws=50, random_state=0),
        *simulations(900),
        train_sizes=[6, 600],
        cv=3,
        error_score="raise",
    )

    assert np.diff(scores.mean(axis=1)) > 0.05
