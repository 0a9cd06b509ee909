"""The calibrator that learns a density."""

from typing import Any

import numpy as np

from skcalib._core.limits import Limit
from skcalib._core.notes import warn
from skcalib._core.random import make_rng
from skcalib._core.settings import check_count
from skcalib._core.text import printable
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import as_floats, check_finite
from skcalib.calibration._acceptance import (
    CorrectionReport,
    CorrectionWarning,
    Training,
    accept,
    take_trial,
)
from skcalib.calibration._base import Reading
from skcalib.calibration._density.base import LearningCalibrator, warn_if_unlike_fit
from skcalib.calibration._density.fit import (
    MAX_PARAMS,
    Rows,
    fit_density,
    normal_law,
    point_mass,
    spaced_draws,
    too_few,
)
from skcalib.calibration._wrap.points import read_points
from skcalib.interop import (
    Paired,
    check_same_fits,
    in_form_of_fit,
    is_labelled,
    read_truth,
)

_PARAMETERS = Limit(
    MAX_PARAMS, "parameters", "Correct those that matter, or use AutoCalibrator."
)


class DensityCalibrator(LearningCalibrator):
    """Learn the true posterior from the approximate one and the data.

    It can restore a missing mode, a curved dependence or a skew. Each parameter, given
    those before it, is a mixture of normals that a small network moves, starting from
    the draws' own mean and covariance. The networks are trained by the log score, and
    then mixed with the draws as they came, so that a good shape is kept. A parameter
    that shows no fault keeps its draws. So do all, unless simulations that the networks
    did not see clearly favour the result. ``report_`` gives the account.

    ``fit`` needs PyTorch, which is the ``torch`` extra; a fitted calibrator does not.
    It takes at most 100 parameters, and learns nothing from fewer than 50 simulations
    or 8 draws each.

    Parameters
    ----------
    bounds : list or dict of (low, high), default=None
        The prior's support, in order or by name; ``None`` is no limit. The density is
        of the logarithm or the logit of a bounded parameter, so no draw leaves it.
    constraints : dict, default=None
        What ties parameters together, as for `ScoringRuleCalibrator`.
    parameter_names : list of str, default=None
        By default the columns of a DataFrame ``y``.
    n_jobs : int, default=None
        The number of parallel jobs.
    random_state : int, Generator or None, default=None
        Seeds the folds, the training, and the draws of `transform`.

    Attributes
    ----------
    report_ : CorrectionReport
        Whether the density was applied, why not, and what is still wrong.
    kept_share_ : float
        The share of the given draws that `transform` keeps; 1 if nothing is applied.
    parameter_names_ : list of str
        The names of the parameters.
    n_features_in_ : int
        The number of draws in ``fit``.

    See Also
    --------
    AutoCalibrator : Tries this and the simpler calibrators, and keeps what is best.

    References
    ----------
    Uria, Murray and Larochelle (2013). RNADE: the real-valued neural autoregressive
    density-estimator. NeurIPS.

    Yao, Régaldo-Saint Blancard and Domke (2024). Simulation-based stacking. AISTATS.

    Examples
    --------
    The data settle the size of a parameter, and the draws miss its other sign.

    >>> rng = np.random.default_rng(0)
    >>> theta = rng.normal(size=(1000, 1))
    >>> size = np.abs(theta) + 0.05 * rng.normal(size=(1000, 1))
    >>> draws = size[:, None] + 0.05 * rng.normal(size=(1000, 100, 1))
    >>> calibrator = DensityCalibrator(random_state=0).fit(draws, theta)
    >>> new = calibrator.sample(1 + 0.05 * rng.normal(size=(100, 1)), 2000)
    >>> bool(0.35 < np.mean(new < 0) < 0.65)
    True
    """

    @property
    def kept_share_(self) -> float:
        """The share of the given draws that `transform` keeps."""
        return 1.0 if self._density is None else float(self._density.shares[0])

    def _learn(
        self,
        paired: Paired,
        training: Training,
        data: Array | None,
        rng: np.random.Generator,
    ) -> None:
        names, kept = self._active_names, training.kept
        _PARAMETERS.check(len(names), "DensityCalibrator")
        self.report_ = CorrectionReport()
        if not names:
            return
        picked = spaced_draws(training.draws.shape[1], len(names), rng)
        draws = self._unconstrained(training.draws[kept[:, None], picked])
        theta = self._unconstrained(training.theta)
        rows = Rows(draws, draws, theta, training.weight, data)
        trial = take_trial(training, self._free_support, rng)
        if reason := too_few(training.weight, len(picked)):
            self._density = normal_law(rows)
            self.report_ = accept(trial, [], names)[1]
            warn(
                f"DensityCalibrator leaves the draws as they are, since {reason}. "
                "ScoringRuleCalibrator needs fewer.",
                CorrectionWarning,
                stacklevel=3,
            )
            return
        if atom := point_mass(paired.theta[kept], self._support, self.parameter_names_):
            raise ValueError(
                "DensityCalibrator needs true values that have a density, but "
                f"{printable(atom)}. Use AutoCalibrator, which then tries the other "
                "calibrators."
            )
        self._density, self.report_, _ = fit_density(
            rows, trial, names, rng, self.n_jobs
        )

    def sample(
        self,
        X: Any,
        n_draws: int = 1000,
        *,
        data: Any = None,
        random_state: RandomState = None,
    ) -> Any:
        """Draw any number of independent values from the law of `log_prob`.

        Unlike `transform`, it keeps none of the given draws, but smooths them.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_given, n_params) or (n_given, n_params)
            Uncorrected draws of many posteriors or of one, as for `transform`.
        n_draws : int, default=1000
            The number of draws of each posterior.
        data : array-like of shape (n_sims, ...), default=None
            The data behind each posterior, if ``fit`` was given data.
        random_state : int, Generator or None, default=None
            Seeds the draws.

        Returns
        -------
        draws : ndarray of shape (n_sims, n_draws, n_params) or (n_draws, n_params)
            In the order of ``parameter_names_``. One posterior in a labelled
            container gives a labelled result.
        """
        n_draws = check_count(n_draws, "n_draws")
        reading, rng = self._read(X), make_rng(random_state, "learned draws")
        values, density = self._data_beside(X, reading, data), self._density
        result, is_far = [], np.zeros(len(reading.draws), dtype=bool)
        for i, draws in enumerate(reading.draws):
            free = self._to_free(draws[None], draws[None])
            new = np.repeat(free[:, :1], n_draws, axis=1)
            if density is not None:
                z = self._unconstrained(free)
                contexts = density.contexts(z, None if values is None else values[[i]])
                is_far[i] = density.is_far(contexts)[0]
                points = density.sound.sample(z, n_draws, rng)
                is_kept = ~density.renew(contexts, points, [rng])
                points[is_kept] = density.whole.sample(z, is_kept.sum(), rng)[0]
                new = self._constrained(points, new)
            first = np.repeat(draws[None, :1], n_draws, axis=1)
            start = np.broadcast_to(free[:, :1], new.shape)
            result.append(
                self._constraints.restore(new, start, first, self._support.whole)[0]
            )
        if density is not None:
            warn_if_unlike_fit(density, is_far, min(map(len, reading.draws)))
        if reading.single and is_labelled(X):
            coordinates = self._fitted_layout().coordinates
            return in_form_of_fit(result[0], X, self.parameter_names_, coordinates)
        return reading.squeeze(np.array(result), 2)

    def log_prob(self, theta: Any, X: Any, *, data: Any = None) -> Any:
        """Return the normalised log density of corrected posteriors.

        Where `transform` keeps given draws, it has their density after smoothing.
        Under a constraint it is of the elements that settle the rest, as those of the
        Dirichlet and LKJ laws are. Whole numbers have none.

        Parameters
        ----------
        theta : array-like
            For one posterior, points (m, n_params) or one point. For many, a point
            for each, (n_sims, n_params), or (n_sims, m, n_params).
        X : array-like of shape (n_draws, n_params) or (n_sims, n_draws, n_params)
            Uncorrected draws of one posterior or of many, as for `transform`.
        data : array-like of shape (n_sims, ...), default=None
            The data behind each posterior, if ``fit`` was given data.

        Returns
        -------
        log_prob : ndarray of the shape of ``theta`` less its last axis
            It is ``-inf`` outside the bounds and constraints.
        """
        reading = self._read(X)
        values = self._data_beside(X, reading, data)
        if self._density is None:
            raise TypeError("There is no log_prob: the data fix every parameter.")
        if reading.single:
            points, is_one = read_points(
                theta, self._fitted_layout(), len(self.parameter_names_)
            )
            logs = self._log_mixed(points, reading.draws[0], values, None)
            return float(logs[0]) if is_one else logs
        points, is_one = self._points_of_rows(theta, X, reading)
        logs = np.array(
            [
                self._log_mixed(
                    own, draws, None if values is None else values[[i]], None
                )
                for i, (own, draws) in enumerate(
                    zip(points, reading.draws, strict=True)
                )
            ]
        )
        return logs[:, 0] if is_one else logs

    def _points_of_rows(
        self, theta: Any, X: Any, reading: Reading
    ) -> tuple[Array, bool]:
        """Return (n_sims, m, n_params), and whether each posterior had one point."""
        shape = len(reading.draws), len(self.parameter_names_)
        if is_labelled(theta):
            check_same_fits(X, theta, ("X", "theta"))
            points = read_truth(theta, like=self._fitted_layout()).theta
        else:
            points = as_floats(theta, "theta")
            points = points[..., None] if reading.scalar or points.ndim == 1 else points
        if points.ndim > 3 or (len(points), points.shape[-1]) != shape:
            raise ValueError(
                f"theta must be {shape} or ({shape[0]}, m, {shape[1]}), as X holds "
                f"{shape[0]} posteriors; got shape {points.shape}."
            )
        check_finite(points, "theta", row="simulation")
        return points.astype(np.float64).reshape(
            shape[0], -1, shape[1]
        ), points.ndim == 2
