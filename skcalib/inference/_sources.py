"""One interface to a sampling function and a trained sbi posterior."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from skcalib._core.signatures import keywords
from skcalib._core.typing import Array
from skcalib.interop import (
    Coordinates,
    SbiSource,
    read_data_sets,
    read_fit,
    to_floats,
)
from skcalib.simulation import check_function, failed_data


@dataclass(frozen=True)
class FunctionSource:
    """A user's ``sampler(data, rng, **settings)``, and perhaps its density."""

    sampler: Callable[..., Any]
    settings: Mapping[str, Any]
    log_density: Callable[..., Any] | None

    def __post_init__(self) -> None:
        check_function(self.sampler, "sampler", "data", self.settings)

    def sample(self, data: Array, rng: np.random.Generator) -> Any:
        """Return one fit, in any container."""
        return self.sampler(data.copy(), rng, **self.settings)

    def log_prob(self, data: Array, theta: Array, rng: np.random.Generator) -> Any:
        """Return the log density (m,) at theta (m, n_params)."""
        assert self.log_density is not None
        wanted = keywords(self.log_density)
        settings = {k: v for k, v in self.settings.items() if k in wanted}
        return self.log_density(data.copy(), theta.copy(), **settings)


def sample_one(
    source: FunctionSource | SbiSource,
    names: list[str] | None,
    known: Coordinates,
    item: tuple[Any, ...],
) -> tuple[Array, Coordinates]:
    """Return the draws (n_draws, n_params) and labels for one ``(row, data, rng)``."""
    row, data, rng = item
    try:
        return read_fit(source.sample(data, rng), names, known)
    except Exception as error:
        error.add_note(f"This happened in row {row} of X (counting from 0).")
        raise


def evaluate_one(source: FunctionSource | SbiSource, item: tuple[Any, ...]) -> Array:
    """Return the log densities (m,) for one ``(row, data, rng, theta)``."""
    _, data, rng, theta = item
    values = to_floats(source.log_prob(data, theta, rng), "log_density")
    if values.size != len(theta):
        raise ValueError(
            f"log_density must return one number for each of the {len(theta)} rows of "
            f"theta; got shape {values.shape}. Sum it over the parameters."
        )
    return values.astype(np.float64).ravel()


def check_data_sets(X: Any) -> Array:
    """Return data (n_sims, ...) as ``simulate`` stores them."""
    data = read_data_sets(X, "X").values
    if data.ndim == 0 or len(data) == 0:
        raise ValueError(
            f"X must hold at least one data set, one a row; got shape {data.shape}. "
            "For one data set, pass observed[None]."
        )
    if data.size == 0:
        raise ValueError(
            f"X has 0 feature(s) (shape={data.shape}) while a minimum of 1 is required."
        )
    if bad := failed_data(data):
        raise ValueError(
            f"X contains NaN or infinity in simulation {bad[0]} (counting from 0). A "
            "data set may have gaps, but not be infinite or all NaN."
        )
    return data
