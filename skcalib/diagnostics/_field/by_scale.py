"""Causes that lie in a run of frequency bands."""

from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from skcalib._core.fields.errors import Ratio
from skcalib._core.typing import Array
from skcalib.diagnostics._explain.findings import SECOND_LEVEL
from skcalib.diagnostics._field.case import (
    Case,
    Cause,
    Figures,
    as_sds,
    divergence,
    with_interval,
)

_POWER = ("band power", "ranks")


class _Run(NamedTuple):
    channel: int
    bands: slice
    ratio: Ratio
    score: float


def power_causes(case: Case) -> list[Cause]:
    """Find too little or too much power; both in one channel is wrong correlation."""
    sizes, spread = case.sizes, case.families["ranks"].pvalues[:, 1]
    if not case.rejects("band power") and spread.min() > case.alpha:
        return []
    runs, is_clear = _clear_runs(
        case,
        lambda channel, run: sizes.ratio(sizes.centred_squares, channel, run).log(),
    )
    by_band = Ratio.of(sizes.centred_squares, sizes.variance).value
    each = sizes.bands.counts * divergence(by_band)
    kinds: dict[str, list[_Run]] = {}
    for run in sorted(runs, key=lambda run: -each[run.channel, run.bands].sum()):
        is_mixed = sum(other.channel == run.channel for other in runs) > 1
        side = "too_narrow" if run.ratio.value > 0 else "too_wide"
        kinds.setdefault("dependence" if is_mixed else side, []).append(run)
    causes = []
    for kind, some in kinds.items():
        texts = [
            f"{_where(case, run)} the errors' sd is {with_interval(as_sds(run.ratio))} "
            f"times the draws', which have {_power(run, sizes.n_draws)}"
            for run in some
        ]
        if kind == "dependence":
            pair = [run for run in some if run.channel == some[0].channel]
            longer = min(pair, key=lambda run: run.bands.start)
            less = "less" if longer.ratio.value > 0 else "more"
            first = f"Nearby {case.grid.unit} are {less} correlated in the draws"
            texts.insert(0, f"{first} than in the errors")
        figures = Figures("spread", as_sds(some[0].ratio), 1)
        found = case.finding(kind, _POWER, "scales", texts, _names(case, some), figures)
        size = sum(each[run.channel, run.bands].sum() for run in some)
        causes.append(Cause(found, float(size), is_clear))
    return causes


def scattered_bias(case: Case) -> list[Cause]:
    """Find a bias that is spread over the field, and widens the errors as a whole."""
    sizes, families = case.sizes, (*_POWER, "components")
    for channel in range(case.grid.n_channels if case.rejects(*families) else 0):
        raw, centred = (
            sizes.ratio(squares, channel, slice(None))
            for squares in (sizes.squares, sizes.centred_squares)
        )
        shared = float(raw.value - centred.value)
        if raw.score(1) > raw.critical(SECOND_LEVEL) and shared > (raw.value - 1) / 2:
            text = (
                f"The draws are off by about {shared**0.5:.2g} of their sds, in a "
                "pattern that the simulations share and that no one region holds"
            )
            names = [case.grid.channel_name(channel)]
            found = case.finding("bias", families, "bias", [text], names)
            return [Cause(found, shared * sizes.bands.counts.sum() / 2)]
    return []


def mean_causes(case: Case) -> list[Cause]:
    """Find bands in which the errors follow the posterior mean, as after a blur."""
    if not case.rejects("band mean"):
        return []
    runs, size, is_clear = _regression(case, case.sizes.product, case.sizes.signal)
    texts = [
        f"{_where(case, run)} the posterior mean is too "
        f"{'smooth' if run.ratio.value > 0 else 'rough'}: the truth's slope on it is "
        f"{with_interval(1 + run.ratio.interval())}"
        for run in runs
    ]
    figures = Figures("slope", 1 + runs[0].ratio.interval(), 1)
    about = _names(case, runs), figures, "the posterior mean"
    found = case.finding("data_dependent", ["band mean"], "mean", texts, *about)
    return [Cause(found, size, is_clear)]


