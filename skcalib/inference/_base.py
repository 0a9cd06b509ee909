"""What the inference algorithms share."""

from collections import Counter
from copy import copy
from hashlib import blake2b
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from skcalib._core.base import PosteriorEstimator
from skcalib._core.energy import standard_score
from skcalib._core.limits import Limit, progress_bar
from skcalib._core.notes import warn
from skcalib._core.random import draw_seed, make_rng
from skcalib._core.settings import check_count
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import (
    as_floats,
    check_draws,
    check_finite,
    check_rows,
    check_sample_weight,
)
from skcalib.inference._simulator import CountedSimulator, flatten
from skcalib.interop import (
    Prior,
    Structure,
    as_prior,
    check_same_rows,
    is_labelled,
    read_data_sets,
    read_parameters,
)
from skcalib.simulation import data_bytes

DEFAULT_BUDGET = 1000
DRAWS_PER_ROW = 200
DRAWS_PER_POSTERIOR = 10_000
_BUDGET = Limit(
    100_000_000,
    "simulations",
    "Lower n_simulations; a sequential algorithm needs far fewer.",
)


class Algorithm(BaseEstimator):
    """Turns a prior, a simulator and observed data into posterior draws."""

    _published: dict[str, Any] = {}

    n_simulations: int | None
    n_draws: int | None
    vectorized: bool
    random_state: RandomState

    @classmethod
    def published(cls, **params: Any) -> Self:
        """Return the algorithm as Lueckmann et al. (2021) set it for their benchmark.

        Parameters
        ----------
        **params : dict
            Other arguments of the constructor, such as ``n_simulations``.

        Returns
        -------
        algorithm : estimator
            A new, unfitted estimator.
        """
        return cls(**{**cls._published, **params})

    def sample_posterior(self, prior: Any, simulator: Any, observed: Any) -> Array:
        """Simulate, and draw from the posterior given the observed data.

        Sets ``n_simulator_calls_``. Simulations that hold NaN or infinity count
        against the budget, and are otherwise left out.

        Parameters
        ----------
        prior : distribution, list, dict or callable
            Any prior that `skcalib.simulate` takes.
        simulator : callable
            ``simulator(theta, rng)``, with ``theta`` of shape (n_params,), or
            (n, n_params) if ``vectorized``.
        observed : array-like
            One data set, shaped as the simulator's output.

        Returns
        -------
        draws : ndarray of shape (n_draws, n_params)
            Draws from the approximate posterior.
        """
        budget = count_or(self.n_simulations, "n_simulations", DEFAULT_BUDGET)
        n_draws = count_or(self.n_draws, "n_draws", DRAWS_PER_POSTERIOR)
        if not getattr(self, "exceeds_budget", False):
            _BUDGET.check(budget, type(self).__name__)
        counted = CountedSimulator(simulator, vectorized=self.vectorized, budget=budget)
        rng = make_rng(self.random_state, "sample_posterior")
        with progress_bar(type(self).__name__):
            draws = self._run(as_prior(prior), counted, observed, budget, n_draws, rng)
        self.n_simulator_calls_ = counted.n_calls
        return draws

    def _run(
        self,
        prior: Prior,
        simulator: CountedSimulator,
        observed: Any,
        budget: int,
        n_draws: int,
        rng: np.random.Generator,
    ) -> Array:
        raise NotImplementedError


