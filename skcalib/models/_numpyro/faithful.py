"""Refuse a NumPyro model whose forward run does not follow its density."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from numpyro import distributions as dist

from skcalib.models._backend import (
    AFTER_DATA,
    DATA_AS_INPUT,
    GAPS,
    OTHER_SHAPE,
    POTENTIAL,
    refuse,
)
from skcalib.models._numpyro.program import Program, sample_sites


def check_sites(trace: Mapping[str, Any]) -> None:
    """Look at what each site is."""
    for name, site in trace.items():
        if site["type"] == "param":
            refuse(name, "is a param, which has no prior. Make it a sample site.")
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            refuse(name, "subsamples the data. Leave out subsample_size.")
    for name, site in sample_sites(trace).items():
        layers = _layers(site["fn"])
        if isinstance(layers[-1], dist.Unit):
            refuse(name, POTENTIAL)
        if any(isinstance(law, dist.MaskedDistribution) for law in layers):
            reason = "is masked, which simulation ignores. Leave the masked part out."
            refuse(name, reason)
        if site["is_observed"] and not np.isfinite(site["value"]).all():
            refuse(name, GAPS)
        if site["scale"] is not None and np.any(np.asarray(site["scale"]) != 1):
            refuse(name, "has its log density scaled, which simulation ignores.")
        if (shape := np.shape(site["value"])) != np.broadcast_shapes(
            shape, site["fn"].shape()
        ):
            refuse(name, OTHER_SHAPE.format(shape, site["fn"].shape()))


def _layers(law: Any) -> list[Any]:
    inner = getattr(law, "base_dist", None)
    return [law] if inner is None else [law, *_layers(inner)]


def check_flow(program: Program) -> dict[str, Any]:
    """Look at what depends on the data, and return a simulated data set."""
    key = jax.random.PRNGKey(1)
    latent = {name: program.trace[name]["value"] for name in program.latent}
    for name, real in program.bound.arguments.items():
        if not (name in program.listed or _may_hold_data(real, program)):
            continue
        changed = {name: _another(real)}
        reached = program.run(key, latent, changed)
        if name not in program.listed and all(
            np.array_equal(reached[site]["value"], program.observed[label])
            for label, site in program.site_of.items()
        ):
            continue
        values = {**latent, **program.at_sites(program.observed)}
        moved = program.run(key, values, changed)
        if sites := _differing(program.run(key, values), moved):
            refuse(name, DATA_AS_INPUT.format(sites[0]))
    forward = program.simulate(key, latent)
    data = {name: forward[site]["value"] for name, site in program.site_of.items()}
    fitted = program.run(key, {**latent, **program.at_sites(data)})
    for name in _differing(program.trace, fitted):
        if name in latent:
            refuse(name, AFTER_DATA)
    for name in _differing(forward, fitted):
        refuse(
            name,
            "is observed inside a scan, and later steps depend on it. Call the model "
            f"without its data, and name the site: observed={{{name!r}: y}}, with "
            "kwargs={'y': None} if the model has such an argument.",
        )
    return data


def _may_hold_data(argument: Any, program: Program) -> bool:
    """Tell whether an argument has all the values of some observed site."""
    return isinstance(argument, np.ndarray | jax.Array | float) and any(
        np.isin(values, np.asarray(argument).astype(values.dtype)).all()
        for values in program.observed.values()
        if np.asarray(argument).dtype.kind in "biuf"
    )


def _another(values: Any) -> Any:
    """Return other data of the same type, which stay valid as indices."""
    array = np.asarray(values)
    if array.dtype.kind == "f":
        return values * 0.5 + 0.25
    other = np.roll(array, 1)
    other.flat[0] = array.max() if other.flat[0] < array.max() else array.min()
    return jax.numpy.asarray(other)


def _differing(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """Name the sites whose distributions have other parameters."""

    def same(name: str) -> bool:
        if name not in second:
            return False
        ours, theirs = (
            jax.tree.leaves(_core(trace[name]["fn"])) for trace in (first, second)
        )
        return len(ours) == len(theirs) and all(
            np.allclose(a, b, rtol=1e-5, atol=0, equal_nan=True)
            for a, b in zip(ours, theirs, strict=True)
        )

    return [name for name in sample_sites(first) if not same(name)]


def _core(law: Any) -> Any:
    return _core(law.base_dist) if isinstance(law, dist.ExpandedDistribution) else law
