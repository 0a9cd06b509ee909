"""Time the calibrators' fits: against finite differences, and as the input grows.

Usage: python calibrator_speed.py [--quick]
"""

import sys
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from scipy.linalg import expm
from scipy.optimize import minimize

from skcalib import CoverageCalibrator, ScoringRuleCalibrator

QUICK = "--quick" in sys.argv
CALIBRATORS = {
    "affine": ScoringRuleCalibrator(random_state=0),
    "conditional": ScoringRuleCalibrator(family="conditional", random_state=0),
    "CoverageCalibrator": CoverageCalibrator(random_state=0),
}


def simulate(n_sims, n_draws, n_params, dtype=np.float64):
    """Return biased, narrow and uncorrelated draws, and the truths."""
    rng = np.random.default_rng(0)
    centre = rng.normal(size=(n_sims, n_params))
    root = np.linalg.cholesky(0.5 + 0.5 * np.eye(n_params))
    draws = rng.standard_normal((n_sims, n_draws, n_params), dtype=dtype)
    draws *= 0.5
    draws += centre[:, None] + 0.5
    return draws, centre + rng.normal(size=centre.shape) @ root.T


def cpu_time(work, repeats=3):
    times = []
    for _ in range(1 if QUICK else repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def energy_objective(X, y):
    """Return the mean energy score of a shift and a matrix, with paired draws."""
    centre = X.mean(axis=1, keepdims=True)
    residuals, errors = X - centre, centre - y[:, None]
    pairs = X - np.roll(X, 1, axis=1)

    def length(vectors):
        return np.sqrt(np.einsum("ijk,ijk->ij", vectors, vectors)).mean()

    def score(shift, matrix):
        to_truth = length(residuals @ matrix.T + (errors + shift))
        return to_truth - length(pairs @ matrix.T) / 2

    return score


def fit_by_finite_differences(X, y):
    n_params, score = y.shape[1], energy_objective(X, y)

    def unpack(coef):
        log = np.zeros((n_params, n_params))
        log[np.tril_indices(n_params)] = coef[n_params:]
        return coef[:n_params], expm(log + np.tril(log, -1).T)

    start = np.zeros(n_params * (n_params + 3) // 2)
    return unpack(minimize(lambda c: score(*unpack(c)), start, method="BFGS").x)


def against_finite_differences():
    X, y = simulate(*((50, 200, 2) if QUICK else (200, 1000, 4)))
    score, found = energy_objective(X, y), {}
    print(f"Affine calibration of {X.shape}; the score is that of all the draws")
    slow = cpu_time(lambda: found.update(map=fit_by_finite_differences(X, y)), 1)
    print(f"  BFGS, finite differences {slow:7.3f} s  score {score(*found['map']):.4f}")
    same = cpu_time(partial(fit_by_finite_differences, X[:, :100], y), 1)
    print(f"  the same on 100 draws    {same:7.3f} s")
    for penalty in (0, "auto"):
        calibrator = ScoringRuleCalibrator(penalty=penalty, random_state=0)
        fast = cpu_time(partial(calibrator.fit, X, y))
        print(
            f"  penalty={penalty!s:16} {fast:7.3f} s  score "
            f"{score(calibrator.shift_, calibrator.matrix_):.4f}  "
            f"{slow / fast:.0f} and {same / fast:.0f} times as fast"
        )


def growth():
    print("Time of a fit, and its factor for ten times the simulations or the draws")
    for n_sims, n_draws in [(100, 20)] if QUICK else [(200, 100), (1000, 1000)]:
        sizes = (n_sims, n_draws), (10 * n_sims, n_draws), (n_sims, 10 * n_draws)
        inputs = [simulate(*size, 4, np.float32) for size in sizes]
        for name, calibrator in CALIBRATORS.items():
            base, sims, draws = (
                cpu_time(partial(calibrator.fit, *i), 2) for i in inputs
            )
            print(
                f"  {name:18} {n_sims} x {n_draws} x 4  {base:6.3f} s  "
                f"{sims / base:4.1f}  {draws / base:4.1f}"
            )


def memory():
    X, y = simulate(*((500, 1000, 4) if QUICK else (10_000, 1000, 10)), np.float32)
    print(
        f"Extra memory of a fit on a read-only map {X.shape}, {X.nbytes / 1e6:.0f} MB"
    )
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "draws.npy"), X)
        X = np.load(Path(folder, "draws.npy"), mmap_mode="r")
        for name, calibrator in CALIBRATORS.items():
            tracemalloc.start()
            calibrator.fit(X, y)
            print(f"  {name:18} {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
            tracemalloc.stop()


if __name__ == "__main__":
    against_finite_differences()
    growth()
    memory()
