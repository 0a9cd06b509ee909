"""A user's simulator, with its calls counted."""

from threading import Lock
from time import perf_counter
from typing import Any, NoReturn, Self

import numpy as np

from skcalib._core.limits import progress_bar, tick
from skcalib._core.typing import Array
from skcalib._core.validation import as_floats
from skcalib.interop import (
    Structure,
    join_data,
    read_data_set,
    read_data_sets,
    read_observation,
)


class CountedSimulator:
    """Counts and times simulations and, if ``strict``, refuses those past ``budget``.

    It takes one parameter vector or a batch, whichever the simulator itself takes.
    """

    def __init__(
        self,
        simulator: Any,
        *,
        vectorized: bool,
        budget: int,
        strict: bool = False,
    ) -> None:
        if not callable(simulator):
            raise TypeError(
                "simulator must be a function simulator(theta, rng); got "
                f"{type(simulator).__name__}."
            )
        self.simulator = simulator
        self.vectorized = vectorized
        self.budget = budget
        self.strict = strict
        self.n_calls = 0
        self.seconds = 0.0
        self.structure: Structure | None = None  # The labels of its first output.
        self._lock = Lock()

    def __call__(self, theta: Any, rng: np.random.Generator) -> Array:
        # A copy, since simulators have been known to write to their argument.
        batch = np.array(as_floats(theta, "theta"), dtype=np.float64, ndmin=2)
        with self._lock:
            if self.strict and self.n_calls + len(batch) > self.budget:
                raise RuntimeError(
                    f"The algorithm asked for {self.n_calls + len(batch)} simulations, "
                    f"over its budget of {self.budget}, which it can read from "
                    "simulator.budget. If it cannot keep to a budget, give it the "
                    "attribute exceeds_budget = True."
                )
            self.n_calls += len(batch)
        began = perf_counter()
        if self.vectorized:
            output = self.simulator(batch, rng)
            tick()
        else:
            with progress_bar("Simulating", len(batch), unit="sim") as bar:
                rows = bar.over(batch)
                output = [read_data_set(self.simulator(row, rng)) for row in rows]
        name = "the simulator's output"
        with self._lock:
            self.seconds += perf_counter() - began
            sets = (
                read_data_sets(output, name)
                if self.vectorized
                else join_data(output, name)
            )
            self.structure = self.structure or sets.structure
        # A copy, since some return the same buffer every time.
        data = np.array(as_floats(sets.like(self.structure, name).values, "data"))
        if data.shape[:1] != (len(batch),):
            raise ValueError(
                f"With vectorized=True the simulator must return one row for each of "
                f"the {len(batch)} rows of theta; got shape {data.shape}."
            )
        return data if np.ndim(theta) == 2 else data[0]

    def read(self, observed: Any, data: Array) -> Array:
        """Return an observation in the form of the rows of its output ``data``."""
        return read_observation(observed, data.shape[1:], structure=self.structure)

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # A copy would keep a count of its own.

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "This simulator counts its calls, so it cannot go to another process. Use "
            "threads within a run, and n_jobs to spread the runs."
        )


def flatten(data: Array) -> Array:
    """Return data (n, ...) as float64 rows (n, n_features)."""
    width = int(np.prod(data.shape[1:]))
    return np.ascontiguousarray(data, dtype=np.float64).reshape(len(data), width)
