"""Modes and ridges that the draws lack, or that a correction would move."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import binom

from skcalib._core.blocks import row_blocks
from skcalib._core.ranks import column_quantiles
from skcalib._core.typing import Array
from skcalib.diagnostics._measure.features import standardise

_MIN_DRAWS = 10
# A truth is outside if it is farther from the centre than all but this share of draws.
_OUTSIDE = 0.001
# How much farther the outside truths lie, relative to the inside ones, than a wrong
# width explains: surely, and by the estimate. The tails of a t(3) reach about 1.65.
_SURE_CONTRAST, _CLEAR_CONTRAST = 1.1, 2.0
# Draws are pulled this share of the way to their median, which takes those of one
# mode nearer to the other draws. A rise in the log distance to them shows a gap.
_PULL, _RISE = 0.25, 0.08
_MAX_FITS, _MAX_DRAWS, _MAX_CHECKED, _N_PROBES = 40, 128, 8, 20


class Outside(NamedTuple):
    """The truths that lie in a mode or tail which the draws lack."""

    # (n_sims,), and the parameters concerned, the worst first.
    rows: Array
    columns: list[int]


def missing_mode(values: Array) -> Outside | None:
    """Find truths that lie far outside their draws while the others lie well inside.

    ``values`` is (n_sims, pool_size, n_params), the truth first. A wrong width
    multiplies all errors alike and a bias evens them out, so neither raises the ratio
    of an upper to a lower quantile of their sizes. A missing mode does.
    """
    if values.shape[1] <= _MIN_DRAWS:
        return None
    found = _missing_mode(values)
    # A wrong width of a logarithm also leaves some truths very far out.
    return found if found and _missing_mode(_logs_if_positive(values)) else None


def _logs_if_positive(values: Array) -> Array:
    return np.log(values, out=values.copy(), where=np.all(values > 0, axis=(0, 1)))


def _missing_mode(values: Array) -> Outside | None:
    n_sims, size, n_params = values.shape
    errors = np.empty((n_sims, _MIN_DRAWS + 1, n_params))
    for rows in row_blocks(n_sims, size * n_params):
        low, centre, high = column_quantiles(values[rows], [0.1, 0.5, 0.9])
        # Draws that are mostly equal have no scale, and show nothing here.
        width = np.where(high > low, high - low, np.inf)[:, None]
        errors[rows] = (values[rows, : _MIN_DRAWS + 1] - centre[:, None]) / width
    rate = 0.02 / (n_params + 1)
    found = {j: _outside(errors[..., j], rate) for j in range(n_params)}
    if columns := [j for j in found if found[j].any()]:
        columns.sort(key=lambda j: -found[j].sum())
        return Outside(np.any([found[j] for j in columns], axis=0), columns)
    # Modes can overlap in every parameter, and be far apart in all together.
    axis = np.linalg.svd(np.clip(errors[:, 0], -3, 3), full_matrices=False)[2][0]
    weight, outside = np.abs(axis), _outside(errors @ axis, rate)
    columns = [int(j) for j in np.argsort(-weight) if 3 * weight[j] > weight.max()]
    return Outside(outside, columns) if outside.any() else None


def _outside(errors: Array, rate: float) -> Array:
    """Flag the outside truths of errors (n_sims, n_members), if they stand apart."""
    truths, draws = np.abs(errors[:, 0]), np.abs(errors[:, 1:])
    limit = np.quantile(draws, 1 - _OUTSIDE)
    outside, n_sims = truths > limit, len(truths)
    if outside.sum() < 5:
        return np.zeros(n_sims, bool)
    # The medians of the inside and of the outside truths, and bounds on them.
    levels = np.array([0, 0.5]) + (1 - outside.mean()) / 2
    ordered = np.r_[0, np.sort(truths), np.inf]
    inner = ordered[int(binom.isf(rate**0.5, n_sims, levels[0])) + 1]
    outer = ordered[int(binom.ppf(rate**0.5, n_sims, levels[1]))]
    low, high = np.quantile(truths, levels)
    usual_low, usual_high = np.quantile(draws, levels)
    if min(low, usual_low) == 0:
        return np.zeros(n_sims, bool)
    usual = usual_high / usual_low
    # A tail thins out past the limit, and a near mode does not.
    before, after = np.histogram(truths, limit * np.array([0.6, 1, 1.4]))[0]
    is_mode = high / low > _CLEAR_CONTRAST * usual or after >= before
    return outside & is_mode & (outer > _SURE_CONTRAST * usual * inner)


def some_draws(draws: Array) -> Array:
    """Return as many fits and draws as `fragile` needs, evenly spread."""
    rows, kept = (
        np.linspace(0, n - 1, min(n, most)).astype(int)
        for n, most in zip(draws.shape, (_MAX_FITS, _MAX_DRAWS), strict=False)
    )
    return draws[rows[:, None], kept]


def fragile(draws: Array, columns: list[int], *, mixing: bool) -> list[int]:
    """Return the columns in which a change of width takes draws off modes or a ridge.

    ``draws`` is (n_sims, n_draws, n_params). Each column is tried alone, and with the
    two that it depends on most. A straight ridge that all fits share does not count
    if the correction has a ``mixing``, which keeps it.
    """
    if draws.shape[1] < 2 * _MIN_DRAWS:
        return []
    # A long upper tail has gaps too, which its logarithm lacks.
    found = _fragile(draws, columns, mixing)
    return found and _fragile(_logs_if_positive(draws), found, mixing)


def _fragile(draws: Array, columns: list[int], mixing: bool) -> list[int]:
    z = standardise(draws)[0]
    terms = z, standardise(z**2)[0]
    found = []
    for j in columns[:_MAX_CHECKED]:
        link = sum((a[:, None, :, j] @ b) ** 2 for a in terms for b in terms)
        partners = [k for k in np.argsort(-np.sum(link, axis=(0, 1))) if k != j][:2]
        spaces = [[j], *([k, j] for k in partners)]
        if any(_rise(z[..., space], mixing) > _RISE for space in spaces):
            found.append(j)
    return found


def _rise(z: Array, mixing: bool) -> float:
    """Return how far narrowing the last column takes draws from the other draws."""
    if mixing:
        flat = z.reshape(-1, z.shape[2])
        covariance = flat.T @ flat / len(flat) + 1e-6 * np.eye(z.shape[2])
        z = z @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    rises = []
    for fit in z:
        points = np.unique(fit, axis=0)
        if len(points) < 2 * _MIN_DRAWS:
            continue
        probes = np.linspace(0, len(points), 2 * _N_PROBES + 1)[1::2].astype(int)
        moved = points[probes]
        moved[:, -1] -= _PULL * (moved[:, -1] - np.median(points[:, -1]))
        distances = np.array([cdist(v, points) for v in (points[probes], moved)])
        distances[:, range(_N_PROBES), probes] = np.inf
        before, after = np.sort(distances)[..., :3].mean(axis=2)
        rises.append(np.log(after / before).mean())
    return float(np.mean(rises)) if rises else 0.0
