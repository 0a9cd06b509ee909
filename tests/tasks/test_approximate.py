"""The four models that come with an approximate inference of their own."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.optimize import minimize
from scipy.special import expit, softmax

from skcalib.tasks._models import bivariate_ou as _bivariate_ou
from skcalib.tasks._models import lotka_volterra_sde as _lotka_volterra_sde
from skcalib.tasks._models import mapk as _mapk
from skcalib.tasks._models import ou as _ou
from skcalib.tasks._models.approximate import independence_metropolis

MODELS = [
    (_ou.ou, {}),
    (_ou.ou, {"infer_diffusion": False}),
    (_bivariate_ou.bivariate_ou, {}),
    (_bivariate_ou.bivariate_ou, {"noise": "mixed"}),
    (_lotka_volterra_sde.lotka_volterra_sde, {}),
    (_lotka_volterra_sde.lotka_volterra_sde, {"noise": "additive"}),
    (_mapk.mapk, {}),
    (_mapk.mapk, {"noise": "gaussian"}),
]


@pytest.mark.parametrize(("make", "options"), MODELS)
def test_one_data_set_and_a_batch_give_the_same_posterior(make, options):
    task = make(n_draws=300, **options)
    sampler = pickle.loads(pickle.dumps(task.sampler))

    one = sampler(task.observations[1], np.random.default_rng(0))
    batch = sampler(task.observations[:2], np.random.default_rng(1))

    assert batch.shape == (2, 300, len(task.parameter_names)) == (2, *one.shape)
    assert np.all((batch >= task.bounds[:, 0]) & (batch <= task.bounds[:, 1]))
    assert np.all(np.abs(one.mean(0) - batch[1].mean(0)) < 0.6 * one.std(0))
    with pytest.raises(ValueError, match="one data set of shape"):
        sampler(task.observations[0][:-1], 0)


def test_ou_posteriors_have_the_known_bias_and_spread():
    task = _ou.ou(n_draws=200)
    data = task.simulator(np.tile([1.0, 10.0], (2000, 1)), 0)
    assert data.mean() == pytest.approx(2.2180, abs=0.02)
    assert data.var() == pytest.approx(4.9084, abs=0.06)

    draws = task.sampler(data, 1)

    assert draws[..., 0].mean() - 1 == pytest.approx(1.214, abs=0.02)
    assert_allclose(draws.std(axis=1, ddof=1).mean(axis=0), [0.223, 1.434], rtol=0.02)


@pytest.mark.parametrize(("make", "options"), MODELS[:4])
def test_references_agree_with_importance_sampling(make, options):
    task = make(**options)
    x = task.observations[0]
    draws = task.reference_posterior(x, n_draws=20_000, random_state=0)
    wider = stats.multivariate_t(draws.mean(axis=0), 1.5 * np.cov(draws.T), df=8)
    points = wider.rvs(20_000, random_state=1).reshape(20_000, -1)
    weight = softmax(task.log_posterior(points, x) - wider.logpdf(points))

    standard = (points - draws.mean(axis=0)) / draws.std(axis=0)

    assert_allclose(weight @ standard, 0, atol=0.05)
    assert_allclose(
        np.cov(standard.T, aweights=weight), np.corrcoef(draws.T), atol=0.06
    )


@pytest.mark.parametrize(
    ("noise", "covariance"),
    [("correlated", [[1, 0.5], [0.5, 1]]), ("mixed", [[1, 0.5], [0.5, 0.5]])],
)
def test_bivariate_noise(noise, covariance):
    pairs = _bivariate_ou.bivariate_ou(noise=noise).simulator([[1, 10, 0.5]] * 1000, 0)
    assert_allclose(np.cov(pairs.reshape(-1, 2).T) / 4.9084, covariance, atol=0.02)


@pytest.mark.parametrize("noise", ["correlated", "mixed"])
@pytest.mark.parametrize("truth", [(1, 10, 0.5), (-12, 0.5, 0.02), (5, 40, 0.97)])
def test_mean_field_fit_maximises_the_evidence_lower_bound(noise, truth):
    task = _bivariate_ou.bivariate_ou(noise=noise)
    x = task.simulator(truth, 0)
    mean, sd = (values[0] for values in _bivariate_ou.mean_field(noise, x[None]))
    nodes, masses = np.polynomial.hermite_e.hermegauss(7)
    index = np.indices((7, 7, 7)).reshape(3, -1).T

    def loss(change):
        z = mean + sd * (change[:3] + np.exp(change[3:]) * nodes[index])
        theta = np.column_stack([z[:, 0], np.exp(z[:, 1]), expit(z[:, 2])])
        jacobian = np.log(theta[:, 1] * theta[:, 2] * (1 - theta[:, 2]))
        values = task.log_posterior(theta, x) + jacobian
        return -np.average(values, weights=masses[index].prod(1)) - change[3:].sum()

    assert_allclose(minimize(loss, np.zeros(6), tol=1e-3).x, 0, atol=0.02)


def textbook_filter(drift, diffusion, mean, cov, seen, noise, h, data):
    total = 0.0
    for y in data:
        for _ in range(4):
            steps = 1e-4 * np.eye(len(mean))  # Exact, since the drifts are quadratic.
            jacobian = np.array([drift(mean + e) - drift(mean - e) for e in steps]).T
            jacobian /= 2e-4
            cov = cov + h * (jacobian @ cov + cov @ jacobian.T + diffusion(mean))
            mean = mean + h * drift(mean)
        s = cov[np.ix_(seen, seen)] + noise**2 * np.eye(2)
        total += stats.multivariate_normal(mean[seen], s).logpdf(y) + np.log(2 * np.pi)
        gain = cov[:, seen] @ np.linalg.inv(s)
        mean, cov = mean + gain @ (y - mean[seen]), cov - gain @ cov[seen]
        cov = (cov + cov.T) / 2
    return total


def predation(state, b=(1.5, 1, 3, 1)):
    x, y = state
    return np.array([b[0] * x - b[1] * x * y, b[3] * x * y - b[2] * y])


@pytest.mark.parametrize("noise", ["proportional", "additive"])
def test_lotka_volterra_filter_is_the_textbook_one(noise):
    data = _lotka_volterra_sde.lotka_volterra_sde(noise=noise).observations[0]
    theta = np.array([1.4, 0.9, 3.1, 1.1, 0.12, 0.2, 0.06])
    expected = textbook_filter(
        lambda m: predation(m, theta),
        lambda m: np.diag(theta[4:6] * (1 if noise == "additive" else m)) ** 2,
        *(np.ones(2), 0.01 * np.eye(2), [0, 1], theta[6], 0.05, data),
    )
    value = _lotka_volterra_sde.filter_log_likelihood(
        noise == "additive", theta[None, None], data[None]
    )
    assert value[0, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("noise", "variance"), [("proportional", np.expm1(0.06)), ("additive", 0.06)]
)
def test_lotka_volterra_paths_have_the_right_drift_and_noise(noise, variance):
    task = _lotka_volterra_sde.lotka_volterra_sde(noise=noise)
    times = np.linspace(0.2, 6, 30)
    ode = solve_ivp(lambda _, m: predation(m), (0, 6), [1, 1], t_eval=times, rtol=1e-8)
    assert_allclose(task.simulator([1.5, 1, 3, 1, 0, 0, 0], 0), ode.y.T, rtol=0.05)

    ends = task.simulator([[0, 0, 0, 0, 0.1, 0.1, 0]] * 1000, 0)[:, -1]
    assert ends.mean() == pytest.approx(1, abs=0.02)
    assert ends.var() == pytest.approx(variance, rel=0.15)


def cascade(m, k):
    """Return the reactions' propensities, and the changes that they make."""
    names = "X E XE Xa P1 XaP1 Y XaY Ya P2 YaP2".split()  # noqa: SIM905
    reactions = [
        (1e-3, "X E", "XE"),
        (1e-3 / 120, "XE", "X E"),
        (k[0], "XE", "Xa E"),
        (1e-3, "Xa P1", "XaP1"),
        (1e-3 / 22, "XaP1", "Xa P1"),
        (k[1], "XaP1", "X P1"),
        (1e-4, "Xa Y", "XaY"),
        (1e-4 / 110, "XaY", "Xa Y"),
        (k[2], "XaY", "Xa Ya"),
        (1e-3, "Ya P2", "YaP2"),
        (1e-3 / 22, "YaP2", "Ya P2"),
        (k[3], "YaP2", "Y P2"),
    ]
    used, made = (
        np.array([[name in row[side].split() for name in names] for row in reactions])
        for side in (1, 2)
    )
    rates = [row[0] for row in reactions] * np.where(used, m, 1).prod(axis=1)
    return rates, made.astype(float) - used


