"""Draw from a mixture, given draws of its components."""

from collections.abc import Sequence
from zlib import crc32

import numpy as np
from scipy.special import bdtrc

from skcalib._core.typing import Array

_REPEAT_CHANCE = 1e-6  # That a posterior needs more draws of a method than it has.


def mixed_draws(
    fits: Sequence[Array], weights: Array, n_draws: int, seed: int
) -> Array:
    """Return (n_draws, n_params) draws of one posterior's mixture.

    Each draw picks its method independently: fixed shares would not be exchangeable
    with a truth. A method's draws keep their order, so a chain can still be thinned,
    and none repeats before all are used.
    """
    rng = np.random.default_rng([seed, _fingerprint(fits)])
    source = rng.choice(len(fits), n_draws, p=weights)
    mixed = np.empty((n_draws, fits[0].shape[1]), np.result_type(*fits))
    for k, fit in enumerate(fits):
        slots = np.flatnonzero(source == k)
        mixed[slots] = fit[np.sort(np.resize(rng.permutation(len(fit)), len(slots)))]
    return mixed


def _fingerprint(fits: Sequence[Array]) -> int:
    """Return a number that tells posteriors apart, whatever their units or batch.

    With one stream for every call, posteriors mixed one at a time would all get the
    same shares, and their error would not average out.
    """
    steps = np.concatenate([np.diff(fit[:16], axis=0) for fit in fits])
    return crc32(np.argsort(steps, axis=0, kind="stable").astype("<i8").tobytes())


def richest_method(lengths: Array, weights: Array) -> int:
    """Return the method with the most draws that the mixture can match without repeats.

    ``lengths`` is (n_rows, n_methods). The first wins a tie.
    """
    wanted, held = lengths[:, :, None], lengths[:, None]
    chance = bdtrc(np.minimum(held, wanted), wanted, weights).sum(axis=2).max(axis=0)
    return int(
        np.argmin(np.where(chance <= _REPEAT_CHANCE, -lengths.sum(axis=0), chance))
    )
