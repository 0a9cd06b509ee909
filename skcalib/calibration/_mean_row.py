"""The point that stands for a posterior in the first row of Stan's ADVI output."""

import numpy as np

from skcalib._core.constraints.scale import Constraints
from skcalib._core.typing import Array


def constrained_mean(draws: Array, constraints: Constraints) -> Array:
    """Return a mean (n_params,) of draws (n_draws, n_params) that obeys constraints.

    It is taken on their free scale, as Stan's is on its own. An angle's is circular.
    """
    values = draws[None].astype(np.float64)
    centres = constraints.centres(values)
    mean = constraints.to_free(values, centres).mean(axis=1)
    angles = [j for j, _ in constraints.circles()]
    mean[:, angles] = centres[:, angles]
    return constraints.wrap(constraints.from_free(mean).astype(draws.dtype))[0]
