"""Users' test quantities: functions of the parameters and the data, or their values."""

from collections.abc import Callable, Mapping
from copy import copy
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.validation import check_log_values
from skcalib.diagnostics._prepare.members import Members, side_by_side
from skcalib.diagnostics._prepare.named import (
    named_data,
    named_theta,
    parameter_columns,
)
from skcalib.interop import to_floats

LOG_DENSITY = "log density"


class Quantity(NamedTuple):
    """The names of some columns, and ``evaluate(block, values)``, which gives them."""

    names: list[str]
    evaluate: Callable[[Members, Array], Array]  # (n_sims, n_columns, n_members)


Quantities: TypeAlias = list[Quantity]


def check_quantities(quantities: Any, members: Members) -> Quantities:
    """Read functions and computed values: a dict, a list or a single one."""
    if quantities is None:
        return []
    computed: dict[Any, Any] = {}
    if _is_pair(quantities):
        computed, quantities = {None: quantities}, {}
    elif isinstance(quantities, Mapping):
        computed = {key: pair for key, pair in quantities.items() if _is_pair(pair)}
        quantities = {k: v for k, v in quantities.items() if k not in computed}
    form = "f(theta, data) or a pair (values at X, values at y)"
    functions = name_functions(quantities, "quantities", "quantity", form)
    found = [_from_function(name, f, members) for name, f in functions.items()]
    found += [_from_values(name, a, b, members) for name, (a, b) in computed.items()]
    names = [name for quantity in found for name in quantity.names]
    if taken := sorted(set(names) & set(members.names)):
        raise ValueError(f"{taken} name both a parameter and a quantity; rename one.")
    return found


def _is_pair(value: Any) -> bool:
    return (
        isinstance(value, tuple)
        and len(value) == 2
        and not any(callable(part) or np.isscalar(part) for part in value)
    )


def name_functions(
    functions: Any, argument: str, noun: str, form: str
) -> dict[str, Callable[..., Any]]:
    """Return a dict, a list or a single function as functions by name."""
    if callable(functions):
        functions = [functions]
    if isinstance(functions, list | tuple):
        given = [getattr(function, "__name__", "") for function in functions]
        labels = [
            name if name.isidentifier() and given.count(name) == 1 else f"{noun}[{k}]"
            for k, name in enumerate(given)
        ]
        functions = dict(zip(labels, functions, strict=True))
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise TypeError(
            f"{argument} must be a function {form}, or a list or dict of them; got "
            f"{functions!r:.200}."
        )
    return {str(name): function for name, function in functions.items()}


def column_names(members: Members, quantities: Quantities) -> list[str]:
    """Name what is ranked: the parameters, the quantities, then any log density."""
    density = [] if members.log_prob is None else [LOG_DENSITY]
    return [*members.names, *(n for q in quantities for n in q.names), *density]


def column_spans(
    block: Members, values: Array, quantities: Quantities, picks: Array
) -> tuple[Array, Array]:
    """Rank the candidates in each of `column_names`; ``values`` are the members'."""
    columns = [values]
    if quantities:
        columns.append(_evaluate(quantities, values, block))
    if block.log_prob is not None:
        columns.append(block.log_prob[:, None])
    low, high = zip(*(block.spans(part, picks) for part in columns), strict=True)
    return np.dstack(low), np.dstack(high)


def _evaluate(quantities: Quantities, values: Array, block: Members) -> Array:
    """Return (n_sims, n_columns, n_members) from the members' ``values``."""
    results = np.hstack([q.evaluate(block, values) for q in quantities], dtype=float)
    # A matrix product can round equal members differently; they are still a tie.
    mantissa, exponent = np.frexp(results)
    return np.ldexp(np.round(mantissa * 2.0**42), exponent - 42)


def _from_function(
    name: str, function: Callable[..., Any], members: Members
) -> Quantity:
    columns = parameter_columns(members.names, members.paired.layout)

    def call(values: Array, row: int) -> Array:
        # One call for truth and draws, on copies that the function may change.
        points = members.constraints.wrap(values.T.astype(np.float64))
        theta, data = named_theta(points, columns), None
        if (sets := members.data_sets) is not None:
            data = copy(sets.values[row])
            if getattr(data, "dtype", np.dtype(object)).kind in "biu":
                data = data.astype(np.float64)
            data = named_data(data, sets.structure_of(row))
        try:
            result = function(theta, data)
        except Exception as error:
            hint = " No data= was passed, so data is None." * (data is None)
            error.add_note(f"Quantity {name!r} failed in simulation {row}.{hint}")
            raise
        result = to_floats(result, f"Quantity {name!r}")
        if result.shape[:1] != theta.shape[:1] or not result.size:
            raise ValueError(
                f"Quantity {name!r} must map theta of shape (m, n_params) to shape "
                f"(m,) or (m, ...); with m={len(theta)} it returned {result.shape}."
            )
        if np.isnan(result).any():
            raise ValueError(f"Quantity {name!r} is NaN in simulation {row}.")
        return result

    shape = call(members.subset(slice(1)).values()[0], 0).shape[1:]

    def evaluate(block: Members, values: Array) -> Array:
        results = np.empty((len(values), prod(shape), values.shape[2]))
        for i, row in enumerate(block.index):
            result = call(values[i], row)
            if result.shape[1:] != shape:
                raise ValueError(
                    f"Quantity {name!r} must have one shape; it has {shape} in "
                    f"simulation 0 and {result.shape[1:]} in simulation {row}. Sum "
                    "what differs in length."
                )
            results[i] = result.reshape(len(result), -1).T
        return results

    return Quantity(_element_names(name, shape), evaluate)


def _from_values(name: Any, at_draws: Any, at_truth: Any, members: Members) -> Quantity:
    label = "quantities" if name is None else f"quantity {name!r}"
    truth, layout = members.paired.at_truth(at_truth, label)
    draws = members.paired.at_draws(at_draws, label, layout)
    if draws.shape[:2] != members.given.shape[:2]:
        raise ValueError(
            f"The values of {label} at X must have one row for each of its "
            f"{members.given.shape[1]} draws; got shape {draws.shape}."
        )
    for values in (draws, truth):
        check_log_values(values, f"The {label}", values.shape)
    names = layout.names or _element_names(
        str(name or "quantity"), layout.variables[""].shape or ()
    )
    if name is not None and layout.names is not None:
        names = [str(name)] if len(names) == 1 else [f"{name}({n})" for n in names]

    def evaluate(block: Members, _: Array) -> Array:
        values = side_by_side(truth[block.index], draws[block.index].mT)
        if block.source is None:
            return values
        return np.take_along_axis(values, block.source[:, None], axis=2)

    return Quantity(names, evaluate)


def _element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    if prod(shape) == 1:
        return [name]
    return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(shape)]
