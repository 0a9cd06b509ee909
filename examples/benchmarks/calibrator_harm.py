"""Find the worst that each calibrator does, in coverage and in C2ST.

Usage: python calibrator_harm.py [FOLDER] [--quick]

Without FOLDER, only the simulated cases run. FOLDER holds shapes.py, with Laplace fits
and their exact posteriors, and posteriors/npe_two_moons_5000.npz and advi_ordinal.npz.
"""

import runpy
import sys
import warnings
from itertools import chain, groupby, product
from pathlib import Path

import numpy as np
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score

from skcalib import CoverageCalibrator, ScoringRuleCalibrator
from skcalib.tasks import get_task

QUICK = "--quick" in sys.argv
METHODS = ["shift", "diagonal", "affine", "cholesky", "conditional", "coverage"]
SIZES = [40] if QUICK else [40, 150, 2000]
FAULTS = ["none", "narrow", "biased", "mean-field", "one wide", "failed", "uneven"]


def corrector(method, seen, bounds=None, seed=0):
    """Fit on (draws, theta, data); return the correction and its report."""
    X, y, data = seen
    settings = {"bounds": bounds, "random_state": seed}
    if method == "coverage":
        fitted = CoverageCalibrator(**settings).fit(X, y)
        return lambda X, data: fitted.transform(X), fitted.report_
    fitted = ScoringRuleCalibrator(family=method, **settings).fit(X, y, data=data)
    return lambda X, data: fitted.transform(X, data=data), fitted.report_


def coverage(X, y):
    low, high = np.quantile(X, [0.05, 0.95], axis=1, method="weibull")
    return np.mean((low <= y) & (y <= high), axis=0)


def c2st(draws, exact, normal):
    """Return the mean accuracy of a classifier that the library does not use."""
    model = HistGradientBoostingClassifier(max_iter=40, max_leaf_nodes=15)
    model = model.set_params(learning_rate=0.2, early_stopping=False)
    model = QuadraticDiscriminantAnalysis() if normal else model
    accuracies = []
    for a, b in zip(draws, exact, strict=True):
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(b.T)))
        both = (np.vstack([a, b]) - b.mean(axis=0)) @ axes / np.sqrt(variances)
        both = both if normal else np.c_[both, np.sum(both**2, axis=1)]
        labels = np.arange(len(both)) < len(a)
        accuracies.append(cross_val_score(model, both, labels, cv=2).mean())
    return np.mean(accuracies)


def normals(fault, rng, n_sims, n_draws, n_params):
    """Return faulty draws, truths, data and exact draws of correlated normals."""
    lags = np.abs(np.subtract.outer(*[np.arange(n_params)] * 2))
    root = np.linalg.cholesky(0.7**lags)
    mean = 2 * rng.normal(size=(n_sims, 1, n_params))
    theta = mean[:, 0] + rng.normal(size=(n_sims, n_params)) @ root.T
    noise, exact = rng.normal(size=(2, n_sims, n_draws, n_params))
    if fault == "mean-field":
        noise /= np.sqrt(np.diag(np.linalg.inv(root @ root.T)))
    else:
        noise = noise @ root.T
    noise *= {
        "narrow": 1 / 1.7,
        "one wide": np.r_[30, np.ones(n_params - 1)],
        "uneven": np.where(mean[..., :1] > 0, 0.5, 1),
    }.get(fault, 1)
    # Failed fits are counted in coverage; the first rows, which C2ST sees, are good.
    failed = (np.arange(n_sims) % 30 == 29)[:, None, None]
    noise += {"biased": 0.7, "failed": 15 * failed}.get(fault, 0)
    return mean + noise, theta, mean[:, 0], mean + exact @ root.T


