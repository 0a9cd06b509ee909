"""Measure what the calibrators gain and lose, always on rows that they did not see.

Usage: python calibrator_no_harm.py [FOLDER] [--quick]

Without FOLDER, only the simulated cases run. FOLDER holds faults.py, whose make_fault
gives posteriors with one known fault, and posteriors/NAME.npz with the arrays samples,
theta and x, for the names in BOUNDS.
"""

import runpy
import sys
import warnings
from pathlib import Path

import numpy as np
from sklearn.model_selection import KFold

from skcalib import CoverageCalibrator, EnergyScorer, ScoringRuleCalibrator

QUICK = "--quick" in sys.argv
BOUNDS = {
    "advi_regression": [(-np.inf, np.inf)] * 3,
    "npe_two_moons_5000": [(-1, 1)] * 2,
    "npe_slcp_3000": [(-3, 3)] * 5,
    "mcmc_autocorrelated": [(-np.inf, np.inf), (0, np.inf)],
    "eight_schools_vi": [(-np.inf, np.inf), (0, np.inf)] + [(-np.inf, np.inf)] * 8,
}
METHODS = ["affine", "conditional", "coverage"]
score = EnergyScorer().score


def correct(method, bounds, seen, new, seed=0):
    """Fit on ``seen`` and correct ``new``, each (draws, theta, data)."""
    if method == "coverage":
        calibrator = CoverageCalibrator(bounds=bounds, random_state=seed)
        return calibrator.fit(*seen[:2]).transform(new[0])
    calibrator = ScoringRuleCalibrator(family=method, bounds=bounds, random_state=seed)
    return calibrator.fit(*seen[:2], data=seen[2]).transform(new[0], data=new[2])


def coverage_range(X, y):
    low, high = np.quantile(X, [0.05, 0.95], axis=1, method="weibull")
    shares = np.mean((low <= y) & (y <= high), axis=0)
    return f"{shares.min():.2f} to {shares.max():.2f}"


def real_posteriors(folder):
    print("Five folds: gain in energy score, 90% coverages, draws outside the bounds")
    for name, bounds in BOUNDS.items():
        file = np.load(folder / "posteriors" / f"{name}.npz")
        X, y, _ = arrays = file["samples"], file["theta"], file["x"]
        before, (low, high) = score(X, y), np.transpose(bounds)
        print(f"{name:28} {coverage_range(X, y)}")
        for method in METHODS[:: 2 if QUICK else 1]:
            corrected = np.empty_like(X)
            for a, b in KFold(5, shuffle=True, random_state=0).split(X):
                seen, new = ([array[rows] for array in arrays] for rows in (a, b))
                corrected[b] = correct(method, bounds, seen, new)
            print(
                f"  {method:16} {1 - score(corrected, y) / before:+8.2%}  "
                f"{coverage_range(corrected, y)}  "
                f"{np.sum((corrected < low) | (corrected > high))}"
            )


def known_faults(folder):
    make_fault = runpy.run_path(str(folder / "faults.py"))["make_fault"]
    print("Share of the gap to the exact posterior closed from 2,000 simulations")
    for fault in ["prior", "half_data", "local_bias", "local_scale"]:
        new = make_fault(fault, np.random.default_rng(1000), 1000 if QUICK else 10_000)
        exact = make_fault("none", np.random.default_rng(1000), len(new[0]))[0]
        before, best = score(*new[:2]), score(exact, new[1])
        shares = []
        for seed in range(1 if QUICK else 5):
            seen = make_fault(fault, np.random.default_rng(seed), 2000)
            corrected = correct("conditional", [None] * 3, seen, new, seed)
            shares.append((score(corrected, new[1]) - before) / (best - before))
        print(f"  {fault:12} mean {np.mean(shares):.0%}, least {min(shares):.0%}")


def nearly_exact(seed, n_sims):
    """Return ten parameters whose draws are 5% too narrow and 0.05 sd too high."""
    rng = np.random.default_rng(seed)
    centre = rng.normal(size=(n_sims, 10))
    draws = centre[:, None] + 0.05 + 0.95 * rng.normal(size=(n_sims, 100, 10))
    return draws, centre + rng.normal(size=centre.shape), centre


def few_rows():
    print("Gain in energy score for a nearly exact posterior, fitted from 40 rows")
    new = nearly_exact(1000, 200 if QUICK else 1000)
    before = score(*new[:2])
    for method in METHODS[::2]:
        fits = (
            correct(method, [None] * 10, nearly_exact(seed, 40), new, seed)
            for seed in range(5 if QUICK else 100)
        )
        gains = np.array([1 - score(draws, new[1]) / before for draws in fits])
        print(
            f"  {method:12} mean {gains.mean():+.2%}, worst {gains.min():+.2%}, "
            f"{np.sum(gains < -0.008)} of {len(gains)} fits lose over 0.8%"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    few_rows()
    for argument in set(sys.argv[1:]) - {"--quick"}:
        real_posteriors(Path(argument))
        known_faults(Path(argument))
