"""Reduce whatever a regressor predicts to a centre and, if it has one, a spread."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from skcalib._core.blocks import row_blocks
from skcalib._core.notes import silenced
from skcalib._core.typing import Array
from skcalib._core.validation import check_finite
from skcalib.interop import Point, count_rows, joint_predictive, take_rows

KNOTS = np.linspace(-2, 2, 9)  # The normal scores at which quantiles are kept.
_N_DRAWS = 500


class Forecast(NamedTuple):
    """Predictions (n_rows, n_targets), and quantiles (n_rows, n_knots, n_targets).

    The quantiles of a point prediction all equal it.
    """

    centre: Array
    quantiles: Array

    def take(self, rows: Array) -> "Forecast":
        """Return some rows."""
        return Forecast(self.centre[rows], self.quantiles[rows])

    @property
    def spread(self) -> Array:
        """The sd of a normal with the same range of quantiles."""
        return (self.quantiles[:, -1] - self.quantiles[:, 0]) / np.ptp(KNOTS)


def join(parts: list[Forecast]) -> Forecast:
    """Put forecasts one after another."""
    return Forecast(*map(np.concatenate, zip(*parts, strict=True)))


def forecast(regressors: list[Any], X: Any) -> Forecast:
    """Return the forecast for each row; it does not depend on the other rows."""
    # This comes first, so that the regressor's own checks see X as it came.
    centres = [np.asarray(regressor.predict(X), float) for regressor in regressors]
    centre = np.hstack([values.reshape(len(values), -1) for values in centres])
    n_rows = count_rows(X)
    parts = [
        _quantiles(regressors, take_rows(X, np.arange(n_rows)[rows]), centre[rows])
        for rows in row_blocks(n_rows, _N_DRAWS * centre.shape[1])
    ]
    quantiles = np.concatenate(parts)
    if centre.shape[1] != quantiles.shape[2]:  # Its predict gives several quantiles.
        centre = quantiles[:, len(KNOTS) // 2]
    check_finite(centre, "The regressor's prediction", row="row")
    # Draws that a transformed target cannot undo leave the point prediction.
    is_known = np.isfinite(quantiles).all(axis=1, keepdims=True)
    return Forecast(centre, np.where(is_known, quantiles, centre[:, None]))


def _quantiles(regressors: list[Any], X: Any, centre: Array) -> Array:
    with silenced():  # Widths that are known to be wrong are about to be corrected.
        law = joint_predictive(regressors, X)
    if isinstance(law, Point):
        return law.draw(len(KNOTS), []).astype(float)
    # With the same noise in every row, its error is calibrated with the rest.
    draws = law.draw(_N_DRAWS, [np.random.default_rng(0) for _ in centre])
    return np.quantile(draws.astype(float), ndtr(KNOTS), axis=1).swapaxes(0, 1)
