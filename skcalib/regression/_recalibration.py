"""Learn from held-out forecasts where the targets fall, and apply it to new ones.

Each target gets a quantile function for each row: the regressor's own, or a normal one
about its prediction, moved and stretched by functions of the features. The place of a
held-out target in it, as a normal score, is its conformity score (Chernozhukov,
Wüthrich and Zhu, 2021). A new row's quantiles are its function at those of the scores.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from skcalib._core.limits import progress_bar
from skcalib._core.quantiles import QuantileFunctions
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration import LocationScale, conformal_positions, fit_location_scale
from skcalib.regression._forecasts import KNOTS, Forecast
from skcalib.regression._roles import Roles

_N_JUDGED_LEVELS = 31
# Added to every stretch, in units of their mean. Where some rows are nearly free of
# noise, their scores are huge, and would give all other rows absurd tails.
_PADDINGS = (0.0, 0.01, 0.03, 0.1, 0.3)


class TargetMap(NamedTuple):
    """From one target's forecast to its quantile function."""

    unit: float  # The typical size of a residual.
    floor: float | None  # None ignores the regressor's spread; else the least width.
    varying: LocationScale = LocationScale()
    padding: float = 0.0
    bias: float | None = None  # None leaves the regressor's point prediction alone.

    def shape(self, forecast: Forecast) -> tuple[Array, Array]:
        """Return the centres (n_rows, 1), and offsets (n_rows, n_knots) from them."""
        if self.floor is None:
            return forecast.centre, np.tile(
                self.unit * KNOTS, (len(forecast.centre), 1)
            )
        quantiles = forecast.quantiles[..., 0] + self.floor * KNOTS
        centre = np.average(quantiles, 1, np.exp(-(KNOTS**2) / 2), keepdims=True)
        return centre, quantiles - centre

    def functions(
        self, forecast: Forecast, shift: Array, scale: Array
    ) -> QuantileFunctions:
        """Return the functions of a single target."""
        centre, offsets = self.shape(forecast)
        values = centre + shift[:, None] + (scale[:, None] + self.padding) * offsets
        return QuantileFunctions(KNOTS, values[..., None])

    def point(self, forecast: Forecast, shift: Array) -> Array:
        """Return the point predictions (n_rows,)."""
        if self.bias is None:
            return forecast.centre[:, 0]
        return self.shape(forecast)[0][:, 0] + shift + self.bias

    def describe(self) -> str:
        """Say what the distribution depends on."""
        shape = (
            "held-out errors" if self.floor is None else "the regressor's own spread"
        )
        centre = "follows the features" if self.varying.shift else "is constant"
        width = "follows the features" if self.varying.log_scale else "is constant"
        point = "the regressor's own" if self.bias is None else "corrected"
        return (
            f"Based on {shape}. The shift {centre}, and the stretch {width}. Point "
            f"predictions are {point}."
        )


class Recalibration(NamedTuple):
    """Each target's map, and the scores (n_rows, n_targets) of held-out rows."""

    maps: list[TargetMap]
    scores: Array
    weight: Array

    def functions(self, forecast: Forecast, features: Array) -> QuantileFunctions:
        """Return the functions of new rows."""
        return _functions(self.maps, forecast, features)

    def scores_at(self, levels: Array) -> Array:
        """Return the scores' quantiles at levels (..., n_targets) of each target."""
        pairs = zip(self.scores.T, np.moveaxis(levels, -1, 0), strict=True)
        return np.stack([_quantiles(s, self.weight, at) for s, at in pairs], axis=-1)

    def points(self, forecast: Forecast, features: Array) -> Array:
        """Return the point predictions (n_rows, n_targets)."""
        columns = []
        for j, found in enumerate(self.maps):
            own = _of_target(forecast, j)
            shift = found.varying.evaluate(_table(own, features))[0]
            columns.append(found.point(own, shift))
        return np.column_stack(columns)

    def interval(self, functions: QuantileFunctions, level: float) -> Array:
        """Return conformal ends (n_rows, 2, n_targets)."""
        scores = conformal_positions(*self._ordered(), level)
        # A target that ties with a held-out one must not fall out by rounding.
        ends = functions.evaluate(scores[None] + [[-1e-9], [1e-9]])
        return ends + np.abs(ends) * [[-4e-16], [4e-16]]

    def draw(
        self,
        functions: QuantileFunctions,
        n_draws: int,
        rngs: Sequence[np.random.Generator],
    ) -> Array:
        """Return draws (n_rows, n_draws, n_targets), each row by its own generator.

        A draw takes the ranks of one held-out row, so targets keep their dependence.
        """
        shape = n_draws, 1 + self.scores.shape[1]
        uniform = np.array([rng.random(shape) for rng in rngs])
        rows = np.searchsorted(self.weight.cumsum()[:-1], uniform[..., 0], side="right")
        order = np.argsort(self.scores, axis=0, kind="stable")
        above = np.empty(order.shape)
        np.put_along_axis(above, order, self.weight[order].cumsum(axis=0), axis=0)
        levels = above[rows] - uniform[..., 1:] * self.weight[rows, None]
        return functions.evaluate(self.scores_at(np.clip(levels, 1e-12, 1 - 1e-12)))

    def _ordered(self) -> tuple[Array, Array]:
        order = np.argsort(self.scores, axis=0)
        return np.take_along_axis(self.scores, order, axis=0), self.weight[order]


