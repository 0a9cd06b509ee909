from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

from skcalib.surrogates import classifier_test, mmd_test
from tests.rates import assert_level, repeat
from tests.surrogates.models import THETA, at_theta, simulator

both = pytest.mark.parametrize(
    "test",
    [mmd_test, partial(classifier_test, classifier=QuadraticDiscriminantAnalysis())],
    ids=["mmd", "classifier"],
)


@pytest.mark.slow
@both
def test_false_alarms_over_several_points_are_at_the_stated_rate(test):
    settings = {"n_simulations": 40, "vectorized": True}
    points = [THETA, -THETA]
    assert_level(
        repeat(
            lambda rng: test(
                simulator, simulator, points, random_state=rng, **settings
            ),
            35,
        )
    )


@both
def test_the_one_faulty_point_is_found_and_named(test):
    def surrogate(theta, rng):
        return rng.normal(theta, 2 if theta[0] == 2 else 1)

    points = np.arange(4.0)[:, None]
    result = test(simulator, surrogate, points, n_simulations=300, random_state=0)
    assert not result.passed
    assert "largest at point 2" in str(result)
    assert len(result.plot().ax_) == 2


def test_the_default_classifier_reaches_the_best_accuracy():
    # Normals 2 sd apart can be told apart with accuracy Phi(1) = 0.841.
    shifted = at_theta(1, 500) + np.array([2, 0])
    result = classifier_test(at_theta(0, 500), shifted, random_state=0)
    assert result.effect == pytest.approx(0.341, abs=0.05)


@both
def test_a_fault_is_not_hidden_by_a_feature_of_larger_scale(test):
    scale = np.array([1e6, 1])
    wrong = (at_theta(1, 200) + np.array([0, 1])) * scale
    assert not test(at_theta(0, 200) * scale, wrong, random_state=0).passed


def test_arrays_functions_and_frames_mix():
    frame = pd.DataFrame(at_theta(0, 200), columns=["a", "b"])
    other = pd.DataFrame(at_theta(1, 200), columns=["a", "b"])[["b", "a"]]
    assert mmd_test(frame, other, random_state=0).pvalue > 0.001
    assert mmd_test(frame, simulator, THETA, random_state=0).pvalue > 0.001
    assert mmd_test(frame, simulator, -THETA, random_state=0).pvalue == 0.001


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ((simulator, simulator), {}, "theta is needed"),
        ((at_theta(0, 50), simulator, np.eye(2)), {}, "one parameter vector"),
        ((at_theta(0, 50), np.zeros((50, 3))), {}, "of one shape"),
        ((simulator, simulator, THETA), {"n_simulations": 10**6}, "classifier_test"),
    ],
)
def test_bad_input_is_named(arguments, settings, message):
    with pytest.raises(ValueError, match=message):
        mmd_test(*arguments, **settings)
