"""Causes that lie in a region: a bias, or a spread unlike that of the rest."""

from typing import NamedTuple

import numpy as np

from skcalib._core.fields.errors import Ratio
from skcalib._core.fields.grid import Box
from skcalib._core.typing import Array
from skcalib.diagnostics._explain.findings import SECOND_LEVEL
from skcalib.diagnostics._field.case import (
    Case,
    Cause,
    Figures,
    as_sds,
    divergence,
    with_interval,
)
from skcalib.diagnostics._field.regions import find_boxes

_MAX_SEEDS = 200
_SHIFTS, _SPREADS = ("block means", "pixel location"), ("local spread", "pixel spread")


class _Region(NamedTuple):
    box: Box
    text: str
    figures: Figures
    size: float  # Of one pixel's fault.
    is_clear: bool


def regional_causes(case: Case) -> list[Cause]:
    """Find the boxes that stand out, and measure them in one more pass."""
    with np.errstate(divide="ignore"):
        logs = np.clip(np.log(case.sizes.spread), -3, 3)
    for plane in logs:
        known = plane[~np.isnan(plane)]
        plane -= np.median(known) if known.size else 0
    shifted = find_boxes(case.families[_SHIFTS[1]].z, _seeds(case, *_SHIFTS))
    unusual = np.nan_to_num(logs) * np.sqrt(case.sizes.count)
    scaled = find_boxes(unusual, _seeds(case, *_SPREADS))
    if not shifted and not scaled:
        return []
    wholes = [(box[0], *(slice(0, n) for n in case.grid.spatial)) for box in scaled]
    sums = case.measure_boxes([*shifted, *scaled, *wholes])
    of_shifted, inside, whole = np.split(
        sums, np.cumsum([len(shifted), len(scaled)]), 1
    )
    channels = [box[0] for box in scaled]
    outside = whole - np.equal.outer(channels, channels) @ inside
    biases = [_bias(case, box, of_shifted[:, k]) for k, box in enumerate(shifted)]
    spreads = [
        _spread(case, box, inside[:, k], outside[:, k]) for k, box in enumerate(scaled)
    ]
    narrow = [region for region in spreads if region.figures.values[0] > 1]
    wide = [region for region in spreads if region.figures.values[0] < 1]
    return [
        _joined(case, regions, kind, families, topic)
        for regions, kind, families, topic in (
            (biases, "bias", _SHIFTS, "bias"),
            (narrow, "too_narrow", _SPREADS, "regions"),
            (wide, "too_wide", _SPREADS, "regions"),
        )
        if regions
    ]


def _seeds(case: Case, blocks: str, pixels: str) -> list[Box]:
    """Return the windows and pixels that reject, the strongest first."""
    found: list[tuple[float, Box]] = []
    for name in (blocks, pixels):
        z, pvalues = case.families[name]
        rejected = np.flatnonzero(pvalues <= case.alpha)
        for k in rejected[np.argsort(-np.abs(z.flat[rejected]))[:_MAX_SEEDS]]:
            channel, *index = map(int, np.unravel_index(k, z.shape))
            spans = [slice(i, i + 1) for i in index]
            box = case.windows.boxes[index[0]] if name == blocks else spans
            found.append((abs(z.flat[k]), (channel, *box)))
    return [box for _, box in sorted(found, key=lambda pair: -pair[0])]


def _needed(case: Case, ratio: Ratio) -> float:
    """Return the score that is clear in a box that was chosen among so many."""
    return ratio.critical(SECOND_LEVEL / case.grid.size)


def _bias(case: Case, box: Box, sums: Array) -> _Region:
    error, weight, _, variance = sums.T
    mean = Ratio.of(-error, weight)
    with np.errstate(divide="ignore", invalid="ignore"):
        values = mean.interval() / np.sqrt(Ratio.of(variance, weight).value)
    side = "high" if mean.value > 0 else "low"
    text = (
        f"In {case.grid.box_name(box)} the draws are too {side} by "
        f"{with_interval(np.sign(mean.value) * values)} of their sds"
    )
    size = float(np.nan_to_num(values[0], posinf=1e6, neginf=1e6)) ** 2 / 2
    is_clear = bool(abs(mean.score()) > _needed(case, mean))
    return _Region(box, text, Figures("bias", values, 0), size, is_clear)


def _spread(case: Case, box: Box, inside: Array, outside: Array) -> _Region:
    n_sims = len(inside)  # The squares are about their own mean.
    ratio, rest = (
        Ratio.of(sums[:, 2] * n_sims / (n_sims - 1), sums[:, 3])
        for sums in (inside, outside)
    )
    own, others = ratio.log(), rest.log()
    contrast = own._replace(error=np.hypot(own.error, others.error))
    score = np.abs([contrast.score(others.value), own.score()]).min()
    if np.isinf(ratio.value):  # The draws do not move there.
        score = np.inf
    values = as_sds(own) if np.isfinite(own.value) else np.full(3, ratio.value)
    text = (
        f"In {case.grid.box_name(box)} the errors' sd is {with_interval(values)} times "
        f"the draws', against {np.exp(others.value / 2):.2f} elsewhere"
    )
    size, is_clear = float(divergence(ratio.value)), bool(score > _needed(case, own))
    return _Region(box, text, Figures("spread", values, 1), size, is_clear)


def _joined(
    case: Case, regions: list[_Region], kind: str, families: tuple[str, str], topic: str
) -> Cause:
    """Make one cause of the clear regions, or else of the first."""

    def size(region: _Region) -> float:
        return region.size * int(np.count_nonzero(case.sizes.count[region.box]))

    clear = sorted((r for r in regions if r.is_clear), key=size, reverse=True)
    shown = clear or regions[:1]
    texts, names = [r.text for r in shown], [case.grid.box_name(r.box) for r in shown]
    found = case.finding(kind, families, topic, texts, names, shown[0].figures)
    return Cause(found, sum(map(size, shown)), bool(clear))
