"""PyMC's samplers, compiled once and then reset for each fit.

``pymc.sample`` and ``pymc.fit`` compile at every call, which takes longer than a
small fit. A fit is a list of points for each chain, with the sampler's statistics.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import pymc as pm
from pymc.initial_point import make_initial_point_fn
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods.compound import BlockedStep, CompoundStep
from scipy.optimize import minimize

from skcalib._core.random import draw_seed
from skcalib._core.settings import check_count, check_option
from skcalib._core.typing import Array
from skcalib.models._backend import NO_START, Columns

_STATS = ("diverging", "energy", "reached_max_treedepth")
_N_STARTS = 10
# The others fit the data, and would do so only for the real ones.
_INITS = ["jitter+adapt_diag", "adapt_diag", "jitter+adapt_full", "adapt_full"]
Chains = tuple[list[list[dict[str, Array]]], dict[str, Array]]


def reseed(function: Any, rng: np.random.Generator) -> None:
    """Give each generator of a compiled function a stream from ``rng``."""
    for variable in function.get_shared():
        if isinstance(variable.get_value(borrow=True), np.random.Generator):
            variable.set_value(np.random.default_rng(rng.integers(2**63)), borrow=True)


class Markov:
    """MCMC by one class of step, or by those that PyMC assigns."""

    def __init__(
        self,
        kind: type | None,
        model: Any,
        *,
        draws: int = 1000,
        tune: int = 1000,
        chains: int = 1,
        init: str = "jitter+adapt_diag",
        **options: Any,
    ) -> None:
        self.sizes = chains, tune, draws
        _, assigned = assign_step_methods(model)
        is_nuts = kind is None and list(assigned) == [pm.NUTS]
        if is_nuts:
            # Checking the input of each gradient takes a tenth of a small fit.
            compiling = {"trust_input": True, **options.pop("compile_kwargs", {})}
            self.step = pm.init_nuts(
                init=init.removeprefix("jitter+"),
                model=model,
                random_seed=0,
                tune=tune,
                compile_kwargs=compiling,
                **options,
            )[1]
        elif kind is None:
            settings = {"nuts": options} if options else {}
            steps = instantiate_steppers(model, [], assigned, step_kwargs=settings)
            self.step = CompoundStep(steps) if isinstance(steps, list) else steps
        else:
            self.step = kind(model=model, **options)
        self.fresh = deepcopy(self.step.sampling_state)
        jittered = set(model.free_RVs) if is_nuts and "jitter" in init else set()
        self.start = make_initial_point_fn(model=model, jitter_rvs=jittered)
        self.log_density = model.compile_logp()

    def __call__(self, rng: np.random.Generator) -> Chains:
        chains, stats = zip(
            *(self._chain(rng) for _ in range(self.sizes[0])), strict=True
        )
        held = [name for name in _STATS if name in stats[0][0]]
        return list(chains), {
            name: np.array([[row[name] for row in chain] for chain in stats])
            for name in held
        }

    def _chain(self, rng: np.random.Generator) -> tuple[list[Any], list[Any]]:
        step, (_, tune, draws) = self.step, self.sizes
        step.sampling_state = deepcopy(self.fresh)
        own = np.random.default_rng(rng.integers(2**63))
        if hasattr(step, "setup_chain"):  # From PyMC 6 on.
            step.setup_chain(own, tune, draws)
        else:
            step.set_rng(own)
        starts = (self.start(draw_seed(rng)) for _ in range(_N_STARTS))
        point = next((p for p in starts if np.isfinite(self.log_density(p))), None)
        if point is None:
            raise ValueError(NO_START)
        points, stats = [], []
        for i in range(tune + draws):
            if i == tune:
                step.stop_tuning()
            point, parts = step.step(point)
            if i >= tune:
                points.append(point)
                stats.append({k: v for part in parts for k, v in part.items()})
        return points, stats


class Normal:
    """A normal law on the unconstrained scale, which a subclass finds."""

    def __init__(self, model: Any, draws: int) -> None:
        if model.discrete_value_vars:
            raise ValueError(
                f"{[v.name for v in model.discrete_value_vars]} are discrete, so this "
                'method cannot fit them. Use method="nuts", or sum them out.'
            )
        start = model.initial_point(random_seed=0)
        self.columns = Columns.of(
            {v.name: start[v.name].shape for v in model.value_vars}
        )
        self.start, self.n_draws = self.columns.join(start, 1)[0], draws

    def find(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the mean, and a root of the covariance: a matrix or its diagonal."""
        raise NotImplementedError

    def __call__(self, rng: np.random.Generator) -> Chains:
        mean, root = self.find(rng)
        noise = rng.normal(size=(self.n_draws, len(mean)))
        draws = mean + (noise @ root.T if root.ndim == 2 else noise * root)
        return [list(map(self.columns.split, draws))], {}


