"""Learn a quantile of the errors' length as a function of the true parameter.

Quantile regression alone is noisy where truths are few, which is where a prior biases a
posterior most. So a model of the errors' mean and spread gives a baseline, and quantile
regression fits the factor by which that is off.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    QuantileTransformer,
    SplineTransformer,
    StandardScaler,
)

from skcalib._core.blocks import row_blocks
from skcalib._core.limits import tick
from skcalib._core.parallel import in_turn
from skcalib._core.random import draw_seed
from skcalib._core.typing import Array

_MAX_DEGREE, _ALPHA = 3, 0.005  # How often noise alone admits a group of terms.
_PENALTIES = np.logspace(-2, 4, 7)
_MAX_RESIDUALS = 1000  # That a baseline's quantile is taken over.
_WILD = 8  # Median residuals; a failed fit beyond this must not bend the mean.


class _Curve:
    """For each column of y, a polynomial in each parameter, plus splines if needed.

    A needless term costs most at the edges, so each must show strong evidence.
    """

    def __init__(self, line: Array, splines: Array, y: Array) -> None:
        tick()
        (n_rows, n_params), powers = line.shape, _powers(line)
        coefs = np.zeros((_MAX_DEGREE + 1, powers.shape[1], y.shape[1]))
        for degree, coef in enumerate(coefs):
            used = slice(1 + degree * n_params)
            coef[used] = np.linalg.lstsq(powers[:, used], y)[0]
        costs = n_rows * np.log(np.sum((y - powers @ coefs) ** 2, axis=1) + 1e-100)
        costs[1:] += chdtri(n_params, _ALPHA) * np.arange(1, len(coefs))[:, None]
        self.coef = coefs[costs.argmin(axis=0), :, np.arange(y.shape[1])].T
        rest = y - powers @ self.coef
        self.bends = RidgeCV(_PENALTIES, alpha_per_target=True).fit(splines, rest)
        left = rest - self.bends.predict(splines).reshape(y.shape)
        self.is_bent = n_rows * (1 - left.var(axis=0) / (rest.var(axis=0) + 1e-100)) > (
            chdtri(splines.shape[1] - n_params, _ALPHA)
        )

    def __call__(self, line: Array, splines: Array) -> Array:
        bends = self.bends.predict(splines).reshape(len(line), -1)
        return _powers(line) @ self.coef + bends * self.is_bent


def _powers(line: Array) -> Array:
    return np.hstack([line[:, :1] ** 0, *(line**k for k in range(1, _MAX_DEGREE + 1))])


class _Baseline:
    """The quantile if errors are mean(theta) + spread(theta) * a pooled residual."""

    def __init__(
        self, features: tuple[Array, ...], errors: Array, level: float, n_draws: int
    ) -> None:
        centre = np.median(errors, axis=0)
        for _ in range(3):
            reach = _WILD * np.median(np.abs(errors - centre), axis=0)
            self.mean = _Curve(
                features[0],
                features[1],
                np.clip(errors, centre - reach, centre + reach),
            )
            centre = self.mean(*features)
        residuals = errors - centre
        self.unit = np.median(np.abs(residuals), axis=0) + 1e-12
        self.n_draws = n_draws
        residuals /= self._noise(centre)
        sizes = np.minimum(np.abs(residuals) / self.unit, _WILD)
        self.spread, self.level = _Curve(features[0], features[1], sizes), level
        self.residuals = (residuals / self._spread(features))[:_MAX_RESIDUALS]

    def _noise(self, mean: Array) -> Array:
        """Return how much the noise of the draws' covariance spreads a large error."""
        variance = (mean**2 + np.sum(mean**2, axis=1)[:, None]) / (4 * self.n_draws)
        return np.sqrt(1 + variance / (self.unit / 0.6745) ** 2)

    def _spread(self, features: tuple[Array, ...]) -> Array:
        return self.unit * np.maximum(self.spread(*features), 0.1)

    def __call__(self, features: tuple[Array, ...]) -> Array:
        mean, spread, e = self.mean(*features), self._spread(features), self.residuals
        squares, spread = np.sum(mean**2, axis=1), spread * self._noise(mean)
        for rows in row_blocks(len(mean), len(e)):
            rest = 2 * (mean * spread)[rows] @ e.T + spread[rows] ** 2 @ e.T**2
            squares[rows] += np.quantile(rest, self.level, axis=1)
        return np.sqrt(np.maximum(squares, 1e-12))


