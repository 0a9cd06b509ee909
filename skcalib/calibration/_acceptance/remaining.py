"""Name the clear faults that corrected draws still have."""

from collections.abc import Sequence

import numpy as np
from scipy.special import bdtrc, betainc, stdtrit

from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration._acceptance.criteria import LEVEL, estimate, failed_fits
from skcalib.calibration._acceptance.report import listed
from skcalib.calibration._acceptance.trial import Trial, usable_widths

# A fault is clear if noise gives it this rarely, and it is at least this large.
_ALPHA = 0.001
_COVERAGE_GAP, _BIAS, _CORRELATION, _UNEVEN = 0.06, 0.5, 0.2, 0.1
_VARYING = 1.3  # Quartiles of widths any closer differ by sampling noise alone.
_FAILURE_RATIO = 2  # Of truths to draws that lie far outside the other draws.
_MIN_ROWS = 10  # For the faults whose standard errors come from the rows alone.
_MAX_PAIRED = 2000  # Parameters whose correlations are checked.


def remaining_faults(
    trial: Trial, draws: Array, covered: Array, names: Sequence[str]
) -> tuple[str, ...]:
    """Return a sentence for each kind of fault in the corrected ``draws``."""
    weight, n_rows, faults = trial.weight, effective_size(trial.weight), []
    z = -stdtrit(max(n_rows - 1, 1), _ALPHA / 2 / len(names))
    coverage = weight @ covered
    hits, misses = n_rows * np.clip([coverage, 1 - coverage], 1e-9, None)
    tail = np.minimum(
        betainc(hits, misses + 1, LEVEL), betainc(misses, hits + 1, 1 - LEVEL)
    )
    gaps = np.abs(coverage - LEVEL)
    is_off = (tail < _ALPHA / 2 / len(names)) & (gaps > _COVERAGE_GAP)
    if is_off.any():
        worst = np.flatnonzero(is_off)[np.argsort(-gaps[is_off])]
        shares = [f"{coverage[j]:.0%} for {names[j]}" for j in worst.tolist()]
        faults.append(f"The 90% intervals hold the truth in {listed(shares)}.")

    mean = draws.mean(axis=1)
    widths = usable_widths(draws.std(axis=1), trial.theta - mean)
    errors = (trial.theta - mean) / widths
    bias = estimate(np.clip(errors, -3, 3), weight)
    sizes = np.abs(bias.value)
    is_biased = (sizes > _BIAS) & (sizes > z * np.maximum(bias.error, n_rows**-0.5))
    if is_biased.any():
        biased = [names[j] for j in np.flatnonzero(is_biased).tolist()]
        faults.append(f"The draws of {listed(biased)} are biased.")
    if n_rows > _MIN_ROWS:
        faults += _uneven_fault(trial, covered, names)
    faults += _failure_fault(trial.theta, draws)
    if 1 < len(names) <= _MAX_PAIRED and n_rows > _MIN_ROWS:
        residuals = (draws - mean[:, None]) / widths[:, None]
        faults += _correlation_fault(errors, residuals, weight, names)
    return tuple(faults)


def _uneven_fault(trial: Trial, covered: Array, names: Sequence[str]) -> list[str]:
    """Compare coverage in the rows whose draws came narrow and those that came wide."""
    weight, widths = trial.weight, trial.others.std(axis=1)
    low, middle, high = np.quantile(widths, [0.25, 0.5, 0.75], axis=0)
    sides = np.sign(widths - middle) * (high > _VARYING * low)
    sides -= weight @ sides
    terms = 2 * (covered - weight @ covered) * sides
    # Many parameters together can show what each alone cannot.
    gap = estimate(np.c_[terms, terms.mean(axis=1)], weight)
    z = -stdtrit(max(effective_size(weight) - 1, 1), _ALPHA / 2 / len(gap.value))
    sizes = np.abs(gap.value)
    clear = sizes * (sizes > np.maximum(_UNEVEN, z * gap.error))
    if not clear.any():
        return []
    j = int(np.argmax(clear))
    name = names[j] if j < len(names) else "the parameters"
    return [
        f"The coverage of {name} is {sizes[j] * 100:.0f} points "
        f"{'higher' if gap.value[j] > 0 else 'lower'} where the draws are wide than "
        "where they are narrow. A map that all rows share can then spoil the rows that "
        'were right; only family="conditional" and a learned density vary by row.'
    ]


def _failure_fault(theta: Array, draws: Array) -> list[str]:
    """Compare how often a truth, and how often a draw, lies far outside the rest."""
    n_controls = min(5, draws.shape[1] // 2)
    mean = draws[:, n_controls:].mean(axis=1)
    rest = draws[:, n_controls:] - mean[:, None]
    widths = usable_widths(rest.std(axis=1), theta - mean)
    rest /= widths[:, None]
    failed, *controls = (
        int(failed_fits((values - mean) / widths, rest).any(axis=1).sum())
        for values in (theta, *draws.swapaxes(0, 1)[:n_controls])
    )
    pvalue = bdtrc(failed - 1, failed + sum(controls), 1 / (1 + n_controls))
    if pvalue > _ALPHA or failed < _FAILURE_RATIO * np.mean(controls):
        return []
    return [
        f"In {failed} of {len(theta)} simulations the truth lies far outside the "
        "draws, as when a fit fails, misses a mode or has too light a tail."
    ]


def _correlation_fault(
    errors: Array, residuals: Array, weight: Array, names: Sequence[str]
) -> list[str]:
    """Compare the correlations of standardised errors with those of the draws."""
    errors = errors - np.median(errors, axis=0)
    errors /= usable_widths(np.median(np.abs(errors), axis=0)[None], errors) / 0.6745
    truths, draws = (
        _standardised(np.clip(values, -4, 4), weight)
        for values in (errors[:, None], residuals)
    )
    found, claimed = (
        np.tensordot(v * weight[:, None, None], v, ((0, 1), (0, 1))) / v.shape[1]
        for v in (truths, draws)
    )
    # The variance of a correlation, from fourth moments, and at least a normal's.
    u, w = truths[:, 0], weight[:, None] ** 2
    squares, cubes, fourths = (w * u**2).T @ u**2, (w * u**3).T @ u, weight**2 @ u**4
    variance = squares - found * (cubes + cubes.T)
    variance += found**2 / 4 * (fourths + fourths[:, None] + 2 * squares)
    normal = (1 - np.minimum(found**2, claimed**2)) ** 2 / effective_size(weight)
    variance = np.maximum(variance, normal) / (1 - 1 / residuals.shape[1])
    z = -stdtrit(effective_size(weight) - 2, _ALPHA / len(names) / (len(names) - 1))
    gaps = np.triu(np.abs(found - claimed), 1)
    is_off = (gaps > _CORRELATION) & (gaps**2 > z**2 * variance)
    if not is_off.any():
        return []
    j, k = divmod(int(np.argmax(gaps * is_off)), len(gaps))
    more = f"; {is_off.sum()} pairs are off in all" * int(is_off.sum() > 1)
    return [
        f"The correlation of {names[j]} and {names[k]} is {claimed[j, k]:.2f} in the "
        f"draws and {found[j, k]:.2f} in their errors{more}."
    ]


def _standardised(values: Array, weight: Array) -> Array:
    values = values - weight @ values.mean(axis=1)
    return values / np.sqrt(weight @ np.mean(values**2, axis=1) + 1e-12)