START = np.array([757.0, 94, 0, 0, 32, 0, 567, 0, 0, 32, 0])


def test_gillespie_conserves_matter_and_follows_the_rate_equations():
    k = [0.18, 0.3, 0.2, 0.3]
    paths = _mapk.gillespie(np.tile(k, (100, 1)), np.random.default_rng(0))

    for members in ([1, 2], [4, 5], [9, 10], [0, 2, 3, 5, 7], [6, 7, 8, 10]):
        assert_array_equal(paths[..., members].sum(axis=2), START[members].sum())
    times = np.arange(0, 201, 4)
    ode = solve_ivp(lambda _, m: np.dot(*cascade(m, k)), (0, 200), START, t_eval=times)
    error = np.abs(paths.mean(axis=0) - ode.y.T)
    assert paths.min() == 0
    assert np.all(error <= 0.3 + 0.5 * paths.std(axis=0))  # Five standard errors.


def test_mapk_filter_is_the_textbook_one():
    data = _mapk.gillespie(np.full((1, 4), 0.2), np.random.default_rng(0))[:, 1:21]
    data, k = data[..., [3, 8]], np.array([0.17, 0.25, 0.22, 0.33])

    def diffusion(m):
        rates, changes = cascade(m, k)
        return changes.T * np.abs(rates) @ changes

    expected = textbook_filter(
        lambda m: np.dot(*cascade(m, k)),
        diffusion,
        *(START + 0.001, np.diag(np.sqrt(np.maximum(START, 1)) / 2), [3, 8], 0.01, 1),
        data[0],
    )
    assert _mapk.filter_log_likelihood(False, k[None], data)[0] == pytest.approx(
        expected
    )


