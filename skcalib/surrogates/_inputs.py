"""Check the input of the surrogates' tests, and call users' functions on it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.limits import tick
from skcalib._core.typing import Array
from skcalib._core.validation import (
    as_floats,
    check_finite,
    check_names,
)
from skcalib.interop import (
    check_same_rows,
    is_labelled,
    is_series,
    read_data_sets,
    read_parameters,
    read_points,
)

_MAX_CALL_ROWS = 10_000


class Pairs(NamedTuple):
    """Data (n, ...) and each row's parameters (n, n_params), with their names."""

    data: Array
    theta: Array
    names: list[str]


def check_table(values: Any, name: str, min_rows: int) -> Array:
    """Return finite data of shape (n, ...)."""
    if values is None:
        raise ValueError(f"{name} is needed, with one data set in each row; got None.")
    data = as_floats(read_data_sets(values, name).values, name)
    if data.ndim == 0 or len(data) < min_rows or not data.size:
        raise ValueError(
            f"{name} must hold at least {min_rows} data sets along its first axis; got "
            f"shape {data.shape}."
        )
    check_finite(data, name)
    return data


def check_points(values: Any, name: str) -> Array:
    """Return one parameter vector or several as (n_points, n_params)."""
    if values is None:
        raise ValueError(f"{name} is needed to call the surrogate; got None.")
    if is_labelled(values):
        points = read_points(values, name)[0]
    else:
        points = as_floats([values] if np.isscalar(values) else values, name)
    if points.ndim > 2 or not points.size:
        raise ValueError(
            f"{name} must be (n_params,) or (n_points, n_params); got shape "
            f"{points.shape}."
        )
    points = np.atleast_2d(points).astype(float)
    check_finite(points, name, row="row")
    return points


def check_pairs(data: Any, theta: Any, min_rows: int, name: str = "data") -> Pairs:
    """Give each row of data its parameters, from one vector or one for each row."""
    rows, points = check_table(data, name, min_rows), check_points(theta, "theta")
    is_named = is_labelled(theta) and not is_series(theta)
    if len(points) > 1:
        check_same_rows(data, theta, (name, "theta"))
    if not is_named and np.ndim(theta) == 1 and points.shape[1] == len(rows):
        raise ValueError(
            f"theta is 1-D and as long as {name}. Pass theta[:, None] if it holds one "
            "parameter for each row, or theta[None] if it is one vector."
        )
    if len(points) not in (1, len(rows)):
        raise ValueError(
            f"theta must be one vector (n_params,), or one for each of the {len(rows)} "
            f"rows of {name}; got shape {points.shape}."
        )
    names = check_names(
        None, read_points(theta, "theta")[1] if is_named else None, points.shape[1]
    )
    return Pairs(rows, np.broadcast_to(points, (len(rows), points.shape[1])), names)


def check_same_shape(first: Array, second: Array, names: str) -> None:
    """Raise unless two tables hold data sets of one shape, axes of length 1 aside."""
    if np.squeeze(first[0]).shape != np.squeeze(second[0]).shape:
        raise ValueError(
            f"{names} must hold data sets of one shape; got {first.shape[1:]} and "
            f"{second.shape[1:]}."
        )


def in_order(table: Any, like: Any, name: str) -> Any:
    """Put the labels of some data in the order of others', if both have labels."""
    if not (is_labelled(table) and is_labelled(like)):
        return table
    return read_data_sets(table, name).like(read_data_sets(like).structure, name)


def evaluate(
    function: Callable[..., Any],
    name: str,
    *arrays: Array,
    names: list[str] | None = None,
) -> Array:
    """Call a function on copies of batches of rows; return (n,), or (n, len(names))."""
    if not callable(function):
        raise TypeError(
            f"{name} must be a function of (data, theta), which have one row for each "
            f"value to return; got {type(function).__name__}."
        )
    row_size = max(arrays[0][0].size, 2**22 // _MAX_CALL_ROWS)
    parts = []
    for rows in row_blocks(len(arrays[0]), row_size, max_size=2**22):
        tick()
        output = function(*(array[rows].astype(float) for array in arrays))
        if names is not None and is_labelled(output):
            output = read_parameters(output, name, names)[0]
        values = as_floats([output] if np.isscalar(output) else output, name)
        m = rows.stop - rows.start
        shape = (m,) if names is None else (m, len(names))
        if np.squeeze(values).shape != tuple(size for size in shape if size != 1):
            raise ValueError(
                f"For {m} rows of data and of theta, {name} must return shape {shape}; "
                f"got {values.shape}. Sum a log density over a data set's features."
            )
        parts.append(values.reshape(shape).astype(float))
    return np.concatenate(parts)


def check_logs(values: Array, name: str, *, finite: bool = False) -> Array:
    """Refuse NaN and +inf among logarithms, and with ``finite`` -inf too."""
    bad = ~np.isfinite(values) if finite else ~(values < np.inf)
    if bad.any():
        advice = (
            "This test needs a surrogate that is smooth and positive at these data."
            if finite
            else "Where a density is zero, its logarithm is -inf."
        )
        raise ValueError(
            f"{name} is {values[bad][0]} in row {np.argwhere(bad)[0, 0]} (counting "
            f"from 0). {advice}"
        )
    return values


def check_values(
    values: Any, name: str, ndim: int, *unused: Any, min_rows: int = 20
) -> Array:
    """Return values that stand in for a function, and so for its ``unused`` inputs."""
    if any(argument is not None for argument in unused):
        raise TypeError(
            f"{name} must be a function if data or parameters are passed with it; got "
            f"{type(values).__name__}. Pass computed values on their own."
        )
    array = as_floats(values, name).astype(float)
    if array.ndim == 2 and ndim == 1 and array.shape[1] == 1:
        array = array[:, 0]
    array = array[:, None] if (array.ndim, ndim) == (1, 2) else array
    if array.ndim != ndim or len(array) < min_rows or not array.size:
        raise ValueError(
            f"{name} must be a function, or a {ndim}-D array with at least {min_rows} "
            f"rows, one for each data set; got shape {array.shape}."
        )
    return array
