"""What the four models of Bon, Warne, Nott and Drovandi (2022) share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skcalib._core.random import make_rng
from skcalib._core.settings import check_count
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import as_floats, check_finite
from skcalib._core.weights import raw_weights, tempering_power
from skcalib.tasks._task import Task

_DEGREES = 6  # Of the Student t proposal, whose tails must cover the posterior's.
_IMPOSSIBLE = -1e12  # A log density that stands for zero, and can still be tempered.


@dataclass(frozen=True)
class BatchSampler:
    """``sampler(data, rng)`` for one data set, or for a batch along a first axis."""

    infer: Callable[[Array, int, np.random.Generator], Array]
    data_shape: tuple[int, ...]
    n_draws: int

    def __call__(self, data: Any, rng: RandomState = None) -> Array:
        values = as_floats(data, "data").astype(float)
        if self.data_shape not in (values.shape, values.shape[1:]):
            raise ValueError(
                f"data must be one data set of shape {self.data_shape}, or a batch of "
                f"them along a first axis; got shape {values.shape}."
            )
        batch = values.reshape(-1, *self.data_shape)
        check_finite(batch, "data")
        draws = self.infer(batch, self.n_draws, np.random.default_rng(rng))
        return draws[0] if values.shape == self.data_shape else draws


def approximate_task(
    name: str,
    prior: dict[str, Any],
    simulator: Callable[[Array, np.random.Generator], Array],
    infer: Callable[[Array, int, np.random.Generator], Array],
    truth: list[float],
    n_draws: int,
    **exact: Any,
) -> Task:
    """Return a task whose ten observations all come from the published ``truth``."""
    n_draws = check_count(n_draws, "n_draws")
    theta = np.tile(truth, (10, 1))
    observations = simulator(theta, make_rng(0, f"observations of {name}"))
    return Task(
        prior,
        simulator,
        name=name,
        vectorized=True,
        sampler=BatchSampler(infer, observations.shape[1:], n_draws),
        data_shape=observations.shape[1:],
        observations=observations,
        true_parameters=theta,
        **exact,
    )


def independence_metropolis(
    log_density: Callable[[Array], Array],
    centre: Array,
    spread: float,
    rng: np.random.Generator,
    *,
    n_stages: int,
    n_particles: int,
    n_draws: int,
    thin: int,
) -> Array:
    """Return one chain (n_sets, n_draws, n_params) for each unimodal posterior.

    A filter takes thousands of array operations however few points it is given, so a
    random walk on one data set would spend its time in Python. Here tempered
    importance sampling moves a Student t law from ``centre`` (n_sets, n_params) to
    the posterior, and that law proposes the whole chain at once: ``log_density``,
    from (n_sets, k, n_params) to (n_sets, k), is called ``n_stages + 1`` times.
    """
    n_sets, n_params = centre.shape
    root = np.tile(spread * np.eye(n_params), (n_sets, 1, 1))

    def propose(size: int) -> tuple[Array, Array]:
        steps = rng.standard_normal((n_sets, size, n_params))
        steps /= np.sqrt(rng.chisquare(_DEGREES, (n_sets, size, 1)) / _DEGREES)
        z = centre[:, None] + steps @ root.mT
        log_t = -(_DEGREES + n_params) / 2 * np.log1p(np.sum(steps**2, 2) / _DEGREES)
        with np.errstate(all="ignore"):  # A filter that breaks down returns NaN.
            values = log_density(z)
        usable = np.isfinite(values) & (values > _IMPOSSIBLE)
        return z, np.where(usable, values, _IMPOSSIBLE) - log_t

    for _ in range(n_stages):
        z, log_weight = propose(n_particles)
        power = tempering_power(log_weight, n_particles / 5)
        share = raw_weights(power * log_weight)[..., None] / n_particles
        centre = np.sum(share * z, axis=1)
        offsets = z - centre[:, None]
        covariance = (share * offsets).mT @ offsets
        root = np.linalg.cholesky(0.8 * covariance + 0.2 * root @ root.mT)

    z, log_weight = propose(max(n_draws * thin, n_particles))
    lost = log_weight.max(axis=1) < _IMPOSSIBLE / 2
    if lost.any():
        raise RuntimeError(
            f"The filter broke down at every parameter value tried for data set "
            f"{np.argmax(lost)}. Its step suits rates near the published ones only."
        )
    rows = np.arange(n_sets)
    # A start resampled by weight is close to stationary, so no warm-up is spent.
    state = np.argmax(log_weight + rng.gumbel(size=log_weight.shape), axis=1)
    bar = log_weight + rng.exponential(size=log_weight.shape)
    chain = np.empty((n_sets, n_draws * thin), dtype=int)
    for step in range(n_draws * thin):
        state = np.where(bar[:, step] > log_weight[rows, state], step, state)
        chain[:, step] = state
    return z[rows[:, None], chain[:, thin - 1 :: thin]]
