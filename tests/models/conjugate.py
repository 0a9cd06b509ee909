"""What every adapter must do for y[i] ~ N(mu, 1), with mu ~ N(0, 2) in two groups."""

import pickle

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest, norm

from skcalib.interop import as_posterior

Y = np.array([[0.5, -2.0], [1.5, -1.0], [1.0, -3.0]])


def posterior(*data_sets):
    y = np.concatenate(data_sets)
    variance = 1 / (len(y) + 1 / 4)
    return norm(variance * y.sum(axis=0), variance**0.5)


def assert_posterior(model, fit, *data_sets):
    draws, exact = as_posterior(fit, model.parameter_names), posterior(*data_sets)
    assert np.all(np.abs(draws.mean(axis=0) - exact.mean()) < 0.3 * exact.std())
    assert_allclose(draws.std(axis=0), exact.std(), rtol=0.17)


def assert_laws(model):
    rng = np.random.default_rng(0)
    theta = model.prior.sample(500, rng)
    assert kstest(theta.ravel() / 2, "norm").pvalue > 1e-4
    errors = np.array([model.simulator(row, rng)["y"] - row for row in theta[:40]])
    assert errors.shape == (40, *Y.shape) and len(np.unique(errors)) > 230
    assert kstest(errors.ravel(), "norm").pvalue > 1e-4
    assert_array_equal(model.observed["y"], Y)
    expected = norm.logpdf(Y, theta[:5, None]).sum(axis=(1, 2))
    assert_allclose(model.log_likelihood(theta[:5], {"y": Y}), expected, rtol=1e-5)


def assert_fits(model):
    """Each fit follows its own data and seed, and nothing that came before it."""
    names, rng = model.parameter_names, np.random.default_rng
    first = model.sampler({"y": Y}, rng(0))
    assert_posterior(model, first, Y)
    assert_posterior(model, model.sampler({"y": 1 - Y}, rng(1)), 1 - Y)
    again = pickle.loads(pickle.dumps(model)).sampler(Y.ravel(), rng(0))
    assert_array_equal(as_posterior(again, names), as_posterior(first, names))
