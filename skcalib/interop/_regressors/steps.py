"""See through pipelines, searches and frozen estimators."""

from typing import Any

from scipy.sparse import issparse
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from skcalib._core.signatures import signature


def flatten_steps(estimator: Any) -> list[Any]:
    """Return the estimators that the input passes through, in order."""
    if estimator is None or isinstance(estimator, str):  # "passthrough"
        return []
    if isinstance(estimator, FrozenEstimator):
        return flatten_steps(estimator.estimator)
    if isinstance(estimator, Pipeline):
        return [step for _, part in estimator.steps for step in flatten_steps(part)]
    if hasattr(estimator, "best_estimator_"):
        return flatten_steps(estimator.best_estimator_)
    return [estimator]


def pass_through(steps: list[Any], X: Any, data: Any) -> Any:
    """Transform X by each step, giving ``data`` to those that take them."""
    for step in steps:
        wanted = "data" in list(signature(step.transform).parameters)[1:]
        X = step.transform(X, data=data) if wanted else step.transform(X)
    return X


def count_rows(X: Any) -> int:
    """Return the length of an array, a table, a sparse matrix or a list."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_rows(values: Any, rows: Any) -> Any:
    """Return some rows of any of those."""
    return _safe_indexing(values.tocsr() if issparse(values) else values, rows)
