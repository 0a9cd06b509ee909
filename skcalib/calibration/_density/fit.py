"""Fit the density, and decide on held-out rows whether it replaces the draws."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import mode
from sklearn.utils.parallel import Parallel, delayed

from skcalib._core.blocks import row_blocks
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration._acceptance import (
    CorrectionReport,
    Step,
    Trial,
    accept,
    estimate,
)
from skcalib.calibration._density.autoregression import Autoregression, Context
from skcalib.calibration._density.model import Density, log_mixture
from skcalib.calibration._density.moments import error_axes, own_axes
from skcalib.calibration._density.smoothing import BANDWIDTHS, MAX_SMOOTHED
from skcalib.calibration._density.tails import learn_tails
from skcalib.calibration._density.training import train
from skcalib.calibration._score.conditional.features import (
    learn_features,
    learn_pooling,
)
from skcalib.calibration._stacking.weights import LogScore
from skcalib.calibration._support import Support

STEP = "a learned density"
MAX_PARAMS, _MIN_ROWS, _MIN_DRAWS = 100, 50, 8
_N_CONTROLS = 4  # Draws of each row that are set aside, to stand where the truth does.
_MIN_SHARE = 0.02
_MIN_KEPT = 0.1  # A smaller share of given draws is not worth an inexact density.
_CLEAR_Z = 2.0
_ATOM_SHARE = 0.05  # Of the truths, on one value.


class Rows(NamedTuple):
    """Simulations on the unconstrained scale, less the parameters that are constant."""

    draws: Array  # The sampler's.
    given: Array  # The same, or a correction of them by fits that did not see the row.
    theta: Array
    weight: Array
    data: Array | None


class Fit(NamedTuple):
    """A density, and what the held-out rows say of it."""

    density: Density  # With no networks if they were held back.
    report: CorrectionReport
    draws: Array  # The trial's draws under the density, held back or not.


def spaced_draws(n_draws: int, n_params: int, rng: np.random.Generator) -> Array:
    """Pick as many draws as settle a row's moments, fairly to chains."""
    n_picked = min(n_draws, max(256, 20 * n_params))
    return ((np.arange(n_picked) + rng.random()) * n_draws / n_picked).astype(int)


def too_few(weight: Array, n_draws: int) -> str | None:
    """Say what there is too little of to learn a density, if anything."""
    if round(effective_size(weight)) < _MIN_ROWS:
        return f"it needs {_MIN_ROWS} effective simulations"
    return f"it needs {_MIN_DRAWS} draws of each" if n_draws < _MIN_DRAWS else None


def point_mass(theta: Array, support: Support, names: Sequence[str]) -> str | None:
    """Name a continuous parameter whose truths often take one value, if any does."""
    value, count = mode(theta, axis=0)
    is_atom = count >= max(_ATOM_SHARE * len(theta), _MIN_ROWS / 10)
    for j in np.flatnonzero(is_atom & ~support.whole & ~support.known).tolist():
        return f"{names[j]} is {value[j]:g} in {count[j]} of {len(theta)} simulations"
    return None


def normal_law(rows: Rows) -> Density:
    """Return the density that takes each row's draws to be normal."""
    normal = np.eye(1 + len(BANDWIDTHS))[0]
    frame, pooling = own_axes(rows.theta), learn_pooling(rows.data)
    tails = learn_tails(rows.theta)
    return Density(frame, rows.draws.shape[1], normal, np.ones(1), [], pooling, tails)


