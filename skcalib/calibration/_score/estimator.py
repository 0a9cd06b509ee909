"""Bayesian score calibration as a scikit-learn transformer."""

from collections.abc import Callable
from itertools import compress
from typing import Any, Self

import numpy as np

from skcalib._core.limits import progress_bar
from skcalib._core.notes import warn
from skcalib._core.random import make_rng
from skcalib._core.typing import Array, RandomState
from skcalib.calibration._acceptance import CorrectionReport, take_trial
from skcalib.calibration._base import BaseCalibrator, Reading
from skcalib.calibration._jacobian import check_has_density
from skcalib.calibration._saving import Reader
from skcalib.calibration._score.affine import AffineCorrection
from skcalib.calibration._score.conditional.correction import ConditionalCorrection
from skcalib.calibration._score.correction import Correction, Problem
from skcalib.calibration._score.custom import (
    CustomCorrection,
    cannot_save,
    check_criterion,
    name_of,
)
from skcalib.calibration._score.density import check_one_turn, moved_log_density
from skcalib.calibration._score.families import FAMILIES, find_family
from skcalib.calibration._score.maps import Map
from skcalib.interop import DataForm, check_same_fits, is_labelled


class ScoringRuleCalibrator(BaseCalibrator):
    """Correct draws by the map that gives the best score on simulations.

    Each posterior's draws z become ``matrix_ @ (z - mean) + mean + shift_``, where
    ``mean`` is their own mean. This repairs bias, width and correlation. The map is
    fitted by proper scores, and then tried on simulations that its fit did not see.
    A part that makes a parameter's coverage, score or shape worse there is held back.
    ``report_`` gives the account, and a fault that remains is a `CorrectionWarning`.

    Parameters
    ----------
    family : str or object, default="affine"
        The maps to choose from.

        - ``"shift"``: the matrix is the identity.
        - ``"diagonal"``: a shift and a scale for each parameter.
        - ``"affine"``: those, and a mixing that repairs correlations and does not
          depend on the order of the parameters.
        - ``"cholesky"``: the matrix is lower triangular, with a positive diagonal.
        - ``"conditional"``: ``"affine"``, with shifts and scales that are functions
          of each posterior's means and standard deviations, and of ``data`` if given.
          Simulations from a proposal must come with their importance weights, or it
          learns the posterior under the proposal.
        - An object with ``n_coefficients(n_params)`` and
          ``apply(coef, draws, centre, data)``, the identity at ``coef = 0``.
    scoring_rule : "energy" or callable, default="energy"
        The score to minimise. A function ``rule(draws, theta)`` returns one score for
        each simulation, and gets values on the standardised scale.
    beta : float, default=1.0
        The exponent of the energy score, between 0 and 2.
    bounds : list or dict of (low, high), default=None
        The prior's support, in order or by name; ``None`` is no limit. The map acts
        on the logarithm or the logit of a bounded parameter, so no draw leaves it.
    penalty : "auto" or float, default="auto"
        ``"auto"`` fits each parameter by its own score, and keeps each part of the
        correction as far as the simulations show that it helps. A number weighs the
        sum of squared coefficients against the mean joint score, and holds nothing
        back; 0 is the published fit, which can do harm with many parameters.
    parameter_names : list of str, default=None
        By default the columns of a DataFrame ``y``.
    n_jobs : int, default=None
        The number of parallel jobs.
    random_state : int, Generator or None, default=None
        Seeds the choice and pairing of draws, and the folds.
    constraints : dict, default=None
        What ties parameters together, by name: ``"simplex"``, ``"ordered"``,
        ``"positive_ordered"``, ``"correlation"``, ``"corr_cholesky"``,
        ``"covariance"``, ``("periodic", low, high)``, a pair of functions
        ``(to_free, from_free)``, or the prior that states it. The map acts on a free
        scale, so no draw breaks a constraint.

    Attributes
    ----------
    report_ : CorrectionReport
        What was applied, what was held back and why, and what is still wrong.
    shift_ : ndarray of shape (n_params,)
        The shift on the unconstrained scale; for ``"conditional"``, its average.
    matrix_ : ndarray of shape (n_params, n_params)
        The matrix on that scale; for ``"conditional"``, the part that all rows share.
    coef_ : ndarray of shape (n_coefficients,)
        The coefficients of a user's family, in place of ``shift_`` and ``matrix_``.
    parameter_names_ : list of str
        The names of the parameters.
    n_features_in_ : int
        The number of draws in ``fit``.

    See Also
    --------
    CoverageCalibrator : Repairs the shape of each marginal, and gives intervals.

    References
    ----------
    Bon, Warne, Nott and Drovandi (2022). Bayesian score calibration for approximate
    models. arXiv:2211.05357.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> centre = rng.normal(size=(2000, 1, 2))
    >>> theta = centre[:, 0] + rng.normal(size=(2000, 2))
    >>> draws = centre + 3 + 0.5 * rng.normal(size=(2000, 50, 2))
    >>> calibrator = ScoringRuleCalibrator(random_state=0).fit(draws, theta)
    >>> calibrator.shift_.round(), calibrator.matrix_.diagonal().round()
    (array([-3., -3.]), array([2., 2.]))
    >>> calibrator.transform(draws[0]).shape
    (50, 2)
    """

    __metadata_request__fit = {"data": True, "sample_weight": True}
    __metadata_request__transform = {"data": True}
    __metadata_request__score = {"data": True, "sample_weight": True}

    _correction: Correction

    def __init__(
        self,
        *,
        family: Any = "affine",
        scoring_rule: Any = "energy",
        beta: float = 1.0,
        bounds: Any = None,
        penalty: float | str = "auto",
        parameter_names: Any = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        constraints: Any = None,
    ) -> None:
        self.family = family
        self.scoring_rule = scoring_rule
        self.beta = beta
        self.bounds = bounds
        self.penalty = penalty
        self.parameter_names = parameter_names
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.constraints = constraints

    @progress_bar("Fitting")
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, data: Any = None
    ) -> Self:
        """Learn the map from simulations.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params) or (n_sims, n_draws)
            Draws from the approximate posterior of each simulated data set.
        y : array-like of shape (n_sims, n_params) or (n_sims,)
            The parameters that generated the data sets.
        sample_weight : array-like of shape (n_sims,), default=None
            Importance weights, if ``y`` came from a proposal and not from the prior.
        data : array-like of shape (n_sims, ...), default=None
            The data sets, for ``"conditional"`` (at most 2,000 numbers each) or a
            user's family. The other families ignore them.

        Returns
        -------
        self : ScoringRuleCalibrator
            The fitted calibrator.
        """
        family = find_family(self.family)
        criterion = check_criterion(self.scoring_rule, self.beta, self.penalty)
        rng = make_rng(self.random_state, "score calibration")
        paired = self._pair(X, y)
        family.limit.check(len(paired.names), "This family of ScoringRuleCalibrator")
        with self._fitting(paired, y, sample_weight) as training:
            self._data_form = rows = None
            if data is not None and family.uses_data:
                form, rows = DataForm.learn(paired.data(data))
                self._data_form = form._replace(dtype=None)
                rows = rows[training.kept]
            support, active = self._free_support, ~self._free_support.known
            nothing = AffineCorrection(np.zeros(0), np.eye(0), active)
            fitted: tuple[Correction, CorrectionReport] = nothing, CorrectionReport()
            if active.any():
                trial = take_trial(
                    training, support, make_rng(self.random_state, "trial")
                )
                names = list(compress(self._free_names, active))
                problem = Problem(
                    training, support, rows, criterion, trial, names, self.n_jobs
                )
                fitted = family.fit(problem, rng)
            self._adopt(fitted[0])
            self.report_ = fitted[1]
        self.report_._warn(stacklevel=2)
        return self

    def _adopt(self, correction: Correction) -> None:
        self._correction = correction
        self.__dict__.update(correction.attributes())

    def transform(self, X: Any, *, data: Any = None) -> Any:
        """Correct draws.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params) or (n_draws, n_params)
            Many posteriors, or one. ``n_draws`` may differ from that in ``fit``. After
            a fit on (n_sims, n_draws), that shape again or one posterior (n_draws,).
            Or a dict, a table, an xarray object, an InferenceData, or a list of them.
        data : array-like of shape (n_sims, ...), default=None
            The data behind each posterior, or the one data set behind one. Needed
            only if ``fit`` used data.

        Returns
        -------
        draws : same type as ``X``
            The corrected draws, with the labels, chains and precision of ``X``.
            NumPyro's ``MCMC`` gives a dict of (n_chains, n_draws, ...).

        Warns
        -----
        UserWarning
            If ``X`` holds other variables. They are kept, so derived ones are stale.
        """
        reading = self._read(X)
        uses_data = self._data_form is not None and data is not None
        if uses_data and not reading.single and is_labelled(X):
            check_same_fits(X, data, ("X", "data"))
        return reading.restore(self._move(reading, data), self._constraints)

    def _move(self, reading: Reading, data: Any, pilots: Array | None = None) -> Any:
        """Apply to each row the map of its own draws, or that of its ``pilots``."""
        n_sims, support = len(reading.draws), self._free_support
        active = ~support.known
        data = self._features(data, n_sims)
        far = np.zeros(n_sims, dtype=bool)

        def correct(free: Array, rows: slice) -> Array:
            # Every row gets the same noise, so that its result is its own affair.
            z = support.unconstrain(
                support.dither(free, make_rng(0, "dither"), free.shape[1:])
            )
            given = None if data is None else data[rows]
            moved = z.copy()
            if pilots is None:
                moved[..., active], far[rows] = self._correction.apply(
                    z[..., active], given
                )
            else:
                map_, mean, far[rows] = self._map_of(pilots[rows], given)
                moved[..., active] = map_.apply(z[..., active], mean)
            return np.where(moved == z, free, support.constrain(moved, free))

        corrected = self._correct(reading, correct, pilots, stacklevel=4)
        _warn_if_far(far)
        return corrected

    def _map_of(self, draws: Array, features: Array | None) -> tuple[Map, Array, Any]:
        constraints, support = self._constraints, self._free_support
        z = support.unconstrain(constraints.to_free(draws, constraints.centres(draws)))
        assert isinstance(self._correction, AffineCorrection | ConditionalCorrection)
        return self._correction.map_of(z[..., ~support.known], features)

    def _correct_about(self, draws: Array, pilots: Array, data: Any) -> Array:
        return self._move(self._read(draws), data, self._read(pilots).draws)

    def _log_density(
        self,
        theta: Array,
        draws: Array,
        data: Any,
        given_log_prob: Callable[[Array], Array] | None,
    ) -> Array:
        constraints, support = self._constraints, self._free_support
        if isinstance(self._correction, CustomCorrection):
            raise TypeError(
                "The corrected posterior has no log_prob, because the family "
                f"{name_of(self._correction.family)} is your own, and its inverse and "
                "Jacobian are unknown. Use a built-in family, or a score of draws."
            )
        check_has_density(constraints, support, self.parameter_names_)
        if given_log_prob is None:
            raise TypeError(
                "The corrected posterior has no log_prob, because the uncorrected one "
                "has no normalised density for the map to move. Give a sampling "
                "function's as wrap(sampler, log_prob=) or PosteriorSampler(sampler, "
                "log_density=), or use a score of draws, such as EnergyScorer."
            )
        check_one_turn(draws, constraints, self.parameter_names_)
        map_, mean, far = self._map_of(draws[None], self._features(data, 1))
        _warn_if_far(np.atleast_1d(far))
        return moved_log_density(
            theta, draws, given_log_prob, map_, mean, constraints, support
        )

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, data: Any = None
    ) -> Any:
        """Learn the map and correct the same draws, which flatters it in any check.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params) or (n_sims, n_draws)
            Draws from the approximate posterior of each simulated data set.
        y : array-like of shape (n_sims, n_params) or (n_sims,)
            The parameters that generated the data sets.
        sample_weight : array-like of shape (n_sims,), default=None
            Importance weights.
        data : array-like of shape (n_sims, ...), default=None
            The data sets, for a family that uses them.

        Returns
        -------
        draws : same type as ``X``
            The corrected draws, as from `transform`.
        """
        self.fit(X, y, sample_weight, data=data)
        return self._beside_y(self.transform(X, data=data))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, data: Any = None
    ) -> float:
        """Return minus the mean energy score of the corrected draws.

        The score has an exponent of 1 and is on the natural scale, with each parameter
        divided by the standard deviation of ``y``, whatever the settings.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params) or (n_sims, n_draws)
            Uncorrected draws, of simulations that ``fit`` did not see.
        y : array-like of shape (n_sims, n_params) or (n_sims,)
            Their true parameters.
        sample_weight : array-like of shape (n_sims,), default=None
            Importance weights.
        data : array-like of shape (n_sims, ...), default=None
            The data sets, if ``fit`` used data.

        Returns
        -------
        score : float
            Greater is better.
        """
        return self._score(X, y, sample_weight, data=data)

    def _pack(self) -> dict[str, Any]:
        content = self._correction.content()
        if callable(self.scoring_rule):
            raise cannot_save("scoring_rule", self.scoring_rule)
        if self._data_form is None:
            return content | {"data_shape": None, "data_columns": None}
        return content | self._data_form.pack()

    def _unpack(self, read: Reader) -> None:
        content = read.content
        load: Any = FAMILIES[
            "conditional" if content.get("conditional") else self.family
        ].load
        self._adopt(load(read, ~self._free_support.known))
        uses_data = content["data_shape"] is not None
        self._data_form = DataForm.unpack(content) if uses_data else None

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The first release pickled the correction in parts.
        if "_local" in state:
            state = dict(state)
            local, correction = state.pop("_local"), state.pop("_custom")
            if correction is None:
                parts = state["shift_"], state["matrix_"], ~state["_support"].known
                correction = AffineCorrection.from_full(*parts)
            state["_correction"] = (
                ConditionalCorrection(correction, local) if local else correction
            )
        super().__setstate__(state)


def _warn_if_far(far: Array) -> None:
    if far.mean() > 0.1:
        warn(
            f"{far.sum()} of {len(far)} posteriors, or their data, lie far outside "
            "the range seen in fit, where the conditional map is only a guess. "
            "Check the units of data, or fit on simulations more like these.",
            stacklevel=4,
        )
