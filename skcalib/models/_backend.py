"""What a library must do for a model, and its compiled form on each worker."""

import pickle
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from math import prod
from threading import RLock
from typing import Any, NoReturn, TypeAlias
from uuid import uuid4

import numpy as np

from skcalib._core.typing import Array
from skcalib.interop import to_floats

Data: TypeAlias = dict[str, Array]


class Columns(dict[str, Array]):
    """Each variable's columns of theta, in an array of the variable's shape."""

    @classmethod
    def of(cls, shapes: Mapping[str, tuple[int, ...]]) -> "Columns":
        """Lay variables end to end."""
        columns, start = cls(), 0
        for name, shape in shapes.items():
            columns[name] = start + np.arange(prod(shape)).reshape(shape)
            start += prod(shape)
        return columns

    @property
    def size(self) -> int:
        return sum(grid.size for grid in self.values())

    def split(self, theta: Any) -> dict[str, Any]:
        """Return the variables of theta (..., n_params)."""
        return {name: theta[..., grid] for name, grid in self.items()}

    def join(self, values: Mapping[str, Any], n: int) -> Array:
        """Return theta (n, n_params) from variables (n, ...)."""
        theta = np.empty((n, self.size))
        for name, grid in self.items():
            theta[:, grid.ravel()] = np.reshape(values[name], (n, -1))
        return theta


class Backend:
    """A model in its own library. It compiles each function when that is first used."""

    columns: Columns
    # A data set with the shapes and types that the simulator gives.
    template: Data
    observed: Data | None

    def support(self) -> tuple[Array, Mapping[tuple[int, ...], Any]]:
        """Return the bounds (n_params, 2), and the constraints by their columns."""
        raise NotImplementedError

    def sample_prior(self, n: int, rng: np.random.Generator) -> Array:
        raise NotImplementedError

    def log_prior(self, theta: Array) -> Array:
        raise NotImplementedError

    def simulate(self, theta: Array, rng: np.random.Generator) -> Data:
        raise NotImplementedError

    def log_likelihood(self, theta: Array, data: Data) -> Array:
        raise NotImplementedError

    def fit(self, data_sets: list[Data], rng: np.random.Generator) -> Any:
        """Return draws given data sets that share their parameters."""
        raise NotImplementedError

    def container(self, draws: Array) -> Any:
        """Return draws (n_draws, n_params) as the library holds them."""
        raise NotImplementedError


class Handle:
    """A backend that is built once in each process, however often this is pickled.

    Building it and every call happen inside ``context()``.
    """

    def __init__(
        self,
        build: Callable[[], Backend] | bytes,
        context: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        self._build, self._context, self._token = build, context, uuid4().hex
        self._backend: Backend | None = None
        # Compiled functions hold data and generators, so threads must take turns.
        self._lock = RLock()

    @property
    def backend(self) -> Backend:
        with self._lock, self._context():
            if self._backend is None:
                build = self._build
                self._backend = (
                    pickle.loads(build) if isinstance(build, bytes) else build
                )()
            return self._backend

    def call(self, method: str, *args: Any) -> Any:
        with self._lock, self._context():
            return getattr(self.backend, method)(*args)

    def __deepcopy__(self, memo: Any) -> "Handle":
        return self

    def __reduce__(self) -> Any:
        import cloudpickle

        if not isinstance(self._build, bytes):
            self._build = cloudpickle.dumps(self._build)
        return _restore, (self._token, self._build, self._context)


@lru_cache(maxsize=4)
def _handles(token: str) -> dict[str, Handle]:
    return {}


def _restore(token: str, build: bytes, context: Any) -> Handle:
    handle = Handle(build, context)
    handle._token = token
    return _handles(token).setdefault(token, handle)


def in_type(values: Any, dtype: Any, name: str) -> Array:
    """Return data in their variable's type, to which none may be rounded."""
    values = to_floats(values, f"The data {name!r}")
    if np.dtype(dtype).kind != "f" and np.any(values != np.round(values)):
        raise ValueError(f"The model's {name!r} takes only whole numbers, and no NaN.")
    return values.astype(dtype)


def refuse(name: str, reason: str) -> NoReturn:
    """Refuse a model whose simulations would not have the law that it is fitted by."""
    raise ValueError(f"The model cannot be simulated faithfully: {name!r} {reason}")


IMPROPER = "is improper, or cannot be sampled. Give it a proper distribution that can."
POTENTIAL = (
    "adds a term to the log density, which simulation ignores. Write it as a "
    "distribution that can be sampled."
)
NO_START = (
    "The log density is not finite at any starting point. The data may be NaN, or "
    "outside the support of their distribution."
)
GAPS = "has NaN or infinity among its data. Leave those rows out."
OTHER_SHAPE = (
    "has data of shape {} and a distribution of shape {}, which are broadcast against "
    "each other. Give both one shape."
)
AFTER_DATA = (
    "is a parameter whose prior depends on observed data. The parameters must come "
    "before the data."
)
DATA_AS_INPUT = (
    "is observed, and is also an input of the distribution of {!r}, as a lag or a mean "
    "of the data would be. Use what its own observed variable returns, or, to treat "
    "that input as fixed, pass it as a separate copy."
)
