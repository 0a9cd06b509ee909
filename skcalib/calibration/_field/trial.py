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
# Each step is the best of many candidates on these folds, so its gain must be clear.
_GAIN_LEVEL = 0.002


class Outcome(NamedTuple):
    """What is left of the errors, and the scores, in the rows that are not far off."""

    # (4, n_folds, *planes): the error, 1, the squared error and what it should be.
    maps: Array
    # (5, n_rows, n_channels, n_bands): the last two of those; then the error times the
    # mean, the mean's square, and the part of that square which is noise.
    bands: Array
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
    sources: Array  # Each row's members, as `member_sources` gives them.
    fold: Array
    seed: int

    def run(self, corrections: Sequence[FieldCorrection]) -> Outcome:
        """Pass over the simulations with one correction for each fold."""
        function = partial(_try_row, units=self.units, bands=self.bands, seed=self.seed)
        results = self.sims.map(
            function,
            "Fitting",
            self.sources.__getitem__,
            lambda rows: [corrections[k] for k in self.fold[rows]],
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
        merge = self.bands.merged()
        by_band = _relative_gain(new.band_scores @ merge, old.band_scores @ merge)
        pixels = _relative_gain(new.pixel_scores, old.pixel_scores)
        waves = (
            _relative_gain(new.band_scores, old.band_scores)
            @ self.bands.counts
            / self.bands.counts.sum()
        )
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
    source: Array,
    correction: FieldCorrection,
    *,
    units: Units,
    bands: Bands,
    seed: int,
) -> tuple[Array, ...]:
    masked = clear_masked(members, row)
    members = members[np.unique(source)]
    standard = standardise(members, masked, units)
    # In random order, neighbours are a fair pair even in a chain or in sorted draws.
    order = 1 + np.random.default_rng([seed, row]).permutation(len(members) - 1)
    given, active = Errors.of(standard, order), standard.active
    n_draws, weight = given.n_draws, given.weight
    some = given.deviations[:N_TRANSFORMED]
    added = correction.amplify(given.mean) * active
    error, mean = given.error - added - correction.shift * active, given.mean + added
    # What the deviations become, and what they would as part of the mean.
    spread = correction.rescale(some) * active
    noise = some + correction.amplify(some) * active
    # Each draw is corrected about the mean of the others, which keeps the score proper.
    draws = spread + (spread - noise) / max(n_draws - 1, 1)

    def expected(spread: Array, noise: Array) -> tuple[Array, Array]:
        """Return the error's variance if the correction is right, and the mean's."""
        of_mean = given.variance(noise) / n_draws
        return given.variance(spread) + of_mean, of_mean

    maps = [error * weight, active * np.float32(weight), error**2 * weight]
    maps.append(expected(spread, noise)[0])
    # Coverage is that of `for_draws`, which widens for the noise that the mean keeps.
    total = given.variance(spread).sum(dtype=np.float64) * (1 + 1 / n_draws)
    applied = spread * float(
        np.sqrt(maps[3].sum(dtype=np.float64) / total if total else 1)
    )
    below = np.count_nonzero(applied < error, axis=0)
    through = 1 + np.count_nonzero(applied <= error, axis=0)
    ends = (len(draws) + 1) * (1 + np.array([-1, 1]) * LEVEL) / 2
    pixels = (
        _crps(draws, spread, error) * weight**0.5,
        covered_share(below, through, *ends) * active,
        active,
    )
    scores, covered, n_active = (p.reshape(len(active), -1).sum(axis=1) for p in pixels)

    error, mean, spread, noise = map(bands.waves, (error, mean, spread, noise))
    draws = spread + (spread - noise) / max(n_draws - 1, 1)
    variance, of_mean = expected(spread, noise)
    moments = (
        error**2 * weight,
        variance,
        error * mean * weight + of_mean,
        mean**2 * weight,
    )
    sums = np.stack([bands.sums(moment) for moment in (*moments, of_mean)])
    by_band = bands.sums(_crps(draws, spread, error)) * weight**0.5
    return np.stack(maps), sums, scores, by_band, covered, n_active


def _crps(draws: Array, spread: Array, truth: Array) -> Array:
    """Score each element; neighbours in ``spread`` differ as independent draws do."""
    between = np.abs(spread - np.roll(spread, 1, axis=0)).mean(axis=0)
    return np.abs(draws - truth).mean(axis=0) - between / 2
