"""A sampler's posterior at one observation."""

from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.validation import check_finite
from skcalib.calibration._wrap.sources import Source
from skcalib.interop import (
    Coordinates,
    DataSets,
    numbers_in,
    read_data_set,
    read_fit,
    to_floats,
)
from skcalib.simulation import data_bytes

# Widening k draws about their own mean loses up to 1 / k of the variance: 1% in sd.
MIN_RUN = 50


class Uncorrected:
    """Draws and densities in the calibrator's order of parameters."""

    def __init__(
        self,
        source: Source,
        observed: Any,
        names: list[str],
        coordinates: Coordinates,
        n_pilot: int,
        seed: int,
    ) -> None:
        self.source, self.observed = source, observed
        self.names, self.coordinates = names, coordinates
        self.n_pilot, self.seed = n_pilot, seed
        values, structure = read_data_set(observed, "observed")
        self.data = DataSets(values[None], structure)
        self.key = values.shape, values.dtype, structure, data_bytes(values)
        self.last_fit: Any = None  # As the sampler returned it.

    def _rng(self, stream: int) -> np.random.Generator:
        """Seed by the observed numbers, whatever their type and the labels' order."""
        numbers = np.sort(numbers_in(self.data.values) + np.float64(0), axis=None)
        digest = blake2b(numbers.tobytes(), digest_size=16).digest()
        return np.random.default_rng([self.seed, stream, int.from_bytes(digest)])

    def runs(
        self, n_draws: int, rng: np.random.Generator, *, wish: int = MIN_RUN
    ) -> list[Array]:
        """Return fits that hold at least ``n_draws``; very short ones are joined.

        A sampler that takes a number of draws is asked for at least ``wish``.
        """
        runs: list[Array] = []
        short: list[Array] = []
        n_held, first = 0, None
        while n_held < n_draws:
            fit = self._run(max(n_draws - n_held, wish), rng)
            if first is None:
                first = fit
            elif np.array_equal(fit, first) and np.any(fit != np.round(fit)):
                raise ValueError(
                    f"The sampler returned the same {len(fit)} draws twice, and more "
                    "are needed. Take all its randomness from its argument rng."
                )
            short.append(fit)
            if sum(map(len, short)) >= MIN_RUN:
                runs.append(np.concatenate(short))
                n_held, short = n_held + len(runs[-1]), []
        return runs

    def _run(self, n_draws: int, rng: np.random.Generator) -> Array:
        self.last_fit = self.source.run(self.observed, n_draws, rng)
        try:
            fit = read_fit(self.last_fit, self.names, self.coordinates)[0]
        except ValueError as error:
            error.add_note(f"The calibrator was fitted on the parameters {self.names}.")
            raise
        if not len(fit):
            raise ValueError("The sampler returned no draws.")
        check_finite(fit, "The sampler's output", row="draw")
        return fit

    @cached_property
    def pilot(self) -> Array:
        """The draws that fix the correction here, the same whenever they are made."""
        rng = self._rng(0)
        if not self.source.has_density:
            # Such fits may differ by more than chance, and fit saw each on its own.
            return self.runs(MIN_RUN, rng, wish=self.n_pilot)[0]
        draws = np.concatenate(self.runs(self.n_pilot, rng))
        return draws[np.arange(self.n_pilot) * len(draws) // self.n_pilot]

    def log_prob(self, theta: Array) -> Array:
        """Return the sampler's log density (m,) at theta (m, n_params)."""
        given = self.source.log_prob(theta, self.observed, self._rng(1))
        values = to_floats(given, "log_prob").astype(np.float64)
        if values.size != len(theta):
            raise ValueError(
                f"log_prob must return one number for each of the {len(theta)} rows of "
                f"theta; got shape {values.shape}. Sum it over the parameters."
            )
        if np.isnan(values).any():
            raise ValueError(
                f"The sampler's log_prob is NaN at {theta[np.isnan(values).argmax()]}. "
                "Outside its support it must be -inf."
            )
        return values.ravel()
