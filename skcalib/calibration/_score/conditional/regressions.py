"""Suggest, and test out of fold, how each row's shift and scale should vary."""

from typing import NamedTuple

import numpy as np
from sklearn.linear_model import RidgeCV

from skcalib._core.parallel import Parallel, delayed, in_turn
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration._acceptance import N_FOLDS
from skcalib.calibration._score.conditional.network import Network, add_networks
from skcalib.calibration._score.conditional.projection_pursuit import (
    Response,
    grow_network,
)
from skcalib.calibration._score.sample import Sample, spread
from skcalib.calibration._score.shrinkage import critical_t2, squared_t

_LEVEL = 0.04  # Two-sided, over all parameters; only agreement counts.


class Suggestion(NamedTuple):
    """A function of a row: its first output, plus its second times the row's sd."""

    values: Array  # (n_sims,), each from a fit that did not see its row.
    network: Network  # The mean of the folds' fits.


class Suggester:
    """Cross-fits regressions on the features ``x`` of a sample's rows."""

    def __init__(
        self,
        x: Array,
        indirect: Array,
        weight: Array,
        fold: Array,
        n_jobs: int | None,
    ) -> None:
        self.x, self.indirect, self.weight, self.n_jobs = x, indirect, weight, n_jobs
        self.fold = fold
        self.training = [np.flatnonzero(self.fold != k) for k in range(N_FOLDS)]

    def shifts(
        self, sample: Sample, *, narrow: bool
    ) -> tuple[dict[int, Suggestion], Array]:
        """Return functions that predict errors, for the parameters that have one.

        They are meant for draws narrowed by the factors that are returned with them.
        """
        errors = sample.theta - sample.mean
        # The noise of a row's mean cancels in draws that keep their width, but stays
        # in those that shrink towards it. A first fit tells how far they will.
        left = errors - np.column_stack([p.values for p in self._dense(errors)])
        width = self.weight @ sample.sd
        kept = spread(left, self.weight) / np.where(width > 0, width, np.inf)
        kept = np.where(narrow & (kept < 0.7), np.maximum(kept, 1e-3), 1)
        errors -= kept * (sample.draws.mean(axis=1) - sample.mean)
        contests = []
        for j, dense in enumerate(self._dense(errors)):
            sd = sample.sd[:, j]
            noise = _noise(errors[:, j] - dense.values, sd, self.weight)
            raw = Response(errors[:, j] / noise, 1 / noise, self.weight, False)
            mean = np.average(errors[:, j], weights=self.weight / noise**2)
            response = raw._replace(target=(errors[:, j] - mean) / noise)
            rivals = [dense, self._sparse(response)]
            if np.log(noise).std() > 0.2:  # A bias may well go with the width.
                rivals.append(self._sparse(raw, sd))
            contests.append((rivals, response))
        winners = _winners(contests)
        return winners, np.where(np.isin(range(len(kept)), list(winners)), kept, 1)

    def log_scales(self, draws: Array, theta: Array) -> dict[int, Suggestion]:
        """Do likewise for the log scales, given draws and truths less their centres."""
        widths = np.abs(draws).mean(axis=1)
        widths += 1e-3 * (self.weight @ widths) + 1e-12
        logs = np.log(np.clip(np.abs(theta) / widths, 1e-3, 1e3))
        logs -= np.log(self.weight @ np.minimum(np.exp(logs), 10))
        ones = np.ones(len(logs))
        responses = [Response(column, ones, self.weight, True) for column in logs.T]
        pulls = np.column_stack([r.losses(0.0, np.inf)[1] for r in responses])
        pairs = zip(self._dense(pulls), responses, strict=True)
        return _winners([([dense, self._sparse(r)], r) for dense, r in pairs])

    @in_turn()
    def _dense(self, targets: Array) -> list[Suggestion]:
        """Fit ridge regressions, which suit many features of a small effect each."""
        limit = 5 * spread(targets, self.weight)
        targets, slopes = np.clip(targets - self.weight @ targets, -limit, limit), []
        for rows in self.training:
            weight = self.weight[rows] / self.weight[rows].mean()
            ridge = RidgeCV(len(rows) * np.logspace(-5, 2, 15), alpha_per_target=True)
            ridge.fit(self.x[rows], targets[rows], sample_weight=weight)
            slopes.append(ridge.coef_.reshape(targets.shape[1], -1, 1))
        return [
            self._combine([Network.without_units(fit) for fit in fits], None)
            for fits in np.swapaxes(slopes, 0, 1)
        ]

    def _sparse(self, response: Response, sd: Array | None = None) -> Suggestion:
        """Grow networks, for the target itself or in units of each row's ``sd``."""
        if sd is not None:
            response = response._replace(gain=response.gain * sd)
        networks = Parallel(n_jobs=self.n_jobs)(
            delayed(grow_network)(self.x[rows], response.take(rows), self.indirect)
            for rows in self.training
        )
        return self._combine(networks, sd)

    def _combine(self, networks: list[Network], sd: Array | None) -> Suggestion:
        """Gather the folds' fits, each less its mean, which the global map supplies."""
        outputs = np.array([[sd is None, sd is not None]]) / N_FOLDS
        values, constant = np.empty(len(self.x)), np.zeros((self.x.shape[1], 2))
        for k, network in enumerate(networks):
            fitted = network.predict(self.x)[:, 0] * (1 if sd is None else sd)
            mean = self.weight @ fitted
            values[self.fold == k] = fitted[self.fold == k] - mean
            constant[0, 0] -= mean / N_FOLDS
        parts = [network.times(outputs) for network in networks]
        parts.append(Network.without_units(constant))
        return Suggestion(values, add_networks(parts))


