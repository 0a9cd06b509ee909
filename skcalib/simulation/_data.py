"""Tell failed simulations from data that only have gaps."""

from math import prod
from typing import Any

import numpy as np

from skcalib._core.typing import Array
from skcalib.interop import is_ragged, numbers_in


def bad_rows(rows: Any) -> list[int]:
    """Return the rows, of an array or a ragged list, that hold NaN or infinity."""
    if isinstance(rows, np.ndarray) and rows.dtype != object:
        finite = np.isfinite(rows).reshape(len(rows), prod(rows.shape[1:])).all(axis=1)
        return np.flatnonzero(~finite).tolist()
    return [i for i, row in enumerate(rows) if not np.isfinite(row).all()]


def failed_data(data: Array) -> list[int]:
    """Return the data sets that hold infinity, or nothing but NaN."""
    if data.dtype != object and np.isfinite(data).all():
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