def recalibrate(
    forecast: Forecast, features: Array, targets: Array, weight: Array, roles: Roles
) -> Recalibration:
    """Fit to held-out forecasts of targets (n_rows, n_targets)."""
    maps, scores, rows = [], [], roles.calibrators
    with progress_bar("Calibrating", targets.shape[1], unit="target") as bar:
        for j, y in bar.over(enumerate(targets.T)):
            own = _of_target(forecast, j)
            found, crossed = _choose(own, features, y, roles)
            if crossed is None or not roles.is_crossed:
                functions = _functions([found], own.take(rows), features[rows])
                crossed = functions.locate(y[rows, None])[:, 0]
            maps.append(found)
            scores.append(crossed)
    return Recalibration(maps, np.array(scores).T, weight[rows] / weight[rows].sum())


def _choose(
    forecast: Forecast, features: Array, y: Array, roles: Roles
) -> tuple[TargetMap, Array | None]:
    """Return the map with the least pinball loss, and the learners' scores in it."""
    rows, weight = roles.learners, roles.weight
    # With nothing else to learn, any rows may give the unit, since it cancels.
    forecast, y = (forecast.take(rows), y[rows]) if len(rows) else (forecast, y)
    residuals, typical = y - forecast.centre[:, 0], float(forecast.spread.mean())
    size = float(np.abs(forecast.centre).max())
    unit = max(float(np.abs(residuals).mean()), 1e-9 * size) or 1.0
    if not len(rows):
        return TargetMap(unit, None), None
    table = _table(forecast, features[rows])
    if not roles.trusts_forecast:
        table[:, :2] = 0
    rivals = []
    for floor in [None, 0.05 * typical] if typical > 1e-9 * size else [None]:
        centre, offsets = TargetMap(unit, floor).shape(forecast)
        width = np.ptp(offsets, axis=1) / np.ptp(KNOTS)
        for fit in fit_location_scale(
            table, y - centre[:, 0], width, weight, roles.fold
        ):
            mean = float(weight @ fit.out_of_fold(len(y))[1])
            paddings = _PADDINGS if fit.log_scale else [0.0]
            rivals += [TargetMap(unit, floor, fit, share * mean) for share in paddings]
    best = min(rivals, key=lambda rival: _judge(rival, forecast, y, weight)[0])
    best = _with_point(best, forecast, y, weight)
    return best, _judge(best, forecast, y, weight)[1]


def _judge(
    rival: TargetMap, forecast: Forecast, y: Array, weight: Array
) -> tuple[float, Array]:
    """Return the pinball loss out of fold, far into the tails, and the scores."""
    functions = rival.functions(forecast, *rival.varying.out_of_fold(len(y)))
    scores = functions.locate(y[:, None])[:, 0]
    reach = ndtri(1 / (len(y) + 1))
    levels = ndtr(np.linspace(reach, -reach, _N_JUDGED_LEVELS))
    at = _quantiles(scores, weight, levels)[None, :, None]
    errors = y[:, None] - functions.evaluate(at)[..., 0]
    return float(weight @ (errors * (levels - (errors < 0))).mean(axis=1)), scores


def _with_point(
    found: TargetMap, forecast: Forecast, y: Array, weight: Array
) -> TargetMap:
    """Move the point predictions too, if that clearly lowers their errors.

    The user may be after a mean or a median, so squared and absolute errors must agree.
    """
    shift = found.varying.out_of_fold(len(y))[0]
    errors = y - found._replace(bias=0.0).point(forecast, shift)
    bias, before = float(weight @ errors), np.abs(y - forecast.centre[:, 0])
    gains = np.array([before**k - np.abs(errors - bias) ** k for k in (1, 2)])
    mean = gains @ weight
    stderr = np.sqrt((gains - mean[:, None]) ** 2 @ weight**2)
    return found._replace(bias=bias) if np.all(mean > 2 * stderr) else found


def _functions(
    maps: list[TargetMap], forecast: Forecast, features: Array
) -> QuantileFunctions:
    values = []
    for j, found in enumerate(maps):
        own = _of_target(forecast, j)
        shift, scale = found.varying.evaluate(_table(own, features))
        values.append(found.functions(own, shift, scale).values)
    return QuantileFunctions(KNOTS, np.dstack(values))


def _of_target(forecast: Forecast, j: int) -> Forecast:
    return Forecast(forecast.centre[:, [j]], forecast.quantiles[..., [j]])


def _table(forecast: Forecast, features: Array) -> Array:
    """Return all that a shift or a scale may depend on."""
    return np.hstack([forecast.centre, forecast.spread, features])


def _quantiles(scores: Array, weight: Array, levels: Array) -> Array:
    """Interpolate scores, the k-th of n at level k / (n + 1), with normal tails."""
    order, n_rows = np.argsort(scores), effective_size(weight)
    shares = np.cumsum(weight[order]) - weight[order] / 2
    knots = ndtri((shares * n_rows + 0.5) / (n_rows + 1))
    wanted = ndtri(levels)
    excess = wanted - np.clip(wanted, knots[0], knots[-1])
    slope = np.ptp(scores) / (np.ptp(knots) or 1)
    return np.interp(wanted, knots, scores[order]) + slope * excess
