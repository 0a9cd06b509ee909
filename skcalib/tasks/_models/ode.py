"""The differential equation behind both SIR and Lotka-Volterra.

On a log scale each is u' = a - exp(v), v' = exp(u) - b, a separable Hamiltonian system.
"""

import numpy as np

from skcalib._core.typing import Array

# The six-stage splitting of order four in Blanes and Moan (2002), Practical symplectic
# partitioned Runge-Kutta and Runge-Kutta-Nystrom methods.
_A = [0.0792036964311957, 0.353172906049774, -0.0420650803577195]
_B = [0.209515106613362, -0.143851773179818]
_B += [0.5 - sum(_B)]
_STAGES = list(
    zip([*_B, *_B[::-1]], [*_A[1:], 1 - 2 * sum(_A), *_A[::-1]], strict=True)
)
_MAX_STEPS = 150


def solve(
    u: Array, v: Array, a: Array, b: Array, *, interval: float, n_steps: Array
) -> tuple[Array, Array]:
    """Return u and v, each (n, 10), at ten times from 0 that are ``interval`` apart.

    Row i takes ``n_steps[i]`` steps in each interval, so its result does not depend on
    the other rows. One that needs too many is NaN. Complex input is allowed.
    """
    path = np.full((2, 10, len(u)), np.nan, dtype=np.result_type(u, v, a, b))
    n_steps = np.ceil(n_steps.real)
    rows = np.flatnonzero((n_steps <= _MAX_STEPS) & np.isfinite(u + v))
    rows = rows[np.argsort(-n_steps[rows])]
    n_steps = n_steps[rows]
    n_active = [np.sum(n_steps > k) for k in range(int(n_steps.max(initial=0)))]
    # With each row's step as its unit of time, the equation keeps its form.
    step = interval / n_steps
    state = np.array([u[rows], v[rows]], dtype=path.dtype) + np.log(step)
    a, b = a[rows] * step, b[rows] * step
    with np.errstate(over="ignore", invalid="ignore"):
        for time in range(10):
            for n in n_active if time else ():
                _advance(state[0, :n], state[1, :n], a[:n], b[:n])
            path[:, time, rows] = state - np.log(step)
    return path[0].T, path[1].T


def _advance(u: Array, v: Array, a: Array, b: Array) -> None:
    """Take a step of length 1, in place."""
    u += _A[0] * (a - np.exp(v))
    for v_step, u_step in _STAGES:
        v += v_step * (np.exp(u) - b)
        u += u_step * (a - np.exp(v))
