"""Read observed data in the form of the simulated data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.validation import as_floats, match_columns


class DataForm(NamedTuple):
    """The shape of one simulated data set, and its columns if it has any."""

    shape: tuple[int, ...]
    columns: list[str] | None = None
    dtype: Any = None  # If given, observations are rounded to it.

    @classmethod
    def of(cls, given: Any, data: Array) -> "DataForm":
        """Describe ``data`` (n_sims, ...), which the user gave as ``given``."""
        columns = getattr(given, "columns", None)
        names = None if columns is None else [str(column) for column in columns]
        return cls(data.shape[1:], names, data.dtype)

    def feature_names(self) -> list[str]:
        """Name each entry of a flattened data set."""
        if self.columns is not None:
            return self.columns
        if not self.shape:
            return ["data"]
        return [f"data{list(index)}" for index in np.ndindex(self.shape)]

    def several(self, observed: Any, name: str = "observed") -> Array:
        """Return one observation or several as (n_observed, *shape)."""
        if isinstance(observed, Mapping):
            raise TypeError(
                f"{name} must be an array; got a dict. If the simulator returns a "
                "dict, flatten the values and join them in the simulator's order."
            )
        if self.columns is not None and hasattr(observed, "to_frame"):
            observed = observed.to_frame().T  # One row of a DataFrame.
        values = as_floats([observed] if np.isscalar(observed) else observed, name)
        if self.columns is not None and hasattr(observed, "columns"):
            values = values[:, match_columns(observed, self.columns, name)]
        if values.squeeze().shape == tuple(n for n in self.shape if n != 1):
            values = values.reshape(1, *self.shape)
        if values.ndim == 0 or values.shape[1:] != self.shape or not len(values):
            raise ValueError(
                f"{name} must hold data sets of the simulator's shape {self.shape}; "
                f"got shape {values.shape}. Apply the same summaries to it as to the "
                "simulations."
            )
        missing = np.argwhere(~np.isfinite(values.reshape(len(values), -1)))
        if len(missing):
            row, column = missing[0]
            raise ValueError(
                f"{name} contains NaN or infinity in {self.feature_names()[column]}"
                + f" of data set {row}" * (len(values) > 1)
                + ". Leave features that are not finite out of it and the simulations."
            )
        if self.dtype is None:
            return values
        # Rounded like the simulations, it ties with them wherever it should.
        largest = np.finfo(self.dtype).max
        return np.clip(values.astype(float), -largest, largest).astype(self.dtype)

    def exactly(self, n: int, observed: Any, name: str = "observed") -> Array:
        """Return ``n`` observations as (n, *shape); one needs no first axis."""
        values = self.several(observed, name)
        if len(values) != n:
            wanted = self.shape if n == 1 else (n, *self.shape)
            raise ValueError(
                f"{name} must have shape {wanted}, one data set for each posterior; "
                f"got shape {values.shape}."
            )
        return values


def read_observation(
    observed: Any, shape: tuple[int, ...], name: str = "observed"
) -> Array:
    """Return one data set of a given shape, as float64."""
    return DataForm(shape, dtype=np.float64).exactly(1, observed, name)[0]
