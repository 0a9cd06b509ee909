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
_U_STAGES = np.array([2 * _A[0], *_A[1:], 1 - 2 * sum(_A), *_A[:0:-1]])
_V_STAGES = np.array([*_B, *_B[::-1]])


def solve(
    u: Array, v: Array, a: Array, b: Array, *, interval: float, n_steps: int
) -> tuple[Array, Array]:
    """Return u and v, each (n, 10), at ten times from 0 that are ``interval`` apart.

    Each interval takes ``n_steps`` steps. Complex input is allowed.
    """
    step = interval / n_steps
    u_steps = step * np.tile(_U_STAGES, n_steps)
    u_steps[0] /= 2  # Inside an interval, a step's last stage joins the next's first.
    stages = list(zip(u_steps, step * np.tile(_V_STAGES, n_steps), strict=True))
    path = np.empty((2, 10, len(u)), dtype=np.result_type(u, v, a, b))
    path[:, 0] = u, v
    with np.errstate(over="ignore", invalid="ignore"):
        for time in range(1, 10):
            for u_step, v_step in stages:
                u = u + u_step * (a - np.exp(v))
                v = v + v_step * (np.exp(u) - b)
            u = u + u_steps[0] * (a - np.exp(v))
            path[:, time] = u, v
    return path[0].T, path[1].T
