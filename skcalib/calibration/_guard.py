"""Hold back a correction that helps on the unconstrained scale, and not otherwise.

The far tail of a logarithm or a logit weighs much in a fit and little to the user, and
a map that suits that tail can throw the bulk of the draws a long way.
"""

import warnings
from collections.abc import Callable

import numpy as np

from skcalib._core.bounds import to_constrained
from skcalib._core.typing import Array
from skcalib.calibration._sample import Sample, paired_energy, spread
from skcalib.calibration._shrinkage import squared_t

_FRACTIONS = (0.0, 0.25, 0.5, 0.75, 1.0)
_LARGE_GAIN = 0.05


def safe_fraction(
    sample: Sample, move: Callable[[float, Array], Array], *, warn: bool = True
) -> float:
    """Return the fraction of a correction to keep; ``move(fraction, centre)`` is it.

    The natural score is the noisier of the two, so it overrules a large gain only when
    it is sure.
    """
    weight, theta = sample.weight, _natural(sample, sample.theta)
    unit = spread(theta - _natural(sample, sample.mean), weight)
    unit[unit == 0] = 1
    fitted, natural = [], []
    for fraction in _FRACTIONS:
        moved = [move(fraction, centre) for centre in sample.centres()]
        fitted.append(weight @ paired_energy(moved, sample.theta))
        moved = [_natural(sample, draws) / unit for draws in moved]
        natural.append(paired_energy(moved, theta / unit))
    means = np.array(natural) @ weight
    best = int(np.argmin(means))
    excess = (natural[-1] - natural[best])[:, None]
    is_sure = squared_t([(slice(None), excess)], weight)[0] > 4
    is_large = fitted[-1] < (1 - _LARGE_GAIN) * fitted[0]
    if best >= len(_FRACTIONS) - 2 or (
        is_large and (means[-1] < means[0] or not is_sure)
    ):
        return 1.0
    if warn and is_sure and fitted[-1] < 0.99 * fitted[0] and means[-1] > means[0]:
        warnings.warn(
            "The full correction helps on the unconstrained scale but does harm on the "
            f"natural one, so {_FRACTIONS[best]:.0%} of it was kept and a fault "
            'remains. Try family="conditional"; penalty=0 keeps all of it.',
            stacklevel=2,
        )
    return _FRACTIONS[best]


def _natural(sample: Sample, values: Array) -> Array:
    support, active = sample.support, ~sample.support.known
    # Far enough for any honest value, and no overflow when it is squared.
    with np.errstate(over="ignore"):
        z = values * sample.scale + sample.location
        values = np.clip(to_constrained(z, support.limits[active]), -1e100, 1e100)
    return np.where(support.whole[active], np.round(values), values)
