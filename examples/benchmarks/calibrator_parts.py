"""Take each part of ScoringRuleCalibrator out in turn, on a case that needs it.

Usage: python calibrator_parts.py [--quick]

Each figure is the mean over seeds, on rows that the fit did not see.
"""

import sys
import warnings
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
from sklearn.neural_network import MLPRegressor

from skcalib import ScoringRuleCalibrator
from skcalib.calibration._score.conditional.network import Network

QUICK = "--quick" in sys.argv


def fitted(X, y, seed, data=None, **settings):
    calibrator = ScoringRuleCalibrator(random_state=seed, **settings)
    return calibrator.fit(X, y, data=data)


def scale_error(n_sims, change, **settings):
    """Return a case: the error of log scales that should undo a narrowing of 1.7."""

    def case(seed):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(n_sims, 100, 3)) / 1.7, rng.normal(size=(n_sims, 3))
        matrix = fitted(*change(X, y, rng), seed, **settings).matrix_
        return np.abs(np.log(np.linalg.svd(matrix)[1] / 1.7)).max()

    return case


def wild_draw(X, y, rng):
    X[0, :, 0] *= 1e4
    return X, y


def uneven_widths(X, y, rng):
    widths = np.exp(1.5 * rng.normal(size=(len(y), 1)))
    return X * widths[..., None], y * widths


def failed(X, y, rng):
    return X, y + 20 * (rng.random((len(y), 1)) < 0.05)


def correlation_error(seed):
    """Return the error of a correlation of -0.6 that is restored among failed fits."""
    rng = np.random.default_rng(seed)
    y = rng.multivariate_normal([0, 0], [[1, -0.6], [-0.6, 1]], 1000)
    X, y = failed(0.8 * rng.normal(size=(1000, 100, 2)), y, rng)
    moved = fitted(X, y, seed).transform(X).reshape(-1, 2)
    return abs(np.corrcoef(moved.T)[0, 1] + 0.6)


def off_the_ridge(seed):
    """Return the share of draws moved off a thin curve, of which they cover part."""
    rng = np.random.default_rng(seed)
    u = rng.normal(size=(400, 101)) * np.r_[1, np.full(100, 0.6)]
    both = np.dstack([u, u**2 + 0.05 * rng.normal(size=u.shape)])
    moved = fitted(both[:, 1:], both[:, 0], seed).transform(both[:, 1:])
    return np.mean(np.abs(moved[..., 1] - moved[..., 0] ** 2) > 0.15)


def divergence(bias, log_sd):
    """Return a case: the KL divergence from a posterior that varies with the data."""

    def case(seed):
        rng = np.random.default_rng(seed)
        data = rng.normal(size=(3000, 10))
        mean, sd = bias(data.T), np.exp(log_sd(data.T))
        X, y = rng.normal(size=(3000, 100)), mean + sd * rng.normal(size=3000)
        calibrator = fitted(X[:2000], y[:2000], seed, data[:2000], family="conditional")
        moved = calibrator.transform(X[2000:], data=data[2000:])
        ratio = (sd[2000:] / moved.std(axis=1)) ** 2
        gap = (mean[2000:] - moved.mean(axis=1)) ** 2 / moved.var(axis=1)
        return np.mean(ratio + gap - 1 - np.log(ratio)) / 2

    return case


def perceptron(x, response, indirect):
    """Stand in for projection pursuit, with scikit-learn's network of the same form."""
    model = MLPRegressor(hidden_layer_sizes=[8], activation="tanh", solver="lbfgs")
    model.set_params(alpha=10, random_state=0).fit(x, response.target / response.gain)
    (inputs, amplitude), (offsets, constant) = model.coefs_, model.intercepts_
    inputs[0] += offsets
    linear = np.eye(x.shape[1], 1) * constant
    return Network(linear, inputs, np.zeros(8, dtype=bool), amplitude)


def nothing(x, response, indirect):
    return Network.without_units(np.zeros((x.shape[1], 1)))


CURVES = {
    "a step in the bias": divergence(lambda x: 0.7 * np.sign(x[0]), lambda x: 0 * x[0]),
    "a wave": divergence(lambda x: np.sin(x[0] + x[1]), lambda x: 0 * x[0]),
    "a bend in the width": divergence(lambda x: 0 * x[0], lambda x: 0.4 * np.abs(x[0])),
    "a product": divergence(lambda x: 0.5 * x[0] * x[1], lambda x: 0 * x[0]),
}
GROW = "_score.conditional.regressions.grow_network"
# A title, a case, the part's place and what stands in for it.
PARTS = [
    (
        "less weight for a wild row (error of log scale)",
        scale_error(200, wild_draw),
        "_score.sample._tame",
        lambda weight, sd: weight,
    ),
    (
        "the same, with penalty=0",
        scale_error(200, wild_draw, penalty=0),
        "_score.sample._tame",
        lambda weight, sd: weight,
    ),
    (
        "rows weighed by their widths (error of log scale)",
        scale_error(200, uneven_widths),
        "_score.marginal._widths",
        lambda halves: np.ones(halves.shape[:3]),
    ),
    (
        "failed fits left out of the scales (error of log scale)",
        scale_error(1000, failed),
        "_score.marginal.failed_fits",
        lambda errors, residuals: np.zeros(errors.shape, dtype=bool),
    ),
    (
        "failed fits left out of the mixing (error of correlation)",
        correlation_error,
        "_score.mixing.failed_fits",
        lambda errors, residuals: np.zeros(errors.shape, dtype=bool),
    ),
    (
        "the joint shape score (share off the ridge)",
        off_the_ridge,
        "_acceptance.choice._bends",
        lambda judge, new, old, wanted, z=0: np.zeros_like(wanted),
    ),
    *(
        (f"projection pursuit against {rival} ({name}; KL)", case, GROW, stand_in)
        for name, case in CURVES.items()
        for rival, stand_in in [("ridge alone", nothing), ("MLPRegressor", perceptron)]
    ),
]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for title, case, place, stand_in in PARTS:
        seeds, figures = range(1 if QUICK else 3 if place == GROW else 20), []
        for context in nullcontext(), patch(f"skcalib.calibration.{place}", stand_in):
            with context:
                figures.append(np.mean([case(seed) for seed in seeds]))
        print(
            f"{title}: {figures[0]:.3f} with it, {figures[1]:.3f} without", flush=True
        )
