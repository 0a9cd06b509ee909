"""Affine maps, as functions of a vector of coefficients."""

from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from skcalib._core.typing import Array

_MAX_LOG = 30.0  # Keeps a line search from overflowing.


class Map(NamedTuple):
    """z -> stretch * (matrix @ (z - centre)) + centre + shift, for each row.

    ``shift`` and ``stretch`` are (n_sims, n_params), and ``matrix`` is shared.
    """

    shift: Array
    stretch: Array
    matrix: Array | None

    def apply(self, draws: Array, centre: Array) -> Array:
        """Move draws (n_sims, n_draws, n_params) about centres (n_sims, n_params)."""
        residuals = draws - centre[:, None]
        moved = residuals if self.matrix is None else residuals @ self.matrix.T
        # As a change, so that the identity is exact.
        change = moved * self.stretch[:, None]
        change -= residuals
        change += np.broadcast_to(self.shift, centre.shape)[:, None]
        return draws + change


class Terms(NamedTuple):
    """Values (n_sims, n_terms) that each add to one parameter's shift or log scale."""

    values: Array  # Each has a root mean square of 1.
    parameter: Array
    guess: Array  # A first estimate of each term's coefficient.

    @classmethod
    def from_columns(cls, columns: Array, weight: Array) -> "Terms":
        """Make a term of each column (n_sims, n_params) that is not all zero."""
        size = np.sqrt(weight @ columns**2)
        parameter = np.flatnonzero(size)
        return cls(columns[:, parameter] / size[parameter], parameter, size[parameter])

    def total(self, coef: Array, n_params: int) -> Array:
        """Return the (n_sims, n_params) sums of the terms times ``coef``."""
        return self.values @ (coef[:, None] * np.eye(n_params)[self.parameter])

    def gradient(self, slopes: Array) -> Array:
        """Return the gradient in ``coef`` from that in `total`."""
        return np.einsum("ik,ik->k", self.values, slopes[:, self.parameter])


class AffineFamily:
    """Maps whose coefficients are all zero at the identity.

    The coefficients come in stages, simplest first: "shift", "local_shift", "scale"
    (logarithms), "mixing" (below the diagonal) and "local_scale". The local stages
    weigh the terms of the conditional family and are empty otherwise.
    """

    def __init__(
        self,
        name: str,
        n_sims: int,
        n_params: int,
        local: tuple[Terms, Terms] | None = None,
    ) -> None:
        self.n_sims, self.n_params = n_sims, n_params
        self.symmetric = name != "cholesky"
        self.mixes = name not in ("shift", "diagonal") and n_params > 1
        self.below = np.tril_indices(n_params if self.mixes else 0, -1)
        none = Terms(np.empty((n_sims, 0)), np.empty(0, dtype=int), np.empty(0))
        self.local_shift, self.local_scale = local or (none, none)
        sizes = {
            "shift": n_params,
            "local_shift": len(self.local_shift.parameter),
            "scale": 0 if name == "shift" else n_params,
            "mixing": len(self.below[0]),
            "local_scale": len(self.local_scale.parameter),
        }
        self.size = sum(sizes.values())
        parts = np.split(np.arange(self.size), np.cumsum(list(sizes.values()))[:-1])
        self.stages = dict(zip(sizes, parts, strict=True))

    def needs(self) -> tuple[Array, Array]:
        """Return pairs of coefficients of which the first is no use without the second.

        Mixing changes the marginal widths, and a local term has a mean of zero.
        """
        stages = self.stages
        first = [stages[name] for name in ("local_shift", "local_scale")]
        second = [
            stages["shift"][self.local_shift.parameter],
            stages["scale"][np.r_[self.local_scale.parameter, *self.below]],
        ]
        return np.r_[*first, np.tile(stages["mixing"], 2)], np.r_[*second]

    def matrix(self, coef: Array) -> Array:
        """Return the shared matrix, scales included."""
        if not self.mixes:
            return np.diag(np.exp(self._log_scale(coef)))
        if self.symmetric:
            logs, axes = self._spectrum(coef)
            return (axes * np.exp(logs)) @ axes.T
        # Scaling whole rows keeps the mixing coefficients free of units.
        return np.exp(self._log_scale(coef))[:, None] * (
            np.eye(self.n_params) + self._lower(coef)
        )

    def for_exact_centre(self, matrix: Array, sd: Array, n_draws: int) -> Array:
        """Return the matrix that gives the same spread about a centre with no noise.

        About the mean of k other draws, a scale a gives a^2 + (1 - a)^2 / k times the
        variance. That is what the fit matches, so it finds too small an a.
        """
        noise = 1 / np.sqrt(n_draws - 1)
        if self.symmetric or not self.mixes:
            scales, axes = np.linalg.eigh(matrix)
            return (axes * np.hypot(scales, noise * (1 - scales))) @ axes.T
        sd = np.where(sd > 0, sd, 1)
        parts = np.hstack([matrix * sd, noise * (np.eye(len(sd)) - matrix) * sd])
        root = np.linalg.qr(parts.T).R.T
        return np.tril(root * np.sign(np.diag(root)) / sd)

    def map(self, coef: Array) -> Map:
        """Return the map of every row."""
        stages, n_params = self.stages, self.n_params
        shift = self.local_shift.total(coef[stages["local_shift"]], n_params)
        logs = self.local_scale.total(coef[stages["local_scale"]], n_params)
        if not self.mixes:
            logs += self._log_scale(coef)
        return Map(
            shift + coef[stages["shift"]],
            np.exp(np.clip(logs, -_MAX_LOG, _MAX_LOG)),
            self.matrix(coef) if self.mixes else None,
        )

    def gradient(
        self, coef: Array, in_shift: Array, in_log_stretch: Array, in_matrix: Array
    ) -> Array:
        """Return the gradient in ``coef`` from those in the parts of the map."""
        in_scale, in_mixing = in_log_stretch.sum(axis=0), np.empty(0)
        if self.mixes and self.symmetric:
            # The derivative of the matrix exponential, by divided differences.
            logs, axes = self._spectrum(coef)
            differences = np.exp(logs) * exprel(logs[:, None] - logs)
            in_log = axes @ (differences * (axes.T @ in_matrix @ axes)) @ axes.T
            in_scale, in_mixing = np.diag(in_log), (in_log + in_log.T)[self.below]
        elif self.mixes:
            in_mixing = (np.exp(self._log_scale(coef))[:, None] * in_matrix)[self.below]
        return np.concatenate(
            [
                in_shift.sum(axis=0),
                self.local_shift.gradient(in_shift),
                in_scale[: len(self.stages["scale"])],
                in_mixing,
                self.local_scale.gradient(in_log_stretch),
            ]
        )

    def _log_scale(self, coef: Array) -> Array:
        logs = np.clip(coef[self.stages["scale"]], -_MAX_LOG, _MAX_LOG)
        return logs if len(logs) else np.zeros(self.n_params)

    def _lower(self, coef: Array) -> Array:
        lower = np.zeros((self.n_params, self.n_params))
        lower[self.below] = coef[self.stages["mixing"]]
        return lower

    def _spectrum(self, coef: Array) -> tuple[Array, Array]:
        logs, axes = np.linalg.eigh(self._lower(coef) + np.diag(self._log_scale(coef)))
        return np.clip(logs, -_MAX_LOG, _MAX_LOG), axes
