"""Measure the coverage of 90% sets at fixed true values, and their worst case.

Usage: python confidence_sets.py [--fits 5] [MODEL ...]
"""

import argparse
import time
import warnings

import numpy as np
from scipy import stats

from skcalib import ConfidenceSets

N_DRAWS = 100


def shrunk(factor, width):
    """Return a normal posterior whose mean is the data times a factor."""

    def sampler(theta, rng):
        mean = factor * (theta + rng.normal(size=theta.shape))[:, None]
        return mean + width * rng.normal(size=(len(theta), N_DRAWS, theta.shape[1]))

    return sampler


def truncated(theta, rng):
    x = (theta + rng.normal(size=theta.shape))[:, None]
    low, high = stats.norm.cdf([-3 - x, 3 - x])
    return x + stats.norm.ppf(rng.uniform(low, high, (len(theta), N_DRAWS, 1)))


def counts(theta, rng):
    total = rng.poisson(3 * theta)[:, None]
    return rng.gamma(2 + total, 1 / 4, (len(theta), N_DRAWS, 1))


def curved(theta, rng):
    """Take one Gauss-Newton step from zero for x = theta + theta^3 / 4 + noise."""
    x = (theta + theta**3 / 4 + rng.normal(size=theta.shape) / 2)[:, None]
    return 0.8 * x + rng.normal(size=(len(theta), N_DRAWS, theta.shape[1])) / 5**0.5


LINE, BOX, exact = np.linspace(-3, 3, 13), stats.uniform(-3, 6), shrunk(0.5, 0.5**0.5)
# The prior, the sampler, the number of parameters, and the first one's true values.
MODELS = {
    "exact, normal prior": (stats.norm(), exact, 1, LINE),
    "shrunk, normal prior": (stats.norm(), shrunk(0.3, 0.5), 1, LINE),
    "shrunk, uniform prior": (BOX, shrunk(0.5, 0.7), 1, LINE),
    "exact, uniform prior": (BOX, truncated, 1, LINE),
    "counts": (stats.gamma(2), counts, 1, [0.2, 0.5, 1, 2, 3, 5, 7]),
    "curved": (stats.norm(), curved, 1, np.linspace(-2.5, 2.5, 11)),
    "shrunk, 2 parameters": (BOX, shrunk(0.5, 0.7), 2, LINE),
    "exact, 10 parameters": (stats.norm(), exact, 10, LINE),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*")
    parser.add_argument("--fits", type=int, default=5)
    arguments = parser.parse_args()
    print(
        "| model | credible sets | worst gap, median | worst gap, largest | fit (s) |"
    )
    print("|---|---|--:|--:|--:|")
    for name in arguments.models or MODELS:
        prior, sampler, n_params, values = MODELS[name]
        rng, fits, start = np.random.default_rng(0), [], time.process_time()
        for seed in range(arguments.fits):
            theta = prior.rvs((4000, n_params), random_state=rng)
            fits.append(
                ConfidenceSets(random_state=seed).fit(sampler(theta, rng), theta)
            )
        seconds = (time.process_time() - start) / len(fits)
        gaps, credible = [], []
        for value in values:
            theta = prior.rvs(n_params, random_state=rng)
            theta[0] = value
            theta = np.tile(theta, (5000 if n_params < 10 else 2000, 1))
            draws = sampler(theta, rng)
            gaps.append([abs(fit.contains(draws, theta).mean() - 0.9) for fit in fits])
            credible.append(fits[0].coverage(draws, theta, n_bins=1).credible.mean())
        worst = np.max(gaps, axis=0)
        print(
            f"| {name} | {min(credible):.2f} to {max(credible):.2f} | "
            f"{np.median(worst):.3f} | {worst.max():.3f} | {seconds:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Few truths")
    main()
