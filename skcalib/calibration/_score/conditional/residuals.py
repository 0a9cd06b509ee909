"""The conditional family's shift and scale for residuals, on folds that are given."""

from typing import NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib.calibration._score.conditional.features import Features, learn_features
from skcalib.calibration._score.conditional.projection_pursuit import Response
from skcalib.calibration._score.conditional.regressions import (
    Suggester,
    Suggestion,
    _winners,
)

# A held-out prediction lacks just its own fold's targets, so its gap from the other
# folds' predictions gives those away. Only a shift that more than cancels the
# prediction, with a slope below -1, can use that. The margin allows for noise.
_LEAST_SLOPE = -1.25


class Curve(NamedTuple):
    """A function of a row, which never goes past the values seen in its fit."""

    suggestion: Suggestion

    def evaluate(self, x: Array) -> Array:
        """Return its values at standardised features."""
        seen, network = self.suggestion
        return np.clip(network.predict(x)[:, 0], seen.min(), seen.max())


class LocationScale(NamedTuple):
    """How the centre and the size of residuals vary; None where they do not."""

    features: Features | None = None
    shift: Curve | None = None
    log_scale: Curve | None = None

    def evaluate(self, table: Array) -> tuple[Array, Array]:
        """Return the shifts and the scales (n_rows,) of new rows."""
        zeros = np.zeros(len(table))
        x = self.features.evaluate(table) if self.features else table
        shift, logs = (c.evaluate(x) if c else zeros for c in self[1:])
        return shift, np.exp(logs)

    def out_of_fold(self, n_rows: int) -> tuple[Array, Array]:
        """Return those of the fitted rows, each from fits that did not see it."""
        zeros = np.zeros(n_rows)
        shift, logs = (c.suggestion.values if c else zeros for c in self[1:])
        return shift, np.exp(logs)


def fit_location_scale(
    table: Array, residuals: Array, width: Array, weight: Array, fold: Array
) -> list[LocationScale]:
    """Regress residuals (n_rows,), and their size over ``width``, on a table.

    Returns the fits from the simplest on: constants, a scale, and a shift with its own
    scale. Each function must beat a constant on the rows that it did not see.
    The first column of the table is the prediction, or a constant. ``fold`` numbers
    five folds from 0, and ``weight`` sums to 1.
    """
    features = learn_features(table)
    residuals = residuals - np.median(residuals)
    if not len(features.column) or not residuals.any():
        return [LocationScale()]
    x = features.evaluate(table)
    suggester = Suggester(x, np.zeros(x.shape[1], bool), weight, fold, None)

    def find_scale(errors: Array) -> Curve | None:
        found = suggester.log_scales(width[:, None, None], errors[:, None])
        return Curve(found[0]) if found else None

    log_scale = find_scale(residuals)
    fits = [LocationScale()] + [LocationScale(features, None, log_scale)] * bool(
        log_scale
    )
    # Noisy rows say less about the shift.
    noise = width * (np.exp(log_scale.suggestion.values) if log_scale else 1)
    unit = np.exp(weight @ np.log(noise))
    errors, gain = residuals / unit, unit / noise
    errors -= np.average(errors, weights=weight * gain**2)
    response = Response(errors * gain, gain, weight, False)
    rivals = [*suggester._dense(errors[:, None]), suggester._sparse(response)]
    step = np.eye(table.shape[1])[0] * 1e-3 * table[:, 0].std()
    above, below = (features.evaluate(table + sign * step) for sign in (1, -1))
    rivals = [
        rival
        for rival in rivals
        if unit
        * weight
        @ (rival.network.predict(above) - rival.network.predict(below))[:, 0]
        >= 2 * step[0] * _LEAST_SLOPE
    ]
    if not (found := rivals and _winners([(rivals, response)])):
        return fits
    values, network = found[0]
    shift = Suggestion(values * unit, network.times(unit * np.eye(2)))
    left = residuals - shift.values
    return [
        *fits,
        LocationScale(features, Curve(shift), find_scale(left - np.median(left))),
    ]
