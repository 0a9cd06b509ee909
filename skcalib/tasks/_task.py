"""A model together with the means of computing its posterior."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from skcalib._core.bounds import check_bounds
from skcalib._core.random import make_rng
from skcalib._core.settings import check_count
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import as_floats, check_finite, check_names
from skcalib.interop import (
    DataSets,
    Layout,
    Posterior,
    Structure,
    as_prior,
    check_same_rows,
    is_labelled,
    read_data_set,
    read_data_sets,
    read_observation,
    read_points,
    with_names,
)
from skcalib.tasks._models.derivative import differences
from skcalib.tasks._reference.general import general_reference
from skcalib.tasks._reference.tempering import Target

_N_OBSERVATIONS = 10


class Task:
    """A prior and a simulator, with a reference posterior for any observation.

    Parameters
    ----------
    prior : SciPy distribution, or a list or dict of them
        Anything that `skcalib.simulate` takes. The log posterior and the general
        reference sampler need its density.
    simulator : callable
        ``simulator(theta, rng) -> data`` for a 1-D ``theta``.
    log_likelihood : callable, optional
        ``log_likelihood(theta, x) -> float``, up to a term free of ``theta``. It is
        only called inside the prior's support, and returns ``-inf`` where ``x`` is
        impossible.
    name : str, default="custom"
        The task's label in tables. It also seeds `observations`.
    vectorized : bool, default=False
        Whether ``simulator``, ``log_likelihood`` and ``grad_log_posterior`` take
        ``theta`` of shape (n, n_params) and return n rows. ``x`` is always one
        observation. This makes references many times faster.
    grad_log_posterior : callable, optional
        ``grad_log_posterior(theta, x)``, shaped like ``theta``. The default is
        central differences.
    reference : callable, optional
        ``reference(x, n_draws, rng) -> (n_draws, n_params)``, an exact sampler to use
        in place of the general one.
    sampler : callable, optional
        ``sampler(data, rng)``, an approximate inference that belongs to the model.
    parameter_names : list of str, optional
        The default is the prior's names.
    bounds : list of (low, high), optional
        The support of a prior that does not know its own.
    data_shape : tuple of int, optional
        The shape of one observation. If given, each ``x`` must be finite and have it.
    observations, true_parameters : array-like, optional
        Observations to use in place of ten simulated ones and, if known, the
        parameters behind them.

    Attributes
    ----------
    name, prior, sampler, data_shape
        As given.
    parameter_names : list of str
    bounds : ndarray of shape (n_params, 2)
        Infinite where there is no limit.

    Examples
    --------
    >>> from scipy import stats
    >>> from skcalib.tasks import Task
    >>> task = Task(
    ...     {"rate": stats.gamma(2)},
    ...     lambda theta, rng: rng.poisson(theta, size=(len(theta), 5)),
    ...     lambda theta, x: stats.poisson.logpmf(x, theta).sum(axis=1),
    ...     vectorized=True,
    ... )
    >>> task.reference_posterior([3, 1, 4, 1, 5], n_draws=1000, random_state=0).shape
    (1000, 1)
    """

    def __init__(
        self,
        prior: Any,
        simulator: Callable[..., Any],
        log_likelihood: Callable[..., Any] | None = None,
        *,
        name: str = "custom",
        vectorized: bool = False,
        grad_log_posterior: Callable[..., Any] | None = None,
        reference: Callable[..., Any] | None = None,
        sampler: Callable[..., Any] | None = None,
        parameter_names: Sequence[str] | None = None,
        bounds: Any = None,
        data_shape: tuple[int, ...] | None = None,
        observations: Any = None,
        true_parameters: Any = None,
    ) -> None:
        if not callable(simulator) or not (
            log_likelihood is None or callable(log_likelihood)
        ):
            raise TypeError(
                "Task(prior, simulator, log_likelihood, name=...) needs two functions "
                f"after the prior; got {simulator!r} and {log_likelihood!r}."
            )
        self.name = name
        self.prior = prior
        self.sampler = sampler
        self.data_shape = data_shape
        self._prior = with_names(as_prior(prior), parameter_names)
        self._simulator = simulator
        self._log_likelihood = log_likelihood
        self._gradient = grad_log_posterior
        self._reference = reference
        self._vectorized = vectorized

        n_params = self._prior.sample(2, make_rng(0, "task")).shape[1]
        names = self._prior.names if parameter_names is None else parameter_names
        self.parameter_names = check_names(None, names, n_params)
        self.bounds = check_bounds(self._prior.bounds, n_params)
        if bounds is not None:
            self.bounds = check_bounds(bounds, n_params)
        if observations is not None or true_parameters is not None:
            self._cases = self._check_cases(observations, true_parameters)

    def __repr__(self) -> str:
        return f"Task(name={self.name!r}, parameter_names={self.parameter_names})"

    @property
    def has_reference(self) -> bool:
        """Whether `reference_posterior` is available."""
        has_density = self._log_likelihood is not None and self._prior.has_density
        return self._reference is not None or has_density

    @property
    def observations(self) -> Array:
        """Fixed observations, of shape (n_observations, ...); ten unless given."""
        return self._cases[0].copy()

    @property
    def true_parameters(self) -> Array | None:
        """The (n_observations, n_params) values behind `observations`, if known."""
        theta = self._cases[1]
        return None if theta is None else theta.copy()

    def simulator(self, theta: Any, rng: RandomState = None) -> Array:
        """Simulate one data set for each row of ``theta``.

        Parameters
        ----------
        theta : array-like of shape (n_params,) or (n, n_params)
        rng : Generator, int or None

        Returns
        -------
        data : ndarray of shape (...) or (n, ...)
        """
        rows, single = self._check_theta(theta)
        rng = np.random.default_rng(rng)
        data = self._call(self._simulator, "simulator", rows, rng)
        return data[0] if single else data

    def log_likelihood(self, theta: Any, x: Any) -> Any:
        """Return the log likelihood of one observation, up to a term free of ``theta``.

        Parameters
        ----------
        theta : array-like of shape (n_params,) or (n, n_params)
        x : array-like
            One observation.

        Returns
        -------
        log_likelihood : float or ndarray of shape (n,)
        """
        rows, single = self._check_theta(theta)
        values = self._likelihood(rows, self._check_observation(x))
        return values[0] if single else values

    def log_posterior(self, theta: Any, x: Any) -> Any:
        """Return the log prior plus the log likelihood; it is not normalised.

        Parameters
        ----------
        theta : array-like of shape (n_params,) or (n, n_params)
        x : array-like
            One observation.

        Returns
        -------
        log_posterior : float or ndarray of shape (n,)
            ``-inf`` outside the support.
        """
        rows, single = self._check_theta(theta)
        x = self._check_observation(x)
        self._require_likelihood()
        values = np.array(self._prior.log_prob(rows), dtype=float)
        low, high = self.bounds.T
        values[np.any((rows < low) | (rows > high), axis=1)] = -np.inf
        inside = values > -np.inf
        if inside.any():
            values[inside] += self._likelihood(rows[inside], x)
        return values[0] if single else values

    def grad_log_posterior(self, theta: Any, x: Any) -> Array:
        """Return the gradient of `log_posterior` with respect to ``theta``.

        Parameters
        ----------
        theta : array-like of shape (n_params,) or (n, n_params)
        x : array-like
            One observation.

        Returns
        -------
        gradient : ndarray shaped like ``theta``
            It has no meaning outside the support.
        """
        rows, single = self._check_theta(theta)
        x = self._check_observation(x)
        if self._gradient is None:
            sample = self._prior.sample(200, make_rng(0, "task"))
            spread = np.subtract(*np.percentile(sample, [75, 25], axis=0))
            room = np.minimum(rows - self.bounds[:, 0], self.bounds[:, 1] - rows)
            steps = np.minimum(0.01 * spread, 0.02 * np.abs(room))
            gradient = differences(partial(self.log_posterior, x=x), rows, steps)
        else:
            gradient = self._call(self._gradient, "grad_log_posterior", rows, x)
        return gradient.reshape(rows.shape[single:])

    def reference_posterior(
        self, x: Any, *, n_draws: int = 10_000, random_state: RandomState = None
    ) -> Array:
        """Return independent draws from the posterior given ``x``.

        Unless the task has a sampler of its own, tempering finds the posterior and
        rejection sampling draws from it, for up to 50 continuous parameters. No search
        is sure to find an isolated mode that fills a tiny share of the prior.

        Parameters
        ----------
        x : array-like
            One observation.
        n_draws : int, default=10_000
        random_state : int, Generator, RandomState or None
            In a loop over observations, pass one Generator: a repeated integer repeats
            the noise, which ties the references together.

        Returns
        -------
        draws : ndarray of shape (n_draws, n_params)

        Raises
        ------
        RuntimeError
            If the sampler cannot confirm that it has converged.
        """
        x = self._check_observation(x)
        n_draws = check_count(n_draws, "n_draws")
        rng = make_rng(random_state, "reference_posterior")
        if self._reference is None:
            self._require_likelihood()
            target = Target(self._prior, partial(self._likelihood, x=x), self.bounds)
            n_scouts = 300_000 if self._vectorized else 10_000
            return general_reference(target, n_draws, rng, n_scouts=n_scouts)
        draws = as_floats(self._reference(x, n_draws, rng), "The reference")
        return _check_reference(draws, n_draws, self.bounds)

    @cached_property
    def _cases(self) -> tuple[Array, Array | None]:
        """Simulate the fixed observations on first use, since that may be slow."""
        rng = make_rng(0, f"observations of {self.name}")
        data, theta = [], []
        for _ in range(20):
            rows = self._prior.sample(_N_OBSERVATIONS, rng)
            for row, x in zip(rows, self.simulator(rows, rng), strict=True):
                if np.isfinite(x).all():
                    theta.append(row)
                    data.append(x)
            if len(data) >= _N_OBSERVATIONS:
                del data[_N_OBSERVATIONS:], theta[_N_OBSERVATIONS:]
                return np.array(data), np.array(theta)
        raise RuntimeError(
            f"Nearly every simulation of task {self.name!r} holds NaN or infinity. "
            "Mend the simulator, or pass observations= to Task."
        )

    def _check_cases(self, observations: Any, theta: Any) -> tuple[Array, Array | None]:
        check_same_rows(observations, theta, ("observations", "true_parameters"))
        observations = self._in_order(observations, "observations")
        if observations is None or np.ndim(observations) == 0:
            raise ValueError("observations must have one row for each observation.")
        data = np.array([self._check_observation(x) for x in np.asarray(observations)])
        if theta is None:
            return data, None
        theta = self._check_theta(theta)[0]
        if len(theta) != len(data):
            raise ValueError(
                "observations and true_parameters must have one row for each "
                f"observation; got shapes {data.shape} and {theta.shape}."
            )
        return data, theta

    def _check_theta(self, theta: Any) -> tuple[Array, bool]:
        """Return a float64 copy with one row for each point, and whether it was 1-D."""
        names = self.parameter_names
        values, own = read_points(theta, "theta")
        if own is not None:
            found = Posterior(np.atleast_2d(values), Layout.from_names(own))
            values = found.matched(
                Layout.from_names(names), "theta", exact=True
            ).reshape(values.shape)
        rows = np.array(values, dtype=float, ndmin=2)
        if rows.shape[1:] != (len(names),):
            raise ValueError(
                f"theta must have shape ({len(names)},) or (n, {len(names)}) for task "
                f"{self.name!r}; got {values.shape}."
            )
        return rows, values.ndim < 2

    def _check_observation(self, x: Any) -> Array:
        if is_labelled(x) and (held := self._structure) is not None:
            return read_observation(x, held.shape, "x", held)
        if self.data_shape is None:
            return np.array(as_floats(x, "x") if hasattr(x, "detach") else x)
        return read_observation(x, tuple(self.data_shape), "x")

    def _require_likelihood(self) -> Callable[..., Any]:
        if self._log_likelihood is None:
            raise ValueError(
                f"Task {self.name!r} has no log likelihood, so its posterior cannot be "
                "computed. Judge draws by simulation, with skcalib.diagnose, or give "
                "Task a log_likelihood."
            )
        return self._log_likelihood

    def _likelihood(self, rows: Array, x: Array) -> Array:
        values = self._call(self._require_likelihood(), "log_likelihood", rows, x)
        if values.size != len(rows):
            raise ValueError(
                "log_likelihood must return one number for each theta; got shape "
                f"{values.shape[1:]} for each. Sum the terms of the data points."
            )
        return values.astype(float).reshape(len(rows))

    def _read_output(self, output: Any) -> DataSets:
        if self._vectorized:
            return read_data_sets(output)
        values, structure = read_data_set(output)
        return DataSets(values[None], structure)

    @cached_property
    def _structure(self) -> Structure | None:
        """The labels of the data, from one seeded call, so that all processes agree."""
        rng = make_rng(0, "labels")
        theta = self._prior.sample(1, rng)
        output = self._simulator(theta if self._vectorized else theta[0], rng)
        return self._read_output(output).structure

    def _in_order(self, data: Any, name: str) -> Any:
        """Return rows of data with any labels in the simulator's order."""
        if not is_labelled(data):
            return data
        return read_data_sets(data, name).like(self._structure, name).values

    def _call(self, function: Any, name: str, rows: Array, argument: Any) -> Array:
        """Apply one of the user's functions to every row."""

        def isolated(theta: Array) -> Array:
            # It may write to its arguments, or return the same buffer every time.
            own = argument.copy() if isinstance(argument, np.ndarray) else argument
            output = function(theta.copy(), own)
            if not is_labelled(output) and not np.ma.isMaskedArray(output):
                return np.asarray(output).copy()
            if name == "simulator":
                values = self._read_output(output).like(self._structure, "data").values
                return np.array(values if self._vectorized else values[0])
            names = self.parameter_names if name.startswith("grad") else None
            return (
                np.array(read_points(output, name, names)[0])
                if names
                else as_floats(output, name)
            )

        if not self._vectorized:
            return np.array([isolated(row) for row in rows])
        result = isolated(rows)
        if result.shape[:1] != (len(rows),):
            raise ValueError(
                f"With vectorized=True, {name} must return one row for each of the "
                f"{len(rows)} rows of theta; got shape {result.shape}."
            )
        return result


def _check_reference(draws: Array, n_draws: int, bounds: Array) -> Array:
    """Refuse what a task's own sampler returned, if it cannot be the posterior."""
    if draws.shape != (n_draws, len(bounds)):
        raise ValueError(
            f"reference must return draws of shape {(n_draws, len(bounds))}; got shape "
            f"{draws.shape}."
        )
    check_finite(draws, "The reference", row="draw")
    low, high = bounds.T.astype(draws.dtype)  # A bound may round outwards in float32.
    outside = np.any((draws < low) | (draws > high), axis=0)
    if outside.any():
        raise ValueError(
            f"reference returned values of parameter {np.argmax(outside)} (counting "
            "from 0) outside the prior's support. Check the order of its columns, and "
            "that it truncates to the prior."
        )
    return draws
