import numpy as np
import pytest
from scipy.stats import norm

from skcalib.surrogates import reference_invariance_test
from tests.rates import assert_level, repeat
from tests.surrogates.models import log_likelihood

DATA = np.random.default_rng(0).normal(size=(20, 1))
GRID = np.linspace(-8, 8, 400)


@pytest.mark.parametrize("leak", [0, 0.5])
def test_the_effect_is_the_distance_between_the_posteriors(leak):
    def ratio(data, theta, reference):
        leaky = log_likelihood(data, theta, shift=leak * reference)
        return leaky - log_likelihood(data, reference)

    result = reference_invariance_test(ratio, DATA, GRID, references=[0, 1])
    assert result.effect == pytest.approx(2 * norm.cdf(leak / 2) - 1, abs=1e-3)
    assert result.passed == (leak == 0)
    assert len(result.plot().ax_) == 2


def test_the_level_holds_at_the_tolerance():
    def experiment(rng):
        table = np.zeros((30, 2, 2))
        distance = rng.uniform(0, 0.1, size=30)
        table[:, 1] = np.log(0.5 + distance[:, None] * [1, -1])
        return reference_invariance_test(table, tolerance=0.05)

    assert_level(repeat(experiment, 300), conservative=True)


@pytest.mark.parametrize("distance", [0.06, 0.1, 0.4])
def test_the_pvalue_of_equal_distances_matches_its_closed_form(distance):
    # A law with mean 0.05 gives ten values of d with chance at most (0.05 / d) ** 10.
    table = np.zeros((10, 2, 2))
    table[:, 1] = np.log([0.5 + distance, 0.5 - distance])
    result = reference_invariance_test(table, tolerance=0.05)
    assert result.pvalue == pytest.approx((0.05 / distance) ** 10, rel=0.1, abs=0)


def test_one_reference_is_refused():
    with pytest.raises(ValueError, match="at least two references"):
        reference_invariance_test(np.zeros((20, 1, 5)))
