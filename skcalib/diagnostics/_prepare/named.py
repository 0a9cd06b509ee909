"""Arrays that can also be indexed by name, for users' quantities."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skcalib._core.typing import Array
from skcalib.interop import Layout, Structure, group_columns


class NamedArray(np.ndarray):
    """An array in which ``values["name"]`` finds a variable; results are plain."""

    find: Callable[[Array, str], Any] | None = None

    def __getitem__(self, key: Any) -> Any:
        plain = self.view(np.ndarray)
        return (
            self.find(plain, key) if self.find and isinstance(key, str) else plain[key]
        )

    def __array_wrap__(
        self, array: Any, context: Any = None, return_scalar: bool = False
    ) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)


def parameter_columns(names: list[str], layout: Layout) -> dict[str, Array]:
    """Return the columns of each parameter, and of each variable in its own shape."""
    columns = {name: np.array(j) for j, name in enumerate(names)}
    for name, (positions, elements) in group_columns(names).items():
        index = np.array([[*map(int, place)] for place in elements.numbers()], int)
        shape = layout.variables[name].shape if name in layout.variables else None
        found = np.array(positions)
        if index.size and np.prod(index.max(axis=0) + 1) == len(found):
            found = found[np.lexsort(index.T[::-1])].reshape(index.max(axis=0) + 1)
        elif shape is not None and np.prod(shape) == len(found):
            found = found.reshape(shape)
        columns.setdefault(name, found)
    return columns


def named_theta(theta: Array, columns: dict[str, Array]) -> Array:
    """Return theta (m, n_params), in which a name gives (m, ...)."""
    named = theta.view(NamedArray)
    named.find = lambda values, key: values[:, _look_up(columns, key, "theta")]
    return named


def named_data(data: Any, structure: Structure | None) -> Any:
    """Return one data set, in which a name gives a dict's value or a table's column."""
    if structure is None or not structure.has_names:
        return data

    def find(values: Array, key: str) -> Any:
        parts = structure.split(values)
        if "" in parts:
            labels = structure.parts[0].labels[-1] or ()
            parts = dict(zip(labels, np.moveaxis(parts[""], -1, 0), strict=False))
        part = np.asarray(_look_up(parts, key, "data"))
        if part.dtype == object and not any(isinstance(v, str) for v in part.flat):
            part = part.astype(float)
        return part[()]

    named = data.view(NamedArray)
    named.find = find
    return named


def _look_up(table: dict[str, Array], key: str, holder: str) -> Array:
    if key not in table:
        raise KeyError(f"{holder} has no {key!r}; its names are {list(table)[:20]}.")
    return table[key]
