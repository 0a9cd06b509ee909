"""Make values equal that only rounding tells apart."""

import numpy as np

from skcalib._core.typing import Array

# A short sum of products, such as a row of L @ L.T, errs by a few units of rounding.
_ROUNDINGS = 8
_TEXT_DIGITS = 6  # Of printf's %g, and of Stan's CSV files.
_SAMPLE_SIZE = 2**15


def match_precision(draws: Array, reference: Array) -> tuple[Array, Array]:
    """Restore the ties that rounding broke, in constants and in discrete values.

    ``draws`` is (..., n_params) and ``reference`` (n, n_params). A test sees any
    difference, however small, between values that should be equal. Other columns are
    left as they are, and the arrays are copied only if something changes.
    """
    some = draws[:: 1 + draws.size // _SAMPLE_SIZE]
    some = some.reshape(-1, draws.shape[-1]).astype(np.float64)
    known = reference.astype(np.float64)
    tolerance = np.maximum(
        resolution(some, draws.dtype), resolution(known, reference.dtype)
    )
    is_zero = _is_zero(some, known)
    anchors = {
        j: found
        for j in np.flatnonzero(~is_zero)
        if (found := _anchors(some[:, j], known[:, j], tolerance[j])) is not None
    }
    if not anchors and not is_zero.any():
        return draws, reference
    is_single = _is_single(some).all() or _is_single(known).all()
    dtype = np.float32 if is_single else np.float64
    draws, reference = draws.copy(), reference.astype(dtype)
    for values in (draws, reference):
        values[..., is_zero] = 0
        for j, points in anchors.items():
            nearest, error = _nearest(values[..., j], points)
            close = error <= tolerance[j]
            values[..., j][close] = nearest[close].astype(dtype)
    return draws, reference


def _is_single(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.all(values.astype(np.float32) == values, axis=0)


def resolution(values: Array, dtype: np.dtype) -> Array:
    """Return each column's relative rounding error, from how it was once stored."""
    with np.errstate(all="ignore"):
        few = values[:: 1 + len(values) // 64]
        half = np.all(few.astype(np.float16) == few, axis=0)
        digits = few / 10 ** (np.floor(np.log10(np.abs(few))) + 1 - _TEXT_DIGITS)
        text = ~np.any(np.abs(digits - digits.round()) > 1e-8, axis=0)
    single = _is_single(values)
    # Whole numbers are exact in every format, so they tell nothing of theirs.
    fractional = np.any(values != values.round(), axis=0)
    return np.select(
        [half & single & fractional, text & fractional, single & fractional],
        [2.0**-10, 5 * 10.0**-_TEXT_DIGITS, _ROUNDINGS * 2.0**-23],
        np.where(fractional, _ROUNDINGS * float(np.finfo(dtype).eps), 0),
    )


def _is_zero(draws: Array, reference: Array) -> Array:
    """Flag columns that hold only what is left when equal numbers are subtracted."""
    size = np.maximum(np.abs(draws).max(axis=0), np.abs(reference).max(axis=0))
    tiny = (size > 0) & (size < _ROUNDINGS * 2.0**-23 * size.max())
    # A parameter in small units fills its mantissa; cancellation leaves a few bits.
    short = [
        np.all(np.frexp(v[:, tiny])[0] * 2**10 % 1 == 0, 0) for v in (draws, reference)
    ]
    tiny[tiny] = (short[0] & short[1]) | ~reference[:, tiny].any(axis=0)
    return tiny & (size < 1e-4)


def _anchors(draws: Array, reference: Array, tolerance: float) -> Array | None:
    """Return the reference's distinct values, if others crowd just beside them."""
    points = np.unique(reference)
    points = points[np.r_[True, np.diff(points) > tolerance * np.abs(points[1:])]]
    error = _nearest(np.r_[draws, reference], points)[1]
    near = np.count_nonzero((error > 0) & (error <= tolerance))
    # Continuous values fall in this ring three times as often as inside it.
    ring = np.count_nonzero((error > tolerance) & (error <= 4 * tolerance))
    return points if near > 5 + 2 * ring else None


def _nearest(values: Array, points: Array) -> tuple[Array, Array]:
    """Return the nearest of some sorted points, and the relative distance to it."""
    nearest = points[np.searchsorted(points[1:] / 2 + points[:-1] / 2, values)]
    with np.errstate(over="ignore"):
        return nearest, np.abs(values - nearest) / np.maximum(np.abs(nearest), 1e-300)
