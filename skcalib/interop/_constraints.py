"""Match the ``constraints`` that a user or a prior states to the parameters."""

from collections.abc import Mapping, Sequence
from math import isqrt
from numbers import Integral, Real
from typing import Any

import numpy as np

from skcalib._core.constraints.kind import Kind
from skcalib._core.constraints.matrices import (
    Correlation,
    CorrelationCholesky,
    Covariance,
)
from skcalib._core.constraints.periodic import Periodic
from skcalib._core.constraints.scale import Block, Constraints
from skcalib._core.constraints.vectors import Custom, Ordered, Simplex
from skcalib._core.typing import Array
from skcalib.interop._containers.variables import group_columns
from skcalib.interop._priors import Prior, as_prior

_MATRICES = {k.name: k for k in (Correlation, CorrelationCholesky, Covariance)}
_NAMED = ("simplex", "ordered", "positive_ordered", *_MATRICES)


def read_constraints(
    given: Any, names: Sequence[str], bounds: Array, theta: Array, name: str = "y"
) -> Constraints:
    """Return the constraints, which the values ``theta`` (n, n_params) must obey."""
    blocks = [
        Block(columns, _kind(statement, columns, bounds, theta))
        for key, statement in stated_constraints(given, names).items()
        if statement is not None
        for columns in _split(find_columns(key, names), statement, key)
    ]
    constraints = Constraints(tuple(blocks))
    if (counts := np.bincount(constraints.columns, minlength=1)).max() > 1:
        raise ValueError(
            f"{names[int(counts.argmax())]} is in more than one constraint. State "
            "them together, as one pair of functions."
        )
    for block in blocks:
        if not block.kind.keeps(bounds[block.columns]):
            raise ValueError(
                f"{block.label(names)} cannot have both the constraint "
                f"{block.kind.statement!r} and bounds that cut into it; got "
                f"{bounds[block.columns].tolist()}. Leave one out, or state both as a "
                "pair of functions."
            )
    constraints.check(theta, name, names)
    return constraints


def usable_constraints(prior: Prior, bounds: Array, theta: Array) -> Constraints:
    """Return the prior's constraints that the bounds and ``theta`` agree with."""
    blocks = [
        Block(np.array(key), _kind(statement, np.array(key), bounds, theta))
        for key, statement in prior.constraints.items()
    ]
    return Constraints(
        tuple(
            b
            for b in blocks
            if b.kind.keeps(bounds[b.columns]) and b.holds(theta).all()
        )
    )


def stated_constraints(given: Any, names: Sequence[str]) -> dict[Any, Any]:
    """Return a dict of statements, from one for all parameters, a dict or a prior."""
    if given is None:
        return {}
    if _is_statement(given):
        variables = list(group_columns(names))
        return {variables[0] if len(variables) == 1 else tuple(names): given}
    if not isinstance(given, Mapping):
        return _from_prior(given, list(names), list(range(len(names))))
    stated = {}
    for key, value in given.items():
        if value is None or _is_statement(value):
            stated[key] = value
        else:
            stated |= _from_prior(value, list(names), find_columns(key, names).ravel())
    return stated


def _is_statement(value: Any) -> bool:
    if isinstance(value, tuple | list) and value:
        is_pair = len(value) == 2 and all(map(_is_function, value))
        return is_pair or isinstance(value[0], str)
    return isinstance(value, str)


def _is_function(value: Any) -> bool:
    return callable(value) and not _is_law(value)


