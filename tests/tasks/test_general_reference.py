"""References for users' own tasks, against closed forms."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp
from scipy.stats import norm

from skcalib.tasks import Task
from skcalib.tasks._reference.general import general_reference
from skcalib.tasks._reference.mixture import Mixture
from skcalib.tasks._reference.rejection import accept
from skcalib.tasks._reference.tempering import Particles, Target

BOX = stats.uniform(-10, 20)


def reference(prior, log_likelihood, n_draws=4000):
    task = Task(prior, np.add, lambda theta, x: log_likelihood(theta), vectorized=True)
    return task.reference_posterior(0.0, n_draws=n_draws, random_state=0)


def mixture(weights, means, sds, n_params):
    """Return a prior, a mixture of round modes as likelihood, and the marginals."""
    parts = [(w, norm(m, s)) for w, m, s in zip(weights, means, sds, strict=True)]

    def log_likelihood(theta):
        return logsumexp([np.log(w) + p.logpdf(theta).sum(1) for w, p in parts], axis=0)

    def cdf(values):
        return sum(w * p.cdf(values) for w, p in parts)

    return [BOX] * n_params, log_likelihood, [cdf] * n_params


CASES = {
    "unequal modes": mixture([0.8, 0.2], [-5, 5], [0.5, 0.3], 3),
    "a needle far from a broad mode": mixture([0.7, 0.3], [-5, 5], [0.5, 0.015], 2),
    "a spike on a slab": mixture([0.5, 0.5], [0, 0], [1, 0.01], 2),
    "piled against a bound": (
        stats.beta(0.5, 0.5),
        lambda theta: stats.binom.logpmf(0, 50, theta[:, 0]),
        [stats.beta(0.5, 50.5).cdf],
    ),
    "a vague prior that underflows": (
        stats.gamma(0.001, scale=1000),
        lambda theta: stats.poisson.logpmf([3, 4], theta).sum(1),
        [stats.gamma(7.001, scale=1 / 2.001).cdf],
    ),
    "a support that the data set": (
        stats.pareto(2),
        lambda theta: np.where(theta > 3, -5 * np.log(theta), -np.inf),
        [stats.pareto(7, scale=3).cdf],
    ),
    "badly scaled": (
        [norm(1e6, 1e5), norm(0, 1e-8)],
        lambda theta: norm.logpdf(theta, [1e6, 0], [1e-2, 1e-8]).sum(1),
        [norm(1e6, 1e-2).cdf, norm(0, 1e-8 / np.sqrt(2)).cdf],
    ),
    "twenty sd from the prior": (
        norm(),
        lambda theta: norm.logpdf(theta, 40),
        [norm(20, np.sqrt(0.5)).cdf],
    ),
    "a ridge": (
        [norm(0, 10)] * 2,
        lambda theta: norm.logpdf(theta.sum(1), 0, 1e-5),
        [norm(0, np.sqrt(50)).cdf] * 2,
    ),
    "a banana": (
        [norm(), norm(0, 1000)],
        lambda theta: norm.logpdf(theta[:, 1], theta[:, 0] ** 2, 0.05),
        [norm.cdf],
    ),
    "no moments": (stats.cauchy(), np.zeros_like, [stats.cauchy.cdf]),
    "twenty parameters": (
        norm(np.zeros(20)),
        lambda theta: -np.sum((theta - 1) ** 2, axis=1) * 9 / 2,
        [norm(0.9, np.sqrt(0.1)).cdf] * 20,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_reference_has_the_exact_marginals(case):
    prior, log_likelihood, cdfs = CASES[case]
    draws = reference(prior, log_likelihood)
    assert len(np.unique(draws, axis=0)) == len(draws)
    for column, cdf in zip(draws.T, cdfs, strict=False):
        assert stats.kstest(column, cdf).pvalue > 1e-4 / len(cdfs)


def test_functions_of_one_theta_are_called_only_inside_the_support():
    def log_likelihood(theta, x):
        assert theta.shape == (1,)
        assert theta[0] > 0
        return x.sum() * np.log(theta[0]) - len(x) * theta[0]

    task = Task(
        stats.gamma(2), lambda theta, rng: rng.poisson(theta, 3), log_likelihood
    )
    draws = task.reference_posterior([3, 1, 4], n_draws=2000, random_state=0)
    assert stats.kstest(draws[:, 0], stats.gamma(10, scale=1 / 4).cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("prior", "log_likelihood", "error", "message"),
    [
        (stats.poisson(3), np.zeros_like, ValueError, "discrete"),
        (stats.bernoulli(0.5), np.zeros_like, ValueError, "discrete"),
        (stats.dirichlet([1, 1, 1]), np.zeros_like, ValueError, "ties them"),
        (norm(np.zeros(51)), np.zeros_like, ValueError, "at most 50"),
        (norm(), np.sqrt, ValueError, "log_likelihood is nan at theta"),
        ([norm(), norm()], np.zeros_like, ValueError, "one number for each"),
        (lambda rng: rng.normal(), np.zeros_like, TypeError, "density"),
        (norm(), lambda theta: theta - np.inf, RuntimeError, "possible under only 0"),
        (stats.beta(0.1, 0.1), np.log, RuntimeError, "floating point"),
    ],
)
def test_what_cannot_be_sampled_is_refused(prior, log_likelihood, error, message):
    with pytest.raises(error, match=message):
        reference(prior, log_likelihood)


def test_rejection_raises_when_the_proposal_is_too_poor():
    proposal = Mixture(np.ones(1), np.zeros((1, 1)), np.ones((1, 1, 1)))
    rng = np.random.default_rng(0)
    with pytest.raises(RuntimeError, match="too uneven"):
        accept(lambda z: -1e8 * z[:, 0] ** 2, proposal, 10, rng)


@pytest.mark.parametrize(
    ("evidence_error", "n_modes", "message"),
    [(5, 1, "log evidence"), (-5, 1, "log evidence"), (0, 5, "had found none")],
)
def test_searches_that_disagree_raise(evidence_error, n_modes, message):
    centres = np.linspace(-8, 8, 5)[:n_modes, None]

    def log_likelihood(theta):
        return logsumexp(norm.logpdf(theta[:, None], centres, 1e-4).sum(2), axis=1)

    task = Task([norm(0, 1e3)] * 2, np.add)
    target = Target(task._prior, log_likelihood, task.bounds)
    unseen = iter(np.resize(centres, 5))

    def search(target, n, rng):
        z = rng.normal(next(unseen), 1e-4, (n, 2))
        return Particles(z, target(z), 2 * norm(0, 1e3).logpdf(0) + evidence_error)

    rng = np.random.default_rng(0)
    with pytest.raises(RuntimeError, match=message):
        general_reference(target, 10, rng, n_particles=200, search=search)
