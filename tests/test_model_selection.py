import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

from skcalib import EnergyScorer, smallest_budget
from skcalib.inference import RejectionABC
from tests.posteriors import gaussian

HARD_FOLDS = np.array([-5.0, 0.0, 3.0, -9.0])


def results(scores, key="score"):
    """Make ``cv_results_`` from a dict of each budget's scores on the folds."""
    folds = np.transpose(list(scores.values()))
    table = {f"split{k}_test_{key}": fold for k, fold in enumerate(folds)}
    return table | {"params": [{"n": n} for n in scores]}


def test_differences_are_paired_over_folds():
    noise = np.array([0.1, -0.1, 0.1, -0.1])  # Its standard error is 0.058.
    table = results(
        {
            1000: HARD_FOLDS,
            10: HARD_FOLDS - 0.07 + noise,
            100: HARD_FOLDS - 0.05 + noise,
        }
    )

    assert smallest_budget("n")(table) == 2
    assert smallest_budget("n", n_stderr=2)(table) == 1
    assert smallest_budget("n", n_stderr=0)(table) == 0


def test_no_limit_costs_most_and_a_failure_is_never_picked():
    failed = np.r_[HARD_FOLDS[:3] + 1, np.nan]
    table = results({None: HARD_FOLDS, 10: failed, 100: HARD_FOLDS})

    assert smallest_budget("n")(table) == 2


def test_one_split_picks_the_best_with_a_warning():
    with pytest.warns(UserWarning, match="One split"):
        assert smallest_budget("n")(results({10: [-2.0], 100: [-1.0]})) == 1


def test_several_scorers_need_a_metric():
    table = results({10: [0, 0], 100: [1, 1]}, "a") | results(
        {10: [1, 1], 100: [0, 0]}, "b"
    )

    assert [smallest_budget("n", metric=key)(table) for key in "ab"] == [1, 0]
    with pytest.raises(ValueError, match="metric="):
        smallest_budget("n")(table)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"only \['n'\]"):
        smallest_budget("budget")(results({10: HARD_FOLDS}))
    with pytest.raises(ValueError, match="error_score"):
        smallest_budget("n")(results({10: [np.nan, np.nan]}))
    with pytest.raises(TypeError, match="name of the searched parameter"):
        smallest_budget(results({10: HARD_FOLDS}))


def test_a_search_refits_the_chosen_budget_and_pickles():
    _, theta, data = gaussian(0, n_sims=1000)
    search = GridSearchCV(
        RejectionABC(random_state=0),
        {"n_simulations": [750, 400, 100]},
        scoring=EnergyScorer(),
        refit=smallest_budget("n_simulations", n_stderr=1e6),
        cv=4,
        error_score="raise",
    )

    restored = pickle.loads(pickle.dumps(search.fit(data, theta)))

    assert restored.best_estimator_.n_simulations == 100
    assert restored.cv_results_["rank_test_score"][2] == 3
