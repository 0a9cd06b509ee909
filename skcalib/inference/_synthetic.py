"""MCMC on a Gaussian likelihood that is estimated afresh at every step."""

from math import ceil
from typing import Any

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.energy import truth_scale
from skcalib._core.limits import Limit
from skcalib._core.mcmc import metropolis
from skcalib._core.notes import warn
from skcalib._core.settings import check_count, check_number
from skcalib._core.typing import Array, RandomState
from skcalib.inference._base import (
    Algorithm,
    drop_failed,
    likelihood_weights,
    need_density,
)
from skcalib.inference._simulator import CountedSimulator, flatten
from skcalib.interop import Prior

_MAX_RHAT = 1.1
_FEATURES = Limit(2000, "numbers for each data set", "Return summary statistics.")


class SyntheticLikelihood(Algorithm):
    """Score each parameter by a Gaussian fitted to fresh simulations there.

    Metropolis chains keep their current estimate, so they have a fixed target. They
    take up to ``n_repeats * (n_candidates + n_chains * (1 + n_warmup) + thin *
    n_draws)`` simulations, over a million by default, whatever the budget. Draws
    repeat where a move was refused.

    Parameters
    ----------
    n_simulations : int, default=None
        A budget, which is not kept: a run that exceeds it warns.
    n_repeats : int, default=100
        Simulations for each estimate; more than the data have features.
    jitter : float, default=None
        Added to each variance, since a feature may be constant. None adds 0.01 for
        features that are whole numbers, and next to nothing for the others.
    n_candidates : int, default=1000
        Prior draws among which the chains' starts are picked, by likelihood.
    n_chains : int, default=20
        The number of chains.
    n_warmup : int, default=200
        Steps dropped from each chain, in which the proposal adapts.
    thin : int, default=1
        Steps for each draw kept.
    n_draws : int, default=None
        None is 10,000.
    vectorized : bool, default=False
        Whether the simulator takes a batch of parameters.
    random_state : int, Generator or RandomState, default=None
        Seeds the simulations and the chains.

    Attributes
    ----------
    acceptance_ : float
        The share of moves accepted after warm-up.
    rhat_ : ndarray of shape (n_params,)
        How far the chains disagree; a run warns above 1.1. NaN for very short chains.
    n_simulator_calls_ : int
        The number of simulations run.

    References
    ----------
    Wood (2010). Statistical inference for noisy nonlinear ecological dynamic systems.
    """

    exceeds_budget = True
    # The benchmark ran one slice-sampling chain, whose draws never repeat. Thinned
    # Metropolis chains stand in for it, since a slice needs a density without noise.
    _published = {"n_candidates": 10_000, "n_chains": 100, "n_warmup": 1000, "thin": 50}

    def __init__(
        self,
        *,
        n_simulations: int | None = None,
        n_repeats: int = 100,
        jitter: float | None = None,
        n_candidates: int = 1000,
        n_chains: int = 20,
        n_warmup: int = 200,
        thin: int = 1,
        n_draws: int | None = None,
        vectorized: bool = False,
        random_state: RandomState = None,
    ) -> None:
        self.n_simulations = n_simulations
        self.n_repeats = n_repeats
        self.jitter = jitter
        self.n_candidates = n_candidates
        self.n_chains = n_chains
        self.n_warmup = n_warmup
        self.thin = thin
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
        n_chains = check_count(self.n_chains, "n_chains")
        n_warmup = check_count(self.n_warmup, "n_warmup", minimum=0)
        thin = check_count(self.thin, "thin")
        candidates = prior.sample(check_count(self.n_candidates, "n_candidates"), rng)
        pilot, _ = drop_failed(simulator(candidates[:100], rng), candidates[:100])
        row = simulator.read(observed, pilot).ravel()
        _FEATURES.check(len(row), type(self).__name__)
        n_repeats = check_count(self.n_repeats, "n_repeats", minimum=len(row) + 1)
        jitter = self._jitter(flatten(pilot))

        def log_likelihood(theta: Array) -> Array:
            values = np.empty(len(theta))
            for rows in row_blocks(len(theta), n_repeats * len(row)):
                data = simulator(np.repeat(theta[rows], n_repeats, axis=0), rng)
                repeats = flatten(data).reshape(-1, n_repeats, len(row))
                values[rows] = gaussian_log_likelihood(repeats, row, jitter)
            return values

        def log_density(states: Array) -> Array:
            values = prior.log_prob(states[0]).copy()
            inside = values > -np.inf
            if inside.any():
                values[inside] += log_likelihood(states[0, inside])
            return values[None]

        weight = likelihood_weights(log_likelihood(candidates))
        chains = metropolis(
            log_density,
            rng.choice(candidates, (1, n_chains), p=weight),
            n_warmup=n_warmup,
            n_steps=ceil(n_draws / n_chains),
            thin=thin,
            scale=truth_scale(candidates) / 10,
            rng=rng,
        )
        self.acceptance_ = float(chains.acceptance[0])
        self._check_chains(chains.draws[0])
        if self.n_simulations is not None and simulator.n_calls > budget:
            warn(
                f"SyntheticLikelihood ran {simulator.n_calls} simulations, over its "
                f"budget of {budget}.",
                stacklevel=3,
            )
        return chains.draws[0].swapaxes(0, 1).reshape(-1, candidates.shape[1])[:n_draws]

    def _check_chains(self, draws: Array) -> None:
        _, n_steps, n_params = draws.shape
        self.rhat_ = split_rhat(draws) if n_steps >= 20 else np.full(n_params, np.nan)
        if np.any(self.rhat_ > _MAX_RHAT):
            warn(
                "The chains of SyntheticLikelihood disagree (R-hat "
                f"{np.nanmax(self.rhat_):.2f}): they are too short, or stay in "
                "separate modes, whose weights may be wrong. Raise n_warmup and thin.",
                stacklevel=4,
            )

    def _jitter(self, pilot: Array) -> Array:
        floor = 1e-14 * truth_scale(pilot) ** 2
        if self.jitter is None:
            return floor + 0.01 * np.all(pilot == np.round(pilot), axis=0)
        return floor + check_number(self.jitter, "jitter", 0, ends="[)")


