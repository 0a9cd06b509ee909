"""A regressor's input as numbers, for checks and corrections that look at it too."""

from typing import Any, NamedTuple, Self

import joblib
import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from skcalib._core.typing import Array
from skcalib.interop._coding import Coding, learn_coding
from skcalib.interop._containers.data.many import DataSets
from skcalib.interop._containers.data.values import as_values
from skcalib.interop._containers.tables import is_frame
from skcalib.interop._regressors.steps import (
    count_rows,
    flatten_steps,
    pass_through,
    take_rows,
)

_MAX_COLUMNS = 500
_PROBED_ROWS = 100


def as_data(X: Any) -> Any:
    """Return an estimator's input as ``data``; of a sparse one, the fullest columns."""
    if not issparse(X):
        return X
    X = X.tocsc()
    fullest = np.argsort(-np.diff(X.indptr), kind="stable")[:_MAX_COLUMNS]
    return X[:, np.sort(fullest)].toarray()


def column_names(frame: Any) -> list[Any]:
    """Return the labels of a DataFrame's columns."""
    return list(nw.from_native(frame).columns)


def select_columns(frame: Any, names: list[Any]) -> Any:
    """Return the columns of a DataFrame that have these labels, in their order."""
    own = {name: j for j, name in enumerate(column_names(frame))}
    if list(own) == names:
        return frame
    return _safe_indexing(frame, [own[name] for name in names], axis=1)


class Features(NamedTuple):
    """Turns the columns of X that a regressor is given into finite numbers."""

    positions: list[int]
    names: list[Any] | None = None
    coding: Coding | None = None

    @classmethod
    def learn(cls, regressors: list[Any], X: Any) -> Self:
        """Choose the columns; there are none unless X is a table of up to 500."""
        X = X if hasattr(X, "shape") else np.asarray(X, dtype=object)
        if len(X.shape) != 2 or X.shape[1] > _MAX_COLUMNS:
            return cls([])
        used = np.any([_used_columns(regressor, X) for regressor in regressors], axis=0)
        positions = np.flatnonzero(used).tolist()
        names = [column_names(X)[j] for j in positions] if is_frame(X) else None
        if not positions:
            return cls([])
        table = cls(positions, names)._table(X)
        return cls(positions, names, learn_coding(table, list(map(str, positions))))

    def of(self, X: Any) -> Array:
        """Return the features (n_rows, n_features)."""
        if self.coding is None:
            return np.empty((count_rows(X), 0))
        return self.coding.apply(self._table(X))

    def _table(self, X: Any) -> DataSets:
        if is_frame(X):
            frame = nw.from_native(X)
            names = self.names or [frame.columns[j] for j in self.positions]
            columns = [frame.get_column(name).to_numpy() for name in names]
        elif issparse(X):
            columns = X.tocsc()[:, self.positions].toarray().T
        else:
            X = np.asarray(X, dtype=None if hasattr(X, "dtype") else object)
            columns = X[:, self.positions].T
        table = np.column_stack([_as_column(column) for column in columns])
        return DataSets(table)


def _as_column(column: Array) -> Array:
    if column.dtype == object and not np.isscalar(column[0]) and np.ndim(column[0]):
        column = np.array([str(cell) for cell in column])  # Such as lists of words.
    values = as_values(column, "X")
    # Boosted trees take infinity; here it counts as a gap.
    return np.where((values == np.inf) | (values == -np.inf), np.nan, values)


def _used_columns(regressor: Any, X: Any) -> Array:
    """Flag the columns whose values matter to what a pipeline's last step gets.

    A column that the user has dropped may be the target itself, or one that must not
    affect a prediction.
    """
    *earlier, last = flatten_steps(regressor)
    parts = last.get_params().values() if hasattr(last, "get_params") else ()
    is_nested = any(isinstance(part, Pipeline) for part in parts)
    if not earlier and not is_nested:
        return np.ones(X.shape[1], dtype=bool)

    def response(rows: Any) -> str:
        output = pass_through(earlier, rows, rows)
        output = last.predict(output) if is_nested else output
        output = np.asarray(output.toarray() if issparse(output) else output)
        return joblib.hash(
            repr(output.tolist()) if output.dtype == object else output.tobytes()
        )

    n_rows, rng = count_rows(X), np.random.default_rng(0)
    first, second = (
        take_rows(X, rng.integers(n_rows, size=_PROBED_ROWS)) for _ in "ab"
    )
    before = response(first)
    changed = (response(_with_column(first, second, j)) for j in range(X.shape[1]))
    return np.array([after != before for after in changed])


def _with_column(X: Any, other: Any, j: int) -> Any:
    """Return X with one column of another table."""
    if hasattr(X, "iloc"):
        X = X.copy()
        X.isetitem(j, other.iloc[:, j].array)
    elif is_frame(X):
        frame = nw.from_native(other)
        X = (
            nw.from_native(X)
            .with_columns(frame.get_column(frame.columns[j]))
            .to_native()
        )
    else:
        X = X.tolil() if issparse(X) else np.array(X)
        X[:, [j]] = other[:, [j]]
    return X
