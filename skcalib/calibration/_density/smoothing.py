"""Estimate the density of a row's own draws, so that a good shape can be kept.

It is a mixture of their normal law and of kernels that follow the nearest neighbours of
each draw (Vincent and Bengio, 2002). The functions take whitened coordinates.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from skcalib._core.blocks import row_blocks
from skcalib._core.typing import Array
from skcalib.calibration._density.moments import Frame, Moments, moments_of

BANDWIDTHS = np.array([0.4, 0.8, 1.6])
MAX_SMOOTHED = 10  # Parameters; past this, kernels never beat the normal law.
_MAX_KERNELS = 1000


class Kernels(NamedTuple):
    """Normal kernels, (n_rows, n_kernels, ...), before any bandwidth is applied."""

    centres: Array
    roots: Array

    def log_densities(self, points: Array) -> Array:
        """Return (n_rows, n_points, n_bandwidths) for (n_rows, n_points, n_params)."""
        _, n_kernels, n_params = self.centres.shape
        inverse = np.linalg.inv(self.roots)
        heights = np.log(np.diagonal(inverse, axis1=2, axis2=3)).sum(axis=2)[..., None]
        logs = np.empty((*points.shape[:2], len(BANDWIDTHS)))
        for part in row_blocks(points.shape[1], self.centres.size):
            offsets = points[:, None, part].mT - self.centres[..., None]
            squares = np.sum((inverse @ offsets) ** 2, axis=2)
            for k, h in enumerate(BANDWIDTHS):
                logs[:, part, k] = logsumexp(heights - squares / (2 * h**2), axis=1)
        scale = np.sqrt(2 * np.pi) * BANDWIDTHS
        return logs - n_params * np.log(scale) - np.log(n_kernels)


def place_kernels(draws: Array) -> Kernels:
    """Put a kernel on each draw, shaped like the draws around it."""
    n_rows, n_draws, n_params = draws.shape
    n_kernels = min(n_draws, _MAX_KERNELS)
    centres = draws[:, np.arange(n_kernels) * n_draws // n_kernels]
    n_near = min(n_kernels, max(3 * n_params, int(np.sqrt(n_kernels))))
    distances = np.sum(centres**2, axis=2)[:, None] - 2 * centres @ centres.mT
    nearest = np.argpartition(distances, n_near - 1, axis=2)[..., :n_near]
    around = centres[np.arange(n_rows)[:, None, None], nearest] - centres[:, :, None]
    covariance = around.mT @ around / n_near + 1e-5 * np.eye(n_params)
    return Kernels(centres, np.linalg.cholesky(covariance))


def part_log_densities(draws: Array, points: Array, with_kernels: bool) -> Array:
    """Return those of the normal law and of each bandwidth, along a last axis."""
    logs = np.full((*points.shape[:2], 1 + len(BANDWIDTHS)), -np.inf)
    logs[..., 0] = -0.5 * np.sum(points**2 + np.log(2 * np.pi), axis=2)
    if with_kernels:
        logs[..., 1:] = place_kernels(draws).log_densities(points)
    return logs


def sample_smoothed(
    draws: Array, shares: Array, n_points: int, rng: np.random.Generator
) -> Array:
    """Draw from the mixture, for one row's draws (n_draws, n_params)."""
    part = rng.choice(len(shares), n_points, p=shares)
    points = rng.normal(size=(n_points, draws.shape[1]))
    if (on_kernel := part > 0).any():
        centres, roots = (field[0] for field in place_kernels(draws[None]))
        k = rng.integers(len(centres), size=on_kernel.sum())
        steps = np.einsum("ijk,ik->ij", roots[k], points[on_kernel])
        points[on_kernel] = centres[k] + BANDWIDTHS[part[on_kernel] - 1, None] * steps
    return points


def log_mixture(logs: Array, shares: Array) -> Array:
    """Mix log densities that lie along the last axis."""
    return logsumexp(logs[..., shares > 0] + np.log(shares[shares > 0]), axis=-1)


class Smoother(NamedTuple):
    """Smooths some parameters of draws (n_rows, n_draws, n_params)."""

    columns: Array  # A mask.
    frame: Frame  # The own axes of all parameters.
    n_fitted: int
    shares: Array  # Of the normal law and of each bandwidth.

    def _whiten(self, draws: Array) -> tuple[Frame, Moments, Array]:
        own, values = self.columns, draws[..., self.columns]
        frame = Frame(self.frame.centre[own], self.frame.matrix[np.ix_(own, own)])
        moments = moments_of(frame.enter(values), self.n_fitted)
        return frame, moments, moments.whiten(frame.enter(values))

    def parts(self, draws: Array, z: Array, with_kernels: bool) -> Array:
        """Return the log densities (n_rows, n_points, n_parts) of points ``z``."""
        frame, moments, white = self._whiten(draws)
        points = moments.whiten(frame.enter(z[..., self.columns])).clip(-1e99, 1e99)
        jacobian = frame.log_jacobian() - moments.log_widths.sum(axis=1)
        return part_log_densities(white, points, with_kernels) + jacobian[:, None, None]

    def log_density(self, draws: Array, z: Array) -> Array:
        """Return that of the mixture, (n_rows, n_points); 0 if it has no columns."""
        if not self.columns.any():
            return np.zeros(z.shape[:2])
        return log_mixture(
            self.parts(draws, z, bool(self.shares[1:].any())), self.shares
        )

    def sample(self, draws: Array, n_points: int, rng: np.random.Generator) -> Array:
        """Return (1, n_points, n_params) for one row; other columns are 0."""
        points = np.zeros((1, n_points, len(self.columns)))
        if self.columns.any():
            frame, moments, white = self._whiten(draws)
            new = sample_smoothed(white[0], self.shares, n_points, rng)
            points[..., self.columns] = frame.leave(
                moments.mean + new @ moments.root[0].T
            )
        return points
