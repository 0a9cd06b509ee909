"""Minimise an objective, with a fixed penalty or with shrinkage set by the data."""

from copy import copy

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from skcalib._core.limits import tick
from skcalib._core.notes import warn
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration._acceptance import N_FOLDS
from skcalib.calibration._score.objectives import NumericObjective, Objective, Search
from skcalib.calibration._score.shrinkage import squared_t, trust

_FIRST_STEP = 0.1  # L-BFGS starts with a step of length 1 in its own variables.
_MAX_ITER = 500


def fit_coefficients(objective: Objective, search: Search, penalty: float) -> Array:
    """Return the best coefficients under a ridge ``penalty``."""
    start, free = search.guess / (1 + penalty), np.arange(len(search.guess))
    return _minimise(objective, search.step, start, free, penalty, 1e-6)


def fit_folds(
    objective: NumericObjective, search: Search, penalty: float | None, fold: Array
) -> list[Array]:
    """Return the best coefficients and, if ``penalty`` is None, those less each fold.

    The automatic rule frees one stage at a time, if the rows' gradients at the fit so
    far show that it is needed. It ends by scaling each coefficient by its `trust`.
    """
    if penalty is not None:
        return [fit_coefficients(objective, search, penalty)]
    n_rows = effective_size(objective.weight)
    coef, share, ridge = np.zeros((3, len(search.guess)))
    # With fewer rows than parameters, free mixing could collapse the draws.
    ridge[search.stages.get("mixing", [])] = 0.02 * objective.unit / n_rows
    first, second = search.needs
    for stage, index in search.stages.items():
        was_fixed = share == 0
        if stage.startswith("local"):  # Each of these terms has passed its own test.
            share[index] = 1
        elif len(index):
            slopes = objective.slopes(coef, index) / objective.unit
            t2 = squared_t(slopes, objective.weight)
            share[index] = np.maximum(share[index], trust(t2, n_rows))
        np.maximum.at(share, second, share[first])
        freed, free = was_fixed & (share > 0), np.flatnonzero(share)
        if freed.any():
            coef[freed] = search.guess[freed]
            coef = _minimise(objective, search.step, coef, free, ridge, 1e-4)
    coefs = [coef]
    for k in range(N_FOLDS * bool(share.any())):
        part = copy(objective)
        part.weight = objective.weight * (fold != k)
        coefs.append(_minimise(part, search.step, coef, free, ridge, 3e-3))
    return [share * coef for coef in coefs]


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
        tick()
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
        warn(
            f"The fit had not settled after {_MAX_ITER} iterations. Use more "
            "simulations, a simpler family or a penalty.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return coefficients(result.x)
