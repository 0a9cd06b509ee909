"""Blocks of a field at every scale, which overlap by half."""

from functools import reduce
from itertools import product
from math import ceil, prod

import numpy as np
from scipy import sparse

from skcalib._core.typing import Array


class Windows:
    """Boxes whose sides double from that of the smallest cells to the whole grid.

    The grid is cut into at most ``n_cells`` cells, so the number of boxes is bounded.
    They come in order of size, the largest first.
    """

    def __init__(self, shape: tuple[int, ...], n_cells: int) -> None:
        side = 1
        while prod(ceil(n / side) for n in shape) > n_cells:
            side *= 2
        self.shape, counts = shape, [ceil(n / side) for n in shape]
        self._cells = _kron([_spans(n, side, side) for n in shape])
        self.boxes: list[tuple[slice, ...]] = []
        levels = []
        for level in range((max(counts) - 1).bit_length(), -1, -1):
            width = 2**level
            axes = [_spans(n, width, max(1, width // 2)) for n in counts]
            levels.append(_kron(axes))
            self.boxes += product(
                *(
                    [slice(s.start * side, min(s.stop * side, n)) for s in spans]
                    for spans, n in zip(axes, shape, strict=True)
                )
            )
        self._windows = sparse.vstack(levels, format="csr")
        self.sizes = self.sums(np.ones(shape, np.float32))

    def __getstate__(self) -> dict:
        # Workers only sum, and thousands of slices are slow to send.
        return {**vars(self), "boxes": []}

    def sums(self, values: Array) -> Array:
        """Sum (..., *shape) within each box, to (..., n_boxes)."""
        lead = values.shape[: values.ndim - len(self.shape)]
        cells = self._cells @ values.reshape(-1, prod(self.shape)).T
        return (self._windows @ cells).T.reshape(*lead, -1)


def _spans(length: int, width: int, stride: int) -> list[slice]:
    starts = range(0, max(length - width, 0) + stride, stride)
    return [slice(start, min(start + width, length)) for start in starts]


def _kron(axes: list[list[slice]]) -> sparse.csr_array:
    """Return the matrix that sums a flattened grid over each product of spans."""
    factors = []
    for spans in axes:
        columns = np.concatenate([np.arange(s.start, s.stop) for s in spans])
        starts = np.cumsum([0, *(s.stop - s.start for s in spans)])
        ones = np.ones(len(columns), np.float32)
        factors.append(sparse.csr_array((ones, columns, starts)))
    return reduce(lambda a, b: sparse.kron(a, b, format="csr"), factors)
