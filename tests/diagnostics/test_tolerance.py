import numpy as np
import pytest
from scipy.stats import binom, norm

from skcalib import diagnose
from skcalib.diagnostics._test.tolerance import BinomialBoundary


def report(n_sims, scales, tolerance=0.05, n_draws=99, **options):
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(n_sims, n_draws, len(scales))) * scales
    truth = rng.normal(size=(n_sims, len(scales))) * (np.array(scales) > 0)
    return diagnose(draws, truth, tolerance=tolerance, random_state=0, **options)


def test_one_look_is_the_binomial_test():
    chances = np.array([0.1, 0.45, 0.94])
    critical = BinomialBoundary(chances, 0.05).advance(300, 1.0)
    assert critical.tolist() == (binom.isf(0.05, 300, chances) + 1).tolist()


def test_many_looks_share_the_error_rate():
    rng, boundary = np.random.default_rng(0), BinomialBoundary(np.array([0.45]), 0.05)
    counts, stopped = np.zeros(100_000), np.zeros(100_000, bool)
    for k in range(1, 11):
        counts += rng.binomial(200, 0.45, len(counts))
        stopped |= counts >= boundary.advance(200, k / 10)
    assert 0.042 < stopped.mean() < 0.053


def test_a_small_fault_fails_the_test_and_is_acceptable():
    found = report(6000, [0.93], tolerance=0.07)
    assert not found.passed and found.findings and found.acceptable is True
    assert found.simulations_needed is None
    assert "ACCEPTABLE at tolerance 0.07" in str(found) and "own central" in str(found)


@pytest.mark.parametrize("scale", [0.6, 1.6])
def test_a_large_fault_is_not_acceptable_and_is_named(scale):
    found = report(500, [1, scale], parameter_names=["a", "b"])
    assert found.acceptable is False and "The coverage of b is not" in str(found)
    level, gap = found._acceptance.levels[1], found._acceptance.gaps[1]
    exact = 2 * norm.cdf(scale * norm.ppf(0.5 + level / 2)) - 1
    assert level + gap == pytest.approx(exact, abs=0.08)


def test_too_few_simulations_leave_it_open():
    found = report(100, [1])
    assert found.acceptable is None and 500 < found.simulations_needed < 20_000
    assert report(100, [1], tolerance=None).acceptable is None


def test_a_constant_is_no_obstacle():
    assert report(1000, [1, 0], tolerance=0.1).acceptable is True


def test_stuck_chains_count_as_the_misses_that_they_are():
    rng = np.random.default_rng(0)
    draws, truth = rng.normal(size=(600, 50)), rng.normal(size=600)
    draws[::3] = draws[::3, :1]
    assert diagnose(draws, truth, tolerance=0.05, random_state=0).acceptable is False


def test_weights_restore_the_prior():
    rng = np.random.default_rng(0)
    draws, truth = rng.normal(size=(4000, 50)), rng.normal(0, 2, 4000)
    weight = norm.pdf(truth) / norm.pdf(truth, scale=2)
    options = {"tolerance": 0.08, "random_state": 0}
    assert diagnose(draws, truth, sample_weight=weight, **options).acceptable is True
    assert diagnose(draws, truth, **options).acceptable is False


def test_too_few_draws_are_refused():
    with pytest.raises(ValueError, match="at least 19"):
        report(100, [1], n_draws=5)
