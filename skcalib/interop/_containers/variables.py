"""Named variables, and the matching of their elements between two containers."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from skcalib._core.text import printable
from skcalib._core.typing import Array
from skcalib._core.validation import as_floats, check_names
from skcalib.interop._containers.coordinates import (
    Coordinate,
    Coordinates,
    follow,
    take_coordinates,
)

UNNAMED = ""
# What R's posterior package and importance samplers call the logarithms of weights.
LOG_WEIGHTS = (".log_weight", "log_weight", "log_weights")
_BOOKKEEPING = (*LOG_WEIGHTS, "diverging")  # And any name that ends in "__".
_BRACKETS = re.compile(r"(.+?)\[(.+)\]")
_DOTS = re.compile(r"([A-Za-z_]\w*)\.(\d+(?:\.\d+)*)")  # As in Stan's CSV files.

Index = tuple[str, ...]


@dataclass(frozen=True)
class Elements:
    """Which elements of a variable a container holds, in the container's order.

    An array has a ``shape``, the columns of a table have ``labels``, and an xarray
    variable has a shape, ``dims`` and perhaps labels.
    """

    shape: tuple[int, ...] | None = None
    labels: tuple[Index, ...] | None = None
    dims: tuple[str, ...] = ()

    def indices(self) -> list[Index]:
        """Return each element's label, or else its position counting from 0."""
        return self.positions() if self.labels is None else list(self.labels)

    def positions(self) -> list[Index]:
        """Return each element's position counting from 0; none if that is unknown."""
        if self.shape is not None:
            return [tuple(map(str, index)) for index in np.ndindex(self.shape)]
        return self.numbers()

    def numbers(self) -> list[Index]:
        """Return the positions that numbered labels state, counting from 0."""
        labels = self.indices()
        parts = {part for label in labels for part in label}
        if not all(part.isdecimal() for part in parts):
            return []
        first = "0" not in parts
        return [tuple(str(int(part) - first) for part in label) for label in labels]

    def __str__(self) -> str:
        if self.labels is None:
            return f"shape {self.shape}"
        if self.labels == ((),):
            return "a single number"
        shown = [f"[{','.join(label)}]" for label in self.labels[:4]]
        more = ", ..." if len(self.labels) > 4 else ""
        return printable(f"{len(self.labels)} element(s) {', '.join(shown)}{more}")


# Each variable's values have its elements along their last axis.
Variables = dict[str, tuple[Array, Elements]]


