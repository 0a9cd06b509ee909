"""Exact surrogates for theta ~ N(0, I) and data ~ N(theta, I), and faults in them."""

import numpy as np

THETA = np.array([0.5, -1.0])


def simulator(theta, rng, scale=1.0):
    return rng.normal(theta, scale)


def log_likelihood(data, theta, shift=0.0, power=1.0, offset=0.0):
    squares = (data - theta - shift) ** 2
    return offset - power * np.sum(squares + np.log(2 * np.pi), axis=1) / 2


def log_ratio(data, theta, power=1.0, offset=0.0):
    evidence = -np.sum(data**2 / 2 + np.log(4 * np.pi), axis=1) / 2
    return offset + power * (log_likelihood(data, theta) - evidence)


def at_theta(rng, n):
    return np.random.default_rng(rng).normal(THETA, size=(n, 2))


def from_prior(rng, n):
    return np.random.default_rng(rng).normal(0, np.sqrt(2), size=(n, 2))
