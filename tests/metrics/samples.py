"""Pairs of samples with one law, whose rows depend on each other in awkward ways."""

import numpy as np
from scipy.signal import lfilter


def normal(rng, n, n_params=2):
    return rng.normal(size=(n, n_params))


def chain(rng, n, coefficient, n_params=2):
    noise = normal(rng, n + 300, n_params) * np.sqrt(1 - coefficient**2)
    return lfilter([1], [1, -coefficient], noise, axis=0)[300:]


def metropolis(rng, n):
    """A correct random walk that rejects nine proposals in ten."""
    state, states = rng.normal(size=2), []
    for step, u in zip(4 * normal(rng, n), np.log(rng.random(n)), strict=True):
        if u < -state @ step - step @ step / 2:
            state = state + step
        states.append(state)
    return np.array(states)


def resampled(rng, n):
    wide = 2 * normal(rng, n)
    weight = np.exp(-3 / 8 * np.sum(wide**2, axis=1))
    return rng.choice(wide, n, p=weight / weight.sum())


ONE_LAW = {
    "independent": lambda rng: (normal(rng, 100), normal(rng, 100)),
    "unequal sizes": lambda rng: (normal(rng, 270), normal(rng, 30)),
    "repeated": lambda rng: (np.repeat(normal(rng, 40), 5, axis=0), normal(rng, 200)),
    "resampled": lambda rng: (resampled(rng, 300), normal(rng, 200)),
    "autocorrelated": lambda rng: (chain(rng, 1000, 0.95), normal(rng, 200)),
    "metropolis": lambda rng: (metropolis(rng, 1000), normal(rng, 200)),
    "walkers": lambda rng: (chain(rng, 100, 0.9, 20).reshape(-1, 2), normal(rng, 200)),
    "discrete": lambda rng: tuple(rng.poisson(3, size=(2, 150, 2))),
}
