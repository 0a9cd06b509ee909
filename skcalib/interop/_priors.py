"""One interface to the priors of SciPy, PyTorch and NumPyro, and to functions."""

import copyreg
from collections.abc import Callable, Mapping
from copy import copy
from math import prod
from types import MappingProxyType
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import gammaln, xlogy

from skcalib._core.constraints.matrices import cholesky
from skcalib._core.random import draw_seed
from skcalib._core.signatures import signature
from skcalib._core.typing import Array
from skcalib._core.validation import check_names, given_names
from skcalib.interop._containers.kinds import is_from
from skcalib.interop._containers.variables import (
    Elements,
    check_same_order,
    element_names,
    to_floats,
)
from skcalib.interop._supports import (
    CIRCLE,
    side_by_side,
    stated_blocks,
    support_box,
    support_constraints,
    torch_log_prob,
)
from skcalib.interop._torch import seeded_torch

# Pickle and deepcopy call Normal.__new__ with no arguments, which SciPy answers with a
# standard normal. Left so, a prior would silently lose its mean and sd on a worker. The
# cure has to be global: scikit-learn copies priors, and the users' functions that refer
# to them, before any of this package's code runs. The pickles do not depend on skcalib.
copyreg.pickle(stats.Normal, lambda law: (object.__new__, (type(law),), vars(law)))


class Prior:
    """A law over flat vectors of parameters.

    A subclass defines ``sample``, and ``log_prob`` if it sets ``has_density``.
    ``bounds`` is (n_params, 2), with infinities, or None if the support is unknown.
    ``constraints`` holds what the law states of tuples of columns.
    """

    has_density: bool = False
    bounds: Array | None = None
    names: list[str] | None = None
    constraints: Mapping[tuple[int, ...], Any] = MappingProxyType({})

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return draws (n, n_params), using no randomness but that of ``rng``."""
        raise NotImplementedError

    def count_parameters(self) -> int:
        """Return the size of one draw, which a function does not tell otherwise."""
        return self.sample(1, np.random.default_rng(0)).size

    def log_prob(self, theta: Array) -> Array:
        """Return the log density (n,) at theta (n, n_params); -inf off the support."""
        raise TypeError(
            "This needs the prior's density, and a prior given as a function has none. "
            "Pass a SciPy or PyTorch distribution, or a list or dict of them."
        )


def as_prior(prior: Any, name: str = "prior") -> Prior:
    """Adapt a distribution, a list or dict of them, or ``prior(rng) -> theta``."""
    if isinstance(prior, Prior):
        return prior
    if isinstance(prior, Mapping):
        return _Product(list(prior.values()), [str(key) for key in prior], name)
    if isinstance(prior, list | tuple):
        return _Product(list(prior), None, name)
    if isinstance(prior, type) or _is_unfrozen(prior):
        kind = getattr(prior, "__name__", type(prior).__name__.removesuffix("_gen"))
        raise TypeError(
            f"The {name} {kind} is a family of distributions; call it with its "
            "parameters."
        )
    if hasattr(prior, "sample") and is_from(prior, "torch"):
        return _Torch(prior)
    if hasattr(prior, "sample") and is_from(prior, "numpyro"):
        return _NumPyro(prior)
    if hasattr(prior, "support") and (hasattr(prior, "rvs") or hasattr(prior, "icdf")):
        return _Univariate(prior)
    if hasattr(prior, "rvs"):
        return _Multivariate(prior)
    if callable(prior):
        return _Function(prior)
    raise TypeError(
        f"A {name} must be a SciPy, PyTorch or NumPyro distribution, a list or dict of "
        f"them, or a function {name}(rng) -> theta; got {type(prior).__name__}. For a "
        "range, use scipy.stats.uniform(low, high - low); for draws, fit a "
        "distribution to them, such as scipy.stats.multivariate_normal(mean, cov)."
    )


def with_names(prior: Prior, parameter_names: Any) -> Prior:
    """Return the prior, named by ``parameter_names`` if it has no names of its own."""
    names = given_names(None, parameter_names)
    if names is None:
        return prior
    if prior.names is None:
        prior = copy(prior)
        prior.names = check_names(None, names, prior.count_parameters())
    check_same_order(names, prior.names, "the prior")
    return prior


def _is_unfrozen(prior: Any) -> bool:
    """Tell whether this is a SciPy family that still needs its arguments."""
    return type(prior).__name__.endswith("_gen") and getattr(prior, "numargs", 1) > 0


class _Distribution(Prior):
    """A library's distribution, one draw of which has some ``shape``."""

    has_density = True
    shape: tuple[int, ...]

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        try:
            draws = to_floats(self._sample(n, rng), "The prior's draws")
        except NotImplementedError:
            raise ValueError(
                f"The prior holds a {type(self.distribution).__name__}, which cannot "
                "be sampled. Simulations need a proper prior; for a flat one, use a "
                "wide uniform or normal distribution."
            ) from None
        return draws.astype(np.float64).reshape(n, prod(self.shape))

    def log_prob(self, theta: Array) -> Array:
        theta = _check_width(theta, prod(self.shape))
        if not len(theta):
            return np.empty(0)
        with np.errstate(divide="ignore", invalid="ignore"):
            terms = np.asarray(self._log_prob(theta.reshape(-1, *self.shape)), float)
            total = terms.reshape(len(theta), -1).sum(axis=1)
        return np.where(np.isnan(total), -np.inf, total)

    def _sample(self, n: int, rng: np.random.Generator) -> Any:
        raise NotImplementedError

    def _log_prob(self, theta: Array) -> Any:
        raise NotImplementedError

    def _set_bounds(self, low: Any, high: Any) -> None:
        ends = [np.broadcast_to(end, self.shape).ravel() for end in (low, high)]
        self.bounds = np.column_stack(ends).astype(np.float64)


