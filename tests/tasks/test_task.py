"""What Task does around a user's functions."""

import numpy as np
import pytest
from scipy import stats

from skcalib.tasks import Task, get_task

PRIOR = {"mean": stats.norm(0, 1e4), "sd": stats.expon(0, 1e-3)}


def simulator(theta, rng):
    return rng.normal(theta[0], theta[1], 3)


def log_likelihood(theta, x):
    return stats.norm.logpdf(x, theta[0], theta[1]).sum()


@pytest.fixture
def task():
    return Task(PRIOR, simulator, log_likelihood)


def test_names_bounds_and_observations_follow_from_the_prior(task):
    assert task.parameter_names == ["mean", "sd"]
    np.testing.assert_array_equal(task.bounds, [[-np.inf, np.inf], [0, np.inf]])
    means = task.true_parameters[:, :1]
    np.testing.assert_allclose(task.observations, np.tile(means, 3), atol=0.1)
    task.observations[:] = 0
    np.testing.assert_array_equal(
        task.observations, Task(PRIOR, simulator).observations
    )


def test_log_posterior_adds_the_prior_and_vanishes_outside_it(task):
    x = [0.1, 0.2, 0.3]
    prior = PRIOR["mean"].logpdf(0) + PRIOR["sd"].logpdf(0.5)
    expected = [prior + log_likelihood([0, 0.5], x), -np.inf]
    np.testing.assert_allclose(task.log_posterior([[0, 0.5], [0, -1]], x), expected)


def test_default_gradient_suits_each_parameters_units(task):
    x, (mean, sd) = np.array([1e-3, 3e-3, 4e-3]), (2e-3, 1e-3)
    expected = [
        np.sum(x - mean) / sd**2 - mean / 1e8,
        np.sum((x - mean) ** 2) / sd**3 - 3 / sd - 1e3,
    ]
    np.testing.assert_allclose(task.grad_log_posterior([mean, sd], x), expected, 1e-5)


def test_default_gradient_follows_a_posterior_far_narrower_than_the_prior():
    task = Task(stats.norm(0, 1e5), np.add, lambda t, x: -np.log1p((t[0] / 0.01) ** 2))
    assert task.grad_log_posterior([0.01], 0) == pytest.approx([-100], rel=1e-4)


def test_default_gradient_survives_single_precision_and_edges():
    def log_likelihood(theta, x):
        return np.float32(-(theta[0] ** 2) if theta[0] < 1 else -np.inf)

    task = Task(stats.norm(), np.add, log_likelihood)
    gradient = task.grad_log_posterior([[0.3], [0.99], [2]], 0)
    np.testing.assert_allclose(gradient[:, 0], [-0.9, -2.97, np.nan], rtol=1e-4)


def test_labelled_parameters_are_matched_by_name(task):
    pd = pytest.importorskip("pandas")
    frame, x = pd.DataFrame({"sd": [2.0], "mean": [1.0]}), [0, 1, 2]
    expected = task.log_posterior([1, 2], x)
    assert task.log_posterior(frame, x) == [expected]
    assert task.log_posterior(frame.iloc[0], x) == expected
    with pytest.raises(ValueError, match="columns of theta"):
        task.simulator(frame.rename(columns={"sd": "variance"}))


def test_a_simulator_cannot_write_to_the_callers_theta():
    theta = np.ones(2)
    Task(PRIOR, lambda theta, rng: np.negative(theta, out=theta)).simulator(theta)
    np.testing.assert_array_equal(theta, 1)


def test_a_simulator_may_return_the_same_buffer_every_time():
    buffer, theta = np.empty(2), [[1, 2], [3, 4]]
    task = Task(PRIOR, lambda theta, rng: np.positive(theta, out=buffer))
    np.testing.assert_array_equal(task.simulator(theta), theta)


def test_a_log_likelihood_that_writes_to_x_sees_it_afresh():
    def log_likelihood(theta, x):
        x -= theta[0]
        return -np.sum(x**2)

    task = Task(stats.norm(), np.add, log_likelihood)
    np.testing.assert_array_equal(task.log_likelihood([[1], [1]], [3.0]), [-4, -4])


def test_observations_skip_failed_simulations():
    task = Task(stats.norm(), lambda theta, rng: np.where(theta > 0, theta, np.nan))
    assert task.observations.shape == (10, 1)
    np.testing.assert_array_equal(task.observations, task.true_parameters)
    with pytest.raises(RuntimeError, match="NaN or infinity"):
        len(Task(stats.norm(), lambda theta, rng: theta * np.nan).observations)


def test_given_observations_replace_simulated_ones():
    task = Task(PRIOR, simulator, observations=[[1, 2, 3]])
    np.testing.assert_array_equal(task.observations, [[1, 2, 3]])
    assert task.true_parameters is None
    with pytest.raises(ValueError, match="one row for each"):
        Task(
            PRIOR, simulator, observations=[[1, 2, 3]], true_parameters=np.ones((2, 2))
        )


def test_a_given_reference_is_used_and_checked():
    task = Task(PRIOR, simulator, reference=lambda x, n, rng: np.tile(x, (n, 1)))
    assert task.has_reference
    np.testing.assert_array_equal(
        task.reference_posterior([1, 2], n_draws=2), [[1, 2]] * 2
    )
    with pytest.raises(ValueError, match=r"shape \(2, 2\); got shape \(2, 3\)"):
        task.reference_posterior([1, 2, 3], n_draws=2)
    with pytest.raises(ValueError, match="NaN or infinity in draw 0"):
        task.reference_posterior([1, np.nan], n_draws=2)
    with pytest.raises(ValueError, match=r"parameter 1 .* outside the prior's support"):
        task.reference_posterior([1, -2], n_draws=2)
    with pytest.raises(TypeError, match="positional"):
        task.reference_posterior([1, 2], 2)


def test_mistakes_are_named(task):
    with pytest.raises(ValueError, match="two_moons"):
        get_task("two moons")
    with pytest.raises(ValueError, match=r"shape \(2,\) or \(n, 2\)"):
        task.simulator(np.ones((2, 3)))
    with pytest.raises(ValueError, match="n_draws"):
        task.reference_posterior([1, 2, 3], n_draws=0)
    with pytest.raises(TypeError, match="two functions"):
        Task("name", PRIOR, simulator)
    with pytest.raises(ValueError, match="vectorized=True"):
        Task(PRIOR, lambda theta, rng: theta[0], vectorized=True).simulator(
            np.ones((5, 2))
        )
    assert not Task(PRIOR, simulator).has_reference
    with pytest.raises(ValueError, match="no log likelihood"):
        Task(PRIOR, simulator).reference_posterior([1, 2, 3])


def test_names_that_would_relabel_the_prior_are_refused():
    with pytest.raises(ValueError, match="must follow the order of the prior"):
        Task(PRIOR, simulator, parameter_names=["sd", "mean"])
