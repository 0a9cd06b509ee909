"""Correct each simulation by a fit that did not see it, and judge the result.

Factors are fitted to second moments. They are judged by the continuous ranked
probability score of the pixels and of the waves, and by the pixels' coverage.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from skcalib._core.fields.bands import Bands
from skcalib._core.fields.errors import N_TRANSFORMED, Errors, Ratio
from skcalib._core.fields.simulations import FieldSimulations
from skcalib._core.fields.units import Units, clear_masked, standardise
from skcalib._core.ranks import covered_share
from skcalib._core.typing import Array
from skcalib.calibration._acceptance.report import (
    NO_GAIN,
    WORSE_COVERAGE,
    WORSE_SCORE,
    WORSE_SHAPE,
)
from skcalib.calibration._field.correction import FieldCorrection

LEVEL = 0.9
# Harm counts if it is beyond noise and beyond these sizes, as for other calibrators.
_COVERAGE_LOSS, _SCORE_LOSS, _BAND_LOSS = 0.02, 0.005, 0.02
_HARM_LEVEL = 0.1  # Two-sided.
# Each step is the best of many candidates on these same folds, so its gain must be clear.
_GAIN_LEVEL = 0.002


class Outcome(NamedTuple):
    """What is left of the errors, and the scores, in the rows that are not far off."""

    maps: Array  # (4, n_folds, *planes), of `Errors.maps`.
    bands: Array  # (4, n_rows, n_channels, n_bands), of `Errors.band_sums`.
    pixel_scores: Array  # (n_rows, n_channels)
    band_scores: Array  # (n_rows, n_channels, n_bands)
    covered: Array  # (n_rows, n_channels)
    n_active: Array  # (n_rows, n_channels)

    def coverage(self) -> Ratio:
        """Return each channel's share of truths inside the central interval."""
        return Ratio.of(self.covered, self.n_active)


@dataclass(frozen=True, eq=False)
class FieldTrial:
    """Simulations that are dealt into folds; a fold of -1 leaves a row out."""

    sims: FieldSimulations
    units: Units
    bands: Bands
    fold: Array
    seed: int

    def run(self, corrections: Sequence[FieldCorrection]) -> Outcome:
        """Pass over the simulations with one correction for each fold."""
        function = partial(_try_row, units=self.units, bands=self.bands, seed=self.seed)
        results = self.sims.map(
            function, "Fitting", lambda rows: [corrections[k] for k in self.fold[rows]]
        )
        maps = np.zeros((4, self.fold.max() + 1, *self.sims.grid.planes), np.float32)
        kept = []
        for k, (own, *rest) in zip(self.fold, results, strict=True):
            if k >= 0:
                maps[:, k] += own
                kept.append(rest)
        bands, *scores = (np.array(part, float) for part in zip(*kept, strict=True))
        return Outcome(maps, bands.swapaxes(0, 1), *scores)

    def objection(self, new: Outcome, old: Outcome) -> str:
        """Return the reason not to take a step from ``old`` to ``new``, or ""."""
        ones = np.ones(len(new.covered))
        by_band = _relative_gain(new.band_scores, old.band_scores)
        pixels = _relative_gain(new.pixel_scores, old.pixel_scores)
        waves = by_band @ self.bands.counts / self.bands.counts.sum()
        sides = [np.sign(outcome.coverage().value - LEVEL) for outcome in (new, old)]
        expected = LEVEL * old.n_active
        nearer = sides[1] * (old.covered - expected) - sides[0] * (
            new.covered - expected
        )
        for reason, gain, loss in (
            (WORSE_COVERAGE, Ratio.of(nearer, old.n_active), _COVERAGE_LOSS),
            (
                WORSE_SCORE,
                Ratio.of(np.hstack([pixels, waves]), ones[:, None]),
                _SCORE_LOSS,
            ),
            (WORSE_SHAPE, Ratio.of(by_band, ones[:, None, None]), _BAND_LOSS),
        ):
            if np.any(
                gain.score(-loss) < -gain.critical(_HARM_LEVEL / gain.value.size)
            ):
                return reason
        gain = Ratio.of(np.sum(pixels + waves, axis=1), ones)
        return "" if gain.score() > gain.critical(_GAIN_LEVEL) else NO_GAIN


def _relative_gain(new: Array, old: Array) -> Array:
    unit = np.abs(old).mean(axis=0)
    return (old - new) / np.where(unit > 0, unit, np.inf)


def _try_row(
    row: int,
    members: Array,
    correction: FieldCorrection,
    *,
    units: Units,
    bands: Bands,
    seed: int,
) -> tuple[Array, ...]:
    standard = standardise(members, clear_masked(members, row), units)
    # In random order, neighbours are a fair pair even in a chain or in sorted draws.
    order = 1 + np.random.default_rng([seed, row]).permutation(len(members) - 1)
    given, active = Errors.of(standard, order), standard.active
    move = correction.move(given.mean) * active
    deviations = correction.rescale(given.deviations[:N_TRANSFORMED]) * active
    # Slopes add up, so each is fitted against the mean as it came.
    errors = given._replace(error=given.error - move, deviations=deviations)
    waves, size = errors.waves(bands), errors.weight**0.5
    below = np.count_nonzero(deviations < errors.error, axis=0)
    through = 1 + np.count_nonzero(deviations <= errors.error, axis=0)
    ends = (len(deviations) + 1) * (1 + np.array([-1, 1]) * LEVEL) / 2
    pixels = (
        _crps(deviations, errors.error) * size,
        covered_share(below, through, *ends) * active,
        active,
    )
    scores, covered, n_active = (
        part.reshape(len(active), -1).sum(axis=1) for part in pixels
    )
    by_band = bands.sums(_crps(waves[2], waves[0])) * size
    return (
        errors.maps(),
        errors.band_sums(bands, waves),
        scores,
        by_band,
        covered,
        n_active,
    )


def _crps(draws: Array, truth: Array) -> Array:
    """Score each element without bias, from the pairs of neighbouring draws."""
    between = np.abs(draws - np.roll(draws, 1, axis=0)).mean(axis=0)
    return np.abs(draws - truth).mean(axis=0) - between / 2