def _is_law(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return bool(value) and all(map(_is_law, value))
    return hasattr(value, "rvs") or hasattr(value, "sample")


def _from_prior(law: Any, names: list[str], columns: Any) -> dict[Any, Any]:
    if not _is_law(law):
        raise _unknown(law)
    prior = as_prior(law)
    if (size := prior.count_parameters()) != len(columns):
        raise ValueError(
            f"A distribution in constraints has {size} parameter(s), and stands for "
            f"{[names[j] for j in columns]}. Name its variable, as in {{'w': prior}}."
        )
    if prior.names is not None and set(prior.names) <= set(names):
        columns = [names.index(name) for name in prior.names]
    return {
        tuple(names[columns[j]] for j in key): statement
        for key, statement in prior.constraints.items()
    }


def _unknown(statement: Any) -> ValueError:
    return ValueError(
        f"A constraint must be one of {_NAMED}, ('periodic', low, high) with finite "
        "low < high, a pair of functions (to_free, from_free) or a distribution, as in "
        f"constraints={{'w': 'simplex'}}; got {statement!r:.200}."
    )


def find_columns(key: Any, names: Sequence[str]) -> Array:
    """Return the columns of a name, a position or a tuple of them.

    Those of a variable have its shape, with the elements in the order of their labels.
    """
    if isinstance(key, tuple) and key:
        return np.concatenate([find_columns(part, names) for part in key], axis=None)
    if isinstance(key, Integral) and 0 <= int(key) < len(names):
        return np.array([key])
    if key in names:
        return np.array([list(names).index(key)])
    groups = group_columns(names)
    if key not in groups:
        raise ValueError(
            f"constraints names {key!r}, but the parameters are {list(groups)}."
        )
    columns, elements = groups[key]
    indices = elements.indices()
    if len({len(index) for index in indices}) == 1:
        axes = [_in_order(labels) for labels in zip(*indices, strict=True)]
        if len(axes) > 1 and set(axes[-1]) == set(axes[-2]):
            axes[-1] = axes[-2]
        grid = np.full([len(axis) for axis in axes], -1)
        for column, index in zip(columns, indices, strict=True):
            grid[tuple(map(dict.__getitem__, axes, index))] = column
        if grid.min() >= 0:
            return grid
    raise ValueError(
        f"constraints names {key!r}, of which some elements are missing: there are "
        f"only {[names[j] for j in columns]}."
    )


def _in_order(labels: Sequence[str]) -> dict[str, int]:
    """Give numbers their rank, and other labels the order in which they come."""
    distinct = list(dict.fromkeys(labels))
    if all(label.isdecimal() for label in distinct):
        distinct.sort(key=int)
    return {label: rank for rank, label in enumerate(distinct)}


def _split(grid: Array, statement: Any, key: Any) -> Array:
    """Return the columns of each vector, matrix or angle in a variable."""
    if not isinstance(statement, str):
        return grid.reshape((1, -1) if callable(statement[0]) else (-1, 1))
    if statement not in _NAMED:
        raise _unknown(statement)
    size = grid.shape[-1]
    if statement in _MATRICES:
        shape = grid.shape[-2:] if grid.ndim > 1 else (size / isqrt(size), isqrt(size))
        if shape[0] != shape[1] or size < 2:
            raise ValueError(
                f"The constraint {statement!r} needs every element of a square matrix "
                f"of at least 2 rows, but {key!r} has shape {grid.shape}."
            )
        size = int(shape[1]) ** 2
    elif size < 2:
        raise ValueError(
            f"The constraint {statement!r} needs at least 2 parameters on the last "
            f"axis, but {key!r} has shape {grid.shape}. Separate parameters are named "
            f"together, as in {{('a', 'b'): {statement!r}}}."
        )
    return grid.reshape(-1, size)


def _kind(statement: Any, columns: Array, bounds: Array, theta: Array) -> Kind:
    size, example = len(columns), theta[:, columns].astype(np.float64)
    if not isinstance(statement, str):
        name, *ends = statement
        if callable(name):
            return Custom(example, *statement)
        are_numbers = len(ends) == 2 and all(isinstance(end, Real) for end in ends)
        if name != "periodic" or not (are_numbers and 0 < ends[1] - ends[0] < np.inf):
            raise _unknown(statement)
        return Periodic(size, *map(float, ends))
    if statement in _MATRICES:
        return _MATRICES[statement](size)
    if statement == "simplex":
        # As on any bound, the outermost truth stands in: one far out would dominate.
        return Simplex(size, float(example.min(where=example > 0, initial=1 / size)))
    # The order carries the first value's lower bound on, and the last one's upper.
    low, high = bounds[columns[0], 0], bounds[columns[-1], 1]
    low = max(low, 0) if statement == "positive_ordered" else low
    return Ordered(size, float(low), float(high))
