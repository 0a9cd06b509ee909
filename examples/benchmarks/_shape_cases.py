"""Approximate posteriors with their exact ones, for the benchmark of shape repair.

A case has ``make(rng, n, m)``, which returns draws, truths and data, and
``exact(x, rng, m)``, which returns draws of the exact posterior.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from skcalib import simulate
from skcalib.inference import RejectionABC
from skcalib.tasks import get_task

GRID = np.linspace(-5, 5, 4001)


class Case(NamedTuple):
    """A model and an approximation of its posterior."""

    make: Callable
    exact: Callable
    bounds: list | None = None


def on_grid(curve, noise, n_faulty, n_params):
    """Return normal fits at the mode, where some parameters are seen through a curve.

    The prior is standard normal. The other parameters are seen directly, with the same
    noise, so their fits are exact.
    """

    def log_posterior(x):
        return -0.5 * (((x[..., None] - curve(GRID)) / noise) ** 2 + GRID**2)

    def plain(x, rng, m):
        variance = 1 / (1 + noise**-2)
        mean = x[..., None, n_faulty:] * variance / noise**2
        shape = *x.shape[:-1], m, n_params - n_faulty
        return mean + np.sqrt(variance) * rng.normal(size=shape)

    def make(rng, n, m):
        theta = rng.normal(size=(n, n_params))
        data = np.c_[curve(theta[:, :n_faulty]), theta[:, n_faulty:]]
        data += noise * rng.normal(size=data.shape)
        best = log_posterior(data[:, :n_faulty]).argmax(axis=-1)
        sd = (1 + (np.gradient(curve(GRID), GRID)[best] / noise) ** 2) ** -0.5
        draws = GRID[best, None].mT + sd[:, None] * rng.normal(size=(n, m, n_faulty))
        return np.concatenate([draws, plain(data, rng, m)], axis=2), theta, data

    def exact(x, rng, m):
        logs = log_posterior(x[:n_faulty])
        masses = np.exp(logs - logs.max(axis=1, keepdims=True))
        draws = np.transpose([rng.choice(GRID, m, p=p / p.sum()) for p in masses])
        draws += np.diff(GRID)[0] * rng.uniform(-0.5, 0.5, draws.shape)
        return np.c_[draws, plain(x, rng, m)]

    return Case(make, exact)


def of_task(name, approximate, bounds):
    """Return a benchmark task; ``approximate(task, data, rng, m)`` gives the draws."""
    task = get_task(name)

    def make(rng, n, m):
        theta, data = pairs(task, rng, n)
        return approximate(task, data, rng, m), theta, data

    def exact(x, rng, m):
        return task.reference_posterior(x, n_draws=m, random_state=rng)

    return Case(make, exact, bounds)


def pairs(task, rng, n):
    """Return truths and their data."""
    sims = simulate(
        task.prior, task.simulator, n_simulations=n, progress=False, random_state=rng
    )
    return sims.theta, sims.data


def abc(task, data, rng, m):
    """Return the draws of rejection ABC on 10,000 simulations, whatever the data."""
    theta, table = pairs(task, np.random.default_rng(0), 10_000)
    fitted = RejectionABC(n_draws=m, random_state=rng).fit(table, theta)
    return fitted.transform(data)


def reference(task, data, rng, m, fault=lambda draws: draws):
    """Return exact draws, with a fault put in."""
    draws = [task.reference_posterior(x, n_draws=m, random_state=rng) for x in data]
    return fault(np.array(draws))


def shifted(draws):
    """Move the moons by a few times their thickness."""
    return draws + np.array([0.04, -0.02])


def one_moon(draws):
    """Mirror one of the two moons onto the other."""
    return np.where(draws.sum(axis=2, keepdims=True) > 0, draws, -draws[..., ::-1])


def own_cases():
    """Return the cases by name."""
    box = [(-1, 1)] * 2
    return {
        "sine, 1": on_grid(lambda t: np.sin(3 * t), 0.15, 1, 1),
        "parabola, 3 of 10": on_grid(lambda t: (t - 0.6) ** 2, 0.2, 3, 10),
        "hinge, 2 of 50": on_grid(lambda t: np.maximum(t, 0), 0.1, 2, 50),
        "exact normal, 50": on_grid(lambda t: t, 0.3, 1, 50),
        "exact moons": of_task("two_moons", reference, box),
        "shifted moons": of_task("two_moons", partial(reference, fault=shifted), None),
        "one moon": of_task("two_moons", partial(reference, fault=one_moon), box),
        "ABC, moons": of_task("two_moons", abc, box),
        "ABC, mixture": of_task("gaussian_mixture", abc, [(-10, 10)] * 2),
    }
