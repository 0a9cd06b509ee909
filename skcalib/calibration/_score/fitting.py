"""Minimise an objective, with a fixed penalty or with shrinkage set by the data."""

import warnings
from functools import partial

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration._score.objectives import Objective, Search
from skcalib.calibration._score.shrinkage import squared_t, trust

_FIRST_STEP = 0.1  # L-BFGS starts with a step of length 1 in its own variables.
_MAX_ITER = 500


def fit_coefficients(
    objective: Objective, search: Search, penalty: float | None
) -> Array:
    """Return the best coefficients under a ridge ``penalty``; None is automatic.

    The automatic rule frees one stage at a time, if the rows' gradients at the fit so
    far show that it is needed. It ends by scaling each coefficient by its `trust`.
    """
    size = len(search.guess)
    minimise = partial(_minimise, objective, search.step)
    if penalty is not None:
        return minimise(search.guess / (1 + penalty), np.arange(size), penalty, 1e-6)

    n_rows = effective_size(objective.weight)
    coef, share, ridge = np.zeros((3, size))
    # With fewer rows than parameters, free mixing could collapse the draws.
    mixing = search.stages.get("mixing", np.empty(0, dtype=int))
    ridge[mixing] = 0.02 * objective.unit / n_rows
    stages = [item for item in search.stages.items() if len(item[1])]
    first, second = search.needs
    for stage, index in stages:
        was_fixed = share == 0
        if stage.startswith("local"):  # Each of these terms has passed its own test.
            share[index] = 1
        else:
            t2 = squared_t(objective.slopes(coef, stage), objective.weight)
            t2 = t2.reshape(-1, len(index))
            share[index] = np.maximum(share[index], trust(t2, n_rows))
        np.maximum.at(share, second, share[first])
        freed = was_fixed & (share > 0)
        coef[freed] = search.guess[freed]
        if freed.any() and stage != stages[-1][0]:
            # A rough fit is enough to test the next stage.
            coef = minimise(coef, np.flatnonzero(share), ridge, 1e-3)
    if share.any():
        coef = minimise(coef, np.flatnonzero(share), ridge, 1e-4)
    if np.any((share[mixing] > 0) & (share[mixing] < 0.98)):
        # The scales have made room for all of the mixing, so they are fitted again.
        coef[mixing] *= share[mixing]
        coef = minimise(coef, np.setdiff1d(np.flatnonzero(share), mixing), ridge, 1e-4)
        share[mixing] = 1
    return coef * share


def _minimise(
    objective: Objective,
    steps: Array,
    start: Array,
    free: Array,
    ridge: Array | float,
    tol: float,
) -> Array:
    step = _FIRST_STEP * steps[free]

    def coefficients(x: Array) -> Array:
        coef = start.copy()
        coef[free] += step * x
        return coef

    def penalised(x: Array) -> tuple[float, Array]:
        coef = coefficients(x)
        value, gradient = objective(coef, free)
        pull = ridge * coef
        value, gradient = value + float(pull @ coef), gradient + 2 * pull[free]
        return value / objective.unit, step * gradient / objective.unit

    result = minimize(
        penalised,
        np.zeros(len(free)),
        jac=True,
        method="L-BFGS-B",
        options={"gtol": tol, "ftol": 1e-10, "maxiter": _MAX_ITER},
    )
    if result.nit >= _MAX_ITER:
        warnings.warn(
            f"The fit had not settled after {_MAX_ITER} iterations. Use more "
            "simulations, a simpler family or a penalty.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return coefficients(result.x)