class Variational(Normal):
    """PyMC's ADVI."""

    def __init__(
        self,
        kind: type,
        model: Any,
        *,
        draws: int = 1000,
        n: int = 10_000,
        **options: Any,
    ) -> None:
        super().__init__(model, draws)
        inference = kind(model=model, random_seed=0)
        group = inference.approx.groups[0]
        self.columns = Columns(
            (name, np.arange(where.start, where.stop).reshape(shape))
            for name, where, shape, _ in group.ordering.values()
        )
        # Without the score as an output, PyMC does not advance the step's generator.
        self.step, self.n = inference.objective.step_function(score=True, **options), n
        root = group.L if kind is pm.FullRankADVI else group.std
        self.moments = pm.pytensorf.compile([], [group.mean, root])
        # What a step changes: the approximation, and the optimiser's memory.
        changed = [i.variable for i in self.step.maker.inputs if i.update is not None]
        self.fresh = {variable: variable.get_value() for variable in changed}

    def find(self, rng: np.random.Generator) -> tuple[Array, Array]:
        for variable, value in self.fresh.items():
            variable.set_value(value)
        reseed(self.step, rng)
        for _ in range(self.n):
            self.step()
        mean, root = self.moments()
        return mean, root


class Laplace(Normal):
    """The mode on the unconstrained scale, and the curvature there."""

    def __init__(self, model: Any, *, draws: int = 1000) -> None:
        super().__init__(model, draws)
        inputs = model.value_vars
        self.first = model.compile_fn([-model.logp(), -model.dlogp()], inputs=inputs)
        self.second = model.compile_d2logp(negate_output=False)

    def find(self, rng: np.random.Generator) -> tuple[Array, Array]:
        split = self.columns.split
        mode = minimize(lambda x: tuple(self.first(split(x))), self.start, jac=True).x
        try:
            root = np.linalg.cholesky(-self.second(split(mode)))
        except np.linalg.LinAlgError:
            raise ValueError("The Laplace approximation found no mode.") from None
        return mode, np.linalg.inv(root).T


_NAMED: dict[str, Callable[..., Any]] = {
    "nuts": partial(Markov, None),
    "vi": partial(Variational, pm.ADVI),
    "advi": partial(Variational, pm.ADVI),
    "fullrank_advi": partial(Variational, pm.FullRankADVI),
    "laplace": Laplace,
}


@dataclass(frozen=True)
class Method:
    """``compile(model)`` gives a function from a generator to a fit."""

    compile: Callable[[Any], Callable[[np.random.Generator], Chains]]
    exact: bool


def choose(method: Any, options: Mapping[str, Any]) -> Method:
    """Return the method of a name or a class."""
    for name in {"draws", "chains", "n"} & options.keys():
        check_count(options[name], name)
    if method == "nuts":
        options = {**options, **options.get("nuts", {})}
        options.pop("nuts", None)
        check_option(options.get("init", _INITS[0]), "init", _INITS)
        _check_options(options, pm.NUTS)
    if isinstance(method, str):
        make = _NAMED[check_option(method, "method", _NAMED)]
        return Method(partial(make, **options), method == "nuts")
    if not issubclass(method, BlockedStep):
        raise TypeError(f"method must be the class of a step; got {method}.")
    _check_options(options, method)
    return Method(partial(Markov, method, **options), True)


def _check_options(options: Mapping[str, Any], kind: type) -> None:
    """Refuse the keywords that a step would ignore without a word."""
    known = {"draws", "tune", "chains", *["init"] * (kind is pm.NUTS)}
    for base in kind.__mro__[:-1]:
        known |= signature(base.__init__).parameters.keys()  # type: ignore[misc]
    if unknown := sorted(options.keys() - (known - {"model", "rng"})):
        raise TypeError(
            f"from_pymc has no options {unknown} for {kind.__name__}. It takes draws, "
            "tune, chains and the step's own arguments. Seeds and workers are set in "
            "check, and other samplers are passed as a function."
        )
