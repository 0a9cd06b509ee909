"""One interface to a sampling function and a trained sbi posterior."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import numpy as np

from skcalib._core.random import draw_seed
from skcalib._core.signatures import signature
from skcalib._core.typing import Array
from skcalib.inference._sbi import _one_thread, _tensor
from skcalib.interop import (
    Coordinates,
    is_from,
    read_data_sets,
    read_fit,
    seeded_torch,
    to_floats,
)
from skcalib.simulation import check_function, failed_data

# The log_prob of sbi's other posteriors is known only up to a constant.
_NORMALIZED = {"DirectPosterior", "VectorFieldPosterior", "VIPosterior"}
_N_LEAKAGE_DRAWS = 2000


def is_sbi_posterior(sampler: Any) -> bool:
    """Tell whether a sampler is a posterior of the sbi package."""
    return is_from(sampler, "sbi") and hasattr(sampler, "set_default_x")


def keywords(function: Any) -> dict[str, Any]:
    """Return the defaults of the arguments after the first two; None if required."""
    with suppress(TypeError, ValueError):  # Compiled functions have no signature.
        return {
            p.name: None if p.default is Parameter.empty else p.default
            for p in list(signature(function).parameters.values())[2:]
            if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }
    return {}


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


@dataclass(frozen=True)
class SbiSource:
    """A trained posterior of sbi; ``settings`` go to its ``sample``."""

    posterior: Any
    settings: Mapping[str, Any]
    n_draws: int

    def sample(self, data: Array, rng: np.random.Generator) -> Any:
        """Return one fit, as a tensor."""
        settings = {"show_progress_bars": False, **self.settings}
        with _seeded(rng):
            return self.posterior.sample((self.n_draws,), x=self._x(data), **settings)

    def log_prob(self, data: Array, theta: Array, rng: np.random.Generator) -> Any:
        """Return the log density (m,), normalised on the prior's support."""
        options = {}
        if "leakage_correction_params" in keywords(self.posterior.log_prob):
            options["leakage_correction_params"] = {
                "num_rejection_samples": _N_LEAKAGE_DRAWS,
                "rejection_sampling_batch_size": _N_LEAKAGE_DRAWS,
                "force_update": True,  # A cached estimate had another seed.
            }
        with _seeded(rng):
            return self.posterior.log_prob(_tensor(theta), x=self._x(data), **options)

    def _x(self, data: Array) -> Any:
        """Return a batch: of one observation, or of a data set's repeated trials."""
        potential = getattr(self.posterior, "potential_fn", None)
        trial = getattr(potential, "x_event_shape", None)
        if trial is not None and data.shape != tuple(trial):
            is_scalar = tuple(trial) == (1,) and data.ndim == 1
            if is_scalar or data.shape[1:] == tuple(trial):
                return _tensor(data.reshape(-1, *trial))
        return _tensor(np.atleast_1d(data)[None])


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


def sbi_has_density(posterior: Any) -> bool:
    """Tell whether the ``log_prob`` of an sbi posterior is normalised."""
    if hasattr(posterior, "posteriors"):  # An ensemble.
        return all(map(sbi_has_density, posterior.posteriors))
    return any(kind.__name__ in _NORMALIZED for kind in type(posterior).__mro__)


@contextmanager
def _seeded(rng: np.random.Generator) -> Iterator[None]:
    """Seed PyTorch, and NumPy's global generator, which sbi's slice sampler uses."""
    with seeded_torch(rng), _one_thread():
        state = np.random.get_state()  # noqa: NPY002
        np.random.seed(draw_seed(rng))  # noqa: NPY002
        try:
            yield
        finally:
            np.random.set_state(state)  # noqa: NPY002
