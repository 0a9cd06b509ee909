"""Thin each fit by what its own draws need. Nothing here sees a truth."""

from math import ceil
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.draws.autocorrelation import integrated_time
from skcalib._core.draws.chains import (
    all_series,
    correlogram,
    dependent_alone,
    own_times,
    some_fits,
)
from skcalib._core.draws.order import is_ensemble, is_sorted, shares_trend
from skcalib._core.draws.repeats import first_copies, frozen_fits
from skcalib._core.settings import check_count, check_option
from skcalib._core.typing import Array

FEW_EFFECTIVE_DRAWS = 10
_FALSE_THINNING_RATE = 1e-4
# Dependence that survives thinning may move a pooled z-statistic by this much.
_TOLERATED_SHIFT = 0.2
# Fits share a step unless their times differ by more than noise makes them. A chain
# that happened to stay near its centre looks fast, and must not gain weight for it.
_TIME_RATIO = 2.5
_TOLERATED_INFLATION = 0.1
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Thinning(NamedTuple):
    """Each fit's ``step`` and longest autocorrelation ``time``, both (n_fits,).

    ``frozen`` flags fits that never move. ``is_ordered`` tells that the draws are
    independent but sorted or grouped, and ``is_ensemble`` that they are an ensemble's.
    ``n_copies`` is the mean number of other fits that have a fit's very draws.
    """

    step: Array
    time: Array
    frozen: Array
    is_ordered: bool = False
    is_ensemble: bool = False
    n_copies: float = 0

    @property
    def usual_step(self) -> int:
        return int(np.quantile(self.step, 0.5, method="lower"))

    def shares_draws(self, n_draws: int) -> bool:
        """Tell whether the noise that copies share inflates a statistic's variance."""
        return self.n_copies * self.usual_step / n_draws > _TOLERATED_INFLATION

    def kept(self, n_draws: int) -> Array:
        """Mark draws (n_fits, n_draws), with the last, the best converged, in each."""
        # Draws grouped by mode look like a slow chain, and their last is not typical.
        spread = (np.arange(len(self.step)) * _GOLDEN_RATIO % 1 * n_draws).astype(int)
        last = np.where((self.time > 1) & (self.step >= n_draws), spread, n_draws - 1)
        return np.arange(n_draws) % self.step[:, None] == (last % self.step)[:, None]


def check_thin(thin: Any) -> None:
    """Refuse a ``thin`` argument that is not "auto", a step or nothing."""
    if isinstance(thin, str):
        check_option(thin, "thin", ["auto"])
    elif thin is not None and thin is not False:
        check_count(thin, "thin")


def find_thinning(draws: Array, thin: Any, *, are_chains: bool = False) -> Thinning:
    """Resolve the ``thin`` argument for draws (n_fits, n_draws, n_params).

    ``are_chains`` tells that the parts of a fit are known to be chains of a sampler.
    """
    check_thin(thin)
    # Copies of a fit are no new evidence of a pattern in its draws.
    first, group, counts = np.unique(
        first_copies(draws), return_inverse=True, return_counts=True
    )
    if len(first) == len(draws):
        return _find(draws, thin, are_chains)
    step, time, frozen, is_ordered, is_joined, _ = _find(draws[first], thin, are_chains)
    n_copies = float(np.mean(counts[group] - 1))
    return Thinning(
        step[group], time[group], frozen[group], is_ordered, is_joined, n_copies
    )


def _find(draws: Array, thin: Any, are_chains: bool) -> Thinning:
    n_fits, n_draws, _ = draws.shape
    step, time = np.ones(n_fits, int), np.ones(n_fits)
    frozen = frozen_fits(draws)
    if thin is None or thin is False:
        return Thinning(step, time, frozen)
    if not isinstance(thin, str):
        return Thinning(step * int(thin), time, frozen)
    if n_draws < 4:
        return Thinning(step, time, frozen)

    step[frozen] = time[frozen] = n_draws
    slow = dependent_alone(draws, _FALSE_THINNING_RATE) & ~frozen
    if slow.mean() >= 0.5 or _dependence(draws, np.flatnonzero(~slow)):
        some = some_fits(draws, 2**19)
        series = all_series(some)
        found = correlogram(series).strongest(_FALSE_THINNING_RATE)
        if is_sorted(some) or (
            found and shares_trend(series, found, _FALSE_THINNING_RATE)
        ):
            return Thinning(step, time, frozen, is_ordered=True)
        if not are_chains and is_ensemble(series, _FALSE_THINNING_RATE):
            return Thinning(step, time, frozen, is_ordered=True, is_ensemble=True)
        slow = ~frozen
    for rows in _alike(draws, np.flatnonzero(slow)):
        if 2 * len(rows) > n_fits or _dependence(draws, rows, robust=False):
            step[rows], time[rows] = _step(some_fits(draws, 2**22, rows), n_fits)
    return Thinning(step, time, frozen)


