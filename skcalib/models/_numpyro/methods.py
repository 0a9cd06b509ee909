"""NumPyro's samplers, each as one function of a key and data that JAX can compile."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from numpyro import infer, optim
from numpyro.infer import autoguide
from numpyro.infer.mcmc import MCMCKernel

from skcalib._core.settings import check_count, check_option

_NAMED = {
    "nuts": infer.NUTS,
    "vi": autoguide.AutoNormal,
    "fullrank_vi": autoguide.AutoMultivariateNormal,
    "laplace": autoguide.AutoLaplaceApproximation,
}


@dataclass(frozen=True)
class Method:
    """The class of a kernel or a guide, and the user's options."""

    kind: type
    options: Mapping[str, Any]

    @property
    def exact(self) -> bool:
        return issubclass(self.kind, MCMCKernel)

    def __call__(self, model: Callable[..., Any], key: Any, data: list[Any]) -> Any:
        """Return draws and statistics (chain, draw, ...), and whether it started."""
        run = _mcmc if self.exact else _variational
        return run(self.kind, model, key, data, **self.options)


def choose(method: Any, options: Mapping[str, Any]) -> Method:
    """Return the method of a name or a class."""
    if isinstance(method, str):
        method = _NAMED[check_option(method, "method", _NAMED)]
    if not issubclass(method, MCMCKernel | autoguide.AutoGuide):
        raise TypeError(f"method must be an MCMC kernel or an autoguide; got {method}.")
    for name in {"num_samples", "num_chains", "num_steps"} & options.keys():
        check_count(options[name], name)
    return Method(method, options)


def _mcmc(
    kind: type,
    model: Callable[..., Any],
    key: Any,
    data: list[Any],
    *,
    num_samples: int = 1000,
    num_warmup: int = 1000,
    num_chains: int = 1,
    thinning: int = 1,
    **options: Any,
) -> Any:
    def chain(key: Any) -> Any:
        kernel = kind(model, **options)
        mcmc = infer.MCMC(
            kernel,
            num_warmup=num_warmup,
            num_samples=num_samples,
            thinning=thinning,
            progress_bar=False,
        )
        fields = ("energy", "num_steps") if isinstance(kernel, infer.HMC) else ()
        mcmc.run(key, *data, extra_fields=fields)
        stats = dict(mcmc.get_extra_fields())
        if isinstance(kernel, infer.NUTS):
            depth = options.get("max_tree_depth", 10)
            depth = depth[-1] if isinstance(depth, tuple) else depth
            stats["reached_max_treedepth"] = stats["num_steps"] >= 2**depth - 1
        energy = getattr(mcmc.last_state, "potential_energy", 0.0)
        return mcmc.get_samples(), stats, jnp.isfinite(energy)

    return jax.lax.map(chain, jax.random.split(key, num_chains))


def _variational(
    kind: type,
    model: Callable[..., Any],
    key: Any,
    data: list[Any],
    *,
    num_samples: int = 1000,
    num_steps: int = 5000,
    optim: Any = None,
    loss: Any = None,
    **options: Any,
) -> Any:
    guide = kind(model, **options)
    svi = infer.SVI(model, guide, optim or _adam(num_steps), loss or infer.Trace_ELBO())
    fit_key, draw_key = jax.random.split(key)
    state, losses = jax.lax.scan(
        lambda state, _: svi.stable_update(state, *data),
        svi.init(fit_key, *data),
        length=num_steps,
    )
    draws = guide.sample_posterior(
        draw_key, svi.get_params(state), *data, sample_shape=(num_samples,)
    )
    return (
        jax.tree.map(lambda values: values[None], draws),
        {},
        jnp.isfinite(losses).any(),
    )


def _adam(num_steps: int) -> Any:
    """Decay the step, so that the fit can travel far and still settles."""
    return optim.Adam(lambda i: 0.1 * jnp.exp(jnp.log(0.005) * i / num_steps))
