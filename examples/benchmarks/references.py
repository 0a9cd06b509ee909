"""Check the reference posteriors of the ten benchmark tasks.

    python examples/benchmarks/references.py [FOLDER] [--simulations 200]

FOLDER holds the published files of Lueckmann et al. (2021)
(https://github.com/sbi-benchmark/sbibm) as <task>.npz, with ``observations``
(n, dim_x) and ``reference_samples`` (n, 10000, dim_theta). The first table compares
10,000 of our draws with each published sample. The second needs no files: it runs
``diagnose`` on references for simulations from the prior.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from skcalib.diagnostics import diagnose
from skcalib.metrics import c2st
from skcalib.simulation import simulate
from skcalib.tasks import get_task, list_tasks


def timed_references(task, observations, n_draws):
    """Return the draws for each observation, and the most CPU seconds that one took."""
    draws, seconds = [], []
    for seed, x in enumerate(observations):
        start = time.process_time()
        draws.append(task.reference_posterior(x, n_draws=n_draws, random_state=seed))
        seconds.append(time.process_time() - start)
    return np.array(draws), max(seconds)


def compare(task, folder):
    published = np.load(folder / f"{task.name}.npz")
    draws, seconds = timed_references(task, published["observations"], 10_000)
    trees = HistGradientBoostingClassifier()
    scores = [
        c2st(ours, theirs, classifier=trees, groups=None, random_state=0)
        for ours, theirs in zip(draws, published["reference_samples"], strict=True)
    ]
    repeats = sum(len(ours) - len(np.unique(ours, axis=0)) for ours in draws)
    return " ".join(f"{score:.3f}" for score in scores), repeats, f"{seconds:.2f}"


def calibration(task, n_simulations):
    sims = simulate(
        task.prior,
        task.simulator,
        n_simulations=n_simulations,
        vectorized=True,
        progress=False,
        random_state=0,
    )
    draws, seconds = timed_references(task, sims.data, 499)
    report = diagnose(
        draws,
        sims.theta,
        data=sims.data,
        quantities={"log likelihood": task.log_likelihood},
        alpha=0.001,
        random_state=0,
    )
    return f"{report.pvalue:.3f}", "yes" if report.passed else "NO", f"{seconds:.2f}"


def print_table(header, names, measure, setting):
    print("\n| task |", " | ".join(header), "|\n" + "|---" * (len(header) + 1) + "|")
    for name in names:
        cells = measure(get_task(name), setting)
        print(f"| {name} |", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--simulations", type=int, default=200, help="0 skips them")
    parser.add_argument("--tasks", nargs="+", default=list_tasks()[:10])
    args = parser.parse_args()
    if args.folder:
        header = ["C2ST for each observation", "repeated draws", "most CPU seconds"]
        print_table(header, args.tasks, compare, args.folder)
    if args.simulations:
        header = ["p-value", "passes at 0.001", "most CPU seconds"]
        print_table(header, args.tasks, calibration, args.simulations)
