"""A joint law as that of each coordinate given those before it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from skcalib._core.blocks import row_blocks
from skcalib._core.typing import Array
from skcalib.calibration._acceptance import N_FOLDS
from skcalib.calibration._density.moments import Frame, Moments
from skcalib.calibration._density.network import (
    ANCHORS,
    N_HIDDEN,
    PRIOR,
    Mixture,
    Weights,
    log_density,
    mixture,
)
from skcalib.calibration._density.tails import Tails
from skcalib.calibration._density.training import Examples
from skcalib.calibration._score.conditional.features import Features, describe

_SMALL_WEIGHT = 0.02
_MAX_CORRELATED = 4  # Parameters whose correlations are inputs too.


class Anchored(NamedTuple):
    """One coordinate of some points, before a network has seen it."""

    inputs: Array  # (n_points, 2 * j + 2): beside those that a row's points share.
    levers: Array  # (n_points, n_normals)
    centres: Array
    log_widths: Array

    def residuals(self, values: Array) -> Array:
        """Return the coordinate's values in the units of each anchor."""
        return (values[:, None] - self.centres) * np.exp(-self.log_widths)


class Context(NamedTuple):
    """What an autoregression knows of each row."""

    moments: Moments
    table: Array
    tails: Tails

    def take(self, rows: Array) -> "Context":
        """Return some of the rows."""
        moments = Moments(*(field[rows] for field in self.moments))
        tails = self.tails._replace(ends=self.tails.ends[rows])
        return Context(moments, self.table[rows], tails)


def table_of(moments: Moments, data: Array | None, pooling: Array | None) -> Array:
    """Put side by side all that is known of each row."""
    table = describe(moments.mean, moments.sd, data, pooling)
    is_small = moments.mean.shape[1] <= _MAX_CORRELATED
    return np.c_[table, moments.correlations] if is_small else table


def _walk(
    moments: Moments, row: Array, points: Array, usual_log_widths: Array, start: int
) -> Iterator[tuple[int, Anchored]]:
    """Yield coordinates from ``start`` on; each is read only after its turn."""
    log_widths, zeros = moments.log_widths, np.zeros(len(row))
    white, earlier = np.empty_like(points), np.empty((len(row), 2 * points.shape[1]))
    for j in range(points.shape[1]):
        mean, log_width = moments.mean[row, j], log_widths[row, j]
        centre = mean + np.einsum("ik,ik->i", moments.root[row, j, :j], white[:, :j])
        if j >= start:
            own = np.arcsinh(centre), (log_width - usual_log_widths[j]).clip(-5, 5)
            yield (
                j,
                Anchored(
                    np.column_stack([*own, earlier[:, : 2 * j]]).astype(np.float32),
                    mean[:, None].clip(-1e3, 1e3) * (ANCHORS == PRIOR),
                    np.c_[centre, mean, zeros][:, ANCHORS],
                    np.c_[log_width, np.log(moments.sd[row, j]), zeros][:, ANCHORS],
                ),
            )
        white[:, j] = (points[:, j] - centre) * np.exp(-log_width)
        core = points[:, j].clip(-4, 4)  # Far tails are drawn in.
        earlier[:, 2 * j] = core + np.arcsinh(points[:, j] - core)
        earlier[:, 2 * j + 1] = np.arcsinh(white[:, j])


class Autoregression(NamedTuple):
    """For each coordinate of a frame, the even mixture of its folds' networks.

    Methods take points (n_points, n_params) outside the frame, each with its ``row``
    in the ``context``. With ``fold`` (n_rows,), a row gets only the networks
    that did not see it.
    """

    frame: Frame
    features: Features
    usual_log_widths: Array
    n_fixed: int  # The first coordinates are given, and have no networks.
    networks: list[Weights]

    def examples(self, context: Context, theta: Array) -> Iterator[Examples]:
        """Yield what the networks of each coordinate learn from."""
        moments, table, _ = context  # No truth lies in the tails.
        points, shared = self.frame.enter(theta), self._shared(table)
        row = np.arange(len(theta))
        for j, at in _walk(moments, row, points, self.usual_log_widths, self.n_fixed):
            inputs = np.c_[shared, at.inputs]
            yield Examples(inputs, at.levers, at.residuals(points[:, j]), at.log_widths)

    def log_density(
        self,
        context: Context,
        row: Array,
        z: Array,
        fold: Array | None = None,
    ) -> Array:
        """Return the log density of each point."""
        moments, table, tails = context
        z, total = tails.let_out(z, row)
        total, shared = (
            total + self.frame.log_jacobian(self.n_fixed),
            self._shared(table),
        )
        for part in row_blocks(len(z), N_HIDDEN):
            rows, points = row[part], self.frame.enter(z[part])
            members = np.arange(N_FOLDS)[:, None] + 0 * rows
            members = members if fold is None else fold[None, rows]
            walk = _walk(moments, rows, points, self.usual_log_widths, self.n_fixed)
            for j, at in walk:
                target = at.residuals(points[:, j]).clip(-1e100, 1e100), at.log_widths
                logs = [
                    log_density(self._law(j, member, shared, rows, at), *target)
                    for member in members
                ]
                total[part] += logsumexp(logs, axis=0) - np.log(len(logs))
        return total

    def sample(
        self,
        context: Context,
        row: Array,
        given: Array,
        noise: tuple[Array, Array],
        fold: Array | None = None,
    ) -> Array:
        """Renew the ``given`` points by uniform and normal ``noise`` of their shape."""
        moments, table, tails = context
        points, shared = self.frame.enter(given), self._shared(table)
        for part in row_blocks(len(row), N_HIDDEN):
            rows, each = row[part], np.arange(len(row[part]))
            walk = _walk(
                moments, rows, points[part], self.usual_log_widths, self.n_fixed
            )
            for j, at in walk:
                member, level = np.divmod(N_FOLDS * noise[0][part, j], 1)
                member = member if fold is None else fold[rows]
                law = self._law(j, member, shared, rows, at)
                edges = softmax(law.logits, axis=1).cumsum(axis=1)[:, :-1]
                k = each, np.sum(edges < level[:, None], axis=1)
                step = law.shifts[k] + np.exp(law.log_scales[k]) * noise[1][part, j]
                points[part, j] = at.centres[k] + np.exp(at.log_widths[k]) * step
        return tails.draw_in(self.frame.leave(points), row)

    def _shared(self, table: Array) -> Array:
        return self.features.evaluate(table)[:, 1:].astype(np.float32)

    def _law(
        self, j: int, member: Array, shared: Array, row: Array, at: Anchored
    ) -> Mixture:
        """Return each point's mixture, by the network of its ``member``."""
        law, n_shared = np.empty((3, *at.levers.shape)), shared.shape[1]
        used, row = np.unique(row, return_inverse=True)
        for k in np.unique(member).astype(int):
            weights, own = (
                Weights(*(w[k] for w in self.networks[j - self.n_fixed])),
                member == k,
            )
            entered = (shared[used] @ weights.first[:n_shared])[row[own]]
            entered += at.inputs[own] @ weights.first[n_shared:]
            law[:, own] = mixture(weights, entered, at.levers[own])
        # Where rows are few, training leaves a little weight on every normal, and the
        # stray draws of a far one would spoil an sd. So small weights are made smaller.
        logs = log_softmax(law[0], axis=1)
        law[0] = 3 * logs - np.logaddexp(2 * logs, 2 * np.log(_SMALL_WEIGHT))
        return Mixture(*law)