class _Univariate(_Distribution):
    """SciPy's frozen and new-style distributions, with scalar or array arguments."""

    def __init__(self, distribution: Any) -> None:
        super().__init__(distribution)
        low, high = distribution.support()
        if np.isnan(low).any():
            raise ValueError(
                "A distribution in the prior has invalid parameters, such as a scale "
                "that is not positive."
            )
        self.shape = np.broadcast_shapes(np.shape(low), np.shape(high))
        self._set_bounds(low, high)
        family = getattr(getattr(distribution, "dist", None), "name", None)
        # A scale would change the period, though not the range of the draws.
        if family == "vonmises" and np.allclose(
            distribution.logpdf(1), distribution.logpdf(1 + 2 * np.pi)
        ):
            self.constraints = stated_blocks(CIRCLE, self.shape, 0)

    def _sample(self, n: int, rng: np.random.Generator) -> Any:
        if hasattr(self.distribution, "rvs"):
            return self.distribution.rvs(size=(n, *self.shape), random_state=rng)
        return self.distribution.sample(n, rng=rng)

    def _log_prob(self, theta: Array) -> Any:
        # New-style distributions have both logpdf and logpmf, so ask for the kind.
        kinds = type(getattr(self.distribution, "dist", self.distribution)).__mro__
        if any("discrete" in kind.__name__.lower() for kind in kinds):
            return self.distribution.logpmf(theta)
        return self.distribution.logpdf(theta)


