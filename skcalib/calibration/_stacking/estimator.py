"""The estimator that mixes several approximations."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skcalib._core.base import Calibrator
from skcalib._core.energy import standard_score
from skcalib._core.limits import progress_bar
from skcalib._core.random import draw_seed, make_rng
from skcalib._core.storage import FilePath, read_archive, write_archive
from skcalib._core.typing import RandomState
from skcalib.calibration._saving import Group, Reader, plain_setting
from skcalib.calibration._stacking.inputs import (
    Candidates,
    by_method,
    read_candidates,
    read_given,
)
from skcalib.calibration._stacking.kernel_score import MIN_DRAWS, kernel_losses
from skcalib.calibration._stacking.mixing import mixed_draws, richest_method
from skcalib.calibration._stacking.report import StackingReport, doubts, short_check
from skcalib.calibration._stacking.weights import KernelScore, LogScore, choose
from skcalib.diagnostics import MIN_SIMS
from skcalib.interop import (
    Layout,
    Paired,
    group_columns,
    is_labelled,
    layout_of,
    read_parameters,
    stored_coordinates,
)

_MIXTURE = Group("mixture", weights=("f", "methods"))


class StackingCalibrator(Calibrator):
    """Mix several approximations of the same posteriors, with the best weights.

    One weight for each method serves every data set. The weights maximise the log
    score if log densities are given, and else the kernel score of `compare`. If the
    mixture does not beat the best single method on held-out rows by a standard error,
    that method is used alone.

    Parameters
    ----------
    parameter_names : list of str, default=None
        By default the names in ``y``, else ``theta[0]`` and so on.
    random_state : int, Generator or RandomState, default=None
        Seeds the folds, the draws that are scored and those that `transform` picks.

    Attributes
    ----------
    weights_ : ndarray of shape (n_methods,)
        The weights, in the order of ``methods_``; they sum to 1.
    methods_ : list of str or int
        The keys of ``X`` in their order, or 0, 1 and so on for an array.
    report_ : StackingReport
        The held-out gain over the best single method, and the faults that remain.
    parameter_names_ : list of str
        The names of the parameters.

    See Also
    --------
    compare : Rank the approximations.

    References
    ----------
    Yao, Régaldo-Saint Blancard and Domke (2024). Simulation-based stacking.

    Examples
    --------
    >>> import numpy as np
    >>> from skcalib import StackingCalibrator
    >>> rng = np.random.default_rng(0)
    >>> y = rng.normal(rng.choice([-4, 4], size=(1000, 1), p=[0.3, 0.7]))
    >>> X = {key: rng.normal(mode, size=(1000, 50, 1)) for key, mode in
    ...      [("left", -4), ("right", 4)]}
    >>> stack = StackingCalibrator(random_state=0).fit(X, y)
    >>> stack.weights_.round(1)
    array([0.3, 0.7])
    >>> stack.transform({"right": X["right"][0], "left": X["left"][0]}).shape
    (50, 1)
    """

    __metadata_request__fit = {"log_prob_true": True, "sample_weight": True}
    __metadata_request__score = {"sample_weight": True}

    def __init__(
        self, *, parameter_names: Any = None, random_state: RandomState = None
    ) -> None:
        self.parameter_names = parameter_names
        self.random_state = random_state

    @progress_bar("Fitting")
    def fit(
        self, X: Any, y: Any, *, log_prob_true: Any = None, sample_weight: Any = None
    ) -> Self:
        """Find the weights, and try them on held-out rows.

        Parameters
        ----------
        X : dict, or array-like of shape (n_sims, n_methods, n_draws, n_params)
            For each method, draws (n_sims, n_draws, n_params) in any container that
            `as_draws` takes; ``n_draws`` may differ, and is at least 4. Splitters need
            the array, or a list with a dict of the methods for each simulation.
        y : array-like of shape (n_sims, n_params)
            The true parameters.
        log_prob_true : dict or array-like of shape (n_sims, n_methods), default=None
            Each method's normalised log density at ``y``, all on the same scale.
        sample_weight : array-like of shape (n_sims,), default=None
            Prior over proposal density, if ``y`` came from a proposal.

        Returns
        -------
        self : StackingCalibrator
            The fitted calibrator.
        """
        rng = make_rng(self.random_state, "stacking")
        candidates = self._read_training(X, y)
        methods, names = candidates.methods, candidates.lead.names
        draws, theta, share, rows = candidates.weighted(sample_weight)
        by_density = None
        if log_prob_true is not None:
            by_density = LogScore(candidates.log_prob(log_prob_true, rows))
        by_draws = KernelScore(kernel_losses(draws, theta, rng))
        choice = choose(by_density or by_draws, share, rng)

        before = after = short_check(
            [draws[choice.best]], np.ones((len(theta), 1)), theta, share, names, rng
        )
        if choice.is_mixed:
            after = short_check(draws, choice.held_out, theta, share, names, rng)
        notes = doubts(
            by_draws, choice.held_out if by_density else None, share, methods
        )
        self.report_ = StackingReport(
            methods=tuple(methods),
            weights=tuple(choice.weights.tolist()),
            scoring="log" if by_density else "kernel",
            best=methods[choice.best],
            gain=choice.gain[0],
            stderr=choice.gain[1],
            mixed=choice.is_mixed,
            coverage={
                name: (before.coverage.get(name, (1.0,))[0], covered)
                for name, (covered, _) in after.coverage.items()
            },
            remaining=(*after.remaining, *notes),
        )
        self.weights_, self.methods_ = choice.weights, methods
        self.parameter_names_, self._layout = names, candidates.lead.layout
        self._named, self._seed = self._layout.names is not None, draw_seed(rng)
        self._widths = [
            p.draws.shape[1] if p.is_flat else None for p in candidates.paired
        ]
        self._keeps_rows = all(p.keeps_rows for p in candidates.paired)
        self.report_._warn(stacklevel=2)
        return self

    def _read_training(self, X: Any, y: Any) -> Candidates:
        return read_candidates(
            by_method(X),
            y,
            parameter_names=self.parameter_names,
            min_sims=MIN_SIMS,
            min_draws=MIN_DRAWS,
        )

    def transform(self, X: Any) -> Any:
        """Return draws from the mixture.

        Parameters
        ----------
        X : dict, or array-like of shape (n_sims, n_methods, n_draws, n_params)
            For each method, the draws of one posterior (n_draws, n_params) or of many.
            A dict is matched by its keys; an array follows ``methods_``.

        Returns
        -------
        draws : array-like of shape ([n_sims], n_draws, n_params)
            In the container of one method, and with its number of draws: the largest
            that the mixture can fill without repeats, and the first among equals.
        """
        check_is_fitted(self)
        held = by_method(X, self.methods_)
        given = read_given(held, self._layout, self.parameter_names_, self._widths)
        rows = list(zip(*(method.fits for method in given), strict=True))
        lengths = np.array([[len(fit) for fit in fits] for fits in rows])
        k = richest_method(lengths, self.weights_)
        return given[k].restore(
            [
                mixed_draws(fits, self.weights_, len(fits[k]), self._seed)
                for fits in rows
            ]
        )

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit, and return the mixture's draws for the same rows, which is in-sample.

        Parameters
        ----------
        X : dict, or array-like of shape (n_sims, n_methods, n_draws, n_params)
            The draws of each method.
        y : array-like of shape (n_sims, n_params)
            The true parameters.
        **params : dict
            Passed to `fit`.

        Returns
        -------
        draws : array-like of shape (n_sims, n_draws, n_params)
            As from `transform`.
        """
        if not self.fit(X, y, **params)._keeps_rows:
            raise ValueError(
                "The labels of X and y name the simulations in another order, and the "
                "mixed draws could lose them. Convert both with as_draws first."
            )
        return self.transform(X)

    def score(self, X: Any, y: Any, *, sample_weight: Any = None) -> float:
        """Return minus the mixture's mean energy score, as every calibrator does.

        Parameters
        ----------
        X : dict, or array-like of shape (n_sims, n_methods, n_draws, n_params)
            The draws of each method, for simulations that `fit` did not see.
        y : array-like of shape (n_sims, n_params)
            The true parameters; each is divided by its standard deviation.
        sample_weight : array-like of shape (n_sims,), default=None
            Importance weights.

        Returns
        -------
        score : float
            Greater is better.
        """
        draws, paired = self._pair_methods(X, y)
        weight = paired.sample_weight(sample_weight)
        return standard_score(self.transform(draws), paired.theta, weight)

    def _pair_methods(self, X: Any, y: Any) -> tuple[dict[Any, Any], Paired]:
        """Return bare draws in the order of the truth; scorers call this too."""
        check_is_fitted(self)
        like, own = self._layout, read_parameters(y, "y")[1] if is_labelled(y) else None
        if (
            self.parameter_names is not None
            and own is not None
            and {*group_columns(own)}.isdisjoint(group_columns(self.parameter_names_))
        ):  # The setting renamed them.
            like = Layout({}).following(like.coordinates)
        found = read_candidates(by_method(X, self.methods_), y, like=like, min_draws=2)
        draws = [paired.draws for paired in found.paired]
        return dict(zip(self.methods_, draws, strict=True)), found.lead

    def save(self, path: FilePath) -> None:
        """Write the fitted calibrator to a file that holds no code.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced only once the new one is complete.
        """
        check_is_fitted(self)
        content = {
            "settings": plain_setting(self.get_params()),
            "methods": self.methods_,
            "parameter_names": self.parameter_names_,
            "named": self._named,
            "variables": self._layout.pack(),
            "coordinates": self._layout.coordinates or None,
            "widths": self._widths,
            "seed": self._seed,
            "report": vars(self.report_),
            **_MIXTURE.pack([self.weights_]),
        }
        write_archive(path, type(self).__name__, content)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a calibrator that `save` wrote; this runs no code from the file.

        Parameters
        ----------
        path : str or path-like
            The file. A damaged or newer one raises a ``ValueError``.

        Returns
        -------
        calibrator : StackingCalibrator
            The fitted calibrator.
        """
        with read_archive(path, cls.__name__) as content:
            self = cls(**content["settings"])
            self.methods_, self._widths = content["methods"], content["widths"]
            (self.weights_,) = Reader(content)(_MIXTURE, methods=len(self.methods_))
            self.parameter_names_ = names = content["parameter_names"]
            self._named, self._seed = content["named"], content["seed"]
            layout = layout_of(tuple(names) if self._named else None)
            known = stored_coordinates(content["coordinates"], len(names))
            self._layout = layout.unpack(content["variables"]).following(known)
            self.report_ = StackingReport(**content["report"])
        return self
