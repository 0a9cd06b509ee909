"""Repair each marginal's coverage by a monotone map of its quantile levels."""

from itertools import compress
from math import ceil
from typing import Any, Self

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.limits import progress_bar
from skcalib._core.notes import warn
from skcalib._core.parallel import Parallel, delayed
from skcalib._core.random import make_rng
from skcalib._core.result import listing
from skcalib._core.settings import check_number
from skcalib._core.typing import Array, RandomState
from skcalib.calibration._acceptance import (
    EACH_PARAMETER,
    N_FOLDS,
    CorrectionReport,
    Training,
    Trial,
    accept,
    take_trial,
)
from skcalib.calibration._base import BaseCalibrator
from skcalib.calibration._coverage.quantiles import (
    LevelMap,
    Marginals,
    conformal_positions,
    fit_level_map,
)
from skcalib.calibration._coverage.steps import FRACTIONS, level_steps
from skcalib.calibration._saving import Group, Reader
from skcalib.calibration._support import Support
from skcalib.interop import is_table

_LEVELS = Group("levels", knots=("f", "knots"), values=("f", "knots", "params"))
_TRUTHS = Group(
    "truths",
    positions=("f", "sims", "params"),
    weights=("f", "sims", "params"),
    fallback=("f", "params"),
)
_FREE = Group("free_truths", fallback=("f", "params"))


