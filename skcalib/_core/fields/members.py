"""Choose the draws of a field that are as good as independent.

A statistic that pools thousands of pixels feels a dependence far too weak to show in
any one of them. So beside the usual check of a few summaries, whole bands are checked.
"""

from functools import partial
from math import ceil
from typing import NamedTuple
from zlib import crc32

import numpy as np
from scipy.special import stdtrit

from skcalib._core.draws.repeats import can_drop_copies, drop_copies
from skcalib._core.draws.selection import member_sources
from skcalib._core.draws.thinning import Thinning, find_thinning, thinning_note
from skcalib._core.fields.bands import Bands
from skcalib._core.fields.simulations import FieldSimulations
from skcalib._core.fields.units import (
    Units,
    clear_masked,
    rounding_floor,
    standardise,
    whitened,
)
from skcalib._core.notes import Note
from skcalib._core.typing import Array

# As in the thinning of any other draws.
_FALSE_THINNING_RATE, _TOLERATED_SHIFT = 1e-4, 0.2
_N_LONG_WAVES = 8


class Chosen(NamedTuple):
    """Each simulation's members, as `member_sources` gives them; None for all."""

    sources: Array | None
    frozen: Array
    notes: list[Note]


def choose_members(
    sims: FieldSimulations, units: Units, rng: np.random.Generator
) -> Chosen:
    """Thin autocorrelated draws, and drop the copies that resampling made."""
    n_sims, n_draws = sims.n_sims, sims.n_draws
    if sims.thin != "auto" or n_draws < 4:
        return Chosen(None, np.zeros(n_sims, bool), [])
    bands = Bands(sims.grid.spatial, per_octave=1)
    series, keys, moments = [], [], np.zeros((2, len(bands), n_draws // 2))
    function = partial(_describe_row, units=units, bands=bands)
    for summaries, key, correlation in sims.map(function, "Checking chains"):
        series.append(summaries)
        keys.append(key)
        moments += correlation, correlation**2
    thinning = find_thinning(
        np.stack(series), "auto", are_chains=sims.draws.n_chains > 1
    )
    if not thinning.is_ordered:
        n_waves = bands.counts * sims.grid.n_channels
        step, time = _pooled_step(moments, n_waves, n_sims, n_draws)
        thinning = thinning._replace(
            step=np.maximum(thinning.step, step), time=np.maximum(thinning.time, time)
        )
    kept, notes = thinning.kept(n_draws), _notes(thinning, n_draws)
    truth, draws = np.split(np.array(keys, float)[..., None], [1], axis=1)
    if thinning.usual_step < n_draws and can_drop_copies(draws, truth[:, 0]):
        kept = drop_copies(draws, truth[:, 0], kept, rng)
        text = "Draws repeat one another but not the truth; the copies were dropped."
        notes.append(Note(text, "repeats"))
    return Chosen(
        None if kept.all() else member_sources(kept, rng), thinning.frozen, notes
    )


def _notes(thinning: Thinning, n_draws: int) -> list[Note]:
    texts = {"thinning": thinning_note(thinning, n_draws)}
    if thinning.is_ensemble:
        texts["ensemble"] = (
            "Each fit's draws differ in parts, which were tested as one ensemble. If "
            "they are chains, they have not mixed."
        )
    return [Note(text, kind) for kind, text in texts.items() if text]


def _describe_row(
    row: int, members: Array, *, units: Units, bands: Bands
) -> tuple[Array, list[int], Array]:
    """Return the draws' summaries, every member's checksum, and bands' correlograms."""
    masked = clear_masked(members, row)
    keys = [crc32(member.data) for member in members]
    deviations, _, active = standardise(members[1:], masked, units)
    n_draws = len(deviations)
    waves = whitened(
        bands.waves(deviations), rounding_floor(deviations, active, units)
    )[0]
    waves = waves.reshape(n_draws, len(active), -1)
    labels, lags = (
        bands.labels.ravel(),
        np.abs(np.subtract(*np.indices((n_draws,) * 2))),
    )
    n_pairs = np.bincount(lags.ravel())
    powers, correlations = [], []
    for band in range(len(bands)):
        values = waves.take(np.flatnonzero(labels == band), axis=2).reshape(n_draws, -1)
        gram = values @ values.T / values.shape[1]
        power = np.diagonal(gram)
        # Half the variogram. Draws in random order give it one mean at every lag.
        halves = np.bincount(lags.ravel(), (power - gram).ravel()) / n_pairs
        far = np.average(
            halves[n_draws // 2 + 1 :], weights=n_pairs[n_draws // 2 + 1 :]
        )
        powers.append(power)
        correlations.append(far - halves[1 : n_draws // 2 + 1])
    longest = np.argsort(labels, kind="stable")[:_N_LONG_WAVES]
    long_waves = waves[..., longest].sum(axis=1)
    return np.column_stack([long_waves, *powers]), keys, np.array(correlations)


def _pooled_step(
    moments: Array, n_waves: Array, n_sims: int, n_draws: int
) -> tuple[int, float]:
    """Return the step that every band needs, and the longest autocorrelation time."""
    mean, square = moments / n_sims
    error = np.sqrt(np.maximum(square - mean**2, 1e-12) / (n_sims - 1))
    critical = -stdtrit(n_sims - 1, _FALSE_THINNING_RATE / 2 / mean.size)
    step, time = 1, 1.0
    for band, clear in enumerate(np.abs(mean) > critical * error):
        if not clear.any():
            continue
        lag = 1 + int(np.flatnonzero(clear)[-1])
        # Beyond the last clear lag, the correlation is taken to decay geometrically.
        rate = min(abs(mean[band, lag - 1]) ** (1 / lag), 0.999)
        steps = np.arange(lag + 1, n_draws)
        excess = 4 * rate**steps / (1 - rate**steps) / np.ceil(n_draws / steps)
        enough = excess * np.sqrt(n_sims * n_waves[band] / 2) <= _TOLERATED_SHIFT
        step = max(step, int(steps[enough][0]) if enough.any() else n_draws)
        time = max(time, 1 + 2 * float(np.abs(mean[band, :lag]).sum()))
    # The longest step that keeps as many draws costs nothing.
    n_kept = ceil(n_draws / step)
    return (n_draws if n_kept == 1 else max(step, (n_draws - 1) // (n_kept - 1))), time
