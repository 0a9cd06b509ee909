"""Reproduce the published tables of score calibration, and compare the defaults.

    python examples/benchmarks/calibrate_ou.py published [--replications 300]
    python examples/benchmarks/calibrate_ou.py bivariate [--replications 100]
    python examples/benchmarks/calibrate_ou.py defaults [--replications 1000]

Each replication has new observed data at the published truth, and a new calibration
from 100 simulations.
"""

import argparse
import warnings

import numpy as np

from skcalib import ScoringRuleCalibrator, calibrate, tasks

PUBLISHED = {"proposal": "draws", "inflate": 2, "n_rounds": 1}
CLIPS = (0, 0.5, 1)
ROWS = ["Approx", *(f"Adjust ({clip})" for clip in CLIPS), "True"]
HEADS = ["MSE", "bias", "sd", "90% coverage"]

# Long-run values for the tables of Bon, Warne, Nott and Drovandi (2022), each with the
# standard error of a study of 100 replications. They come from an independent
# implementation: 20,000 replications for Approx and True, and 600 for Adjust.
LONG_RUN = {
    "mu": [
        [(1.573, 0.054), (1.214, 0.022), (0.223, 0.002), (0.0, 0.001)],
        [(0.143, 0.014), (0.151, 0.026), (0.209, 0.008), (0.69, 0.046)],
        [(0.134, 0.011), (0.154, 0.024), (0.229, 0.003), (0.81, 0.039)],
        [(0.134, 0.011), (0.154, 0.024), (0.228, 0.002), (0.81, 0.039)],
        [(0.132, 0.009), (-0.004, 0.025), (0.258, 0.002), (0.902, 0.030)],
    ],
    "D": [
        [(4.02, 0.30), (0.00, 0.14), (1.434, 0.019), (0.903, 0.030)],
        [(4.09, 0.39), (0.15, 0.16), (1.19, 0.05), (0.74, 0.044)],
        [(4.19, 0.32), (0.17, 0.14), (1.435, 0.023), (0.89, 0.031)],
        [(4.18, 0.32), (0.17, 0.14), (1.433, 0.023), (0.89, 0.032)],
        [(4.20, 0.34), (0.18, 0.14), (1.459, 0.020), (0.904, 0.029)],
    ],
}
LONG_RUN_SIZES = np.array([20_000, 600, 600, 600, 20_000])


def posteriors(task, settings, seed):
    """Return the approximate draws, those corrected by each setting, and exact ones."""
    rng = np.random.default_rng(seed)
    observed = task.simulator(task.true_parameters[0], rng)
    approximate = task.sampler(observed, rng)
    corrected = [
        calibrate(
            observed,
            task.prior,
            task.simulator,
            task.sampler,
            observed_draws=approximate,
            vectorized=True,
            vectorized_sampler=True,
            progress=False,
            random_state=seed,
            **setting,
        ).draws
        for setting in settings
    ]
    exact = task.reference_posterior(observed, n_draws=2000, random_state=rng)
    return [approximate, *corrected, exact]


def summaries(task, settings, n_replications):
    """Return (n_replications, n_posteriors, n_params, 5): HEADS and the exact mass."""
    truth, results = task.true_parameters[0], []
    for seed in range(n_replications):
        samples = posteriors(task, settings, seed)
        for draws in samples:
            low, high = np.quantile(draws, [0.05, 0.95], axis=0)
            results.append(
                [
                    np.mean((draws - truth) ** 2, axis=0),
                    draws.mean(axis=0) - truth,
                    draws.std(axis=0, ddof=1),
                    (low <= truth) & (truth <= high),
                    np.mean((low <= samples[-1]) & (samples[-1] <= high), axis=0),
                ]
            )
    return np.reshape(results, (n_replications, -1, 5, len(truth))).swapaxes(2, 3)


def show(heads, labels, rows):
    print(f"\n| {' | '.join(heads)} |\n|{'---|' * len(heads)}")
    for label, cells in zip(labels, rows, strict=True):
        print(f"| {label} | {' | '.join(cells)} |")


def as_published(family):
    calibrator = ScoringRuleCalibrator(family=family, penalty=0)
    return [{**PUBLISHED, "clip": clip, "calibrator": calibrator} for clip in CLIPS]


def published(n=300):
    results = summaries(tasks.get_task("ou"), as_published("diagonal"), n)[..., :4]
    for j, (name, table) in enumerate(LONG_RUN.items()):
        value, error = np.moveaxis(table, 2, 0)
        mean = results[:, :, j].mean(axis=0)
        z = (mean - value) / (error * np.sqrt(100 / n + 100 / LONG_RUN_SIZES[:, None]))
        cells = np.vectorize("{:.3f} / {:.3f} ({:+.1f})".format)(mean, value, z)
        show([name, *HEADS], ROWS, cells)
        print(f"\nHere / long run (standard errors apart); at most {abs(z).max():.1f}.")


def bivariate(n=100):
    task = tasks.get_task("bivariate_ou")
    values = [
        [np.corrcoef(draws.T)[1, 2] for draws in samples]
        for samples in (posteriors(task, as_published("cholesky"), i) for i in range(n))
    ]
    cells = [[f"{row.mean():.3f}", f"{row.std():.3f}"] for row in np.transpose(values)]
    show(["correlation of D and rho", "mean", "sd"], ROWS, cells)


def defaults(n=1000):
    cases = {
        "mu, with D unknown": tasks.get_task("ou"),
        "mu alone, 200 draws": tasks.get_task("ou", infer_diffusion=False, n_draws=200),
    }
    for name, task in cases.items():
        results = summaries(task, [{}], n)[:, :, 0]
        errors = results.std(axis=0) / np.sqrt(n)
        cells = np.vectorize("{:.3f} ± {:.3f}".format)(results.mean(axis=0), errors)
        show([name, *HEADS, "exact mass"], ["Approx", "defaults", "True"], cells)


def main():
    tables = {table.__name__: table for table in (published, bivariate, defaults)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=tables)
    parser.add_argument("--replications", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # Raw weights collapse, as published.
    tables[arguments.table](*filter(None, [arguments.replications]))


if __name__ == "__main__":
    main()
