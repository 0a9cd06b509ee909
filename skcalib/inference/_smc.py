"""Approximate Bayesian computation by sequential Monte Carlo."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

from skcalib._core.blocks import row_blocks
from skcalib._core.bounds import check_bounds
from skcalib._core.energy import truth_scale
from skcalib._core.limits import Limit
from skcalib._core.notes import warn
from skcalib._core.settings import check_number
from skcalib._core.typing import Array, RandomState
from skcalib._core.weights import effective_size
from skcalib.inference._base import Algorithm, count_or, drop_failed, need_density
from skcalib.inference._rejection import closest
from skcalib.inference._simulator import CountedSimulator, flatten
from skcalib.inference._smoothing import check_smoothing, smooth_draws
from skcalib.interop import Prior

_FIRST_ROUND = 5  # Prior simulations for each particle.
_MAX_REDRAWS = 1000
_MIN_EFFECTIVE = 10
_PARTICLES = Limit(
    200_000, "particles", "Each weight sums over all of them: lower n_particles."
)


class Population(NamedTuple):
    """Weighted particles, the closest first."""

    theta: Array
    distance: Array
    weight: Array


class SMCABC(Algorithm):
    """Move a population of parameters through ever smaller tolerances.

    The first population is the closest fifth of a batch of prior simulations. If the
    budget ends within a population, the closest particles of the last one fill it.
    The prior must be continuous and have a density.

    Parameters
    ----------
    n_simulations : int, default=None
        The budget, all of which is spent; None is 1,000.
    n_particles : int, default=None
        The population's size. None is 100, or 1,000 from a budget of 100,000, and at
        most a tenth of the budget.
    quantile : float, default=0.2
        The next tolerance is the distance at which the running sum of the sorted
        distances reaches this share of their total.
    kernel_scale : float, default=0.5
        The covariance of a move, as a multiple of the population's.
    standardize : bool, default=True
        Divide each feature by its standard deviation under the prior before taking
        the Euclidean distance.
    smoothing : {"auto", "sbibm", "none"}, default="auto"
        How particles become draws, as in `RejectionABC`.
    n_draws : int, default=None
        None is 10,000.
    vectorized : bool, default=False
        Whether the simulator takes a batch of parameters.
    random_state : int, Generator or RandomState, default=None
        Seeds the simulations and the draws.

    Attributes
    ----------
    particles_ : ndarray of shape (n_particles, n_params)
        The last population.
    weights_ : ndarray of shape (n_particles,)
        Its weights, which sum to one. A run warns if they rest on few particles.
    tolerances_ : ndarray of shape (n_populations,)
        The largest distance in each population.
    n_simulator_calls_ : int
        The number of simulations run.

    References
    ----------
    Beaumont, Cornuet, Marin and Robert (2009). Adaptive approximate Bayesian
    computation.
    """

    _published = {"standardize": False, "smoothing": "sbibm"}

    def __init__(
        self,
        *,
        n_simulations: int | None = None,
        n_particles: int | None = None,
        quantile: float = 0.2,
        kernel_scale: float = 0.5,
        standardize: bool = True,
        smoothing: str = "auto",
        n_draws: int | None = None,
        vectorized: bool = False,
        random_state: RandomState = None,
    ) -> None:
        self.n_simulations = n_simulations
        self.n_particles = n_particles
        self.quantile = quantile
        self.kernel_scale = kernel_scale
        self.standardize = standardize
        self.smoothing = smoothing
        self.n_draws = n_draws
        self.vectorized = vectorized
        self.random_state = random_state

    def _run(
        self,
        prior: Prior,
        simulator: CountedSimulator,
        observed: Any,
        budget: int,
        n_draws: int,
        rng: np.random.Generator,
    ) -> Array:
        need_density(prior, self)
        quantile = check_number(self.quantile, "quantile", 0, 1)
        kernel_scale = check_number(self.kernel_scale, "kernel_scale", 0)
        usual = 1000 if budget >= 100_000 else min(100, max(2, budget // 10))
        size = count_or(self.n_particles, "n_particles", usual, minimum=2)
        _PARTICLES.check(size, type(self).__name__)
        smoothing = check_smoothing(self.smoothing, size)
        if budget < _FIRST_ROUND * size:
            raise ValueError(
                f"A first population of {size} particles takes {_FIRST_ROUND * size} "
                f"simulations; got n_simulations={budget}."
            )
        theta = prior.sample(_FIRST_ROUND * size, rng)
        data, theta = drop_failed(simulator(theta, rng), theta)
        row = simulator.read(observed, data).ravel()
        scale = truth_scale(flatten(data)) if self.standardize else 1.0

        def distance_of(data: Array) -> Array:
            return np.linalg.norm((flatten(data) - row) / scale, axis=1)

        distance = distance_of(data)
        kept = closest(distance, min(size, len(data)), rng)
        weight = np.full(len(kept), 1 / len(kept))
        population = Population(theta[kept], distance[kept], weight)
        tolerances = [population.distance[-1]]
        while simulator.n_calls < budget:
            population = next_population(
                population,
                prior,
                lambda theta: distance_of(simulator(theta, rng)),
                tolerance=next_tolerance(population.distance, quantile),
                kernel_scale=kernel_scale,
                budget=budget - simulator.n_calls,
                rng=rng,
            )
            tolerances.append(population.distance[-1])
        self.particles_, _, self.weights_ = population
        self.tolerances_ = np.array(tolerances)
        n_effective = effective_size(self.weights_)
        if n_effective < min(_MIN_EFFECTIVE, size / 4):
            warn(
                f"The weights of SMCABC rest on about {n_effective:.0f} of its {size} "
                "particles, so its draws are noisy and may be too narrow. Raise "
                "kernel_scale (try 2) or n_particles.",
                stacklevel=3,
            )
        return smooth_draws(
            self.particles_,
            n_draws,
            rng,
            smoothing=smoothing,
            bounds=check_bounds(prior.bounds, theta.shape[1]),
            weight=self.weights_,
        )


def next_tolerance(distance: Array, quantile: float) -> float:
    """Return the distinct distance at which the running sum reaches its share."""
    distinct = np.unique(distance)
    running = np.cumsum(distinct)
    return distinct[np.searchsorted(running, quantile * running[-1])]


def next_population(
    old: Population,
    prior: Prior,
    distance_at: Callable[[Array], Array],
    *,
    tolerance: float,
    kernel_scale: float,
    budget: int,
    rng: np.random.Generator,
) -> Population:
    """Move particles until as many lie within the tolerance, or the budget ends."""
    root = np.sqrt(kernel_scale) * _covariance_root(old)
    thetas, distances, missing = [], [], len(old.theta)
    while missing and budget:
        theta = _propose(old, root, prior, min(missing, budget), rng)
        distance = distance_at(theta)
        accepted = distance <= tolerance  # False for a failed simulation's NaN.
        thetas.append(theta[accepted])
        distances.append(distance[accepted])
        missing -= int(accepted.sum())
        budget -= len(theta)
    distance = np.concatenate([*distances, old.distance[:missing]])
    order = np.argsort(distance, kind="stable")
    theta = np.concatenate([*thetas, old.theta[:missing]])[order]
    new, centres = (np.linalg.solve(root, t.T).T for t in (theta, old.theta))
    log_proposal = [
        logsumexp(-cdist(new[rows], centres, "sqeuclidean") / 2, b=old.weight, axis=1)
        for rows in row_blocks(len(new), len(centres))
    ]
    weight = softmax(prior.log_prob(theta) - np.concatenate(log_proposal))
    return Population(theta, distance[order], weight)


def _covariance_root(population: Population) -> Array:
    """Return a Cholesky factor, of the variances alone if the rest is singular."""
    centred = population.theta - population.weight @ population.theta
    scale = truth_scale(centred)
    standard = centred / scale
    covariance = standard.T * population.weight @ standard
    if np.linalg.eigvalsh(covariance)[0] < 1e-12:
        return np.diag(scale)
    return scale[:, None] * np.linalg.cholesky(covariance)


def _propose(
    old: Population, root: Array, prior: Prior, n: int, rng: np.random.Generator
) -> Array:
    """Move ``n`` particles; a move out of the prior is redrawn at no cost."""
    moved = np.empty((0, len(root)))
    for _ in range(_MAX_REDRAWS):
        start = old.theta[rng.choice(len(old.theta), n, p=old.weight)]
        theta = start + rng.standard_normal(start.shape) @ root.T
        moved = np.concatenate([moved, theta[prior.log_prob(theta) > -np.inf]])
        if len(moved) >= n:
            return moved[:n]
    raise ValueError(
        "Nearly every move of SMCABC left the prior's support. It needs continuous "
        "parameters that are free of constraints such as a fixed sum; otherwise use "
        "RejectionABC."
    )
