"""Seed PyTorch, which draws from a global generator, and put that generator back."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

import numpy as np

from skcalib._core.extras import import_extra
from skcalib._core.random import draw_seed

_LOCK = RLock()  # Threads share the global generator.


@contextmanager
def seeded_torch(rng: np.random.Generator) -> Iterator[None]:
    """Make PyTorch's draws inside the block depend on ``rng`` alone."""
    torch = import_extra("torch", extra="sbi")
    with _LOCK, torch.random.fork_rng():
        torch.manual_seed(draw_seed(rng))
        yield