def split_rhat(draws: Array) -> Array:
    """Compare the halves of chains (n_chains, n_steps, n_params), by parameter."""
    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])
    within = halves.var(axis=1, ddof=1).mean(axis=0)
    between = halves.mean(axis=1).var(axis=0, ddof=1)
    never_moved = np.full_like(within, np.inf)
    ratio = np.divide(between, within, out=never_moved, where=within > 0)
    return np.sqrt((half - 1) / half + ratio)


def gaussian_log_likelihood(repeats: Array, row: Array, jitter: Array) -> Array:
    """Score a row under the Gaussian of each set (n_sets, n_repeats, n_features).

    The Gaussian is that of the simulations that succeeded, times their share, since
    the observed one succeeded too. A set with too few for a covariance scores -inf.
    """
    _, n_repeats, n_features = repeats.shape
    finite = np.isfinite(repeats).all(axis=2)
    usable = finite.sum(axis=1) > n_features
    finite = np.expand_dims(finite, 2)[usable]
    n_finite = finite.sum(axis=1, keepdims=True)
    errors = np.where(finite, repeats[usable] - row, 0)
    mean = np.ones((1, n_repeats)) @ errors / n_finite
    errors = (errors - mean) * finite
    covariance = errors.mT @ errors / (n_finite - 1) + np.diag(jitter)
    # The factor keeps features that are copies of each other positive definite.
    root = np.linalg.cholesky(covariance * (1 + 1e-10 * np.eye(n_features)))
    whitened = np.linalg.solve(root, mean.mT)[..., 0]
    log_scale = np.log(np.sqrt(2 * np.pi) * np.diagonal(root, axis1=1, axis2=2))
    values = np.full(len(repeats), -np.inf)
    log_share = np.log(n_finite.ravel() / n_repeats)
    values[usable] = log_share - np.sum(whitened**2 / 2 + log_scale, axis=1)
    return values