def _noise(residuals: Array, sd: Array, weight: Array) -> Array:
    """Return the size of each row's residual, up to a factor, as a power of its sd."""
    if not np.ptp(sd) or not residuals.any():
        return np.ones(len(sd))
    logs = np.log(np.maximum(sd, np.quantile(sd[sd > 0], 0.02)))
    logs -= weight @ logs
    sizes = np.abs(residuals - np.median(residuals))
    sizes = np.log(sizes + 1e-3 * np.mean(np.abs(residuals)))
    power = (weight * logs) @ sizes / (weight @ logs**2 + 1e-4)
    return np.exp(np.clip(power, 0, 1) * logs)


def _winners(
    contests: list[tuple[list[Suggestion], Response]],
) -> dict[int, Suggestion]:
    winners = (_winner(*contest, len(contests)) for contest in contests)
    return {j: winner for j, winner in enumerate(winners) if winner is not None}


def _winner(
    rivals: list[Suggestion], response: Response, n_tests: int
) -> Suggestion | None:
    """Return the best out of fold, if it beats a constant beyond doubt."""
    weight, gain = response.weight, response.gain
    even = weight * gain**2 / (weight @ gain**2)

    def centred(values: Array) -> tuple[Array, Array]:
        """Return the losses and pulls of ``values`` plus the best constant."""
        for _ in range(5):
            pull = response.losses(values, limit)[1]
            values = values + even @ (pull / gain)
        return response.losses(values, limit)

    limit = response.limit(0.0)
    best = min(rivals, key=lambda rival: weight @ centred(rival.values)[0])
    varying = best.values - even @ best.values
    if np.abs(varying).max() < 1e-9:
        return None
    agreement = (centred(np.zeros(len(weight)))[1] * gain * varying)[:, None]
    # Rows predict each other, so each product of two errors is in the sum twice.
    t2 = squared_t(agreement, weight)[0] / 2
    sure = t2 > critical_t2(_LEVEL / n_tests, effective_size(weight))
    return best if sure and weight @ agreement > 0 else None
