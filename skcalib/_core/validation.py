"""The one validator of draws, true parameters and the arrays that go with them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import check_array

from skcalib._core.blocks import row_blocks
from skcalib._core.draws.precision import match_precision
from skcalib._core.notes import warn
from skcalib._core.parallel import in_turn
from skcalib._core.typing import Array

_LARGEST = 1e150  # Sums of a great many squares still fit in a float64.
_CONVERT = "skcalib.as_draws converts the containers of other libraries."


def as_floats(values: Any, name: str) -> Array:
    """Return a float array, without copying one that is float32 or float64 already.

    Masked and missing entries become NaN, at any depth, so that none is silently used.
    """
    if type(values) is np.ndarray and values.dtype.char in "df":
        return values
    if hasattr(type(values), "keys") and not hasattr(type(values), "shape"):
        raise TypeError(
            f"{name} must be an array; got {type(values).__name__}. {_CONVERT}"
        )
    if hasattr(type(values), "detach"):  # A PyTorch tensor may carry a gradient.
        values = values.detach().cpu()
        # NumPy lacks some of the short formats, such as bfloat16.
        is_short = values.is_floating_point() and values.element_size() < 4
        values = (values.float() if is_short else values).numpy()
    if isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1:
        values = list(values) if any(map(np.ndim, values)) else values
    if isinstance(values, list | tuple) and not all(map(np.isscalar, values)):
        return _stack_rows(values, name)
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(float), np.nan)
        if values is None or np.isscalar(values) or getattr(values, "ndim", 1) == 0:
            return np.asarray(values).astype(np.float64, casting=_casting(values))
        plain = np.asarray(values)
        if plain.dtype.kind in "biuf":  # The usual case needs no turn.
            is_kept = plain.dtype in (np.float64, np.float32)
            return plain if is_kept else plain.astype(np.float64)
        with in_turn():
            return check_array(
                values,
                dtype=[np.float64, np.float32],
                ensure_all_finite=False,
                ensure_2d=False,
                allow_nd=True,
                ensure_min_samples=0,
                ensure_min_features=0,
                input_name=name,
            )
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        cause = str(error).partition("\n")[0]
        raise kind(f"{name} must hold numbers: {cause}") from None


def _casting(scalar: Any) -> Any:
    return "same_kind" if np.iscomplexobj(scalar) else "unsafe"


def _stack_rows(rows: Sequence[Any], name: str) -> Array:
    if len({text_labels(row) for row in rows} - {None}) > 1:
        raise ValueError(
            f"The items of {name} must come in the order of the first one's labels, "
            "since they are stacked by position. Reorder them."
        )
    arrays = [as_floats(row, name) for row in rows]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise ValueError(
            f"The rows of {name} must all have one shape; got {sorted(shapes)[:3]}. "
            "For fits of unequal length, skcalib.as_draws thins to a common one."
        )
    return np.array(arrays)


def text_labels(row: Any) -> tuple[Any, ...] | None:
    """Return the names in a table, a Series or a DataArray; None if it has none."""
    kind = type(row)
    if hasattr(kind, "coords"):
        axes = [row.dims, *row.indexes.values()]
    elif hasattr(kind, "columns") or hasattr(kind, "keys"):
        axes = [row.columns if hasattr(kind, "columns") else row.keys()]
    else:
        return None
    return tuple(x for axis in axes for x in axis if isinstance(x, str)) or None


def check_finite(
    values: Array, name: str, *, row: str = "simulation", found: str = "NaN or infinity"
) -> None:
    """Raise an error that names the first rows holding NaN or infinity."""
    bad: list[int] = []
    for rows in row_blocks(len(values), values[:1].size):
        finite = np.isfinite(values[rows])
        if not finite.all():
            complete = finite.reshape(len(finite), -1).all(axis=1)
            bad.extend(rows.start + np.flatnonzero(~complete))
    if not bad:
        return
    others = f" and {len(bad) - 1} more" if len(bad) > 1 else ""
    advice = (
        "Redo the failed simulations, or drop them from every array together; "
        "dropping them by their parameters biases a test."
        if row == "simulation"
        else "Find out why the method that made them failed."
    )
    raise ValueError(
        f"{name} contains {found} in {row} {bad[0]}{others} (counting from 0). {advice}"
    )


def check_magnitude(values: Array, name: str = "X or y") -> None:
    """Refuse values (n, ..., n_columns) whose squares would overflow or vanish."""
    axes = tuple(range(values.ndim - 1))
    sizes = np.maximum(values.max(axis=axes), -values.min(axis=axes)).astype(float)
    extreme = (sizes > _LARGEST) | ((sizes > 0) & (sizes < 1 / _LARGEST))
    if extreme.any():
        column = int(np.argmax(extreme))
        raise ValueError(
            f"{name} holds values of size {sizes[column]:.3g} in column {column} "
            f"(counting from 0), too {'large' if sizes[column] > 1 else 'small'} for "
            "distances and variances. Rescale that column, or use its logarithm."
        )


def check_draws(
    X: Any, y: Any, *, min_sims: int = 1, min_draws: int = 1
) -> tuple[Array, Array]:
    """Return draws (n_sims, n_draws, n_params) and truths (n_sims, n_params).

    A 2-D ``X`` is (n_sims, n_draws) of a single parameter. Float arrays come back as
    views, so never write to the results. Ties that rounding broke are restored.
    """
    if y is None:
        raise ValueError(
            "This method requires y to be passed, but the target y is None. y holds "
            "the parameters that generated each simulation, (n_sims, n_params)."
        )
    draws, theta = as_floats(X, "X"), as_floats(y, "y")
    _check_shapes(draws.shape, theta.shape)
    _check_sizes(draws.shape, min_sims, min_draws)
    draws = draws if draws.ndim == 3 else draws[..., None]
    theta = theta if theta.ndim == 2 else theta[:, None]
    check_finite(draws, "X")
    check_finite(theta, "y")
    _warn_if_transposed(draws, theta)
    return match_precision(draws, theta)


def _check_shapes(x: tuple[int, ...], y: tuple[int, ...]) -> None:
    rule = "X must be (n_sims, n_draws, n_params) and y (n_sims, n_params)"
    got = f"got shapes {x} and {y}."
    if len(x) not in (2, 3) or len(y) not in (1, 2):
        hint = (
            " If X has an axis of chains, pass it through skcalib.as_draws with axes=."
            if len(x) > 3
            else " Reshape your data, with one row for each simulation."
        )
        raise ValueError(f"{rule}; {got}{hint}")
    n_params = y[1] if len(y) == 2 else 1
    if x[0] != y[0]:
        hint = " Every array needs one row for each simulation, in the same order."
        if x[1] == y[0]:
            hint = " If draws come first, pass X.swapaxes(0, 1)."
        elif len(y) == 2 and y[1] == x[0]:
            hint = " If parameters come first in y, pass y.T."
        raise ValueError(f"{rule}, with the same n_sims; {got}{hint}")
    if len(x) == 2 and n_params != 1:
        raise ValueError(
            f"{rule}; {got} A 2-D X is (n_sims, n_draws) of a single parameter. If it "
            "holds one draw for each simulation, pass X[:, None]."
        )
    if len(x) == 3 and x[2] != n_params:
        hint = " If draws come last, pass X.swapaxes(1, 2)." if x[1] == n_params else ""
        raise ValueError(f"{rule}, with the same n_params; {got}{hint}")


def _check_sizes(shape: tuple[int, ...], min_sims: int, min_draws: int) -> None:
    # The brackets give scikit-learn's words for the same axes.
    if shape[0] < min_sims:
        raise ValueError(
            f"At least {min_sims} simulations (rows of X) are needed; got {shape[0]} "
            f"(n_samples={shape[0]}). Run more simulations."
        )
    if shape[1] < min_draws:
        raise ValueError(
            f"Each simulation needs more draws: X has {shape[1]} feature(s) "
            f"(shape={shape}) while a minimum of {min_draws} is required."
        )
    if 0 in shape:
        raise ValueError(f"X has no parameters; got shape {shape}.")


def is_transposed(draws: Array, theta: Array) -> bool:
    """Tell from their values whether draws come first, where shapes cannot tell.

    The rows are taken as square batches, of as many simulations as there are draws.
    """
    n_sims, n_draws, n_params = draws.shape
    if n_sims % n_draws or n_sims < 40:
        return False

    def agreement(some: Array) -> Array:
        centres = np.sort(some, axis=1)[:, some.shape[1] // 2].reshape(theta.shape)
        same_side = (centres > np.median(centres, axis=0)) == (
            theta > np.median(theta, axis=0)
        )
        return (2 * same_side.mean(axis=0) - 1) * np.sqrt(n_sims)

    batches = draws.reshape(-1, n_draws, n_draws, n_params)
    as_given, swapped = agreement(draws[:, :15]), agreement(batches[:, :15])
    return bool(np.max(swapped - np.maximum(as_given, 0)) > 5)


def _warn_if_transposed(draws: Array, theta: Array) -> None:
    if len(draws) == draws.shape[1] and is_transposed(draws, theta):
        warn(
            f"X has shape {draws.shape}, and y follows its second axis rather than its "
            "first. If draws come first, pass X.swapaxes(0, 1).",
            stacklevel=4,
        )


def check_sample(sample: Any, name: str, *, min_draws: int = 1) -> Array:
    """Return one posterior's draws as (n_draws, n_params); 1-D is one parameter."""
    values = as_floats(sample, name)
    if values.ndim not in (1, 2) or 0 in values.shape[1:]:
        hint = " Pick one posterior by its index, or join the chains of one."
        raise ValueError(
            f"{name} must be one sample of shape (n_draws, n_params); got shape "
            f"{values.shape}.{hint * (values.ndim == 3)}"
        )
    if len(values) < min_draws:
        raise ValueError(
            f"{name} needs at least {min_draws} draws; got {len(values)} "
            f"(n_samples={len(values)})."
        )
    check_finite(values, name, row="draw")
    return values if values.ndim == 2 else values[:, None]


