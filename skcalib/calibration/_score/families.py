"""The table of built-in families."""

from functools import partial
from typing import Any

from skcalib.calibration._score.affine import AffineCorrection, fit_affine
from skcalib.calibration._score.conditional.correction import load_conditional
from skcalib.calibration._score.conditional.fit import fit_conditional
from skcalib.calibration._score.correction import Family
from skcalib.calibration._score.custom import UserFamily, fit_custom

FAMILIES = {
    "shift": Family(partial(fit_affine, "shift"), AffineCorrection.load),
    "diagonal": Family(partial(fit_affine, "diagonal"), AffineCorrection.load),
    "affine": Family(partial(fit_affine, "affine"), AffineCorrection.load),
    "cholesky": Family(partial(fit_affine, "cholesky"), AffineCorrection.load),
    "conditional": Family(fit_conditional, load_conditional, uses_data=True),
}


def find_family(family: Any) -> Family:
    """Return the row of a name, or one for a user's object."""
    if isinstance(family, UserFamily) and not isinstance(family, type):
        return Family(partial(fit_custom, family), None, uses_data=True)
    if not (isinstance(family, str) and family in FAMILIES):
        raise ValueError(
            f"family must be one of {list(FAMILIES)}, or an instance with the methods "
            "n_coefficients(n_params) and apply(coef, draws, centre, data); got "
            f"{family!r}."
        )
    return FAMILIES[family]
