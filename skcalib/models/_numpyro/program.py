"""A NumPyro model with its arguments, run forwards or on other data."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from inspect import signature
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.distributions import Unit
from numpyro.primitives import Messenger

from skcalib.models._backend import IMPROPER, refuse


class Forget(Messenger):
    """Sample the observed sites, each in the shape of its data."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.shapes = shapes
        super().__init__()

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] != "sample" or message["name"] not in self.shapes:
            return
        # A scan reports its sites once it has sampled them.
        if message["is_observed"] or message["value"] is None:
            law, shape = message["fn"], self.shapes[message["name"]]
            # Without a plate, one distribution is broadcast over all of the data.
            message["fn"] = law.expand(shape[: len(shape) - len(law.event_shape)])
            message["value"], message["is_observed"] = None, False
            message["kwargs"]["sample_shape"] = ()


class NameImproper(Messenger):
    """Name the site that cannot be sampled; NumPyro's own error does not."""

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "sample" and not isinstance(message["fn"], Unit):
            try:
                message["fn"].sample(jax.random.PRNGKey(0))
            except NotImplementedError:
                refuse(message["name"], IMPROPER)


class Program:
    """The function always gets the real data; handlers replace them at their sites."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        observed: dict[str, Any],
    ) -> None:
        if not callable(function):
            raise TypeError(
                f"from_numpyro takes the model function; got {type(function).__name__}."
            )
        known = signature(function)
        free = known.parameters.keys() - known.bind_partial(*args, **kwargs).arguments
        arrays = {name: jnp.asarray(np.asarray(v)) for name, v in observed.items()}
        passed = {name: arrays[name] for name in arrays if name in free}
        self.function, self.bound = function, known.bind(*args, **kwargs, **passed)
        self.by_site = {name: arrays[name] for name in arrays if name not in free}
        self.trace = self.run(jax.random.PRNGKey(0), watcher=NameImproper())
        sites = sample_sites(self.trace)
        if unknown := [name for name in self.by_site if name not in sites]:
            raise ValueError(
                f"observed has {unknown}, which name no site and no free argument. The "
                f"sites are {list(sites)}."
            )
        self.latent = [name for name, s in sites.items() if not s["is_observed"]]
        data = {name: s["value"] for name, s in sites.items() if s["is_observed"]}
        # The arguments that reach a site unchanged.
        same = {
            site: name
            for site, value in data.items()
            for name, argument in self.bound.arguments.items()
            if argument is value
        }
        self.listed = list(passed)
        # The user knows data by the argument's name, if that is how they were listed.
        keys = [same[s] if same.get(s) in passed else s for s in data]
        self.site_of = dict(
            zip(keys if len({*keys}) == len(keys) else data, data, strict=True)
        )
        self.observed = {key: np.asarray(data[s]) for key, s in self.site_of.items()}

    def _call(self, values: Mapping[str, Any], changed: Any = None) -> None:
        """Run the function; ``values`` go to sites, and ``changed`` to arguments."""
        bound = self.bound.signature.bind(*self.bound.args, **self.bound.kwargs)
        bound.arguments.update(changed or {})
        values = {name: jnp.asarray(values[name]) for name in values}
        stated = {name: values[name] for name in self.by_site if name in values}
        others = {name: values[name] for name in values if name not in stated}
        with handlers.substitute(data=others), handlers.condition(data=stated):
            self.function(*bound.args, **bound.kwargs)

    def run(
        self, key: Any, values: Any = None, changed: Any = None, watcher: Any = None
    ) -> dict[str, Any]:
        """Return the trace, in which sites take any given values."""
        with (
            handlers.block(),
            handlers.trace() as trace,
            handlers.seed(rng_seed=key),
            watcher or nullcontext(),
        ):
            self._call({**self.by_site, **(values or {})}, changed)
        return trace

    def simulate(self, key: Any, latent: Mapping[str, Any]) -> dict[str, Any]:
        """Return the trace of a run in which the data are sampled."""
        shapes = {s: self.observed[name].shape for name, s in self.site_of.items()}
        with (
            handlers.trace() as trace,
            handlers.seed(rng_seed=key),
            Forget(shapes),
        ):
            self._call(latent)
        return trace

    def at_sites(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {site: data[name] for name, site in self.site_of.items()}

    def log_likelihood(self, latent: Mapping[str, Any], data: Mapping[str, Any]) -> Any:
        trace = self.run(jax.random.PRNGKey(0), {**latent, **self.at_sites(data)})
        return sum(log_density(trace[site]) for site in self.site_of.values())

    def posterior(self, data: Mapping[str, Any], *more: Mapping[str, Any]) -> None:
        """Be the model of one or more data sets that share their parameters."""
        with handlers.trace() as trace:
            self._call(self.at_sites(data))
        latent = {name: trace[name]["value"] for name in self.latent}
        for k, other in enumerate(more):
            numpyro.factor(f"data set {k}", self.log_likelihood(latent, other))


def sample_sites(trace: Mapping[str, Any]) -> dict[str, Any]:
    """Return the random sites of a trace."""
    return {name: site for name, site in trace.items() if site["type"] == "sample"}


def log_density(site: Mapping[str, Any]) -> Any:
    """Return a site's log density, which is -inf off its support."""
    law, value = site["fn"], site["value"]
    inside = jnp.all(law.support(value))
    return jnp.where(inside, jnp.sum(law.log_prob(value)), -jnp.inf)
