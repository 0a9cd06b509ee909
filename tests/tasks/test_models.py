"""The simulators, likelihoods and gradients of the ten benchmark tasks."""

import pickle

import numpy as np
import pytest
from scipy import integrate, stats

from skcalib.interop._priors import as_prior
from skcalib.tasks import (
    get_task,
    list_tasks,
)
from skcalib.tasks._models import bernoulli_glm as _bernoulli_glm
from skcalib.tasks._models import lotka_volterra as _lotka_volterra
from skcalib.tasks._models import sir as _sir
from skcalib.tasks._models import slcp as _slcp

NAMES = list_tasks()[:10]
SIZES = [
    (10, 10),
    (10, 10),
    (5, 8),
    (5, 100),
    (10, 10),
    (10, 100),
    (2, 2),
    (2, 2),
    (2, 10),
    (4, 20),
]


@pytest.fixture(params=NAMES)
def task(request):
    return get_task(request.param)


def test_observations_are_fixed_and_possible(task):
    n_params, n_data = SIZES[NAMES.index(task.name)]
    assert task.observations.shape == (10, n_data)
    assert task.true_parameters.shape == (10, n_params)
    assert task.bounds.shape == (len(task.parameter_names), 2)
    for theta, x in zip(task.true_parameters, task.observations, strict=True):
        assert np.isfinite(task.log_posterior(theta, x))
    copy = pickle.loads(pickle.dumps(get_task(task.name)))
    np.testing.assert_array_equal(copy.observations, task.observations)


def test_a_batch_has_the_law_of_single_calls(task):
    rng = np.random.default_rng(0)
    theta = task.true_parameters[0]
    n_single = 60 if task.name in ("sir", "lotka_volterra") else 600
    single = np.array([task.simulator(theta, rng) for _ in range(n_single)])
    batch = task.simulator(np.tile(theta, (3000, 1)), rng)

    def features(data):
        # The distance sees a random choice that a whole batch shares.
        distance = np.abs(data - np.median(batch, axis=0)).sum(axis=1)
        return np.column_stack([data, distance])

    pvalues = stats.ks_2samp(features(single), features(batch), method="asymp").pvalue
    assert pvalues.min() > 1e-4 / len(pvalues)


