"""The shape of a field, and the words for its parts."""

from dataclasses import dataclass
from math import prod
from typing import Any, TypeAlias

import numpy as np

from skcalib._core.typing import Array

# A channel, then a slice of each spatial axis.
Box: TypeAlias = tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Grid:
    """The axes of one field, as the user has them.

    All computing is done on *planes*, (n_channels, *spatial), with one channel if the
    field has no axis of channels.
    """

    shape: tuple[int, ...]
    channel_axis: int | None = None
    name: str = "theta"
    dims: tuple[str, ...] | None = None
    coords: tuple[Array | None, ...] | None = None
    entries: list[str] | None = None  # The name of each entry of a flat vector.

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def spatial(self) -> tuple[int, ...]:
        return tuple(n for k, n in enumerate(self.shape) if k != self.channel_axis)

    @property
    def n_channels(self) -> int:
        return 1 if self.channel_axis is None else self.shape[self.channel_axis]

    @property
    def planes(self) -> tuple[int, ...]:
        return (self.n_channels, *self.spatial)

    @property
    def unit(self) -> str:
        """What the elements are called, in the plural."""
        return "entries" if len(self.spatial) == 1 else "pixels"

    def split(self, values: Array) -> Array:
        """View (..., *shape) as (..., n_channels, *spatial)."""
        first = values.ndim - len(self.shape)
        if self.channel_axis is None:
            return np.expand_dims(values, first)
        return np.moveaxis(values, first + self.channel_axis, first)

    def join(self, values: Array) -> Array:
        """Undo `split`."""
        first = values.ndim - len(self.planes)
        if self.channel_axis is None:
            return values.squeeze(first)
        return np.moveaxis(values, first, first + self.channel_axis)

    def channel_name(self, channel: int) -> str:
        """Name a whole channel, or the field if it has no others."""
        if self.channel_axis is None:
            return self.name
        return self.box_name((channel, *(slice(0, n) for n in self.spatial)))

    def box_name(self, box: Box) -> str:
        """Name a box by its slices, or by its first and last labels if it has any."""
        channel, *spans = box
        if self.entries is not None:
            return " to ".join(dict.fromkeys(_ends(self.entries, spans[0])))
        if self.channel_axis is not None:
            spans.insert(self.channel_axis, slice(channel, channel + 1))
        return (
            f"{self.name}[{', '.join(map(self._span_name, range(len(spans)), spans))}]"
        )

    def _span_name(self, axis: int, span: slice) -> str:
        labels = self.coords[axis] if self.coords else None
        if span.stop - span.start == self.shape[axis]:
            return ":"
        if labels is not None:
            ends = [
                f"{v:g}" if isinstance(v, float) else str(v)
                for v in _ends(labels, span)
            ]
            text = " to ".join(dict.fromkeys(ends))
        elif span.stop - span.start == 1:
            text = str(span.start)
        else:
            text = f"{span.start}:{span.stop}"
        return f"{self.dims[axis]}={text}" if self.dims else text


def _ends(labels: Any, span: slice) -> list[Any]:
    return np.array([labels[span.start], labels[span.stop - 1]]).tolist()
