"""Rules for choosing among the candidates of a search."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from skcalib._core.notes import warn
from skcalib._core.settings import check_number
from skcalib._core.typing import Array

__all__ = ["smallest_budget"]


def smallest_budget(
    parameter: str, *, metric: str | None = None, n_stderr: float = 1.0
) -> Callable[[Mapping[str, Any]], int]:
    """Make a ``refit=`` rule that picks the cheapest candidate as good as the best.

    A candidate is good enough if it trails the best by at most one standard error of
    their paired differences over the folds. Pairing removes what a hard fold does to
    all candidates. Among equally cheap ones the highest score wins, and a candidate
    that failed on any fold is never picked.

    The halving searches ignore a callable ``refit``, so use ``GridSearchCV`` or
    ``RandomizedSearchCV``. With such a rule they have no ``best_score_``.

    Parameters
    ----------
    parameter : str
        The searched parameter that is the cost, such as
        ``"rejectionabc__n_simulations"``. A value of None (no limit) costs most.
    metric : str, default=None
        The key of the scorer to go by, if ``scoring`` has several.
    n_stderr : float, default=1.0
        How many standard errors a candidate may trail by.

    Returns
    -------
    rule : callable
        Takes ``cv_results_`` and returns the index of the chosen candidate.

    Examples
    --------
    >>> results = {
    ...     "params": [{"n": 100}, {"n": 1000}, {"n": 10000}],
    ...     "split0_test_score": [-0.9, -0.50, -0.52],
    ...     "split1_test_score": [-0.8, -0.45, -0.42],
    ... }
    >>> smallest_budget("n")(results)
    1
    """
    if not isinstance(parameter, str):
        raise TypeError(
            "smallest_budget takes the name of the searched parameter, as in "
            f'refit=smallest_budget("n_simulations"); got {type(parameter).__name__}.'
        )
    n_stderr = check_number(n_stderr, "n_stderr", 0, ends="[)")
    return partial(_choose, parameter=parameter, metric=metric, n_stderr=n_stderr)


def _choose(
    results: Mapping[str, Any], *, parameter: str, metric: str | None, n_stderr: float
) -> int:
    cost = _costs(results["params"], parameter)
    scores = _fold_scores(results, metric)
    usable = np.flatnonzero(np.isfinite(scores).all(axis=1))
    if not len(usable):
        raise ValueError(
            "No candidate has a finite score on every fold. Search with "
            'error_score="raise" to see why.'
        )
    cost, scores = cost[usable], scores[usable]
    gaps = scores[np.argmax(scores.mean(axis=1))] - scores
    n_folds = gaps.shape[1]
    if n_folds > 1:
        margin = n_stderr * gaps.std(axis=1, ddof=1) / np.sqrt(n_folds)
    else:
        margin = 0.0
        warn(
            "One split gives no standard error, so smallest_budget picks the best "
            "score. Use cv=5 or more.",
            stacklevel=2,
        )
    gap = gaps.mean(axis=1)
    good = (gap <= margin) | (gap == gap.min())
    return int(usable[np.lexsort((gap, cost, ~good))[0]])


def _costs(candidates: list[dict[str, Any]], parameter: str) -> Array:
    costs = []
    for candidate in candidates:
        if parameter not in candidate:
            raise ValueError(
                f"smallest_budget needs {parameter!r} in every candidate of the "
                f"search; one has only {sorted(candidate)}."
            )
        cost = np.inf if candidate[parameter] is None else candidate[parameter]
        if not isinstance(cost, Real):
            raise ValueError(f"{parameter} must be a number or None; got {cost!r}.")
        costs.append(float(cost))
    return np.array(costs)


def _fold_scores(results: Mapping[str, Any], metric: str | None) -> Array:
    """Return the test scores, (n_candidates, n_folds)."""
    by_metric: dict[str, list[Any]] = {}
    for key in results:
        if match := re.fullmatch(r"split\d+_test_(.+)", key):
            by_metric.setdefault(match[1], []).append(results[key])
    if metric is None and len(by_metric) == 1:
        (metric,) = by_metric
    if metric not in by_metric:
        raise ValueError(
            f"Pass smallest_budget one of the search's scorers, {list(by_metric)}, as "
            f"metric=; got {metric!r}."
        )
    return np.array(by_metric[metric], dtype=float).T
