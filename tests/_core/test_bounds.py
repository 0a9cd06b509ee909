import numpy as np
import pytest
from numpy.testing import assert_allclose

from skcalib._core.bounds import (
    check_bounds,
    check_inside,
    log_jacobian,
    to_constrained,
    to_unconstrained,
)

BOUNDS = check_bounds([None, (1, None), (None, -2), (-3, 0.1)], 4)
Z = np.random.default_rng(0).normal(scale=3, size=(50, 4))


def test_the_maps_are_increasing_inverses():
    theta = to_constrained(Z, BOUNDS)
    assert_allclose(to_unconstrained(theta, BOUNDS), Z, atol=1e-9)
    assert np.array_equal(np.argsort(theta, axis=0), np.argsort(Z, axis=0))


def test_the_jacobian_agrees_with_finite_differences():
    change = to_constrained(Z + 1e-5, BOUNDS) - to_constrained(Z - 1e-5, BOUNDS)
    assert_allclose(log_jacobian(Z, BOUNDS), np.log(change / 2e-5).sum(1), atol=1e-5)


def test_extreme_values_stay_inside():
    theta = to_constrained(np.full((2, 4), [[-700], [700]]), BOUNDS)
    assert np.all((theta >= BOUNDS[:, 0]) & (theta <= BOUNDS[:, 1]))


@pytest.mark.parametrize(
    "bounds", [(0, 1), [(0, 1)], [(1, 0)] * 2, [(0, np.nan)] * 2, [(0, 1, 2)] * 2, "ab"]
)
def test_malformed_bounds_are_refused(bounds):
    with pytest.raises(ValueError, match=r"one \(low, high\) pair .* 2 parameters"):
        check_bounds(bounds, 2)


def test_a_limit_is_compared_in_the_precision_of_the_values():
    bounds = check_bounds([(0, 0.1)], 1)
    check_inside(np.float32([[0.1]]), bounds, "y", ["p"])
    with pytest.raises(ValueError, match=r"y has p = 0\.11 in row 1"):
        check_inside(np.float32([[0.1], [0.11]]), bounds, "y", ["p"])
