"""Describe where each member lies among the others of its simulation."""

from typing import NamedTuple

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.ranks import rank_scores, span_means
from skcalib._core.typing import Array
from skcalib.diagnostics._prepare.members import Members

_ASPECTS = ("location", "spread", "skewness", "tails")
_N_REFERENCE = 128
# Past this many parameters, nothing that grows with their square is computed.
_MAX_PAIRED = 16
# Among fewer members, the truth would move the quartiles that describe its row.
_MIN_SUMMARISED = 20


class Positions(NamedTuple):
    """The candidates of each simulation, in a random order."""

    features: Array  # (n_sims, n_candidates, n_features), centred in each simulation.
    truth: Array  # (n_sims,): which candidate is the truth.
    summaries: Array  # (n_sims, n_summaries): see `posterior_summaries`.

    def residuals(self, rows: Array) -> Array:
        """Return the truths' features, whose mean is 0 wherever the draws are exact."""
        return self.features[rows, self.truth[rows]]


def find_positions(
    members: Members, n_jobs: int | None, rng: np.random.Generator
) -> Positions:
    """Compute features that treat a simulation's truth and draws alike."""
    picks = members.candidates(_N_REFERENCE, rng)
    n_candidates = min(picks.shape[1], 32 if len(members.names) <= _MAX_PAIRED else 8)
    # In a fixed column, the truth could be given away by rounding errors.
    rows, truth = np.arange(len(picks)), rng.integers(n_candidates, size=len(picks))
    picks[rows, 0], picks[rows, truth] = picks[rows, truth], 0
    table = rank_scores(members.n_members)[:, : len(_ASPECTS)]

    def describe(block: Members, picks: Array) -> tuple[Array, Array]:
        values = block.values()
        spans = block.spans(values, picks[:, :n_candidates])
        scores = span_means(table, *spans)
        reference = np.take_along_axis(values, picks[:, None], axis=2).swapaxes(1, 2)
        first, second = _pairs(values.shape[1])
        batches = row_blocks(len(picks), n_candidates * picks.shape[1])
        parts = [
            scores.reshape(*scores.shape[:2], -1),
            scores[..., first, 0] * scores[..., second, 0],
            scores[..., :2].mean(axis=2),
            np.concatenate([_distances(reference[b], n_candidates) for b in batches]),
        ]
        features = np.concatenate(parts, axis=2, dtype=np.float32)
        features -= features.mean(axis=1, keepdims=True)
        # The distance from the nearest draws would take repeats for a fault.
        features[..., -1] *= not members.repeats
        return features, posterior_summaries(values, members.n_members)

    features, summaries = members.map_blocks(describe, picks, n_jobs=n_jobs)
    squares = np.einsum("ick,ick->ik", features, features).mean(axis=0, dtype=float)
    scale = np.sqrt(squares / n_candidates)
    features /= np.where(scale > 1e-4, scale, np.inf)
    return Positions(features, truth, summaries)


def position_names(names: list[str]) -> list[str]:
    """Name the features of `find_positions`."""
    pairs = zip(*_pairs(len(names)), strict=True)
    return [
        *(f"{aspect} of {name}" for name in names for aspect in _ASPECTS),
        *(f"dependence of {names[j]} and {names[k]}" for j, k in pairs),
        "common location",
        "common spread",
        "distance from the centre",
        "distance from the nearest draws",
    ]


def posterior_summaries(values: Array, n_members: int) -> Array:
    """Return the medians and widths of samples (n_rows, n_params, n_values)."""
    if n_members < _MIN_SUMMARISED:
        return np.empty((len(values), 0))
    ordered, last = np.sort(values), values.shape[2] - 1
    low, middle, high = (ordered[..., round(q * last)] for q in (0.25, 0.5, 0.75))
    return np.hstack([middle, high - low])


def summary_names(names: list[str]) -> list[str]:
    """Name the columns of `posterior_summaries`."""
    return [f"{aspect} of {name}" for aspect in _ASPECTS[:2] for name in names]


def _pairs(n_params: int) -> tuple[Array, ...]:
    if n_params <= _MAX_PAIRED:
        return np.triu_indices(n_params, 1)
    return np.arange(n_params - 1), np.arange(1, n_params)


def _distances(points: Array, n_candidates: int) -> Array:
    """Return the first points' distances from the centre and from their neighbours.

    ``points`` is (n_rows, n_points, n_params). The first distance sees a wrong
    covariance, and the second a missing mode or a ridge in the wrong place.
    """
    n_points, n_params = points.shape[1:]
    points = points.astype(float) - points.min(axis=1, keepdims=True)
    span = points.max(axis=1, keepdims=True)
    points /= np.where(span > 0, span, 1)
    points -= points.mean(axis=1, keepdims=True)
    spread = points.std(axis=1, keepdims=True)
    points /= np.where(spread > 0, spread, 1)
    lengths, own = np.sum(points**2, axis=2), points[:, :n_candidates]
    radius = lengths[:, :n_candidates]
    squares = radius[..., None] + lengths[:, None] - 2 * own @ points.swapaxes(1, 2)
    nearest = np.sort(squares)[..., 1:4].mean(axis=2)
    if n_params <= _MAX_PAIRED and n_points > 2 * n_params:
        covariance = points.swapaxes(1, 2) @ points / n_points + 1e-6 * np.eye(n_params)
        radius = np.sum(own @ np.linalg.inv(covariance) * own, axis=2)
    radius = np.sqrt(np.maximum(radius, 0) + 0.01)
    return np.stack([radius, np.log(np.maximum(nearest, 0) + 1e-8)], axis=2)