def test_independence_chains_find_a_distant_skewed_target():
    def log_density(z):  # The logarithms of gamma variables, on different scales.
        u = (z - 2) * [10, 3]
        return np.where(u[..., 0] < 9, np.sum(3 * u - np.exp(u), axis=2), np.nan)

    z = independence_metropolis(
        log_density,
        np.zeros((2000, 2)),
        0.5,
        np.random.default_rng(0),
        n_stages=10,
        n_particles=100,
        n_draws=20,
        thin=2,
    )
    for step in (0, -1):
        values = np.exp((z[:, step] - 2) * [10, 3])
        assert stats.kstest(values.ravel(), stats.gamma(3).cdf).pvalue > 1e-4


def test_a_filter_that_never_works_is_an_error():
    with pytest.raises(RuntimeError, match="broke down"):
        independence_metropolis(
            lambda z: np.full(z.shape[:2], np.nan),
            np.zeros((1, 2)),
            1.0,
            np.random.default_rng(0),
            n_stages=2,
            n_particles=20,
            n_draws=5,
            thin=1,
        )


def test_single_precision_does_not_change_the_mapk_filter():
    data = _mapk.mapk().observations
    k = np.random.default_rng(0).uniform(0.9, 1.1, (10, 4)) * [0.18, 0.3, 0.2, 0.3]
    single = _mapk.filter_log_likelihood(False, k.astype(np.float32), data)
    assert_allclose(single, _mapk.filter_log_likelihood(False, k, data), atol=0.01)
