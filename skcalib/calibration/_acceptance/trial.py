"""The rows and draws on which corrections are tried."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.bounds import to_constrained
from skcalib._core.constraints.scale import Constraints
from skcalib._core.limits import Limit
from skcalib._core.typing import Array
from skcalib.calibration._support import Support

# A trial of 200 rows takes about 0.3 MB for each.
EACH_PARAMETER = Limit(
    50_000, "parameters", "Take some at a time, or use FieldCalibrator for a field."
)

N_FOLDS = 5
_MAX_SIZE = 2**21  # Numbers in one array; more rows than fit add little evidence.
_MAX_WHITENED = 256  # Parameters; past this, rows are only standardised.


class Nearby(NamedTuple):
    """The evidence at one observation, when the training draws were adjusted to it."""

    draws: Array  # As the sampler gave them.
    weight: Array  # (n_rows, n_params); all 0 for a parameter that was not adjusted.

    def take(self, rows: Any) -> "Nearby":
        """Return some of the rows."""
        return Nearby(self.draws[rows], self.weight[rows])


class Training(NamedTuple):
    """Checked simulations. ``draws`` is the user's whole array, never copied."""

    draws: Array
    kept: Array  # The rows of draws that have a positive weight.
    theta: Array  # Of the kept rows.
    weight: Array  # Of the kept rows; sums to 1.
    nearby: Nearby | None = None  # Of all rows.
    constraints: Constraints = Constraints()  # On whose free scale the values are.


class Trial(NamedTuple):
    """Simulations on the unconstrained scale, less the parameters that are constant.

    Each row's draws are split in two. One half is corrected and scored. The other
    sets the coordinates of the scores, which so depend on the data alone and stay
    proper.
    """

    rows: Array  # (n_rows,), among the training rows that have a weight.
    fold: Array  # Of all those training rows.
    picked: Array  # (n_rows, n_draws): which of each row's draws are scored.
    draws: Array  # (n_rows, n_draws, n_params), in random order.
    others: Array  # Likewise.
    theta: Array
    weight: Array
    support: Support
    nearby: Nearby | None = None  # Of the same rows and scored draws.
    constraints: Constraints = Constraints()
    whole_theta: Array | None = None  # With the constant parameters; on the free scale.

    def natural(self, values: Array) -> Array:
        """Return values on the natural scale, far enough out for any honest one."""
        limits = self.support.limits[~self.support.known]
        with np.errstate(over="ignore"):
            return np.clip(to_constrained(values, limits), -1e150, 1e150)

    def constrained(self, values: Array) -> Array:
        """Return draws of all parameters as the user has them, off the free scale."""
        assert self.whole_theta is not None
        free = np.repeat(self.whole_theta[:, None], values.shape[1], axis=1)
        free[..., ~self.support.known] = self.natural(values)
        return np.clip(np.nan_to_num(self.constraints.from_free(free)), -1e150, 1e150)

    def corrected(
        self, fits: Sequence[Any], move: Callable[[Any, Array, Array], Array]
    ) -> Array:
        """Return ``move(fit, draws, rows)`` for each fold, by the fit that left it out.

        ``fits`` starts with the fit to all rows, which serves if there is no other.
        """
        draws, fold = self.draws.copy(), self.fold[self.rows]
        for k in np.unique(fold):
            fit, inside = fits[min(1 + k, len(fits) - 1)], fold == k
            draws[inside] = move(fit, draws[inside], self.rows[inside])
        return draws

    def whitening(self) -> Array:
        """Return for each row a matrix, or a diagonal, that makes its draws round."""
        n_others, n_params = self.others.shape[1:]
        residuals = self.others - self.others.mean(axis=1, keepdims=True)
        unit = usable_widths(residuals.std(axis=1), self.theta - self.draws[:, 0])
        # A covariance needs more draws than parameters, and twice as many to be firm.
        share = min((n_others - 2) / n_params - 1, 1 - 1e-4)
        if share <= 0 or not 1 < n_params <= _MAX_WHITENED:
            return 1 / unit[:, None]
        residuals /= unit[:, None]
        correlation = share * residuals.swapaxes(1, 2) @ residuals / n_others
        correlation[:, *np.diag_indices(n_params)] = 1
        root = np.linalg.inv(np.linalg.cholesky(correlation))
        return root.swapaxes(1, 2) / unit[..., None]


def usable_widths(widths: Array, errors: Array) -> Array:
    """Return (n_rows, n_params) widths to divide by, even where draws are all equal."""
    typical = np.median(widths, axis=0)
    for fallback in (np.abs(errors).mean(axis=0), 1.0):
        typical = np.where(typical > 0, typical, fallback)
    return np.maximum(widths, np.where(widths > 0, 1e-3, 1) * typical)


def take_trial(training: Training, support: Support, rng: np.random.Generator) -> Trial:
    """Pick rows and draws, and deal the training rows into folds."""
    n_sims, n_all = len(training.kept), training.draws.shape[1]
    active = ~support.known
    n_params = max(1, int(active.sum()))
    n_draws = min(max(2, n_all // 2), int(np.clip(2**13 // n_sims, 32, 128)))
    n_others = max(64, 4 * n_params * (n_params <= _MAX_WHITENED))
    n_others = min(max(2, n_all - n_draws), n_others)
    order = rng.permutation(n_sims)
    n_rows = max(200, _MAX_SIZE // (n_params * (n_draws + n_others)))
    rows = np.sort(order[:n_rows])
    # Evenly spaced: fair to chains and to sorted draws alike.
    n_picked = min(n_all, n_draws + n_others)
    starts = rng.integers(n_all, size=(len(rows), 1))
    picked = (starts + np.arange(n_picked) * n_all // n_picked) % n_all
    picked = rng.permuted(picked, axis=1)
    draws = training.draws[training.kept[rows, None], picked]
    draws, theta = (
        support.unconstrain(support.dither(values, rng))[..., active]
        for values in (draws, training.theta[rows])
    )
    weight = training.weight[rows] / training.weight[rows].sum()
    fold = np.argsort(order) % N_FOLDS
    halves = draws[:, :n_draws], draws[:, -n_others:]
    scored, nearby = picked[:, :n_draws], training.nearby
    if nearby is not None:
        given = nearby.draws[training.kept[rows, None], scored]
        nearby = Nearby(
            support.unconstrain(support.dither(given, rng))[..., active],
            nearby.weight[training.kept[rows]][:, active],
        )
    scale = training.constraints, training.theta[rows].astype(np.float64)
    return Trial(rows, fold, scored, *halves, theta, weight, support, nearby, *scale)
