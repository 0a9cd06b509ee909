"""Reduce the candidates of one simulation to features, treating them all alike."""

from itertools import combinations

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.fields.units import whitened
from skcalib._core.typing import Array

_TILE = 2**13  # Pixels whose comparisons stay in the cache.


def ranks_among(
    members: Array, picks: Array, active: Array, rng: np.random.Generator
) -> Array:
    """Rank some of up to 255 members (n_members, k), breaking active ties at random."""
    below, through = np.zeros((2, len(picks), members.shape[1]), np.uint8)
    for tile in row_blocks(members.shape[1], 1, max_size=_TILE):
        picked, low, high = members[picks, tile], below[:, tile], through[:, tile]
        for member in members[:, tile]:
            low += (member < picked).view(np.uint8)
            high += (member <= picked).view(np.uint8)
    n_equal = through - below
    tied = (n_equal > 1) & active
    below[tied] += rng.integers(n_equal[tied], dtype=np.uint8)
    return below


def contrasted(values: Array, floor: float = 1e-8) -> Array:
    """Standardise features of order 1 over the candidates, so that rows count alike."""
    return whitened(values - values.mean(axis=0), floor)[0]


def axis_pairs(shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """Return the planes in which a field can have a direction."""
    return list(combinations([k for k, n in enumerate(shape) if n > 1], 2))


def directions(deviations: Array) -> Array:
    """Return how each field (n, n_channels, *spatial) leans, (n, n_channels, k, 2).

    These are the two anisotropic terms of the structure tensor (Bigun and Granlund,
    1987) in each plane, over its trace: along an axis, and along a diagonal.
    """
    pairs, lead = axis_pairs(deviations.shape[2:]), deviations.shape[:2]
    found = np.zeros((*lead, len(pairs), 2), np.float32)
    for i, field in enumerate(deviations):
        for k, (a, b) in enumerate(pairs):
            plane = np.moveaxis(field, (a + 1, b + 1), (1, 2))
            # The differences along a square's two diagonals.
            u = (plane[:, 1:, 1:] - plane[:, :-1, :-1]).reshape(lead[1], -1)
            v = (plane[:, 1:, :-1] - plane[:, :-1, 1:]).reshape(lead[1], -1)
            uu, vv, uv = np.vecdot(u, u), np.vecdot(v, v), np.vecdot(u, v)
            found[i, :, k] = np.transpose(
                [2 * uv, uu - vv] / np.maximum(uu + vv, 1e-30)
            )
    return found


def channel_correlations(deviations: Array) -> Array:
    """Return the correlation over pixels of each pair of channels, (n, n_pairs)."""
    flat = deviations.reshape(*deviations.shape[:2], -1)
    gram = flat @ flat.mT
    size = np.sqrt(np.maximum(np.diagonal(gram, axis1=1, axis2=2), 1e-30))
    first, second = np.triu_indices(flat.shape[1], 1)
    return gram[:, first, second] / size[:, first] / size[:, second]
