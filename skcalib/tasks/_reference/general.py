"""The reference posterior of any model that has a likelihood.

A search finds the posterior, a mixture is fitted to it, and rejection sampling gives
the draws. They are returned only when a fresh search finds nothing that the proposal
lacks, and arrives at the same evidence.
"""

from collections.abc import Callable

import numpy as np

from skcalib._core.bounds import to_constrained, to_unconstrained
from skcalib._core.mcmc import metropolis
from skcalib._core.typing import Array
from skcalib.tasks._reference.mixture import Mixture, fit_mixture
from skcalib.tasks._reference.rejection import (
    Accepted,
    ConvergenceError,
    accept,
    adapt,
    log_weights,
)
from skcalib.tasks._reference.tempering import Particles, Target, temper

_MAX_PARAMS = 50
_GROWTH = (1, 2, 4, 8)  # Of the number of particles, from one attempt to the next.
_MAX_UNCOVERED = 0.005
_N_CLIMBS = 8
_OWN_SAMPLER = "or give Task a sampler of your own as reference=."


def general_reference(
    target: Target,
    n_draws: int,
    rng: np.random.Generator,
    *,
    n_particles: int = 2000,
    n_scouts: int = 0,
    search: Callable[[Target, int, np.random.Generator], Particles] = temper,
) -> Array:
    """Return independent draws of theta, or raise `ConvergenceError`.

    ``n_scouts`` further draws from the prior look for modes too narrow for ``search``.
    """
    _check_prior(target, rng)
    n_particles = max(n_particles, 4 * len(target.bounds) ** 2)
    try:
        first = search(target, n_particles, rng)
        pilot = _fit(first, rng)
        if n_scouts:
            pilot = _scout(target, pilot, first.log_evidence, n_scouts, rng)
        for growth in _GROWTH:
            fresh = search(target, growth * n_particles, rng)
            try:
                size = 2 * growth * n_particles
                proposal = adapt(target, pilot, size, rng)
                # A small sample first: a faulty proposal is then found cheaply.
                accepted = accept(target, proposal, min(n_draws, 1000), rng)
                _confirm(accepted, proposal, fresh, is_retry=growth > 1)
                if n_draws > len(accepted.draws):
                    rate = np.exp(accepted.log_evidence - accepted.log_envelope)
                    if n_draws / rate > 40 * size:  # Refitting is the lesser cost.
                        proposal = adapt(target, proposal, 3 * size, rng)
                    accepted = accept(target, proposal, n_draws, rng)
                    _confirm(accepted, proposal, fresh, is_retry=growth > 1)
                return _to_theta(accepted.draws, target.bounds)
            except ConvergenceError as error:
                reason = error
                pilot = pilot.blend(_fit(fresh, rng), 0.5)
    except ConvergenceError as error:
        reason = error
    raise ConvergenceError(
        f"The reference sampler did not converge: {reason}. Check that the model can "
        "produce x and that log_likelihood is not random. Otherwise reparametrise the "
        f"model, {_OWN_SAMPLER}"
    )


def _fit(particles: Particles, rng: np.random.Generator) -> Mixture:
    n = len(particles.z)
    return fit_mixture(particles.z, np.ones(n), min(max(8, n // 125), 48), rng)


def _scout(
    target: Target,
    pilot: Mixture,
    log_evidence: float,
    n: int,
    rng: np.random.Generator,
) -> Mixture:
    """Add the modes on whose flanks a prior draw lands, unforeseen by ``pilot``."""
    z = to_unconstrained(target.prior.sample(n, rng), target.bounds)
    z = z[np.isfinite(z).all(axis=1)]
    surprise = log_weights(target, pilot, z) - log_evidence
    top = np.argsort(-surprise)[:_N_CLIMBS]
    starts = z[top[surprise[top] > 3]]
    if not len(starts):
        return pilot
    n_params = z.shape[1]
    chains = metropolis(
        lambda z: target(z.reshape(-1, n_params)).reshape(z.shape[:2]),
        np.repeat(starts[:, None], 8, axis=1),
        n_warmup=150,
        n_steps=50,
        scale=0.01 * np.diagonal(pilot.roots, axis1=1, axis2=2).min(axis=0),
        rng=rng,
    )
    for draws in chains.draws.reshape(len(starts), -1, n_params):
        mode = fit_mixture(draws, np.ones(len(draws)), 1, rng)
        pilot = pilot.blend(mode, 0.4 / len(starts))
    return pilot


def _confirm(
    accepted: Accepted, proposal: Mixture, fresh: Particles, *, is_retry: bool
) -> None:
    """Check the draws against particles that played no part in making them."""
    log_weight = fresh.log_density - proposal.log_prob(fresh.z)
    uncovered = -np.expm1(np.minimum(accepted.log_envelope - log_weight, 0)).mean()
    if uncovered > _MAX_UNCOVERED:
        raise ConvergenceError(
            f"a fresh search put {uncovered:.1%} of the posterior where the earlier "
            "ones had found none"
        )
    # A search that finds less than the others does not refute them, but it shows that
    # searches miss things, so it earns a larger one.
    gap = fresh.log_evidence - accepted.log_evidence
    if not -(3 if is_retry else 1) < gap < 1:
        raise ConvergenceError(
            f"two estimates of the log evidence differ by {abs(gap):.3g}"
        )


def _to_theta(z: Array, bounds: Array) -> Array:
    """Map draws back, unless they show mass that rounds to a bound and was left out."""
    theta = to_constrained(z, bounds)
    room = np.minimum(theta - bounds[:, 0], bounds[:, 1] - theta)
    crowded = np.mean(room < 100 * np.spacing(np.abs(theta)), axis=0) > _MAX_UNCOVERED
    if crowded.any():
        raise RuntimeError(
            f"Part of the posterior of parameter {np.argmax(crowded)} is closer to a "
            "bound than floating point can tell. Define the task on that parameter's "
            "logarithm or logit."
        )
    return theta


def _check_prior(target: Target, rng: np.random.Generator) -> None:
    if len(target.bounds) > _MAX_PARAMS:
        raise ValueError(
            f"The general reference sampler takes at most {_MAX_PARAMS} parameters; "
            f"got {len(target.bounds)}. Reduce the model, {_OWN_SAMPLER}"
        )
    theta = target.prior.sample(200, rng)
    if np.any((theta < target.bounds[:, 0]) | (theta > target.bounds[:, 1])):
        raise ValueError("The prior gives draws outside bounds; widen or omit bounds.")
    for j, (low, high) in enumerate(target.bounds):
        # A vague prior rounds to its bounds, and a float32 one has a few ties.
        values = theta[(theta[:, j] > low) & (theta[:, j] < high), j]
        if len(np.unique(values)) < max(len(values) - 5, 1):
            raise ValueError(
                "The general reference sampler needs continuous parameters, and the "
                f"prior of parameter {j} is discrete or has a point mass. Sum it out "
                f"of the likelihood, {_OWN_SAMPLER}"
            )
    nudged = 0.99 * theta + 0.01 * rng.permuted(theta, axis=0)
    if np.isfinite(target.prior.log_prob(nudged)).mean() < 0.05:
        raise ValueError(
            "The general reference sampler needs parameters that vary freely, and this "
            "prior ties them together, as a Dirichlet does. Leave out the one that the "
            f"others determine, {_OWN_SAMPLER}"
        )
