"""Robust regression by a sparse network that grows a unit at a time.

This is projection pursuit (Friedman and Stuetzle, 1981) with a price on every weight,
near the 2 log(n_features) of Foster and George (1994). A fault is often a faint, simple
function of a few features, which a network of fixed size would bury in noise.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration._score.conditional.network import Network, activate

_MAX_FEATURES, _MAX_UNITS = 24, 8
# In units of deviance, as is the price of a feature.
_UNIT_PRICE, _OFFSET_PRICE, _INDIRECT_PRICE = 4.0, 4.0, 4.0


class Response(NamedTuple):
    """Rows for which ``target`` is to be ``gain`` times a function, plus even noise."""

    target: Array
    gain: Array
    weight: Array
    logarithmic: bool  # The target is log(ratio), and the mean ratio is wanted.

    def take(self, rows: Array) -> "Response":
        """Return some rows, with weights that sum to 1."""
        weight = self.weight[rows] / self.weight[rows].sum()
        return Response(self.target[rows], self.gain[rows], weight, self.logarithmic)

    def losses(self, fitted: Array | float, limit: float) -> tuple[Array, Array]:
        """Return each row's loss and its pull on the fit, which outliers cannot sway.

        These are Huber's, or the gamma deviance; both have a curvature near 1.
        """
        residual = self.target - self.gain * fitted
        if self.logarithmic:
            capped = np.minimum(residual, 1.5)
            pull = np.expm1(capped)
            return pull - capped + pull * (residual - capped), pull
        pull = np.clip(residual, -limit, limit)
        return pull * (residual - pull / 2), pull

    def limit(self, fitted: Array | float) -> float:
        """Return the size of residual past which a row counts as an outlier."""
        return 3 * float(self.weight @ np.abs(self.target - self.gain * fitted))


class _Model(NamedTuple):
    weights: Array  # (1 + n_units, n_features): the linear part, then each unit's.
    amplitude: Array
    bump: Array

    @property
    def coef(self) -> Array:
        return np.r_[self.weights.ravel(), self.amplitude]

    def with_coef(self, coef: Array) -> "_Model":
        weights, amplitude = np.split(coef, [self.weights.size])
        return _Model(weights.reshape(self.weights.shape), amplitude, self.bump)

    def predict(self, x: Array) -> Array:
        units = activate(x @ self.weights[1:].T, self.bump)[0]
        return x @ self.weights[0] + units @ self.amplitude

    def jacobian(self, x: Array, free: Array) -> Array:
        """Return the slopes in the coefficients ``free``, which hold all amplitudes."""
        units, slopes = activate(x @ self.weights[1:].T, self.bump)
        slopes = np.column_stack([np.ones(len(x)), slopes * self.amplitude])
        part, feature = np.divmod(free[free < self.weights.size], x.shape[1])
        return np.hstack([slopes[:, part] * x[:, feature], units])


class _Step:
    """One step of the search, with the noise level of the model that it starts from."""

    def __init__(
        self, x: Array, response: Response, indirect: Array, model: _Model
    ) -> None:
        self.x, self.response, self.indirect = x, response, indirect
        fitted = model.predict(x)
        self.limit = response.limit(fitted)
        self.pull = response.losses(fitted, self.limit)[1]
        weight, gain = response.weight, response.gain
        self.size = np.sqrt((weight @ response.target**2) / (weight @ gain**2)) + 1e-12
        noise = max(weight @ self.pull**2, 1e-8 * self.size**2 * (weight @ gain**2))
        self.weight = weight * effective_size(weight) / noise
        self.price = 2 * np.log(x.shape[1]) + 3

    def terms(self, model: _Model) -> tuple[Array, Array]:
        """Return each coefficient's prior precision, and its price if it is used."""
        precision = np.full(model.weights.shape, 0.1)
        precision[0] = 0.01 / self.size**2
        price = np.zeros_like(precision) + self.price + _INDIRECT_PRICE * self.indirect
        price[:, 0] = _OFFSET_PRICE
        each = np.ones(len(model.bump))
        return (
            np.r_[precision.ravel(), each * 0.1 / self.size**2],
            np.r_[price.ravel(), each * _UNIT_PRICE],
        )

    def cost(self, model: _Model) -> tuple[float, Array]:
        """Return the deviance plus the prior and the prices, and the rows' pulls."""
        loss, pull = self.response.losses(model.predict(self.x), self.limit)
        (precision, price), coef = self.terms(model), model.coef
        return 2 * self.weight @ loss + precision @ coef**2 + price @ (coef != 0), pull

    def quadratic(self, model: _Model, free: Array, pull: Array) -> tuple[Array, Array]:
        """Return half the cost's Gauss-Newton curvature, and minus half its slope."""
        root = np.sqrt(self.weight)
        jacobian = model.jacobian(self.x, free) * (root * self.response.gain)[:, None]
        precision = self.terms(model)[0][free]
        descent = (root * pull) @ jacobian - precision * model.coef[free]
        return jacobian.T @ jacobian + np.diag(precision), descent

    def refine(self, model: _Model, free: Array) -> _Model:
        """Fit the coefficients ``free`` by the Levenberg-Marquardt method."""
        (cost, pull), damping = self.cost(model), 1e-4
        for _ in range(15):
            curvature, descent = self.quadratic(model, free, pull)
            for _ in range(6):
                coef = model.coef
                damped = curvature + damping * np.diag(np.diag(curvature))
                coef[free] += np.linalg.solve(damped, descent)
                new_cost, new_pull = self.cost(model.with_coef(coef))
                if new_cost < cost:
                    break
                damping *= 10
            gain = cost - new_cost
            if gain > 0:
                model, cost, pull = model.with_coef(coef), new_cost, new_pull
                damping = max(damping / 10, 1e-8)
            if gain < 0.2:
                break
        return model

    def select(self, model: _Model, banned: Array | None = None) -> _Model:
        """Choose afresh which weights are worth their price, and fit them."""
        coef, everything = model.coef, np.arange(len(model.coef))
        curvature, descent = self.quadratic(model, everything, self.cost(model)[1])
        # A unit's steepness is vague even when its direction is sure, so its largest
        # weight is held while the others are judged.
        starts = np.arange(1, len(model.weights)) * self.x.shape[1]
        held = starts + 1 + np.abs(model.weights[1:, 1:]).argmax(axis=1)
        curvature[held, held] *= 1e4
        price = self.terms(model)[1]
        if banned is not None:
            price[np.flatnonzero(banned)] = np.inf
        price[held] = price[model.weights.size :] = -1
        coef = best_subset(curvature, curvature @ coef + descent, price)
        return self.refine(model.with_coef(coef), _used(model.with_coef(coef)))

    def single_index(self, allowed: Array) -> _Model:
        """Fit one step, and no linear part, along the slope in the allowed features.

        Growing from a sparse linear fit can miss it, if that fit chose stand-ins for
        the features that matter.
        """
        linear = self.refine(_zero(len(allowed)), np.flatnonzero(allowed)).weights[0]
        size = (self.x @ linear).std() + 1e-12
        weights = np.vstack([np.zeros(len(allowed)), linear / size])
        model = _Model(weights, np.array([1.5 * size]), np.array([False]))
        model = self.refine(model, np.union1d(0, _used(model)))
        banned = np.array([np.arange(len(allowed)) > 0, ~allowed])
        return self.select(self.select(model, banned), banned)

    def add_unit(self, model: _Model) -> _Model | None:
        """Return the model with the most promising new unit, if any has promise."""
        x, gain = self.x, self.response.gain
        pulls = self.weight * gain * self.pull
        # Where the pull slopes, and where it bends most (Li, 1992).
        bends = np.linalg.eigh(x.T @ (x * pulls[:, None]))[1][:, [0, -1]]
        directions = np.column_stack(
            [np.eye(x.shape[1])[:, 1:], model.weights.T, pulls @ x, bends]
        )
        directions[0] = 0
        widths = (x @ directions).std(axis=0)
        directions = 1.5 * directions[:, widths > 1e-9] / widths[widths > 1e-9]
        offsets = np.repeat([0.0, -1.5, 1.5], directions.shape[1])
        directions = np.tile(directions, 3)
        directions[0] = offsets
        steps = np.tanh(x @ directions)
        root = np.sqrt(self.weight)
        units = np.hstack([steps, 1 - steps**2]) * (root * gain)[:, None]
        used = np.union1d(0, _used(model))
        basis = np.linalg.qr(model.jacobian(x, used) * (root * gain)[:, None])[0]
        residual = root * self.pull - basis @ (root * self.pull @ basis)
        squares = np.sum(units**2, axis=0)
        novelty = squares * (1 + 1e-6) - np.sum((basis.T @ units) ** 2, axis=0)
        promise = (residual @ units) ** 2 / (novelty + 1e-300)
        best = np.argmax(promise)
        if promise[best] < _UNIT_PRICE + (0 if len(used) > 1 else self.price / 2):
            return None
        is_bump, direction = divmod(best, directions.shape[1])
        grown = _Model(
            np.vstack([model.weights, directions[:, direction]]),
            np.r_[model.amplitude, 1e-3 * self.size],
            np.r_[model.bump, bool(is_bump)],
        )
        return self.refine(grown, np.union1d(0, _used(grown)))