def _dependence(draws: Array, rows: Array, *, robust: bool = True) -> float:
    series = all_series(some_fits(draws, 2**19, rows))
    return correlogram(series, robust=robust).strongest(_FALSE_THINNING_RATE)


def _alike(draws: Array, rows: Array) -> list[Array]:
    """Group some fits by their own autocorrelation times."""
    if not len(rows):
        return []
    logs = np.log(own_times(draws, rows))
    level = np.trunc((logs - np.median(logs)) / np.log(_TIME_RATIO))
    return [rows[level == value] for value in np.unique(level)]


def _step(draws: Array, n_fits: int) -> tuple[int, float]:
    """Return the step and the time of fits that mix alike, in a test of ``n_fits``."""
    _, n_draws, n_params = draws.shape
    correlation, stderr = correlogram(all_series(draws), robust=False)
    # Centring each chain on its own mean lowers every lag by about time / n_draws.
    floor = np.minimum(correlation[:, n_draws // 4 :].mean(axis=1, keepdims=True), 0)
    correlation = (correlation - floor) / (1 - floor)
    times = np.maximum(integrated_time(correlation), 1)
    # Interleaved walkers show at isolated lags, where Geyer's sum has long stopped.
    clear = np.abs(correlation) > 4.5 * stderr * np.sqrt(times[:, None])
    peaks = np.where(clear, np.abs(correlation), 0)
    time = max(times.max(), 2 * peaks.sum(axis=1).max() - 1)
    if 5 * time > n_draws:
        # So short a chain understates its own time. One draw needs no independence.
        return n_draws, time

    decay = np.minimum.accumulate(np.maximum(correlation, 0), axis=1)
    geometric = ((time - 1) / (time + 1)) ** np.arange(correlation.shape[1])
    worst = np.maximum(np.maximum(peaks, decay).max(axis=0), geometric)
    for step in range(ceil(1.1 * time), n_draws):
        excess_variance = 4 * worst[step::step].sum() * step / n_draws
        if excess_variance * np.sqrt(n_fits * n_params / 2) <= _TOLERATED_SHIFT:
            return step, time
    return n_draws, time


def thinning_note(thinning: Thinning, n_draws: int) -> str | None:
    """Say what thinning found and did, if anything, and whether fits share draws."""
    notes = [_what_was_done(thinning, n_draws)]
    if thinning.shares_draws(n_draws):
        notes.append(
            f"On average a fit has the same draws as {thinning.n_copies:.2g} others, "
            "so the simulations are dependent and an exact posterior is rejected too "
            "often. Draw afresh for each fit, or pass more draws."
        )
    return " ".join(filter(None, notes)) or None


def _what_was_done(thinning: Thinning, n_draws: int) -> str | None:
    steps, step = thinning.step, thinning.usual_step
    if steps.max() == 1:
        return None
    done = f"thinned by {step}, which leaves {ceil(n_draws / step)} of {n_draws}"
    if thinning.time.max() == 1:
        return f"The draws were {done}."
    others = steps[steps != step]
    span = " to ".join(map(str, np.unique(np.sort(others)[[0, -1][: len(others)]])))
    if step == 1:
        return (
            f"The draws of {len(others)} of {len(steps)} fits are autocorrelated and "
            f"were thinned by {span}. The other fits were not thinned."
        )
    time = float(np.median(thinning.time[steps == step]))
    found = f"The draws are autocorrelated (time {time:.3g}) and were {done}."
    if len(others):
        found += f" {len(others)} fits that mix differently were thinned by {span}."
    if n_draws / time >= FEW_EFFECTIVE_DRAWS:
        return found
    return (
        f"{found} There are too few effective draws (about "
        f"{n_draws / time:.0f}) to judge the posterior well: a pass says "
        "little, and a rejection may only mean that the chains have not converged. "
        "Run them for longer. If the draws are independent but ordered, pass thin=1."
    )
