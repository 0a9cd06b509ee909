"""The reference posteriors of the ten benchmark tasks."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier

from skcalib.diagnostics import diagnose
from skcalib.interop._priors import as_prior
from skcalib.metrics import c2st
from skcalib.tasks import Task, get_task, list_tasks

NAMES = list_tasks()[:10]


def assert_same_law(task, x, first, second):
    """Compare each parameter and the log posterior; correct code fails 1 in 10,000."""
    both = [np.column_stack([z, task.log_posterior(z, x)]) for z in (first, second)]
    pvalues = stats.ks_2samp(*both, method="asymp").pvalue
    assert pvalues.min() > 1e-4 / len(pvalues)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_reference_agrees_with_the_published_one(name, shared):
    task, published = get_task(name), np.load(shared / "sbibm" / f"{name}.npz")
    x = published["observations"][0]

    draws = task.reference_posterior(x, random_state=0)

    assert_same_law(task, x, draws, published["reference_samples"][0])
    assert len(np.unique(draws, axis=0)) == 10_000
    assert np.abs(stats.spearmanr(draws[1:, 0], draws[:-1, 0]).statistic) < 0.04


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_trees_cannot_tell_the_published_reference_from_ours(name, shared):
    published = np.load(shared / "sbibm" / f"{name}.npz")
    x, theirs = published["observations"][4], published["reference_samples"][4]
    ours = get_task(name).reference_posterior(x, random_state=0)
    trees = HistGradientBoostingClassifier()
    assert c2st(ours, theirs, classifier=trees, groups=None, random_state=0) <= 0.52


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("gaussian_mixture", [-10.1, 9.9]),
        ("two_moons", [0.33, 0.2]),  # Half of the noise leaves no solution.
        ("two_moons", [-1.0, 0.1]),  # The box cuts both crescents.
        ("bernoulli_glm_raw", np.zeros(100)),
        ("slcp", [2.5, -4, 3.9, -2.5, 3.1, -3.3, 1.8, -3.6]),
    ],
)
def test_special_samplers_agree_with_the_general_one_at_the_edges(name, x):
    task = get_task(name)
    general = Task(task.prior, task.simulator, task.log_likelihood, vectorized=True)
    draws = [
        t.reference_posterior(x, n_draws=3000, random_state=0) for t in (task, general)
    ]
    assert_same_law(task, x, *draws)


def test_gaussian_references_far_outside_the_prior():
    x, sd = np.linspace(-20, 20, 10), np.sqrt(0.1)
    laws = {
        "gaussian_linear": stats.norm(x / 2, np.sqrt(0.05)),
        "gaussian_linear_uniform": stats.truncnorm((-1 - x) / sd, (1 - x) / sd, x, sd),
    }
    for name, law in laws.items():
        levels = law.cdf(
            get_task(name).reference_posterior(x, n_draws=1000, random_state=0)
        )
        assert stats.kstest(levels.ravel(), "uniform").pvalue > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "x", "box"),
    [
        ("sir", np.zeros(10), [(0.02, 0.4), (0.04, 0.4)]),  # No epidemic was seen.
        ("two_moons", [0.42, 0], [(-0.08, 0.08)] * 2),  # Seven sd beyond the rim.
    ],
)
def test_reference_agrees_with_a_grid(name, x, box):
    task, rng = get_task(name), np.random.default_rng(0)
    low, high = np.transpose(box)
    cells = np.indices((200, 200)).reshape(2, -1).T
    grid = low + (high - low) * (cells + rng.random(cells.shape)) / 200
    expected = rng.choice(grid, 2000, p=softmax(task.log_posterior(grid, x)))
    draws = task.reference_posterior(x, n_draws=2000, random_state=0)
    assert_same_law(task, x, draws, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "theta"),
    [
        ("lotka_volterra", [3.2709, 0.0237, 3.7839, 0.243]),  # A cycle between looks.
        ("slcp", [2.999, -1, 0.01, 2.9, 2.9]),
        ("sir", [3.0, 0.06]),
    ],
)
def test_reference_finds_a_truth_far_in_the_tails(name, theta):
    task = get_task(name)
    x = task.simulator(theta, 0)
    draws = task.reference_posterior(x, n_draws=500, random_state=0)
    gap = task.log_posterior(theta, x) - np.median(task.log_posterior(draws, x))
    assert abs(gap) < 15


@pytest.mark.parametrize("name", ["two_moons", "slcp", "bernoulli_glm"])
def test_reference_depends_on_the_seed_alone(name):
    task = get_task(name)
    x = task.observations[1]
    first, again, other = (
        task.reference_posterior(x, n_draws=1, random_state=seed) for seed in (0, 0, 1)
    )
    assert first.shape == (1, len(task.bounds))
    np.testing.assert_array_equal(first, again)
    assert np.all(first != other)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "n_sims"),
    [
        ("gaussian_linear", 500),
        ("gaussian_linear_uniform", 500),
        ("gaussian_mixture", 1000),
        ("two_moons", 1000),
        ("bernoulli_glm", 100),
        ("slcp", 25),
        pytest.param("sir", 20, marks=pytest.mark.exhaustive),
        pytest.param("lotka_volterra", 30, marks=pytest.mark.exhaustive),
    ],
)
def test_references_are_calibrated(name, n_sims):
    task, rng = get_task(name), np.random.default_rng(0)
    theta = as_prior(task.prior).sample(n_sims, rng)
    data = task.simulator(theta, rng)
    draws = [task.reference_posterior(x, n_draws=99, random_state=rng) for x in data]
    assert diagnose(draws, theta, data=data, alpha=0.001, random_state=0).passed