def laplace_on_a_grid(name, rng, n_sims, n_draws):
    """Return the same four for Laplace's method, where the posterior is not normal."""
    mean = {
        "spiral": lambda a, b: np.stack([np.sin(2 * a) + b, a * b], axis=-1) / 0.3,
        "cubic": lambda a, b: np.stack([a**3 - b, 0.3 * a], axis=-1) / 0.3,
        "funnel": lambda a, b: np.stack([b * np.exp(a), 0.2 * a], axis=-1) / 0.4,
    }[name]
    axis, step = np.linspace(-4.5, 4.5, 181, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    theta, means = rng.normal(size=(n_sims, 2)), mean(*grid.T)
    data = mean(*theta.T) + rng.normal(size=(n_sims, 2))
    draws, exact = np.empty((2, n_sims, n_draws, 2))
    for i, x in enumerate(data):
        costs = np.sum((x - means) ** 2 + grid**2, axis=1) / 2
        mode, chances = grid[costs.argmin()], np.exp(costs.min() - costs)
        slopes = (mean(*(mode + 1e-5 * np.eye(2)).T) - mean(*mode)) / 1e-5
        covariance = np.linalg.inv(slopes @ slopes.T + np.eye(2))
        draws[i] = rng.multivariate_normal(mode, covariance, n_draws)
        exact[i] = rng.choice(grid, n_draws, p=chances / chances.sum())
    return draws, theta, data, exact + step * (rng.random(exact.shape) - 0.5)


def simulated_cases():
    """Yield a group, a name, and rows to fit, to count coverage on, and for C2ST."""
    rng = np.random.default_rng(0)
    for fault, n_params in product(FAULTS, [2] if QUICK else [1, 10, 60]):
        shapes = (max(SIZES), 100), (1000, 100), (4, 2000)
        parts = [normals(fault, rng, *shape, n_params) for shape in shapes]
        yield "normal", f"{fault}, {n_params} parameters", None, *parts
    for name in [] if QUICK else ["spiral", "cubic", "funnel"]:
        shapes = (2000, 200), (1000, 100), (8, 2000)
        parts = [laplace_on_a_grid(name, rng, *shape) for shape in shapes]
        yield "Laplace", name, None, *parts


def real_cases(folder):
    shapes, rng = runpy.run_path(str(folder / "shapes.py")), np.random.default_rng(1)
    for name in shapes["MODELS"]:
        sizes = (2000, 200), (1000, 100), (8, 2000)
        seen, new, few = (shapes["make"](name, rng, *size) for size in sizes)
        exact = [shapes["exact"](name, x, rng) for x in few[2]]
        yield "Laplace", name, None, seen, new, (*few, exact)
    file = np.load(folder / "posteriors/npe_two_moons_5000.npz")
    rows, task = [file[key] for key in ("samples", "theta", "x")], get_task("two_moons")
    seen, new = [a[:250] for a in rows], [a[250:] for a in rows]
    few = [a[:40] for a in new]
    exact = [task.reference_posterior(x, n_draws=200, random_state=0) for x in few[2]]
    yield "neural", "Two Moons", [(-1, 1)] * 2, seen, new, (*few, exact)


def worst_cases(cases):
    results = {}
    for group, name, bounds, seen, new, (few, _, data, exact) in cases:
        gaps = np.abs(coverage(*new[:2]) - 0.9)
        before = c2st(few, exact, group == "normal")
        for n_sims in sorted({min(size, len(seen[0])) for size in SIZES}):
            known = [(few, before)]
            for method in METHODS:
                move, report = corrector(method, [a[:n_sims] for a in seen[:3]], bounds)
                moved = move(few, data)
                same = [value for a, value in known if np.array_equal(a, moved)]
                after = same[0] if same else c2st(moved, exact, group == "normal")
                known.append((moved, after))
                change = np.abs(coverage(move(new[0], new[2]), new[1]) - 0.9) - gaps
                warned = bool(report.worse_shape or report.remaining)
                label = f"{name}, {n_sims} rows" + ", warned" * warned
                row = change.max(), after - before, change.mean(), label
                results.setdefault((group, method), []).append(row)
    for (group, method), rows in results.items():
        print(f"{group}, {method}: {len(rows)} fits")
        for title, k, mean_of in ("gap", 0, 2), ("C2ST", 1, 1):
            worst = sorted(rows, key=lambda row: -row[k])[:2]
            cells = "; ".join(f"{row[k]:+.3f} ({row[3]})" for row in worst)
            print(f"  {title} {np.mean([row[mean_of] for row in rows]):+.3f}; {cells}")
        harms = [f"{row[1]:+.2f} ({row[3]})" for row in rows if row[1] > 0.03]
        print(f"  {len(harms)} raise the C2ST by over 0.03:", "; ".join(harms))


def many_parameters(folder):
    """Correct a real mean-field fit of 30 free parameters from 150 simulations."""
    file = np.load(folder / "posteriors/advi_ordinal.npz")
    limits = {"tau": (0, None), "w": (0, 1), "L": (-1, 1)}
    natural = [limits.get(name.split("[")[0]) for name in file["names"]]
    for suffix, bounds in ("_free", None), ("", natural):
        X, y = file["samples" + suffix], file["theta" + suffix]
        varies, falls, gaps = y.std(axis=0) > 1e-6, [], []
        for seed in range(20):
            seen, new = np.split(np.random.default_rng(seed).permutation(300), 2)
            move, _ = corrector("affine", (X[seen], y[seen], None), bounds, seed)
            old, found = (coverage(a, y[new]) for a in (X[new], move(X[new], None)))
            falls.append((old - found)[varies].max())
            gaps.append(np.abs(found - 0.9)[varies].mean())
        print(
            f"Ordinal regression{suffix}, 20 splits: largest fall {max(falls):.3f}, "
            f"mean gap {min(gaps):.3f} to {max(gaps):.3f}"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    folders = [Path(arg) for arg in sys.argv[1:] if arg != "--quick"]
    cases = chain(simulated_cases(), *map(real_cases, folders))
    print("Change in the gap to 90% coverage, and in C2ST: mean; worst; second worst")
    for _, group in groupby(cases, key=lambda case: case[0]):
        worst_cases(group)
    for folder in folders:
        many_parameters(folder)
