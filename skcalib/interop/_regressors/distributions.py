"""Predictive distributions: one for each row of a regressor's input.

Each row has its own generator, so that its draws need not depend on the other rows.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm

from skcalib._core.quantiles import QuantileFunctions
from skcalib._core.typing import Array

Generators = Sequence[np.random.Generator]


class Predictive(Protocol):
    """The laws of the targets; those with a density also have ``log_prob``."""

    def draw(self, n_draws: int, rngs: Generators) -> Array:
        """Return independent draws (n_rows, n_draws, n_targets)."""


def _normal(rngs: Generators, *shape: int) -> Array:
    return np.array([rng.standard_normal(shape) for rng in rngs])


class Point(NamedTuple):
    """A prediction (n_rows, n_targets) with no spread."""

    value: Array

    def draw(self, n_draws: int, rngs: Generators) -> Array:
        return np.repeat(self.value[:, None], n_draws, axis=1)


class Gaussian(NamedTuple):
    """Independent normals, with means and sds (n_rows, n_targets)."""

    mean: Array
    std: Array

    def draw(self, n_draws: int, rngs: Generators) -> Array:
        noise = _normal(rngs, n_draws, self.mean.shape[1])
        return self.mean[:, None] + self.std[:, None] * noise

    def log_prob(self, theta: Array) -> Array:
        """Return the log density (n_rows, m) at theta (n_rows, m, n_targets)."""
        return norm.logpdf(theta, self.mean[:, None], self.std[:, None]).sum(axis=2)


class JointGaussian(NamedTuple):
    """Normals with covariances (n_rows, n_targets, n_targets)."""

    mean: Array
    cov: Array

    def draw(self, n_draws: int, rngs: Generators) -> Array:
        noise = _normal(rngs, n_draws, self.mean.shape[1])
        return self.mean[:, None] + noise @ np.linalg.cholesky(self.cov).mT

    def log_prob(self, theta: Array) -> Array:
        rows = zip(theta, *self, strict=True)
        values = [multivariate_normal.logpdf(*row) for row in rows]
        return np.reshape(values, theta.shape[:2])


class Parametric(NamedTuple):
    """A frozen SciPy distribution of one target, with parameters (n_rows,)."""

    frozen: Any

    def draw(self, n_draws: int, rngs: Generators) -> Array:
        levels = np.array([rng.random(n_draws) for rng in rngs])
        return self.frozen.ppf(levels.T).T[..., None]

    def log_prob(self, theta: Array) -> Array:
        log_prob = getattr(self.frozen, "logpmf", None) or self.frozen.logpdf
        return log_prob(theta[..., 0].T).T


class Quantiles(NamedTuple):
    """Independent targets, each known by some quantiles."""

    functions: QuantileFunctions

    def draw(self, n_draws: int, rngs: Generators) -> Array:
        n_targets = self.functions.values.shape[2]
        return self.functions.evaluate(_normal(rngs, n_draws, n_targets))


class Sampled(NamedTuple):
    """Laws that are known only by a function with the arguments of ``draw``."""

    draw: Callable[[int, Generators], Array]


class Mixture(NamedTuple):
    """An ensemble: each draw comes from a member chosen at random."""

    members: list[Predictive]
    weight: Array

    def draw(self, n_draws: int, rngs: Generators) -> Array:
        uniform = np.array([rng.random(n_draws) for rng in rngs])
        chosen = np.searchsorted(self.weight.cumsum()[:-1], uniform, side="right")
        points = [m.value for m in self.members if isinstance(m, Point)]
        if len(points) == len(self.members):
            return np.array(points)[chosen, np.arange(len(chosen))[:, None]]
        draws: Any = 0.0
        for k, member in enumerate(self.members):
            draws = np.where(chosen[..., None] == k, member.draw(n_draws, rngs), draws)
        return draws

    def log_prob(self, theta: Array) -> Array:
        members: list[Any] = self.members
        parts = [member.log_prob(theta) for member in members]
        return logsumexp(parts, axis=0, b=self.weight[:, None, None])


class Independent(NamedTuple):
    """The laws of single targets, side by side."""

    members: list[Predictive]

    def draw(self, n_draws: int, rngs: Generators) -> Array:
        return np.dstack([member.draw(n_draws, rngs) for member in self.members])

    def log_prob(self, theta: Array) -> Array:
        members: list[Any] = self.members
        return np.sum([m.log_prob(theta[..., [j]]) for j, m in enumerate(members)], 0)


def side_by_side(members: list[Predictive]) -> Predictive:
    """Join the laws that were fitted to one target each."""
    if len(members) == 1:
        return members[0]
    for kind in (Point, Gaussian):
        if all(isinstance(member, kind) for member in members):
            return kind(*map(np.hstack, zip(*members, strict=True)))  # type: ignore
    return Independent(members)


def has_density(law: Any) -> bool:
    """Tell whether ``log_prob`` can be called."""
    return hasattr(law, "log_prob") and all(
        map(has_density, getattr(law, "members", ()))
    )


def count_targets(law: Predictive, n_rows: int) -> int:
    """Return the number of targets."""
    return law.draw(1, [np.random.default_rng(0)] * n_rows).shape[2]


def law_log_prob(law: Any, theta: Array, name: str) -> Array:
    """Return the log density (n_rows, m) at theta (n_rows, m, n_targets)."""
    if not has_density(law):
        raise TypeError(
            f"{name} gives no density. It needs log_prob(data, theta), predict(X, "
            "return_std=True) or pred_dist. Use a score of draws, such as EnergyScorer."
        )
    if theta.shape[2] != (n_targets := count_targets(law, len(theta))):
        raise ValueError(
            f"theta must have {n_targets} parameter(s) along its last axis; got "
            f"{theta.shape[2]}."
        )
    return law.log_prob(theta)
