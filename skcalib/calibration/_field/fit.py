"""Fit a field's correction step by step, and keep each step that helps."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from skcalib._core.fields.bands import Bands
from skcalib._core.fields.errors import NO_SPREAD, Ratio
from skcalib._core.fields.members import choose_members
from skcalib._core.fields.simulations import FieldSimulations
from skcalib._core.fields.support import FieldBounds
from skcalib._core.fields.units import Units, survey
from skcalib._core.limits import progress_bar
from skcalib._core.random import draw_seed
from skcalib._core.typing import Array
from skcalib.calibration._acceptance import N_FOLDS, CorrectionReport
from skcalib.calibration._acceptance.report import NO_GAIN
from skcalib.calibration._field.correction import FieldCorrection
from skcalib.calibration._field.edges import periodic_axes
from skcalib.calibration._field.estimates import by_band, by_pixel, relative_to_median
from skcalib.calibration._field.trial import LEVEL, FieldTrial, Outcome

_BANDS_PER_OCTAVE = 32  # The finest; they are merged as the evidence requires.
# A mask spills power between bands, and a map of scales moves the spectrum, so a
# second round mends what the first left.
_N_ROUNDS = 2
# What is reported as a remaining fault, if it is beyond noise too.
_POWER_GAP, _COVERAGE_GAP, _FAULT_LEVEL = 0.1, 0.03, 0.001
_SHARE_ON_BOUNDS, _ROWS_FOR_BOUNDS = 0.01, 50

Corrections = list[FieldCorrection]  # One without each fold, then one from all rows.


def fit_field(
    sims: FieldSimulations, rng: np.random.Generator
) -> tuple[FieldCorrection, Units, Bands, CorrectionReport]:
    """Return the correction, the units and bands that it works in, and an account."""
    surveyed, grid = survey(sims), sims.grid
    units, far = surveyed.units, surveyed.far
    periodic = periodic_axes(sims, units)
    bands = Bands(
        grid.spatial, per_octave=_BANDS_PER_OCTAVE, least=1, periodic=periodic
    )
    fold = np.full(sims.n_sims, -1)
    fold[~far] = rng.permutation(np.count_nonzero(~far)) % N_FOLDS
    sources, notes = _independent_draws(sims, units, rng)
    trial = FieldTrial(sims, units, bands, sources, fold, draw_seed(rng))

    with progress_bar("Fitting", 1 + len(_STEPS) * _N_ROUNDS) as bar:
        identity = FieldCorrection.identity(bands, grid.planes)
        outcome = trial.run([identity] * N_FOLDS)
        bar.update()
        _, variance, _, square, noise = outcome.bands
        signal = np.nan_to_num(Ratio.of(square - noise, variance - noise).value)
        identity = identity._replace(signal=signal.clip(0, 1e8))
        before, current = outcome.coverage().value, [identity] * (N_FOLDS + 1)
        verdicts: dict[str, str] = {}
        tried: set[str] = set()
        for name, propose in bar.over([*_STEPS.items()] * _N_ROUNDS):
            if name in tried:  # Nothing has changed since.
                continue
            tried.add(name)
            if (proposed := propose(trial, outcome, current)) is None:
                continue
            new = trial.run(proposed[:-1])
            if reason := trial.objection(new, outcome):
                verdicts.setdefault(name, reason)
            else:
                current, outcome, verdicts[name], tried = proposed, new, "", set()

    applied = tuple(name for name, reason in verdicts.items() if not reason)
    held = {name: reason for name, reason in verdicts.items() if reason}
    harms = [reason for reason in held.values() if reason != NO_GAIN]
    after = outcome.coverage().value
    report = CorrectionReport(
        applied={grid.name: applied} if applied else {},
        held_back={grid.name: (tuple(held), [*harms, NO_GAIN][0])} if held else {},
        coverage={
            grid.channel_name(c): (float(before[c]), float(after[c]))
            for c in np.flatnonzero(~np.isnan(before)).tolist()
        },
        remaining=(
            *_remaining(trial, outcome, int(far.sum())),
            *_left_on_bounds(sims),
            *notes * bool(applied),
        ),
    )
    return current[-1], units, bands, report


def _independent_draws(
    sims: FieldSimulations, units: Units, rng: np.random.Generator
) -> tuple[Array, list[str]]:
    """Return each row's members, and a caveat if its draws have to be dependent."""
    every = np.tile(np.arange(1 + sims.n_draws), (sims.n_sims, 1))
    sources = choose_members(sims, units, rng).sources
    if sources is None:
        return every, []
    if sources.shape[1] > 2:
        return sources, []
    return every, [
        "The chains are too short to thin, so the correction also makes up for what "
        "they have not explored, and suits only chains of this length."
    ]


def _each(
    current: Corrections,
    estimates: Array | None,
    update: Callable[[FieldCorrection, Array], dict[str, Any]],
) -> Corrections | None:
    if estimates is None:
        return None
    pairs = zip(current, estimates, strict=True)
    return [old._replace(**update(old, estimate)) for old, estimate in pairs]