def test_gradient_agrees_with_finite_differences(task):
    x = task.observations[0]
    near = task.true_parameters[0] * np.array([[1], [0.99], [0.9]])
    theta = near[np.isfinite(task.log_posterior(near, x))]
    expected = [
        (task.log_posterior(theta + step, x) - task.log_posterior(theta - step, x))
        / 2e-7
        for step in 1e-7 * np.eye(theta.shape[1])
    ]
    gradient = task.grad_log_posterior(theta, x)
    np.testing.assert_allclose(gradient.T, expected, rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(task.grad_log_posterior(theta[0], x), gradient[0])


@pytest.mark.parametrize("name", NAMES)
def test_likelihood_is_the_density_of_the_simulator(name):
    # Under the right density, a likelihood ratio has expectation 1.
    task = get_task(name)
    theta = task.true_parameters[0]
    ode = name in ("sir", "lotka_volterra")
    data = task.simulator(np.tile(theta, (100 if ode else 500, 1)), 0)
    pair = np.stack([theta * (0.999 if ode or name == "two_moons" else 0.97), theta])
    ratio = np.exp([np.subtract(*task.log_likelihood(pair, x)) for x in data])
    assert abs(ratio.mean() - 1) < 4 * stats.sem(ratio)


def test_gaussian_tasks_have_a_variance_of_one_tenth():
    task = get_task("gaussian_linear")
    theta = as_prior(task.prior).sample(5000, np.random.default_rng(0))
    assert theta.var() == pytest.approx(0.1, rel=0.03)
    assert np.var(task.simulator(theta, 1) - theta) == pytest.approx(0.1, rel=0.03)


def test_slcp_is_laid_out_point_by_point():
    task, theta = get_task("slcp"), np.array([1, -2, 1.5, -0.5, 0.7])
    cross = np.tanh(0.7) * 1.5**2 * 0.5**2
    law = stats.multivariate_normal(
        [1, -2], [[1.5**4 + 1e-6, cross], [cross, 0.5**4 + 1e-6]]
    )
    points = task.simulator(np.tile(theta, (5000, 1)), 0).reshape(-1, 2)
    np.testing.assert_allclose(np.cov(points.T), law.cov, rtol=0.06)
    expected = law.logpdf(points[:4]).sum()
    assert task.log_likelihood(theta, points[:4].ravel()) == pytest.approx(expected)


def test_distractors_surround_the_slcp_values():
    theta = get_task("slcp").true_parameters
    data = get_task("slcp_distractors").simulator(theta, 0)
    plain = get_task("slcp").simulator(theta, 0)
    np.testing.assert_array_equal(data[:, [22, 33, 23, 67, 42, 21, 16, 90]], plain)


def test_glm_constants():
    sd = [1.4142, 1, 1.6771, 1.8299, 1.5521, 1.2163, 1.1004, 1.0692, 0.9806, 0.8803]
    prior = get_task("bernoulli_glm").prior
    np.testing.assert_allclose(np.sqrt(np.diag(prior.cov)), sd, atol=1e-4)
    start = [[1, 0.49671414, 0], [1, -0.1382643, 0.49671414]]
    np.testing.assert_allclose(_bernoulli_glm._DESIGN[:2, :3], start, atol=1e-7)


def test_regenerated_constants_equal_the_published_ones(shared):
    glm = np.load(shared / "sbibm" / "bernoulli_glm.npz")
    np.testing.assert_array_equal(_bernoulli_glm._DESIGN, glm["design_matrix"])
    np.testing.assert_allclose(_bernoulli_glm._PRECISION, glm["prior_precision"])
    noise = np.load(shared / "sbibm" / "slcp_distractors.npz")
    keys = ["noise_loc", "noise_scale_tril", "permutation"]
    for ours, key in zip(_slcp._distractor_law(), keys, strict=True):
        np.testing.assert_allclose(ours, noise[key], atol=1e-12)


def test_sir_gives_the_published_curve():
    expected = [0.001, 1.3253, 321.0789, 46.1777, 2.9942, 0.1885, 0.0118, 0.0007, 0, 0]
    share = np.exp(_sir._log_infected(np.array([[0.61479264, 0.19172086]])))
    np.testing.assert_allclose(1000 * share[0], expected, rtol=1e-5, atol=1e-4)


def test_lotka_volterra_gives_the_published_curves():
    prey = [30, 1.2265, 0.2862, 0.7412, 2.8585, 11.7188, 37.444, 0.4399, 0.3491, 1.1103]
    predators = [
        1,
        26.8137,
        4.6262,
        0.8001,
        0.1815,
        0.131,
        8.0189,
        15.8608,
        2.6528,
        0.4803,
    ]
    theta = np.array([[0.68591571, 0.10761319, 0.88789904, 0.11679482]])
    populations = np.exp(_lotka_volterra._log_populations(theta))
    np.testing.assert_allclose(populations[0], prey + predators, rtol=2e-5, atol=1e-4)


def test_lotka_volterra_agrees_with_an_adaptive_solver_in_the_tails():
    offsets = np.array([[1, -1, -1, 1], [1, 1, 1, -1], [1.5, -1, 1.5, 1.5]])
    theta = np.exp(_lotka_volterra._LOG_MEDIANS + offsets)
    for row, ours in zip(theta, _lotka_volterra._log_populations(theta), strict=True):

        def slope(_, z, row=row):
            return row[0] - row[1] * np.exp(z[1]), row[3] * np.exp(z[0]) - row[2]

        times = 2.1 * np.arange(10)
        exact = integrate.solve_ivp(
            slope, (0, 20), np.log([30, 1]), "DOP853", times, rtol=1e-10, atol=1e-10
        ).y.ravel()
        np.testing.assert_allclose(ours, np.maximum(exact, np.log(1e-10)), atol=0.005)


def test_sir_agrees_with_an_adaptive_solver_in_the_tails():
    theta = np.array([[0.05, 0.2], [3.0, 0.06], [8.0, 0.25]])
    for (beta, gamma), ours in zip(theta, _sir._log_infected(theta), strict=True):

        def slope(_, z, beta=beta, gamma=gamma):
            return -beta * np.exp(z[1]), beta * np.exp(z[0]) - gamma

        start, times = np.log([1 - 1e-6, 1e-6]), 17 * np.arange(10)
        exact = integrate.solve_ivp(
            slope, (0, 160), start, "DOP853", times, rtol=1e-10, atol=1e-10
        )
        np.testing.assert_allclose(ours, exact.y[1], atol=1e-4)


@pytest.mark.parametrize("name", ["sir", "lotka_volterra"])
def test_a_solution_does_not_depend_on_the_rest_of_its_batch(name):
    task = get_task(name)
    theta, x = task.true_parameters, task.observations[0]
    singly = [task.log_likelihood(row, x) for row in theta]
    np.testing.assert_allclose(task.log_likelihood(theta, x), singly, rtol=1e-9)


@pytest.mark.parametrize("name", ["sir", "lotka_volterra"])
@pytest.mark.parametrize("rate", [-1, 1e6, np.nan])
def test_a_failed_solve_gives_one_row_of_nan(name, rate):
    task = get_task(name)
    theta = task.true_parameters[:2]
    theta[1, :3:2] = rate
    data = task.simulator(theta, 0)
    assert np.isfinite(data[0]).all()
    assert np.isnan(data[1]).all()


@pytest.mark.parametrize(
    ("name", "x", "message"),
    [
        ("sir", np.full(10, 0.5), "counts"),
        ("lotka_volterra", np.zeros(20), "positive"),
        ("bernoulli_glm_raw", np.full(100, 2), "0 and 1"),
        ("bernoulli_glm", np.full(10, -1), "number of spikes"),
        ("slcp", np.zeros(7), r"shape \(8,\)"),
        ("two_moons", [0, np.nan], "finite"),
    ],
)
def test_impossible_data_are_refused(name, x, message):
    task = get_task(name)
    with pytest.raises(ValueError, match=message):
        task.log_posterior(task.true_parameters[0], x)
    with pytest.raises(ValueError, match=message):
        task.reference_posterior(x)
