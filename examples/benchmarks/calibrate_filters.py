"""Measure the coverage of corrected Kalman-filter posteriors, on fresh simulations.

    python examples/benchmarks/calibrate_filters.py lotka_volterra_sde
    python examples/benchmarks/calibrate_filters.py mapk --observations 1

For each observation, `calibrate` gets the published 200 simulations. Its map is then
applied to 400 new simulations from the same proposal, unweighted. The map is meant for
the observation, so each parameter's coverage is also given in the quarter of them whose
posterior mean of that parameter is nearest the observation's.
"""

import argparse
from pathlib import Path

import numpy as np

from skcalib import calibrate, simulate, tasks

PUBLISHED_INFLATE = {"lotka_volterra_sde": 2.0, "mapk": 1.5}


def coverage(draws, theta, rows):
    low, high = np.quantile(draws, [0.05, 0.95], axis=1)
    return np.mean((low <= theta) & (theta <= high), axis=0, where=rows)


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
    distance = np.abs(draws.mean(axis=1) - result.observed_draws[:, :4].mean(axis=0))
    near = distance <= np.quantile(distance, 0.25, axis=0)
    stages = draws, result.calibrator.transform(draws)
    return {
        label: [coverage(stage, theta, rows) for stage in stages]
        for label, rows in {"all": True, "nearest": near}.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=PUBLISHED_INFLATE)
    parser.add_argument("--observations", type=int, default=3)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--only", choices=["published", "defaults"])
    parser.add_argument("--checkpoint", type=Path)
    arguments = parser.parse_args()
    task = tasks.get_task(arguments.task, n_draws=arguments.draws)
    published = {
        "proposal": "draws",
        "inflate": PUBLISHED_INFLATE[task.name],
        "n_rounds": 1,
        "weights": "unit",
    }
    names = " | ".join(task.parameter_names[:4])
    print(f"| proposal and weights | observation | rows | {names} |\n|{'---|' * 7}")
    for number in range(arguments.observations):
        for label, settings in {"published": published, "defaults": {}}.items():
            if arguments.only not in (None, label):
                continue
            name = f"{task.name}-{label}-{number}"
            folder = arguments.checkpoint and arguments.checkpoint / name
            for rows, stages in measure(task, number, settings, folder).items():
                pairs = zip(*stages, strict=True)
                cells = " | ".join(f"{old:.2f} → {new:.2f}" for old, new in pairs)
                print(f"| {label} | {number} | {rows} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
