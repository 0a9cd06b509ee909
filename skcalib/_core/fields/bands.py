"""Bands of spatial frequency, in an orthonormal basis of real waves.

The cosine transform continues a field by reflection, so the edges of one that is not
periodic leak little power into small scales (Denis, Cote and Laprise, 2002). Along a
periodic axis the Hartley transform (Bracewell, 1983) leaks none.
"""

from collections.abc import Sequence

import numpy as np
from scipy import fft, sparse

from skcalib._core.typing import Array


def to_waves(
    values: Array, periodic: Sequence[bool], *, inverse: bool = False
) -> Array:
    """Transform the last ``len(periodic)`` axes."""
    for axis, wraps in enumerate(periodic, -len(periodic)):
        if wraps:
            spectrum = fft.fft(values, axis=axis, norm="ortho")
            values = spectrum.real - spectrum.imag
        else:
            values = (fft.idct if inverse else fft.dct)(values, axis=axis, norm="ortho")
    return values


def frequencies(shape: Sequence[int], periodic: Sequence[bool]) -> Array:
    """Return each wave's frequency, in cycles per pixel."""
    axes = [
        fft.fftfreq(n) if wraps else np.arange(n) / (2 * n)
        for n, wraps in zip(shape, periodic, strict=True)
    ]
    return np.sqrt(sum(f**2 for f in np.ix_(*axes)))


def merge_small(counts: Array, least: int) -> Array:
    """Group neighbouring bands, from the lowest up, until each has ``least`` waves."""
    groups, group, held = np.empty(len(counts), np.intp), 0, 0
    for band, count in enumerate(counts):
        groups[band], held = group, held + count
        if held >= least:
            group, held = group + 1, 0
    return np.minimum(groups, max(group - 1, 0))  # A remainder joins the last.


class Bands:
    """The waves of a grid, grouped by the logarithm of their frequency."""

    def __init__(
        self,
        shape: Sequence[int],
        *,
        per_octave: int = 2,
        least: int = 3,
        periodic: Sequence[bool] | None = None,
    ) -> None:
        self.periodic = tuple(periodic or [False] * len(shape))
        frequency = frequencies(shape, self.periodic).ravel()
        with np.errstate(divide="ignore"):
            level = np.floor(per_octave * np.log2(frequency) + 1e-9)
        _, labels, counts = np.unique(level, return_inverse=True, return_counts=True)
        labels = merge_small(counts, least)[labels]
        self.labels, self.counts = labels.reshape(shape), np.bincount(labels)
        self._members = sparse.csr_array(
            (np.ones(len(labels), np.float32), (labels, np.arange(len(labels))))
        )
        ordered, ends = np.sort(frequency), np.cumsum(self.counts)
        self.low, self.high = ordered[ends - self.counts], ordered[ends - 1]
        self.middle = np.bincount(labels, frequency) / self.counts

    def __len__(self) -> int:
        return len(self.counts)

    def waves(self, values: Array) -> Array:
        """Return the coefficients of fields (..., *shape)."""
        return to_waves(values, self.periodic)

    def sums(self, values: Array) -> Array:
        """Sum (..., *shape) within each band, to (..., n_bands)."""
        lead = values.shape[: values.ndim - self.labels.ndim]
        flat = values.reshape(-1, self.labels.size)
        return (self._members @ flat.T).T.reshape(*lead, -1)

    def merged(self) -> Array:
        """Return the matrix (n_bands, k) that joins fine bands into half octaves."""
        with np.errstate(divide="ignore"):
            level = np.floor(2 * np.log2(self.middle) + 1e-9)
        return np.equal.outer(level, np.unique(level))

    def words(self, first: int, last: int, unit: str) -> str:
        """Describe a run of bands by its wavelengths."""
        if first == 0:
            if last == len(self) - 1:
                return "all scales"
            if not self.high[last]:
                return "the scale of the whole field"
            return f"wavelengths of {_round(1 / self.high[last])} {unit} or more"
        longest, shortest = _round(1 / self.low[first]), _round(1 / self.high[last])
        if last == len(self) - 1:
            return f"wavelengths of {longest} {unit} or less"
        return (
            f"wavelengths of {' to '.join(dict.fromkeys([shortest, longest]))} {unit}"
        )


def _round(length: float) -> str:
    return f"{length:,.0f}" if length >= 9.95 else f"{length:.2g}"
