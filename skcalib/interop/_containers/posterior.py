"""Read the draws of one posterior."""

from typing import Any, NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.validation import as_floats, check_sample
from skcalib.interop._containers.datasets import is_data_array
from skcalib.interop._containers.kinds import as_dicts
from skcalib.interop._containers.libraries import (
    is_labelled,
    read_variables,
    simplified,
)
from skcalib.interop._containers.tables import Table, is_series
from skcalib.interop._containers.truth import own_layout
from skcalib.interop._containers.variables import UNNAMED, Layout, group_columns
from skcalib.interop._containers.weights import (
    carried_weights,
    equally_weighted,
    from_logs,
)

ONE_FIT = ("draw", "param")


class Posterior(NamedTuple):
    """Draws (n_draws, n_params), and the names that they came with."""

    values: Array
    layout: Layout
    # Whether the parameters stood side by side, so that their order can be meant.
    has_columns: bool = True

    def matched(self, layout: Layout, name: str, *, exact: bool = False) -> Array:
        """Return the draws in another layout; ``exact`` refuses further parameters.

        If either has no names, they go by position.
        """
        own = self.layout
        if own.names is None or layout.names is None:
            return self.by_position(name)
        if own.names == layout.names and own.variables == layout.variables:
            return self.values
        columns = np.arange(len(own.names))
        columns = columns if own.order is None else np.argsort(own.order)
        ends = np.cumsum([len(e.indices()) for e in own.variables.values()])
        parts = zip(own.variables.items(), np.split(columns, ends[:-1]), strict=True)
        found = {key: (part, elements) for (key, elements), part in parts}
        message = (
            f"The columns of {name} must be {layout.names}, in any order; got "
            f"{own.names}."
        )
        if not {*layout.variables} <= {*found}:
            raise ValueError(message)
        try:
            columns = layout.gather(found)
        except ValueError as error:
            raise ValueError(f"{message} {error}") from None
        if exact and len(columns) < len(own.names):
            raise ValueError(message)
        return self.values[:, columns]

    def by_position(self, name: str) -> Array:
        """Return the draws, unless their variables have no order to go by."""
        if not self.has_columns:
            raise ValueError(
                f"{name} holds the variables {list(self.layout.variables)}, but the "
                "parameters have no names to match them with. Name those too, or order "
                "these with as_draws(draws, parameter_names=)."
            )
        return self.values


def read_posterior(
    sample: Any,
    name: str,
    *,
    like: Layout | None = None,
    names: list[str] | None = None,
    min_draws: int = 1,
) -> Posterior:
    """Read finite draws: those of a layout, the named variables, or else all."""
    if isinstance(sample, Posterior):
        check_sample(sample.values, name, min_draws=min_draws)
        return sample
    given, sample = sample, sample if like and not like.names else as_dicts(sample)
    has_columns = sample is not given or is_data_array(sample)
    sample = simplified(sample, ONE_FIT)
    if not is_labelled(sample) or is_series(sample):
        return Posterior(check_sample(sample, name, min_draws=min_draws), Layout({}))
    wanted = like.wanted if like else names and list(group_columns(names))
    try:
        found = read_variables(sample, ONE_FIT, wanted)
        layout = like if like and wanted else own_layout(sample, found, names)
        reader = like if like and like.coordinates and len(found) == 1 else layout
        values = weighted(sample, reader.gather(found), wanted)
    except ValueError as error:
        raise ValueError(f"Cannot read {name} as one posterior. {error}") from None
    if UNNAMED in found and not wanted:
        layout = Layout({})
    has_columns = has_columns or len(found) == 1 or isinstance(sample, Table)
    values = check_sample(values, name, min_draws=min_draws)
    return Posterior(values, layout, has_columns or bool(wanted))


def weighted(fit: Any, values: Array, wanted: list[str] | None) -> Array:
    """Return the draws of a simplified fit, resampled if it carries weights."""
    if (carried := carried_weights([fit], wanted)) is None:
        return values
    name, are_logs = carried
    weights = as_floats(read_variables(fit, ONE_FIT, [name])[name][0], name)
    return equally_weighted(values, from_logs(weights) if are_logs else weights, name)
