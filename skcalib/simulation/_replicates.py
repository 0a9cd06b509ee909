"""Run a simulator at given parameters."""

from typing import Any

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.validation import check_names
from skcalib.interop import DataSets
from skcalib.simulation._calls import Stage, check_function
from skcalib.simulation._checkpoint import Checkpoint
from skcalib.simulation._run import Run

_BATCH_SIZE = 250


def simulate_at(
    simulator: Any,
    theta: Array,
    rng: np.random.Generator,
    *,
    vectorized: bool,
    n_jobs: int | None,
    name: str = "simulator",
) -> DataSets:
    """Return one data set for each row of ``theta``, (n_rows, ...)."""
    check_function(simulator, name, "theta")
    names = tuple(check_names(None, None, theta.shape[1]))
    with Checkpoint(None, {}, random_state=rng) as pieces:
        run = Run(theta.astype(float), pieces, _BATCH_SIZE, "raise", n_jobs, False)
        run.complete(Stage(simulator, None, vectorized, names, False), len(theta))
    return run.data(range(len(theta)))
