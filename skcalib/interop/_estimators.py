"""Get posterior draws from a fitted estimator."""

from typing import Any

import numpy as np

from skcalib._core.base import Calibrator, PosteriorEstimator, WrappedPosterior
from skcalib._core.draws.sampler_stats import with_stats
from skcalib._core.typing import Array
from skcalib._core.validation import as_floats, given_names
from skcalib.interop._containers.labels import check_same_rows
from skcalib.interop._containers.libraries import is_labelled
from skcalib.interop._containers.paired import Paired, read_simulations
from skcalib.interop._containers.truth import read_parameters
from skcalib.interop._containers.variables import group_columns, layout_of
from skcalib.interop._regressors.features import as_data
from skcalib.interop._regressors.reading import (
    check_has_spread,
    predictive_of,
    predicts_std,
)
from skcalib.interop._regressors.steps import count_rows, flatten_steps, pass_through


def draws_from(
    estimator: Any, X: Any, *, n_draws: int, rng: np.random.Generator, data: Any = None
) -> tuple[Array, Any]:
    """Return an estimator's draws (n_sims, n_draws, n_params) for X, and the data.

    Draws come from ``transform``, else ``n_draws`` of them from what a regressor
    predicts. The data are ``data`` if given, else X unless X holds draws.
    """
    steps = _steps(estimator)
    if isinstance(estimator, WrappedPosterior):
        return estimator._sample_rows(X, n_draws, rng), X if data is None else data
    if data is None and not _takes_draws(steps, X):
        data = as_data(X)
    last, inputs = steps[-1], pass_through(steps[:-1], X, data)
    if _is_scorer(last) and np.ndim(inputs) == 3:
        return as_floats(inputs, "X"), data
    if hasattr(last, "transform"):
        draws = pass_through([last], inputs, data)
        if np.ndim(draws) == 3 or isinstance(last, Calibrator):
            return np.atleast_3d(as_floats(draws, "X")), data
    law = check_has_spread(predictive_of(last, inputs), last)
    return law.draw(n_draws, [rng] * count_rows(inputs)), data


def in_fitted_order(
    estimator: Any, X: Any, y: Any, **rows: Any
) -> tuple[Any, Any, dict[str, Any]]:
    """Pair a scorer's input, and order it as the estimator's draws will be.

    Those are a bare array, so labels can no longer be matched once it has made them.
    """
    steps = _steps(estimator)
    names = _fitted_names(steps)
    if y is None:
        return X, y, rows
    own = read_parameters(y, "y")[1] if names and is_labelled(y) else None
    # The estimator may have renamed the parameters.
    is_shared = {*group_columns(names or [])} <= {*group_columns(own or [])}
    return _pair(steps, X, y, names if is_shared else None, rows)


def _pair(
    steps: list[Any], X: Any, y: Any, names: list[str] | None, rows: dict[str, Any]
) -> tuple[Any, Any, dict[str, Any]]:
    if hasattr(steps[0], "_pair_methods"):  # X holds the draws of several methods.
        X, paired = steps[0]._pair_methods(X, y)
        return X, *_beside(paired, rows)
    if isinstance(steps[0], Calibrator) and is_labelled(X):
        like = layout_of(None if names is None else tuple(names))
        if (fitted := getattr(steps[0], "_layout", None)) is not None:
            is_same = fitted.names == like.names
            like = fitted if is_same else like.following(fitted.coordinates)
        paired = read_simulations(X, y, like=like)
        draws = (
            paired.draws[..., 0]
            if paired.is_flat
            else with_stats(paired.draws, paired.stats)
        )
        return draws, *_beside(paired, rows)
    for key, values in {"X": X, **rows}.items():
        check_same_rows(values, y, (key, "y"))
    if names is not None:
        y = dict(zip(names, read_parameters(y, "y", names)[0].T, strict=True))
    return X, y, rows


def _beside(paired: Paired, rows: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the truth, and other arguments in its order."""
    readers: dict[str, Any] = {
        "data": lambda values, _: paired.data(values),
        "log_prob": paired.at_draws,
        "log_ratio": paired.at_draws,
        "references": paired.parameters,
    }
    rows = {
        key: None if values is None else readers.get(key, paired.rows)(values, key)
        for key, values in rows.items()
    }
    return dict(zip(paired.names, paired.theta.T, strict=True)), rows


def _fitted_names(steps: list[Any]) -> list[str] | None:
    for step in steps:
        step = step.calibrator if isinstance(step, WrappedPosterior) else step
        if isinstance(step, Calibrator) and getattr(step, "_named", False):
            return step.parameter_names_
        if isinstance(step, PosteriorEstimator) or hasattr(step, "_theta_names"):
            names = given_names(None, getattr(step, "parameter_names", None))
            return names or getattr(step, "_theta_names", None)
    return None


def is_gaussian(estimator: Any) -> bool:
    """Tell whether an estimator ends in a step that predicts means and sds."""
    return predicts_std(_steps(estimator)[-1])


def _steps(estimator: Any) -> list[Any]:
    """Flatten pipelines, searches and frozen estimators, less a closing validator."""
    steps = flatten_steps(estimator)
    if not steps:
        raise TypeError("The pipeline has no step that gives posterior draws.")
    return steps[:-1] if len(steps) > 1 and _is_scorer(steps[-1]) else steps


def _is_scorer(step: Any) -> bool:
    return callable(step) and hasattr(step, "score") and not hasattr(step, "transform")


def _takes_draws(steps: list[Any], X: Any) -> bool:
    if isinstance(steps[0], Calibrator):
        return True
    from_data = any(
        isinstance(step, PosteriorEstimator) or hasattr(step, "predict")
        for step in steps
    )
    return not from_data and not is_labelled(X) and np.ndim(X) == 3
