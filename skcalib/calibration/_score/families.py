"""The table of built-in families."""

from functools import partial
from typing import Any

from skcalib._core.limits import Limit
from skcalib.calibration._acceptance import EACH_PARAMETER
from skcalib.calibration._score.affine import AffineCorrection, fit_affine
from skcalib.calibration._score.conditional.correction import load_conditional
from skcalib.calibration._score.conditional.fit import fit_conditional
from skcalib.calibration._score.correction import Family
from skcalib.calibration._score.custom import UserFamily, fit_custom

# A fit holds some 70 matrices of all pairs of parameters, or 25 without mixing.
MIXED = Limit(
    3000, "parameters", "Use CoverageCalibrator, or FieldCalibrator for a field."
)
_UNMIXED = MIXED._replace(most=5000)

FAMILIES = {
    "shift": Family(partial(fit_affine, "shift"), AffineCorrection.load, _UNMIXED),
    "diagonal": Family(
        partial(fit_affine, "diagonal"), AffineCorrection.load, _UNMIXED
    ),
    "affine": Family(partial(fit_affine, "affine"), AffineCorrection.load, MIXED),
    "cholesky": Family(partial(fit_affine, "cholesky"), AffineCorrection.load, MIXED),
    "conditional": Family(fit_conditional, load_conditional, MIXED, uses_data=True),
}


def find_family(family: Any) -> Family:
    """Return the row of a name, or one for a user's object."""
    if isinstance(family, UserFamily) and not isinstance(family, type):
        return Family(partial(fit_custom, family), None, EACH_PARAMETER, uses_data=True)
    if not (isinstance(family, str) and family in FAMILIES):
        raise ValueError(
            f"family must be one of {list(FAMILIES)}, or an instance with the methods "
            "n_coefficients(n_params) and apply(coef, draws, centre, data); got "
            f"{family!r}."
        )
    return FAMILIES[family]
