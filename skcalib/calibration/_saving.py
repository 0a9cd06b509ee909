"""What a calibrator's file holds. Files must open for ever: never rename a key."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from skcalib._core.constraints.matrices import (
    Correlation,
    CorrelationCholesky,
    Covariance,
)
from skcalib._core.constraints.periodic import Periodic
from skcalib._core.constraints.scale import Block, Constraints
from skcalib._core.constraints.vectors import Ordered, Simplex
from skcalib._core.typing import Array

_MAY_BE_INFINITE = ("bounds", "seen", "positions")
_KINDS: dict[str, Any] = {
    kind.name: kind
    for kind in (
        Simplex,
        Ordered,
        Correlation,
        CorrelationCholesky,
        Covariance,
        Periodic,
    )
}


class Group:
    """Arrays that are saved together: for each key, a dtype's kind and the axes.

    Axes of one name have one length in a file.
    """

    def __init__(self, name: str, **keys: tuple[Any, ...]) -> None:
        self.name, self.keys = name, keys

    def pack(self, arrays: Sequence[Array]) -> dict[str, Any]:
        """Give the arrays their keys."""
        return {self.name: dict(zip(self.keys, arrays, strict=True))}


class Reader:
    """Hands out a file's groups of arrays, if they fit together."""

    def __init__(self, content: dict[str, Any]) -> None:
        self.content = content
        self.lengths: dict[Any, int] = {2: 2, "params": len(content["parameter_names"])}

    def __call__(self, group: Group, **lengths: int) -> list[Array]:
        self.lengths.update(lengths)
        arrays = []
        for key, (kind, *axes) in group.keys.items():
            array = self.content[group.name][key]
            for axis, length in zip(axes, array.shape, strict=False):
                self.lengths.setdefault(axis, length)
            shape = tuple(self.lengths.get(axis) for axis in axes)
            if array.shape != shape or array.dtype.kind != kind:
                raise ValueError(f"{group.name}.{key} is {array.dtype} {array.shape}")
            if np.any(
                np.isnan(array) if key in _MAY_BE_INFINITE else ~np.isfinite(array)
            ):
                raise ValueError(f"{group.name}.{key} is not finite")
            arrays.append(array)
        return arrays


def pack_constraints(
    constraints: Constraints, stated: dict[Any, Any], names: list[str]
) -> dict[str, Any]:
    """Return what a file holds of constraints, and of the user's statement of them."""
    for block in constraints.blocks:
        if not block.kind.is_known:
            raise TypeError(
                f"Cannot save a calibrator whose constraints on {block.label(names)} "
                "are your own functions: files hold no code, so that opening one is "
                "safe. Save the simulations and fit again, or use pickle for your own "
                "files."
            )
    blocks = [
        {"columns": columns, "kind": kind.name, "arguments": kind.arguments}
        for columns, kind in constraints.blocks
    ]
    return {"blocks": blocks, "stated": list(stated.items())}


def unpack_constraints(
    content: dict[str, Any], n_params: int
) -> tuple[Constraints, dict[Any, Any]]:
    """Undo `pack_constraints`."""
    blocks = []
    for held in content["blocks"]:
        columns = np.arange(n_params)[held["columns"]]
        kind = _KINDS[held["kind"]](len(columns), *held["arguments"])
        blocks.append(Block(columns, kind))
    return Constraints(tuple(blocks)), dict(content["stated"])


def plain_setting(value: Any) -> Any:
    """Return a constructor's argument in containers that a file can hold."""
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # It has moved on since the fit, and only a fit uses it.
    if hasattr(value, "items"):
        return {str(key): plain_setting(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain_setting, value))
    value = value.tolist() if hasattr(value, "tolist") else value
    is_list = isinstance(value, Collection) and not isinstance(value, str)
    return list(map(plain_setting, value)) if is_list else value
