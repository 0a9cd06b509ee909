"""What the checks at the observed data share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.validation import as_floats, match_columns
from skcalib.simulation import read_data_set


class DataForm(NamedTuple):
    """The shape and type of one simulated data set, and its columns if it has any."""

    shape: tuple[int, ...]
    dtype: Any
    columns: list[str] | None

    @classmethod
    def of(cls, given: Any, data: Array) -> "DataForm":
        """Describe ``data`` (n_sims, ...), which the user gave as ``given``."""
        columns = getattr(given, "columns", None)
        names = None if columns is None else [str(column) for column in columns]
        return cls(data.shape[1:], data.dtype, names)

    def feature_names(self) -> list[str]:
        """Name each entry of a flattened data set."""
        if self.columns is not None:
            return self.columns
        if not self.shape:
            return ["data"]
        return [f"data{list(index)}" for index in np.ndindex(self.shape)]

    def several(self, observed: Any) -> Array:
        """Return one observation or several as (n_observed, *shape)."""
        if isinstance(observed, Mapping):
            raise TypeError(
                "observed must be an array; got a dict. If the simulator returns a "
                "dict, flatten the values and join them in the simulator's order."
            )
        if self.columns is not None and hasattr(observed, "to_frame"):
            observed = observed.to_frame().T
        values = as_floats(
            [observed] if np.isscalar(observed) else observed, "observed"
        )
        if self.columns is not None and hasattr(observed, "columns"):
            values = values[:, match_columns(observed, self.columns, "observed")]
        if values.shape == self.shape or (values.ndim == 0 and self.shape == (1,)):
            values = values.reshape(1, *self.shape)
        if values.ndim == 0 or values.shape[1:] != self.shape or not len(values):
            raise ValueError(
                f"observed must have the shape of one simulated data set, {self.shape},"
                f" or hold such data sets along a first axis; got shape {values.shape}."
                " Apply the same summaries to it as to the simulations."
            )
        missing = ~np.isfinite(values.reshape(len(values), -1)).all(axis=0)
        if missing.any():
            raise ValueError(
                "observed contains NaN or infinity in "
                f"{self.feature_names()[np.argmax(missing)]}. Leave missing features "
                "out of both the observation and the simulated data."
            )
        # Rounded like the simulations, it ties with them wherever it should.
        largest = np.finfo(self.dtype).max
        return np.clip(values.astype(float), -largest, largest).astype(self.dtype)

    def one(self, observed: Any) -> Array:
        """Return exactly one observation as (1, *shape)."""
        values = self.several(observed)
        if len(values) > 1:
            raise ValueError(
                f"observed must be one data set of shape {self.shape}; got shape "
                f"{values.shape}. Test each observation with its own draws."
            )
        return values


def arrange_like(observed: Any, example: Any) -> Any:
    """Lay out a dict, Series or DataFrame as a simulator's ``example`` is stored."""
    keys = list(example.keys()) if hasattr(example, "keys") else []
    if not any(isinstance(key, str) for key in keys):
        return observed
    if set(given := list(observed.keys())) != set(keys):
        raise ValueError(
            f"observed must have the names that the simulator returns, {keys}, in any "
            f"order; got {given}."
        )
    parts = {key: read_data_set(observed[key]) for key in keys}
    if isinstance(example, Mapping):
        return read_data_set(parts)
    return np.stack(list(parts.values()), axis=-1)
