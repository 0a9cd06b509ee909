"""Find the boxes in which a map stands out, and measure the errors inside them."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from skcalib._core.fields.errors import Errors
from skcalib._core.fields.grid import Box
from skcalib._core.fields.simulations import FieldSimulations
from skcalib._core.fields.units import Units, clear_masked, standardise
from skcalib._core.typing import Array

MAX_BOXES = 5


def find_boxes(values: Array, seeds: Iterable[Box]) -> list[Box]:
    """Grow some seeds into disjoint boxes in which ``values`` (*planes) are far from 0.

    Each side moves in turn to where the sum over the root of the area is largest, as
    in a scan statistic (Kulldorff, 1997).
    """
    found: list[Box] = []
    values = values.copy()
    for seed in seeds:
        if len(found) == MAX_BOXES:
            break
        if any(_overlap(seed, other) for other in found):
            continue
        channel, *spans = seed
        sign = np.sign(values[seed].sum())
        grown = (channel, *_climb(sign * values[channel], spans))
        # What surrounds a box that was taken out would grow around it again.
        found.append(seed if any(_overlap(grown, other) for other in found) else grown)
        values[found[-1]] = 0
    return found


def _climb(values: Array, spans: list[slice]) -> list[slice]:
    for _ in range(10):
        before = list(spans)
        for axis in range(values.ndim):
            slab = values[(*spans[:axis], slice(None), *spans[axis + 1 :])]
            profile = (
                np.moveaxis(slab, axis, 0).reshape(values.shape[axis], -1).sum(axis=1)
            )
            stop = spans[axis].stop
            start = stop - _best_length(profile[:stop][::-1])
            spans[axis] = slice(start, start + _best_length(profile[start:]))
        if spans == before:
            break
    return spans


def _best_length(profile: Array) -> int:
    return 1 + int(
        np.argmax(profile.cumsum() / np.sqrt(np.arange(1, len(profile) + 1)))
    )


def _overlap(first: Box, second: Box) -> bool:
    return first[0] == second[0] and all(
        a.start < b.stop and b.start < a.stop
        for a, b in zip(first[1:], second[1:], strict=True)
    )


def box_sums(
    sims: FieldSimulations, units: Units, sources: Array, boxes: list[Box], shift: Array
) -> Array:
    """Sum `Errors.maps` to (n_sims, n_boxes, 4), with squares about ``shift``."""
    function = partial(_sums_of_row, units=units, boxes=boxes, shift=shift)
    return np.array(list(sims.map(function, "Measuring regions", sources.__getitem__)))


def _sums_of_row(
    row: int,
    members: Array,
    source: Array,
    *,
    units: Units,
    boxes: list[Box],
    shift: Array,
) -> list[list[float]]:
    members = members[np.unique(source)]
    standard = standardise(members, clear_masked(members, row), units)
    errors = Errors.of(standard, np.arange(1, len(members)))
    maps = errors.maps()
    maps[2] = errors.square(errors.error - shift) * errors.active
    return [[float(part[box].sum(dtype=np.float64)) for part in maps] for box in boxes]
