"""Posteriors with one fault each that is rare, or confined to a few data sets.

A case draws standardised errors ``z`` from the exact law or from a faulty one. It also
returns their *tell*, the function of ``z`` that a test which knows the fault would sum.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit
from scipy.stats import truncnorm

TUNED, UNSEEN = {}, {}


class Case(NamedTuple):
    draws: np.ndarray
    theta: np.ndarray
    data: np.ndarray
    bounds: dict | None
    # (n_sims, 1 + n_draws), the truth first; the fault makes the truth's larger.
    tell: np.ndarray


def case(table, model, size=None, bounds=None):
    """Register ``sample(x, shape, rng, wrong) -> z, tell`` under ``model(x, z)``."""

    def register(sample):
        def simulate(rng, n_sims=400, n_draws=100, n_params=size, wrong=True):
            x = rng.normal(size=(n_sims, 1, 4 if table is TUNED else 6))
            truth, at_truth = sample(x, (n_sims, 1, n_params), rng, False)
            draws, at_draws = sample(x, (n_sims, n_draws, n_params), rng, wrong)
            tell = np.hstack([at_truth, at_draws], dtype=float)
            return Case(model(x, draws), model(x, truth)[:, 0], x[:, 0], bounds, tell)

        table[sample.__name__.replace("_", " ")] = simulate
        return simulate

    return register


def some(share, shape, rng):
    return rng.random((*shape[:2], 1)) < share


def redrawn(shape, rng, excluded):
    """Draw standard normal values outside the region ``excluded(z)``."""
    z = rng.normal(size=shape)
    while (again := excluded(z)).any():
        z[again] = rng.normal(size=(again.sum(), shape[2]))
    return z


def oblique(n_params):
    """Return a fixed unit vector that follows no axis and no diagonal."""
    direction = np.cos(2.0 + 2.4 * np.arange(n_params))
    return direction / np.linalg.norm(direction)


def replaced(z, direction, values):
    return z + (values - z @ direction)[..., None] * direction


def skewed(shape, rng, skewness):
    k = 4 / skewness**2
    return (rng.gamma(k, 1, shape) - k) / np.sqrt(k)


def plain(x, z):
    """Independent parameters whose means and sds follow the data."""
    own = x[..., np.arange(z.shape[2]) % x.shape[2]]
    return 2 * own + np.exp(0.2 * own[..., ::-1]) * z


def unchanged(x, z):
    return z


@case(TUNED, plain, 3)
def wild_draws(x, shape, rng, wrong):
    z = rng.normal(size=shape) * np.where(some(0.02 * wrong, shape, rng), 30, 1)
    return z, np.linalg.norm(z, axis=2) < 5


@case(TUNED, unchanged, 3, {"theta[0]": (0, None)})
def leak_past_a_bound(x, shape, rng, wrong):
    z, mean = rng.normal(size=shape) + x[..., :3], 0.5 + 0.5 * x[..., 0]
    z[..., 0] = truncnorm.ppf(rng.random(shape[:2]), -mean, np.inf, mean)
    leaks = some(0.03 * wrong, shape, rng)[..., 0]
    z[leaks, 0] = -0.1 * rng.exponential(size=leaks.sum())
    return z, ~leaks


@case(TUNED, plain, 3)
def bridge_between_modes(x, shape, rng, wrong):
    side = rng.choice([-1.0, 1.0], (*shape[:2], 1))
    on_bridge = some(0.04 * wrong, shape, rng)
    side = np.where(on_bridge, rng.uniform(-1, 1, side.shape), side)
    z = rng.normal(size=shape) + side * [6, 4, 0]
    return z, np.abs(z[..., :2] @ [6, 4]) > 30


@case(TUNED, plain, 3)
def joint_tail_cut(x, shape, rng, wrong):
    def tail(z):
        return z @ oblique(3) > 1.85

    z = redrawn(shape, rng, lambda z: tail(z) & wrong)
    return z, tail(z)


@case(TUNED, plain, 3)
def bias_at_outlying_data(x, shape, rng, wrong):
    z, outlying = rng.normal(size=shape), np.sum(x**2, axis=2) > 10  # 4% of the data.
    z[..., 0] -= 1.4 * wrong * outlying
    return z, z[..., 0] * outlying


@case(TUNED, plain, 4)
def skewness_along_no_axis(x, shape, rng, wrong):
    z = rng.normal(size=shape)
    if not wrong:
        z = replaced(z, oblique(4), skewed(shape[:2], rng, 0.8))
    along = np.clip(z @ oblique(4), -2.5, 2.5)
    return z, along**3 - 3 * along


@case(TUNED, plain, 2)
def narrow_in_a_pocket_of_data(x, shape, rng, wrong):
    pocket = np.hypot(x[..., 2] - 0.6, x[..., 3] + 0.4) < 0.42  # 6% of the data.
    z = rng.normal(size=shape) * np.where(pocket & wrong, 0.5, 1)[..., None]
    return z, np.sum(z**2, axis=2) * pocket


@case(TUNED, plain, 5)
def spurious_mode(x, shape, rng, wrong):
    z = rng.normal(size=shape) + 7 * some(0.025 * wrong, shape, rng) * oblique(5)
    return z, z @ oblique(5) < 3.5


# These were written before the learned statistic, which was not changed in response to
# them. Each takes any number of parameters.


def warped(x, z):
    """Correlated neighbours, every third parameter skewed, and curved means."""
    index = np.arange(z.shape[2])
    mixing = np.linalg.cholesky(0.5 ** np.abs(index[:, None] - index))
    errors = z @ mixing.T
    errors[..., 1::3] = np.expm1(0.3 * np.arcsinh(errors[..., 1::3] / 3) * 3)
    means = np.tanh(x @ np.sin(np.outer(np.arange(1, 7), index + 1.0)))
    return 3 * means + expit(1 + x[..., index % 6]) * errors


def proportions(x, z):
    return expit(warped(x, z) / 2) + 0.3 * (z > 50)


@case(UNSEEN, warped)
def one_parameter_flung(x, shape, rng, wrong):
    z = rng.normal(size=shape)
    flung = some(0.025 * wrong, shape, rng)[..., 0]
    count = flung.sum()
    z[flung, -1] += rng.choice([-1, 1], count) * (5 + 5 * rng.pareto(2, count))
    return z, np.abs(z[..., -1]) < 4


@case(UNSEEN, proportions, bounds={"theta": (0, 1)})
def proportions_above_one(x, shape, rng, wrong):
    z = rng.normal(size=shape)
    leaks = some(0.03 * wrong, shape, rng)[..., 0]
    z[leaks, -1] = 60
    return z, ~leaks


@case(UNSEEN, warped)
def bridge_between_moving_modes(x, shape, rng, wrong):
    z, gap = rng.normal(size=shape), 7 + 6 * expit(x[..., 3])
    side = 1.0 * (rng.random(shape[:2]) < expit(x[..., 4] / 2 - 0.5))
    side = np.where(some(0.06 * wrong, shape, rng)[..., 0], rng.random(shape[:2]), side)
    z[..., 0] += side * gap
    return z, np.abs(z[..., 0] - gap / 2) > gap / 2 - 2.5


@case(UNSEEN, warped)
def corner_cut(x, shape, rng, wrong):
    def corner(z):  # 4% of the mass.
        if z.shape[2] == 1:
            return z[..., 0] < -1.75
        return (z[..., 0] < -0.84) & (z[..., -1] > 0.84)

    z = redrawn(shape, rng, lambda z: corner(z) & wrong)
    return z, corner(z)


@case(UNSEEN, warped)
def bias_at_both_ends_of_a_feature(x, shape, rng, wrong):
    z, end = rng.normal(size=shape), np.sign(x[..., 2]) * (np.abs(x[..., 2]) > 2)
    z[..., -1] -= 1.5 * wrong * end
    return z, z[..., -1] * end


@case(UNSEEN, warped)
def false_skewness_along_no_axis(x, shape, rng, wrong):
    z, direction = rng.normal(size=shape), oblique(shape[2])
    if wrong:
        z = replaced(z, direction, skewed(shape[:2], rng, 0.7))
    along = np.clip(z @ direction, -2.5, 2.5)
    return z, 3 * along - along**3


@case(UNSEEN, warped)
def wide_in_a_corner_of_data(x, shape, rng, wrong):
    corner = (x[..., 0] > 0.7) & (x[..., 5] < -0.7)  # 6% of the data.
    z = rng.normal(size=shape)
    z[..., :3] *= np.where(corner & wrong, 3, 1)[..., None]
    return z, -np.sum(z[..., :3] ** 2, axis=2) * corner


@case(UNSEEN, warped)
def spurious_mode_in_some_fits(x, shape, rng, wrong):
    share = 0.15 * wrong * (x[..., 1:2] > 0.84)  # A fifth of the fits.
    z = rng.normal(size=shape) + 8 * some(share, shape, rng) * oblique(shape[2])
    return z, z @ oblique(shape[2]) < 4