def _zero(n_features: int) -> _Model:
    return _Model(np.zeros((1, n_features)), np.empty(0), np.empty(0, dtype=bool))


def _used(model: _Model) -> Array:
    amplitudes = np.arange(model.weights.size, len(model.coef))
    return np.r_[np.flatnonzero(model.weights), amplitudes]


def best_subset(curvature: Array, moment: Array, price: Array) -> Array:
    """Minimise c @ curvature @ c - 2 c @ moment plus the prices of the non-zero c.

    Stepwise from the full model, by the sweep operator: starting from none would miss
    features that only matter together. A negative price keeps a coefficient in.
    """
    unit = np.sqrt(np.diag(curvature))
    table = -np.linalg.inv(curvature / np.outer(unit, unit) + 1e-9 * np.eye(len(unit)))
    coef, inside = -table @ (moment / unit), np.ones(len(unit), dtype=bool)
    for _ in range(3 * len(unit)):
        worth = coef**2 / np.abs(np.diag(table))
        saving = np.where(inside, price - worth, worth - price)
        j = np.argmax(saving)
        if saving[j] <= 1e-6:
            break
        pivot, column, entry = table[j, j], table[j].copy(), coef[j]
        table -= np.outer(column, column / pivot)
        coef -= column * (entry / pivot)
        table[j] = table[:, j] = column / abs(pivot)
        table[j, j], coef[j] = -1 / pivot, entry / abs(pivot)
        inside[j] = not inside[j]
    return np.where(inside, coef / unit, 0)