def _by_fold(trial: FieldTrial, sums: Array, unit: Array) -> Array:
    """Sum (k, n_rows, n_channels, n_bands) by fold, with each wave's ``unit`` as 1."""
    mean, fold = unit.mean(axis=0), trial.fold[trial.fold >= 0]
    weight = trial.bands.counts / np.where(mean > 0, mean, np.inf)
    return (
        np.stack([sums[:, fold == k].sum(axis=1) for k in range(N_FOLDS)], 1) * weight
    )


def _shift(
    trial: FieldTrial, outcome: Outcome, current: Corrections
) -> Corrections | None:
    found = by_pixel(*outcome.maps[:2], is_spread=False)
    return _each(current, found, lambda old, shift: {"shift": old.shift + shift})


def _slope(
    trial: FieldTrial, outcome: Outcome, current: Corrections
) -> Corrections | None:
    sums = _by_fold(trial, outcome.bands[2:4], outcome.bands[0])
    found = by_band(*sums, is_spread=False)
    return _each(
        current, found, lambda old, s: {"slope": old.slope + s + old.slope * s}
    )


def _scale(
    trial: FieldTrial, outcome: Outcome, current: Corrections
) -> Corrections | None:
    # The level that the whole field shares is left to the bands.
    squares, variance = outcome.maps[2:]
    found = by_pixel(squares, relative_to_median(squares, variance), is_spread=True)
    return _each(current, found, lambda old, s: {"scale": old.scale * np.exp(s / 2)})


def _gain(
    trial: FieldTrial, outcome: Outcome, current: Corrections
) -> Corrections | None:
    _, variance, _, _, noise = outcome.bands
    # No scale changes the share of the errors that is the mean's own noise.
    share = np.nan_to_num(Ratio.of(noise, variance).value).clip(0, 0.99)

    def update(old: FieldCorrection, spread: Array) -> dict[str, Any]:
        factor = 1 + np.expm1(spread) / (1 - share)
        # Draws that were far too wide leave little but that noise.
        factor = np.maximum(factor, np.exp(spread) / 4)
        return {"gain": (old.gain * np.sqrt(factor)).astype(np.float32)}

    sums = _by_fold(trial, outcome.bands[:2], outcome.bands[1])
    return _each(current, by_band(*sums, is_spread=True), update)


_STEPS = {
    "a map of shifts": _shift,
    "a factor on each band of the mean": _slope,
    "a map of scales": _scale,
    "a scale for each band": _gain,
}


def _remaining(trial: FieldTrial, outcome: Outcome, n_far: int) -> tuple[str, ...]:
    """Describe the clearest faults that the held-out rows still have."""
    grid, bands, faults = trial.sims.grid, trial.bands, []
    coverage = outcome.coverage()
    gaps = _beyond(coverage, LEVEL, _COVERAGE_GAP)
    if gaps.any():
        c = int(np.argmax(gaps))
        faults.append(
            f"The 90% intervals of {grid.channel_name(c)} cover "
            f"{coverage.value[c]:.0%}."
        )
    merge = bands.merged()
    power = Ratio.of(*outcome.bands[:2] @ merge)
    gaps = _beyond(power.log(), 0, _POWER_GAP)
    if gaps.any():
        c, b = map(int, np.unravel_index(np.argmax(gaps), gaps.shape))
        first, last = np.flatnonzero(merge[:, b])[[0, -1]]
        faults.append(
            f"At {bands.words(first, last, grid.unit)} the errors of "
            f"{grid.channel_name(c)} have {power.value[c, b]:.2g} times the "
            "power of the draws."
        )
    squares, variance = outcome.maps[2:].sum(axis=1)
    if n_stuck := np.count_nonzero(variance < NO_SPREAD * squares):
        faults.append(
            f"The draws have no spread to rescale in {n_stuck:,} {grid.unit}."
        )
    if n_far:
        faults.append(
            f"The errors of {n_far} fits are over ten times the usual ones. They were "
            "left out, and no rescaling mends them."
        )
    return tuple(faults)


def _left_on_bounds(sims: FieldSimulations) -> list[str]:
    """Tell of the pixels that neither the correction nor its figures reach."""
    if (bounds := sims.free_within) is None:
        return []
    shares = replace(sims, free_within=None).map(
        partial(_share_on_bound, bounds=bounds),
        "Reading bounds",
        every=ceil(sims.n_sims / _ROWS_FOR_BOUNDS),
    )
    if (share := np.mean(list(shares))) <= _SHARE_ON_BOUNDS:
        return []
    return [
        f"In {share:.0%} of the {sims.grid.unit} a draw or the truth is on a bound. "
        "The coverage given leaves those out, and a posterior that touches a bound is "
        "not corrected. Correct the field before it is clipped."
    ]


def _share_on_bound(row: int, members: Array, *, bounds: FieldBounds) -> float:
    return float(np.isinf(bounds.to_free(members, row)).any(axis=0).mean())


def _beyond(ratio: Ratio, expected: float, gap: float) -> Array:
    """Return by how much each value is clearly further off than ``gap``, or 0."""
    reach = gap + ratio.critical(_FAULT_LEVEL / ratio.value.size) * ratio.error
    with np.errstate(invalid="ignore"):
        return np.maximum(np.nan_to_num(np.abs(ratio.value - expected) - reach), 0)
