"""Describe the public interface as data: names, signatures and fields."""

import dataclasses
import importlib
import inspect
from functools import cached_property

MODULES = [
    "skcalib",
    "skcalib.benchmark",
    "skcalib.calibration",
    "skcalib.diagnostics",
    "skcalib.inference",
    "skcalib.interop",
    "skcalib.metrics",
    "skcalib.model_selection",
    "skcalib.plot",
    "skcalib.simulation",
    "skcalib.surrogates",
    "skcalib.tasks",
]
# Only the library can build these: their constructors take its private objects.
BUILT_BY_THE_LIBRARY = {"CalibrationReport", "CalibrationResult", "Report"}
OPERATORS = {"__add__", "__call__", "__getitem__", "__iter__", "__len__"}


def signature(function):
    """Return each argument as "name KIND" or "name KIND default"."""
    return [
        f"{p.name} {p.kind.name}" + f" {p.default!r}" * (p.default is not p.empty)
        for p in inspect.signature(function).parameters.values()
    ]


def describe_class(cls):
    """Return the signature of each method, and None for each other public member."""
    members = {}
    if dataclasses.is_dataclass(cls):
        members = {field.name: None for field in dataclasses.fields(cls)}
    # What scikit-learn provides differs between its versions.
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("skcalib"):
            members |= dict.fromkeys(vars(base))
    found = {}
    for name in members:
        if name.endswith("_request") or (name[0] == "_" and name not in OPERATORS):
            continue
        member = getattr(cls, name, None)
        is_method = inspect.isroutine(member) and type(member) is not cached_property
        found[name] = signature(member) if is_method else None
    if inspect.isfunction(cls.__init__) and cls.__name__ not in BUILT_BY_THE_LIBRARY:
        found["__init__"] = signature(cls.__init__)
    return found


def describe():
    """Return the whole interface, by import path."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            found[path] = signature(value) if inspect.isfunction(value) else None
            if inspect.isclass(value):
                for member, arguments in describe_class(value).items():
                    found[f"{path}.{member}"] = arguments
    return found


def is_compatible(then, now):
    """Whether every call that fitted the signature ``then`` means the same now."""
    if then is None or now is None:
        return then is now

    def positional(arguments):
        return [argument for argument in arguments if "POSITIONAL" in argument]

    # An argument that was required may have gained a default.
    bare = [" ".join(argument.split(" ")[:2]) for argument in now]
    now = [short if short in then else a for a, short in zip(now, bare, strict=True)]
    added = [argument.split(" ", 2) for argument in now if argument not in then]
    return (
        set(then) <= set(now)
        and positional(now)[: len(positional(then))] == positional(then)
        and all(len(parts) == 3 or parts[1].startswith("VAR_") for parts in added)
    )
