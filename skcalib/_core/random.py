"""Turn a user's ``random_state`` into private random streams."""

from numbers import Integral
from zlib import crc32

import numpy as np

from skcalib._core.typing import RandomState


def make_rng(random_state: RandomState, purpose: str) -> np.random.Generator:
    """Return a generator that is independent of ``default_rng(random_state)``.

    Users pass the same seed to their simulator and to a test. Replaying that stream
    would tie the test's randomness to the data, so each ``purpose`` has its own.
    """
    entropy: int | list[int]
    if isinstance(random_state, Integral) and random_state >= 0:
        entropy = int(random_state)
    elif random_state is None or isinstance(
        random_state, np.random.Generator | np.random.RandomState
    ):
        entropy = np.random.default_rng(random_state).integers(2**63, size=2).tolist()
    else:
        raise ValueError(
            "random_state must be None, a non-negative integer, a numpy Generator or "
            f"a RandomState; got {random_state!r}."
        )
    key = (crc32(purpose.encode()),)
    return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=key))


def draw_seed(rng: np.random.Generator) -> int:
    """Return an integer seed for a library that takes no generator."""
    return int(rng.integers(2**31 - 1))