def fit_density(
    rows: Rows,
    trial: Trial,
    names: Sequence[str],
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Fit:
    """Train the networks, mix them with the given draws, and judge the mixture."""
    aside, rest = np.split(rng.permutation(rows.draws.shape[1]), [_N_CONTROLS])
    controls = rows.given[:, aside]
    rows = rows._replace(draws=rows.draws[:, rest], given=rows.given[:, rest])
    stack = _stack(rows, controls, trial.fold, rows.weight, rng, n_jobs)
    if stack.density.shares[0] and stack.gains(rows.weight):
        # A step of EM: the networks now learn only what the given draws miss.
        missed = -np.expm1(np.log(stack.density.shares[0]) - stack.ratios[:, 0, 0])
        weight = rows.weight * np.maximum(missed, 1e-6)
        second = _stack(rows, controls, trial.fold, weight / weight.sum(), rng, n_jobs)
        stack = max(stack, second, key=lambda s: rows.weight @ s.ratios[:, 0, 0])
    density, contexts, ratios = stack
    shares = density.shares
    contexts = [
        context.take(trial.rows)
        for context, share in zip(contexts, shares[1:], strict=True)
        if share
    ]
    density, draws = density.keeping(shares), trial.draws.copy()
    density.renew(contexts, draws, rng.spawn(len(draws)), trial.fold[trial.rows])
    is_nearer = shares[0] < 1 and _is_nearer(ratios, shares, rows.weight)
    step = Step(STEP, draws, np.ones(len(names), bool), proven=is_nearer, whole=True)
    chosen, report = accept(trial, [step], names)
    if (chosen < 0).any():
        density = density._replace(shares=np.ones(1), learned=[])
    return Fit(density, report, draws)


class _Stack(NamedTuple):
    """A mixture of the given draws and the networks, with its out-of-fold figures."""

    density: Density
    contexts: list[Context]
    # (n_rows, n_groups, n_points): the log of its density over the given draws'. The
    # groups are the truth, given draws, and the draws of each autoregression.
    ratios: Array

    def gains(self, weight: Array) -> bool:
        """Tell whether the log score is clearly better than the given draws'."""
        gain = estimate(self.ratios[:, 0, 0].clip(max=3), weight)
        return bool(gain.value > _CLEAR_Z * gain.error)


def _stack(
    rows: Rows,
    controls: Array,
    fold: Array,
    training_weight: Array,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> _Stack:
    """Train the networks, and find the shares with the best log score."""
    weighted = rows._replace(weight=training_weight)
    density, contexts = _train_networks(normal_law(rows), weighted, fold, rng, n_jobs)
    row = np.repeat(np.arange(len(controls)), _N_CONTROLS)
    groups = [np.repeat(rows.theta[:, None], _N_CONTROLS, axis=1), controls]
    for part, context in zip(density.learned, contexts, strict=True):
        shape = len(row), controls.shape[2]
        noise = rng.random(shape), rng.normal(size=shape)
        groups.append(part.sample(context, row, noise, fold).reshape(controls.shape))
    density, logs = _log_densities(density, rows, contexts, np.stack(groups, 1), fold)
    shares = _shares(logs[:, 0, 0], rows.weight)
    if shares[0] < _MIN_KEPT:
        shares = np.r_[0, shares[1:] / shares[1:].sum()]
    ratios = log_mixture(logs, shares) - logs[..., 0]
    return _Stack(density._replace(shares=shares), contexts, ratios)


def _train_networks(
    density: Density,
    rows: Rows,
    fold: Array,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[Density, list[Context]]:
    """Return a density with an autoregression in each frame, and what each knows."""
    frames, n_params = [density.frame], rows.theta.shape[1]
    if n_params > 1:
        frames.append(error_axes(rows.theta, rows.draws.mean(axis=1)))
    learned, contexts = [], []
    for frame in frames:
        context = density.context(frame, rows.draws, rows.data)
        usual = np.median(context.moments.log_widths, axis=0)
        part = Autoregression(frame, learn_features(context.table), usual, [])
        examples = part.examples(context, rows.theta)
        networks = Parallel(n_jobs=n_jobs)(
            delayed(train)(one, rows.weight, fold, child)
            for one, child in zip(examples, rng.spawn(n_params), strict=True)
        )
        learned.append(part._replace(networks=networks))
        contexts.append(context)
    return density._replace(learned=learned), contexts


def _log_densities(
    density: Density,
    rows: Rows,
    contexts: list[Context],
    groups: Array,
    fold: Array,
) -> tuple[Density, Array]:
    """Choose the smoothing; evaluate each part at groups of points, out of fold.

    ``groups`` is (n_rows, n_groups, n_points, n_params), and the second holds given
    draws. The result has the given draws' and the networks' log densities last.
    """
    n_rows, n_draws, n_params = rows.given.shape
    points = groups.reshape(n_rows, -1, n_params)
    parts = np.concatenate(
        [
            density.smoothed_parts(rows.given[b], points[b], n_params <= MAX_SMOOTHED)
            for b in row_blocks(n_rows, n_draws**2, max_size=2**20)
        ]
    ).reshape(*groups.shape[:3], -1)
    smoothing = _shares(
        np.concatenate(parts[:, 1]), np.repeat(rows.weight, groups.shape[2])
    )
    logs = [log_mixture(parts, smoothing)]
    row = np.repeat(np.arange(n_rows), points.shape[1])
    for part, context in zip(density.learned, contexts, strict=True):
        values = part.log_density(context, row, np.concatenate(points), fold)
        logs.append(values.reshape(groups.shape[:3]))
    return density._replace(smoothing=smoothing), np.stack(logs, axis=-1)


def _shares(logs: Array, weight: Array) -> Array:
    """Return the mixture with the best log score, less parts not worth their time."""
    shares = LogScore(logs).best_weights(weight)
    shares[shares < _MIN_SHARE] = 0
    return shares / shares.sum()


def _is_nearer(ratios: Array, shares: Array, weight: Array) -> bool:
    """Tell whether the truths are clearly more like the mixture than the given draws.

    The log score cannot tell: the given draws have no density but a blurred one, which
    a network can beat while it is worse than the draws. So this is Scheffé's test
    (Devroye and Lugosi, 2001). A bounded function of the log ratio of the two densities
    is averaged over the truths and over each law's draws; no blur enters those means.
    """
    witness = np.tanh((ratios - np.median(ratios[:, 1:])) / 2).mean(axis=2)
    truth, given, mixed = witness[:, 0], witness[:, 1], witness[:, 1:] @ shares
    lead = np.sign(weight @ (mixed - given)) * (truth - (given + mixed) / 2)
    return bool(estimate(-lead, weight).is_below(0, _CLEAR_Z))