def data_band_causes(case: Case) -> list[Cause]:
    """Find bands in which the errors follow the data."""
    if not case.rejects("data bands"):
        return []
    runs, size, is_clear = _regression(case, *case.totals.sizes["data"].swapaxes(0, 1))
    texts = [
        f"{_where(case, run)} the truth follows the data "
        f"{'more' if run.ratio.value > 0 else 'less'} than the draws do"
        for run in runs
    ]
    about = _names(case, runs), None, "data"
    found = case.finding("data_dependent", ["data bands"], "data", texts, *about)
    return [Cause(found, size, is_clear)]


def _regression(
    case: Case, product: Array, signal: Array
) -> tuple[list[_Run], float, bool]:
    sizes = case.sizes
    runs, is_clear = _clear_runs(case, partial(sizes.slope, product, signal))
    slopes = Ratio.of(product, signal).value, Ratio.of(product, sizes.variance).value
    with np.errstate(invalid="ignore"):
        each = np.nan_to_num(slopes[0] * slopes[1], posinf=0) * sizes.bands.counts / 2
    return runs, float(sum(each[r.channel, r.bands].sum() for r in runs)), is_clear


def _clear_runs(
    case: Case, measure: Callable[[int, slice], Ratio]
) -> tuple[list[_Run], bool]:
    """Return the runs that chance does not explain, or else the best and False."""
    n_channels, n_bands = case.grid.n_channels, len(case.sizes.bands)
    runs = [
        _Run(channel, *_best_run(partial(measure, channel), n_bands, sign))
        for channel in range(n_channels)
        for sign in (1, -1)
    ]
    runs.sort(key=lambda run: -run.score)
    level = SECOND_LEVEL / n_channels / n_bands**2
    clear = [run for run in runs if run.score > run.ratio.critical(level)]
    return clear or runs[:1], bool(clear)


def _best_run(
    measure: Callable[[slice], Ratio], n_bands: int, sign: int
) -> tuple[slice, Ratio, float]:
    """Return the run of bands whose measure is most clearly to one side."""
    score, start, stop = max(
        (sign * float(measure(slice(a, b + 1)).score()), a, b + 1)
        for a, b in combinations_with_replacement(range(n_bands), 2)
    )
    size = sign * measure(slice(start, stop)).value

    def belongs(band: int) -> bool:
        # A band of few waves adds little evidence, but may be just as wrong. One of
        # many shows even the power that leaks in from its neighbour.
        own = measure(slice(band, band + 1))
        return bool(sign * own.value > size * (0.1 if sign * own.score() > 2 else 0.5))

    while start > 0 and belongs(start - 1):
        start -= 1
    while stop < n_bands and belongs(stop):
        stop += 1
    return slice(start, stop), measure(slice(start, stop)), score


def _where(case: Case, run: _Run) -> str:
    grid = case.grid
    words = case.sizes.bands.words(run.bands.start, run.bands.stop - 1, grid.unit)
    return f"At {words}" + f" of {grid.channel_name(run.channel)}" * (
        grid.n_channels > 1
    )


def _names(case: Case, runs: list[_Run]) -> list[str]:
    return [case.grid.channel_name(run.channel) for run in runs]


def _power(run: _Run, n_draws: int) -> str:
    ratio = float(np.exp(np.clip(run.ratio.value, -30, 30)))
    # The errors hold the noise of the draws' mean, which hides any far smaller error.
    true = ratio + (ratio - 1) / n_draws
    if true < ratio / 4:
        return f"at least {4 / ratio:,.0f} times the right power"
    share = 1 / true
    if share >= 2:
        return f"{share:,.{int(share < 10)}f} times the right power"
    if share < 0.1:
        return f"{100 * share:.2g}% of the right power"
    return f"{abs(share - 1):.0%} too {'little' if share < 1 else 'much'} power"
