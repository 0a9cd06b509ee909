"""A user's own family and scoring rule: their protocols, checks and fit."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from skcalib._core.settings import check_count, check_number
from skcalib._core.typing import Array
from skcalib.calibration._corrections import Criterion
from skcalib.calibration._families import FAMILIES
from skcalib.calibration._fitting import fit_coefficients
from skcalib.calibration._guard import safe_fraction
from skcalib.calibration._objectives import NumericObjective, Search
from skcalib.calibration._sample import Sample, paired_energy


@runtime_checkable
class Family(Protocol):
    """Maps of draws that are smooth in their coefficients, and the identity at zero."""

    def n_coefficients(self, n_params: int) -> int:
        """Return the length of ``coef``."""

    def apply(self, coef: Array, draws: Array, centre: Array, data: Any) -> Array:
        """Move draws (n_sims, n_draws, n_params); centre is (n_sims, 1, n_params)."""


def name_of(code: Any) -> str:
    """Return the name of a user's function, or of the class of their object."""
    return getattr(code, "__name__", type(code).__name__)


def check_family(family: Any) -> None:
    """Raise an error unless ``family`` is a known name or follows the protocol."""
    is_object = isinstance(family, Family) and not isinstance(family, type)
    if not (is_object or (isinstance(family, str) and family in FAMILIES)):
        raise ValueError(
            f"family must be one of {list(FAMILIES)}, or an instance with the methods "
            "n_coefficients(n_params) and apply(coef, draws, centre, data); got "
            f"{family!r}."
        )


def check_criterion(rule: Any, beta: Any, penalty: Any) -> Criterion:
    """Return the checked settings of a fit."""
    if not (callable(rule) or (isinstance(rule, str) and rule == "energy")):
        raise ValueError(
            'scoring_rule must be "energy" or a function rule(draws, theta); got '
            f"{rule!r}."
        )
    if isinstance(penalty, str) and penalty == "auto":
        penalty = None
    else:
        penalty = check_number(penalty, 'penalty, unless "auto",', 0, ends="[)")
    beta = check_number(beta, "beta", 0, 2)
    return Criterion(_checked_rule(rule) if callable(rule) else None, beta, penalty)


def refuse_saving(**settings: Any) -> None:
    """Raise an error that names the first setting that is a user's code."""
    for key, value in settings.items():
        if not isinstance(value, str):
            raise TypeError(
                f"Cannot save a calibrator with {key}={name_of(value)}, which is your "
                "own code: files hold none, so that opening one is safe. Save the "
                "simulations and fit again, or use pickle for your own files."
            )


def _checked_rule(rule: Callable[..., Any]) -> Callable[[Array, Array], Array]:
    """Wrap a user's scoring rule, so that a wrong result is an error that names it."""

    def scores(draws: Array, theta: Array) -> Array:
        source = f"scoring_rule={name_of(rule)}"
        return _checked(rule(draws, theta.copy()), (len(theta),), source)

    return scores


def _checked(result: Any, shape: tuple[int, ...], source: str) -> Array:
    values = np.asarray(result, dtype=np.float64)
    if values.shape != shape:
        raise ValueError(
            f"{source} must return an array of shape {shape}, with one row for each "
            f"simulation; got shape {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError(
            f"{source} returned NaN or infinity. It gets values on a standardised, "
            "unconstrained scale, which can be negative, and must be finite for all."
        )
    return values


class CustomCorrection(NamedTuple):
    """A user's family with its coefficients, and the scale on which it works."""

    family: Family
    coef: Array
    location: Array
    scale: Array
    active: Array  # The family also sees the other parameters, as zeros.

    def apply(self, z: Array, centre: Array, data: Array | None) -> Array:
        """Correct draws of the active parameters, on the unconstrained scale."""
        z, centre = ((values - self.location) / self.scale for values in (z, centre))
        return self.move(self.coef, z, centre, data) * self.scale + self.location

    def move(self, coef: Array, z: Array, centre: Array, data: Array | None) -> Array:
        """Call the family on copies of standardised draws and their centres."""
        full = np.zeros((len(z), z.shape[1] + 1, len(self.active)))
        full[:, 1:, self.active], full[:, 0, self.active] = z, centre
        data = None if data is None else data.copy()
        moved = self.family.apply(coef.copy(), full[:, 1:], full[:, :1], data)
        source = f"{name_of(self.family)}.apply"
        return _checked(moved, full[:, 1:].shape, source)[..., self.active]


def fit_custom(
    family: Family,
    sample: Sample,
    active: Array,
    data: Array | None,
    criterion: Criterion,
) -> CustomCorrection:
    """Fit a user's family, from the identity."""
    name = name_of(family)
    size = check_count(family.n_coefficients(len(active)), f"{name}.n_coefficients")
    start = CustomCorrection(
        family, np.zeros(size), sample.location, sample.scale, active
    )

    def move(coef: Array, centre: Array) -> Array:
        return start.move(coef, sample.draws, centre, data)

    def scores(coef: Array) -> Array:
        if criterion.rule is not None:
            return criterion.rule(move(coef, sample.mean), sample.theta)
        moved = [move(coef, centre) for centre in sample.centres()]
        return paired_energy(moved, sample.theta, criterion.beta)

    if not np.allclose(move(start.coef, sample.mean), sample.draws, atol=1e-6):
        raise ValueError(
            f"{name}.apply must leave the draws as they are when every coefficient is "
            "0, since the fit starts there and shrinks towards it. Write a scale as "
            "np.exp(coef), for instance."
        )
    # Nothing is known of the coefficients' roles, so they are freed all together.
    needs = np.divmod(np.arange(size**2), size)
    search = Search({"all": np.arange(size)}, needs, start.coef, np.ones(size))
    objective = NumericObjective(scores, sample.weight, search)
    coef = fit_coefficients(objective, search, criterion.penalty)
    if criterion.guards(sample) and coef.any():
        coef *= safe_fraction(sample, lambda part, centre: move(part * coef, centre))
    return start._replace(coef=coef)
