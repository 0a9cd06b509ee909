"""Draw the parameters of a run, and weight those that come from a proposal."""

import numpy as np

from skcalib._core.limits import Limit
from skcalib._core.notes import warn
from skcalib._core.typing import Array
from skcalib._core.validation import check_finite
from skcalib.interop import Prior

_MAX_MISSES = 100_000
_SPLIT = "Make several runs, each with its own random_state, and save each."
SIMULATIONS = Limit(10_000_000, "simulations", _SPLIT)
_VALUES = Limit(500_000_000, "values of theta (simulations times parameters)", _SPLIT)


def proposal_order(prior: Prior, proposal: Prior) -> list[int]:
    """Return where each of the prior's parameters stands among the proposal's."""
    sizes = [law.count_parameters() for law in (prior, proposal)]
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"The prior has {sizes[0]} parameter(s), but the proposal has {sizes[1]}."
        )
    if prior.names is None or proposal.names is None:
        return list(range(sizes[0]))
    if sorted(prior.names) != sorted(proposal.names):
        raise ValueError(
            f"The proposal must have the prior's parameters {prior.names}; got "
            f"{proposal.names}."
        )
    return [proposal.names.index(name) for name in prior.names]


def draw_theta(
    prior: Prior, proposal: Prior | None, n_sims: int, rng: np.random.Generator
) -> Array:
    """Return (n_sims, n_params), of which a shorter run would get the first rows.

    A proposal is cut to the prior's support, where the simulator is defined.
    """
    order = None if proposal is None else proposal_order(prior, proposal)
    blocks, n_kept, n_drawn = [], 0, 0
    while n_kept < n_sims:
        # Samplers do not promise a common start for different sizes, so the sizes of
        # the blocks must not depend on n_sims.
        size = min(max(16, n_drawn // 2), 4096)
        block = (proposal or prior).sample(size, rng)
        _VALUES.check(n_sims * block.shape[1], "A run")
        if proposal is not None:
            block = block[:, order]
            block = block[_in_support(prior, block)]
        blocks.append(block)
        n_kept, n_drawn = n_kept + len(block), n_drawn + size
        if n_drawn > _MAX_MISSES and n_kept < n_drawn / 1000:
            raise ValueError(
                f"Only {n_kept} of {n_drawn} draws from the proposal lie in the "
                "support of the prior. Choose a proposal that stays inside it."
            )
    theta = np.concatenate(blocks)[:n_sims]
    check_finite(theta, "The prior" if proposal is None else "The proposal", row="draw")
    return theta


def _in_support(prior: Prior, theta: Array) -> Array:
    if prior.has_density:
        return prior.log_prob(theta) > -np.inf
    low, high = (-np.inf, np.inf) if prior.bounds is None else prior.bounds.T
    return ~np.any((theta < low) | (theta > high), axis=1)


def importance_ratios(
    prior: Prior, proposal: Prior, theta: Array, draws: Array | None
) -> dict[str, Array]:
    """Return ``sample_weight``, with mean 1, and ``log_ratio`` if there are draws."""
    if not (prior.has_density and proposal.has_density):
        warn(
            "The prior or the proposal has no density, so the simulations get no "
            "sample_weight, and tests would treat the proposal as the prior.",
            stacklevel=5,
        )
        return {}
    members = theta[:, None] if draws is None else np.hstack([theta[:, None], draws])
    points = members.reshape(-1, theta.shape[1])
    log_prior = prior.log_prob(points)
    log_proposal = proposal.log_prob(
        points[:, np.argsort(proposal_order(prior, proposal))]
    )
    # No truth is ever drawn outside the prior's support.
    possible = (log_prior > -np.inf) & (log_proposal > -np.inf)
    log_ratio: Array = np.full(len(points), -np.inf)
    log_ratio[possible] = log_proposal[possible] - log_prior[possible]
    log_ratio = log_ratio.reshape(len(theta), -1)
    weight = np.exp(log_ratio[:, 0].min() - log_ratio[:, 0])
    ratios = {"sample_weight": weight / weight.mean()}
    return ratios if draws is None else {**ratios, "log_ratio": log_ratio}
