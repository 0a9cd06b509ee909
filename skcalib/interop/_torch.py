"""Seed PyTorch, which draws from a global generator, and put that generator back."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any

import numpy as np

from skcalib._core.extras import import_extra
from skcalib._core.random import draw_seed
from skcalib._core.typing import Array

_LOCK = RLock()  # Threads share the global generator.


@contextmanager
def seeded_torch(rng: np.random.Generator) -> Iterator[None]:
    """Make PyTorch's draws inside the block depend on ``rng`` alone."""
    torch = import_extra("torch", extra="sbi")
    with _LOCK, torch.random.fork_rng():
        torch.manual_seed(draw_seed(rng))
        yield


@contextmanager
def one_thread() -> Iterator[Any]:
    """Lend out PyTorch on one thread.

    Its sums depend on the number of threads, which joblib's backends set differently.
    """
    torch = import_extra("torch", extra="sbi")
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield torch
    finally:
        torch.set_num_threads(n_threads)


def as_tensor(values: Array) -> Any:
    """Return a copy in single precision."""
    return import_extra("torch", extra="sbi").from_numpy(values.astype(np.float32))
