"""A user's own family and scoring rule: their protocols, checks and fit."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from skcalib._core.random import make_rng
from skcalib._core.settings import check_count, check_number
from skcalib._core.typing import Array
from skcalib.calibration._acceptance import CorrectionReport, Step
from skcalib.calibration._score.correction import Criterion, Problem
from skcalib.calibration._score.fitting import fit_folds
from skcalib.calibration._score.objectives import NumericObjective, Search
from skcalib.calibration._score.sample import moments, paired_energy


@runtime_checkable
class UserFamily(Protocol):
    """Maps of draws that are smooth in their coefficients, and the identity at zero."""

    def n_coefficients(self, n_params: int) -> int:
        """Return the length of ``coef``."""

    def apply(self, coef: Array, draws: Array, centre: Array, data: Any) -> Array:
        """Move draws (n_sims, n_draws, n_params); centre is (n_sims, 1, n_params)."""


def name_of(code: Any) -> str:
    """Return the name of a user's function, or of the class of their object."""
    return getattr(code, "__name__", type(code).__name__)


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

    family: UserFamily
    coef: Array
    location: Array
    scale: Array
    active: Array  # The family also sees the other parameters, as zeros.
    kept: Array | bool = True  # The parameters that the family may move.

    def apply(self, z: Array, data: Array | None) -> tuple[Array, bool]:
        """Correct unconstrained draws."""
        return np.where(self.kept, self.about(z, moments(z)[0], data), z), False

    def about(self, z: Array, centre: Array, data: Array | None) -> Array:
        """Move unconstrained draws about the given centres."""
        z, centre = ((v - self.location) / self.scale for v in (z, centre))
        return self.move(self.coef, z, centre, data) * self.scale + self.location

    def attributes(self) -> dict[str, Array]:
        """Return the coefficients."""
        return {"coef_": self.coef}

    def content(self) -> dict[str, Any]:
        """Refuse, since a file holds no code."""
        raise cannot_save("family", self.family)

    def move(self, coef: Array, z: Array, centre: Array, data: Array | None) -> Array:
        """Call the family on copies of standardised draws and their centres."""
        full = np.zeros((len(z), z.shape[1] + 1, len(self.active)))
        full[:, 1:, self.active], full[:, 0, self.active] = z, centre
        data = None if data is None else data.copy()
        moved = self.family.apply(coef.copy(), full[:, 1:], full[:, :1], data)
        source = f"{name_of(self.family)}.apply"
        return _checked(moved, full[:, 1:].shape, source)[..., self.active]


def cannot_save(setting: str, code: Any) -> TypeError:
    """Return the error for saving a setting that is a user's code."""
    return TypeError(
        f"Cannot save a calibrator with {setting}={name_of(code)}, which is your "
        "own code: files hold none, so that opening one is safe. Save the "
        "simulations and fit again, or use pickle for your own files."
    )


def responds_to_data(family: UserFamily, n_params: int, row: Array) -> bool:
    """Tell whether a family moves draws differently for data sets shaped as ``row``."""
    rng = make_rng(0, "probe")
    coef = rng.uniform(0.1, 0.2, family.n_coefficients(n_params))
    draws = np.tile(rng.normal(size=(1, 5, n_params)), (8, 1, 1))
    data = row * rng.uniform(0.5, 2, (8, *row.shape)) + rng.random((8, *row.shape))
    with np.errstate(all="ignore"):
        moved = family.apply(coef, draws, draws.mean(axis=1, keepdims=True), data)
    return not np.allclose(moved, moved[0])


def fit_custom(
    family: UserFamily, problem: Problem, rng: np.random.Generator
) -> tuple[CustomCorrection, CorrectionReport]:
    """Fit a user's family, from the identity."""
    sample = problem.sample(apart=True, rng=rng.spawn(1)[0])
    data, criterion, active = problem.data, problem.criterion, ~problem.support.known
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
    trial, means = problem.trial, sample.own_means()
    coefs = fit_folds(objective, search, criterion.penalty, trial.fold)

    def held_out(coef: Array, draws: Array, rows: Array) -> Array:
        given = None if data is None else data[rows]
        return start._replace(coef=coef).about(draws, means[rows], given)

    draws = trial.corrected(coefs, held_out)
    changes = ~np.isclose(move(coefs[0], sample.mean), sample.draws).all(axis=(0, 1))
    chosen, report = problem.accept([Step(name, draws, np.asarray(changes))])
    kept = (chosen == 0) | ~changes
    return start._replace(coef=coefs[0] * np.any(chosen == 0), kept=kept), report
