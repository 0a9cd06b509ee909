import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import genpareto

from skcalib._core.weights import (
    clipped_weights,
    effective_size,
    pareto_k,
    raw_weights,
    smoothed_weights,
    tempering_power,
    truncated_weights,
)

SCHEMES = [
    raw_weights,
    truncated_weights,
    smoothed_weights,
    lambda log_weight: clipped_weights(log_weight, 0.3),
]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_weights_ignore_a_constant_keep_their_order_and_allow_zeros(scheme):
    log_weight = np.sort(np.random.default_rng(0).normal(0, 3, 200))
    log_weight[:3] = -np.inf

    weight = scheme(log_weight)

    assert_allclose(scheme(log_weight + 1e4), weight, rtol=1e-6)
    assert weight.mean() == pytest.approx(1)
    assert np.all(np.diff(weight) >= 0)
    assert np.all(weight[:3] == 0)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("n", [1, 2, 100])
def test_equal_weights_stay_equal(scheme, n):
    assert_allclose(scheme(np.zeros(n)), 1)


@pytest.mark.parametrize(
    ("clip", "expected"),
    [(0, [1, 2, 4, 8, 16]), (0.5, [1, 2, 4, 4, 4]), (1, [1, 1, 1, 1, 1])],
)
def test_clip_is_the_share_of_weights_that_is_lowered(clip, expected):
    weight = clipped_weights(np.log([1, 2, 4, 8, 16]), clip)
    assert_allclose(weight / weight[0], expected)


def test_truncation_is_at_the_mean_times_root_n():
    weight = truncated_weights(np.log([1, 1, 1, 97]))
    assert_allclose(weight / weight[0], [1, 1, 1, 50])


def test_effective_size_counts_equal_weights():
    assert_allclose(effective_size(np.array([[2, 2, 2, 0], [5, 0, 0, 0]])), [3, 1])


@pytest.mark.parametrize("k", [-0.3, 0.2, 0.9])
def test_pareto_k_recovers_a_known_tail(k):
    weight = genpareto(k).rvs(100_000, random_state=0)
    # The estimate's sd is (1 + k) / sqrt(949).
    assert pareto_k(np.log(weight)) == pytest.approx(k, abs=0.13 * (1 + k))


def test_pareto_k_without_a_tail():
    assert np.isnan(pareto_k(np.zeros(100)))
    assert np.isnan(pareto_k(np.arange(10.0)))
    assert pareto_k(np.r_[np.zeros(99), 1e4]) == np.inf


@pytest.mark.peers
def test_smoothing_agrees_with_arviz():
    import arviz

    log_weight = np.random.default_rng(0).normal(0, 2, 400)
    smoothed, k = arviz.psislw(log_weight.copy())

    assert pareto_k(log_weight) == pytest.approx(float(k))
    assert_allclose(smoothed_weights(log_weight), 400 * np.exp(smoothed))


def test_tempering_reaches_the_size_and_leaves_good_weights_alone():
    log_weight = np.random.default_rng(0).normal(size=(2, 200)) * [[0.1], [30]]

    power = tempering_power(log_weight, 80)

    assert power[0, 0] == 1
    assert effective_size(raw_weights(power * log_weight))[1] == pytest.approx(80, 1e-3)
