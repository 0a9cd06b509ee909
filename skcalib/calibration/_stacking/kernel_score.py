"""A proper score of draws that sees ridges, modes and one scale among many.

It is a kernel score (Gneiting and Raftery, 2007), so that of a mixture is a quadratic
form in its weights. In each row, some draws of every method set the coordinates and
the others are scored. The kernel so depends on the data alone and is the same for all
methods, which keeps the score proper. No draw is paired with itself, which keeps it
unbiased in the number of draws.

``examples/benchmarks/stacking.py parts`` shows what each part of the kernel earns.
"""

from collections.abc import Sequence

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.draws.thinning import find_thinning
from skcalib._core.energy import truth_scale
from skcalib._core.limits import tick
from skcalib._core.typing import Array
from skcalib.calibration._acceptance import usable_widths

MIN_DRAWS = 4  # Two set the coordinates, and two make a pair.
# Limits on the cost: draws of a method, draws of all in the joint part, parameters.
_MAX_DRAWS, _MAX_JOINT_DRAWS, _MAX_ROTATED = 1000, 192, 256
_N_THIN_AXES = 4
# The joint kernels' widths, as their means between two standard normal draws.
_JOINT_KERNELS = (0.02, 0.1, 0.4)
# In posterior sds. Thinner axes hold rounding, and farther values would drown in it.
_THINNEST, _FARTHEST = 1e-3, 1e5


def kernel_losses(
    draws: Sequence[Array],
    theta: Array,
    rng: np.random.Generator,
    *,
    paired: bool = False,
) -> Array:
    """Return (n_rows, n_methods, n_methods) matrices G; ``w @ G @ w`` is a row's loss.

    Each of ``draws`` is (n_rows, n_draws, n_params), with its own ``n_draws`` of at
    least 4. The diagonal holds each method's own loss. ``paired`` methods are maps of
    the first's draws, so the same picks cancel their noise; only the diagonal is valid.
    """
    n_rows, n_params = theta.shape
    splits = [_split(values, rng) for values in draws]
    if paired:
        pairs = zip(draws, splits, strict=True)
        splits = [splits[0] if v.shape == draws[0].shape else own for v, own in pairs]
    size = sum(len(aside) + len(scored) for aside, scored in splits) * n_params
    blocks = row_blocks(n_rows, max(size, _MAX_JOINT_DRAWS**2), max_size=2**19)

    def take(rows: slice, part: int) -> list[Array]:
        pairs = zip(draws, splits, strict=True)
        return [v[rows][:, split[part]].astype(np.float64) for v, split in pairs]

    frames = [_centre_and_width(take(rows, 0)) for rows in blocks]
    centre, width = map(np.concatenate, zip(*frames, strict=True))
    varies = (np.ptp(theta, axis=0) > 0) | width.any(axis=0)
    varies |= np.any(centre != theta, axis=0)
    width = usable_widths(width, truth_scale(theta)[None])
    losses = np.zeros((n_rows, len(draws), len(draws)))
    for rows in blocks if varies.any() else ():
        tick()
        origin, unit = centre[rows, None], width[rows, None]
        aside, scored, (truth,) = (
            [_bounded((v - origin) / unit)[..., varies] for v in group]
            for group in (take(rows, 0), take(rows, 1), [theta[rows, None]])
        )
        losses[rows] = _row_losses(aside, scored, truth)
    return losses


