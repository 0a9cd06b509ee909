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

    @property
    def log_jacobian(self) -> float:
        """What turns a log density in these coordinates into one outside them."""
        return float(np.linalg.slogdet(self.matrix)[1])


def own_axes(theta: Array) -> Frame:
    """Standardise each parameter, by quantiles since a prior may have heavy tails."""
    low, centre, high = np.quantile(theta, [0.16, 0.5, 0.84], axis=0)
    scale = np.where(high > low, (high - low) / 2, np.ptp(theta, axis=0))
    return Frame(centre, np.diag(1 / np.where(scale > 0, scale, 1)))


def error_axes(theta: Array, mean: Array) -> Frame:
    """Order directions from the one that the draws' means predict worst to the best.

    A fault often lies in a few directions that the data settle poorly, and these need
    not be parameters. They are the generalised eigenvectors of the covariances of the
    errors and of the truths.
    """
    frame = own_axes(theta)
    truths = frame.enter(theta)
    errors = truths - frame.enter(mean)
    ridge = _JITTER * np.eye(theta.shape[1])
    _, axes = eigh(errors.T @ errors, truths.T @ truths + len(theta) * ridge)
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])
    axes = axes[:, ::-1]
    return Frame(frame.centre, frame.matrix @ axes @ own_axes(truths @ axes).matrix)


class Moments(NamedTuple):
    """The normal law of each row's draws."""

    mean: Array  # (n_rows, n_params)
    sd: Array
    root: Array  # (n_rows, n_params, n_params): the covariance's Cholesky factor.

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
