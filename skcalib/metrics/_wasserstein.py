"""The Wasserstein distance between two samples."""

from math import ceil
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment, linprog
from scipy.spatial.distance import cdist

from skcalib._core.limits import progress_bar, tick
from skcalib._core.random import make_rng
from skcalib._core.settings import check_number, check_option
from skcalib._core.typing import Array, RandomState
from skcalib.metrics._inputs import check_samples

_N_SLICES = 200
_BLOCK = 1000
# The most pairs that are solved at once: (equal sizes, unequal sizes).
_MAX_PAIRS = {"auto": (_BLOCK**2, 40_000), "exact": (5000**2, 250_000)}


@progress_bar("Wasserstein distance")
def wasserstein(
    draws: Any,
    reference: Any,
    *,
    p: float = 1.0,
    method: str = "auto",
    random_state: RandomState = 0,
) -> float:
    """Compute the Wasserstein distance between two samples, in the units given.

    Two samples of one law are some way apart, and more so with more parameters.
    Compare values only at equal sample sizes, and beside that of two exact samples.

    Parameters
    ----------
    draws : array-like of shape (n_draws, n_params)
        Draws from the approximation.
    reference : array-like of shape (n_reference, n_params)
        Draws from the exact posterior.
    p : float, default=1.0
        The order, at least 1.
    method : {"auto", "exact", "sliced"}, default="auto"
        With one parameter, all are exact at any size. Otherwise ``"exact"`` takes
        equal sizes up to 5,000, or unequal ones whose product is at most 250,000.
        ``"auto"`` is exact up to 1,000 and 40,000; past that it averages the cost over
        random blocks of at most 1,000 draws a side, which errs upwards. ``"sliced"``
        averages the cost along 200 random directions: another, smaller distance, with
        far less bias.
    random_state : int, Generator or None, default=0
        Seeds the blocks and the directions.

    Returns
    -------
    distance : float
        The p-th root of the least mean cost ``|a - b|**p`` of moving one sample onto
        the other.

    Examples
    --------
    >>> wasserstein([[0, 0], [1, 0]], [[1, 2], [0, 2]])
    2.0
    """
    p = check_number(p, "p", 1, ends="[)")
    check_option(method, "method", ["auto", "exact", "sliced"])
    draws, reference = check_samples(draws, reference, min_draws=1)
    rng = make_rng(random_state, "wasserstein")
    m, n = len(draws), len(reference)
    # A power of two changes no digit, and keeps any power p of a distance in range.
    unit = 2.0 ** np.frexp(np.ptp(np.vstack([draws, reference]), axis=0).max())[1]
    draws, reference = draws / unit, reference / unit
    if draws.shape[1] == 1:
        costs = [_cost_on_line(draws[:, 0], reference[:, 0], p)]
    elif method == "sliced":
        directions = rng.normal(size=(_N_SLICES, draws.shape[1]))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        costs = [_cost_on_line(draws @ u, reference @ u, p) for u in directions]
    elif m * n <= _MAX_PAIRS[method][m != n]:
        costs = [_least_cost(draws, reference, p)]
    elif method == "exact":
        raise ValueError(
            'method="exact" takes equal sizes up to 5,000, or unequal ones whose '
            f'product is at most 250,000; got {m:,} and {n:,}. Use method="auto" or '
            '"sliced".'
        )
    else:
        small, large = sorted((m, n))
        # The smaller sample is used again, so that all of the larger one takes part.
        if small < _BLOCK:
            width = small * (min(large, _BLOCK) // small)
        else:
            width = ceil(large / ceil(large / _BLOCK))
        shape = (ceil(large / width), width)
        first, second = (np.resize(rng.permutation(size), shape) for size in (m, n))
        costs = [
            _least_cost(draws[rows], reference[columns], p)
            for rows, columns in zip(first, second, strict=True)
        ]
    return float(unit * np.mean(costs) ** (1 / p))


def _cost_on_line(first: Array, second: Array, p: float) -> float:
    """Integrate the gap between two quantile functions, to the power p."""
    tick()
    m, n = len(first), len(second)
    # Where either function steps, in units of 1 / (m n); a repeat has no width.
    steps = np.sort(np.concatenate([np.arange(m) * n, np.arange(n) * m]))
    gaps = np.abs(np.sort(first)[steps // n] - np.sort(second)[steps // m])
    return float(np.diff(steps, append=m * n) @ gaps**p / (m * n))


def _least_cost(first: Array, second: Array, p: float) -> float:
    tick()
    cost = cdist(first, second)
    cost **= p
    m, n = cost.shape
    if m == n:
        return float(cost[linear_sum_assignment(cost)].mean())
    unit = cost.mean() or 1.0  # The solver's tolerances are absolute.
    margins = sparse.vstack(
        [
            sparse.kron(sparse.eye(m), np.ones((1, n))),
            sparse.kron(np.ones((1, m)), sparse.eye(n)),
        ]
    )
    masses = np.repeat([n, m], [m, n])
    plan = linprog(cost.ravel() / unit, A_eq=margins, b_eq=masses)
    return float(max(plan.fun, 0) * unit / (m * n))
