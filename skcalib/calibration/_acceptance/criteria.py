"""The criteria by which corrected draws are compared with other draws."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit
from scipy.stats import mode

from skcalib._core.limits import tick
from skcalib._core.ranks import column_quantiles
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration._acceptance.trial import Trial, usable_widths

LEVEL = 0.9
# The kernels' widths, as their means between two of a row's uncorrected draws.
_MARGINAL_KERNELS, _JOINT_KERNELS = (0.4,), (0.03, 0.12, 0.4)
_ATOM_SHARE = 0.05  # Of the truths, on one value.
_MIN_ROWS = 5  # A mean kernel that rests on fewer rows is no evidence.


class Estimate(NamedTuple):
    """Weighted means over the rows, and their standard errors."""

    value: Array
    error: Array

    def is_below(self, limit: Array | float, z: float) -> Array:
        """Tell which are under a limit by more than ``z`` standard errors."""
        return self.value + z * self.error < limit


def estimate(values: Array, weight: Array) -> Estimate:
    """Average over the first axis."""
    mean = np.tensordot(weight, values, 1)
    variance = np.tensordot(weight**2, (values - mean) ** 2, 1)
    return Estimate(mean, np.sqrt(variance / max(1 - 1 / effective_size(weight), 0.1)))


def failed_fits(errors: Array, residuals: Array) -> Array:
    """Tell which (n_rows, n_params) errors are far beyond the others and their draws.

    ``residuals`` (n_rows, n_draws, n_params) are in the units of the errors, and about
    as wide. No correction that all rows share can reach such truths without spoiling
    the other rows.
    """
    sizes = np.abs(errors - np.median(errors, axis=0))
    usual = np.quantile(sizes, 0.68, axis=0)
    return (
        (sizes > 5 * usual) & (usual > 0) & (sizes > 2 * np.abs(residuals).max(axis=1))
    )


class Overlap(NamedTuple):
    """Each row's mean kernel of a draw and the truth, and of two draws.

    The mean of the first over the root mean of the second is the spherical score. It
    is the cosine between the draws' law and the posterior, up to a constant, so unlike
    the energy score it does not reward a wide cloud around a ridge or between modes.
    """

    truth: Array  # (n_rows, n_bandwidths, ...)
    pair: Array

    def gain_over(
        self,
        other: "Overlap",
        weight: Array,
        groups: Sequence[Array | slice] = (slice(None),),
    ) -> Estimate:
        """Return the difference of two spherical scores, as a share of the greater.

        Each group of rows is scored on its own, since draws that are widened more than
        the rest would drop out of both means.
        """
        sums = np.zeros((4, *self.truth.shape[1:]))
        for rows in groups:
            share, w = weight[rows].sum(), weight[rows] / weight[rows].sum()
            new, old = (_terms(o.truth[rows], o.pair[rows], w) for o in (self, other))
            error = estimate(new - old, w).error
            parts = [2 * np.tensordot(w, terms, 1) for terms in (new, old)]
            is_firm = _is_firm(other.truth[rows], w) & _is_firm(self.pair[rows], w)
            sums += (
                share * is_firm * np.array([*parts, share * error**2, 1 + 0 * error])
            )
        greater = np.maximum(sums[:2].max(axis=0), 1e-100)
        return Estimate(
            sums[3] * (sums[0] - sums[1]) / greater,
            sums[3] * np.sqrt(sums[2]) / greater,
        )


def _terms(truth: Array, pair: Array, weight: Array) -> Array:
    """Return each row's first-order part in the score; their mean is half of it."""
    mean_truth, mean_pair = (
        np.tensordot(weight, truth, 1),
        np.tensordot(weight, pair, 1),
    )
    return (truth - mean_truth * pair / (2 * mean_pair)) / np.sqrt(mean_pair)


def _is_firm(kernels: Array, weight: Array) -> Array:
    parts = (kernels.T * weight).T
    return np.sum(parts, axis=0) ** 2 >= _MIN_ROWS * np.sum(parts**2, axis=0)