@dataclass(frozen=True)
class Layout:
    """The parameters that are wanted, and their order."""

    variables: dict[str, Elements]
    names: list[str] | None = None
    order: list[int] | None = None  # Where columns of variables are interleaved.
    coordinates: Coordinates = ()  # Those of earlier fits, which input must follow.

    @classmethod
    def from_names(cls, names: Sequence[str]) -> "Layout":
        """Group names such as ``beta[0]`` into variables."""
        names = check_names(None, names, len(names))
        groups = group_columns(names)
        columns = [j for positions, _ in groups.values() for j in positions]
        return cls(
            {name: elements for name, (_, elements) in groups.items()},
            names,
            None if columns == sorted(columns) else np.argsort(columns).tolist(),
        )

    @classmethod
    def from_variables(cls, found: Variables) -> "Layout":
        """Take every element of some variables, in their order."""
        variables = {name: elements for name, (_, elements) in found.items()}
        if UNNAMED in variables:
            return cls(variables)
        names = [n for name, e in variables.items() for n in element_names(name, e)]
        return cls(variables, check_names(None, names, len(names)))

    @property
    def wanted(self) -> list[str] | None:
        """The names of the variables to read, or None for all."""
        return None if self.names is None else list(self.variables)

    def following(self, coordinates: Coordinates) -> "Layout":
        """Return a layout that matches input to the labels of earlier fits."""
        return replace(self, coordinates=coordinates)

    def pack(self) -> dict[str, Any]:
        """Return what a file needs beside the names: shapes, labels and dimensions."""
        return {
            k: (e.shape, e.labels, tuple(map(str, e.dims)))
            for k, e in self.variables.items()
        }

    def unpack(self, stored: dict[str, Any] | None) -> "Layout":
        """Return this layout of names, completed by what `pack` returned."""
        if not stored or self.names is None:
            return self
        return replace(self, variables={k: Elements(*e) for k, e in stored.items()})

    def gather(self, found: Variables, *, hint: str = "") -> Array:
        """Return the wanted parameters, in order, along the last axis."""
        if UNNAMED in found or self.names is None:
            return self._gather_unnamed(found, hint)
        columns, known = [], self._coordinates_by_variable()
        for name, wanted in self.variables.items():
            values, held = found[name]
            positions: Any = self._follow(known.get(name), name, held) or (
                slice(None) if wanted == held else _match(wanted, held)
            )
            if positions is None:
                if wanted.shape is None and wanted.indices() != [()]:
                    hint += (
                        " Single elements are not guessed at, since libraries count "
                        "from 0 or from 1: convert all of it, then select columns."
                    )
                raise ValueError(
                    f"{name!r} has {wanted} among the parameters, but {held} in each "
                    f"draw. {hint}"
                )
            columns.append(values[..., positions])
        if len({column.shape[:-1] for column in columns}) > 1:
            shapes = [column.shape[:-1] for column in columns]
            raise ValueError(
                "Every variable needs the same number of simulations and of draws; got "
                f"{dict(zip(self.variables, shapes, strict=True))}."
            )
        values = np.concatenate(columns, axis=-1)
        return values if self.order is None else values[..., self.order]

    def coordinates_in(self, found: Variables) -> Coordinates:
        """Return the labels of the elements that `gather` takes, if any has some."""
        if not any(held.dims or any(held.labels or ()) for _, held in found.values()):
            return ()
        every: list[Coordinate] = []
        numbered: Variables = {}
        for name, (_, held) in found.items():
            own = _coordinates(name, held, self.names is not None)
            numbered[name] = len(every) + np.arange(len(own)), held
            every += own
        taken = tuple(every[j] for j in self.gather(numbered))
        return taken if any(coordinate.label for coordinate in taken) else ()

    def _follow(self, known: Coordinates | None, name: str, held: Elements) -> Any:
        is_named = self.names is not None
        return follow(known, _coordinates(name, held, is_named)) if known else None

    def _coordinates_by_variable(self) -> dict[str, Coordinates]:
        if not self.coordinates:
            return {}
        # A truth with both dimensions and labels needs none of the fits'.
        lacking = {k for k, e in self.variables.items() if not (e.dims and e.labels)}
        groups = group_columns(self.names or [])
        return {
            k: take_coordinates(self.coordinates, j)
            for k, (j, _) in groups.items()
            if k in lacking
        }

    def _gather_unnamed(self, found: Variables, hint: str) -> Array:
        if "theta" in self.variables and "theta" in found:
            found = {"theta": found["theta"]}
        if len(found) != 1:
            raise ValueError(
                f"The draws hold the variables {list(found)}, but the parameters have "
                "no names to match them with. Pass parameter_names=, or give the truth "
                "or the prior as a dict."
            )
        ((name, (values, held)),) = found.items()
        matched = self._follow(self.coordinates, name, held)
        if matched and len(matched) == values.shape[-1]:
            return values[..., matched]
        if held.shape is None and (positions := held.positions()):
            numbers = [tuple(map(int, position)) for position in positions]
            values = values[..., sorted(range(len(numbers)), key=numbers.__getitem__)]
        size = sum(len(elements.indices()) for elements in self.variables.values())
        shapes = [_squeeze(e.shape or ()) for e in self.variables.values()]
        shape = _squeeze(held.shape or ())
        if (size and values.shape[-1] != size) or (
            len(shape) > 1 and [shape] != shapes
        ):
            expected = f"{size} parameter(s)" if size else "a vector of parameters"
            raise ValueError(f"Each draw must hold {expected}; got {held}. {hint}")
        return values


def to_floats(values: Any, name: str) -> Array:
    """Return a float array; quick enough to call once for each simulation."""
    if type(values) is np.ndarray and values.dtype.char in "df":
        return values
    if type(values) is np.ndarray and values.dtype.kind in "biu":
        return values.astype(np.float64)
    if type(values) in (list, tuple) and all(
        isinstance(v, float | int) for v in values
    ):
        return np.array(values, dtype=np.float64)
    if type(values) in (float, np.float64):
        return np.asarray(values)
    return as_floats(values, name)


def element_names(name: str, elements: Elements) -> list[str]:
    """Name a variable's elements ``name[i,j]``; a lone number keeps the bare name."""
    indices = elements.indices()
    if len(indices) == 1 and elements.shape is not None:
        return [name]
    return [f"{name}[{','.join(index)}]" if index else name for index in indices]


