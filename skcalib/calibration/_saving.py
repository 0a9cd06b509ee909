"""What a calibrator's file holds. Files must open for ever: never rename a key."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from skcalib._core.typing import Array

# The keys of each group of arrays, in the order of the fields that they fill, with the
# kind of their dtype and their axes. Axes of one name have one length in a file.
_GROUPS: dict[str, dict[str, tuple[Any, ...]]] = {
    "support": {
        "bounds": ("f", "params", 2),
        "known": ("b", "params"),
        "whole": ("b", "params"),
        "seen": ("f", "params", 2),
        "walls": ("b", "params", 2),
        "edges": ("f", "params", 2),
    },
    "map": {"shift": ("f", "params"), "matrix": ("f", "params", "params")},
    "features": {
        "column": ("i", "features"),
        "knots": ("f", "features", "knots"),
        "values": ("f", "features", "knots"),
    },
    "network": {
        "linear": ("f", "terms", "outputs"),
        "inputs": ("f", "terms", "units"),
        "bump": ("b", "units"),
        "amplitude": ("f", "units", "outputs"),
    },
    "stretch": {"log_range": ("f", "corrected", 2)},
    "levels": {"knots": ("f", "knots"), "values": ("f", "knots", "params")},
    "truths": {
        "positions": ("f", "sims", "params"),
        "weights": ("f", "sims", "params"),
        "fallback": ("f", "params"),
    },
}
_MAY_BE_INFINITE = ("bounds", "seen", "positions")


def pack(**groups: Sequence[Array]) -> dict[str, dict[str, Array]]:
    """Give the arrays of each group their keys."""
    return {
        group: dict(zip(_GROUPS[group], arrays, strict=True))
        for group, arrays in groups.items()
    }


class Reader:
    """Hands out a file's groups of arrays, if they fit together."""

    def __init__(self, content: dict[str, Any]) -> None:
        self.content = content
        self.lengths: dict[Any, int] = {2: 2, "params": len(content["parameter_names"])}

    def __call__(self, group: str, **lengths: int) -> list[Array]:
        self.lengths.update(lengths)
        arrays = []
        for key, (kind, *axes) in _GROUPS[group].items():
            array = self.content[group][key]
            for axis, length in zip(axes, array.shape, strict=False):
                self.lengths.setdefault(axis, length)
            shape = tuple(self.lengths.get(axis) for axis in axes)
            if array.shape != shape or array.dtype.kind != kind:
                raise ValueError(f"{group}.{key} is {array.dtype} {array.shape}")
            if np.any(
                np.isnan(array) if key in _MAY_BE_INFINITE else ~np.isfinite(array)
            ):
                raise ValueError(f"{group}.{key} is not finite")
            arrays.append(array)
        return arrays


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
