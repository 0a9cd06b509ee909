"""Fit a field's correction step by step, and keep each step that helps."""

from collections.abc import Callable

import numpy as np

from skcalib._core.fields.bands import Bands
from skcalib._core.fields.errors import Ratio
from skcalib._core.fields.simulations import FieldSimulations
from skcalib._core.fields.units import Units, survey
from skcalib._core.random import draw_seed
from skcalib._core.typing import Array
from skcalib.calibration._acceptance import N_FOLDS, CorrectionReport
from skcalib.calibration._acceptance.report import NO_GAIN
from skcalib.calibration._field.correction import FieldCorrection
from skcalib.calibration._field.edges import periodic_axes
from skcalib.calibration._field.estimates import by_band, by_pixel
from skcalib.calibration._field.trial import LEVEL, FieldTrial, Outcome

_BANDS_PER_OCTAVE = 8  # The finest; they are merged as the evidence requires.
# A mask spills power between bands, and a map of scales moves the spectrum, so a
# second round mends what the first left.
_N_ROUNDS = 2
# What is reported as a remaining fault, if it is beyond noise too.
_POWER_GAP, _COVERAGE_GAP, _FAULT_LEVEL = 0.1, 0.03, 0.001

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
    trial = FieldTrial(sims, units, bands, fold, draw_seed(rng))

    current = [FieldCorrection.identity(bands, grid.planes)] * (N_FOLDS + 1)
    outcome = trial.run(current)
    before, verdicts, n_taken = outcome.coverage().value, {}, 0
    tried: dict[str, int] = {}
    for name, propose in [*_STEPS.items()] * _N_ROUNDS:
        if tried.get(name) == n_taken:  # Nothing has changed since.
            continue
        tried[name] = n_taken
        if (proposed := propose(trial, outcome, current)) is None:
            continue
        new = trial.run(proposed)
        if reason := trial.objection(new, outcome):
            verdicts.setdefault(name, reason)
        else:
            current, outcome, verdicts[name], n_taken = proposed, new, "", n_taken + 1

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
        remaining=_remaining(trial, outcome, int(far.sum())),
    )
    return current[-1], units, bands, report


def _each(
    current: Corrections,
    estimates: Array | None,
    part: str,
    combine: Callable[[Array, Array], Array],
) -> Corrections | None:
    if estimates is None:
        return None
    return [
        correction._replace(**{part: combine(getattr(correction, part), estimate)})
        for correction, estimate in zip(current, estimates, strict=True)
    ]


def _widened(factor: Array, spread: Array) -> Array:
    return factor * np.exp(spread / 2)


def _in_bands(
    trial: FieldTrial, top: Array, bottom: Array, unit: Array, is_spread: bool
) -> Array | None:
    total, counts = unit.sum(axis=0), trial.bands.counts
    weight = counts / np.where(total > 0, total, np.inf)
    fold = trial.fold[trial.fold >= 0]
    return by_band(top * weight, bottom * weight, fold, counts, is_spread=is_spread)


def _shift(
    trial: FieldTrial, outcome: Outcome, current: Corrections
) -> Corrections | None:
    return _each(current, by_pixel(*outcome.maps[:2], is_spread=False), "shift", np.add)


def _slope(
    trial: FieldTrial, outcome: Outcome, current: Corrections
) -> Corrections | None:
    squares, _, product, signal = outcome.bands
    return _each(
        current, _in_bands(trial, product, signal, squares, False), "slope", np.add
    )


def _gain(
    trial: FieldTrial, outcome: Outcome, current: Corrections
) -> Corrections | None:
    squares, variance = outcome.bands[:2]
    return _each(
        current, _in_bands(trial, squares, variance, variance, True), "gain", _widened
    )


def _scale(
    trial: FieldTrial, outcome: Outcome, current: Corrections
) -> Corrections | None:
    return _each(
        current, by_pixel(*outcome.maps[2:], is_spread=True), "scale", _widened
    )


_STEPS = {
    "a map of shifts": _shift,
    "a factor on each band of the mean": _slope,
    "a scale for each band": _gain,
    "a map of scales": _scale,
}


def _remaining(trial: FieldTrial, outcome: Outcome, n_far: int) -> tuple[str, ...]:
    """Describe the clearest faults that the held-out rows still have."""
    grid, bands, faults = trial.sims.grid, trial.bands, []
    coverage = outcome.coverage()
    gaps = _beyond(coverage, LEVEL, _COVERAGE_GAP)
    if gaps.any():
        c = int(np.argmax(gaps))
        faults.append(
            f"The 90% intervals of {grid.channel_name(c)} cover {coverage.value[c]:.0%}."
        )
    power = Ratio.of(*outcome.bands[:2])
    gaps = _beyond(power.log(), 0, _POWER_GAP)
    if gaps.any():
        c, b = map(int, np.unravel_index(np.argmax(gaps), gaps.shape))
        faults.append(
            f"At {bands.words(b, b, grid.unit)} the errors of {grid.channel_name(c)} have "
            f"{power.value[c, b]:.2g} times the power of the draws."
        )
    squares, variance = (
        outcome.maps[2:].sum(axis=1).reshape(2, grid.n_channels, -1).sum(axis=2)
    )
    for c in np.flatnonzero((squares > 0) & (variance == 0)).tolist():
        faults.append(f"The draws of {grid.channel_name(c)} have no spread to rescale.")
    if n_far:
        faults.append(
            f"The errors of {n_far} fits are over ten times the usual ones. They were "
            "left out, and no rescaling mends them."
        )
    return tuple(faults)


def _beyond(ratio: Ratio, expected: float, gap: float) -> Array:
    """Return by how much each value is clearly further off than ``gap``, or 0."""
    reach = gap + ratio.critical(_FAULT_LEVEL / ratio.value.size) * ratio.error
    with np.errstate(invalid="ignore"):
        return np.maximum(np.nan_to_num(np.abs(ratio.value - expected) - reach), 0)
