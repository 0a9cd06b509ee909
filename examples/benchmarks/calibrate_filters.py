"""Measure the coverage of corrected Kalman-filter posteriors, on fresh simulations.

    python examples/benchmarks/calibrate_filters.py lotka_volterra_sde
    python examples/benchmarks/calibrate_filters.py mapk --observations 1

For each observation, `calibrate` gets the published 200 simulations of 1,000 draws.
Its map is then applied to 400 new simulations from the same proposal, unweighted.
"""

import argparse
from pathlib import Path

import numpy as np

from skcalib import calibrate, simulate, tasks

PUBLISHED_INFLATE = {"lotka_volterra_sde": 2.0, "mapk": 1.5}


def coverage(draws, theta):
    low, high = np.quantile(draws, [0.05, 0.95], axis=1)
    return np.mean((low <= theta) & (theta <= high), axis=0)


def measure(task, number, settings, folder):
    """Return the 90% coverage of the four rates, before and after the correction."""
    shared = {
        "simulator": task.simulator,
        "sampler": task.sampler,
        "vectorized": True,
        "vectorized_sampler": True,
        "progress": False,
    }
    result = calibrate(
        task.observations[number],
        task.prior,
        n_simulations=200,
        parameters=range(4),
        checkpoint=folder and folder / "fit",
        random_state=number,
        **shared,
        **settings,
    )
    fresh = simulate(
        result.proposal,
        n_simulations=400,
        checkpoint=folder and folder / "fresh",
        random_state=1000 + number,
        **shared,
    )
    draws, theta = fresh.draws[..., :4], fresh.theta[:, :4]
    return coverage(draws, theta), coverage(result.calibrator.transform(draws), theta)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=PUBLISHED_INFLATE)
    parser.add_argument("--observations", type=int, default=3)
    parser.add_argument("--checkpoint", type=Path)
    arguments = parser.parse_args()
    task = tasks.get_task(arguments.task)
    published = {
        "proposal": "draws",
        "inflate": PUBLISHED_INFLATE[task.name],
        "n_rounds": 1,
        "weights": "unit",
    }
    names = " | ".join(task.parameter_names[:4])
    print(f"| proposal and weights | observation | {names} |\n|{'---|' * 6}")
    for number in range(arguments.observations):
        for label, settings in {"published": published, "defaults": {}}.items():
            name = f"{task.name}-{label}-{number}"
            folder = arguments.checkpoint and arguments.checkpoint / name
            pairs = zip(*measure(task, number, settings, folder), strict=True)
            cells = " | ".join(f"{before:.3f} → {after:.3f}" for before, after in pairs)
            print(f"| {label} | {number} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
