"""Find dependence among each simulation's draws, and the thinning that removes it."""

from math import ceil
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from skcalib._core.blocks import row_blocks
from skcalib._core.draws.autocorrelation import autocovariance, integrated_time
from skcalib._core.settings import check_count, check_option
from skcalib._core.typing import Array

FEW_EFFECTIVE_DRAWS = 10
_STUCK_SIZE = 4
_FALSE_THINNING_RATE = 1e-4
# Dependence that survives thinning may move a pooled z-statistic by this much.
_TOLERATED_SHIFT = 0.2
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Thinning(NamedTuple):
    """Keep every ``step``-th draw; ``time`` is the longest autocorrelation time."""

    step: int
    time: float

    def kept(self, n_draws: int) -> slice:
        """Select draws so that the last, the best converged, is among them."""
        return slice((n_draws - 1) % self.step, None, self.step)

    def select(self, values: Array, index: Array) -> Array:
        """Thin values (n_sims, n_draws, ...) of the simulations numbered ``index``."""
        n_draws = values.shape[1]
        if self.time == 1 or self.step < n_draws:
            return values[:, self.kept(n_draws)]
        # Draws grouped by mode look like a slow chain, and their last is not typical.
        position = (index * _GOLDEN_RATIO % 1 * n_draws).astype(np.intp)
        return values[np.arange(len(values)), position][:, None]


def find_thinning(draws: Array, thin: Any) -> Thinning:
    """Resolve the ``thin`` argument for draws (n_sims, n_draws, n_params)."""
    n_sims, n_draws, n_params = draws.shape
    if thin is None or thin is False:
        return Thinning(1, 1.0)
    if not isinstance(thin, str):
        return Thinning(check_count(thin, "thin"), 1.0)
    check_option(thin, "thin", ["auto"])
    if n_draws < 4 or not _is_dependent(_some_rows(draws, 2**19)):
        return Thinning(1, 1.0)

    correlation, stderr = _pooled_correlation(_some_rows(draws, 2**23))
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
        return Thinning(n_draws, time)

    decay = np.minimum.accumulate(np.maximum(correlation, 0), axis=1)
    geometric = ((time - 1) / (time + 1)) ** np.arange(correlation.shape[1])
    worst = np.maximum(np.maximum(peaks, decay).max(axis=0), geometric)
    for step in range(ceil(1.1 * time), n_draws):
        excess_variance = 4 * worst[step::step].sum() * step / n_draws
        if excess_variance * np.sqrt(n_sims * n_params / 2) <= _TOLERATED_SHIFT:
            return Thinning(step, time)
    return Thinning(n_draws, time)


def thinning_note(thinning: Thinning, n_draws: int) -> str | None:
    """Say what automatic thinning found and did, if anything."""
    if thinning.time == 1 and thinning.step == 1:
        return None
    n_kept = len(range(n_draws)[thinning.kept(n_draws)])
    done = f"thinned by {thinning.step}, which leaves {n_kept} of {n_draws}"
    if thinning.time == 1:
        return f"The draws were {done}."
    found = f"The draws are autocorrelated (time {thinning.time:.3g}) and were {done}."
    if n_draws / thinning.time >= FEW_EFFECTIVE_DRAWS:
        return found
    return (
        f"{found} There are too few effective draws (about "
        f"{n_draws / thinning.time:.0f}) to judge the posterior well: a pass says "
        "little, and a rejection may only mean that the chains have not converged. "
        "Run them for longer. If the draws are independent but ordered, pass thin=1."
    )


def stuck_note(draws: Array, thinning: Thinning) -> str | None:
    """Name the chains that barely move, if the step that suits most cannot help."""
    n_sims, n_draws, _ = draws.shape
    if thinning.time == 1 or n_draws / thinning.time < FEW_EFFECTIVE_DRAWS:
        return None
    stuck: list[int] = []
    for rows in row_blocks(n_sims, draws[0].size):
        chains = draws[rows].astype(np.float64)
        # Over four times the variance, this is about an AR(1) chain's effective size.
        jumps = np.sum(np.diff(chains, axis=1) ** 2, axis=1)
        slow = (jumps < 4 * _STUCK_SIZE * chains.var(axis=1)) | (jumps == 0)
        stuck.extend(rows.start + np.flatnonzero(slow.all(axis=1)))
    if not stuck:
        return None
    listed = ", ".join(map(str, stuck[:5])) + ", ..." * (len(stuck) > 5)
    return (
        f"In {len(stuck)} of {n_sims} simulations the chain barely moves ({listed}; "
        "counting from 0). No thinning mends that, and it can fail the test by itself: "
        "run those chains for longer."
    )


