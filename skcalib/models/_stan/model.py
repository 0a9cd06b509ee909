"""Join a Stan program to its prior and simulator."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from skcalib._core.result import listing
from skcalib._core.settings import check_option
from skcalib._core.typing import Array
from skcalib.interop import (
    Prior,
    as_prior,
    find_columns,
    group_columns,
    read_constraints,
)
from skcalib.models._assemble import assemble, is_own, names_of, read_data
from skcalib.models._backend import Columns, Handle, refuse
from skcalib.models._stan.backend import METHODS, StanBackend
from skcalib.models._stan.generator import Generator
from skcalib.models._stan.program import Program
from skcalib.simulation import Model, check_function


@dataclass(frozen=True)
class StanSampler:
    """Takes any of the program's data, so that ``combine`` can change their size."""

    handle: Handle

    def __call__(self, data: Any, rng: np.random.Generator) -> Any:
        backend: Any = self.handle.backend
        if not isinstance(data, Mapping):
            data = read_data(self.handle, data)
        known = backend.program.names("inputs")
        if unknown := [name for name in data if name not in known]:
            raise ValueError(f"The program reads {known}, and not {unknown}.")
        return backend.run(data, rng)


def _needs_combine(observed: Any) -> Any:
    raise ValueError(
        "A Stan program fixes the sizes of its data, so condition_on needs combine=, a "
        "function (observed, simulated) -> dict of every entry that changes, such as N."
    )


def stan_model(
    source: Any,
    data: dict[str, Any],
    *,
    generator: Any,
    prior: Any,
    simulator: Callable[..., Any] | None,
    method: Any,
    options: Mapping[str, Any],
) -> Model:
    """See `from_stan`."""
    if (generator is None) == (prior is None) or generator is simulator is None:
        raise TypeError(
            "A Stan program cannot simulate itself. Pass generator=, or else prior= "
            "and simulator=."
        )
    own = method if is_own(method, options) else None
    name = None if own else check_option(method, "method", METHODS)
    program = Program(source)
    law: Prior
    if generator is None:
        law = copy(as_prior(prior))
        columns = _columns_of(law, program)
    else:
        law = drawing = Generator(Program(generator), program, data)
        columns, example = drawing.columns, drawing.example
        law.names = names_of(columns.split(np.ones((2, columns.size))), columns)
    theta = law.sample(200, np.random.default_rng(0))
    if simulator is not None:
        check_function(simulator, "simulator", "theta")
        example = simulator(theta[0].copy(), np.random.default_rng(0))
    known = program.names("inputs")
    if not (isinstance(example, Mapping) and example and {*example} <= {*known}):
        raise ValueError(
            f"What is simulated must be a dict of some of the program's data, {known}; "
            f"got {example!r:.200}."
        )
    fixed = {key: values for key, values in data.items() if key not in example}
    template = program.inputs({**fixed, **example})
    is_whole = {k: program.info["inputs"][k]["type"] == "int" for k in example}
    template = {k: template[k].astype(int if is_whole[k] else float) for k in example}
    observed = {k: data[k] for k in example} if {*example} <= {*data} else None
    bounds, constraints, unread = program.support(columns, fixed)
    _state_support(law, theta, bounds, constraints)
    caveat = (
        f"A bound of {listing(unread)} is an expression, which the correction does not "
        "keep. Give a constant one as bounds=, or correct an unbounded parameter."
    )
    parts = program, fixed, columns, template, observed, name, options
    handle = Handle(partial(StanBackend, *parts))
    sampler = {} if own else {"sampler": StanSampler(handle), "_given": _needs_combine}
    return assemble(
        handle,
        method,
        options,
        exact=name == "nuts",
        prior=law,
        simulator=simulator or drawing.simulate,
        _caveats=(caveat,) * bool(unread),
        _takes_any_theta=simulator is not None,
        **sampler,
    )


def _columns_of(prior: Prior, program: Program) -> Columns:
    """Find the program's parameters among the prior's."""
    declared = program.info["parameters"]
    names = prior.names or []
    held = list(group_columns(names))
    for name in declared:
        if name not in held:
            refuse(name, f"has no prior. Pass a dict with the keys {list(declared)}.")
    if others := [name for name in held if name not in declared]:
        raise ValueError(
            f"The prior has {others}, which are no parameters of the program."
        )
    grids = {name: find_columns(name, names) for name in held}
    return Columns(
        (
            name,
            grid.reshape([1] * declared[name]["dimensions"])
            if grid.size == 1
            else grid,
        )
        for name, grid in grids.items()
    )


def _state_support(
    prior: Prior, theta: Array, bounds: Array, constraints: Mapping[Any, Any]
) -> None:
    """Give the prior the program's support, in which its draws must lie."""
    names = prior.names or []
    for j in np.flatnonzero(np.any((theta < bounds[:, 0]) | (theta > bounds[:, 1]), 0)):
        refuse(names[j], f"is drawn outside its declared bounds, {bounds[j].tolist()}.")
    read_constraints(dict(constraints), names, bounds, theta, "the prior's draws")
    prior.bounds, prior.constraints = bounds, dict(constraints)
