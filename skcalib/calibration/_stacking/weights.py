"""The weights of the mixture that scores best, and their trial on held-out rows.

References
----------
Yao, Régaldo-Saint Blancard and Domke (2024), Simulation-based stacking.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration._acceptance import N_FOLDS, estimate
from skcalib.calibration._stacking.kernel_score import kernel_losses


class KernelScore(NamedTuple):
    """The score of mixtures in each row, from `kernel_losses`."""

    losses: Array  # (n_rows, n_methods, n_methods)

    def of_methods(self) -> Array:
        """Return each method's own scores, (n_rows, n_methods)."""
        return -np.diagonal(self.losses, axis1=1, axis2=2)

    def of_mixtures(self, weights: Array) -> Array:
        """Return the scores (n_rows,) of a mixture for each row."""
        return -np.einsum("ik,ikl,il->i", weights, self.losses, weights)

    def best_weights(self, row_weight: Array) -> Array:
        """Minimise a quadratic form on the simplex."""
        form = np.tensordot(row_weight / row_weight.sum(), self.losses, 1)
        form = (form - form.min()) / (np.ptp(form) or 1)
        n_methods = len(form)
        found = minimize(
            lambda w: (w @ form @ w, 2 * form @ w),
            np.full(n_methods, 1 / n_methods),
            jac=True,
            method="SLSQP",
            bounds=[(0, 1)] * n_methods,
            constraints={
                "type": "eq",
                "fun": lambda w: w.sum() - 1,
                "jac": np.ones_like,
            },
            options={"ftol": 1e-14, "maxiter": 500},
        ).x
        found = np.where(found > 1e-9, found, 0)
        return found / found.sum()


class LogScore(NamedTuple):
    """The log density of mixtures at each row's truth."""

    log_prob: Array  # (n_rows, n_methods); each row has a finite value.

    def of_methods(self) -> Array:
        """Return each method's own scores, (n_rows, n_methods)."""
        return self.log_prob

    def of_mixtures(self, weights: Array) -> Array:
        """Return the scores (n_rows,) of a mixture for each row."""
        with np.errstate(divide="ignore"):
            return logsumexp(self.log_prob + np.log(weights), axis=1)

    def best_weights(self, row_weight: Array) -> Array:
        """Maximise the mean log score, with one imaginary row that the methods share.

        A weight of exactly 0 would lose without limit in a new row that only its
        method covers.
        """
        share, density = row_weight / row_weight.sum(), softmax(self.log_prob, axis=1)
        n_methods = density.shape[1]
        prior = 1 / (n_methods * effective_size(share))

        def loss(w: Array) -> tuple[float, Array]:
            # Free of the constraint, the optimum is a multiple of that on the simplex.
            mixed = density @ w
            value = w.sum() - share @ np.log(mixed) - prior * np.log(w).sum()
            return value, 1 - (share / mixed) @ density - prior / w

        found = minimize(
            loss,
            np.full(n_methods, 1 / n_methods),
            jac=True,
            method="L-BFGS-B",
            bounds=[(prior, None)] * n_methods,  # The optimum is never lower.
            options={"ftol": 1e-14, "gtol": 1e-9},
        ).x
        return found / found.sum()


def stacking_weights(
    draws: Sequence[Array], theta: Array, row_weight: Array, rng: np.random.Generator
) -> Array:
    """Return the weights (n_methods,) of the mixture of draws that scores best.

    Each of ``draws`` is (n_rows, n_draws, n_params), with its own ``n_draws`` of at
    least 4; ``theta`` is (n_rows, n_params) and ``row_weight`` (n_rows,).
    """
    return KernelScore(kernel_losses(draws, theta, rng)).best_weights(row_weight)


class Choice(NamedTuple):
    """The mixture, or the best single method if held-out rows favour that."""

    weights: Array
    best: int  # The best single method.
    is_mixed: bool
    gain: tuple[float, float]  # Of the mixture over it, and the standard error.
    held_out: Array  # (n_rows, n_methods): the choice, as fitted without each row.


def choose(
    score: KernelScore | LogScore, row_weight: Array, rng: np.random.Generator
) -> Choice:
    """Keep the mixture if it beats the best single method by a standard error.

    ``row_weight`` is positive and sums to 1. The mixture is scored out of fold; the
    best method is picked on all rows, which favours it.
    """
    singles = score.of_methods()
    best = int(np.argmax(row_weight @ singles))
    fold, held_out = rng.permutation(len(singles)) % N_FOLDS, np.empty(singles.shape)
    for k in np.unique(fold):
        held_out[fold == k] = score.best_weights(row_weight * (fold != k))
    gain = mean_difference(score.of_mixtures(held_out), singles[:, best], row_weight)
    if gain[0] > np.nan_to_num(gain[1]):
        return Choice(score.best_weights(row_weight), best, True, gain, held_out)
    weights = np.eye(singles.shape[1])[best]
    return Choice(weights, best, False, gain, np.broadcast_to(weights, singles.shape))


def mean_difference(
    first: Array, second: Array, row_weight: Array
) -> tuple[float, float]:
    """Return a paired difference and its standard error, which is NaN if infinite."""
    with np.errstate(invalid="ignore"):
        value, error = estimate(first - second, row_weight)
    return float(value), float(error)
