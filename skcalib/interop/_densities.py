"""Get densities from a fitted estimator, through any calibrators at its end."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from skcalib._core.base import Calibrator, PosteriorEstimator, WrappedPosterior
from skcalib._core.typing import Array
from skcalib._core.validation import as_floats
from skcalib.interop._containers.data.many import read_data_sets
from skcalib.interop._containers.libraries import is_labelled
from skcalib.interop._containers.tables import is_frame, is_series
from skcalib.interop._containers.variables import group_columns
from skcalib.interop._estimators import _fitted_names, _steps, _takes_draws
from skcalib.interop._regressors.distributions import law_log_prob
from skcalib.interop._regressors.reading import predictive_of
from skcalib.interop._regressors.steps import pass_through

# Maps points (k, n_params) to the (k,) log densities of one posterior.
Density = Callable[[Array], Array]


def log_prob_from(estimator: Any, X: Any, theta: Array, data: Any = None) -> Array:
    """Return the log density (n_sims, m) at theta (n_sims, m, n_params) given X.

    ``data`` are as for `draws_from`.
    """
    steps = _steps(estimator)
    last: Any = steps[-1]
    if isinstance(last, WrappedPosterior):
        return last._log_prob_rows(X, theta)
    if isinstance(last, Calibrator):  # Whose own log_prob would take theta first.
        data = X if data is None and not _takes_draws(steps, X) else data
        densities = _corrected(steps, X, data, theta.shape[2])
        return np.array([f(t) for f, t in zip(densities, theta, strict=True)])
    if hasattr(last, "log_prob"):
        inputs = pass_through(steps[:-1], X, X)
        if getattr(last, "_takes_many_theta", False):
            return last.log_prob(inputs, theta)
        columns = [last.log_prob(inputs, points) for points in theta.swapaxes(0, 1)]
        return np.column_stack([as_floats(c, "log_prob") for c in columns])
    if hasattr(last, "predict") or hasattr(last, "pred_dist"):
        law = predictive_of(last, pass_through(steps[:-1], X, X))
        return law_log_prob(law, theta, type(last).__name__)
    if any(hasattr(step, "log_prob") for step in steps):
        raise TypeError(
            f"{type(last).__name__} has moved the draws, so the log_prob of an earlier "
            "step is no longer their density. Use a score of draws, such as "
            "EnergyScorer."
        )
    raise TypeError(
        f"{type(last).__name__} gives no density. It needs log_prob(data, theta) or "
        "predict(X, return_std=True)."
    )


def _corrected(steps: list[Any], X: Any, data: Any, n_params: int) -> list[Density]:
    """Return each row's density after the calibrator that ends the steps.

    It is that of the very map which ``transform`` applies to the row's draws.
    """
    *earlier, last = steps
    fits = last._read(pass_through(earlier, X, data)).draws
    if (n_fitted := len(last.parameter_names_)) != n_params:
        raise ValueError(
            f"y has {n_params} parameter(s), but the calibrator was fitted on "
            f"{n_fitted}."
        )
    given: Any = [None] * len(fits)
    if earlier and isinstance(earlier[-1], Calibrator):
        given = _corrected(earlier, X, data, n_params)
    elif earlier and hasattr(earlier[-1], "log_prob"):
        inputs = pass_through(earlier[:-1], X, data)
        if isinstance(earlier[-1], PosteriorEstimator):
            inputs = earlier[-1]._read_data(inputs)
        given = [partial(_of_row, earlier[-1], inputs, i) for i in range(len(fits))]
    sets = None if data is None else read_data_sets(data, "data", len(fits))

    def density(row: int, theta: Array) -> Array:
        own = None if sets is None else sets.take([row])
        return last._log_density(theta, fits[row], own, given[row])

    return [partial(density, row) for row in range(len(fits))]


def _of_row(step: Any, inputs: Any, row: int, theta: Array) -> Array:
    """Return the density of a step's draws for one of its inputs."""
    if getattr(step, "_takes_many_theta", False):
        return step.log_prob(inputs[row : row + 1], theta[None])[0]
    repeated = _safe_indexing(inputs, [row] * len(theta))
    values = as_floats(step.log_prob(repeated, theta), "log_prob")
    if hasattr(step, "_log_mass"):
        return values - step._log_mass(inputs[row : row + 1])
    return values


class FittedSampler:
    """A posterior estimator, alone or after a pipeline's preprocessing, as a sampler.

    ``names`` are the parameters that its draws will be taken for.
    """

    def __init__(self, estimator: Any, names: list[str]) -> None:
        # Copies, so that a later fit leaves this as it is.
        *self._earlier, last = steps = [copy(step) for step in _steps(estimator)]
        if not isinstance(last, PosteriorEstimator):
            hint = "Pass a regressor as PosteriorSampler(regressor), fitted."
            if isinstance(last, Calibrator):
                hint = (
                    "Wrap only the steps before it: pipeline[-1].wrap(pipeline[:-1])."
                )
            raise TypeError(
                f"{type(last).__name__} is not a posterior estimator that draws for "
                f"any data. {hint}"
            )
        check_is_fitted(last)
        self._last: Any = last
        own = _fitted_names(steps) or names
        if {*group_columns(own)} & {*group_columns(names)} and own != names:
            raise ValueError(
                f"The sampler draws {own}, but the calibrator was fitted on {names}. "
                "Fit both on the same parameters, in the same order."
            )

    @property
    def has_density(self) -> bool:
        """Whether `log_prob` exists."""
        return hasattr(self._last, "log_prob")

    def run(self, observed: Any, n_draws: int, rng: np.random.Generator) -> Array:
        """Return new draws for one data set."""
        return self._last._renewed(n_draws, rng).transform(self._row(observed))[0]

    def log_prob(self, theta: Array, observed: Any, rng: np.random.Generator) -> Array:
        """Return the log density (m,) at theta (m, n_params)."""
        last = self._last._renewed(1, rng)
        return _of_row(last, last._read_data(self._row(observed)), 0, theta)

    def _row(self, observed: Any) -> Any:
        """Return one data set as a batch, preprocessed."""
        if is_series(observed) and hasattr(observed, "to_frame") and self._earlier:
            rows = observed.to_frame().T
        elif is_frame(observed) and len(observed) == 1:
            rows = observed
        else:
            rows = [observed] if is_labelled(observed) else np.asarray(observed)[None]
        return pass_through(self._earlier, rows, rows)
