"""The user's own reductions of a field: functions, computed values and the density."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.fields.grid import Grid
from skcalib._core.fields.simulations import FieldSimulations
from skcalib._core.limits import Limit
from skcalib._core.typing import Array
from skcalib._core.validation import as_floats, check_log_values
from skcalib.diagnostics._field.data import FieldData
from skcalib.diagnostics._prepare.members import side_by_side
from skcalib.diagnostics._prepare.named import named_theta, parameter_columns
from skcalib.diagnostics._prepare.quantities import LOG_DENSITY, name_functions
from skcalib.interop import _fields, to_floats

PROJECTIONS = Limit(
    1000, "values of quantities beside a field", "Return summaries, not whole maps."
)


@dataclass(frozen=True, eq=False)
class Functions:
    """Functions ``f(theta, data)`` by name, which a worker can apply to members."""

    by_name: dict[str, Callable[..., Any]]
    grid: Grid
    columns: dict[str, Array] | None  # Of each name, in a vector that has names.
    shapes: dict[str, tuple[int, ...]]

    def __call__(self, row: int, members: Array, data: Any) -> list[Array]:
        """Return (n_members, ...) for each function, which sees NaN where masked."""
        results = []
        for name, function in self.by_name.items():
            theta = self.grid.join(members).astype(np.float64)
            try:
                result = function(
                    theta if self.columns is None else named_theta(theta, self.columns),
                    data,
                )
            except Exception as error:
                hint = " data is None, as no data= was passed." * (data is None)
                error.add_note(f"Quantity {name!r} failed in simulation {row}.{hint}")
                raise
            values = to_floats(result, f"Quantity {name!r}")
            wanted = (len(theta), *self.shapes.get(name, values.shape[1:]))
            if values.shape != wanted or not values.size:
                raise ValueError(
                    f"Quantity {name!r} must map theta (m, *shape) to (m,) or to "
                    f"(m, ...), alike in every simulation; it mapped {theta.shape} to "
                    f"{values.shape} in simulation {row}."
                )
            if np.isnan(values).any():
                raise ValueError(
                    f"Quantity {name!r} is NaN in simulation {row}. Masked pixels "
                    "reach it as NaN."
                )
            # A matrix product can round equal members differently.
            mantissa, exponent = np.frexp(values.astype(np.float64))
            results.append(np.ldexp(np.round(mantissa * 2.0**42), exponent - 42))
        return results


class Projections(NamedTuple):
    """The names of all columns; functions give the first, and ``values`` the rest."""

    names: list[str]
    functions: Functions
    values: Array  # (n_sims, 1 + n_draws, k)


def read_projections(
    fields: _fields.PairedFields,
    sims: FieldSimulations,
    data: FieldData | None,
    quantities: Any,
    log_prob: Any,
    log_prob_true: Any,
) -> Projections:
    """Check quantities and the log density, and try each function on one simulation."""
    if (log_prob is None) != (log_prob_true is None):
        raise ValueError(
            "Pass both log_prob (n_sims, n_draws) and log_prob_true (n_sims,)."
        )
    given = {"quantity": quantities} if _is_pair(quantities) else quantities
    pairs = {}
    if isinstance(given, Mapping):
        pairs = {str(key): pair for key, pair in given.items() if _is_pair(pair)}
        given = {key: f for key, f in given.items() if not _is_pair(f)}
    form = "f(theta, data) or a pair (values at X, values at y)"
    by_name = name_functions(
        {} if given is None else given, "quantities", "quantity", form
    )
    grid, columns = sims.grid, None
    if by_name and fields.paired is not None and grid.entries is not None:
        columns = parameter_columns(grid.entries, fields.paired.layout)
    functions = Functions(by_name, Grid(grid.shape, grid.channel_axis), columns, {})
    shapes = {}
    if by_name:
        extra = None if data is None else data.as_given
        results = next(
            sims.map(functions, "Trying quantities", extra, every=sims.n_sims)
        )
        shapes = {name: r.shape[1:] for name, r in zip(by_name, results, strict=True)}
    functions = replace(functions, shapes=dict(shapes))

    if log_prob is not None:
        pairs[LOG_DENSITY] = log_prob, log_prob_true
    values = [np.empty((sims.n_sims, 1 + sims.n_draws, 0))]
    for name, (at_draws, at_truth) in pairs.items():
        labels = [f"Quantity {name!r} at {side}" for side in "Xy"]
        labels = ["log_prob", "log_prob_true"] if name == LOG_DENSITY else labels
        truth = as_floats(fields.rows(at_truth, labels[1]), labels[1])
        shapes[name] = shape = () if name == LOG_DENSITY else truth.shape[1:]
        truth = check_log_values(truth, labels[1], (sims.n_sims, *shape))
        draws = check_log_values(
            fields.at_draws(at_draws, labels[0]),
            labels[0],
            (sims.n_sims, sims.draws.n_draws, *shape),
        )[:, sims.positions]
        truth = truth.reshape(sims.n_sims, -1)
        values.append(side_by_side(truth, draws.reshape(*draws.shape[:2], -1).mT).mT)
    PROJECTIONS.check(sum(map(prod, shapes.values())), "diagnose")
    names = [
        name if prod(shape) == 1 else f"{name}{list(index)}"
        for name, shape in shapes.items()
        for index in np.ndindex(shape)
    ]
    return Projections(names, functions, np.concatenate(values, axis=2))


def _is_pair(value: Any) -> bool:
    is_two = isinstance(value, tuple) and len(value) == 2
    return is_two and not any(callable(v) or np.isscalar(v) for v in value)
