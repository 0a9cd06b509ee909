"""Compare settings of `calibrate` on nine models whose exact posterior is known.

    python examples/benchmarks/calibrate_defaults.py [--replications 20]

Each replication draws a truth from the prior (the published truth for the OU models),
and calibrates with 100 simulations of 200 draws. The first table gives the energy
distance to the exact posterior, with each parameter divided by its exact sd; the
second, the exact posterior's mass inside the corrected 90% intervals.
"""

import argparse
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.spatial.distance import cdist, pdist

from skcalib import calibrate, tasks

N_DRAWS = 200
SETTINGS = {
    "uncorrected": None,
    "published": {"proposal": "draws", "weights": "unit", "inflate": 2, "n_rounds": 1},
    "unit weights": {"weights": "unit"},
    "inflate=2": {"inflate": 2},
    "inflate=6": {"inflate": 6},
    "n_rounds=1": {"n_rounds": 1},
    "n_rounds=3": {"n_rounds": 3},
    "defaults": {},
}


class Model(NamedTuple):
    """Every function takes a batch; ``exact(x, n_draws, rng)`` takes one data set."""

    prior: Any
    truth: Any
    simulator: Any
    sampler: Any
    exact: Any


def from_task(name, **options):
    task = tasks.get_task(name, n_draws=N_DRAWS, **options)
    return Model(
        task.prior,
        lambda rng: task.true_parameters[:1],
        task.simulator,
        task.sampler,
        lambda x, n, rng: task.reference_posterior(x, n_draws=n, random_state=rng),
    )


def linear(design, approximation):
    """Return x = design @ theta + standard noise, with a standard normal prior."""
    d = design.shape[1]
    covariance = np.linalg.inv(np.eye(d) + design.T @ design)
    gain, spread = approximation(design, covariance)

    def sampler(x, rng):
        noise = rng.multivariate_normal(np.zeros(d), spread, (len(x), N_DRAWS))
        return (x @ gain)[:, None] + noise

    return Model(
        [stats.norm()] * d,
        lambda rng: rng.normal(size=(1, d)),
        lambda theta, rng: rng.normal(theta @ design.T),
        sampler,
        lambda x, n, rng: rng.multivariate_normal(
            x @ design @ covariance, covariance, n
        ),
    )


def censored_lifetimes(n=40, end=1.5):
    """Return exponential lifetimes, fitted as if the censored ones had ended."""

    def exact(x, n_draws, rng):
        return rng.gamma(4 + np.sum(x < end), 1 / (4 + x.sum()), (n_draws, 1))

    return Model(
        stats.gamma(4, scale=1 / 4),
        lambda rng: rng.gamma(4, 1 / 4, (1, 1)),
        lambda rate, rng: np.minimum(rng.exponential(1 / rate, (len(rate), n)), end),
        lambda x, rng: rng.gamma(
            4 + n, 1 / (4 + x.sum(axis=1))[:, None, None], (len(x), N_DRAWS, 1)
        ),
        exact,
    )


def imperfect_test(n=200):
    """Return a prevalence, fitted as if the test had no false results."""

    def exact(x, n_draws, rng):
        grid = (np.arange(4000) + 0.5) / 4000
        mass = stats.binom.pmf(x, n, 0.05 + 0.8 * grid)
        return rng.choice(grid, (n_draws, 1), p=mass / mass.sum())

    return Model(
        stats.uniform(),
        lambda rng: rng.random((1, 1)),
        lambda p, rng: rng.binomial(n, 0.05 + 0.8 * p),
        lambda x, rng: rng.beta(1 + x, 1 + n - x, (len(x), N_DRAWS))[..., None],
        exact,
    )


def models():
    correlated = np.random.default_rng(0).multivariate_normal(
        np.zeros(10), 0.7 ** np.abs(np.subtract.outer(range(10), range(10))), 50
    )
    return {
        "OU, mu": from_task("ou", infer_diffusion=False),
        "OU": from_task("ou"),
        "bivariate OU": from_task("bivariate_ou"),
        "censored": censored_lifetimes(),
        "prevalence": imperfect_test(),
        "exact, 2-D": linear(np.eye(2), lambda a, c: (a @ c, c)),
        "narrow, 5-D": linear(2 * np.eye(5), lambda a, c: (a @ c, c / 4)),
        "no prior, 2-D": linear(
            2 * np.eye(2), lambda a, c: (np.linalg.pinv(a).T, np.linalg.inv(a.T @ a))
        ),
        "mean field, 10-D": linear(
            correlated, lambda a, c: (a @ c, np.diag(1 / np.diag(np.linalg.inv(c))))
        ),
    }


def replicate(model, settings, seed):
    """Return the energy distance and the mass, for one observation."""
    rng = np.random.default_rng(seed)
    observed = model.simulator(model.truth(rng), rng)
    exact = model.exact(observed[0], 500, rng)
    draws = model.sampler(observed, rng)[0]
    if settings is not None:
        draws = calibrate(
            observed[0],
            model.prior,
            model.simulator,
            model.sampler,
            observed_draws=draws,
            vectorized=True,
            vectorized_sampler=True,
            progress=False,
            random_state=seed,
            **settings,
        ).draws
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    a, b = draws / exact.std(axis=0), exact / exact.std(axis=0)
    distance = 2 * cdist(a, b).mean() - pdist(a).mean() - pdist(b).mean()
    return distance, np.mean((exact >= low) & (exact <= high))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=20)
    seeds = range(parser.parse_args().replications)
    warnings.simplefilter("ignore", UserWarning)  # Poor settings are the point.
    cases = models()
    results = np.array(
        [
            [[replicate(model, settings, i) for i in seeds] for model in cases.values()]
            for settings in SETTINGS.values()
        ]
    )
    means = results.mean(axis=2)
    errors = results.std(axis=2) / np.sqrt(len(seeds))
    for k, title in enumerate(["energy distance", "mass in the 90% interval"]):
        print(f"\n| {title} | {' | '.join(cases)} |\n|{'---|' * (len(cases) + 1)}")
        rows = [*zip(SETTINGS, means, strict=True), ("its standard error", errors[-1])]
        for label, row in rows:
            print(f"| {label} | {' | '.join(f'{value:.3f}' for value in row[:, k])} |")


if __name__ == "__main__":
    main()
