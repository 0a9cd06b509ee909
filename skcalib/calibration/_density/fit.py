"""Fit the density, and decide on held-out rows whether it replaces the draws."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import mode

from skcalib._core.blocks import row_blocks
from skcalib._core.parallel import Parallel, delayed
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
from skcalib.calibration._density.model import Density
from skcalib.calibration._density.moments import error_axes, own_axes, sound_first
from skcalib.calibration._density.screening import sound_parameters
from skcalib.calibration._density.smoothing import (
    BANDWIDTHS,
    MAX_SMOOTHED,
    Smoother,
    log_mixture,
)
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
_TUNING_ROWS = 500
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
    n_draws, n_params = rows.draws.shape[1:]
    normal = np.eye(1 + len(BANDWIDTHS))[0]
    whole = Smoother(np.ones(n_params, bool), own_axes(rows.theta), n_draws, normal)
    sound, pooling = whole._replace(columns=~whole.columns), learn_pooling(rows.data)
    return Density(whole, sound, np.ones(1), [], pooling, learn_tails(rows.theta))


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
    start, members = (
        normal_law(rows),
        np.concatenate([rows.theta[:, None], controls], 1),
    )
    frame = start.whole.frame
    context = start.context(frame, rows.draws, rows.data)
    sound = sound_parameters(
        context, frame.enter(members), rows.weight, trial.fold, rng
    )
    whole = _tuned(start.whole, rows, controls)
    if sound.all():
        return Fit(
            start._replace(whole=whole), accept(trial, [], names)[1], trial.draws
        )
    part = _tuned(start.sound._replace(columns=sound), rows, controls)
    start = start._replace(whole=whole, sound=part)

    stack = _stack(start, rows, controls, trial.fold, rows.weight, rng, n_jobs)
    if stack.density.shares[0] and stack.gains(rows.weight):
        # A step of EM: the networks now learn only what the given draws miss.
        missed = -np.expm1(np.log(stack.density.shares[0]) - stack.ratios[:, 0, 0])
        weight = rows.weight * np.maximum(missed, 1e-6)
        second = _stack(
            start, rows, controls, trial.fold, weight / weight.sum(), rng, n_jobs
        )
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
    step = Step(STEP, draws, ~sound, proven=is_nearer, whole=True)
    chosen, report = accept(trial, [step], names)
    if (chosen < 0).all():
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
    start: Density,
    rows: Rows,
    controls: Array,
    fold: Array,
    training_weight: Array,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> _Stack:
    """Train the networks, and find the shares with the best log score."""
    weighted = rows._replace(weight=training_weight)
    density, contexts = _train_networks(start, weighted, fold, rng, n_jobs)
    row = np.repeat(np.arange(len(controls)), _N_CONTROLS)
    groups = [np.repeat(rows.theta[:, None], _N_CONTROLS, axis=1), controls]
    for part, context in zip(density.learned, contexts, strict=True):
        shape = len(row), controls.shape[2]
        noise = rng.random(shape), rng.normal(size=shape)
        new = part.sample(context, row, np.concatenate(controls), noise, fold)
        groups.append(new.reshape(controls.shape))
    logs = _log_densities(density, rows, contexts, np.stack(groups, 1), fold)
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
    sound = density.sound.columns
    n_fixed, n_new = int(sound.sum()), int(np.sum(~sound))
    frames = [sound_first(density.whole.frame, sound)]
    if n_new > 1:
        mean = rows.draws.mean(axis=1)
        frames.append(error_axes(frames[0], rows.theta, mean, n_fixed))
    learned, contexts = [], []
    for frame in frames:
        context = density.context(frame, rows.draws, rows.data)
        usual = np.median(context.moments.log_widths, axis=0)
        part = Autoregression(frame, learn_features(context.table), usual, n_fixed, [])
        examples = part.examples(context, rows.theta)
        networks = Parallel(n_jobs=n_jobs)(
            delayed(train)(one, rows.weight, fold, child)
            for one, child in zip(examples, rng.spawn(n_new), strict=True)
        )
        learned.append(part._replace(networks=networks))
        contexts.append(context)
    return density._replace(learned=learned), contexts


def _blocks(rows: Rows) -> list[slice]:
    return row_blocks(len(rows.given), rows.given.shape[1] ** 2, max_size=2**20)


def _tuned(smoother: Smoother, rows: Rows, controls: Array) -> Smoother:
    """Choose the smoothing that best predicts the draws that were set aside."""
    if not 0 < smoother.columns.sum() <= MAX_SMOOTHED:
        return smoother
    n_rows = min(len(controls), _TUNING_ROWS)
    parts = [
        smoother.parts(rows.given[b], controls[b], True)
        for b in _blocks(rows._replace(given=rows.given[:n_rows]))
    ]
    logs = np.concatenate(parts).reshape(-1, parts[0].shape[2])
    return smoother._replace(shares=_shares(logs, np.ones(len(logs))))


def _log_densities(
    density: Density, rows: Rows, contexts: list[Context], groups: Array, fold: Array
) -> Array:
    """Evaluate the given draws and the networks, out of fold, along a last axis.

    ``groups`` of points are (n_rows, n_groups, n_points, n_params).
    """
    points = groups.reshape(len(groups), -1, groups.shape[3])
    whole, sound = (
        np.concatenate(
            [part.log_density(rows.given[b], points[b]) for b in _blocks(rows)]
        )
        for part in (density.whole, density.sound)
    )
    logs, row = [whole], np.repeat(np.arange(len(points)), points.shape[1])
    for part, context in zip(density.learned, contexts, strict=True):
        values = part.log_density(context, row, np.concatenate(points), fold)
        logs.append(sound + values.reshape(whole.shape))
    return np.stack(logs, axis=-1).reshape(*groups.shape[:3], -1)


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
