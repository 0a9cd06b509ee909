"""The metrics that use the posterior's density or its gradient."""

import numpy as np
import pytest
from scipy import stats

from skcalib.metrics import kernel_stein_discrepancy, kl_divergence
from skcalib.tasks import get_task
from tests.metrics.samples import normal

P = stats.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]])
Q = stats.multivariate_normal([0.5, 0], [[1.5, 0], [0, 1]])


def normal_divergence(p, q):
    ratio, gap = np.linalg.solve(q.cov, p.cov), p.mean - q.mean
    log_det = np.linalg.slogdet(ratio)[1]
    return (np.trace(ratio) - 2 - log_det + gap @ np.linalg.solve(q.cov, gap)) / 2


@pytest.fixture
def samples():
    return Q.rvs(4000, random_state=0), P.rvs(3000, random_state=1)


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_kl_of_two_normals(direction, samples):
    expected = normal_divergence(*((P, Q) if direction == "forward" else (Q, P)))

    by_densities = kl_divergence(
        *samples,
        log_prob=lambda theta: Q.logpdf(theta) - 3,
        log_posterior=lambda theta: P.logpdf(theta) + 500,
        direction=direction,
    )
    by_neighbours = kl_divergence(*samples, direction=direction)

    assert by_densities == pytest.approx(expected, rel=0.15)
    assert by_neighbours == pytest.approx(expected, rel=0.3)


def test_kl_by_neighbours_is_zero_for_one_law_in_any_units(samples):
    first, second = np.split(samples[0], 2)
    moved = [np.c_[half * [1e6, 1], np.full(2000, 3.0)] for half in (first, second)]

    assert kl_divergence(first, second) == pytest.approx(0, abs=0.07)
    assert kl_divergence(*moved) == pytest.approx(kl_divergence(first, second))
    assert kl_divergence(first, first) == 0


def test_kl_is_infinite_only_where_mass_is_missing():
    half, whole = stats.uniform(0, 0.5), stats.uniform(0, 1)
    samples = half.rvs(2000, random_state=0), whole.rvs(2000, random_state=1)
    densities = {"log_prob": half.logpdf, "log_posterior": whole.logpdf}

    reverse = kl_divergence(*samples, **densities, direction="reverse")

    assert kl_divergence(*samples, **densities) == np.inf
    assert reverse == pytest.approx(np.log(2), abs=0.1)


def test_kl_warns_if_the_samples_hardly_overlap(samples):
    with pytest.warns(UserWarning, match="hardly overlap"):
        value = kl_divergence(
            samples[0] + 20,
            samples[1],
            log_prob=lambda theta: Q.logpdf(theta - 20),
            log_posterior=P.logpdf,
        )
    assert value > 100


def test_kl_refuses_what_it_cannot_estimate(samples):
    with pytest.raises(ValueError, match="do not repeat"):
        kl_divergence(np.repeat(samples[0], 2, axis=0), samples[1])
    with pytest.raises(TypeError, match="both log_prob and log_posterior"):
        kl_divergence(*samples, log_prob=Q.logpdf)
    with pytest.raises(ValueError, match="one number"):
        kl_divergence(*samples, log_prob=stats.norm.logpdf, log_posterior=P.logpdf)


@pytest.mark.parametrize("bandwidth", [0.5, 2.0])
def test_stein_discrepancy_of_a_shifted_normal(bandwidth):
    """The gradients differ by the shift, so it is |shift|**2 times the mean kernel."""
    draws = normal(np.random.default_rng(0), 2000) + 1
    mean_kernel = stats.chi2(2).expect(lambda s: (1 + 2 * s / bandwidth**2) ** -0.5)

    value = kernel_stein_discrepancy(draws, np.negative, bandwidth=bandwidth)

    assert value == pytest.approx(2 * mean_kernel, rel=0.13)


def test_stein_kernel_agrees_with_finite_differences():
    x, y = pair = np.array([[0.3, 0.2], [0.9, -0.5]])
    gradient = np.array([[1.0, -2.0], [0.5, 3.0]])

    def kernel(a, b, j):
        fade = np.tanh(np.array([a[0], 1 - a[0], b[0], 1 - b[0]]) / 0.7).prod()
        # The densities' factors, to first order.
        density = np.exp(gradient[0] @ (a - x) + gradient[1] @ (b - y))
        return density * (1 if j else fade) / np.sqrt(1 + np.sum((a - b) ** 2) / 0.49)

    expected = sum(
        s * t * kernel(x + s * step, y + t * step, j) / 4e-8
        for j, step in enumerate(1e-4 * np.eye(2))
        for s in (-1, 1)
        for t in (-1, 1)
    )

    value = kernel_stein_discrepancy(
        pair, gradient, bandwidth=0.7, bounds=[(0, 1), None]
    )

    assert value == pytest.approx(expected, rel=1e-5)


def test_stein_discrepancy_of_a_truncated_posterior_needs_its_bounds():
    draws = np.abs(normal(np.random.default_rng(0), 1000))

    assert kernel_stein_discrepancy(draws, -draws) > 0.5
    assert abs(kernel_stein_discrepancy(draws, -draws, bounds=[(0, None)] * 2)) < 0.01
    with pytest.raises(ValueError, match="outside"):
        kernel_stein_discrepancy(draws, -draws, bounds=[(1, None)] * 2)
    with pytest.raises(ValueError, match="shape of draws"):
        kernel_stein_discrepancy(draws, -draws[:10])


def test_both_rank_blurred_copies_of_two_moons():
    task, rng = get_task("two_moons"), np.random.default_rng(0)
    x = task.observations[0]
    exact, reference = np.split(
        task.reference_posterior(x, n_draws=3000, random_state=rng), 2
    )
    noise = normal(rng, 1500)
    blurred = [np.clip(exact + size * noise, -1, 1) for size in (0, 0.01, 0.04)]

    kl = [kl_divergence(draws, reference) for draws in blurred]
    stein = [
        kernel_stein_discrepancy(
            draws, task.grad_log_posterior(draws, x), bandwidth=0.02
        )
        for draws in blurred
    ]

    assert abs(kl[0]) < kl[1] < kl[2]
    assert abs(stein[0]) < stein[1] < stein[2]
