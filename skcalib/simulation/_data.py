"""Simulated data sets as arrays, which keep their dtype and may differ in shape."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from skcalib._core.typing import Array
from skcalib.interop import to_floats


def stack_data(rows: Sequence[Array]) -> Array:
    """Stack data sets, into a 1-D array of objects if their shapes differ."""
    if len({row.shape for row in rows}) == 1:
        return np.array(rows)
    return np.fromiter(rows, object, len(rows))


def read_data(data: Any) -> Array:
    """Return (n_sims, ...), keeping integers; a dict's values are laid end to end."""
    if isinstance(data, Mapping):
        parts = [np.atleast_1d(read_data(part)) for part in data.values()]
        return np.hstack([part.reshape(len(part), -1) for part in parts])
    if isinstance(data, list | tuple) or getattr(data, "dtype", None) == np.dtype("O"):
        rows = list(data)
        if rows and all(isinstance(row, Mapping) for row in rows):
            rows = [{**dict.fromkeys(rows[0]), **row} for row in rows]
        return stack_data([read_data_set(row) for row in rows])
    return _as_numbers(data)


def read_data_set(data: Any) -> Array:
    """Return one data set as a new array; its parts, if any, are laid end to end."""
    if type(data) is not np.ndarray and (parts := parts_of(data)):
        return np.concatenate([read_data_set(part).ravel() for part in parts])
    return np.array(np.nan if data is None else _as_numbers(data))


def parts_of(data: Any) -> list[Any]:
    """Return the values of a dict or of a sequence of unequal shapes; else nothing."""
    if isinstance(data, Mapping):
        return list(data.values())
    if isinstance(data, tuple | list) and not all(map(np.isscalar, data)):
        return list(data) if len({np.shape(part) for part in data}) > 1 else []
    return []


def _as_numbers(values: Any) -> Array:
    """Return an array of numbers; masked entries become NaN."""
    if not hasattr(values, "detach") and not isinstance(values, np.ma.MaskedArray):
        array = np.asarray(values)
        if array.dtype.kind in "biufc":
            return array
    try:
        return to_floats(values, "data")
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Data must be numbers, or an array, dict or tuple of them ({error}). "
            "Build any other object from those inside the sampler."
        ) from None


def bad_rows(rows: Any) -> list[int]:
    """Return the rows, of an array or a ragged list, that hold NaN or infinity."""
    if isinstance(rows, np.ndarray) and rows.dtype != object:
        finite = np.isfinite(rows).reshape(len(rows), prod(rows.shape[1:])).all(axis=1)
        return np.flatnonzero(~finite).tolist()
    return [i for i, row in enumerate(rows) if not np.isfinite(row).all()]
