"""Read the bounds and constraints of a PyMC model from its transforms."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from skcalib._core.typing import Array
from skcalib.interop import CIRCLE, side_by_side, stated_blocks
from skcalib.models._backend import Columns

# Transforms that act on each element alone, and keep or reverse its order.
_ELEMENTWISE = {
    "CholeskyCovPacked",
    "Interval",
    "IntervalTransform",
    "LogExpM1",
    "LogOddsTransform",
    "LogTransform",
}
# The constraint of each transform, and the number of axes that it spans.
_CONSTRAINTS = {
    "SimplexTransform": ("simplex", 1),
    "CircularTransform": (CIRCLE, 0),
    "CholeskyCorrTransform": ("corr_cholesky", 2),
    "CholeskyCovTransform": ("covariance", 2),
}


def support_of(
    model: Any, columns: Columns
) -> tuple[Array, Mapping[tuple[int, ...], Any]]:
    """Return the bounds (n_params, 2), and the constraints by their columns."""
    bounds, stated = np.tile([-np.inf, np.inf], (columns.size, 1)), []
    for name, grid in columns.items():
        rv = model[name]
        transform = model.rvs_to_transforms[rv]
        kind = type(transform).__name__
        if kind == "SimplexTransform":
            bounds[grid] = 0, 1
        elif _ELEMENTWISE & {base.__name__ for base in type(transform).__mro__}:
            bounds[grid] = _image(rv, transform, grid.shape)
        statement, n_axes = _CONSTRAINTS.get(kind, (None, 0))
        stated.append(stated_blocks(statement, grid.shape, n_axes) if statement else {})
    return bounds, side_by_side(stated, [grid.size for grid in columns.values()])


def _image(rv: Any, transform: Any, shape: tuple[int, ...]) -> Array:
    """Return where the ends of the real line go, (*shape, 2)."""
    ends = [
        transform.backward(pt.as_tensor(np.full(shape, end)), *rv.owner.inputs)
        for end in (-np.inf, np.inf)
    ]
    draw = pm.pytensorf.compile([], ends, random_seed=0, mode="FAST_COMPILE")
    with np.errstate(all="ignore"):
        boxes = np.sort([np.stack(draw(), axis=-1) for _ in range(8)])
    # A bound that another parameter sets is no bound of the prior.
    return np.where(np.all(boxes == boxes[0], axis=0), boxes[0], [-np.inf, np.inf])
