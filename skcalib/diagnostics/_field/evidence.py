"""One exact p-value from all the reductions of a field.

Families of statistics share the resampled null law of their maximum (Westfall and
Young, 1993). Single pixels are too many to resample; a Chernoff bound on their sums of
independent ranks, with Bonferroni's correction, takes a small share of the error rate.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from skcalib._core.blocks import row_blocks
from skcalib._core.ranks import rank_scores
from skcalib._core.resampling import Resampler, pvalues, tail_scale
from skcalib._core.typing import Array
from skcalib.diagnostics._field.measure import Measured

# The bound falls so fast that 2% costs a pixel only 0.6 in z.
PIXEL_SHARE = 0.02
_BY_BAND = ("band power", "band mean", "data bands")


class Totals(NamedTuple):
    """The fields of `Measured`, over all simulations."""

    sums: dict[str, Array]  # (n_groups, n_candidates, ...)
    ranks: Array
    maps: Array  # Without the fits that are far off, as are the sizes.
    n_active: Array  # The simulations in each pixel of the maps.
    sizes: dict[str, Array]  # (n_sims, ...)


def add_up(rows: Iterable[Measured], engine: Resampler, far: Array) -> Totals:
    """Sum features within the engine's groups, which take the rows in turn."""
    n_groups, sizes = len(engine.groups), defaultdict(list)
    for row, measured in enumerate(rows):
        if not row:
            sums = {
                name: np.zeros((n_groups, *values.shape), np.float32)
                for name, values in measured.features.items()
            }
            ranks, maps = np.zeros((2, *measured.maps.shape))
            n_active = np.zeros(maps.shape[1:], np.int32)
        for name, values in measured.features.items():
            sums[name][row % n_groups] += values
        ranks += measured.ranks
        if not far[row]:
            maps += measured.maps
            n_active += measured.maps[1] > 0
        for name, values in measured.sizes.items():
            sizes[name].append(values)
    stacked = {name: np.array(values, float) for name, values in sizes.items()}
    for name in stacked.keys() - {"coverage", "outside"}:
        stacked[name] = stacked[name][~far]
    return Totals(sums, ranks, maps, n_active, stacked)


class Family(NamedTuple):
    """The observed z-scores of some statistics, and their adjusted p-values."""

    z: Array
    pvalues: Array

    @property
    def pvalue(self) -> float:
        return float(self.pvalues.min(initial=1))


def weigh(totals: Totals, engine: Resampler, n_members: int) -> dict[str, Family]:
    """Return every family's evidence, adjusted for all of them."""
    observed, scaled, maxima = {}, {}, []
    for name, sums in totals.sums.items():
        sums = _runs_of_bands(sums) if name in _BY_BAND else sums
        if not sums.size:
            continue
        z, largest = _z_scores(sums, engine)
        origin, unit = tail_scale(largest)
        observed[name], scaled[name] = z, (z**2 - origin) / unit
        maxima.append((largest - origin) / unit)
    null = np.max(maxima, axis=0)[:, None]
    families = {}
    for name, z in observed.items():
        flat = scaled[name].ravel()
        parts = row_blocks(len(flat), len(null), max_size=2**22)
        found = np.concatenate([pvalues(flat[part], null) for part in parts])
        families[name] = Family(
            z, np.minimum(found.reshape(z.shape) / (1 - PIXEL_SHARE), 1)
        )
    count = totals.ranks[3]
    for k, name in enumerate(["pixel location", "pixel spread"]):
        log_tail = _log_tail(totals.ranks[k], count, rank_scores(n_members)[:, k])
        n_tests = 4 * max(int(np.count_nonzero(count)), 1)  # Two scores, and two sides.
        adjusted = np.exp(np.minimum(log_tail + np.log(n_tests / PIXEL_SHARE), 0))
        families[name] = Family(
            totals.ranks[k] / np.sqrt(np.maximum(count, 1)), adjusted
        )
    return families


def _runs_of_bands(sums: Array) -> Array:
    """Replace the last axis by its sums over every run of neighbours."""
    sums = sums - sums.mean(axis=1, keepdims=True)
    running = np.cumsum(np.insert(sums, 0, 0, axis=-1), axis=-1, dtype=np.float64)
    start, stop = np.triu_indices(running.shape[-1], 1)
    return running[..., stop] - running[..., start]


def _z_scores(sums: Array, engine: Resampler) -> tuple[Array, Array]:
    """Return the observed z-scores, and the largest square in each resample."""
    flat = sums.reshape(*sums.shape[:2], -1)
    observed, largest = [], np.zeros(engine.n_resamples + 1, np.float32)
    for part in row_blocks(flat.shape[2], len(largest), max_size=2**20):
        z = engine.z_scores(flat[..., part])
        observed.append(z[0].copy())
        largest = np.maximum(largest, np.max(z**2, axis=1))
    return np.concatenate(observed).reshape(sums.shape[2:]), largest


def _log_tail(sums: Array, count: Array, scores: Array) -> Array:
    """Bound the log chance that ``count`` uniform ``scores`` sum as far out."""
    found = np.zeros(sums.shape)
    sizes = np.geomspace(0.01, 30, 48)
    # Any tilt gives a bound, and the best of a grid is close to the best of all.
    tilts = np.concatenate([sizes, -sizes])
    cumulants = logsumexp(np.outer(tilts, scores), axis=1) - np.log(len(scores))
    for tilt, cumulant in zip(tilts, cumulants, strict=True):
        np.minimum(found, count * cumulant - tilt * sums, out=found)
    return found
