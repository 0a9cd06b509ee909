"""The reference posterior of any model that has a likelihood.

Tempering finds the posterior, a mixture is fitted to it, and rejection sampling gives
the draws. They are returned only when a fresh run of tempering finds nothing that the
proposal lacks, and arrives at the same evidence.
"""

import numpy as np

from skcalib._core.bounds import to_constrained
from skcalib._core.typing import Array
from skcalib.tasks._mixture import Mixture, fit_mixture
from skcalib.tasks._rejection import Accepted, ConvergenceError, accept, adapt
from skcalib.tasks._tempering import Particles, Target, temper

_MAX_PARAMS = 50
_GROWTH = (1, 2, 4, 8)  # Of the number of particles, from one attempt to the next.
_MAX_UNCOVERED = 0.005
_MAX_EVIDENCE_GAP = 1.0


def general_reference(
    target: Target, n_draws: int, rng: np.random.Generator, *, n_particles: int = 2000
) -> Array:
    """Return independent draws of theta, or raise `ConvergenceError`."""
    _check_prior(target, rng)
    n_params = len(target.bounds)
    n_particles = max(n_particles, 4 * n_params**2)
    try:
        pilot = _fit(temper(target, n_particles, rng), rng)
        for growth in _GROWTH:
            fresh = temper(target, growth * n_particles, rng)
            try:
                proposal = adapt(target, pilot, 2 * growth * n_particles, rng)
                # A small sample first: a faulty proposal is then found cheaply.
                accepted = accept(target, proposal, min(n_draws, 1000), rng)
                _confirm(accepted, proposal, fresh)
                if n_draws > len(accepted.draws):
                    accepted = accept(target, proposal, n_draws, rng)
                    _confirm(accepted, proposal, fresh)
                return to_constrained(accepted.draws, target.bounds)
            except ConvergenceError as error:
                reason = error
                pilot = pilot.blend(_fit(fresh, rng), 0.5)
    except ConvergenceError as error:
        reason = error
    raise ConvergenceError(
        f"The reference sampler did not converge: {reason}. Check that the model can "
        "produce x and that log_likelihood is not random. Otherwise reparametrise the "
        "model, or give Task a sampler of your own as reference=."
    )


def _fit(particles: Particles, rng: np.random.Generator) -> Mixture:
    return fit_mixture(particles.z, np.ones(len(particles.z)), 8, rng)


def _confirm(accepted: Accepted, proposal: Mixture, fresh: Particles) -> None:
    """Check the draws against particles that played no part in making them."""
    log_weight = fresh.log_density - proposal.log_prob(fresh.z)
    uncovered = -np.expm1(np.minimum(accepted.log_envelope - log_weight, 0)).mean()
    if uncovered > _MAX_UNCOVERED:
        raise ConvergenceError(
            f"a fresh search put {uncovered:.1%} of the posterior where the earlier "
            "ones had found none"
        )
    gap = abs(fresh.log_evidence - accepted.log_evidence)
    if gap > _MAX_EVIDENCE_GAP:
        raise ConvergenceError(f"two estimates of the log evidence differ by {gap:.3g}")


def _check_prior(target: Target, rng: np.random.Generator) -> None:
    if len(target.bounds) > _MAX_PARAMS:
        raise ValueError(
            f"The general reference sampler takes at most {_MAX_PARAMS} parameters; got "
            f"{len(target.bounds)}. Give Task a sampler of your own as reference=."
        )
    theta = target.prior.sample(200, rng)
    if np.any((theta < target.bounds[:, 0]) | (theta > target.bounds[:, 1])):
        raise ValueError("The prior gives draws outside bounds; widen or omit bounds.")
    # A few ties are rounding, in a prior of single precision.
    repeats = np.sum(np.diff(np.sort(theta, axis=0), axis=0) == 0, axis=0) > 5
    if repeats.any():
        raise ValueError(
            "The general reference sampler needs continuous parameters, and the prior "
            f"of parameter {np.argmax(repeats)} is discrete or has a point mass. Sum it "
            "out of the likelihood, or give Task a sampler of your own as reference=."
        )
