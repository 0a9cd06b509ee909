"""The fitted law: a mixture of the given draws and of what the networks learned.

Values are on the unconstrained scale, without the parameters that are constant. The
networks read the sampler's ``draws``. The ``given`` draws, of which a share is kept,
are the same or a simpler correction of them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self
from zlib import crc32

import numpy as np
from scipy.special import logsumexp

from skcalib._core.typing import Array
from skcalib.calibration._acceptance import N_FOLDS
from skcalib.calibration._density.autoregression import (
    Autoregression,
    Context,
    table_of,
)
from skcalib.calibration._density.moments import Frame, Moments, moments_of
from skcalib.calibration._density.network import ANCHORS, N_HIDDEN, Weights
from skcalib.calibration._density.smoothing import (
    BANDWIDTHS,
    part_log_densities,
    sample_smoothed,
)
from skcalib.calibration._density.tails import Tails
from skcalib.calibration._saving import Group, Reader
from skcalib.calibration._score.conditional.features import Features


def log_mixture(logs: Array, shares: Array) -> Array:
    """Mix log densities that lie along the last axis."""
    return logsumexp(logs[..., shares > 0] + np.log(shares[shares > 0]), axis=-1)


class Density(NamedTuple):
    """The law of the truth, for any row."""

    frame: Frame  # The parameters' own axes.
    n_fitted: int  # Draws in each row.
    smoothing: Array  # The shares of the normal law and of each bandwidth.
    shares: Array  # Those of the given draws and of each autoregression.
    learned: list[Autoregression]
    pooling: Array | None
    tails: Tails

    def moments(self, draws: Array, frame: Frame) -> Moments:
        """Describe draws (n_rows, n_draws, n_params) in a frame."""
        return moments_of(frame.enter(draws), self.n_fitted)

    def context(self, frame: Frame, draws: Array, data: Array | None) -> Context:
        """Return what an autoregression in this frame knows of each row."""
        moments = self.moments(draws, frame)
        table = table_of(moments, data, self.pooling)
        return Context(moments, table, self.tails.around(draws))

    def contexts(self, draws: Array, data: Array | None) -> list[Context]:
        """Return the `context` of each autoregression."""
        return [self.context(part.frame, draws, data) for part in self.learned]

    def is_far(self, contexts: Sequence[Context]) -> Array:
        """Tell which rows are far from all that the networks saw."""
        pairs = zip(self.learned, contexts, strict=True)
        far = [part.features.far_outside(context.table) for part, context in pairs]
        return np.atleast_1d(np.any(far, axis=0))

    def generators(self, draws: Array, seed: int) -> list[np.random.Generator]:
        """Seed each row by its draws, so that no two share noise, in any units."""
        points = self.frame.enter(draws)
        mean, sd = points.mean(axis=1), points.std(axis=1) + 1e-300
        keys: Array = np.c_[mean, np.log(sd), (points[:, 0] - mean) / sd]
        keys = keys.round(3) + 0.0  # Adding zero makes one number of -0.0 and 0.0.
        return [np.random.default_rng([seed, crc32(key.tobytes())]) for key in keys]

    def smoothed_parts(self, given: Array, z: Array, with_kernels: bool) -> Array:
        """Return (n_rows, n_points, n_parts) log densities of the smoothed draws."""
        moments = self.moments(given, self.frame)
        draws, points = (
            moments.whiten(self.frame.enter(v)).clip(-1e99, 1e99) for v in (given, z)
        )
        jacobian = self.frame.log_jacobian - moments.log_widths.sum(axis=1)
        return part_log_densities(draws, points, with_kernels) + jacobian[:, None, None]

    def log_given(self, given: Array, z: Array) -> Array:
        """Return the log density (n_rows, n_points) of the smoothed draws."""
        parts = self.smoothed_parts(given, z, bool(self.smoothing[1:].any()))
        return log_mixture(parts, self.smoothing)

    def log_learned(self, contexts: Sequence[Context], z: Array) -> Array:
        """Return the networks' log density (n_rows, n_points), times their share."""
        row, total = np.indices(z.shape[:2])[0], np.full(z.shape[:2], -np.inf)
        for share, part, context in zip(
            self.shares[1:], self.learned, contexts, strict=True
        ):
            logs = part.log_density(context, row.ravel(), z.reshape(row.size, -1))
            total = np.logaddexp(total, np.log(share) + logs.reshape(row.shape))
        return total

    def renew(
        self,
        contexts: Sequence[Context],
        points: Array,
        rngs: Sequence[np.random.Generator],
        fold: Array | None = None,
    ) -> Array:
        """Replace the networks' share of ``points`` with their draws; tell which.

        Each row has a generator, so that its result does not depend on the others.
        """
        shape = points.shape[1:]
        source = np.array(
            [r.choice(len(self.shares), shape[0], p=self.shares) for r in rngs]
        )
        uniform = np.array([rng.random(shape) for rng in rngs])
        normal = np.array([rng.normal(size=shape) for rng in rngs])
        for k, (part, context) in enumerate(zip(self.learned, contexts, strict=True)):
            own = source == k + 1
            if own.any():
                noise = uniform[own], normal[own]
                points[own] = part.sample(context, np.nonzero(own)[0], noise, fold)
        return source > 0

    def sample_given(
        self, given: Array, n_points: int, rng: np.random.Generator
    ) -> Array:
        """Draw from the smoothed draws (n_draws, n_params) of one row."""
        moments = self.moments(given[None], self.frame)
        white = moments.whiten(self.frame.enter(given[None]))[0]
        points = sample_smoothed(white, self.smoothing, n_points, rng)
        return self.frame.leave(moments.mean[0] + points @ moments.root[0].T)

    def keeping(self, shares: Array) -> Self:
        """Return the law with these shares, less the networks that have none."""
        learned = [
            p for p, share in zip(self.learned, shares[1:], strict=True) if share
        ]
        return self._replace(
            shares=np.r_[shares[0], shares[1:][shares[1:] > 0]], learned=learned
        )

    def pack(self) -> dict[str, Any]:
        """Return what a file holds of it."""
        content = {"fitted_draws": self.n_fitted, "pooling": self.pooling}
        content |= _DENSITY.pack([*self.frame, self.smoothing, self.shares])
        content |= _TAILS.pack(self.tails)
        for k, part in enumerate(self.learned):
            content |= _axes(k).pack(
                [*part.frame, *part.features, part.usual_log_widths]
            )
            for j, weights in enumerate(part.networks):
                content |= _network(k, j).pack(weights)
        return content

    @classmethod
    def unpack(cls, read: Reader, n_params: int) -> Self:
        """Undo `pack`."""
        lengths = {"folds": N_FOLDS, "hidden": N_HIDDEN, "one": 1, "active": n_params}
        lengths |= {"normals": len(ANCHORS), "outputs": 3 * len(ANCHORS)}
        *frame, smoothing, shares = read(_DENSITY, parts=1 + len(BANDWIDTHS), **lengths)
        learned = []
        for k in range(len(shares) - 1):
            centre, matrix, *features, widths = read(_axes(k))
            networks = [
                Weights(*read(_network(k, j), inputs=len(features[0]) + 2 * j + 2))
                for j in range(n_params)
            ]
            learned.append(
                Autoregression(
                    Frame(centre, matrix), Features(*features), widths, networks
                )
            )
        n_fitted, pooling = read.content["fitted_draws"], read.content["pooling"]
        return cls(
            Frame(*frame),
            n_fitted,
            smoothing,
            shares,
            learned,
            pooling,
            Tails(*read(_TAILS)),
        )


_FRAME = {"centre": ("f", "active"), "matrix": ("f", "active", "active")}
_DENSITY = Group("density", **_FRAME, smoothing=("f", "parts"), shares=("f", "sources"))
_TAILS = Group("tails", ends=("f", 2, "active"), scales=("f", 2, "active"))


def _axes(k: int) -> Group:
    n = f"features {k}"
    curves = {
        "column": ("i", n),
        "knots": ("f", n, "knots"),
        "values": ("f", n, "knots"),
    }
    return Group(f"axes {k}", **_FRAME, **curves, log_widths=("f", "active"))


def _network(k: int, j: int) -> Group:
    return Group(
        f"network {k} {j}",
        first=("f", "folds", "inputs", "hidden"),
        first_bias=("f", "folds", "one", "hidden"),
        second=("f", "folds", "hidden", "hidden"),
        second_bias=("f", "folds", "one", "hidden"),
        last=("f", "folds", "hidden", "outputs"),
        last_bias=("f", "folds", "one", "outputs"),
        slopes=("f", "folds", "one", "normals"),
    )
