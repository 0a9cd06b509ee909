"""Compare the ten algorithms with the figures of Lueckmann et al. (2021).

    python examples/benchmarks/sbibm_algorithms.py FOLDER --checkpoint run/

FOLDER holds the benchmark's published files (https://github.com/sbi-benchmark):

- <task>.npz, with ``observations`` (5, dim_x) and ``reference_samples``
  (5, 10000, dim_theta), for two_moons, gaussian_mixture and gaussian_linear;
- published_results.csv and published_results_gaussian_mixture_rerun.csv, with the
  columns task, algorithm, num_simulations, num_observation (from 1) and C2ST.

Each row of the table is printed when it is done, beside the published mean over the
same observations. The same command resumes an interrupted run. Most of the time goes
to the published C2ST. The neural algorithms need the ``sbi`` extra.
"""

import argparse
import csv
from pathlib import Path

import numpy as np

from skcalib import inference
from skcalib.benchmark import run_benchmark

# The published runs left the parameters of Two Moons untransformed.
ALGORITHMS = {
    "REJ-ABC": inference.RejectionABC.published(),
    "SMC-ABC": inference.SMCABC.published(),
    "RF-ABC": inference.RandomForestABC.published(),
    "SL": inference.SyntheticLikelihood.published(),
    "NPE": inference.NPE.published(),
    "SNPE": inference.SNPE.published(),
    "NLE": inference.NLE.published(unbounded=False),
    "SNLE": inference.SNLE.published(unbounded=False),
    "NRE": inference.NRE.published(unbounded=False),
    "SNRE": inference.SNRE.published(unbounded=False),
}
# Task, algorithm, budget and the number of observations.
CELLS = [
    *(
        (task, algorithm, budget, 5)
        for task in ["two_moons", "gaussian_mixture", "gaussian_linear"]
        for algorithm in ["REJ-ABC", "SMC-ABC"]
        for budget in [1000, 10_000]
    ),
    ("two_moons", "NPE", 1000, 5),
    ("two_moons", "NPE", 10_000, 5),
    *(
        ("two_moons", algorithm, 1000, 5)
        for algorithm in ["RF-ABC", "NRE", "NLE", "SNPE", "SNRE", "SNLE"]
    ),
    ("two_moons", "SL", 100_000_000, 1),  # Listed under this budget, which it ignores.
]


def published_c2st(folder, task, algorithm, budget, n_observations):
    # The paper's Gaussian Mixture simulator had a bug, so its authors ran it again.
    rerun = "_gaussian_mixture_rerun" if task == "gaussian_mixture" else ""
    with (folder / f"published_results{rerun}.csv").open() as file:
        scores = {
            int(row["num_observation"]): float(row["C2ST"])
            for row in csv.DictReader(file)
            if (row["task"], row["algorithm"]) == (task, algorithm)
            and int(row["num_simulations"]) == budget
        }
    return np.array([scores[i + 1] for i in range(n_observations)])


def compare(args, task, algorithm, budget, n_observations):
    n_observations = args.n_observations or n_observations
    theirs = published_c2st(args.folder, task, algorithm, budget, n_observations)
    files = np.load(args.folder / f"{task}.npz")
    results = run_benchmark(
        task,
        {algorithm: ALGORITHMS[algorithm]},
        budget,
        observations=files["observations"],
        references=files["reference_samples"],
        n_observations=n_observations,
        metrics="c2st_sbibm",
        n_draws=200 if args.quick else 10_000,
        on_error="raise",
        checkpoint=args.checkpoint,
        n_jobs=args.n_jobs,
        progress=False,
        random_state=0,
    )
    gaps = results["c2st_sbibm"] - theirs
    stderr = f" ± {gaps.std(ddof=1) / len(gaps) ** 0.5:.3f}" if len(gaps) > 1 else ""
    return (
        f"| {task} | {algorithm} | {results['n_simulator_calls'].mean():,.0f} "
        f"| {n_observations} | {results['c2st_sbibm'].mean():.3f} "
        f"| {theirs.mean():.3f} | {gaps.mean():+.3f}{stderr} |"
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="the published files")
    parser.add_argument("--checkpoint", type=Path, help="a folder to resume from")
    parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS)
    parser.add_argument("--n-observations", type=int, choices=range(1, 6))
    parser.add_argument("--n-jobs", type=int)
    parser.add_argument(
        "--quick", action="store_true", help="one row on 200 draws: not comparable"
    )
    args = parser.parse_args()
    cells = [cell for cell in CELLS if cell[1] in (args.algorithms or ALGORITHMS)]
    print("| task | algorithm | simulations | observations | C2ST | published | gap |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for cell in [(*cells[0][:3], 1)] if args.quick else cells:
        print(compare(args, *cell), flush=True)


if __name__ == "__main__":
    main()
