"""Users' test quantities: functions of the parameters and the data."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.validation import as_floats
from skcalib.diagnostics._prepare.members import Members

Quantities: TypeAlias = dict[str, Callable[[Array, Any], Any]]
LOG_DENSITY = "log density"


def check_quantities(quantities: Any, names: list[str]) -> Quantities:
    """Return users' quantities by name: from a dict, a list or a single function."""
    if quantities is None:
        return {}
    named = name_functions(quantities, "quantities", "quantity", "f(theta, data)")
    if taken := sorted(set(named) & set(names)):
        raise ValueError(f"{taken} name both a parameter and a quantity; rename one.")
    return named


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
            f"{functions!r}."
        )
    return {str(name): function for name, function in functions.items()}


def column_names(members: Members, quantities: Quantities) -> list[str]:
    """Name what is ranked: the parameters, the quantities, then any log density."""
    density = [] if members.log_prob is None else [LOG_DENSITY]
    return [*members.names, *quantities, *density]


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
    """Return (n_sims, n_quantities, n_members) from the members' ``values``."""
    n_sims, _, n_members = values.shape
    results = np.empty((n_sims, len(quantities), n_members))
    for k, (name, function) in enumerate(quantities.items()):
        for i, row in enumerate(block.index):
            # One call for truth and draws, on copies that the function may change.
            data = None if block.data is None else block.data[i].copy()
            try:
                result = function(values[i].T.astype(np.float64), data)
            except Exception as error:
                hint = " No data= was passed, so data is None." * (data is None)
                error.add_note(f"Quantity {name!r} failed in simulation {row}.{hint}")
                raise
            if np.shape(result) != (n_members,):
                raise ValueError(
                    f"Quantity {name!r} must map theta of shape (m, n_params) to shape "
                    f"(m,); with m={n_members} it returned {np.shape(result)}."
                )
            plain = type(result) is np.ndarray and result.dtype.kind in "fiub"
            results[i, k] = result if plain else as_floats(result, repr(name))
            if np.isnan(results[i, k]).any():
                raise ValueError(f"Quantity {name!r} is NaN in simulation {row}.")
    # A matrix product can round equal members differently; they are still a tie.
    mantissa, exponent = np.frexp(results)
    return np.ldexp(np.round(mantissa * 2.0**42), exponent - 42)