class _Multivariate(_Distribution):
    """SciPy's distributions of vectors and matrices."""

    def __init__(self, distribution: Any) -> None:
        super().__init__(distribution)
        self.shape = np.shape(self._sample(2, np.random.default_rng(0)))[1:]
        self.has_density = any(hasattr(distribution, f) for f in ("logpdf", "logpmf"))
        kind = type(distribution).__name__
        self._unbounded = kind.startswith(("multivariate_normal", "multivariate_t"))
        if self._unbounded:
            self._set_bounds(-np.inf, np.inf)
        elif kind == "dirichlet_frozen":
            self._set_bounds(0, 1)
            self.constraints = stated_blocks("simplex", self.shape, 1)
        elif kind in ("wishart_frozen", "invwishart_frozen"):
            self.constraints = stated_blocks("covariance", self.shape, 2)
        elif kind == "random_correlation_frozen":
            self.constraints = stated_blocks("correlation", self.shape, 2)
        elif kind == "normal_inverse_gamma_frozen":
            self._set_bounds([-np.inf, 0], np.inf)

    def _sample(self, n: int, rng: np.random.Generator) -> Any:
        if type(self.distribution).__name__ == "random_correlation_frozen":  # No size.
            return [self.distribution.rvs(random_state=rng) for _ in range(n)]
        draws = self.distribution.rvs(size=n, random_state=rng)
        if not isinstance(draws, tuple):
            return draws
        # One array for each variable, as from normal_inverse_gamma.
        return np.column_stack([np.reshape(part, (n, -1)) for part in draws])

    def _log_prob(self, theta: Array) -> Any:
        if not self.has_density:
            return Prior.log_prob(self, theta)
        density = getattr(self.distribution, "logpdf", None) or self.distribution.logpmf
        if self._unbounded:
            return density(theta)
        kind = type(self.distribution).__name__
        if kind == "dirichlet_frozen":
            return _dirichlet_log_prob(self.distribution.alpha, theta)
        if kind in ("wishart_frozen", "invwishart_frozen"):
            return _wishart_log_prob(self.distribution, theta, kind.startswith("inv"))
        # The others disagree on the axis of a batch, and raise outside their support.
        example = self.distribution.rvs(random_state=np.random.default_rng(0))
        values = np.full(len(theta), -np.inf)
        for i, point in enumerate(theta):
            try:
                arguments = point if isinstance(example, tuple) else [point]
                values[i] = np.squeeze(density(*arguments))
            except ValueError:
                continue
        return values


def _dirichlet_log_prob(alpha: Array, theta: Array) -> Array:
    """Allow for single precision: SciPy refuses a sum that is off by 1e-9."""
    terms = xlogy(alpha - 1, theta) - gammaln(alpha)
    values = terms.sum(axis=1) + gammaln(alpha.sum())
    inside = np.all(theta >= 0, axis=1) & (np.abs(theta.sum(axis=1) - 1) < 1e-5)
    return np.where(inside & (values < np.inf), values, -np.inf)


def _wishart_log_prob(law: Any, theta: Array, is_inverse: bool) -> Array:
    """Evaluate all matrices at once, where SciPy takes them one at a time."""
    k = len(law.scale)
    root = cholesky(np.concatenate([law.scale[None], theta.reshape(-1, k, k)]))
    pivots = root.diagonal(axis1=1, axis2=2)
    inside = np.all(pivots > 0, axis=1) & np.isfinite(root).all(axis=(1, 2))
    root, values = root[inside], np.full(len(inside), -np.inf)
    ratio = np.linalg.solve(*((root, root[:1]) if is_inverse else (root[:1], root)))
    power = (-law.df if is_inverse else law.df) - k - 1
    values[inside] = power * np.log(pivots[inside]).sum(axis=1)
    values[inside] -= np.sum(ratio**2, axis=(1, 2)) / 2
    return values[1:] - values[0] + law.logpdf(law.scale)


class _Torch(_Distribution):
    """PyTorch's distributions, and those of sbi."""

    def __init__(self, distribution: Any) -> None:
        super().__init__(distribution)
        self._example = self._sample(2, np.random.default_rng(0)).detach()
        self.shape = tuple(self._example.shape[1:])
        self._set_bounds(*support_box(distribution, self._tensor))
        self.constraints = support_constraints(distribution)

    def _sample(self, n: int, rng: np.random.Generator) -> Any:
        with seeded_torch(rng):
            return self.distribution.sample((n,))

    def _log_prob(self, theta: Array) -> Any:
        return torch_log_prob(self.distribution, self._tensor(theta))

    def _tensor(self, values: Array) -> Any:
        example = self._example
        like = example if example.is_floating_point() else example.float()
        return like.new_tensor(values)


class _NumPyro(_Distribution):
    """NumPyro's distributions."""

    def __init__(self, distribution: Any) -> None:
        super().__init__(distribution)
        self.shape = tuple(distribution.shape())
        self._set_bounds(*support_box(distribution, np.asarray))
        self.constraints = support_constraints(distribution)

    def _sample(self, n: int, rng: np.random.Generator) -> Any:
        from jax.random import PRNGKey

        return np.asarray(self.distribution.sample(PRNGKey(draw_seed(rng)), (n,)))

    def _log_prob(self, theta: Array) -> Any:
        inside = np.reshape(self.distribution.support(theta), (len(theta), -1)).all(1)
        flat, (low, high) = theta.reshape(len(theta), -1), np.asarray(self.bounds).T
        inside = np.asarray(inside) & np.all((low <= flat) & (flat <= high), axis=1)
        values = np.full(len(theta), -np.inf)
        if inside.any():
            terms = np.asarray(self.distribution.log_prob(theta[inside]))
            values[inside] = terms.reshape(inside.sum(), -1).sum(axis=1)
        return values


