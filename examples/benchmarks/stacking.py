"""Stacking and the score behind `compare`.

python stacking.py modes   the weights of two modes and of a useless method
python stacking.py parts   how clearly each score tells a fault from the exact posterior
python stacking.py harm    the loss against the best single method, from few rows
"""

import sys
import time
import warnings
from unittest.mock import patch

import numpy as np
from scipy.stats import norm

from skcalib import StackingCalibrator
from skcalib.calibration._stacking import kernel_score
from skcalib.metrics import energy_score

MASSES = np.array([0.3, 0.7, 0.0])


def two_modes(rng, n_sims, n_params):
    """The data give the size of the first parameter, and not its sign."""
    centre = rng.normal(size=(n_sims, 1, n_params))
    centre[..., 0] = 1 + np.abs(centre[..., 0])
    mirror = centre * np.r_[-1, np.ones(n_params - 1)]
    is_left = rng.random((n_sims, 1)) < MASSES[0]
    y = rng.normal(np.where(is_left, mirror[:, 0], centre[:, 0]), 0.2)
    laws = {
        "left": (mirror, 0.2, 100),
        "right": (centre, 0.2, 200),
        "wide": (0, 2, 400),
    }
    X = {k: rng.normal(m, s, (n_sims, n, n_params)) for k, (m, s, n) in laws.items()}
    log_prob = {
        k: norm.logpdf(y[:, None], m, s).sum(axis=(1, 2))
        for k, (m, s, _) in laws.items()
    }
    return X, y, log_prob


def modes(n_runs=10):
    print("| parameters | from | mean weights | largest error | fit (s) |")
    for n_params in (1, 10, 50):
        for source in ("draws", "densities"):
            weights, seconds = [], 0
            for seed in range(n_runs):
                X, y, log_prob = two_modes(np.random.default_rng(seed), 1000, n_params)
                log_prob = log_prob if source == "densities" else None
                start = time.process_time()
                stack = StackingCalibrator(random_state=seed)
                weights.append(stack.fit(X, y, log_prob_true=log_prob).weights_)
                seconds += (time.process_time() - start) / n_runs
            mean = ", ".join(f"{w:.3f}" for w in np.mean(weights, axis=0))
            error = np.abs(weights - MASSES).max()
            print(f"| {n_params} | {source} | {mean} | {error:.3f} | {seconds:.1f} |")


def faults(rng):
    """Return the number of parameters, and the exact and the faulty law of errors."""

    def scaled(factor):
        return lambda z: z * np.r_[factor, np.ones(z.shape[-1] - 1)]

    def ridge(width):
        return lambda z: z - (1 - width) * z.mean(axis=-1, keepdims=True)

    def ring(width):
        def law(z):
            radius = 1 + width * rng.normal(size=(*z.shape[:-1], 1))
            return z * radius / np.linalg.norm(z, axis=-1, keepdims=True)

        return law

    def bimodal(z):
        first = 0.98 * np.sign(z[..., :1]) + 0.2 * rng.normal(size=z[..., :1].shape)
        return np.concatenate([first, z[..., 1:]], axis=-1)

    same = scaled(1)
    return {
        "shifted by 0.3 sd, 1 parameter": (1, same, lambda z: z + 0.3),
        "all 20% too narrow, 10": (10, same, lambda z: 0.8 * z),
        "one half as wide, 10": (10, same, scaled(0.5)),
        "one half as wide, 50": (50, same, scaled(0.5)),
        "ridge three times too thick, 10": (10, ridge(0.02), ridge(0.06)),
        "ring three times too thick, 2": (2, ring(0.05), ring(0.15)),
        "two modes made normal, 10": (10, bimodal, same),
    }


def parts(n_sims=1000, n_draws=200, n_runs=3):
    def kernel(draws, y):
        losses = kernel_score.kernel_losses(draws, y, np.random.default_rng(0))
        return losses[:, 1, 1] - losses[:, 0, 0]

    def without(name, value):
        def score(draws, y):
            with patch.object(kernel_score, name, lambda *_: value):
                return kernel(draws, y)

        return score

    def energy(draws, y):
        exact, faulty = (energy_score(X / y.std(0), y / y.std(0)) for X in draws)
        return faulty - exact

    scores = {
        "energy": energy,
        "kernel": kernel,
        "no marginal part": without("_marginal_losses", 0),
        "no axes": without("_principal_axes", None),
        "no joint part": without("_joint_losses", 0),
    }
    rng = np.random.default_rng(0)
    print("| fault |", " | ".join(scores), "|")
    for name, (n_params, exact, faulty) in faults(rng).items():
        z = np.zeros(len(scores))
        for _ in range(n_runs):
            centre = 3 * rng.normal(size=(n_sims, 1, n_params))
            y, *draws = (
                centre + law(rng.normal(size=(n_sims, n, n_params)))
                for law, n in [(exact, 1), (exact, n_draws), (faulty, n_draws)]
            )
            gaps = np.array([score(draws, y[:, 0]) for score in scores.values()])
            z += gaps.mean(axis=1) / gaps.std(axis=1) * np.sqrt(n_sims) / n_runs
        print(f"| {name} |", " | ".join(f"{value:.1f}" for value in z), "|")


def harm(n_runs=40):
    shifts, scales = np.array([0, 0.5, 0, 0]), np.array([1, 1, 0.6, 3])
    grid = np.linspace(-8, 8, 1601)
    densities = norm.pdf(grid[:, None], shifts, scales)
    print("| simulations | from | mean KL | largest KL |")
    for n_sims in (100, 300):
        for source in ("draws", "densities"):
            divergences = []
            for seed in range(n_runs):
                rng = np.random.default_rng(seed)
                y = rng.normal(size=(n_sims, 1))
                X = rng.normal(shifts, scales, (n_sims, 100, 4)).swapaxes(1, 2)
                log_prob = None if source == "draws" else norm.logpdf(y, shifts, scales)
                stack = StackingCalibrator(random_state=seed)
                stack.fit(X[..., None], y, log_prob_true=log_prob)
                ratio = densities[:, 0] / (densities @ stack.weights_)
                divergences.append(np.average(np.log(ratio), weights=densities[:, 0]))
            mean, largest = np.mean(divergences), max(divergences)
            print(f"| {n_sims} | {source} | {mean:.4f} | {largest:.4f} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"modes": modes, "parts": parts, "harm": harm}[sys.argv[1]]()
