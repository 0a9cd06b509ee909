"""Whether a report's findings, advice and detectable sizes are true.

python findings.py causes|advice|sizes [--repeats 20] [--only name]
"""

import argparse
import re
import warnings
from functools import partial

import numpy as np
from joblib import Parallel, delayed
from scipy import stats
from scipy.spatial import KDTree
from scipy.special import ndtr

import skcalib
from skcalib import diagnose

# A case returns draws and truths, less the data, from normal noise (n, 1 + m, d).


def mean_field(z, x, rng, rho=0.6):
    truth = (1 - rho) ** 0.5 * z[:, 0] + rho**0.5 * rng.normal(size=(len(z), 1))
    return z[:, 1:], truth


def lattice(z, x, rng):
    side = int(z.shape[2] ** 0.5)
    ij = np.indices((side, side)).reshape(2, -1).T
    covariance = np.exp(-np.linalg.norm(ij[:, None] - ij, axis=-1) / 1.5)
    return z[:, 1:], z[:, 0] @ np.linalg.cholesky(covariance).T


def skewed_mean_field(z, x, rng):
    return [stats.gamma(2).ppf(ndtr(v)) for v in mean_field(z, x, rng, 0.8)]


def moved(z, x, rng, shift=0.0, scale=1.0, law=None, rho=0.0, slope=0.0, widen=0.0):
    """Distort the first parameter; ``scale`` acts on all."""
    draws, truth = mean_field(z if law is None else law(rng, z.shape), x, rng, rho)
    draws = scale * draws
    draws[..., 0] *= np.exp(widen * np.tanh(x[:, -1:]))
    draws[..., 0] += shift + slope * x[:, -1:]
    return draws, truth


def student(rng, shape):
    return rng.standard_t(3, shape)


def cauchy(rng, shape):
    return rng.standard_cauchy(shape)


def gamma(rng, shape):
    return rng.gamma(2, size=shape) - 2


def long_tails(z, x, rng):
    return z[:, 1:], rng.standard_t(4, z[:, 0].shape)


def lost(z, x, rng, share=0.5, gap=10.0, either=False, k=1, scale=1.0):
    """The truth is in a second mode, ``gap`` sds away in ``k`` parameters."""
    offset = gap * (rng.random((len(z), 1)) < share)
    offset = offset * (rng.choice([-1, 1], offset.shape) if either else 1)
    return scale * z[:, 1:], z[:, 0] + offset * (np.arange(z.shape[2]) < k)


def lost_sign(z, x, rng):
    """Only the square of the parameter is identified, and the fits keep to one sign."""
    values = 0.1 * z + np.abs(x[:, None])
    values[:, 0, 0] *= rng.choice([-1, 1], len(z))
    return values[:, 1:] - x[:, None], values[:, 0] - x


def modes(z, x, rng, weight=0.5, shift=0.0, width=0.3):
    draws = np.where(rng.random((*z[:, 1:].shape[:2], 1)) < weight, 2, -2)
    truth = rng.choice([-2, 2], (len(z), 1))
    return draws + width * z[:, 1:] + shift, truth + 0.3 * z[:, 0]


def parabola(z, x, rng, scale=0.6):
    """The draws lie on the right thin ridge, and cover too little of it."""
    along = z[..., 0] * np.r_[1, [scale] * (z.shape[1] - 1)]
    z[..., 0], z[..., 1] = along, along**2 + 0.05 * z[..., 1]
    return z[:, 1:], z[:, 0]


def arc(z, x, rng):
    z[:, 1:, 0] *= 0.6
    angle, radius = 1.2 * z[..., 0], 1 + 0.02 * z[..., 1]
    z = np.dstack([radius * np.cos(angle), radius * np.sin(angle)])
    return z[:, 1:], z[:, 0]


def straight_ridge(z, x, rng):
    z[:, 1:, 0] *= 0.6
    z[..., 1] = z[..., 0] + 0.05 * z[..., 1]
    return z[:, 1:], z[:, 0]


