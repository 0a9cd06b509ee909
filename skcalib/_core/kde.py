"""Kernel density estimates of one or two parameters, on a grid, for plots.

The bandwidth is cross-validated, as a normal reference rule would merge modes and fill
rings. No mass is put past the outermost draws, which keeps any bound.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.ndimage import map_coordinates

from skcalib._core.random import make_rng
from skcalib._core.typing import Array

_N_CELLS = {1: 512, 2: 200}  # On each axis: about the resolution of a printed panel.
_N_BANDWIDTHS = 12
_N_BLOCKS = 40  # Runs of draws that alternate between the two folds.
_TAIL = 0.005  # The share at each end that may be out of view.
_MAX_WHOLE = 60  # More whole numbers than this are drawn as continuous.
_MIN_DISTINCT = 20  # Fewer points than this are shown as they are.


class Curve(NamedTuple):
    """A marginal density; a single ``x`` is a parameter that does not vary."""

    x: Array
    density: Array


class Contours(NamedTuple):
    """A joint density on a sheared grid, or else points with no ``density``."""

    x: Array
    y: Array
    density: Array | None = None
    heights: Array | None = None  # Above which lies each share of the draws.


def view(values: Array) -> tuple[float, float]:
    """Return the range of the draws, less any far outliers."""
    low, high = np.quantile(values, [_TAIL, 1 - _TAIL])
    margin = (high - low) / 8 or np.inf
    return max(low - margin, values.min()), min(high + margin, values.max())


def is_whole(values: Array) -> bool:
    """Tell whether draws are whole numbers, few enough to show one by one."""
    low, high = view(values)
    return bool(0 < high - low <= _MAX_WHOLE and np.all(values == np.round(values)))


def marginal_density(values: Array) -> Curve:
    """Estimate the density of draws (n_draws,); whole numbers give steps."""
    values = values.astype(np.float64)
    low, high = view(values)
    if low == high:
        return Curve(values[:1], np.full(1, np.inf))
    if is_whole(values):
        edges = np.arange(np.ceil(low) - 0.5, np.floor(high) + 1)
        shares = np.histogram(values, edges)[0] / len(values)
        return Curve(np.repeat(edges, 2), np.pad(np.repeat(shares, 2), 1))
    n_cells = _N_CELLS[1]
    cells = (values[:, None] - low) / (high - low) * n_cells
    density = _estimate(cells, _folds(values), np.ones(n_cells, dtype=bool))
    density *= n_cells / (high - low)
    x = low + (high - low) * np.r_[0, (np.arange(n_cells) + 0.5) / n_cells, 1]
    return Curve(x, np.pad(density, 1, mode="edge"))


def joint_density(x: Array, y: Array, levels: Array) -> Contours:
    """Estimate the density of two parameters, and its highest-density regions.

    The grid follows the regression of y on x, so it resolves a ridge however thin.
    Each region holds its share of the draws, so smoothing does not widen it.
    """
    pair = np.column_stack([x, y]).astype(np.float64)
    keys = pair[:, 0] + 1j * pair[:, 1]
    distinct, fold = np.unique(keys), _folds(keys)
    whole = np.array([is_whole(column) for column in pair.T])
    pair += whole * make_rng(0, "dither").uniform(-0.5, 0.5, pair.shape)
    low, high = np.transpose([view(column) for column in pair.T])
    if np.any(low == high) or (len(distinct) < _MIN_DISTINCT and not whole.all()):
        return Contours(distinct.real, distinct.imag)
    u, v = ((pair - low) / (high - low)).T
    seen = (np.minimum(u, v) >= 0) & (np.maximum(u, v) <= 1)
    slope = 0.0 if whole.any() else np.polyfit(u[seen], v[seen], 1)[0]
    first, last = view(v - slope * u)
    if last - first < 1e-6:  # An equation, up to single precision.
        return Contours(distinct.real, distinct.imag)

    n_cells = _N_CELLS[2]
    cells = np.column_stack([u, (v - slope * u - first) / (last - first)]) * n_cells
    # A border of empty cells closes the contours at a bound.
    axis = np.r_[0, (np.arange(n_cells) + 0.5) / n_cells, 1]
    grid_u, across = np.meshgrid(axis, axis, indexing="ij")
    grid_v = first + (last - first) * across + slope * grid_u
    allowed = ((grid_v >= 0) & (grid_v <= 1))[1:-1, 1:-1]
    density = _estimate(cells, fold, allowed)
    at_draws = map_coordinates(density, cells.T - 0.5, order=1, mode="nearest")
    in_grid = np.all((cells >= 0) & (cells <= n_cells), axis=1)
    heights = np.quantile(at_draws * in_grid, 1 - levels)
    scale = n_cells**2 / (np.prod(high - low) * (last - first))
    return Contours(
        low[0] + (high - low)[0] * grid_u,
        low[1] + (high - low)[1] * grid_v,
        np.pad(density, 1) * scale,
        heights * scale,
    )


def _folds(keys: Array) -> Array:
    """Split draws in two, so that neighbours in a chain and copies stay together."""
    _, first, copies = np.unique(keys, return_index=True, return_inverse=True)
    n_blocks = min(_N_BLOCKS, len(keys))
    return (first * n_blocks // len(keys) % 2)[copies]


def _estimate(cells: Array, fold: Array, allowed: Array) -> Array:
    """Return the mass of each cell, from points (n, n_axes) in units of cells."""
    shape, n_axes = allowed.shape, allowed.ndim
    in_grid = np.all((cells >= 0) & (cells <= shape[0]), axis=1)
    index = np.minimum(cells[in_grid].astype(int), shape[0] - 1)
    index, fold = np.ravel_multi_index(tuple(index.T), shape), fold[in_grid]
    counts = np.bincount(fold * allowed.size + index, minlength=2 * allowed.size)
    counts = counts.reshape(2, *shape)
    allowed = allowed | counts.any(axis=0)
    layers = np.array([*counts, allowed], dtype=np.float32)
    kernels = _kernels(shape[0])

    @cache
    def fit(widths: tuple[int, ...]) -> tuple[Array, Array]:
        """Return the estimate, and each point's log density under the other fold."""
        smooth = layers @ kernels[widths[-1]]
        smooth = smooth if n_axes == 1 else kernels[widths[0]] @ smooth
        # Dividing by the kernel's share inside undoes the dip at a bound.
        parts = (allowed * smooth[:2] / smooth[2]).reshape(2, -1)
        # One point spread evenly keeps a stray draw from deciding.
        held_out = parts[1 - fold, index] + 1 / allowed.size
        return parts.sum(axis=0), np.log(held_out / (parts.sum(axis=1) + 1)[1 - fold])

    def choose(candidates: list[tuple[int, ...]]) -> tuple[int, ...]:
        """Return the first, and smoothest, within one standard error of the best."""
        scores = np.array([fit(widths)[1] for widths in candidates], dtype=np.float64)
        losses = scores[scores.mean(axis=1).argmax()] - scores
        is_close = losses.mean(axis=1) <= losses.std(axis=1) / np.sqrt(len(index))
        return candidates[is_close.argmax()]

    best = choose([(k,) * n_axes for k in range(_N_BANDWIDTHS)])
    # What is sharp along one axis may be smooth along the other.
    for axis in range(n_axes):
        wider = range(best[axis] + 1)
        best = choose([(*best[:axis], k, *best[axis + 1 :]) for k in wider])
    mass = fit(best)[0].astype(np.float64).reshape(shape)
    return mass / mass.sum() * in_grid.mean()


@cache
def _kernels(n_cells: int) -> Array:
    """Return normal smoothing matrices, the widest first."""
    gaps = np.subtract.outer(np.arange(n_cells), np.arange(n_cells))
    widths = np.geomspace(n_cells / 8, 0.7, _N_BANDWIDTHS)[:, None, None]
    # The floor keeps products from becoming subnormal, which is slow.
    return np.exp(-np.minimum((gaps / widths) ** 2 / 2, 30)).astype(np.float32)