class CriticalValue(NamedTuple):
    """The length of the errors that is not exceeded, with the stated chance."""

    transformers: tuple[Any, Any]
    baseline: _Baseline
    factor: Any  # A regressor on theta.
    atoms: dict[tuple[float, ...], float]  # Of truths that recur, from their own rows.

    @in_turn()
    def __call__(self, theta: Array) -> Array:
        """Evaluate at (n, n_params)."""
        features = tuple(t.transform(theta) for t in self.transformers)
        values = self.baseline(features) * self.factor.predict(theta)
        if not self.atoms:
            return values
        return np.array(list(map(self.atoms.get, map(tuple, theta.tolist()), values)))


@in_turn()
def fit_critical_value(
    theta: Array,
    errors: Array,
    level: float,
    n_draws: int,
    regressor: Any,
    rng: np.random.Generator,
) -> CriticalValue:
    """Fit on truths (n_sims, n_params) and their whitened errors, of the same shape."""
    order = rng.permutation(len(theta))
    theta, errors, folds = theta[order], errors[order], KFold(5)
    transformers = (
        StandardScaler().fit(theta),
        _splines(8, len(theta) // 2).fit(theta),
    )
    features = [t.transform(theta) for t in transformers]
    # A baseline follows its own rows, which would make the factor too small.
    ratios = np.linalg.norm(errors, axis=1)
    for seen, new in folds.split(theta):
        baseline = _Baseline(
            tuple(f[seen] for f in features), errors[seen], level, n_draws
        )
        ratios[new] /= baseline(tuple(f[new] for f in features))
    if regressor is None:
        regressor = _best_regressor(theta, ratios, level, folds, draw_seed(rng))
    baseline = _Baseline(tuple(features), errors, level, n_draws)
    factor = clone(regressor).fit(theta, ratios)
    return CriticalValue(transformers, baseline, factor, _atoms(theta, errors, level))


def _atoms(theta: Array, errors: Array, level: float) -> dict[tuple[float, ...], float]:
    """Return the conformal quantile at each true value that recurs often enough."""
    values, group, counts = np.unique(
        theta, axis=0, return_inverse=True, return_counts=True
    )
    lengths, ranks = (
        np.linalg.norm(errors, axis=1),
        np.ceil(level * (counts + 1) - 1e-9),
    )
    return {
        tuple(values[k].tolist()): np.sort(lengths[group.ravel() == k])[
            int(ranks[k]) - 1
        ]
        for k in np.flatnonzero((ranks <= counts) & (counts > 1))
    }


def _splines(n_knots: int, n_rows: int) -> Any:
    ranks = QuantileTransformer(n_quantiles=min(n_rows, 200), subsample=None)
    return make_pipeline(ranks, SplineTransformer(n_knots))


def _best_regressor(
    theta: Array, ratios: Array, level: float, folds: KFold, seed: int
) -> Any:
    """Return a constant, unless another has a clearly lower held-out pinball loss."""
    from sklearn.ensemble import HistGradientBoostingRegressor  # Slow to import.

    # The conformal level, at which a new row is covered with the stated chance.
    exact = min(level * (1 + 1 / len(theta)), 1)
    candidates = [
        DummyRegressor(strategy="quantile", quantile=exact),
        HistGradientBoostingRegressor(
            loss="quantile",
            quantile=level,
            max_iter=60,
            max_leaf_nodes=6,
            min_samples_leaf=round(10 / min(level, 1 - level)),
            early_stopping=False,
            random_state=seed,
        ),
    ]
    gaps = np.array(
        [ratios - cross_val_predict(c, theta, ratios, cv=folds) for c in candidates]
    )
    losses = gaps * (level - (gaps < 0))
    gains = losses[0] - losses
    return candidates[
        np.argmax(gains.mean(axis=1) - gains.std(axis=1) / len(theta) ** 0.5)
    ]
