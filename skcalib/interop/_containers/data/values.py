"""Hold the values of data sets in arrays that keep their dtype.

Text needs an array of objects, a gap is NaN, and a time is a number of seconds. Data
sets of unequal shapes are a 1-D array of arrays.
"""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.validation import as_floats
from skcalib.interop._containers.kinds import (
    is_from,
)


def is_ragged(data: Array) -> bool:
    """Tell whether an array holds data sets of unequal shapes."""
    return (
        data.dtype == object
        and data.ndim == 1
        and len(data) > 0
        and isinstance(data[0], np.ndarray)
    )


def stack_data(rows: Sequence[Array]) -> Array:
    """Stack data sets, into a 1-D array of objects if their shapes differ."""
    if len({np.shape(row) for row in rows}) != 1:
        return np.fromiter(map(np.asarray, rows), object, len(rows))
    stacked = np.array(rows)
    if stacked.dtype.kind in "OU":
        return np.stack([np.asarray(row, object) for row in rows])
    return stacked


def numbers_in(values: Array) -> Array:
    """Return the numbers of an array, with 0 in place of any text."""
    if values.dtype != object:
        return values
    flat = [0.0 if isinstance(value, str) else value for value in values.flat]
    return np.array(flat, dtype=float).reshape(values.shape)


def as_values(values: Any, name: str) -> Array:
    """Return an array of numbers, or of objects if there is text among them."""
    if (
        hasattr(type(values), "detach")
        or _is_masked(values)
        or is_from(values, "scipy")
    ):
        return as_floats(values, name)
    array = np.asarray(values)
    if array.dtype.kind in "biufc":
        return array
    if array.dtype.kind in "mM":
        return seconds(array)
    if array.dtype.kind == "V":
        return as_floats(values, name)
    array = np.asarray(
        values, dtype=object
    )  # NumPy would write a list's numbers as text.
    items = [_as_item(value, name) for value in array.flat]
    has_text = any(isinstance(item, str) for item in items)
    return np.array(items, dtype=object if has_text else float).reshape(array.shape)


def _is_masked(values: Any) -> bool:
    """Tell whether NumPy would drop a mask, or trip over a tensor, in a list."""
    if isinstance(values, list | tuple):
        return any(not np.isscalar(value) and _is_masked(value) for value in values)
    return isinstance(values, np.ma.MaskedArray) or hasattr(type(values), "detach")


def _as_item(value: Any, name: str) -> Any:
    if isinstance(value, str | bytes):
        return (
            value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        )
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return np.nan
    if type(value).__name__ in ("Interval", "Period"):  # Categories, as from pd.cut.
        return str(value)
    if isinstance(value, date | timedelta):
        kind: Any = np.timedelta64 if isinstance(value, timedelta) else np.datetime64
        return float(seconds(np.asarray(kind(value))))
    try:
        return float(value)
    except (TypeError, ValueError) as error:
        raise UnreadableData(
            f"{name} must be numbers or text, or an array, table, dict or tuple of "
            f"them ({error}). Build any other object from those inside the sampler."
        ) from None


class UnreadableData(TypeError, ValueError):
    """Data hold an object that is neither a number nor text."""


def seconds(times: Array) -> Array:
    """Return durations, or dates since 1970, in seconds."""
    times = times - np.datetime64(0, "s") if times.dtype.kind == "M" else times
    return times / np.timedelta64(1, "s")
