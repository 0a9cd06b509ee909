"""A stationary Gaussian field seen through white noise, with its exact posterior."""

import numpy as np
from scipy import fft


def frequency(shape):
    return np.sqrt(sum(f**2 for f in np.ix_(*map(fft.fftfreq, shape))))


def filtered(values, factor):
    axes = tuple(range(-factor.ndim, 0))
    return fft.ifftn(fft.fftn(values, axes=axes) * factor, axes=axes).real


def denoising(seed, n_sims=60, n_draws=20, shape=(16, 12), *, power=None, blur=0):
    """Return X, y and data; ``power(k, exact)`` is the spectrum of the draws."""
    rng, k = np.random.default_rng(seed), frequency(shape)
    prior = 0.1 / (0.01 + k**2)
    exact = prior / (1 + prior)
    y = filtered(rng.normal(size=(n_sims, *shape)), prior**0.5)
    data = y + rng.normal(size=y.shape)
    mean = filtered(data, exact * np.exp(-blur * k**2))
    spectrum = exact if power is None else power(k, exact)
    noise = filtered(rng.normal(size=(n_sims, n_draws, *shape)), spectrum**0.5)
    return mean[:, None] + noise, y, data


def smooth(k, exact):
    return exact * np.where(k > 0.25, 0.6, 1)


def independent(k, exact):
    return np.full_like(exact, exact.mean())


def chained(X, y, data, correlation):
    """Turn exact draws into a stationary chain, given the posterior mean."""
    prior = 0.1 / (0.01 + frequency(y.shape[1:]) ** 2)
    mean = filtered(data, prior / (1 + prior))[:, None]
    noise = X - mean
    for t in range(1, X.shape[1]):
        fresh = np.sqrt(1 - correlation**2) * noise[:, t]
        noise[:, t] = correlation * noise[:, t - 1] + fresh
    return mean + noise


class Watched:
    """An array that can only be sliced, and records the largest block it gave."""

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        self.largest = 0

    def __getitem__(self, index):
        self.largest = max(self.largest, self.values[index].size)
        return self.values[index]
