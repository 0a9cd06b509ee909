import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from skcalib import ScoringRuleCalibrator
from skcalib.metrics import energy_score
from tests.calibration.helpers import coverage, gain
from tests.posteriors import gaussian

X, Y, DATA = gaussian(0, 400, 40, shift=1.0, scale=0.5)


def fit(x=X, y=Y, data=None, **settings):
    settings = {"random_state": 0, "bounds": [None] * y.shape[1], **settings}
    return clone(ScoringRuleCalibrator(**settings)).fit(x, y, data=data)


class ShiftAndScale:
    def n_coefficients(self, n_params):
        return 2 * n_params

    def apply(self, coef, draws, centre, data):
        shift, log_scale = coef.reshape(2, -1)
        draws -= centre  # Writing to the arguments must be safe.
        return centre + shift + np.exp(log_scale) * draws


class AddData(ShiftAndScale):
    def apply(self, coef, draws, centre, data):
        slope, log_scale = coef.reshape(2, -1)
        return centre + slope * data[:, None] + np.exp(log_scale) * (draws - centre)


def dawid_sebastiani(draws, theta):
    variance = draws.var(axis=1, ddof=1)
    return np.sum((theta - draws.mean(axis=1)) ** 2 / variance + np.log(variance), 1)


def test_a_copy_of_a_built_in_family_gives_its_correction():
    own, built_in = fit(family=ShiftAndScale()), fit(family="diagonal")
    assert own.coef_.shape == (4,)
    assert not hasattr(own, "matrix_")
    assert np.abs(own.transform(X) - built_in.transform(X)).mean() < 0.04


def test_a_family_sees_the_data_and_every_parameter():
    x = np.insert(X - DATA[:, None] / 2 - 0.5**0.5, 0, 3.0, axis=2)
    y, data = np.insert(Y, 0, 3.0, axis=1), np.insert(DATA, 0, 1.0, axis=1)
    corrected = fit(x, y, data, family=AddData()).transform(x, data=data)
    assert_array_equal(corrected[..., 0], 3.0)
    assert np.abs(corrected.mean(axis=1)[:, 1:] - DATA / 2).mean() < 0.12


def test_a_family_works_within_bounds():
    x, y = np.exp(X), np.exp(Y)
    corrected = fit(x, y, family=ShiftAndScale(), bounds=[(0, None)] * 2).transform(x)
    assert corrected.min() > 0
    assert_allclose(coverage(corrected, y), 0.9, atol=0.05)


@pytest.mark.parametrize("family", ["affine", "conditional", ShiftAndScale()])
@pytest.mark.parametrize("factor", [1e-8, 1e8])
def test_another_proper_rule_finds_the_correction_at_any_size(family, factor):
    def rule(draws, theta):
        return factor * dawid_sebastiani(draws, theta)

    corrected = fit(family=family, scoring_rule=rule).transform(X)
    assert_allclose(coverage(corrected, Y), 0.9, atol=0.06)
    assert gain(corrected, X, Y) > 0.25


def test_the_energy_score_as_a_function_agrees_with_the_built_in_one():
    own = fit(X[:150], Y[:150], scoring_rule=energy_score, family="diagonal")
    built_in = fit(X[:150], Y[:150], family="diagonal")
    assert_allclose(own.shift_, built_in.shift_, atol=0.06)
    assert own.matrix_.trace() == pytest.approx(built_in.matrix_.trace(), rel=0.1)


def test_the_rule_decides_the_fit():
    def upper_quantile_loss(draws, theta):
        errors = theta - draws.mean(axis=1)
        return np.sum(errors * (0.9 - (errors < 0)), axis=1)

    settings = {"family": "shift", "scoring_rule": upper_quantile_loss}
    corrected = fit(**settings, penalty=0).transform(X)
    assert_allclose(np.mean(corrected.mean(axis=1) > Y, axis=0), 0.9, atol=0.03)
    with pytest.warns(UserWarning, match="Held back the map"):  # It is no posterior.
        assert_allclose(fit(**settings).transform(X), X)


class NotIdentity(ShiftAndScale):
    def apply(self, coef, draws, centre, data):
        return coef[0] * draws


class WrongShape(ShiftAndScale):
    def apply(self, coef, draws, centre, data):
        return draws[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"family": NotIdentity()}, r"NotIdentity\.apply must leave the draws"),
        ({"family": WrongShape()}, r"WrongShape\.apply must return an array of shape"),
        ({"family": ShiftAndScale}, "an instance"),
        ({"scoring_rule": lambda draws, theta: 1.0}, r"shape \(400,\)"),
        ({"scoring_rule": lambda draws, theta: theta[:, 0] * np.nan}, "NaN"),
    ],
)
def test_a_broken_protocol_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        fit(**settings)
