"""A user's simulator, with its calls counted."""

from typing import Any, Self

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.validation import as_floats, check_finite


class CountedSimulator:
    """Counts simulations, and refuses those past ``limit``.

    It takes one parameter vector or a batch, whichever the simulator itself takes.
    """

    def __init__(
        self, simulator: Any, *, vectorized: bool, limit: int | None = None
    ) -> None:
        if not callable(simulator):
            raise TypeError(
                "simulator must be a function simulator(theta, rng); got "
                f"{type(simulator).__name__}."
            )
        self.simulator = simulator
        self.vectorized = vectorized
        self.limit = limit
        self.n_calls = 0

    def __call__(self, theta: Any, rng: np.random.Generator) -> Array:
        # A copy, since simulators have been known to write to their argument.
        batch = np.array(as_floats(theta, "theta"), dtype=np.float64, ndmin=2)
        if self.limit is not None and self.n_calls + len(batch) > self.limit:
            raise RuntimeError(
                f"The algorithm asked for {self.n_calls + len(batch)} simulations, "
                f"over its budget of {self.limit}. If it cannot keep to a budget, give "
                "it the attribute exceeds_budget = True."
            )
        self.n_calls += len(batch)
        output = (
            self.simulator(batch, rng)
            if self.vectorized
            else [as_floats(self.simulator(row, rng), "data") for row in batch]
        )
        data = as_floats(output, "data")
        if data.shape[:1] != (len(batch),):
            raise ValueError(
                f"With vectorized=True the simulator must return one row for each of "
                f"the {len(batch)} rows of theta; got shape {data.shape}."
            )
        return data if np.ndim(theta) == 2 else data[0]

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # A copy would keep a count of its own.


def flatten(data: Array) -> Array:
    """Return data (n, ...) as float64 rows (n, n_features)."""
    width = int(np.prod(data.shape[1:]))
    return np.ascontiguousarray(data, dtype=np.float64).reshape(len(data), width)


def check_observed(observed: Any, shape: tuple[int, ...]) -> Array:
    """Return the observed data as one flat row, given the shape of one simulation."""
    values = as_floats(observed, "observed")
    if np.squeeze(values).shape != tuple(n for n in shape if n != 1):
        raise ValueError(
            f"observed must be one data set of the simulator's shape {shape}; got "
            f"shape {values.shape}."
        )
    row = values.astype(np.float64).ravel()
    check_finite(row, "observed", row="entry")
    return row
