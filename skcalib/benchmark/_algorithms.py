"""Set up and call any inference algorithm, a user's included."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from sklearn.base import clone

from skcalib._core.random import draw_seed, make_rng
from skcalib._core.typing import Array
from skcalib._core.validation import check_sample
from skcalib.interop import as_posterior
from skcalib.simulation import check_arguments


def check_algorithm(algorithm: Any) -> None:
    """Raise unless ``algorithm`` is an object with ``sample_posterior``."""
    if isinstance(algorithm, type):
        raise TypeError(
            f"An algorithm must be an instance; write {algorithm.__name__}()."
        )
    if not hasattr(algorithm, "sample_posterior"):
        raise TypeError(
            "An algorithm needs the method sample_posterior(prior, simulator, "
            f"observed); {algorithm!r} has none. To follow an algorithm by a "
            "calibrator, use skcalib.benchmark.Calibrated."
        )
    name = f"{type(algorithm).__name__}.sample_posterior"
    check_arguments(algorithm.sample_posterior, name, "prior", "simulator", "observed")


def settings_of(thing: Any) -> Mapping[str, Any]:
    """Return an estimator's parameters, or any other object's attributes."""
    if hasattr(thing, "get_params"):
        return thing.get_params(deep=False)
    return getattr(thing, "__dict__", {})


def configure(
    thing: Any, *, always: Mapping[str, Any], if_none: Mapping[str, Any]
) -> Any:
    """Return a copy with those of the settings that ``thing`` has."""
    is_estimator = hasattr(thing, "get_params")
    copy = clone(thing) if is_estimator else deepcopy(thing)
    has = settings_of(copy) if is_estimator else dir(copy)
    unset = {k: v for k, v in if_none.items() if getattr(copy, k, None) is None}
    changes = {k: v for k, v in {**unset, **always}.items() if k in has}
    if is_estimator:
        return copy.set_params(**changes)
    for name, value in changes.items():
        object.__setattr__(copy, name, value)  # It may be a frozen dataclass.
    return copy


def for_run(algorithm: Any, budget: int, n_draws: int, seed: int, **more: Any) -> Any:
    """Return a copy of an algorithm for one run on a ``CountedSimulator``."""
    own = getattr(algorithm, "random_state", None)
    if own is not None:
        # On its own it would give every run the same simulations.
        seed = draw_seed(make_rng(deepcopy(own), f"run {seed}"))
    return configure(
        algorithm,
        always={"n_simulations": budget, "vectorized": True, "random_state": seed},
        if_none={"n_draws": n_draws, **more},
    )


def read_draws(output: Any, names: Sequence[str] | None, what: str) -> Array:
    """Return one posterior, in any container, as finite (n_draws, n_params)."""
    return check_sample(as_posterior(output, names), what, min_draws=2)