NARROW, BIAS, DATA = "too_narrow", "bias", "data_dependent"
LINKED, MODE = "dependence", "missing_mode"
# The case, its number of parameters, and the kinds that were planted.
CAUSES = {
    "correlations lost on a lattice, 196": (lattice, 196, {LINKED}),
    "correlations lost, 10": (mean_field, 10, {LINKED}),
    "correlations lost, 50": (mean_field, 50, {LINKED}),
    "correlations lost, gamma, 3": (skewed_mean_field, 3, {LINKED}),
    "mean field, 10": (partial(moved, scale=0.6, rho=0.6), 10, {NARROW, LINKED}),
    "bias of 3 sd, 1": (partial(moved, shift=3), 1, {BIAS}),
    "a fifth as wide, 10": (partial(moved, scale=0.2), 10, {NARROW}),
    "a third as wide, t(3), 1": (partial(moved, scale=0.3, law=student), 1, {NARROW}),
    "a third as wide, Cauchy, 1": (partial(moved, scale=0.3, law=cauchy), 1, {NARROW}),
    "biased and narrow, gamma, 3": (
        partial(moved, shift=1, scale=0.5, law=gamma),
        3,
        {BIAS, NARROW},
    ),
    "narrow, and bias follows data, 3": (
        partial(moved, scale=0.6, slope=0.4),
        3,
        {NARROW, DATA},
    ),
    "biased, and width follows data, 3": (
        partial(moved, shift=0.7, widen=0.6),
        3,
        {BIAS, DATA},
    ),
    "correlations lost, and bias follows data, 10": (
        partial(moved, rho=0.6, slope=0.5),
        10,
        {LINKED, DATA},
    ),
    "half in a lost mode, 1": (lost, 1, {MODE}),
    "half in a lost mode, 50": (lost, 50, {MODE}),
    "a fifth in a lost mode 6 sd off, 3": (partial(lost, share=0.2, gap=6), 3, {MODE}),
    "half in a lost mode 4 sd off, 1": (partial(lost, gap=4), 1, {MODE}),
    "each fit finds either mode, 3": (partial(lost, either=True), 3, {MODE}),
    "lost mode 2.5 sd off in each, 10": (partial(lost, gap=2.5, k=10), 10, {MODE}),
    "lost sign, 3": (lost_sign, 3, {MODE}),
    "lost mode, the other narrow, 3": (partial(lost, scale=0.6), 3, {MODE, NARROW}),
}
ADVICE = {
    "narrow, normal": partial(moved, scale=0.6),
    "biased and narrow, gamma": partial(moved, shift=1, scale=0.5, law=gamma),
    "narrow, t(3)": partial(moved, scale=0.5, law=student),
    "tails too short": long_tails,
    "two modes, shifted": partial(modes, shift=0.5),
    "narrow along a straight ridge": straight_ridge,
    "a lost mode": lost,
    "two modes, wrong weights": partial(modes, weight=0.85),
    "two modes, each too wide": partial(modes, width=0.6),
    "narrow along a parabola": parabola,
    "narrow along a circle": arc,
}


def simulate(case, n_params, rng, n_sims=400):
    x = rng.normal(size=(n_sims, n_params))
    draws, truth = case(rng.normal(size=(n_sims, 101, n_params)), x, rng)
    return draws + x[:, None], truth + x, x


def causes(name, seed):
    case, n_params, planted = CAUSES[name]
    n_sims = 400 if n_params < 50 else 200
    X, y, x = simulate(case, n_params, np.random.default_rng(seed), n_sims)
    found = {f.kind for f in diagnose(X, y, data=x, random_state=seed).findings}
    return [planted <= found, not found <= planted]


def nearness(X, y):
    """Return the geometric mean distance from a truth to its nearest draws."""
    pairs = zip(X, y, strict=True)
    return stats.gmean(
        [KDTree(draws).query(truth, 3)[0].mean() for draws, truth in pairs]
    )


def advice(name, seed):
    """Make every call that the advice names, and judge it on fresh simulations."""
    rng = np.random.default_rng(seed)
    (X, y, x), (X_new, y_new, x_new) = (simulate(ADVICE[name], 2, rng) for _ in "ab")
    findings = diagnose(X, y, data=x, random_state=seed).findings
    text = " ".join(finding.advice for finding in findings)
    calls = set(re.findall(r'(\w+Calibrator)\((?:family="(\w+)")?\)', text))
    ratios = []
    for kind, family in calls:
        settings = {"family": family} if family else {}
        calibrator = getattr(skcalib, kind)(random_state=seed, **settings)
        uses_data = family == "conditional" or kind == "AutoCalibrator"
        seen, new = ({"data": v} if uses_data else {} for v in (x, x_new))
        corrected = calibrator.fit(X, y, **seen).transform(X_new, **new)
        ratios.append(nearness(corrected, y_new) / nearness(X_new, y_new))
    return [bool(calls), max(ratios, default=np.nan)]


LAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "Laplace": lambda rng, shape: rng.laplace(size=shape),
    "t(3)": student,
}
# Law, parameters, draws, simulations.
SIZES = {
    ", ".join(map(str, case)): case
    for case in [
        *((law, 1, 100, 300) for law in LAWS),
        ("t(3)", 10, 30, 100),
    ]
}


def sizes(name, seed):
    """Read the sizes off one exact run, and plant each in a fresh one."""
    law, n_params, n_draws, n_sims = SIZES[name]
    rng = np.random.default_rng(seed)

    def run(shift=0.0, scale=1.0):
        z = LAWS[law](rng, (n_sims, n_draws + 1, n_params))
        first = z[:, 1:, 0]
        first[:] = scale * first + shift * first.std(axis=1, keepdims=True)
        return diagnose(z[:, 1:], z[:, 0], random_state=rng)

    text = run().limits[0]
    bias = float(re.search(r"below ([\d.]+) sd", text)[1])
    narrow, wide = (int(size) / 100 for size in re.findall(r"(\d+)% too", text))
    faults = run(bias * (-1) ** seed), run(scale=1 - narrow), run(scale=1 + wide)
    return [bias, narrow, wide, *(not report.passed for report in faults)]


TABLES = {
    "causes": (causes, CAUSES, "all planted kinds | another kind"),
    "advice": (advice, ADVICE, "recommends a correction | distance after / before"),
    "sizes": (sizes, SIZES, "bias | narrow | wide | caught | caught | caught"),
}


def quietly(function, name, seed):
    with warnings.catch_warnings(action="ignore"):
        return function(name, seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--only", default="", help="part of the names of the cases")
    options = parser.parse_args()
    function, cases, header = TABLES[options.table]
    print(f"| case | {header} |")
    for name in (name for name in cases if options.only in name):
        calls = (delayed(quietly)(function, name, s) for s in range(options.repeats))
        results = np.ma.masked_invalid(np.array(Parallel(options.jobs)(calls), float))
        cells = (f"{v:.2f}" for v in results.mean(axis=0).filled(np.nan))
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
