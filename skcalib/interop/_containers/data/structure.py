"""The labels inside one data set, and the matching of two data sets by them."""

from functools import lru_cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.typing import Array


class Part(NamedTuple):
    """One array of a data set: a value of a dict, say, or a whole table."""

    name: str
    shape: tuple[int, ...]
    labels: tuple[tuple[Any, ...] | None, ...]  # For each axis.
    dims: tuple[str, ...] = ()

    def entry_names(self) -> list[str]:
        """Name each number; the columns of a table are named as a dict's keys are."""
        axes = [
            range(n) if labels is None or not _is_text(labels) else labels
            for n, labels in zip(self.shape, self.labels, strict=True)
        ]
        has_keys = not self.name and bool(axes) and _is_text(axes[-1])
        is_lone = all(axis == range(1) for axis in axes[: len(axes) - has_keys])
        names: list[Any] = []
        for index in product(*axes):
            name, rest = (
                (index[-1], index[:-1]) if has_keys else (self.name or "data", index)
            )
            names.append(name if is_lone else f"{name}[{','.join(map(str, rest))}]")
        return names


class Structure(NamedTuple):
    """The shape in which a data set is stored, and its parts, which lie end to end."""

    shape: tuple[int, ...]
    parts: tuple[Part, ...]

    @classmethod
    def of(cls, stored: Any) -> Any:
        """Restore one from a file, or from a list of the names of columns."""
        if stored is None:
            return None
        if isinstance(stored, list):
            shape = (len(stored),)
            return cls(shape, (Part("", shape, (tuple(stored),)),))
        return cls(stored[0], tuple(Part(*part) for part in stored[1]))

    @property
    def has_names(self) -> bool:
        """Whether any part or entry is labelled by text."""
        return any(p.name or any(map(_is_text, p.labels)) for p in self.parts)

    def entry_names(self) -> list[str]:
        """Name each number of the flattened data set."""
        return [name for part in self.parts for name in part.entry_names()]

    def outline(self) -> list[Any]:
        """Return the names of the parts and the text on their axes, in order."""
        return [(p.name, *p.dims, *filter(_is_text, p.labels)) for p in self.parts]

    def split(self, values: Array) -> dict[str, Array]:
        """Return the parts of one data set."""
        ends = np.cumsum([prod(part.shape) for part in self.parts])
        pieces = zip(self.parts, np.split(np.ravel(values), ends[:-1]), strict=True)
        return {part.name: piece.reshape(part.shape) for part, piece in pieces}


def _is_text(labels: Any) -> bool:
    return bool(labels) and isinstance(labels[0], str)


def arrange(
    values: Array, held: Structure | None, wanted: Structure | None, name: str
) -> tuple[Array, Structure | None]:
    """Put data sets (n, ...) in the order of another's labels; return their structure.

    If either has no labels, they go by position.
    """
    if held is None or wanted is None or held == wanted:
        return values, held
    try:
        positions, structure = _positions(held, wanted)
    except LookupError:
        ours, theirs = _differences(held.entry_names(), wanted.entry_names())
        raise ValueError(
            f"The labels of {name} must be {theirs}, in any order; got {ours}. Every "
            "data set needs the same names; fill those that it lacks, as with reindex."
        ) from None
    flat = values.reshape(len(values), len(positions))
    return flat[:, positions].reshape(len(values), *structure.shape), structure


def _differences(ours: list[str], theirs: list[str]) -> list[str]:
    """Show two lists of names, or where they are long, what only one of them has."""
    if max(len(ours), len(theirs)) <= 8:
        return [str(ours), str(theirs)]
    pairs = (ours, {*theirs}), (theirs, {*ours})
    return [f"[..., {str([n for n in a if n not in b][:5])[1:]}" for a, b in pairs]


@lru_cache(maxsize=32)
def _positions(held: Structure, wanted: Structure) -> tuple[Array, Structure]:
    ranks = [{(p.name, len(p.shape)) for p in s.parts} for s in (held, wanted)]
    if ranks[0] != ranks[1]:
        # A dict can stand for a table's row or for its columns.
        ours, theirs = held.entry_names(), wanted.entry_names()
        if (
            not (held.has_names and wanted.has_names)
            and len(held.parts) == len(wanted.parts) == 1
        ):
            return np.arange(len(ours)), held
        return np.array(_lookup(ours, theirs), dtype=int), wanted
    starts = np.cumsum([0, *(prod(part.shape) for part in held.parts)])
    by_name = {
        part.name: (part, start)
        for part, start in zip(held.parts, starts, strict=False)
    }
    indices, parts = [], []
    for like in wanted.parts:
        part, start = by_name[like.name]
        index = _part_positions(part, like)
        indices.append(start + index.ravel())
        parts.append(like._replace(shape=index.shape, labels=_kept(like, index.shape)))
    is_whole = len(parts) == 1 and not parts[0].name
    shape = wanted.shape if tuple(parts) == wanted.parts else held.shape
    return np.concatenate(indices), Structure(
        parts[0].shape if is_whole else shape, tuple(parts)
    )


def _kept(like: Part, shape: tuple[int, ...]) -> tuple[Any, ...]:
    pairs = zip(like.labels, shape, strict=True)
    return tuple(labels if labels and len(labels) == n else None for labels, n in pairs)


def _part_positions(held: Part, wanted: Part) -> Array:
    index, labels = np.arange(prod(held.shape)).reshape(held.shape), held.labels
    if held.dims != wanted.dims and sorted(held.dims) == sorted(wanted.dims):
        axes = [held.dims.index(dim) for dim in wanted.dims]
        index, labels = index.transpose(axes), tuple(labels[axis] for axis in axes)
    for axis, (ours, theirs) in enumerate(zip(labels, wanted.labels, strict=True)):
        # Numbers that differ between data sets are measurements, such as times.
        if (
            ours
            and theirs
            and ({*ours} == {*theirs} or (_is_text(ours) and _is_text(theirs)))
        ):
            index = index.take(_lookup(ours, theirs), axis=axis)
    return index


def _lookup(held: Any, wanted: Any) -> list[int]:
    where = {label: position for position, label in enumerate(held)}
    if not len(where) == len(held) == len(wanted):
        raise LookupError
    return [where[label] for label in wanted]
