"""Fit each parameter's shift and scale by the energy score of its own marginal.

The joint score is nearly flat in one scale among many. With an exponent of 1, the
marginal one is the continuous ranked probability score.
"""

import numpy as np
from scipy.optimize import minimize

from skcalib._core.blocks import row_blocks
from skcalib._core.limits import tick
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration._acceptance import N_FOLDS, failed_fits
from skcalib.calibration._score.sample import Sample
from skcalib.calibration._score.shrinkage import pool

_SMOOTHING = 0.03  # Of |x| at zero, in units of the errors.
_NUDGE = 0.1
_NORMAL_VARIANCES = np.array([[1.0], [0.6], [1.0], [0.6]])  # Of one row's influence.


class _MarginalScores:
    """The rows' scores, as a function of (n_terms, n_params) coefficients.

    The terms are the shift, the log scale, and the factors on ``moves`` and ``logs``.
    Coefficients are steps from a robust start, in units that cost about the same.
    Arrays are built as (n_params, n_sims, 2 halves of the draws, ...).
    """

    def __init__(self, sample: Sample, beta: float, moves: Array, logs: Array) -> None:
        n_sims, n_scored, n_params = sample.draws.shape
        residuals = (sample.draws - sample.mean[:, None]).transpose(2, 0, 1)
        if n_scored < 4:
            halves = np.stack([residuals, residuals], axis=2)
            widths = np.ones((n_params, n_sims, 2))
        else:
            halves = residuals[..., : n_scored // 2 * 2].reshape(
                n_params, n_sims, 2, -1
            )
            widths = _widths(halves[:, :, ::-1])
        errors, logs = (sample.theta - sample.mean - moves).T, logs.T
        shift = np.median(errors, axis=1)
        errors = (errors - shift[:, None])[..., None]
        expected = widths * np.exp(logs)[..., None]
        unit, width = _size(errors / expected), _size(halves / widths[..., None])
        unit = np.where(unit > 0, unit, np.where(width > 0, 1e-3 * width, 1))
        self.has_width = width > 0
        scale = np.divide(unit, width, out=np.ones(n_params), where=self.has_width)

        gain = 1 / (expected * unit[:, None, None])
        self.errors, self.beta, self.noise = errors * gain, beta, 1 / sample.n_draws
        self.residuals = np.ascontiguousarray(halves * gain[..., None])
        pairs = self.residuals - np.roll(self.residuals, 1, axis=3)
        self.spread = np.mean(np.abs(pairs) ** beta, axis=(2, 3)) / 2
        self.gain, self.start_logs = gain, np.log(scale)[:, None] + logs
        stretched = self.residuals * np.exp(self.start_logs)[..., None, None]
        failed = failed_fits(
            self.errors.mean(axis=2).T, stretched.mean(axis=2).T.swapaxes(0, 1)
        )
        self.weight = sample.weight * ~failed.T

        ones = np.ones_like(logs)
        terms = np.array([ones, ones, moves.T, logs])
        effects = terms * np.array([gain.mean(axis=2), ones] * 2)
        sizes = np.sqrt(np.mean(effects**2, axis=2))
        self.units = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)
        self.units[1::2] *= self.has_width
        self.terms = terms * self.units[..., None]
        self.start = np.array([shift, np.log(scale), *(sizes[2:] > 0)])
        # NumPy is slow along a short last axis, so from here on that is n_sims.
        self.errors, self.gain, self.residuals = (
            np.ascontiguousarray(np.moveaxis(values, 1, -1))
            for values in (self.errors, self.gain, self.residuals)
        )

    def __call__(self, coef: Array) -> tuple[Array, Array]:
        """Return (n_params, n_sims) scores and their gradients, both weighted."""
        tick()
        shift, logs, move, local = self.terms * coef[..., None]
        scale = np.exp(np.clip(self.start_logs + logs + local, -30, 30))
        offsets = (shift + move)[:, None] * self.gain - self.errors
        lengths, in_shift, in_log = np.empty((3, *scale.shape))
        for some in row_blocks(len(scale), self.residuals[0].size, max_size=2**15):
            residuals = self.residuals[some]
            gaps = residuals * scale[some, None, None]
            gaps += offsets[some, :, None]
            squares = np.square(gaps)
            squares += _SMOOTHING**2
            powers = squares ** (self.beta / 2)
            gaps *= powers
            gaps /= squares
            lengths[some] = powers.mean(axis=(1, 2))
            in_shift[some] = np.sum(gaps.sum(axis=2) * self.gain[some], axis=1)
            in_log[some] = np.einsum("jhki,jhki->ji", gaps, residuals)
        # A row's mean is noisy, and that noise is part of its draws' spread.
        variance = (1 - self.noise) * scale**2 + self.noise
        spread = self.spread * variance ** (self.beta / 2)
        share = self.beta / self.residuals[0, ..., 0].size
        in_shift *= share
        in_log *= share * scale
        in_log -= self.beta * spread * (1 - self.noise / variance)
        scores = lengths - spread
        slopes = self.terms * np.array([in_shift, in_log] * 2)
        return scores * self.weight, slopes * self.weight


