"""The compiled functions of a NumPyro model."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from threading import RLock
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro

from skcalib._core.typing import Array
from skcalib.interop import Samples, side_by_side, support_box, support_constraints
from skcalib.models._backend import NO_START, Backend, Columns, Data
from skcalib.models._numpyro.faithful import check_flow, check_sites
from skcalib.models._numpyro.methods import Method
from skcalib.models._numpyro.program import Program, log_density

# JAX compiles anew for each shape, so many points go in blocks of one size.
_BLOCK = 256
# For runs at draws of the prior, where a scale may underflow or the data be impossible.
_unchecked = partial(numpyro.validation_enabled, False)
# That switch belongs to the process, so threads must take turns.
_LOCK = RLock()


def current_settings() -> Callable[[], Any]:
    """Return a context with this process's global settings, which a worker lacks."""
    try:
        with _LOCK:
            numpyro.distributions.Normal(0, -1)
    except ValueError:
        validates = True  # It also gives density zero off a support.
    else:
        validates = False
    return partial(_settings, bool(jax.config.jax_enable_x64), validates)


@contextmanager
def _settings(is_double: bool, validates: bool) -> Iterator[None]:
    with _LOCK, jax.enable_x64(is_double), numpyro.validation_enabled(validates):
        yield


def _key(rng: np.random.Generator) -> Array:
    return rng.integers(2**32, size=2, dtype=np.uint32)


def _in_blocks(function: Callable[..., Any], rows: Array, *args: Any) -> Array:
    padded = np.resize(rows, (-(-len(rows) // _BLOCK), _BLOCK, *rows.shape[1:]))
    results = [np.asarray(function(block, *args), np.float64) for block in padded]
    return np.concatenate(results or [np.empty(0)])[: len(rows)]


class NumPyroBackend(Backend):
    """See `Backend`."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        observed: dict[str, Any],
        method: Method | None,
    ) -> None:
        with _unchecked():
            program = self.program = Program(function, args, kwargs, observed)
        check_sites(program.trace)
        sites = {name: program.trace[name] for name in program.latent}
        if not (sites and program.observed):
            raise ValueError(
                "The model needs both latent and observed sites; it has the latent "
                f"{list(sites)} and the observed {list(program.observed)}. Pass the "
                "data as observed={name: values}."
            )
        discrete = [name for name, s in sites.items() if s["fn"].support.is_discrete]
        if discrete and method is not None:
            raise ValueError(
                f"{discrete} are discrete, and this method would not draw them. Sum "
                "them out, as a mixture does, or pass your own function as method."
            )
        with _unchecked():
            self.template = {k: np.asarray(v) for k, v in check_flow(program).items()}
        self.observed = program.observed
        self.columns = Columns.of({k: np.shape(s["value"]) for k, s in sites.items()})
        self.dtypes = {name: jnp.result_type(s["value"]) for name, s in sites.items()}
        self._sample_prior = jax.jit(jax.vmap(self._draw))
        self._log_prior = jax.jit(jax.vmap(self._prior_density))
        self._simulate = jax.jit(self._data)
        self._log_likelihood = jax.jit(jax.vmap(self._likelihood, (0, None)))
        self._fit = jax.jit(partial(method, program.posterior)) if method else None

    def _latent(self, theta: Any) -> dict[str, Any]:
        values = self.columns.split(theta)
        return {name: values[name].astype(self.dtypes[name]) for name in values}

    def _draw(self, key: Any) -> Any:
        trace = self.program.run(key)
        return jnp.concatenate([jnp.ravel(trace[k]["value"]) for k in self.columns])

    def _prior_density(self, theta: Any) -> Any:
        trace = self.program.run(jax.random.PRNGKey(0), self._latent(theta))
        return sum(log_density(trace[name]) for name in self.columns)

    def _data(self, theta: Any, key: Any) -> Any:
        trace = self.program.simulate(key, self._latent(theta))
        return {name: trace[s]["value"] for name, s in self.program.site_of.items()}

    def _likelihood(self, theta: Any, data: Any) -> Any:
        return self.program.log_likelihood(self._latent(theta), data)

    def support(self) -> tuple[Array, Mapping[tuple[int, ...], Any]]:
        with _unchecked():
            traces = [self.program.run(jax.random.PRNGKey(seed)) for seed in range(8)]
        boxes = np.empty((len(traces), self.columns.size, 2))
        for box, trace in zip(boxes, traces, strict=True):
            for name, grid in self.columns.items():
                box[grid, 0], box[grid, 1] = support_box(trace[name]["fn"], np.asarray)
        # A bound that another parameter sets is no bound of the prior.
        bounds = np.where(
            np.all(boxes == boxes[0], axis=0), boxes[0], [-np.inf, np.inf]
        )
        stated = [support_constraints(traces[0][name]["fn"]) for name in self.columns]
        return bounds, side_by_side(stated, [g.size for g in self.columns.values()])

    def sample_prior(self, n: int, rng: np.random.Generator) -> Array:
        keys = rng.integers(2**32, size=(n, 2), dtype=np.uint32)
        return _in_blocks(self._sample_prior, keys).reshape(n, self.columns.size)

    def log_prior(self, theta: Array) -> Array:
        return _in_blocks(self._log_prior, theta)

    def simulate(self, theta: Array, rng: np.random.Generator) -> Data:
        data = self._simulate(theta, _key(rng))
        return {name: np.array(data[name]) for name in self.template}

    def log_likelihood(self, theta: Array, data: Data) -> Array:
        return _in_blocks(self._log_likelihood, theta, data)

    def fit(self, data_sets: list[Data], rng: np.random.Generator) -> Any:
        assert self._fit is not None
        draws, stats, started = jax.device_get(self._fit(_key(rng), data_sets))
        # NumPyro's own check of the start is skipped in compiled code.
        if not np.all(started):
            raise ValueError(NO_START)
        joined = {name: np.concatenate(draws[name]) for name in self.columns}
        return Samples(joined, n_chains=len(draws[next(iter(joined))]), stats=stats)

    def container(self, draws: Array) -> Any:
        return self._latent(np.asarray(draws))