def grow_network(x: Array, response: Response, indirect: Array) -> Network:
    """Fit one output to standardised features ``x``, whose first column is 1.

    Features that are ``indirect`` are functions of the others, and cost more.
    """
    n_features = x.shape[1]
    columns = _screen(x, response)
    indirect = indirect[columns]
    step_from = partial(_Step, x[:, columns], response, indirect)
    model = _zero(len(columns))
    for _ in range(2):  # The first fit reveals the level of the noise.
        model = step_from(model).select(model)
    max_units = min(_MAX_UNITS, int(effective_size(response.weight) / 40))
    if max_units and model.weights[0, 1:].any():
        step = step_from(model)
        pools = [np.ones(len(columns), dtype=bool)]
        pools += [~indirect] if 1 < np.sum(~indirect) < len(columns) else []
        bent = min(map(step.single_index, pools), key=lambda m: step.cost(m)[0])
        # A shallow step is a line, so there is little to lose by it.
        if step.cost(bent)[0] - _UNIT_PRICE < step.cost(model)[0]:
            model = bent
    while len(model.bump) < max_units:
        step = step_from(model)
        grown = step.add_unit(model)
        if grown is None:
            break
        grown = step.select(step.select(grown))
        if step.cost(grown)[0] >= step.cost(model)[0]:
            break
        model = grown
    weights = np.zeros((n_features, len(model.weights)))
    weights[columns] = model.weights.T
    return Network(weights[:, :1], weights[:, 1:], model.bump, model.amplitude[:, None])


def _screen(x: Array, response: Response) -> Array:
    """Return the constant, and the features along which the target changes most."""
    n_kept = int(np.clip(effective_size(response.weight) / 4, 2, _MAX_FEATURES))
    if x.shape[1] <= 1 + n_kept:
        return np.arange(x.shape[1])
    pulls = response.gain * response.losses(0.0, response.limit(0.0))[1]
    pulls = response.weight * (pulls - response.weight @ pulls)
    sizes = np.abs(x[:, 1:])
    bends = pulls @ sizes / (sizes.std(axis=0) + 0.1)
    relevance = np.maximum(np.abs(pulls @ x[:, 1:]), np.abs(bends))
    return np.r_[0, 1 + np.sort(np.argsort(-relevance)[:n_kept])]
