"""Read the data that a map depends on, in the same way in fit and afterwards."""

from typing import Any, NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.validation import as_floats, check_data, given_names, match_columns

MAX_DATA_SIZE = 2000


class DataForm(NamedTuple):
    """The shape of one data set, and its labels if it came in a DataFrame."""

    shape: tuple[int, ...]
    columns: list[str] | None

    def read(self, data: Any, n_sims: int, single: bool) -> Array:
        """Return (n_sims, *shape) data; ``single`` allows one data set as it is."""
        if data is None:
            raise ValueError(
                "This calibrator was fitted with data=, so it needs the data of these "
                "draws too: pass data=. In a pipeline or a search, call "
                "sklearn.set_config(enable_metadata_routing=True) first."
            )
        if self.columns is not None and single and hasattr(data, "to_frame"):
            data = data.to_frame().T  # One row of a DataFrame.
        values = as_floats(np.atleast_1d(data) if np.ndim(data) == 0 else data, "data")
        if self.columns is not None and hasattr(data, "columns"):
            values = values[:, match_columns(data, self.columns, "data")]
        if single and values.shape == self.shape:
            values = values[None]
        if values.shape != (n_sims, *self.shape):
            wanted = self.shape if single else (n_sims, *self.shape)
            raise ValueError(
                f"data must have shape {wanted}, one data set like those in fit for "
                f"each posterior; got shape {values.shape}."
            )
        return check_data(values, n_sims)


def learn_data(data: Any, n_sims: int) -> tuple[Array, DataForm]:
    """Return the checked data and their form."""
    values = check_data(data, n_sims)
    columns = given_names(data) if hasattr(data, "columns") else None
    return values, DataForm(values.shape[1:], columns)


def check_data_size(data: Array | None) -> None:
    """Refuse data sets too large for the conditional family's regressions."""
    if data is not None and data[0].size > MAX_DATA_SIZE:
        raise ValueError(
            f'family="conditional" takes at most {MAX_DATA_SIZE:,} numbers for each '
            f"data set; got shape {data.shape}. Pass summaries of the data as data=."
        )