def _some_rows(draws: Array, max_size: int) -> Array:
    n_rows = max(30, max_size // draws[0].size)
    return draws[:: ceil(len(draws) / n_rows)]


def _series(draws: Array) -> Array:
    """Return standardised values and absolute values, (n_sims, 2 * n_params, n_draws).

    An antithetic sampler mixes fast in the first and slowly in the second.
    """
    chains = np.ascontiguousarray(draws.swapaxes(1, 2))
    ordered = np.sort(chains)
    n_draws = chains.shape[2]
    low, middle, high = (ordered[..., [int(q * n_draws)]] for q in (0.1, 0.5, 0.9))
    reach = np.where(high > low, high - low, ordered[..., -1:] - ordered[..., :1])
    values = np.clip((chains - middle) / np.where(reach > 0, reach, 1), -1, 1)
    return _standardised(np.hstack([values, np.abs(values)], dtype=np.float32))


def _standardised(series: Array) -> Array:
    series = series - series.mean(axis=2, keepdims=True)
    spread = np.sqrt(np.mean(series**2, axis=2, keepdims=True))
    return series / np.where(spread > 1e-4, spread, np.inf)


def _pooled_correlation(
    draws: Array, *, robust: bool = False, trend: Array | None = None
) -> tuple[Array, Array]:
    """Average autocorrelations over simulations, with errors under independence.

    ``robust`` leaves out chains that a few spikes dominate, as those of a rare
    category do: their autocorrelations are far from normal. ``trend`` is first
    taken from each simulation's series.
    """
    n_sims, n_draws, n_params = draws.shape
    lags = np.arange(n_draws // 2 + 1)
    total, count = np.zeros((2 * n_params, len(lags))), np.zeros((2 * n_params, 1))
    for rows in row_blocks(n_sims, draws[0].size, max_size=2**16):
        series = _series(draws[rows])
        kurtosis = np.mean(np.square(series**2), axis=2)
        used = (kurtosis > 0) & (kurtosis < (10 if robust else np.inf))
        if trend is not None:
            series = _standardised(series - trend)
        total += np.einsum("ijk,ij->jk", autocovariance(series)[..., lags], used)
        count += used.sum(axis=0)[:, None]
    correlation = total / np.maximum(count, 1) * n_draws / (n_draws - lags)
    # Shuffled values have a mean autocorrelation of -1 / (n_draws - 1).
    correlation[:, 1:] += (count > 0) / (n_draws - 1)
    return correlation, 1 / np.sqrt(np.maximum(count, 1) * (n_draws - lags))


def _is_dependent(draws: Array) -> bool:
    found = _clear_correlation(draws)
    if not found or _is_sorted(draws):
        return False
    if len(draws) < 20:
        return True
    # Draws ordered by density or by distance follow one trend in every simulation.
    return _clear_correlation(draws, _series(draws).mean(axis=0)) > found / 4


def _clear_correlation(draws: Array, trend: Array | None = None) -> float:
    """Return the largest autocorrelation, or 0 if it may be chance."""
    correlation, stderr = _pooled_correlation(draws, robust=True, trend=trend)
    z = np.abs(correlation / stderr)[:, 1:]
    at_first_lag = z[:, 0].max() > -ndtri(_FALSE_THINNING_RATE / 4 / len(z))
    at_any_lag = z.max() > -ndtri(_FALSE_THINNING_RATE / 4 / z.size)
    clear = at_first_lag or at_any_lag
    return abs(float(correlation[:, 1:].flat[z.argmax()])) if clear else 0.0


def _is_sorted(draws: Array) -> bool:
    """Tell whether the draws are ordered by a parameter, as no chain would be."""
    steps = np.diff(draws, axis=1)
    rises, falls = (np.any(sign * steps > 0, axis=1).mean(axis=0) for sign in (1, -1))
    # A sticky indicator that moves once in a few chains has not been sorted.
    return bool(np.any((rises * falls == 0) & (rises + falls > 0.5)))
