"""The labels that fits give to parameters, where the truth has none of its own.

The fits beside the truth must agree on them. Later input is matched to them.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from skcalib._core.text import printable


class Coordinate(NamedTuple):
    """Where a fit held one parameter; there is no label if it only had a position."""

    variable: str
    dims: tuple[str, ...] = ()
    label: tuple[str, ...] = ()


Coordinates = tuple[Coordinate, ...]  # One for each parameter, or none at all.


def stored_coordinates(stored: Any, n_params: int) -> Coordinates:
    """Restore coordinates, which a file holds as bare tuples."""
    if stored and len(stored) != n_params:
        raise ValueError(f"there are labels for {len(stored)} of {n_params} parameters")
    return tuple(Coordinate(*held) for held in stored or ())


def take_coordinates(coordinates: Coordinates, columns: Any) -> Coordinates:
    """Return those of some parameters."""
    return tuple(coordinates[j] for j in columns) if coordinates else ()


@lru_cache(maxsize=256)
def follow(known: Coordinates, held: Coordinates) -> list[int] | None:
    """Find a variable's ``known`` elements; None if only positions can tell."""
    if len(held) < 2 or not known or not all(c.label for c in (*known, *held)):
        return None
    (dims, wanted), (own_dims, labels) = _long_axes(known), _long_axes(held)
    is_turned = dims != own_dims and sorted(dims) == sorted(own_dims)
    if is_turned:
        labels = [tuple(label[own_dims.index(d)] for d in dims) for label in labels]
    where = {label: position for position, label in enumerate(labels)}
    if len(where) == len(labels) and all(label in where for label in wanted):
        return [where[label] for label in wanted]
    if len(known) != len(held) or wanted == labels:
        return None
    if not is_turned and (_only_counts(known) or _only_counts(held)):
        return None
    raise ValueError(
        f"{_called(held)} has the labels {_shown(held)}, which cannot be matched with "
        f"those of the first fit or the truth, {_shown(known)}. Label them alike."
    )


def agree(first: Coordinates, other: Coordinates) -> Coordinates:
    """Return what two fits say together, and refuse them if their orders differ."""
    if not first or not other or first == other:
        return first or other
    groups: dict[str, list[int]] = {}
    for j, coordinate in enumerate(first):
        groups.setdefault(coordinate.variable, []).append(j)
    merged = list(first)
    for columns in groups.values():
        known, held = (take_coordinates(c, columns) for c in (first, other))
        if follow(known, held) not in (None, list(range(len(columns)))):
            example = f"{known[0].variable or 'theta'}[{','.join(known[0].label)}]"
            raise ValueError(
                f"The labels of {_called(held)} come in another order than the first "
                f"fit's, {_shown(held)} against {_shown(known)}, and the truth or the "
                "prior has no such labels to tell which is meant. Put every fit in the "
                "order of the parameters, or label those too, with names such as "
                f"{example!r}."
            )
        if not known[0].label or (_only_counts(known) and not _only_counts(held)):
            for j in columns:
                merged[j] = other[j]
    return tuple(merged)


def _long_axes(held: Coordinates) -> tuple[list[str], list[tuple[str, ...]]]:
    """Return dimensions and labels, less the axes of length one."""
    axes = zip(*(c.label for c in held), strict=False)
    kept = [k for k, axis in enumerate(axes) if len({*axis}) > 1]
    dims = [dim for k, dim in enumerate(held[0].dims) if k in kept]
    return dims, [tuple(c.label[k] for k in kept) for c in held]


def _only_counts(held: Coordinates) -> bool:
    """Tell whether the labels are positions, counting from 0 or from 1."""
    axes = [{*axis} for axis in zip(*(c.label for c in held), strict=False)]
    return all(
        any(axis == {str(j + first) for j in range(len(axis))} for first in (0, 1))
        for axis in axes
    )


def _called(held: Coordinates) -> str:
    return repr(held[0].variable or "the array")


def _shown(held: Sequence[Coordinate]) -> str:
    labels = [f"[{','.join(c.label)}]" for c in held[:4]] + ["..."] * (len(held) > 4)
    along = f" along {', '.join(held[0].dims)}" if held[0].dims else ""
    return printable(" ".join(labels) + along)