def check_same_order(
    names: Sequence[str] | None, held: Sequence[str] | None, holder: str
) -> None:
    """Refuse ``parameter_names`` that put a ``held`` name in another place."""
    if (
        names
        and held
        and len(names) == len(held)
        and any(
            new != old and new in held for new, old in zip(names, held, strict=True)
        )
    ):
        raise ValueError(
            f"parameter_names must follow the order of {holder}, {list(held)}; got "
            f"{list(names)}, which would mislabel the parameters."
        )


def select_names(held: Iterable[str], wanted: Collection[str] | None) -> list[str]:
    """Return the wanted names, or else all that are not a sampler's own."""
    held = list(held)
    if wanted is None:
        return [n for n in held if not n.endswith("__") and n not in _BOOKKEEPING]
    missing = [name for name in wanted if name not in held]
    if missing:
        shared = [name for name in wanted if name in held]
        fix = f"pass parameter_names={shared}" if shared else "rename them"
        raise ValueError(
            f"Parameters are matched by name, and {missing} cannot be found among "
            f"{held}. Add what is missing or, if it is no parameter, {fix}."
        )
    return list(wanted)


def group_columns(columns: Sequence[str]) -> dict[str, tuple[list[int], Elements]]:
    """Return the positions and elements of each variable among a table's columns."""
    groups: dict[str, dict[int, Index]] = {}
    for position, column in enumerate(columns):
        name, index = column, list[str]()
        if found := _BRACKETS.fullmatch(column):
            name, index = found[1], found[2].split(",")
        elif found := _DOTS.fullmatch(column):
            name, index = found[1], found[2].split(".")
        groups.setdefault(name, {})[position] = tuple(part.strip() for part in index)
    return {
        name: (list(group), Elements(labels=tuple(group.values())))
        for name, group in groups.items()
    }


@lru_cache(maxsize=256)
def _coordinates(name: str, held: Elements, is_named: bool) -> Coordinates:
    """Return each element's labels; names already account for numbered columns."""
    is_placed = is_named and held.shape is None and held.numbers()
    has_labels = held.dims or (held.labels and not is_placed)
    dims = tuple(map(str, held.dims))
    return tuple(
        Coordinate(name, dims, index if has_labels else ()) for index in held.indices()
    )


def _squeeze(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


@lru_cache(maxsize=256)  # A sampler returns the same elements every time.
def _match(wanted: Elements, held: Elements) -> list[int] | None:
    """Find each wanted element among those held, or return None if that is unsure."""
    labels, positions = held.indices(), held.positions()
    if len(set(labels)) < len(labels):
        return None
    axes = list(range(len(labels[0]) if labels else 0))
    if wanted.dims != held.dims and sorted(wanted.dims) == sorted(held.dims):
        axes = [held.dims.index(dim) for dim in wanted.dims]
        labels = [tuple(label[axis] for axis in axes) for label in labels]
        positions = [tuple(index[axis] for axis in axes) for index in positions]
    same_size = len(wanted.indices()) == len(labels)
    if wanted.labels and held.labels and (same_size or wanted.shape is None):
        found = _lookup(wanted.indices(), labels)
        # Only numbered columns may differ in their labels: Stan counts from 1.
        if found is not None or (wanted.shape and held.shape):
            return found
    if same_size and (wanted.labels or wanted.dims) and (held.labels or held.dims):
        numbers = [tuple(index[axis] for axis in axes) for index in held.numbers()]
        if found := _lookup(_drop_fixed(wanted.numbers()), _drop_fixed(numbers)):
            return found
    if same_size:
        return _lookup(_drop_fixed(wanted.positions()), _drop_fixed(positions))
    if wanted.shape is None and any("0" in label for label in wanted.indices()):
        return _lookup(wanted.indices(), labels)
    return None


def _drop_fixed(positions: list[Index]) -> list[Index]:
    """Leave out axes of length one, which libraries add and drop freely."""
    axes = [
        j for j, axis in enumerate(zip(*positions, strict=False)) if {*axis} != {"0"}
    ]
    return [tuple(position[j] for j in axes) for position in positions]


def _lookup(wanted: list[Index], held: list[Index]) -> list[int] | None:
    where = {index: position for position, index in enumerate(held)}
    if wanted and all(index in where for index in wanted):
        return [where[index] for index in wanted]
    return None


@lru_cache(maxsize=8)
def layout_of(names: tuple[str, ...] | None) -> Layout:
    """Return the layout of some names; the default ``theta[j]`` only give a size."""
    if names is None:
        return Layout({})
    layout = Layout.from_names(names)
    if names == tuple(f"theta[{j}]" for j in range(len(names))):
        return Layout(layout.variables)
    return layout
