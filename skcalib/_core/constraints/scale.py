"""All constraints of a model, and the change to and from their free scale.

The free scale has as many columns as the natural one. A constraint's coordinates take
some of its columns and zeros fill the rest, so that every other parameter keeps its
place. Arrays have the parameters on their last axis.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.constraints.kind import Kind
from skcalib._core.constraints.periodic import Periodic
from skcalib._core.result import listing
from skcalib._core.typing import Array

# The shares of a move that are taken back, in turn, if rounding puts it on an edge.
_RETREATS = (1e-12, 1e-9, 1e-6, 1e-4, 1e-2, 0.1, 0.3, 0.6, 0.8, 0.9, 0.99)


class Block(NamedTuple):
    """A constraint on some columns."""

    columns: Array
    kind: Kind

    def take(self, values: Array) -> Array:
        """Return its columns as (n, size), in float64."""
        return values[..., self.columns].reshape(-1, self.kind.size).astype(np.float64)

    def take_free(self, free: Array) -> Array:
        """Return its free coordinates likewise."""
        places = self.columns[self.kind.places]
        return free[..., places].reshape(-1, len(places)).astype(np.float64)

    def put(self, target: Array, values: Array) -> None:
        """Undo `take`."""
        target[..., self.columns] = values.reshape(*target.shape[:-1], -1)

    def holds(self, values: Array) -> Array:
        """Tell which points (n, ..., n_params) obey it."""
        with np.errstate(all="ignore"):
            parts = [
                self.kind.holds(self.take(values[rows]))
                for rows in row_blocks(len(values), values[0].size)
            ]
        return np.concatenate(parts).reshape(values.shape[:-1])

    def label(self, names: Sequence[str]) -> str:
        """Name its parameters."""
        return listing([names[j] for j in self.columns], 4)


@dataclass(frozen=True)
class Constraints:
    """Constraints on separate columns; with none, nothing is changed or copied."""

    blocks: tuple[Block, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.blocks)

    @property
    def columns(self) -> Array:
        """The columns that have a constraint."""
        return np.array([j for block in self.blocks for j in block.columns], dtype=int)

    @property
    def are_known(self) -> bool:
        """Whether none is a user's own."""
        return all(block.kind.is_known for block in self.blocks)

    def circles(self) -> Iterator[tuple[int, Periodic]]:
        """Yield each periodic column with its kind."""
        for columns, kind in self.blocks:
            if isinstance(kind, Periodic):
                yield int(columns[0]), kind

    def touching(self, columns: Array) -> "Constraints":
        """Return the constraints on any of some columns."""
        return Constraints(
            tuple(b for b in self.blocks if np.isin(b.columns, columns).any())
        )

    def closure(self, columns: Array) -> Array:
        """Return the columns, and those that share a constraint with them."""
        return np.union1d(columns, self.touching(columns).columns)

    def statement(self, names: Sequence[Any]) -> dict[Any, Any]:
        """Return them as a user would state them."""
        return {
            tuple(names[j] for j in columns): kind.statement
            for columns, kind in self.blocks
        }

    def other_bounds(self, stated: Array) -> Array:
        """Return the (n_params, 2) bounds, less those that a constraint implies."""
        bounds = stated.copy()
        for columns, kind in self.blocks:
            if kind.is_known:
                bounds[columns] = -np.inf, np.inf
        return bounds

    def clip(self, ends: Array, centres: Array) -> Array:
        """Cut intervals (n, 2, n_params) to the values that constraints allow."""
        ends = ends.copy()
        for columns, kind in self.blocks:
            ends[..., columns] = np.clip(ends[..., columns], *kind.box.T)
        for j, kind in self.circles():
            half = kind.period / 2
            middle = centres[:, j, None]
            ends[..., j] = np.clip(ends[..., j], middle - half, middle + half)
        return ends

    def free_bounds(self, stated: Array) -> Array:
        """Return the bounds of the free scale."""
        bounds = stated.copy()
        for columns, kind in self.blocks:
            bounds[columns] = -np.inf, np.inf
            bounds[columns[kind.places]] = kind.free_box
        return bounds

    def free_names(self, names: Sequence[str]) -> list[str]:
        """Name the columns of the free scale."""
        changed = set(self.columns.tolist()) - dict(self.circles()).keys()
        return [f"free({n})" if j in changed else n for j, n in enumerate(names)]

    def holds(self, values: Array) -> Array:
        """Tell which points (n, ..., n_params) obey every constraint."""
        holds = np.ones(values.shape[:-1], dtype=bool)
        for block in self.blocks:
            holds &= block.holds(values)
        return holds

    def check(self, values: Array, name: str, names: Sequence[str]) -> None:
        """Raise an error that names the first point that breaks a constraint."""
        for block in self.blocks:
            if not (holds := block.holds(values)).all():
                where = np.unravel_index(np.argmin(holds), holds.shape)
                found = listing([f"{v:.4g}" for v in values[where][block.columns]], 16)
                raise ValueError(
                    f"By constraints, {block.label(names)} must {block.kind.rule}, but "
                    f"{name} has [{found}] in row {where[0]}. Check their order and "
                    "scale, or redraw the values that break the constraint."
                )

    def centres(self, draws: Array, theta: Array | None = None) -> Array:
        """Return each row's circular means, (..., n_params); 0 for other columns.

        With ``theta`` among them, a centre treats the truth like any draw. One of the
        draws alone lies nearer to them, so a broad exact posterior would look narrow.
        """
        centres = np.zeros(draws.shape[:-2] + draws.shape[-1:])
        for j, kind in self.circles():
            members = draws[..., j]
            if theta is not None:
                members = np.concatenate([theta[..., j, None], members], axis=-1)
            centres[..., j] = kind.centre(members)
        return centres

    def unwrap(self, values: Array, centres: Array) -> Array:
        """Bring periodic values within half a period of their row's centres."""
        unwrapped = values.copy() if any(self.circles()) else values
        centres = centres[:, None] if values.ndim > centres.ndim == 2 else centres
        for j, kind in self.circles():
            unwrapped[..., j] = kind.unwrap(values[..., j], centres[..., j])
        return unwrapped

    def wrap(self, values: Array) -> Array:
        """Bring periodic values into their stated range."""
        wrapped = values.copy() if any(self.circles()) else values
        for j, kind in self.circles():
            wrapped[..., j] = kind.wrap(values[..., j], values.dtype)
        return wrapped

    def to_free(self, values: Array, centres: Array) -> Array:
        """Return values (n, ..., n_params) on the free scale, in their precision."""
        if not self:
            return values
        values = self.unwrap(values, centres)
        free = values.copy()
        for rows in row_blocks(len(values), values[0].size):
            for block in self.blocks:
                kind = block.kind
                part = np.zeros((values[rows][..., 0].size, kind.size))
                coordinates = kind.to_free(block.take(values[rows]))
                part[:, kind.places] = np.clip(coordinates, *kind.free_box.T)
                block.put(free[rows], part)
        return free

    def from_free(self, free: Array) -> Array:
        """Undo `to_free`."""
        values = free.copy()
        for block in self.blocks:
            with np.errstate(all="ignore"):
                block.put(values, block.kind.from_free(block.take_free(free)))
        return self.wrap(values)

    def restore(self, moved: Array, free: Array, given: Array, whole: Array) -> Array:
        """Undo `to_free` for values that were ``given``, and have moved from ``free``.

        What has not moved returns to the bit, and what was strictly inside a
        constraint still is in its own precision. ``whole`` columns are rounded.
        """
        if not self:
            return moved
        values = moved.astype(given.dtype)
        for block in self.blocks:
            with np.errstate(all="ignore"):
                block.put(values, _restore(block, moved, free, given, whole))
        return self.wrap(values)

    def log_jacobian(self, values: Array) -> Array:
        """Return what turns a log density of (n, n_params) into one of free values."""
        with np.errstate(all="ignore"):
            terms = [b.kind.log_jacobian(b.take(values)) for b in self.blocks]
        return sum(terms, np.zeros(len(values)))


def _restore(
    block: Block, moved: Array, free: Array, given: Array, whole: Array
) -> Array:
    kind, dtype = block.kind, given.dtype
    new, old, given = block.take_free(moved), block.take_free(free), block.take(given)
    eps, values = float(np.finfo(dtype).eps), given.copy()
    on_edge = ~kind.is_interior(given, eps)
    rows = np.flatnonzero(np.any(new != old, axis=1))
    for share in (0, *_RETREATS):
        if not len(rows):
            break
        tried = kind.from_free(new[rows] + share * (old - new)[rows], given[rows])
        tried = np.where(whole[block.columns], np.round(tried), tried)
        tried = tried.astype(dtype).astype(np.float64)
        is_valid = np.isfinite(tried).all(axis=1)
        is_valid &= on_edge[rows] | kind.is_interior(tried, eps)
        values[rows[is_valid]], rows = tried[is_valid], rows[~is_valid]
    return values
