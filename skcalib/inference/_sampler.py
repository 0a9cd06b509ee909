"""A pipeline step from a sampling function, a regressor or an sbi posterior."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from copy import copy
from functools import partial, reduce
from typing import Any, Self

import numpy as np
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from skcalib._core.limits import progress_bar
from skcalib._core.random import draw_seed, make_rng
from skcalib._core.signatures import keywords
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import (
    check_finite,
    check_names,
    check_rows,
    given_names,
)
from skcalib.inference._base import (
    DRAWS_PER_POSTERIOR,
    DRAWS_PER_ROW,
    _row_generators,
    count_or,
)
from skcalib.inference._regressors import RegressorStep
from skcalib.inference._sources import (
    FunctionSource,
    check_data_sets,
    evaluate_one,
    sample_one,
)
from skcalib.interop import (
    Coordinates,
    SbiSource,
    agree,
    as_prior,
    check_same_order,
    check_same_rows,
    is_gaussian,
    is_ragged,
    is_regressor,
    is_sbi_posterior,
    law_log_prob,
    read_parameters,
    sbi_has_density,
    stack_fits,
)
from skcalib.simulation import map_unordered

_SETTING = "settings__"


def _has_density(self: "PosteriorSampler") -> bool:
    if is_regressor(self.sampler):
        return getattr(self, "_has_density", False) or is_gaussian(self.sampler)
    if is_sbi_posterior(self.sampler):
        return sbi_has_density(self.sampler)
    return self.log_density is not None


class PosteriorSampler(RegressorStep):
    """Make a pipeline step, from data to draws, of an inference method that you have.

    Parameters
    ----------
    sampler : callable, regressor or sbi posterior
        A function ``sampler(data, rng, **settings)`` returns draws for one data set,
        in any container that ``simulate`` takes. Like a trained posterior of sbi, it
        needs no ``fit``. A regressor must :doc:`predict a spread </regression>`; a
        clone is fitted for each parameter, or one for all if it has several outputs.
        Wrap one that is fitted already in ``FrozenEstimator``.
    settings : dict, default=None
        Keyword arguments of the function, or of the sbi posterior's ``sample``. A
        search reaches each as ``settings__<name>``, and a regressor's own parameters
        as ``sampler__<name>``.
    log_density : callable, default=None
        For a function, the density of its draws: ``log_density(data, theta)`` maps one
        data set and theta (m, n_params) to (m,). It gets the settings that it names.
    parameter_names : sequence of str, default=None
        One name for each parameter, such as ``sims.parameter_names``, to take from a
        function's named draws. By default they are the columns of a DataFrame ``y``.
    n_draws : int, default=None
        Draws for each data set. It is passed to a function that has an argument of
        this name; the draws of any other are thinned to it. None keeps all that a
        function returns, and otherwise means 200, or 10,000 in ``sample_posterior``.
    n_simulations : int, default=None
        The number of rows that a regressor learns from; None is all.
    cv : int, splitter or list of splits, default=5
        The folds of a regressor's ``fit_transform``, which must test each row once. A
        number gives random folds, of whole ``groups`` if there are any.
    vectorized : bool, default=False
        Whether the simulator that ``sample_posterior`` gets takes batches.
    n_jobs : int, default=None
        The number of joblib workers that share the data sets.
    random_state : int, Generator or RandomState, default=None
        Seeds the draws. A data set gets the same ones whatever rows come with it.

    Attributes
    ----------
    regressors_ : list of estimators
        The fitted regressors; only if ``sampler`` is one.
    n_features_in_ : int
        The size of one data set.

    Examples
    --------
    >>> def sampler(data, rng, width=1.0):
    ...     return rng.normal(data / 2, width * 0.5**0.5, size=(99, 1))
    >>> step = PosteriorSampler(sampler).set_params(settings__width=0.5)
    >>> step.transform([[0.3], [1.2]]).shape
    (2, 99, 1)
    """

    _takes_many_theta = True  # Tells log_prob_from that one call will do.

    __metadata_request__fit = {"sample_weight": True, "groups": True}

    def __init__(
        self,
        sampler: Any,
        *,
        settings: Mapping[str, Any] | None = None,
        log_density: Callable[..., Any] | None = None,
        parameter_names: Sequence[str] | None = None,
        n_draws: int | None = None,
        n_simulations: int | None = None,
        cv: Any = 5,
        vectorized: bool = False,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.sampler = sampler
        self.settings = settings
        self.log_density = log_density
        self.parameter_names = parameter_names
        self.n_draws = n_draws
        self.n_simulations = n_simulations
        self.cv = cv
        self.vectorized = vectorized
        self.n_jobs = n_jobs
        self.random_state = random_state

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; with ``deep``, each ``settings__<name>`` too."""
        params = super().get_params(deep=deep)
        if deep and not is_regressor(self.sampler):
            given = self.settings if isinstance(self.settings, Mapping) else {}
            settings = {**keywords(self.sampler), **given}
            params.update({_SETTING + k: v for k, v in settings.items()})
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, and single settings as ``settings__<name>``."""
        keys = [key for key in params if key.startswith(_SETTING)]
        settings = {key.removeprefix(_SETTING): params.pop(key) for key in keys}
        if not hasattr(params.get("sampler", self.sampler), "set_params"):
            for key in params:
                if key.startswith("sampler__"):
                    name = key.removeprefix("sampler__")
                    raise ValueError(f"Set {key} as {_SETTING}{name}.")
        super().set_params(**params)
        if settings:
            self.settings = {**(self.settings or {}), **settings}
        return self

    def fit(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Fit a regressor; for any other sampler, only note the names and shapes.

        Parameters
        ----------
        X : array-like of shape (n_sims, ...)
            The simulated data.
        y : array-like of shape (n_sims, n_params), default=None
            The parameters that generated them; only a regressor needs them.
        sample_weight : array-like of shape (n_sims,), default=None
            Weights for a regressor's ``fit``. With metadata routing on, it must
            request them.
        groups : array-like of shape (n_sims,), default=None
            Labels of the rows that a regressor's folds must keep together.

        Returns
        -------
        self : estimator
            The fitted estimator.
        """
        if is_regressor(self.sampler):
            self._fit_regressor(X, y, sample_weight, groups)
            return self
        self._source(DRAWS_PER_ROW)
        data = check_data_sets(X)
        check_same_rows(X, y, ("X", "y"))
        theta = (
            None
            if y is None
            else check_rows(read_parameters(y, "y")[0], "y", len(data))
        )
        self._note_names(X, y)
        check_same_order(self._names(), self._theta_names, "y")
        # The default names tell the size of a draw.
        size = 0 if theta is None else theta[0].size
        self._default_names = check_names(None, None, size) or None
        self._seed = self._new_seed()
        self._coordinates: Coordinates = ()
        self.data_shape_: Any = None if is_ragged(data) else data.shape[1:]
        self.n_features_in_ = int(np.prod(data.shape[1:]))
        return self

    def transform(self, X: Any) -> Array:
        """Draw from the posterior given each data set.

        Parameters
        ----------
        X : array-like of shape (n_sims, ...)
            Data sets; for a single one, pass ``observed[None]``.

        Returns
        -------
        draws : ndarray of shape (n_sims, n_draws, n_params)
            Draws, independent between rows. Fits of unequal length are thinned to the
            shortest, with a warning.
        """
        if is_regressor(self.sampler):
            law, keys = self._predict(X)
            n_draws = count_or(self.n_draws, "n_draws", DRAWS_PER_ROW)
            return law.draw(n_draws, _row_generators(keys, self._seed))
        return self._sample_rows(X)[0]

    def fit_transform(
        self, X: Any, y: Any = None, *, sample_weight: Any = None, groups: Any = None
    ) -> Array:
        """Fit and draw; a regressor's draws are out of fold, from ``cv`` more fits.

        Parameters
        ----------
        X : array-like of shape (n_sims, ...)
            The simulated data.
        y : array-like of shape (n_sims, n_params), default=None
            The parameters that generated them.
        sample_weight, groups : array-like of shape (n_sims,), default=None
            As for `fit`.

        Returns
        -------
        draws : ndarray of shape (n_sims, n_draws, n_params)
            Draws that have not seen their row's parameters.
        """
        if is_regressor(self.sampler):
            fitted = self._fit_regressor(X, y, sample_weight, groups)
            return self._out_of_fold(X, *fitted, groups)
        # Later steps learn from these draws, so later ones must have their order.
        draws, self._coordinates = self.fit(X, y)._sample_rows(X)
        return draws

    def sample_posterior(self, prior: Any, simulator: Any, observed: Any) -> Array:
        """Draw from the posterior given the observed data.

        Parameters
        ----------
        prior : distribution, list, dict or callable
            Any prior that `skcalib.simulate` takes.
        simulator : callable
            ``simulator(theta, rng)``; only a regressor calls it.
        observed : array-like
            One data set.

        Returns
        -------
        draws : ndarray of shape (n_draws, n_params)
            Draws from the approximate posterior.
        """
        if is_regressor(self.sampler):
            return super().sample_posterior(prior, simulator, observed)
        prior = as_prior(prior)
        check_same_order(self._names(), prior.names, "the prior")
        names = check_names(
            None, self._names() or prior.names, prior.count_parameters()
        )
        self.n_simulator_calls_ = 0
        draws, _ = self._sample(check_data_sets([observed]), names, DRAWS_PER_POSTERIOR)
        return draws[0]

    @available_if(_has_density)
    def log_prob(self, data: Any, theta: Any) -> Array:
        """Return the log density of the approximate posteriors.

        It exists for a function with ``log_density``, a regressor with ``return_std``
        or ``pred_dist``, and an sbi posterior whose density is normalised, as NPE's is.

        Parameters
        ----------
        data : array-like of shape (n_sims, ...)
            Data sets.
        theta : array-like of shape (n_sims, n_params) or (n_sims, m, n_params)
            For each data set, one point or several, such as its draws.

        Returns
        -------
        log_prob : ndarray of shape (n_sims,) or (n_sims, m)
            The log density at each point.
        """
        learns = is_regressor(self.sampler)
        check_same_rows(data, theta, ("data", "theta"))
        law, rows = self._predict(data) if learns else (None, self._data_sets(data))
        theta = check_rows(self._in_fitted_order(theta), "theta", len(rows))
        check_finite(theta, "theta")
        points = theta if theta.ndim == 3 else theta.reshape(len(rows), 1, -1)
        if learns:
            values = law_log_prob(law, points, type(self.sampler).__name__)
        else:
            call = partial(evaluate_one, self._source(DRAWS_PER_ROW))
            values = np.array(self._map(call, rows, points))
        return values if theta.ndim == 3 else values[:, 0]

    def _source(self, default_draws: int) -> FunctionSource | SbiSource:
        self._refuse("a sampler that is not fitted here", "n_simulations")
        n_draws = count_or(self.n_draws, "n_draws", default_draws)
        if not isinstance(self.settings, Mapping | None):
            raise TypeError(f"settings must be a dict; got {self.settings!r}.")
        settings = dict(self.settings or {})
        if is_sbi_posterior(self.sampler):
            self._refuse("an sbi posterior", "log_density")
            return SbiSource(self.sampler, settings, n_draws)
        if not callable(self.sampler):
            raise TypeError(
                "sampler must be a function sampler(data, rng), a probabilistic "
                "regressor, or the posterior that sbi's build_posterior returns; got "
                f"{type(self.sampler).__name__}."
            )
        wanted = keywords(self.sampler)
        if "n_draws" in wanted and self.n_draws is not None:
            settings["n_draws"] = n_draws
        elif wanted.get("n_draws", 0) is None:
            settings.setdefault("n_draws", n_draws)
        return FunctionSource(self.sampler, settings, self.log_density)

    def _renewed(self, n_draws: int, rng: np.random.Generator) -> Self:
        twin = super()._renewed(n_draws, rng)
        if not (is_regressor(self.sampler) or is_sbi_posterior(self.sampler)):
            twin.n_draws = self.n_draws  # The length of a run may be part of its fault.
        return twin

    def _sample_rows(self, X: Any) -> tuple[Array, Coordinates]:
        names = self._names() or getattr(self, "_default_names", None)
        known = getattr(self, "_coordinates", ())
        return self._sample(self._data_sets(X), names, DRAWS_PER_ROW, known)

    def _sample(
        self,
        data: Array,
        names: list[str] | None,
        default_draws: int,
        known: Coordinates = (),
    ) -> tuple[Array, Coordinates]:
        call = partial(sample_one, self._source(default_draws), names, known)
        fits, labels = zip(*self._map(call, data), strict=True)
        check_finite(np.array([np.abs(f).max(initial=0) for f in fits]), "The draws")
        if len(widths := {fit.shape[1] for fit in fits}) > 1:
            raise ValueError(
                f"Every fit must have the same number of parameters; got {widths}."
            )
        return stack_fits(list(fits), self.n_draws), reduce(agree, labels)

    def _map(self, call: Callable[..., Any], data: Array, *more: Array) -> list[Any]:
        seed = self._seed if hasattr(self, "_seed") else self._new_seed()
        rngs = _row_generators(data, seed)
        items = list(zip(range(len(data)), data, rngs, *more, strict=True))
        run = map_unordered(call, items, n_jobs=self.n_jobs, chunked=True)
        with closing(run), progress_bar("Posteriors", len(items), unit="fit") as bar:
            results = dict(bar.over(run))
        return [results[i] for i in range(len(items))]

    def _new_seed(self) -> int:
        return draw_seed(make_rng(self.random_state, "posterior sampler"))

    def _names(self) -> list[str] | None:
        fitted = getattr(self, "_theta_names", None)
        if is_regressor(self.sampler):
            return fitted
        return given_names(None, self.parameter_names) or fitted

    def _data_sets(self, X: Any) -> Array:
        data = self._read_data(X)
        if getattr(self, "data_shape_", None) is not None:
            self._check_shape(data)
        return check_data_sets(data)

    def __sklearn_clone__(self) -> Self:
        # A trained network or a compiled model is shared: a copy for each fit of a
        # search is slow, and fails if it holds a lock.
        if is_regressor(self.sampler):
            return super().__sklearn_clone__()
        bare = copy(self)
        bare.sampler = bare.log_density = None
        twin = super(PosteriorSampler, bare).__sklearn_clone__()
        twin.sampler, twin.log_density = self.sampler, self.log_density
        return twin

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.target_tags.required = is_regressor(self.sampler)
        inputs = tags.input_tags
        inputs.allow_nan = inputs.string = not tags.requires_fit
        if tags.requires_fit:
            own = get_tags(self.sampler).input_tags
            inputs.allow_nan, inputs.sparse = own.allow_nan, own.sparse
        return tags