def given_names(y: Any, parameter_names: Any = None) -> list[str] | None:
    """Return the names that the user gave, as an argument or as labels of ``y``."""
    if isinstance(parameter_names, str):
        parameter_names = [parameter_names]
    if parameter_names is None:
        parameter_names = getattr(y, "columns", None)
    if parameter_names is None and isinstance(getattr(y, "name", None), str):
        parameter_names = [y.name] if np.ndim(y) == 1 else None
    return None if parameter_names is None else [str(name) for name in parameter_names]


def check_names(y: Any, parameter_names: Any, n_params: int) -> list[str]:
    """Return one distinct name for each parameter; the default is ``theta[j]``."""
    names = given_names(y, parameter_names)
    if names is None:
        return [f"theta[{j}]" for j in range(n_params)]
    if len(names) != n_params:
        raise ValueError(
            f"parameter_names must hold one name for each of the {n_params} "
            f"parameters; got {len(names)}."
        )
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"Parameter names must be distinct; {repeated} repeat.")
    return names


def check_rows(values: Any, name: str, n_sims: int) -> Array:
    """Return a float array that has one row for each simulation."""
    array = as_floats(values, name)
    if array.shape[:1] != (n_sims,):
        raise ValueError(
            f"{name} must have one row for each of the {n_sims} simulations; got shape "
            f"{array.shape}."
        )
    return array


