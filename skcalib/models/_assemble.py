"""Turn a backend into a `Model`, whose parts travel to workers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from skcalib._core.typing import Array
from skcalib.interop import Prior, layout_of, read_posterior, to_floats
from skcalib.models._backend import Columns, Data, Handle, in_type
from skcalib.simulation import Model, check_function


class ModelPrior(Prior):
    """The joint prior of a model's parameters."""

    def __init__(self, handle: Handle, *, has_density: bool = True) -> None:
        self.handle, self.has_density = handle, has_density
        bounds, constraints = handle.call("support")
        self.bounds, self.constraints = bounds, dict(constraints)
        self.names = names_of(
            handle.call("container", np.ones((2, len(bounds)))), handle.backend.columns
        )

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return draws (n, n_params)."""
        return self.handle.call("sample_prior", n, rng)

    def log_prob(self, theta: Array) -> Array:
        """Return the log density (n,) at theta (n, n_params); -inf off the support."""
        if not self.has_density:
            return super().log_prob(theta)
        theta = _check_theta(self.handle, theta, 2)
        return _nan_as_impossible(self.handle.call("log_prior", theta))


def names_of(fit: Any, columns: Columns) -> list[str]:
    """Name the elements of a fit by their labels, where a name can spell them."""

    def read(container: Any, name: str) -> Any:
        return read_posterior(container, "The model", names=[name]).layout

    names, bare = [], columns.split(np.ones((2, columns.size)))
    for name in columns:
        layout = read(fit, name)
        spelled = layout_of(tuple(layout.names)).variables.get(name)
        # A comma in a label, say, would be read back as a second axis.
        is_same = spelled and spelled.indices() == layout.variables[name].indices()
        names += (layout if is_same else read(bare, name)).names
    return names


def _nan_as_impossible(values: Any) -> Array:
    values = np.asarray(values, dtype=np.float64)
    return np.where(np.isnan(values), -np.inf, values)


def _check_theta(handle: Handle, theta: Any, ndim: int) -> Array:
    theta, size = np.asarray(theta, dtype=np.float64), handle.backend.columns.size
    if theta.ndim != ndim or theta.shape[-1] != size:
        raise ValueError(
            f"The model has {size} parameter(s), so theta must have shape "
            f"({'m, ' * (ndim - 1)}{size}); got {theta.shape}. A model's functions are "
            "not vectorized."
        )
    return theta


def read_data(handle: Handle, data: Any) -> Data:
    """Return a dict, or its values end to end, as the simulator gives it."""
    template = handle.backend.template
    shapes = {name: values.shape for name, values in template.items()}
    if not hasattr(data, "keys") or (len(shapes) == 1 and np.ndim(data) == 1):
        flat = to_floats(data, "data")
        ends = np.cumsum([values.size for values in template.values()])
        if flat.shape == (ends[-1],) or [flat.shape] == [*shapes.values()]:
            parts = zip(shapes.items(), np.split(flat.ravel(), ends[:-1]), strict=True)
            data = {name: part.reshape(shape) for (name, shape), part in parts}
    given = (
        {name: to_floats(data[name], f"data[{name!r}]") for name in data.keys()}  # noqa: SIM118
        if hasattr(data, "keys")
        else {"": np.asarray(data)}
    )
    if (found := {name: values.shape for name, values in given.items()}) != shapes:
        raise ValueError(
            f"The model's data are a dict with the shapes {shapes}; got "
            f"{found.get('', found)}. For other shapes, make a model of those data."
        )
    return {k: in_type(given[k], like.dtype, k) for k, like in template.items()}


@dataclass(frozen=True)
class Simulator:
    handle: Handle

    def __call__(self, theta: Any, rng: np.random.Generator) -> Data:
        return self.handle.call("simulate", _check_theta(self.handle, theta, 1), rng)


@dataclass(frozen=True)
class Sampler:
    """Fits a data set, together with any in ``given``."""

    handle: Handle
    given: tuple[Data, ...] = ()

    def __call__(self, data: Any, rng: np.random.Generator) -> Any:
        return self.handle.call("fit", [read_data(self.handle, data), *self.given], rng)

    def also(self, observed: Data) -> "Sampler":
        return replace(self, given=(observed,))


@dataclass(frozen=True)
class OwnSampler:
    """A user's function, which gets a dict even if the data come end to end."""

    handle: Handle
    function: Callable[..., Any]

    def __call__(self, data: Any, rng: np.random.Generator) -> Any:
        data = data if isinstance(data, Mapping) else read_data(self.handle, data)
        return self.function(data, rng)


def log_likelihood(handle: Handle, theta: Any, data: Any) -> Array:
    """Return the joint log likelihood (m,) at theta (m, n_params)."""
    arguments = _check_theta(handle, theta, 2), read_data(handle, data)
    return _nan_as_impossible(handle.call("log_likelihood", *arguments))


def is_own(method: Any, options: Mapping[str, Any]) -> bool:
    """Tell a user's sampler from the name or the class of a library's."""
    if isinstance(method, str | type):
        return False
    check_function(method, "method", "data")
    if options:
        raise TypeError(f"A function as method takes no options; got {list(options)}.")
    return True


def _identity(
    handle: Handle, prior: Prior, method: Any, options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return what a checkpoint compares, so that a changed model is fitted anew."""
    theta = prior.sample(4, np.random.default_rng(0))
    values = log_likelihood(handle, theta, handle.backend.template)
    plain = str | int | float | None
    settings = [f"{k}={v!r}" if isinstance(v, plain) else k for k, v in options.items()]
    name = getattr(method, "__name__", method if isinstance(method, str) else "own")
    return {
        "method": ", ".join([name, *sorted(settings)]),
        # Few digits, since another machine rounds otherwise.
        "likelihood": [f"{value:.4g}" for value in values],
    }


def assemble(
    handle: Handle,
    method: Any,
    options: Mapping[str, Any],
    *,
    exact: bool,
    **parts: Any,
) -> Model:
    """Return the model; ``parts`` replace those that the backend gives."""
    sampler, observed = Sampler(handle), handle.backend.observed
    own = method if is_own(method, options) else None
    prior = parts.get("prior") or ModelPrior(handle)
    usual: dict[str, Any] = {
        "prior": prior,
        "_identity": partial(_identity, handle, prior, method, options),
        "simulator": Simulator(handle),
        "sampler": sampler if own is None else OwnSampler(handle, own),
        "observed": None if observed is None else read_data(handle, observed),
        "log_likelihood": partial(log_likelihood, handle),
        "exact": exact,
        "_given": sampler.also if own is None else None,
        "_read_data": partial(read_data, handle),
        "_container": partial(handle.call, "container"),
    }
    return Model(**usual | parts)
