"""Read and write blocks of any array that can be sliced, without loading the rest."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.typing import Array
from skcalib._core.validation import as_floats

BLOCK_SIZE = 2**22
# A chunk is decompressed whole, so a block may grow to this size to cover one.
_CHUNKED_BLOCK_SIZE = 2**24
_ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Store:
    """An array in memory, in a file or yet to be computed, and the roles of its axes.

    Blocks are (n_rows, n_draws, *shape); an absent axis has length 1. Several
    ``draw_axes`` are chains, which are laid end to end, and the last of them is the
    one that a slice of draws applies to.
    """

    array: Any
    name: str
    sim_axis: int | None
    draw_axes: tuple[int, ...]
    field_axes: tuple[int, ...]
    # For each field axis, the positions that put it in the grid's order, or None.
    orders: tuple[Array | None, ...] = ()

    @classmethod
    def by_position(cls, array: Any, name: str, *, sims: bool, draws: bool) -> "Store":
        """Read the axes as simulations, then draws, then the field."""
        field = tuple(range(sims + draws, len(array.shape)))
        return cls(array, name, 0 if sims else None, (int(sims),) * draws, field)

    @property
    def n_rows(self) -> int:
        return 1 if self.sim_axis is None else int(self.array.shape[self.sim_axis])

    @property
    def shape(self) -> tuple[int, ...]:
        return self._lengths(self.field_axes)

    @property
    def n_draws(self) -> int:
        return prod(self._lengths(self.draw_axes))

    @property
    def n_chains(self) -> int:
        return prod(self._lengths(self.draw_axes[:-1]))

    def _lengths(self, axes: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(int(self.array.shape[axis]) for axis in axes)

    def blocks(self, row_size: int) -> list[slice]:
        """Split the rows into blocks, of whole chunks where those fit in memory."""
        step, chunk = max(1, BLOCK_SIZE // row_size), self._chunk_rows()
        if chunk <= step:
            step -= step % chunk
        else:
            step = max(1, min(chunk, _CHUNKED_BLOCK_SIZE // row_size))
        return row_blocks(self.n_rows, 1, max_size=step)

    def _chunk_rows(self) -> int:
        chunks = getattr(self.array, "chunks", None)
        if self.sim_axis is None or not isinstance(chunks, tuple):
            return 1
        return max(1, int(np.max(chunks[self.sim_axis])))  # dask lists every chunk.

    def read(self, rows: slice, draws: slice = _ALL) -> Array:
        """Return a block as floats, with NaN where it is masked. It may be a view."""
        block = self.array[self._index(rows, draws)]
        block = block.compute() if hasattr(block, "compute") else block
        values = as_floats(block, self.name).transpose(self._axes())
        n_rows = 1 if self.sim_axis is None else len(values)
        values = values.reshape(n_rows, -1, *self.shape)
        for axis, order in enumerate(self.orders, 2):
            values = values if order is None else values.take(order, axis)
        return values

    def write(self, out: Any, rows: slice, draws: slice, values: Array) -> None:
        """Put a block where `read` found it, in an ``out`` of the array's shape."""
        for axis, order in enumerate(self.orders, 2):
            values = values if order is None else values.take(np.argsort(order), axis)
        lead = (len(values),) * (self.sim_axis is not None)
        values = values.reshape(
            *lead, *self._lengths(self.draw_axes[:-1]), -1, *self.shape
        )
        out[self._index(rows, draws)] = values.transpose(np.argsort(self._axes()))

    def _axes(self) -> tuple[int, ...]:
        sim = () if self.sim_axis is None else (self.sim_axis,)
        return (*sim, *self.draw_axes, *self.field_axes)

    def _index(self, rows: slice, draws: slice) -> tuple[slice, ...]:
        index = [_ALL] * len(self.array.shape)
        if self.sim_axis is not None:
            index[self.sim_axis] = rows
        if self.draw_axes:
            index[self.draw_axes[-1]] = draws
        return tuple(index)