def group_rows(new: Array, old: Array) -> list[Array]:
    """Group the rows by how much wider the new draws are than the old."""
    logs = np.log((new.std(axis=1) + 1e-300) / (old.std(axis=1) + 1e-300)).mean(axis=1)
    n_groups = np.clip(len(logs) // 30, 1, 5) if np.std(logs) > 0.1 else 1
    return np.array_split(np.argsort(logs), n_groups)


class Marks(NamedTuple):
    """How well each row's draws predict each of its true parameters."""

    covered: Array  # (n_rows, n_params): the chance that the 90% interval does.
    score: Array  # The continuous ranked probability score; less is better.
    overlap: Overlap


class RankedScore:
    """The continuous ranked probability score on some scale, far tails drawn in."""

    def __init__(self, trial: Trial, scale: Callable[[Array], Array]) -> None:
        self._scale, theta = scale, scale(trial.theta[:, None])
        self._centre = column_quantiles(scale(trial.others), [0.5])[0, :, None]
        errors = np.abs(theta - self._centre)[:, 0]
        self._unit = 3 * usable_widths(np.quantile(errors, [0.75], axis=0), errors)
        self._truth = self._bounded(trial.theta[:, None])

    def _bounded(self, values: Array) -> Array:
        return np.arcsinh((self._scale(values) - self._centre) / self._unit)

    def __call__(self, draws: Array) -> Array:
        """Return the scores, (n_rows, n_params)."""
        bounded = self._bounded(draws)
        return np.mean(np.abs(bounded - self._truth) - np.abs(_pairs(bounded)) / 2, 1)


class Judge:
    """Marks corrections of a trial's draws, in coordinates that they do not change."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.score = RankedScore(trial, trial.natural)
        if trial.constraints:
            self.constrained_score = RankedScore(trial, trial.constrained)

        # Draws on a bound stay there by themselves.
        value, count = mode(trial.theta, axis=0)
        edges = trial.support.edges[~trial.support.known].T
        is_atom = (count >= _ATOM_SHARE * len(trial.theta)) & np.all(
            value != edges, axis=0
        )
        self._atoms = np.where(is_atom, value, np.nan)

        self._whitening = trial.whitening()
        self._widths = usable_widths(
            trial.others.std(axis=1), trial.theta - trial.draws[:, 0]
        )[:, None]
        pairs = _pairs(trial.draws)
        squares = (pairs / self._widths) ** 2
        self._marginal_bandwidths = _bandwidths(squares, _MARGINAL_KERNELS)
        squares = _lengths(self.whiten(pairs))
        self._joint_bandwidths = _bandwidths(squares, _JOINT_KERNELS)

    def marks(self, draws: Array) -> Marks:
        """Mark each parameter on its own."""
        tick()
        errors = (draws - self.trial.theta[:, None]) / self._widths
        smooth = _overlap(errors**2, _pairs(errors) ** 2, self._marginal_bandwidths)
        # A point mass that is moved by a hair is lost, which no smooth kernel sees.
        share = np.mean(draws == self._atoms, axis=1, keepdims=True)
        sharp = share * (self.trial.theta == self._atoms)[:, None], share**2 + 1e-20
        overlap = Overlap(*map(np.hstack, zip(smooth, sharp, strict=True)))
        return Marks(_covered(errors), self.score(draws), overlap)

    def whiten(self, errors: Array) -> Array:
        """Return errors in each row's own coordinates."""
        matrix = self._whitening
        return errors * matrix if matrix.shape[1] == 1 else errors @ matrix

    def joint(self, whitened: Array) -> Overlap:
        """Mark all parameters together, given the draws' whitened errors."""
        squares = _lengths(whitened), _lengths(_pairs(whitened))
        return _overlap(*squares, self._joint_bandwidths)

    def joint_after_each(self, whitened: Array, change: Array) -> Overlap:
        """Return `joint` once one parameter has changed, for each on a last axis."""
        matrix = self._whitening
        is_diagonal = matrix.shape[1] == 1
        sizes = matrix**2 if is_diagonal else np.vecdot(matrix, matrix)[:, None]

        def lengths(errors: Array, step: Array) -> Array:
            # A step along one axis changes a squared length by two terms.
            along = errors * matrix if is_diagonal else errors @ matrix.mT
            squares = _lengths(errors)[..., None] + step * (2 * along + step * sizes)
            return np.maximum(squares, 0)

        squares = lengths(whitened, change), lengths(_pairs(whitened), _pairs(change))
        return _overlap(*squares, self._joint_bandwidths)


def coverage_of(trial: Trial, draws: Array) -> Array:
    """Return how often each parameter's central interval holds the trial's truths."""
    return trial.weight @ _covered(draws - trial.theta[:, None])


def _covered(errors: Array) -> Array:
    """Return the chance that each truth, at 0, lies in its central interval."""
    n_draws, tail = errors.shape[1], (1 - LEVEL) / 2
    if (n_draws + 1) * tail < 1 - 1e-9:
        # The interval ends beyond the last draws, so take a normal's prediction one.
        reach = -stdtrit(n_draws - 1, tail) * np.sqrt(1 + 1 / n_draws)
        return 1.0 * (np.abs(errors.mean(axis=1)) <= reach * errors.std(axis=1, ddof=1))
    # The truth's level is uniform between those of the draws on either side.
    low = np.sum(errors < 0, axis=1) / (n_draws + 1)
    high = (np.sum(errors <= 0, axis=1) + 1) / (n_draws + 1)
    inside = np.minimum(high, 1 - tail) - np.maximum(low, tail)
    return np.maximum(inside, 0) / (high - low)


def _pairs(draws: Array) -> Array:
    return draws - np.roll(draws, 1, axis=1)


def _lengths(vectors: Array) -> Array:
    return np.einsum("ikj,ikj->ik", vectors, vectors)


def _bandwidths(squares: Array, means: tuple[float, ...]) -> Array:
    """Return the widths that give these mean kernels, among draws that differ."""
    squares = squares[:, : max(1, 2**11 // len(squares))]
    squares = np.where(squares > 0, squares, 1).reshape(-1, *squares.shape[2:])
    widths = np.quantile(squares, means, axis=0)
    logs = np.log(means).reshape(-1, *[1] * (squares.ndim - 1))
    for _ in range(8):
        found = np.exp(-squares / widths[:, None]).mean(axis=1)
        widths = widths * np.log(found) / logs
    return widths


def _overlap(to_truth: Array, between: Array, bandwidths: Array) -> Overlap:
    def kernel(squares: Array) -> Array:
        means = []
        for h in bandwidths:
            logs = squares / -h
            means.append(np.exp(np.maximum(logs, -50, out=logs), out=logs).mean(axis=1))
        return np.stack(means, axis=1)

    return Overlap(kernel(to_truth), kernel(between))
