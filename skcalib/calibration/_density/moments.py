"""The axes in which a density is modelled, and each row's normal law in them."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from skcalib._core.typing import Array

_MIN_WIDTH = 1e-12  # In units of the truths' spread, for draws that are all equal.
_JITTER = 1e-10  # Parameters may be exact linear functions of others.


class Frame(NamedTuple):
    """A linear change of coordinates that gives the truths a spread near 1."""

    centre: Array  # (n_params,)
    matrix: Array  # (n_params, n_params)

    def enter(self, z: Array) -> Array:
        """Return points (..., n_params) in these coordinates."""
        return (z - self.centre) @ self.matrix

    def leave(self, points: Array) -> Array:
        """Undo `enter`."""
        return points @ np.linalg.inv(self.matrix) + self.centre

    def log_jacobian(self, n_fixed: int = 0) -> float:
        """Return what turns a log density in these coordinates into one outside them.

        The density is given the first ``n_fixed`` axes, each of which is a parameter.
        """
        fixed = np.log(np.abs(self.matrix[:, :n_fixed]).sum(axis=0)).sum()
        return float(np.linalg.slogdet(self.matrix)[1] - fixed)


def own_axes(theta: Array) -> Frame:
    """Standardise each parameter, by quantiles since a prior may have heavy tails."""
    low, centre, high = np.quantile(theta, [0.16, 0.5, 0.84], axis=0)
    scale = np.where(high > low, (high - low) / 2, np.ptp(theta, axis=0))
    return Frame(centre, np.diag(1 / np.where(scale > 0, scale, 1)))


def sound_first(frame: Frame, sound: Array) -> Frame:
    """Put first the parameters that the others are conditioned on."""
    return frame._replace(matrix=frame.matrix[:, np.argsort(~sound, kind="stable")])


def error_axes(frame: Frame, theta: Array, mean: Array, n_fixed: int) -> Frame:
    """Turn all but the first axes, from the worst predicted direction to the best.

    A fault often lies in a few directions that the data settle poorly, and these need
    not be parameters. They are the generalised eigenvectors of the covariances of the
    draws' errors and of the truths, less what the fixed axes' errors explain.
    """
    truths, n_params = frame.enter(theta), theta.shape[1]
    errors = truths - frame.enter(mean)
    slopes = np.linalg.lstsq(errors[:, :n_fixed], errors[:, n_fixed:])[0]
    rest = np.r_[-slopes, np.eye(n_params - n_fixed)]
    errors, spread = errors @ rest, truths @ rest
    ridge = len(theta) * _JITTER * np.eye(n_params - n_fixed)
    _, axes = eigh(errors.T @ errors, spread.T @ spread + ridge)
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])
    axes = np.c_[np.eye(n_params, n_fixed), rest @ axes[:, ::-1]]
    return Frame(frame.centre, frame.matrix @ axes @ own_axes(truths @ axes).matrix)


class Moments(NamedTuple):
    """The normal law of each row's draws."""

    mean: Array  # (n_rows, n_params)
    sd: Array
    root: Array  # (n_rows, n_params, n_params): the covariance's Cholesky factor.

    def of(self, columns: Array) -> "Moments":
        """Return the law of some coordinates, in the order given."""
        root = self.root[:, columns]
        return Moments(
            self.mean[:, columns],
            self.sd[:, columns],
            np.linalg.cholesky(root @ root.mT),
        )

    def whiten(self, points: Array) -> Array:
        """Return points (n_rows, n_points, n_params) as standard normal ones."""
        return (points - self.mean[:, None]) @ np.linalg.inv(self.root).mT

    @property
    def log_widths(self) -> Array:
        """The log sd of each coordinate given those before it, (n_rows, n_params)."""
        return np.log(np.diagonal(self.root, axis1=1, axis2=2))

    @property
    def correlations(self) -> Array:
        """Those of all pairs, (n_rows, n_pairs)."""
        scaled = self.root / self.sd[..., None]
        return (scaled @ scaled.mT)[:, *np.tril_indices(self.sd.shape[1], -1)]


def moments_of(draws: Array, n_fitted: int) -> Moments:
    """Describe draws (n_rows, n_draws, n_params) as those of a fit on ``n_fitted``."""
    n_draws, n_params = draws.shape[1:]
    mean = draws.mean(axis=1)
    sd = np.maximum(draws.std(axis=1, ddof=1), _MIN_WIDTH)
    residuals = (draws - mean[:, None]) / sd[:, None]
    # A covariance needs more draws than parameters, and twice as many to be firm.
    share = np.clip((min(n_draws, n_fitted) - 2) / n_params - 1, 0, 1 - _JITTER)
    correlation = share * residuals.mT @ residuals / (n_draws - 1)
    correlation[:, *np.diag_indices(n_params)] = 1
    return Moments(mean, sd, sd[..., None] * np.linalg.cholesky(correlation))
