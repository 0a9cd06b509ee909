"""Refuse a PyMC model whose forward run does not follow its density."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.tensor.shape import Shape, Shape_i

from skcalib.models._backend import (
    AFTER_DATA,
    DATA_AS_INPUT,
    IMPROPER,
    POTENTIAL,
    refuse,
)


def check_model(model: Any) -> None:
    """Look at what each variable is, and at what it depends on."""
    for term in model.potentials:
        refuse(term.name, POTENTIAL)
    data = {
        source: rv.name
        for rv in model.observed_RVs
        for source in _sources(model.rvs_to_values[rv], model)
        if isinstance(source, SharedVariable)
    }
    for rv in model.basic_RVs:
        kind = type(rv.owner.op).__name__
        if kind in ("FlatRV", "HalfFlatRV"):
            refuse(rv.name, IMPROPER)
        if kind == "MinibatchRandomVariable":
            refuse(rv.name, "has a total_size. Give it all of the data.")
        if "Ordered" in map(_class_name, _steps(model.rvs_to_transforms.get(rv))):
            refuse(
                rv.name,
                "has the ordered transform, which prior sampling ignores. Build it as "
                "the cumulative sum of a first value and positive gaps.",
            )
        for source in (s for x in rv.owner.inputs for s in _sources(x, model)):
            if source in data:
                refuse(data[source], DATA_AS_INPUT.format(rv.name))
            if rv in model.free_RVs and source in model.observed_RVs:
                refuse(rv.name, AFTER_DATA)
    for rv in model.observed_RVs:
        if type(rv.owner.op).__name__ == "PartialObservedRV":
            refuse(rv.name, "is imputed jointly. Leave out the rows that have gaps.")


def _class_name(value: Any) -> str:
    return type(value).__name__


def _steps(transform: Any) -> list[Any]:
    return list(getattr(transform, "transform_list", [transform]))


def _sources(variable: Any, model: Any) -> Iterator[Any]:
    """Yield the model's variables and the roots whose values, not shapes, are used."""
    stops, seen, waiting = {*model.basic_RVs}, set(), [variable]
    while waiting:
        if (variable := waiting.pop()) in seen:
            continue
        seen.add(variable)
        if variable.owner is None or variable in stops:
            yield variable
        elif not isinstance(variable.owner.op, Shape | Shape_i):
            waiting += variable.owner.inputs


def check_draws(model: Any) -> None:
    """Sample each variable, and see that its transform reaches every draw."""
    for rv in model.basic_RVs:
        transform = model.rvs_to_transforms.get(rv)
        outputs = [rv]
        if transform is not None:
            free = transform.forward(rv, *rv.owner.inputs)
            outputs.append(transform.backward(free, *rv.owner.inputs))
        draw = pm.pytensorf.compile([], outputs, random_seed=0, mode="FAST_COMPILE")
        try:
            with np.errstate(all="ignore"):
                draws = [draw() for _ in range(1 if transform is None else 200)]
        except NotImplementedError:
            refuse(rv.name, IMPROPER)
        except ValueError:  # A vague prior can give arguments that are out of range.
            continue
        # An exact zero is an underflow, which a transform need not survive.
        if transform is not None and not all(
            np.allclose(x, back, rtol=1e-4, atol=1e-6, equal_nan=True)
            or ("Simplex" in _class_name(transform) and np.any(x == 0))
            for x, back in draws
        ):
            refuse(
                rv.name,
                f"has a {_class_name(transform)} that cuts its prior, which prior "
                "sampling ignores. Use a distribution with that support, such as a "
                "Truncated one.",
            )