def _widths(halves: Array) -> Array:
    """Return relative widths by which to weigh rows, so that wide ones do not decide.

    A weight that looks at neither the truth nor the scored draws keeps the score
    proper. Narrow rows get no more than the first quartile's.
    """
    widths = np.abs(halves - np.roll(halves, 1, axis=3)).mean(axis=3)
    floor = np.quantile(widths, 0.25, axis=(1, 2), keepdims=True)
    return np.maximum(widths / np.where(floor > 0, floor, np.inf), 1)


def _size(values: Array) -> Array:
    """Return a robust size of each parameter's values, which is their sd if normal."""
    values = np.abs(values.reshape(len(values), -1)[:, :: 1 + values[0].size // 4001])
    size = np.quantile(values, 0.68, axis=1)
    return np.where(size > 0, size, values.mean(axis=1))


def fit_marginals(
    sample: Sample, beta: float, moves: Array, logs: Array, fold: Array
) -> Array:
    """Return coefficients (1 + N_FOLDS, 4, n_params): of all rows, then less each fold.

    They are the shift, the log scale, and the factors on each row's suggested
    ``moves`` and ``logs``. The first two are shrunk by the evidence for them.
    """
    scores = _MarginalScores(sample, beta, moves, logs)
    shape = scores.start.shape

    def objective(coef: Array) -> tuple[float, Array]:
        values, slopes = scores(coef.reshape(shape))
        return values.sum(), slopes.sum(axis=2).ravel()

    options = {"gtol": 1e-4, "ftol": 0, "maxiter": 200}
    best = minimize(
        objective, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options
    ).x.reshape(shape)

    # Each row's influence gives the errors, and the folds' fits by one Newton step.
    slopes, curvature = scores(best)[1], np.ones(shape)
    for k in np.flatnonzero(scores.units.any(axis=1)):
        nudge = _NUDGE * (np.arange(4) == k)[:, None]
        change = scores(best + nudge)[1][k] - scores(best - nudge)[1][k]
        curvature[k] = np.maximum(change.sum(axis=1) / (2 * _NUDGE), 0.02)
    influence = slopes / curvature[..., None]
    left_out = fold == np.arange(-1, N_FOLDS)[:, None]
    shares = np.maximum(~left_out @ sample.weight, 1e-3)[:, None, None]
    steps = np.einsum("kji,fi->fkj", influence, left_out) / shares
    coef = scores.start + scores.units * (best + np.clip(steps, -1, 1))
    # Few rows understate their own spread, so the errors are at least a normal's.
    n_rows = effective_size(sample.weight)
    variance = np.maximum(np.sum(influence**2, axis=2), _NORMAL_VARIANCES / n_rows)
    errors = scores.units * np.sqrt(variance * (1 + 4 / n_rows) / shares)

    # In these units the shifts of different parameters can be compared.
    unit = scores.units[0]
    coef[:, 0] = unit * pool(
        coef[:, 0] / unit, errors[:, 0] / unit, n_rows, symmetric=True
    )
    free = scores.has_width
    # A biased parameter seldom has the right width, and its shift gains far more than
    # a noisy scale can lose.
    strict, lenient = (
        pool(coef[:, 1, free], errors[:, 1, free], n_rows, symmetric=False, suspect=s)
        for s in (False, True)
    )
    coef[:, 1, free] = np.where(coef[:, 0, free] != 0, lenient, strict)
    # The scale that has the same spread about a mean with no noise.
    coef[:, 1] = np.log1p((1 - scores.noise) * np.expm1(2 * coef[:, 1])) / 2
    return coef