class CoverageCalibrator(BaseCalibrator):
    """Correct draws so that each parameter's intervals cover as often as they claim.

    If the truth lies below the 5% quantile in 20% of the simulations, that quantile
    becomes the 20% quantile, and so on for every level. This repairs the bias, width,
    skew and tails of each marginal, on average over the data. Draws keep their order
    in every parameter, so their dependence is neither harmed nor repaired. Past the
    range of the draws, a marginal goes on like a normal on the unconstrained scale.
    A marginal that the simulations do not show to be wrong is left as it is. One whose
    repair would worsen its score on held-out rows is repaired in part, or not at all.
    Coverage can cost shape, as when a lost mode is made up for by widening the one
    that is there; a `CorrectionWarning` then says so.

    Parameters
    ----------
    bounds : list or dict of (low, high), default=None
        The prior's support, in order or by name; ``None`` is no limit. No draw and no
        interval leaves it.
    parameter_names : list of str, default=None
        By default the columns of a DataFrame ``y``.
    n_jobs : int, default=None
        The number of parallel jobs.
    random_state : int, Generator or None, default=None
        Seeds the breaking of ties in the truths' ranks.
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
    parameter_names_ : list of str
        The names of the parameters.
    n_features_in_ : int
        The number of draws in ``fit``.

    See Also
    --------
    ScoringRuleCalibrator : Repairs correlations too, and needs fewer simulations.

    References
    ----------
    Kuleshov, Fenner and Ermon (2018). Accurate uncertainties for deep learning using
    calibrated regression.

    Chernozhukov, Wüthrich and Zhu (2021). Distributional conformal prediction.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> theta = rng.normal(size=(4000, 1))
    >>> draws = 0.3 * rng.normal(size=(4000, 100, 1))
    >>> calibrator = CoverageCalibrator(random_state=0).fit(draws, theta)
    >>> print(calibrator.transform(draws).std().round(1))
    1.0
    >>> calibrator.predict_interval(draws[0], level=0.95).round()
    array([[-2.,  2.]])
    """

    def __init__(
        self,
        *,
        bounds: Any = None,
        parameter_names: Any = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        constraints: Any = None,
    ) -> None:
        self.bounds = bounds
        self.parameter_names = parameter_names
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.constraints = constraints

    @progress_bar("Fitting")
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn where the truths fall among the draws.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params) or (n_sims, n_draws)
            Draws from the approximate posterior of each simulated data set.
        y : array-like of shape (n_sims, n_params) or (n_sims,)
            The parameters that generated the data sets.
        sample_weight : array-like of shape (n_sims,), default=None
            Importance weights, if ``y`` came from a proposal and not from the prior.

        Returns
        -------
        self : CoverageCalibrator
            The fitted calibrator.
        """
        rng = make_rng(self.random_state, "coverage calibration")
        paired = self._pair(X, y)
        EACH_PARAMETER.check(len(paired.names), "CoverageCalibrator")
        with self._fitting(paired, y, sample_weight) as training:
            draws, kept, theta, weight = training[:4]
            uniform = rng.random(theta.shape)
            marginals, (exact, untied, by_rank) = self._locate(
                training, self._free_support, uniform
            )
            trial = take_trial(training, self._free_support, rng)
            folds = [
                trial.fold != k for k in range(-1, N_FOLDS if len(kept) > 2 else 0)
            ]
            maps = [
                fit_level_map(untied[rows], by_rank[rows], weight[rows], draws.shape[1])
                for rows in folds
            ]
            self._level_map = self._keep(maps, marginals, training, trial)
            if constraints := self._constraints:
                # Intervals are of the parameters themselves. A new row's circle is cut
                # by its draws alone, so the guarantee needs the same here.
                self._free_fallback = marginals.fallback
                centres = constraints.centres(paired.draws)
                natural = training._replace(
                    draws=constraints.unwrap(paired.draws, centres),
                    theta=constraints.unwrap(paired.theta, centres)[kept],
                )
                marginals, (exact, _, _) = self._locate(natural, self._support, uniform)
            self._fallback = marginals.fallback
            order = np.argsort(exact, axis=0)
            self._positions = np.take_along_axis(exact, order, axis=0)
            self._weights = weight[order]
        self.report_._warn(stacklevel=2)
        return self

    def _locate(
        self, training: Training, support: Support, uniform: Array
    ) -> tuple[Marginals, Array]:
        """Return the quantile functions, and the truths' positions in them."""
        draws, kept, theta, weight = training[:4]
        theta = theta.astype(np.float64)
        z, z_draw = map(support.unconstrain, (theta, draws[kept, 0]))
        typical = weight @ np.abs(z - z_draw)
        marginals = Marginals(support, np.where(typical > 0, typical, 1))
        parts = Parallel(n_jobs=self.n_jobs, require="sharedmem")(
            delayed(marginals.locate)(draws[kept[rows]], theta[rows], uniform[rows])
            for rows in row_blocks(len(kept), draws[0].size, max_size=2**17)
        )
        return marginals, np.concatenate(parts, axis=1)

    def _keep(
        self,
        maps: list[LevelMap],
        marginals: Marginals,
        training: Training,
        trial: Trial,
    ) -> LevelMap:
        """Return as much of the first map as the others show to help out of fold."""
        active, self.report_ = ~self._free_support.known, CorrectionReport()
        fractions = np.zeros(len(active))
        if active.any():
            steps = level_steps(maps, marginals, training, trial)
            names = list(compress(self._free_names, active))
            chosen, self.report_ = accept(trial, steps, names, trade_shape=True)
            for name, parts in self.report_.applied.items():
                if len(parts) == len(FRACTIONS):
                    self.report_.applied[name] = ("the map",)
            fractions[active] = np.r_[list(FRACTIONS.values()), 0][chosen]
        return maps[0].part(fractions)

    def transform(self, X: Any) -> Any:
        """Correct draws.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params) or (n_draws, n_params)
            Many posteriors, or one. ``n_draws`` may differ from that in ``fit``. After
            a fit on (n_sims, n_draws), that shape again or one posterior (n_draws,).
            Or a dict, a table, an xarray object, an InferenceData, or a list of them.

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
        fallback = self._free_fallback if self._constraints else self._fallback
        marginals = Marginals(self._free_support, fallback)
        corrected = self._correct(
            reading, lambda free, _: marginals.move(free, self._level_map)
        )
        return reading.restore(corrected, self._constraints)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and correct the same draws.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        draws : same type as ``X``
            The corrected draws, as from `transform`.
        """
        self.fit(X, y, sample_weight)
        return self._beside_y(self.transform(X))

    def predict_interval(self, X: Any, *, level: float = 0.9) -> Any:
        """Return a conformal interval for each parameter.

        For a new simulation made like those in ``fit``, with as many draws, the truth
        lies below the interval with probability at most ``(1 - level) / 2``, and
        likewise above it, however wrong the draws and however few the simulations.
        That is an average over data sets and over fits, for one parameter at a time.
        With ``sample_weight`` it holds if no new weight exceeds the largest in ``fit``.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params) or (n_draws, n_params)
            Uncorrected draws, in any form that `transform` takes.
        level : float, default=0.9
            The coverage. With fewer than ``2 / (1 - level) - 1`` simulations in
            ``fit``, only the whole support has it, and a warning says so.

        Returns
        -------
        intervals : ndarray of shape (n_sims, n_params, 2), or DataFrame
            The lower and upper ends, less any axis that ``X`` lacks. The parameters
            come in the order in which ``X`` holds them, as from `transform`. One
            posterior in a pandas DataFrame gives a DataFrame with "low" and "high".
            The arc of a periodic parameter runs up from its lower end, and may pass
            the ends of the stated range.

        Warns
        -----
        UserWarning
            If that order is not the one of ``parameter_names_``, unless ``X`` is one
            posterior in a table, whose columns show it.
        """
        level = check_number(level, "level", 0, 1)
        reading = self._read(X)
        constraints, support = self._constraints, self._support
        positions = conformal_positions(self._positions, self._weights, level)
        self._warn_of_limits(level, min(map(len, reading.draws)))
        marginals = Marginals(support, self._fallback)

        def ends_of(draws: Array) -> Array:
            centres = constraints.centres(draws)
            ordered = np.sort(constraints.unwrap(draws, centres), axis=1)
            return constraints.clip(marginals.quantiles(ordered, positions), centres)

        ends = np.concatenate([ends_of(reading.block(r)) for r in reading.blocks()])
        ends = np.where(support.whole, support.snap(ends, ends.dtype), ends)
        intervals = reading.squeeze(ends.swapaxes(1, 2), 1)
        names = getattr(X, "columns", None)
        if reading.places is not None and not reading.places.is_array:
            order = reading.places.order("X")
            intervals = intervals if reading.scalar else intervals[..., order, :]
            if reading.single and is_table(X):
                names = reading.places.columns()
            elif np.any(np.diff(order) < 0):
                listed = listing([self.parameter_names_[j] for j in order], 8)
                warn(
                    f"The intervals follow the order of X, {listed}, which is not "
                    "that of parameter_names_.",
                    stacklevel=2,
                )
        if hasattr(X, "iloc") and reading.single and not reading.scalar:
            return type(X)(intervals, index=names, columns=["low", "high"])
        return intervals

    def _warn_of_limits(self, level: float, n_draws: int) -> None:
        needed, n_rows = ceil(2 / (1 - level) - 1 - 1e-9), 1 / self._weights.max()
        if n_rows + 1e-6 < 2 / (1 - level) - 1:
            warn(
                f"Intervals of level {level:g} need at least {needed} simulations, and "
                f"those in fit are worth {n_rows:.3g}, so these span the whole "
                "support. Fit on more simulations, or lower the level.",
                stacklevel=3,
            )
        elif n_draws < self.n_features_in_:
            warn(
                f"X has {n_draws} draws and fit saw {self.n_features_in_}. Fewer draws "
                "give noisier intervals, which may cover less often than stated. Fit "
                f"on {n_draws} draws of each simulation to keep the guarantee.",
                stacklevel=3,
            )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return minus the mean energy score of the corrected draws.

        The score has an exponent of 1 and is on the natural scale, with each parameter
        divided by the standard deviation of ``y``.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params) or (n_sims, n_draws)
            Uncorrected draws, of simulations that ``fit`` did not see.
        y : array-like of shape (n_sims, n_params) or (n_sims,)
            Their true parameters.
        sample_weight : array-like of shape (n_sims,), default=None
            Importance weights.

        Returns
        -------
        score : float
            Greater is better.
        """
        return self._score(X, y, sample_weight)

    def _log_density(
        self, theta: Array, draws: Array, data: Any, given_log_prob: Any
    ) -> Array:
        raise TypeError(
            "CoverageCalibrator gives no log_prob: it moves each draw by its rank, so "
            "its Jacobian needs every marginal's density, which neither draws nor a "
            "joint density give. Use ScoringRuleCalibrator, or a score of draws."
        )

    def _pack(self) -> dict[str, Any]:
        truths = self._positions, self._weights, self._fallback
        content = _LEVELS.pack(self._level_map) | _TRUTHS.pack(truths)
        if self._constraints:
            content |= _FREE.pack([self._free_fallback])
        return content

    def _unpack(self, read: Reader) -> None:
        self._level_map = LevelMap(*read(_LEVELS))
        self._positions, self._weights, self._fallback = read(_TRUTHS)
        if self._constraints:
            (self._free_fallback,) = read(_FREE)
