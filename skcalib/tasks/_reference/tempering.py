"""Find a posterior from its prior by sequential Monte Carlo.

The likelihood is raised to a power that grows from 0 to 1 (Del Moral, Doucet and Jasra,
2006, Sequential Monte Carlo samplers).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

from skcalib._core.bounds import log_jacobian, to_constrained, to_unconstrained
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size, raw_weights, resample_systematically
from skcalib.interop import Prior
from skcalib.tasks._reference.mixture import Mixture, fit_mixture
from skcalib.tasks._reference.rejection import ConvergenceError

_MAX_STAGES, _MAX_SWEEPS, _MAX_PRIOR_BATCHES = 300, 12, 1000


@dataclass
class Target:
    """One posterior on the unconstrained scale."""

    prior: Prior
    log_likelihood: Callable[[Array], Array]
    bounds: Array

    def __call__(self, z: Array) -> Array:
        """Return the log density, up to the evidence."""
        return self.terms(z).sum(axis=0)

    def terms(self, z: Array, *, max_nan: float = 0.02) -> Array:
        """Return the log prior and the log likelihood as two rows.

        Far in a proposal's tails a formula may overflow, so up to a share ``max_nan``
        of undefined likelihoods count as zero.
        """
        terms = np.full((2, len(z)), -np.inf)
        with np.errstate(all="ignore"):
            theta = to_constrained(z, self.bounds)
            log_prior = self.prior.log_prob(theta) + log_jacobian(z, self.bounds)
            inside = np.all(
                (theta > self.bounds[:, 0]) & (theta < self.bounds[:, 1]), 1
            )
            inside &= np.isfinite(log_prior)
            if inside.any():
                terms[:, inside] = log_prior[inside], self.log_likelihood(theta[inside])
        undefined = ~(terms[1] < np.inf)
        if undefined.mean() > max_nan:
            row = np.argmax(undefined)
            raise ValueError(
                f"log_likelihood is {terms[1, row]} at theta = {theta[row]}. It must "
                "be a number throughout the prior's support, or -inf where x is "
                "impossible; check x for NaN too."
            )
        terms[:, undefined] = -np.inf
        return terms


class Particles(NamedTuple):
    """A rough sample of the posterior, which may hold repeats."""

    z: Array
    log_density: Array
    log_evidence: float


def temper(target: Target, n_particles: int, rng: np.random.Generator) -> Particles:
    """Carry draws from the prior to the posterior."""
    z, terms, log_evidence = _start(target, n_particles, rng)
    power = 0.0
    for _ in range(_MAX_STAGES):
        step = _next_step(terms[1], 1 - power)
        log_evidence += logsumexp(step * terms[1]) - np.log(len(z))
        weight = raw_weights(step * terms[1])
        mixture = fit_mixture(z, weight, 8, rng)
        chosen = resample_systematically(weight, n_particles, rng.random())
        z, terms = z[chosen], terms[:, chosen]
        power = 1.0 if step == 1 - power else power + step
        _move(target, z, terms, power, mixture, rng)
        if power == 1:
            return Particles(z, terms.sum(axis=0), log_evidence)
    raise ConvergenceError(f"tempering had not finished after {_MAX_STAGES} stages")


def resample(
    target: Target, guess: Mixture, n_particles: int, rng: np.random.Generator
) -> Particles:
    """Do the work of `temper` in one stage, from a ``guess`` that has every mode."""
    z = guess.sample(n_particles, rng)
    terms = target.terms(z)
    log_weight = terms.sum(axis=0) - guess.log_prob(z)
    chosen = resample_systematically(raw_weights(log_weight), n_particles, rng.random())
    z, terms = z[chosen], terms[:, chosen]
    _move(target, z, terms, 1.0, guess, rng)
    return Particles(z, terms.sum(axis=0), logsumexp(log_weight) - np.log(n_particles))


def _start(
    target: Target, n_particles: int, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """Return prior draws under which the data are possible, and their log share."""
    points: list[Array] = []
    values, n_found = [], 0
    while n_found < n_particles / 2 and len(points) < _MAX_PRIOR_BATCHES:
        z = to_unconstrained(target.prior.sample(n_particles, rng), target.bounds)
        terms = target.terms(z, max_nan=0)
        possible = np.isfinite(terms[1])
        points.append(z[possible])
        values.append(terms[:, possible])
        n_found += possible.sum()
    n_tried = len(points) * n_particles
    if n_found < 10 * len(target.bounds):
        raise ConvergenceError(
            f"x was possible under only {n_found} of {n_tried} draws from the prior"
        )
    return np.vstack(points), np.hstack(values), np.log(n_found / n_tried)


def _next_step(log_likelihood: Array, most: float) -> float:
    """Return the rise in power that halves the effective number of particles."""
    centred = log_likelihood - log_likelihood.max()

    def surplus(log_step: float) -> float:
        weight = np.exp(np.exp(log_step) * centred)
        return float(effective_size(weight)) / len(weight) - 0.5

    # On a log scale, since a narrow likelihood needs first steps like 1e-15.
    if surplus(np.log(most)) >= 0:
        return most
    return float(np.exp(brentq(surplus, -740, np.log(most), xtol=0.02)))


def _move(
    target: Target,
    z: Array,
    terms: Array,
    power: float,
    mixture: Mixture,
    rng: np.random.Generator,
) -> None:
    """Apply Metropolis steps in place, until most particles have had a fresh start."""
    n, n_params = z.shape
    distance, jump_share = np.zeros(n), 0.8
    for _ in range(_MAX_SWEEPS):
        jump = rng.random(n) < jump_share
        length = np.exp(rng.uniform(-2, 1, n)) / np.sqrt(n_params)
        candidate = z + length[:, None] * mixture.noise(n, rng)[1]
        candidate[jump] = mixture.sample(int(np.sum(jump)), rng)
        new_terms = target.terms(candidate)
        log_ratio = np.array([1, power]) @ (new_terms - terms)
        log_ratio[jump] += mixture.log_prob(z[jump]) - mixture.log_prob(candidate[jump])
        accepted = log_ratio > -rng.exponential(size=n)
        z[accepted], terms[:, accepted] = candidate[accepted], new_terms[:, accepted]
        distance += accepted * np.where(jump, 1, length**2 / 2)
        if np.minimum(distance, 1).mean() > 0.7:
            break
        jump_share = np.clip(3 * accepted[jump].mean(), 0.3, 0.8)
