"""Find the parameters in a table or a DataArray, for new values to replace them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.validation import as_floats
from skcalib.interop._containers.datasets import is_data_array
from skcalib.interop._containers.fits import is_one_fit
from skcalib.interop._containers.paired import read_unpaired
from skcalib.interop._containers.posterior import Posterior
from skcalib.interop._containers.tables import (
    as_table,
    draw_rows,
    is_table,
    with_columns,
)
from skcalib.interop._containers.variables import Layout
from skcalib.interop._containers.weights import carried_weights


class Places(NamedTuple):
    """Values in the order of a layout, and a function that replaces them."""

    values: Array
    replace: Callable[[Array], Any]
    order: Array  # The parameters as they follow each other in the container.
    columns: list[str] | None = None  # What a table calls each parameter.


def find_places(
    container: Any, layout: Layout, names: list[str], name: str
) -> Places | None:
    """Return the places in a DataArray or in one fit's table; None for others.

    ``names`` are those of the layout, or the defaults if it has none.
    """
    if is_data_array(container):
        # Reading an array of positions tells where each value came from.
        numbers = np.arange(container.size, dtype=float).reshape(container.shape)
        positions = read_unpaired(container.copy(data=numbers), layout, name).astype(
            int
        )
        values = as_floats(container.values, name)

        def replace(new: Array) -> Any:
            flat = values.flatten()
            flat[positions] = new.reshape(positions.shape)
            return container.copy(data=flat.reshape(values.shape))

        first = positions.reshape(-1, positions.shape[-1])[0]
        return Places(values.ravel()[positions], replace, np.argsort(first))
    if not is_table(container) or not is_one_fit(container):
        return None
    table = as_table(container)
    draw_rows(table, layout.wanted)  # It refuses several rows for each draw.
    if carried := carried_weights([table], layout.wanted):
        raise ValueError(
            f"{name} is weighted by {carried[0]!r}. Resample it with as_draws first."
        )
    held = [n for n in table.variables(layout.wanted) if n in table.columns]
    held = [n for n in held if not n.endswith("__") or n in (layout.names or ())]
    if layout.names is None and sorted(held) == sorted(names):
        layout = Layout.from_names(names)
    numbers = np.arange(len(held))[None]
    order = Posterior(numbers, Layout.from_names(held)).matched(layout, name)[0]
    columns = [held[j] for j in order]
    return Places(
        np.column_stack(
            [as_floats(table.columns[n], f"{name}[{n!r}]") for n in columns]
        ),
        lambda new: with_columns(container, dict(zip(columns, new.T, strict=True))),
        np.argsort(order),
        columns,
    )
