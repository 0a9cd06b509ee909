from types import SimpleNamespace

import pytest

from skcalib._core.stages import Stage, staged_folds, staged_test
from tests.rates import assert_level, repeat


@pytest.mark.parametrize("n_values", [2, 1000])
def test_scores_learned_from_earlier_truths_give_uniform_pvalues(n_values):
    def experiment(rng):
        features = rng.integers(n_values, size=(30, 4, 10)) - (n_values - 1) / 2
        stages = [
            Stage(features[test] @ features[train, 0].mean(axis=0), 0 * test)
            for train, test in staged_folds(30, rng)
        ]
        return SimpleNamespace(pvalue=staged_test(stages, 19, rng)[1])

    assert_level(repeat(experiment, 600))
