"""Give fits that keep unequal numbers of draws one number of members."""

import numpy as np

from skcalib._core.typing import Array


def common_size(n_kept: Array) -> int:
    """Return a number of draws that most fits reach, unless they are far shorter."""
    usual = n_kept[2 * n_kept >= np.quantile(n_kept, 0.75)]
    return int(np.quantile(usual, 0.25, method="lower"))


def member_sources(kept: Array, rng: np.random.Generator) -> Array:
    """Return each fit's members, (n_fits, n_members): 0 is the truth, 1 + j draw j.

    ``kept`` marks independent draws, (n_fits, n_draws). A fit with too many gives a
    random choice. One with too few repeats them *and its truth* in turn, and the truth
    takes the place of a random member. The members stay exchangeable, so every test
    stays exact, and a short fit counts for as much as its draws allow.
    """
    n_fits, n_kept = len(kept), kept.sum(axis=1)
    size = common_size(n_kept)
    if np.all(n_kept == size):
        return np.pad(1 + np.nonzero(kept)[1].reshape(n_fits, size), [(0, 0), (1, 0)])
    sources = np.zeros((n_fits, size + 1), np.intp)
    for row, mask in zip(sources, kept, strict=True):
        draws = 1 + rng.permutation(np.flatnonzero(mask))[:size]
        place = rng.integers(size + 1)
        cycle = np.insert(draws, place % (len(draws) + 1), 0)
        row[:] = np.roll(np.resize(cycle, size + 1), -place)
    return sources
