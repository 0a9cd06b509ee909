"""Corrections and verdicts under constraints.

``python constraints.py FOLDER`` needs ``advi_ordinal.npz`` in FOLDER: mean-field fits
of an ordinal regression, as ``samples``, ``theta`` and ``names``, among which are a
Cholesky factor ``L``, scales ``tau``, a simplex ``w`` and cut points ``c``. Without
FOLDER, only the angles are run.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtr
from scipy.stats import circmean
from sklearn.model_selection import KFold

from skcalib import CoverageCalibrator, EnergyScorer, ScoringRuleCalibrator, diagnose

TURN = 2 * np.pi
CIRCLE = ("periodic", 0, TURN)


def is_valid(draws):
    root = draws[..., :9].reshape(*draws.shape[:2], 3, 3)
    shares, cuts = draws[..., 12:15], draws[..., 16:19]
    checks = [
        np.abs(np.linalg.norm(root, axis=-1) - 1) < 1e-6,
        np.triu(root, 1).any(axis=-1) == 0,
        root.diagonal(axis1=2, axis2=3) > 0,
        draws[..., 9:15] > 0,
        np.abs(shares.sum(axis=-1, keepdims=True) - 1) < 1e-6,
        np.diff(cuts) > 0,
    ]
    return np.dstack(checks).all(axis=-1)


def ordinal(folder):
    file = np.load(Path(folder) / "advi_ordinal.npz")
    X, y = file["samples"], file["theta"]
    stated = {"L": "corr_cholesky", "w": "simplex", "c": "ordered"}
    results = {"uncorrected": X}
    for cls in (ScoringRuleCalibrator, CoverageCalibrator):
        for constraints in (None, stated):
            calibrator = cls(
                bounds={"tau": (0, None)},
                constraints=constraints,
                parameter_names=list(file["names"]),
                random_state=0,
            )
            draws = np.empty_like(X)
            for seen, new in KFold(5, shuffle=True, random_state=0).split(X):
                draws[new] = calibrator.fit(X[seen], y[seen]).transform(X[new])
            results[cls.__name__ + ", constraints" * bool(constraints)] = draws
    for name, draws in results.items():
        low, high = np.quantile(draws, [0.05, 0.95], axis=1, method="weibull")
        coverage = np.mean((low <= y) & (y <= high), axis=0)
        gaps = np.abs(coverage - 0.9)[np.ptp(y, axis=0) > 0]
        gain = 1 - EnergyScorer().score(draws, y) / EnergyScorer().score(X, y)
        print(
            f"{name:36} valid {is_valid(draws).mean():.2%}, mean gap {gaps.mean():.3f},"
            f" largest {gaps.max():.3f}, gain {gain:+.1%}"
        )


def angles(rng, n_sims, n_draws, law, *, scale=1, shift=0, on_seam=False):
    x = rng.uniform(0, TURN, n_sims) * (not on_seam)
    shape = (n_sims, n_draws + 1)
    errors = rng.vonmises(0, {"broad": 1, "uniform": 0}.get(law, 8), shape)
    if law == "two modes":
        errors += np.pi * rng.integers(2, size=shape)
    if law == "uniform, slow chain":
        noise = rng.normal(size=(n_sims, n_draws + 100))
        chain = lfilter([0.6], [1, -0.8], noise)[:, 100:]
        errors = TURN * np.c_[rng.random(n_sims), ndtr(chain)]
    draws = x[:, None] + shift + scale * errors[:, 1:]
    return draws % TURN, (x + errors[:, 0]) % TURN, x


def scales(n_repeats=50):
    for on_seam in (False, True):
        found = []
        for rng in np.random.default_rng(0).spawn(n_repeats):
            X, y, _ = angles(rng, 600, 100, "narrow", scale=0.5, on_seam=on_seam)
            found.append(
                [
                    ScoringRuleCalibrator(random_state=0, **kind)
                    .fit(X, y)
                    .matrix_.item()
                    for kind in ({"constraints": CIRCLE}, {"bounds": CIRCLE[1:]})
                ]
            )
        stated, bounded = np.transpose(found)
        print(
            f"on the seam: {on_seam}; scale {stated.mean():.2f} ({stated.min():.2f} to "
            f"{stated.max():.2f}); with bounds alone {bounded.mean():.2f}"
        )


def findings(n_repeats=50):
    for constraints in (CIRCLE, None):
        named = 0
        for rng in np.random.default_rng(0).spawn(n_repeats):
            X, y, x = angles(rng, 600, 100, "narrow", shift=0.3)
            report = diagnose(X, y, data=x, constraints=constraints, random_state=rng)
            named += [finding.kind for finding in report.findings] == ["bias"]
        print(f"constraints={constraints}: a bias alone in {named} of {n_repeats}")


def false_alarms(n_repeats=400):
    laws = ["narrow", "broad", "uniform", "two modes", "uniform, slow chain"]
    for number, law in enumerate(laws):
        alarms = np.zeros(2)
        for rng in np.random.default_rng(number).spawn(n_repeats):
            X, y, x = angles(rng, 200, 200 if "chain" in law else 20, law)
            settings = {"data": x, "n_resamples": 99, "random_state": rng}
            alarms[0] += not diagnose(X, y, constraints=CIRCLE, **settings).passed
            centre = circmean(X, axis=1, keepdims=True)
            X, y = (
                centre + (v - centre + np.pi) % TURN - np.pi for v in (X, y[:, None])
            )
            alarms[1] += not diagnose(X, y[:, 0], **settings).passed
        ours, by_draws = alarms / n_repeats
        print(f"{law:20} {ours:.1%}; unwrapped about the draws alone {by_draws:.1%}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if len(sys.argv) > 1:
        ordinal(sys.argv[1])
    scales()
    findings()
    false_alarms()
