"""The fitted law: a mixture of the given draws and of what the networks learned.

Values are on the unconstrained scale, without the parameters that are constant. The
networks read the sampler's ``draws``. The ``given`` draws, of which a share is kept,
are the same or a simpler correction of them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self
from zlib import crc32

import numpy as np

from skcalib._core.typing import Array
from skcalib.calibration._acceptance import N_FOLDS
from skcalib.calibration._density.autoregression import (
    Autoregression,
    Context,
    table_of,
)
from skcalib.calibration._density.moments import Frame, moments_of
from skcalib.calibration._density.network import ANCHORS, N_HIDDEN, Weights
from skcalib.calibration._density.smoothing import (
    BANDWIDTHS,
    Smoother,
)
from skcalib.calibration._density.tails import Tails
from skcalib.calibration._saving import Group, Reader
from skcalib.calibration._score.conditional.features import Features


class Density(NamedTuple):
    """The law of the truth, for any row."""

    whole: Smoother  # Of the given draws.
    sound: Smoother  # Of their parameters that stay as given in every draw.
    shares: Array  # Those of the given draws and of each autoregression.
    learned: list[Autoregression]
    pooling: Array | None
    tails: Tails

    @property
    def keeps_any(self) -> bool:
        """Whether the given draws have any part in the law."""
        return bool(self.shares[0] or self.sound.columns.any())

    def context(self, frame: Frame, draws: Array, data: Array | None) -> Context:
        """Return what an autoregression in this frame knows of each row."""
        moments = moments_of(frame.enter(draws), self.whole.n_fitted)
        table = table_of(moments, data, self.pooling)
        return Context(moments, table, self.tails.around(draws, self.sound.columns))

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
        points = self.whole.frame.enter(draws)
        mean, sd = points.mean(axis=1), points.std(axis=1) + 1e-300
        keys: Array = np.c_[mean, np.log(sd), (points[:, 0] - mean) / sd]
        keys = keys.round(3) + 0.0  # Adding zero makes one number of -0.0 and 0.0.
        return [np.random.default_rng([seed, crc32(key.tobytes())]) for key in keys]

    def log_learned(self, contexts: Sequence[Context], z: Array) -> Array:
        """Return the log density of the other parameters given the sound ones.

        It is (n_rows, n_points), and includes the networks' share.
        """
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
                new = part.sample(context, np.nonzero(own)[0], points[own], noise, fold)
                points[own] = np.where(self.sound.columns, points[own], new)
        return source > 0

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
        content = {"fitted_draws": self.whole.n_fitted, "pooling": self.pooling}
        content |= _DENSITY.pack(
            [
                *self.whole.frame,
                self.whole.shares,
                self.sound.columns,
                self.sound.shares,
                self.shares,
            ]
        )
        content |= _TAILS.pack(self.tails)
        for k, part in enumerate(self.learned):
            content |= _axes(k).pack(
                [*part.frame, *part.features, part.usual_log_widths]
            )
            for j, weights in enumerate(part.networks, part.n_fixed):
                content |= _network(k, j).pack(weights)
        return content

    @classmethod
    def unpack(cls, read: Reader, n_params: int) -> Self:
        """Undo `pack`."""
        lengths = {"folds": N_FOLDS, "hidden": N_HIDDEN, "one": 1, "active": n_params}
        lengths |= {"normals": len(ANCHORS), "outputs": 3 * len(ANCHORS)}
        *axes, smoothing, sound, sound_smoothing, shares = read(
            _DENSITY, parts=1 + len(BANDWIDTHS), **lengths
        )
        learned, n_fixed = [], int(sound.sum())
        for k in range(len(shares) - 1):
            centre, matrix, *features, widths = read(_axes(k))
            networks = [
                Weights(*read(_network(k, j), inputs=len(features[0]) + 2 * j + 2))
                for j in range(n_fixed, n_params)
            ]
            learned.append(
                Autoregression(
                    Frame(centre, matrix),
                    Features(*features),
                    widths,
                    n_fixed,
                    networks,
                )
            )
        n_fitted, pooling = read.content["fitted_draws"], read.content["pooling"]
        whole = Smoother(np.ones(n_params, bool), Frame(*axes), n_fitted, smoothing)
        part = whole._replace(columns=sound, shares=sound_smoothing)
        return cls(whole, part, shares, learned, pooling, Tails(*read(_TAILS)))


_FRAME = {"centre": ("f", "active"), "matrix": ("f", "active", "active")}
_DENSITY = Group(
    "density",
    **_FRAME,
    smoothing=("f", "parts"),
    sound=("b", "active"),
    sound_smoothing=("f", "parts"),
    shares=("f", "sources"),
)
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