class AmortizedAlgorithm(Algorithm, PosteriorEstimator):
    """Learns once from simulations of the prior, then serves any data.

    A subclass defines ``_learn`` and ``_draw``, which see flat float64 arrays.
    """

    __metadata_request__score = {"sample_weight": True}

    cv: Any

    def _check_run(self, prior: Prior, budget: int) -> None:
        """Refuse what cannot work, before any simulation is spent."""

    def _learn(
        self, data: Array, theta: Array, prior: Prior | None, rng: np.random.Generator
    ) -> None:
        raise NotImplementedError

    def _draw(
        self, data: Array, n_draws: int, rngs: list[np.random.Generator]
    ) -> Array:
        """Return (n_rows, n_draws, n_params), each row by its own generator."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from the first ``n_simulations`` simulations of the prior.

        Parameters
        ----------
        X : array-like of shape (n_sims, ...)
            The simulated data.
        y : array-like of shape (n_sims, n_params)
            The parameters that generated them.

        Returns
        -------
        self : estimator
            The fitted estimator.
        """
        return self._fit(X, y, None)

    def _fit(self, X: Any, y: Any, prior: Prior | None) -> Self:
        data, theta = _check_simulations(X, y)
        n_used = self._count_used(len(data))
        rng = make_rng(self.random_state, "amortized fit")
        self._seed, self._training_shape = draw_seed(rng), data.shape[1:]
        with progress_bar(f"Fitting {type(self).__name__}"):
            self._learn(flatten(data[:n_used]), theta[:n_used].copy(), prior, rng)
        self._note_names(X, y)
        self.data_shape_ = data.shape[1:]
        self.n_features_in_ = int(np.prod(self.data_shape_))
        self.n_simulations_ = n_used
        return self

    def _count_used(self, n_sims: int) -> int:
        n_used = count_or(self.n_simulations, "n_simulations", n_sims, minimum=2)
        if n_used > n_sims:
            raise ValueError(
                f"n_simulations={n_used}, but fit got only {n_sims} simulations. "
                "Lower it or simulate more; in a search, each fit sees only the "
                "training folds."
            )
        return n_used

    def transform(self, X: Any) -> Array:
        """Draw from the posterior given each data set.

        A data set gets the same draws whatever rows come with it. Draws are
        independent between rows, also between repeats of one data set.

        Parameters
        ----------
        X : array-like of shape (n_sims, ...)
            Data sets; for a single one, pass ``observed[None]``.

        Returns
        -------
        draws : ndarray of shape (n_sims, n_draws, n_params)
            Draws from the approximate posteriors.
        """
        data = self._check_data(X)
        n_draws = count_or(self.n_draws, "n_draws", DRAWS_PER_ROW)
        with progress_bar("Sampling posteriors"):
            return self._draw(data, n_draws, _row_generators(data, self._seed))

    @progress_bar("Fitting folds")
    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit, and return for each row draws that have not seen its parameters.

        The rows that ``fit`` uses get their draws from ``cv`` more fits, each without
        one fold. So the result differs from ``fit(X, y).transform(X)``, and a
        calibrator can learn from it.

        Parameters
        ----------
        X : array-like of shape (n_sims, ...)
            The simulated data.
        y : array-like of shape (n_sims, n_params)
            The parameters that generated them.

        Returns
        -------
        draws : ndarray of shape (n_sims, n_draws, n_params)
            Out-of-fold draws.
        """
        n_folds = check_count(self.cv, "cv", minimum=2)
        n_draws = count_or(self.n_draws, "n_draws", DRAWS_PER_ROW)
        n_used = self.fit(X, y).n_simulations_
        data, theta = _check_simulations(X, y)
        rng = make_rng(self._seed, "folds")
        draws = np.empty((len(data), n_draws, theta.shape[1]))
        if n_used < len(data):
            draws[n_used:] = self.transform(data[n_used:])
        for fold in np.array_split(rng.permutation(n_used), min(n_folds, n_used)):
            rest = np.setdiff1d(np.arange(n_used), fold)
            part = clone(self).set_params(
                n_simulations=None, random_state=draw_seed(rng)
            )
            draws[fold] = part.fit(data[rest], theta[rest]).transform(data[fold])
        return draws

    def score(self, X: Any, y: Any, *, sample_weight: Any = None) -> float:
        """Return minus the mean energy score, each parameter over its sd in ``y``.

        Parameters
        ----------
        X : array-like of shape (n_sims, ...)
            Held-out simulated data.
        y : array-like of shape (n_sims, n_params)
            The parameters that generated them.
        sample_weight : array-like of shape (n_sims,), default=None
            Importance weights.

        Returns
        -------
        score : float
            Greater is better.
        """
        for name, rows in {"X": X, "sample_weight": sample_weight}.items():
            check_same_rows(rows, y, (name, "y"))
        draws, theta = check_draws(self.transform(X), self._in_fitted_order(y))
        weight = check_sample_weight(sample_weight, len(theta))
        return standard_score(draws, theta, weight)

    def _renewed(self, n_draws: int, rng: np.random.Generator) -> Self:
        """Return a twin that shares the fit, and gives that many other draws."""
        twin = copy(self)
        twin.n_draws, twin._seed = n_draws, draw_seed(rng)
        return twin

    def _note_names(self, X: Any, y: Any) -> None:
        self._data_names = read_data_sets(X, "X").structure if is_labelled(X) else None
        self._theta_names = read_parameters(y, "y")[1] if is_labelled(y) else None

    def _in_fitted_order(self, y: Any) -> Any:
        return y if y is None else read_parameters(y, "y", self._names())[0]

    def _names(self) -> list[str] | None:
        return self._theta_names

    def _read_data(self, X: Any) -> Array:
        """Return data sets with their labels in the order that fit saw."""
        fitted = Structure.of(getattr(self, "_data_names", None))
        return read_data_sets(X, "X").like(fitted, "X").values

    def _check_data(self, X: Any) -> Array:
        check_is_fitted(self, "data_shape_")
        data = as_floats(self._read_data(X), "X")
        self._check_shape(data)
        check_finite(data, "X")
        return flatten(data)

    def _check_shape(self, data: Array) -> None:
        shape = self.data_shape_
        if data.ndim == 0 or data.shape[1:] != shape or data.shape[0] == 0:
            raise ValueError(
                f"X has {int(np.prod(data.shape[1:]))} features, but "
                f"{type(self).__name__} is expecting {self.n_features_in_} features as "
                f"input: X must hold rows of shape {shape}; got shape {data.shape}. "
                "Reshape your data; for one data set, pass observed[None]."
            )

    def _run(
        self,
        prior: Prior,
        simulator: CountedSimulator,
        observed: Any,
        budget: int,
        n_draws: int,
        rng: np.random.Generator,
    ) -> Array:
        self._check_run(prior, check_count(budget, "n_simulations", minimum=2))
        theta = prior.sample(budget, rng)
        # A wrong shape should not cost the whole budget.
        first = simulator(theta[:1], rng)
        row = simulator.read(observed, first).ravel()
        data = np.concatenate([first, simulator(theta[1:], rng)])
        data, theta = drop_failed(data, theta)
        fitted = clone(self).set_params(n_simulations=None)._fit(data, theta, prior)
        for name in vars(fitted).keys() - self.get_params(deep=False):
            setattr(self, name, getattr(fitted, name))
        self._data_names, self._theta_names = simulator.structure, prior.names
        return self._draw(row[None], n_draws, [rng])[0]


def count_or(value: Any, name: str, default: int, *, minimum: int = 1) -> int:
    """Return a count that may be left as None."""
    return default if value is None else check_count(value, name, minimum=minimum)


def drop_failed(data: Array, theta: Array) -> tuple[Array, Array]:
    """Leave out the simulations that hold NaN or infinity, with a warning."""
    finite = np.isfinite(flatten(data)).all(axis=1)
    if not finite.any():
        raise ValueError(f"All {len(data)} simulations hold NaN or infinity.")
    if not finite.all():
        warn(
            f"{np.sum(~finite)} of {len(data)} simulations hold NaN or infinity, and "
            "were left out. That biases a learned likelihood if failure depends on "
            "the parameters.",
            stacklevel=4,
        )
    return data[finite], theta[finite]


def need_density(prior: Prior, algorithm: Algorithm) -> None:
    """Refuse a prior without a density, before any simulation is spent."""
    need_continuous(prior, algorithm)
    if not prior.has_density:
        raise ValueError(
            f"{type(algorithm).__name__} needs the prior's density. Give the prior as "
            "SciPy or PyTorch distributions, not as a function."
        )


def need_continuous(prior: Prior, algorithm: Algorithm) -> None:
    """Refuse discrete parameters, which small moves always take off the support."""
    theta = prior.sample(50, make_rng(0, "continuity"))
    repeats = np.any(np.diff(np.sort(theta, axis=0), axis=0) == 0, axis=0)
    discrete = repeats & np.all(theta == np.round(theta), axis=0)
    if discrete.any():
        raise ValueError(
            f"{type(algorithm).__name__} needs continuous parameters, and parameter "
            f"{np.argmax(discrete)} (counting from 0) is discrete. Use "
            "RejectionABC or RandomForestABC."
        )


def likelihood_weights(log_likelihood: Array) -> Array:
    """Normalise likelihoods to sum to one."""
    if not np.isfinite(log_likelihood.max()):
        raise ValueError(
            "The estimated likelihood of the data is zero at every parameter tried. "
            "Check that the data resemble the simulations."
        )
    return softmax(log_likelihood)


def _check_simulations(X: Any, y: Any) -> tuple[Array, Array]:
    data = as_floats(read_data_sets(X, "X").values, "X")
    theta = check_targets(X, y, data.shape)
    check_finite(data, "X")
    return data, theta


def check_targets(X: Any, y: Any, shape: tuple[int, ...]) -> Array:
    """Return the parameters (n_sims, n_params) behind data X of a given shape."""
    if y is None:
        raise ValueError(
            "fit requires y to be passed, but the target y is None. y holds the "
            "parameters that generated each row of the data X."
        )
    check_same_rows(X, y, ("X", "y"))
    if (n_sims := (*shape, 1)[0]) < 2:
        raise ValueError(
            f"X must hold at least 2 simulations, one a row; got shape {shape} "
            f"(n_samples={n_sims})."
        )
    if 0 in shape:
        raise ValueError(
            f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )
    theta = check_rows(read_parameters(y, "y")[0], "y", n_sims)
    if theta.ndim > 2 or 0 in theta.shape:
        raise ValueError(
            f"y must be (n_sims, n_params); got shape {theta.shape}. The order of the "
            "arguments is fit(data, theta)."
        )
    check_finite(theta, "y")
    return flatten(theta)


def _row_generators(data: Array, seed: int) -> list[np.random.Generator]:
    """Seed each row by its values, and by how often they have come before."""
    seen: Counter[bytes] = Counter()
    rngs = []
    for row in data:
        # Equal numbers get equal seeds, whatever their dtype or the sign of a zero.
        row = row if np.asarray(row).dtype.kind in "OU" else row + np.float64(0)
        key = blake2b(data_bytes(row), digest_size=16).digest()
        rngs.append(np.random.default_rng([seed, seen[key], int.from_bytes(key)]))
        seen[key] += 1
    return rngs
