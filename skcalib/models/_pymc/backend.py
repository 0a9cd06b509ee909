"""The compiled functions of a PyMC model."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from threading import RLock
from typing import Any, NamedTuple

import arviz
import numpy as np
import pymc as pm
import pytensor
import xarray
from pymc.model.fgraph import clone_model
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace

from skcalib._core.typing import Array
from skcalib.models._backend import OTHER_SHAPE, Backend, Columns, Data, in_type, refuse
from skcalib.models._pymc.faithful import check_draws, check_model
from skcalib.models._pymc.methods import Method, reseed
from skcalib.models._pymc.support import support_of

# PyTensor's flags belong to the process, and it changes them itself as it compiles.
# Threads that overlapped would restore each other's, so they take turns.
_LOCK = RLock()


@contextmanager
def exact_rounding() -> Iterator[None]:
    """Have Numba round alike, whether its code is new or cached.

    With fast math it does not, so draws would depend on the workers.
    """
    with _LOCK, pytensor.config.change_flags(numba__fastmath=False):
        yield


class Copy(NamedTuple):
    """A model, with what PyMC loses in copying it."""

    model: Any
    order: list[str]  # Of its variables, as the user wrote them.
    starts: dict[str, Any]


def private_copy(model: Any, observed: Mapping[str, Any] | None) -> Copy:
    """Return a copy of a model that can be simulated, with any further data."""
    if not isinstance(model, pm.Model):
        raise TypeError(f"from_pymc takes a pymc.Model; got {type(model).__name__}.")
    held = dict(model.rvs_to_initial_values)
    # A symbolic initial value would refer to the original's variables.
    starts = {
        rv.name: value
        for rv, value in held.items()
        if not isinstance(value, Variable | None)
    }
    try:  # PyMC cannot copy a model that has initial values.
        model.rvs_to_initial_values.update(dict.fromkeys(held))
        copy = clone_model(model)
    finally:
        model.rvs_to_initial_values.update(held)
    if observed:
        arrays = {k: in_type(v, copy[k].dtype, k) for k, v in observed.items()}
        copy = pm.observe(copy, arrays)
    if not (copy.free_RVs and copy.observed_RVs):
        raise ValueError(
            "The model needs both free and observed variables; it has the free "
            f"{copy.free_RVs} and the observed {copy.observed_RVs}."
        )
    check_model(copy)
    check_draws(copy)
    return Copy(copy, list(model.named_vars), starts)


class Settable:
    """A copy of a model whose data sets, which share the parameters, can be changed."""

    def __init__(self, model: Any, template: Data, n_data_sets: int = 1) -> None:
        self.shared = [
            {k: pytensor.shared(v.copy(), shape=v.shape) for k, v in template.items()}
            for _ in range(n_data_sets)
        ]
        first, *more = self.shared
        self.model = pm.observe(model, first)
        for k, other in enumerate(more):
            swaps = {first[name]: other[name] for name in first}
            term = graph_replace(self.model.observedlogp, swaps)
            pm.Potential(f"data set {k}", term, model=self.model)

    def set(self, data_sets: list[Data]) -> None:
        for shared, data in zip(self.shared, data_sets, strict=True):
            for name, values in data.items():
                shared[name].set_value(values)


class PyMCBackend(Backend):
    """See `Backend`."""

    def __init__(self, copied: Copy, method: Method | None) -> None:
        model, order, self.starts = copied
        self.free, self.data = (
            sorted(variables, key=lambda rv: order.index(rv.name))
            for variables in (model.free_RVs, model.observed_RVs)
        )
        self.model, self.method = model, method
        shapes = pm.pytensorf.compile(
            [], [rv.shape for rv in model.basic_RVs], random_seed=0, mode="FAST_COMPILE"
        )()
        shape = {
            rv.name: tuple(s) for rv, s in zip(model.basic_RVs, shapes, strict=True)
        }
        self.columns = Columns.of({rv.name: shape[rv.name] for rv in self.free})
        self.observed = self.template = {
            rv.name: np.array(
                model.rvs_to_values[rv].eval(mode="FAST_COMPILE"), rv.dtype
            )
            for rv in self.data
        }
        for name, values in self.template.items():
            if values.shape != shape[name]:
                refuse(name, OTHER_SHAPE.format(values.shape, shape[name]))
        self._fitters: dict[int, tuple[Settable, Callable[..., Any], Any]] = {}

    def _values(self, theta: Array) -> list[Array]:
        """Return each variable of theta (..., n_params) in its own type."""
        parts = self.columns.split(theta).items()
        return [np.asarray(part, self.model[name].dtype) for name, part in parts]

    @cached_property
    def _draw(self) -> Any:
        return pm.pytensorf.compile([], self.free)

    @cached_property
    def _simulate(self) -> Any:
        return pm.pytensorf.compile(self.free, self.data, on_unused_input="ignore")

    @cached_property
    def _natural(self) -> Settable:
        return Settable(remove_value_transforms(self.model), self.template)

    def _density(self, term: Any) -> Callable[[Array], Array]:
        model = self._natural.model
        inputs = [model.rvs_to_values[model[name]] for name in self.columns]
        function = pm.pytensorf.compile(inputs, term, on_unused_input="ignore")

        def evaluate(theta: Array) -> Array:
            values = self._values(theta)
            function.trust_input = True
            rows = range(len(theta))
            return np.array([function(*(v[i, ...] for v in values)) for i in rows])

        return evaluate

    @cached_property
    def _log_prior(self) -> Callable[[Array], Array]:
        return self._density(self._natural.model.varlogp)

    @cached_property
    def _log_likelihood(self) -> Callable[[Array], Array]:
        return self._density(self._natural.model.observedlogp)

    def support(self) -> tuple[Array, Mapping[tuple[int, ...], Any]]:
        return support_of(self.model, self.columns)

    def sample_prior(self, n: int, rng: np.random.Generator) -> Array:
        reseed(self._draw, rng)
        rows = [np.concatenate(self._draw(), axis=None) for _ in range(n)]
        return np.array(rows, dtype=np.float64).reshape(n, self.columns.size)

    def log_prior(self, theta: Array) -> Array:
        return self._log_prior(theta)

    def simulate(self, theta: Array, rng: np.random.Generator) -> Data:
        reseed(self._simulate, rng)
        values = self._simulate(*self._values(theta))
        return dict(zip(self.template, map(np.array, values), strict=True))

    def log_likelihood(self, theta: Array, data: Data) -> Array:
        self._natural.set([data])
        return self._log_likelihood(theta)

    def _fitter(self, n_data_sets: int) -> tuple[Settable, Callable[..., Any], Any]:
        if n_data_sets not in self._fitters:
            assert self.method is not None
            settable = Settable(self.model, self.template, n_data_sets)
            model = settable.model
            for name in self.starts.keys() & self.columns.keys():
                model.set_initval(model[name], self.starts[name])
            natural = model.replace_rvs_by_values([model[k] for k in self.columns])
            constrain = model.compile_fn(
                natural, inputs=model.value_vars, on_unused_input="ignore"
            )
            self._fitters[n_data_sets] = settable, self.method.compile(model), constrain
        return self._fitters[n_data_sets]

    def fit(self, data_sets: list[Data], rng: np.random.Generator) -> Any:
        settable, run, constrain = self._fitter(len(data_sets))
        settable.set(data_sets)
        chains, stats = run(rng)
        draws = [[np.concatenate(constrain(p), axis=None) for p in c] for c in chains]
        return self._tree(np.array(draws, dtype=np.float64), stats)

    def container(self, draws: Array) -> Any:
        return self._tree(draws[None], {})

    def _tree(self, draws: Array, stats: Mapping[str, Array]) -> Any:
        """Label draws (n_chains, n_draws, n_params) as ``pymc.sample`` does."""
        lead, model = ("chain", "draw"), self.model
        counters = dict(zip(lead, map(np.arange, draws.shape), strict=False))
        coords: dict[str, Any] = dict(counters)
        variables = {}
        for name, values in zip(self.columns, self._values(draws), strict=True):
            stated = [*model.named_vars_to_dims.get(name, ()), *[None] * values.ndim]
            dims = [
                dim if dim and dim not in stated[:k] else f"{name}_dim_{k}"
                for k, dim in enumerate(stated[: values.ndim - 2])
            ]
            variables[name] = (*lead, *dims), values
            for dim, size in zip(dims, values.shape[2:], strict=True):
                coords[dim] = _labels(model.coords.get(dim), size)
        groups = {"posterior": xarray.Dataset(variables, coords)}
        if stats:
            columns = {name: (lead, values) for name, values in stats.items()}
            groups["sample_stats"] = xarray.Dataset(columns, counters)
        if arviz.__version__.startswith("0."):
            return arviz.InferenceData(**groups)
        return xarray.DataTree.from_dict(groups)


def _labels(stated: Any, size: int) -> list[Any]:
    """Return a dimension's labels; positions, unless they tell its elements apart."""
    if stated is None or len({*stated}) != size:
        return list(range(size))
    return ["/".join(map(str, x)) if isinstance(x, tuple) else x for x in stated]