class _Function(Prior):
    """A user's ``prior(rng)``, which returns a number, an array or a dict of them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            signature(function).bind(None)
        except TypeError as error:
            raise TypeError(
                "A prior function is called as prior(rng), with a numpy Generator, and "
                f"returns one theta; {error}."
            ) from None
        self.function = function
        example = function(np.random.default_rng(0))
        self._keys = _keys(example)
        parts = self._parts(example)
        self._size = sum(part.size for part in parts)
        self.shape = parts[0].shape if len(parts) == 1 else (self._size,)
        if any(isinstance(key, str) for key in self._keys or ()):
            names = [
                name
                for key, part in zip(self._keys or (), parts, strict=True)
                for name in element_names(str(key), Elements(part.shape))
            ]
            self.names = check_names(None, names, self._size)

    def _parts(self, value: Any) -> list[Array]:
        try:
            values = [value] if self._keys is None else [value[k] for k in self._keys]
            return [to_floats(part, "theta") for part in values]
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(
                "A prior function must return a number, an array, or a tuple or dict "
                f"of them, of the same form every time; got {value!r}."
            ) from error

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        theta = np.empty((n, self._size))
        for row in theta:
            value = np.concatenate(self._parts(self.function(rng)), axis=None)
            if value.size != self._size:
                raise ValueError(
                    "A prior function must always return the same number of "
                    f"parameters; got {self._size} and then {value.size}."
                )
            row[:] = value
        return theta


def _keys(value: Any) -> list[Any] | None:
    """Return the keys of a dict, a Series or a sequence of unequal shapes."""
    if hasattr(value, "keys"):
        return list(value.keys())
    if isinstance(value, list | tuple) and len({np.shape(v) for v in value}) > 1:
        return list(range(len(value)))
    return None


class _Product(Prior):
    """Independent priors side by side."""

    def __init__(self, priors: list[Any], keys: list[str] | None, name: str) -> None:
        if not priors:
            raise ValueError(
                f"The {name} is empty; it needs at least one distribution."
            )
        self.parts = [as_prior(prior, name) for prior in priors]
        sizes = [part.count_parameters() for part in self.parts]
        self._ends = np.cumsum(sizes)
        self.has_density = all(part.has_density for part in self.parts)
        if any(part.bounds is not None for part in self.parts):
            self.bounds = np.concatenate(
                [
                    [[-np.inf, np.inf]] * size if part.bounds is None else part.bounds
                    for part, size in zip(self.parts, sizes, strict=True)
                ]
            )
        self.constraints = side_by_side([p.constraints for p in self.parts], sizes)
        names: list[str] = []
        for j, (part, size) in enumerate(zip(self.parts, sizes, strict=True)):
            elements = Elements(getattr(part, "shape", (size,)))
            names += element_names(keys[j], elements) if keys else part.names or []
        if len(names) == sum(sizes):
            self.names = check_names(None, names, len(names))

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return np.hstack([part.sample(n, rng) for part in self.parts])

    def log_prob(self, theta: Array) -> Array:
        columns = np.hsplit(_check_width(theta, self._ends[-1]), self._ends[:-1])
        terms = np.array(
            [p.log_prob(c) for p, c in zip(self.parts, columns, strict=True)]
        )
        # One factor may be infinite where another is zero.
        terms[:, np.isneginf(terms).any(axis=0)] = -np.inf
        return terms.sum(axis=0)


def _check_width(theta: Any, n_params: int) -> Array:
    theta = np.asarray(theta, dtype=np.float64)
    if theta.ndim != 2 or theta.shape[1] != n_params:
        raise ValueError(
            f"The prior has {n_params} parameter(s), so theta must have shape "
            f"(n, {n_params}); got {theta.shape}."
        )
    return theta
