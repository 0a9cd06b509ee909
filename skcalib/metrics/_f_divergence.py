"""Bounded divergences between two known densities."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import entr, expit

from skcalib._core.settings import check_option
from skcalib._core.typing import Array
from skcalib.metrics._kl import kl_divergence
from skcalib.metrics._ratios import log_constant, log_ratios

# Each is a mean over the even mixture of p and q, of a function of m = p / (p + q).
_TERMS: dict[str, Callable[[Array], Array]] = {
    "total_variation": lambda m: np.abs(2 * m - 1),
    "hellinger": lambda m: (np.sqrt(m) - np.sqrt(1 - m)) ** 2,
    "jensen_shannon": lambda m: np.log(2) - entr(m) - entr(1 - m),
}


def f_divergence(
    draws: Any,
    reference: Any,
    *,
    log_prob: Callable[[Array], Any],
    log_posterior: Callable[[Array], Any],
    kind: str = "total_variation",
) -> float:
    """Estimate a divergence between an approximation and the exact posterior.

    It is a Monte Carlo mean over both samples. Neither density need be normalised,
    since bridge sampling finds the ratio of their constants.

    Parameters
    ----------
    draws : array-like of shape (n_draws, n_params)
        Draws from the approximation q.
    reference : array-like of shape (n_reference, n_params)
        Draws from the exact posterior p.
    log_prob, log_posterior : callable
        The log densities of q and of p: each takes (n, n_params) and returns (n,).
    kind : str, default="total_variation"
        - ``"total_variation"``, from 0 to 1, is the largest error in the probability
          of any event. The best C2ST accuracy is (1 + this) / 2.
        - ``"hellinger"``, from 0 to 1, is the distance: the root of 1 less the integral
          of sqrt(p q).
        - ``"jensen_shannon"`` is the divergence, from 0 to log 2 nats.
        - ``"kl"`` and ``"reverse_kl"`` are KL(p || q) and KL(q || p), as in
          `kl_divergence`.

    Returns
    -------
    divergence : float
        0 for an exact density.

    References
    ----------
    Ali and Silvey (1966). A general class of coefficients of divergence of one
    distribution from another.

    Meng and Wong (1996). Simulating ratios of normalizing constants via a simple
    identity: a theoretical exploration.
    """
    if check_option(kind, "kind", [*_TERMS, "kl", "reverse_kl"]) not in _TERMS:
        return kl_divergence(
            draws,
            reference,
            log_prob=log_prob,
            log_posterior=log_posterior,
            direction="forward" if kind == "kl" else "reverse",
        )
    at_reference, at_draws = log_ratios(draws, reference, log_prob, log_posterior)
    if np.isinf(at_reference).all() or np.isinf(at_draws).all():
        shares = [np.ones(1)]  # One sample lies wholly where the other has no mass.
    else:
        constant = log_constant(at_reference, -at_draws)
        shares = [expit(logs - constant) for logs in (at_reference, -at_draws)]
    value = max(np.mean([_TERMS[kind](m).mean() for m in shares]), 0)
    return float(np.sqrt(value) if kind == "hellinger" else value)
