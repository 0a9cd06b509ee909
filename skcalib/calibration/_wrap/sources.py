"""One interface to the samplers that a calibrator can wrap."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from skcalib._core.signatures import signature
from skcalib._core.typing import Array
from skcalib.interop import (
    FittedSampler,
    SbiSource,
    is_sbi_posterior,
    read_data_set,
    sbi_has_density,
    to_floats,
)
from skcalib.simulation import check_function


class Source(Protocol):
    """An approximate posterior of any observation."""

    @property
    def has_density(self) -> bool:
        """Whether `log_prob` exists."""

    def run(self, observed: Any, n_draws: int, rng: np.random.Generator) -> Any:
        """Return one fit, in any container; ``n_draws`` is only a wish."""

    def log_prob(self, theta: Array, observed: Any, rng: np.random.Generator) -> Any:
        """Return the normalised log density at theta (m, n_params)."""


@dataclass(frozen=True)
class Function:
    """A user's function, which is called just as `simulate` calls it."""

    sampler: Callable[..., Any]
    density: Callable[..., Any] | None

    @property
    def has_density(self) -> bool:
        return self.density is not None

    def run(self, observed: Any, n_draws: int, rng: np.random.Generator) -> Any:
        return self.sampler(deepcopy(observed), rng)

    def log_prob(self, theta: Array, observed: Any, rng: np.random.Generator) -> Any:
        assert self.density is not None
        return self.density(theta.copy(), deepcopy(observed))


@dataclass(frozen=True)
class Sbi:
    """A trained posterior of sbi."""

    posterior: Any

    @property
    def has_density(self) -> bool:
        return sbi_has_density(self.posterior)

    def run(self, observed: Any, n_draws: int, rng: np.random.Generator) -> Any:
        return SbiSource(self.posterior, {}, n_draws).sample(_bare(observed), rng)

    def log_prob(self, theta: Array, observed: Any, rng: np.random.Generator) -> Any:
        return SbiSource(self.posterior, {}, 0).log_prob(_bare(observed), theta, rng)


def _bare(observed: Any) -> Array:
    values, structure = read_data_set(observed, "observed")
    if structure is not None and structure.has_names:
        raise TypeError(
            "observed has labels, but a posterior of sbi has none to match them with. "
            "Pass an array in the order on which it was trained."
        )
    values = to_floats(values, "observed")
    # sbi's own observations come as a batch of one.
    return values[0] if values.ndim == 2 and len(values) == 1 else values


def as_source(sampler: Any, log_prob: Any, names: list[str]) -> Source:
    """Tell what kind of sampler a user gave; ``names`` are the calibrator's."""
    is_estimator = hasattr(sampler, "get_params")
    if not (is_sbi_posterior(sampler) or is_estimator):
        if not callable(sampler):
            raise TypeError(
                "sampler must be a function sampler(data, rng), the posterior that "
                "sbi's build_posterior returns, or a fitted posterior estimator; got "
                f"{type(sampler).__name__}. To correct draws, use transform."
            )
        check_function(sampler, "sampler", "data")
        if log_prob is not None:
            _check_density(log_prob)
        return Function(sampler, log_prob)
    if log_prob is not None:
        raise ValueError(
            f"log_prob is for a sampling function; {type(sampler).__name__} brings its "
            "own density, if it has one. Leave it as None."
        )
    return FittedSampler(sampler, names) if is_estimator else Sbi(sampler)


def _check_density(function: Any) -> None:
    """Refuse the scorers' order of arguments, which often gives plausible numbers."""
    rule = "log_prob must be a function log_prob(theta, observed), in that order"
    if not callable(function):
        raise TypeError(f"{rule}; got {type(function).__name__}.")
    arguments: list[str] = []
    with suppress(TypeError, ValueError):  # Compiled functions have no signature.
        arguments = list(signature(function).parameters)[:2]
    if {"data", "observed"} & {*arguments[:1]} or "theta" in arguments[1:]:
        raise TypeError(f"{rule}; its arguments are ({', '.join(arguments)}).")