def _split(draws: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Pick nearly independent draws: some to set the coordinates, some to be scored."""
    _, n_draws, n_params = draws.shape
    # The pairs of a chain are too close, which would count against short chains.
    step = min(find_thinning(draws, "auto").usual_step, n_draws // MIN_DRAWS)
    picked = rng.permutation(np.arange(n_draws)[::-step])
    n_aside = min(len(picked) // 2, max(64, 4 * n_params * (n_params <= _MAX_ROTATED)))
    return picked[:n_aside], picked[n_aside:][:_MAX_DRAWS]


def _bounded(values: Array) -> Array:
    return np.clip(values, -_FARTHEST, _FARTHEST)


def _centre_and_width(aside: list[Array]) -> tuple[Array, Array]:
    """Return coordinates that neither wide methods nor a collapsed one carry away.

    The width is the second smallest, or the smaller of two. The centre is a median
    over the methods, in which wider ones count for less.
    """
    centres = np.array([np.median(v, axis=1) for v in aside])
    # Subtracting a draw gives equal draws a width of exactly 0.
    widths = np.array([(v - v[:, :1]).std(axis=1, ddof=1) for v in aside])
    positive = np.sort(np.where(widths > 0, widths, np.inf), axis=0)
    has_three = np.count_nonzero(widths, axis=0) > 2
    width = np.nan_to_num(np.where(has_three, positive[1], positive[0]), posinf=0)
    weight = np.divide(width, widths, np.ones_like(widths), where=widths > width)
    order = np.argsort(centres, axis=0)
    below = np.cumsum(np.take_along_axis(weight, order, 0), axis=0)
    middle = np.argmax(below >= below[-1] / 2, axis=0)[None]
    return np.take_along_axis(np.sort(centres, axis=0), middle, 0)[0], width


def _row_losses(aside: list[Array], scored: list[Array], truth: Array) -> Array:
    """Add up the parts of the kernel, on standardised values."""
    losses = _marginal_losses(scored, truth)
    axes = _principal_axes(aside)
    if axes is not None:
        centre, width = _centre_and_width([v @ axes for v in aside])
        origin, unit = centre[:, None], np.maximum(width, _THINNEST)[:, None]
        truth, *scored = (
            _bounded((v @ axes - origin) / unit) for v in (truth, *scored)
        )
        # Every further axis would add its Monte Carlo noise.
        ends = np.unique(np.r_[0, np.arange(axes.shape[2])[-_N_THIN_AXES:]])
        losses += _marginal_losses([v[..., ends] for v in scored], truth[..., ends])
    return losses + _joint_losses(scored, truth)


def _principal_axes(aside: list[Array]) -> Array | None:
    """Return each row's axes as columns, the thinnest last; None if draws are few.

    Precisions are summed, so that a ridge which any one method has becomes an axis.
    """
    n_params = aside[0].shape[2]
    usable = [v for v in aside if v.shape[1] >= 2 * n_params]
    if not usable or not 1 < n_params <= _MAX_ROTATED:
        return None
    precision = np.zeros((len(aside[0]), n_params, n_params))
    for values in usable:
        residuals = values - values.mean(axis=1, keepdims=True)
        scatter = residuals.swapaxes(1, 2) @ residuals
        size = np.trace(scatter, axis1=1, axis2=2)[:, None, None] / n_params
        shape = scatter / np.where(size > 0, size, 1)
        precision += np.linalg.inv(
            shape + (_THINNEST**2 + (size == 0)) * np.eye(n_params)
        )
    return np.linalg.eigh(precision)[1]


def _features(values: Array) -> Array:
    """Return functions of each coordinate for its location, tails and centre."""
    values = values.astype(np.float32)
    squares = values**2
    bump = 2 * np.exp(-2 * np.minimum(squares, 20))
    parts = [np.arcsinh(values), np.log1p(squares), bump]
    return np.concatenate(parts, axis=2, dtype=np.float64)


def _marginal_losses(scored: list[Array], truth: Array) -> Array:
    """Return products of the errors with which the methods predict the features."""
    target, errors, noise = _features(truth), [], []
    for values in scored:
        gaps = _features(values) - target
        n_draws, mean = gaps.shape[1], gaps.mean(axis=1)
        squares = np.einsum("ijk,ijk->i", gaps, gaps) / n_draws
        errors.append(mean)
        noise.append((squares - np.sum(mean**2, axis=1)) / (n_draws - 1))
    stacked = np.stack(errors, axis=1)
    losses = stacked @ stacked.swapaxes(1, 2)
    losses[:, *np.diag_indices(len(scored))] -= np.transpose(noise)
    return losses


def _joint_losses(scored: list[Array], truth: Array) -> Array:
    """Return the losses by Gaussian kernels, down to a small part of the posterior."""
    n_params, n_each = truth.shape[2], max(16, _MAX_JOINT_DRAWS // len(scored))
    to_truth = np.column_stack(
        [_kernel(np.sum((v - truth) ** 2, 2), n_params).mean(axis=1) for v in scored]
    )
    groups = [values[:, :n_each] for values in scored]
    points = np.concatenate(groups, axis=1)
    lengths = np.sum(points**2, axis=2)
    squares = lengths[:, None] + lengths[..., None] - 2 * points @ points.swapaxes(1, 2)
    kernel = _kernel(squares, n_params)
    kernel[:, np.eye(points.shape[1], dtype=bool)] = 0
    sizes = np.array([group.shape[1] for group in groups])
    member = np.repeat(np.eye(len(groups)), sizes, axis=0)
    between = member.T @ kernel @ member / (np.outer(sizes, sizes) - np.diag(sizes))
    return between - to_truth[:, None] - to_truth[..., None]


def _kernel(squares: Array, n_params: int) -> Array:
    squares = squares.astype(np.float32)
    total = np.zeros_like(squares)
    for mean in _JOINT_KERNELS:
        rate = (mean ** (-2 / n_params) - 1) / 4
        # On a line the kernels are far narrower, and at full height mostly noise.
        height = mean ** (-0.5 if n_params == 1 else -1)
        total += height * np.exp(-np.clip(rate * squares, 0, 50))
    return total
