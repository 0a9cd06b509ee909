"""Tell whose a container is, without importing its library."""

from functools import lru_cache
from typing import Any

import numpy as np


def is_from(value: Any, *libraries: str) -> bool:
    """Tell whether a value's class, or a base of it, is from one of the libraries."""
    kind: Any = type(value)
    return not _libraries(kind).isdisjoint(libraries)


@lru_cache(maxsize=64)
def _libraries(kind: type) -> frozenset[str]:
    return frozenset(base.__module__.partition(".")[0] for base in kind.__mro__)


def is_mcmc(value: Any) -> bool:
    """Tell whether a value is NumPyro's ``MCMC``."""
    return is_from(value, "numpyro") and hasattr(value, "get_extra_fields")


def is_list(values: Any) -> bool:
    """Tell whether a value is a list, a tuple or a 1-D array of objects."""
    if isinstance(values, np.ndarray):
        return values.dtype == object and values.ndim == 1
    return isinstance(values, list | tuple)


def is_records(value: Any) -> bool:
    """Tell whether a value is a NumPy array with named fields, or one row of it."""
    return isinstance(value, np.ndarray | np.void) and value.dtype.names is not None


def is_named_tuple(value: Any) -> bool:
    """Tell whether a value is a user's named tuple, such as a position in BlackJAX."""
    is_tuple = isinstance(value, tuple) and hasattr(value, "_asdict")
    return is_tuple and not is_from(value, "skcalib")


def as_dicts(value: Any) -> Any:
    """Turn a named tuple, or lists of them, into dicts; return all else as it is.

    They are sequences too, so call this only where there are names to match.
    """
    if is_named_tuple(value):
        return value._asdict()
    if type(value) in (list, tuple) and value and isinstance(value[0], list | tuple):
        items = [as_dicts(item) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return items
    return value
