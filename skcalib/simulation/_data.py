"""A simulator's output: whether it is a failure, and how to keep it as it came."""

from math import prod
from typing import Any

import numpy as np

from skcalib._core.typing import Array
from skcalib.interop import is_ragged, numbers_in


def all_finite(values: Array) -> bool:
    """Do as ``np.isfinite(values).all()``, in half its time for a small array."""
    return b"\0" not in np.isfinite(values).tobytes()


def bad_rows(rows: Any) -> list[int]:
    """Return the rows, of an array or a ragged list, that hold NaN or infinity."""
    if isinstance(rows, np.ndarray) and rows.dtype != object:
        finite = np.isfinite(rows).reshape(len(rows), prod(rows.shape[1:])).all(axis=1)
        return np.flatnonzero(~finite).tolist()
    return [i for i, row in enumerate(rows) if not np.isfinite(row).all()]


def failed_data(data: Array) -> list[int]:
    """Return the data sets that hold infinity, or nothing but NaN."""
    if data.dtype != object and all_finite(data):
        return []
    rows: Any = (
        [numbers_in(row) for row in data] if is_ragged(data) else numbers_in(data)
    )
    return [
        i for i in bad_rows(rows) if np.isinf(rows[i]).any() or np.isnan(rows[i]).all()
    ]


def data_bytes(data: Any) -> bytes:
    """Return bytes that identify one data set in any process."""
    data = np.asarray(data)
    return repr(data.tolist()).encode() if data.dtype == object else data.tobytes()


def freeze(data: Any) -> Any:
    """Return a copy that a checkpoint can hold and `thaw` gives back exactly, or None.

    Only the plain types qualify: a subclass or a table may carry more than its values.
    """
    kind = type(data)
    if kind is np.ndarray or isinstance(data, np.generic):
        tag = "array" if kind is np.ndarray else "scalar"
        return [tag, np.array(data)] if data.dtype.kind in "biufcU" else None
    if kind in (bool, int, float, str):
        return ["value", data]
    if kind is dict and all(type(key) is str for key in data):
        parts = [freeze(part) for part in data.values()]
        return ["dict", parts, list(data)] if all(parts) else None
    if kind in (list, tuple):
        parts = [freeze(part) for part in data]
        return [kind.__name__, parts] if all(parts) else None
    return None


def thaw(frozen: Any) -> Any:
    """Return a new copy of what `freeze` was given."""
    tag, held, *keys = frozen
    if tag in ("array", "scalar"):
        return np.array(held) if tag == "array" else held[()]
    if tag == "value":
        return held
    parts = [thaw(part) for part in held]
    if tag == "dict":
        return dict(zip(keys[0], parts, strict=True))
    return parts if tag == "list" else tuple(parts)
