"""All that one pass measures in a simulation of a field."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.fields.bands import Bands
from skcalib._core.fields.errors import Errors
from skcalib._core.fields.support import FieldBounds
from skcalib._core.fields.units import (
    Standard,
    Units,
    clear_masked,
    mean_square,
    rounding_floor,
    standardise,
    whitened,
)
from skcalib._core.fields.windows import Windows
from skcalib._core.ranks import covered_share, rank_scores
from skcalib._core.typing import Array
from skcalib.diagnostics._field.projections import Functions
from skcalib.diagnostics._field.reductions import (
    channel_correlations,
    contrasted,
    directions,
    ranks_among,
)

N_SCORES = 4  # Of a rank: location, spread, skewness and tails.
N_COARSE = 24  # The largest windows, whose errors are set against summaries of data.


class Measured(NamedTuple):
    """What a simulation adds to the test, and to the account of what is wrong."""

    features: dict[str, Array]  # (n_candidates, ...) for each family of statistics.
    ranks: Array  # (4, *planes): the truth's location, spread, coverage, and 1.
    maps: Array  # Of `Errors.maps`.
    sizes: dict[str, Array]  # Small arrays, which are kept for each simulation.


@dataclass(frozen=True, eq=False)
class Measure:
    """Reduces the members of a simulation; it is sent to the workers."""

    units: Units
    bands: Bands
    windows: Windows
    components: Array
    functions: Functions
    bounds: FieldBounds | None
    level: float
    seed: int

    def __call__(
        self,
        row: int,
        members: Array,
        source: Array,
        picks: Array,
        values: Array,
        image: Array | None,
        covariates: Array | None,
        data: Any,
    ) -> Measured:
        rng = np.random.default_rng([self.seed, row])
        own = [r.reshape(len(r), -1) for r in self.functions(row, members, data)]
        sizes = self._leaks(members)
        masked = clear_masked(members, row)
        if not np.array_equal(source, np.arange(len(members))):
            members = members[source]
        standard = standardise(members, masked, self.units)
        active = standard.active
        ranks = ranks_among(
            members.reshape(len(members), -1), picks, active.ravel(), rng
        )
        ranks = ranks.reshape(len(picks), *active.shape)
        features, truth = self._of_ranks(ranks, active, len(members))
        features |= self._of_values(standard, picks, image)
        if covariates is not None and covariates.size:
            features["data summaries"] = _responses(features)[..., None] * covariates
        if (columns := np.hstack([*own, values])[source]).size:
            varies = np.any(columns != columns[0], axis=0)
            table = rank_scores(len(members))[:, :N_SCORES]
            found = table[ranks_among(columns, picks, varies, rng)]
            features["quantities"] = found * varies[:, None]

        # Short fits repeat their members; the sizes need each draw once.
        errors = Errors.of(
            standard, np.sort(np.unique(source, return_index=True)[1][1:])
        )
        waves = errors.waves(self.bands)
        sizes["bands"] = errors.band_sums(self.bands, waves)
        sizes["coverage"] = np.array([truth[2].sum(), truth[3].sum()])
        sizes |= self._dependence(errors)
        if image is not None:
            seen = self._data_waves(image, active.shape)
            weight = errors.weight
            parts = waves[0] * seen * weight, seen**2 * weight
            sizes["data"] = np.stack([self.bands.sums(part) for part in parts])
        return Measured(features, truth, errors.maps(), sizes)

    def _leaks(self, members: Array) -> dict[str, Array]:
        if self.bounds is None:
            return {}
        outside = self.bounds.outside(members)
        return {"outside": np.array([outside[0], outside[1:].mean()])}

    def _of_ranks(
        self, ranks: Array, active: Array, n_members: int
    ) -> tuple[dict[str, Array], Array]:
        """Pool scores of the pixels' ranks, over each channel and in each window."""
        table, pooled, truth = rank_scores(n_members), [], []
        for k in range(N_SCORES):
            scores = np.stack([table[:, k].take(each) * active for each in ranks])
            pooled.append(scores.reshape(*ranks.shape[:2], -1).sum(axis=2))
            truth.append(scores[0].copy())
            if k == 1:
                counts = np.maximum(self.windows.sums(active.astype(np.float32)), 1)
                spread = self.windows.sums(scores) / counts
        every = np.arange(n_members)
        ends = n_members * (1 + np.array([-1, 1]) * self.level) / 2
        covered = covered_share(every, every + 1, *ends).astype(np.float32)
        features = {
            "ranks": contrasted(np.stack(pooled, axis=2), 1e-4),
            # Against the whole channel, so that it speaks of regions alone.
            "local spread": contrasted((spread - spread[..., :1]) * (counts > 1)),
        }
        return features, np.stack([*truth[:2], covered[ranks[0]] * active, active])

    def _of_values(
        self, standard: Standard, picks: Array, image: Array | None
    ) -> dict[str, Array]:
        bands, windows = self.bands, self.windows
        deviations, mean, active = standard
        size = mean_square(deviations, active) ** 0.5 or 1
        floor = rounding_floor(deviations, active, self.units) / size**2
        deviations = deviations[picks] / size
        means = contrasted(windows.sums(deviations) / np.sqrt(windows.sizes), floor)
        flat = deviations.reshape(len(picks), -1)
        components = contrasted(flat @ self.components.T, floor)
        waves, factor = whitened(bands.waves(deviations), floor)
        power = bands.sums(waves**2)
        total = power.sum(axis=2, keepdims=True)
        # Shares are free of an amplitude that varies from draw to draw.
        shares = power * total.mean(axis=0) / np.maximum(total, 1e-30)
        features = {
            "block means": means,
            "block spread": means**2,
            "components": np.stack([components, components**2], axis=2),
            "band power": np.stack([power, shares], axis=1),
            "band mean": self._along(waves, bands.waves(mean) / size * factor),
            "directions": contrasted(directions(deviations)),
            "channels": contrasted(channel_correlations(deviations)),
        }
        if image is not None:
            seen = self._data_waves(image, active.shape)
            features["data bands"] = self._along(waves, seen * (factor > 0))
            if image.shape[1:] == active.shape[1:]:
                products = windows.sums(deviations * _as_channels(image, len(active)))
                features["data regions"] = contrasted(
                    products / np.sqrt(windows.sizes), floor
                )
        return features

    def _along(self, waves: Array, other: Array) -> Array:
        """Project each band on that of another field; a wave adds a variance of 1."""
        other = other / max(float(np.abs(other).max()), 1e-30)
        norm = self.bands.sums(other**2) / self.bands.counts
        projected = self.bands.sums(waves * other)
        return projected / np.sqrt(np.where(norm > 0, norm, np.inf))

    def _data_waves(self, image: Array, planes: tuple[int, ...]) -> Array:
        """Return the data's waves, cut or padded to those of the field."""
        waves = self.bands.waves(_as_channels(image, planes[0]))
        shared = tuple(
            slice(min(a, b)) for a, b in zip(waves.shape, planes, strict=True)
        )
        found = np.zeros(planes, np.float32)
        found[shared] = waves[shared]
        return found

    def _dependence(self, errors: Errors) -> dict[str, Array]:
        """Return some measures of dependence in the error, then in one draw."""
        pair = np.stack([errors.error, errors.deviations[0]]) * errors.weight**0.5
        along = (
            errors.deviations.reshape(len(errors.deviations), -1) @ self.components.T
        )
        squares = errors.square(self.components @ errors.error.ravel())
        return {
            "channels": channel_correlations(pair),
            "components": np.stack([squares, errors.variance(along)]),
        }


def _as_channels(image: Array, n_channels: int) -> Array:
    """Pair the data's channels with the field's, or else give each their mean."""
    if len(image) == n_channels:
        return image
    return np.broadcast_to(image.mean(axis=0), (n_channels, *image.shape[1:]))


def _responses(features: dict[str, Array]) -> Array:
    """Return each channel's location and spread, then the largest windows' means."""
    pooled, means = features["ranks"][..., :2], features["block means"]
    coarse = means[..., : max(1, N_COARSE // means.shape[1])]
    return np.concatenate([pooled - pooled.mean(axis=0), coarse], axis=2).reshape(
        len(means), -1
    )
