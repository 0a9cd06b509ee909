"""Differentiate and maximise many log likelihoods at once, from their values alone."""

from collections.abc import Callable

import numpy as np

from skcalib._core.text import printable
from skcalib._core.typing import Array

# Maps parameters (m, n_params) and the index of m data sets to log likelihoods (m,).
Objective = Callable[[Array, Array], Array]

# A step should change a log likelihood by about this much: enough to rise above the
# rounding of a float32 network, and little enough to leave no bias.
_CHANGE = 0.01
_MAX_ITERATIONS = 60
_TOLERANCE = 1e-3


def find_steps(objective: Objective, theta: Array, names: list[str]) -> Array:
    """Return a step of finite differences for each parameter, in its own units."""
    rows = np.arange(0, len(theta), 1 + len(theta) // 500)
    points, steps = theta[rows], np.empty(theta.shape[1])
    centre = objective(points, rows)
    for j, axis in enumerate(np.eye(len(steps))):
        step, ceiling = 1e-4 * (np.abs(points[:, j]).mean() or 1.0), np.inf
        for _ in range(12):
            ends = [objective(points + sign * step * axis, rows) for sign in (1, -1)]
            change = np.sqrt(np.mean(np.square(np.array(ends) - centre)))
            if not np.isfinite(change):
                step = ceiling = step / 10
                continue
            steps[j] = step
            factor = np.clip(_CHANGE / max(change, 1e-300), 1e-3, 30)
            if 0.5 < factor < 2 or (factor > 1 and step >= ceiling):
                break
            step = min(step * factor, ceiling)
        else:
            if not np.isfinite(change):
                raise ValueError(
                    "The log likelihood is not finite on both sides of "
                    f"{printable(names[j])}. This test needs continuous parameters "
                    "inside their support."
                )
    return steps


def gradients(objective: Objective, theta: Array, rows: Array, steps: Array) -> Array:
    """Return central differences (m, n_params); NaN where an end is not finite."""
    with np.errstate(invalid="ignore"):
        changes = np.column_stack(
            [
                objective(theta + move, rows) - objective(theta - move, rows)
                for move in np.diag(steps)
            ]
        )
    return np.where(np.isfinite(changes), changes, np.nan) / (2 * steps)


def whitener(scores: Array) -> Array:
    """Return W (n_params, rank) that gives ``scores @ W`` unit second moments.

    Directions in which the likelihood does not change are left out.
    """
    size = np.abs(scores).max(axis=0)
    size = np.where(size > 0, size, np.inf)
    _, singular, axes = np.linalg.svd(scores / size, full_matrices=False)
    kept = singular > 1e-3 * singular[0]
    return axes[kept].T / size[:, None] / singular[kept] * np.sqrt(len(scores))


def maximise(
    objective: Objective, theta: Array, steps: Array, scores: Array
) -> tuple[Array, Array, Array]:
    """Climb from each row of theta by BFGS; return maximisers, gains and convergence.

    SciPy's optimisers take one problem at a time, and would call a network once for
    each data set where this calls it once for all.
    """
    theta, basis = theta.copy(), whitener(scores)
    start = objective(theta, np.arange(len(theta)))
    value, slope = start.copy(), scores @ basis
    inverse = np.tile(np.eye(basis.shape[1]), (len(theta), 1, 1))
    converged, rows = np.zeros(len(theta), dtype=bool), np.arange(len(theta))
    for _ in range(_MAX_ITERATIONS):
        move = np.einsum("nij,nj->ni", inverse[rows], slope[rows])
        promise = np.sum(move * slope[rows], axis=1)
        converged[rows] = promise < _TOLERANCE
        rows, move = rows[promise >= _TOLERANCE], move[promise >= _TOLERANCE]
        if not len(rows):
            break
        move /= np.maximum(np.linalg.norm(move, axis=1, keepdims=True) / 3, 1)
        moved = _line_search(objective, theta, value, rows, move, basis)
        # Rounding error can stop a climb that has next to nothing left to gain.
        left = np.sum(slope[rows] ** 2, axis=1)
        converged[rows[~moved]] = left[~moved] < 50 * _TOLERANCE
        rows, move = rows[moved], move[moved]
        if not len(rows):
            break
        new = gradients(objective, theta[rows], rows, steps) @ basis
        inverse[rows] = _update(inverse[rows], move, slope[rows] - new)
        slope[rows] = new
    return theta, value - start, converged


def _line_search(
    objective: Objective,
    theta: Array,
    value: Array,
    rows: Array,
    move: Array,
    basis: Array,
) -> Array:
    """Shorten each move until it climbs, and take it; return which rows moved."""
    pending = np.arange(len(rows))
    for _ in range(10):
        index = rows[pending]
        trial = theta[index] + move[pending] @ basis.T
        reached = objective(trial, index)
        better = np.isfinite(reached) & (reached > value[index])
        theta[index[better]], value[index[better]] = trial[better], reached[better]
        pending = pending[~better]
        if not len(pending):
            break
        move[pending] /= 3
    return ~np.isin(np.arange(len(rows)), pending)


def _update(inverse: Array, move: Array, change: Array) -> Array:
    """Apply the BFGS update wherever the curvature along the move is positive."""
    curvature = np.sum(move * change, axis=1)
    usable = curvature > 1e-12
    rho = (usable / np.where(usable, curvature, 1))[:, None, None]
    change = np.where(usable[:, None], change, 0)
    left = np.eye(move.shape[1]) - rho * move[:, :, None] * change[:, None]
    return left @ inverse @ left.swapaxes(1, 2) + rho * move[:, :, None] * move[:, None]