def check_sample_weight(sample_weight: Any, n_sims: int) -> Array | None:
    """Return non-negative float64 weights of shape (n_sims,), or None."""
    if sample_weight is None:
        return None
    weight = check_rows(sample_weight, "sample_weight", n_sims).astype(np.float64)
    if weight.ndim != 1:
        raise ValueError(
            f"sample_weight must have shape ({n_sims},); got {weight.shape}."
        )
    check_finite(weight, "sample_weight")
    if np.any(weight < 0):
        raise ValueError(
            f"sample_weight is negative in simulation {np.argmax(weight < 0)}. If "
            "these are log weights, pass np.exp(w - w.max())."
        )
    if not weight.any():
        raise ValueError("sample_weight must hold at least one non-zero weight.")
    return weight


def check_log_values(values: Any, name: str, shape: tuple[int, ...]) -> Array:
    """Return logarithms of a given shape; infinities are allowed, NaN is not."""
    array = as_floats(values, name)
    if array.shape != shape:
        hint = f" If draws come first, pass {name}.T." * (array.shape[::-1] == shape)
        raise ValueError(f"{name} must have shape {shape}; got {array.shape}.{hint}")
    missing = np.isnan(array.reshape(len(array), -1)).any(axis=1)
    if missing.any():
        raise ValueError(
            f"{name} contains NaN in simulation {np.argmax(missing)} (counting from "
            "0). Where a density is zero, its logarithm is -inf."
        )
    return array
