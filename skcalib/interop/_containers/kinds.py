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
