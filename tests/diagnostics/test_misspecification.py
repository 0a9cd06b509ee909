import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import StandardScaler

from skcalib import MisspecificationTest
from tests.rates import assert_level, repeat


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape)


def fit(data, y=None, **settings):
    return MisspecificationTest(random_state=0, **settings).fit(data, y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "embedding", "n_repeats"),
    [
        ((200, 20), None, 200),
        ((30, 60), None, 150),
        ((520, 3), None, 80),
        ((60, 30), PCA(10), 150),
    ],
    ids=["refitted", "wide", "split", "learned"],
)
def test_false_alarms_are_at_the_stated_rate(shape, embedding, n_repeats):
    def experiment(rng):
        data = rng.standard_t(4, size=shape)
        return (
            MisspecificationTest(embedding=embedding, random_state=rng)
            .fit(data[1:])
            .test(data[0])
        )

    assert_level(repeat(experiment, n_repeats))


def test_discrete_data_raise_no_more_false_alarms():
    def experiment(rng):
        data = rng.poisson([0.05, 1, 0], size=(60, 3))
        return fit(data[1:]).test(data[0])

    assert_level(repeat(experiment, 150), conservative=True)


def test_several_observations_hold_the_level_together():
    def experiment(rng):
        data = rng.normal(size=(43, 3))
        return MisspecificationTest(random_state=rng).fit(data[3:]).test(data[:3])

    assert_level(repeat(experiment, 60))


def test_an_outlier_is_not_hidden_by_a_feature_of_larger_scale():
    def experiment(rng):
        data = rng.normal(size=(201, 20)) * np.r_[1000, np.ones(19)]
        data[0, 7] = 10
        result = fit(data[1:]).test(data[0])
        assert result.features[0] == "data[7]"
        return result

    assert np.all(repeat(experiment, 20) <= 0.05)


@pytest.mark.parametrize("n_sims", [200, 700])
def test_the_result_does_not_depend_on_units(n_sims):
    data = normal(n_sims, 4)
    other = (data * [1e6, 1e-6, -1, 1] + [0, 0, 0, 1e4]).astype(np.float32)
    first, second = (fit(x[1:]).test(x[0]) for x in (data, other))
    assert_allclose(first.pvalue, second.pvalue, atol=0.01)
    assert_allclose(first.effect, second.effect, atol=0.02)


def test_a_broken_relation_between_ordinary_features_is_named():
    data = normal(300, 6)
    data[:, 1] = data[:, 0] + 0.05 * data[:, 1]
    result = fit(data).test([1, -1, 0, 0, 0, 0])
    assert not result.passed
    assert sorted(result.features) == ["data[0]", "data[1]"]


def test_a_hole_in_the_simulations_is_seen():
    data = normal(400, 2)
    ring = data / np.linalg.norm(data, axis=1, keepdims=True) + 0.02 * data[::-1]
    assert not fit(ring).test([0, 0]).passed


def test_a_constant_feature_counts_only_when_it_changes():
    data = np.column_stack([normal(100), np.full(100, 0.1)]).astype(np.float32)
    assert fit(data).test([0, 0.1]).passed
    assert fit(data).test([0, 0.2]).features == ["data[1]"]


def test_rounding_error_in_a_constant_is_not_a_scale():
    shares = np.random.default_rng(0).dirichlet(np.ones(50), size=100)
    data = np.column_stack([normal(100), shares.cumsum(axis=1)[:, -1]])
    assert fit(data).test([0, 1 + 1e-12]).passed


def test_a_common_shift_shows_in_several_observations_but_in_none_alone():
    observed = np.tile([0, 1.3, 0], (25, 1))
    result = fit(normal(300, 3)).test(observed + 0.1 * normal(25, 3))
    assert result.pvalues.shape == (25,)
    assert result.pvalues.min() > 0.05
    assert result.features == ["data[1]"]


def test_columns_are_matched_and_named():
    frame = pd.DataFrame(normal(100, 3), columns=["a", "b", "c"])
    observed = pd.Series({"c": 0.0, "a": 9.0, "b": 0.0})
    assert fit(frame).test(observed).features == ["a"]
    assert fit(frame).test(observed.to_frame().T).features == ["a"]
    without_a = make_column_transformer((StandardScaler(), ["b", "c"]))
    assert fit(frame, embedding=without_a).test(observed).passed


def test_an_embedding_decides_what_is_compared():
    data = normal(200, 10, 2)
    check = fit(data, embedding=lambda x: x.std(axis=1))
    assert check.test(data[0] * [1, 5]).features == ["embedding[1]"]
    assert check.test(data[0] + 100).pvalue == check.test(data[0]).pvalue


def test_rows_that_fit_an_embedding_are_left_out_of_the_null():
    data = normal(200, 5)
    assert fit(data, data[:, :2], embedding=PLSRegression()).n_null_ == 100
    assert fit(data, embedding=FrozenEstimator(PCA(2).fit(-data))).n_null_ == 200


@pytest.mark.parametrize(
    ("data", "observed", "message"),
    [
        (normal(18, 2), [0, 0], "at least 19 simulations"),
        (np.where(np.arange(50) == 17, np.inf, 0), 0, "simulation 17"),
        (normal(50, 2), [0, np.nan], r"NaN or infinity in data\[1\]"),
        (normal(50, 2), [0, 0, 0], r"\(2,\).*\(3,\)"),
        (normal(50, 2), np.zeros((10_001, 2)), "at most 10,000"),
    ],
)
def test_bad_input_is_named(data, observed, message):
    with pytest.raises(ValueError, match=message):
        fit(data).test(observed)


def test_it_must_be_fitted_first():
    with pytest.raises(NotFittedError):
        MisspecificationTest().test([0.0])
