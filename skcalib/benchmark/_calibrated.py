"""An algorithm followed by a calibrator, on one budget."""

from typing import Any

import numpy as np

from skcalib._core.bounds import check_bounds
from skcalib._core.random import draw_seed
from skcalib._core.signatures import signature
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import as_floats
from skcalib.benchmark._algorithms import (
    check_algorithm,
    configure,
    for_run,
    read_draws,
)
from skcalib.inference import (
    DRAWS_PER_ROW,
    Algorithm,
    CountedSimulator,
    count_or,
    drop_failed,
)
from skcalib.interop import (
    Coordinates,
    Prior,
    agree,
    read_fit,
    stack_fits,
    usable_constraints,
)


class Calibrated(Algorithm):
    """Spend part of a budget on an algorithm, and the rest on correcting it.

    The calibrator learns from fresh simulations of the prior. An amortised algorithm,
    one with ``fit`` and ``transform``, is trained once on the rest of the budget. Any
    other runs once for each of those simulations and once for the observed data, and
    the runs share the rest of the budget equally.

    Parameters
    ----------
    algorithm : object
        Anything with ``sample_posterior(prior, simulator, observed)``.
    calibrator : estimator
        Has ``fit(draws, theta)`` and ``transform(draws)``, and gets ``data=`` where
        it names that. If its ``bounds`` or ``constraints`` are None it gets the
        prior's, unless the algorithm's draws break them.
    n_calibration : int, default=None
        Simulations for the calibrator. None is a fifth of the budget, up to 1,000,
        after an amortised algorithm, and 20 after any other.
    n_simulations : int, default=None
        The budget for both steps; None is 1,000.
    n_draws : int, default=None
        None is 10,000.
    vectorized : bool, default=False
        Whether the simulator takes a batch of parameters.
    random_state : int, Generator or RandomState, default=None
        Seeds the simulations, the algorithm, and a calibrator that has no seed.

    Attributes
    ----------
    calibrator_ : estimator
        The fitted calibrator.
    n_simulator_calls_ : int
        The number of simulations that both steps ran.

    Examples
    --------
    >>> from skcalib import ScoringRuleCalibrator, inference, tasks
    >>> task = tasks.get_task("gaussian_mixture")
    >>> both = Calibrated(inference.RejectionABC(), ScoringRuleCalibrator())
    >>> draws = both.sample_posterior(task.prior, task.simulator, [1.0, 2.0])
    >>> draws.shape, both.n_simulator_calls_
    ((10000, 2), 1000)
    """

    def __init__(
        self,
        algorithm: Any,
        calibrator: Any,
        *,
        n_calibration: int | None = None,
        n_simulations: int | None = None,
        n_draws: int | None = None,
        vectorized: bool = False,
        random_state: RandomState = None,
    ) -> None:
        self.algorithm = algorithm
        self.calibrator = calibrator
        self.n_calibration = n_calibration
        self.n_simulations = n_simulations
        self.n_draws = n_draws
        self.vectorized = vectorized
        self.random_state = random_state

    @property
    def exceeds_budget(self) -> bool:
        """Whether the algorithm, and so the pair, may exceed a budget."""
        return getattr(self.algorithm, "exceeds_budget", False)

    def _check_steps(self) -> None:
        check_algorithm(self.algorithm)
        if not _transforms(self.calibrator):
            raise TypeError(
                "calibrator must be an instance with fit and transform, such as "
                f"ScoringRuleCalibrator(); got {self.calibrator!r}."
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
        self._check_steps()
        amortized = _transforms(self.algorithm)
        usual = min(max(budget // 5, 2), 1000) if amortized else 20
        n_held = count_or(self.n_calibration, "n_calibration", usual, minimum=2)
        share = (budget - n_held) // (1 if amortized else n_held + 1)
        if share < 1:
            raise ValueError(
                f"n_calibration={n_held} leaves the algorithm nothing of a budget of "
                f"{budget}. Lower it, or raise the budget."
            )
        data, theta = _simulate(prior, simulator, n_held, rng)
        row = simulator.read(observed, data)[None]
        infer = self._train_once if amortized else self._run_for_each
        fits, draws = infer(prior, simulator, data, row, share, n_draws, rng)
        self.calibrator_ = configure(
            self.calibrator,
            always={},
            if_none={
                "random_state": draw_seed(rng),
                "bounds": _bounds_kept(prior, theta, fits, draws),
                "constraints": _constraints_kept(prior, theta, fits, draws),
            },
        )
        fit, transform = self.calibrator_.fit, self.calibrator_.transform
        fit(fits, theta, **_data_for(fit, data))
        return as_floats(transform(draws[None], **_data_for(transform, row)), "X")[0]

    def _train_once(
        self,
        prior: Prior,
        simulator: CountedSimulator,
        data: Array,
        row: Array,
        budget: int,
        n_draws: int,
        rng: np.random.Generator,
    ) -> tuple[Array, Array]:
        """Return the draws for the calibrator's data, and for the observed row."""
        training = _simulate(prior, simulator, budget, rng)
        settings = len(training[0]), DRAWS_PER_ROW, draw_seed(rng)
        fitted = for_run(self.algorithm, *settings, prior=self._given_prior)
        fitted.fit(*training)
        fits = as_floats(fitted.transform(data), "X")
        if getattr(self.algorithm, "n_draws", n_draws) is None:
            fitted.n_draws = n_draws
        return fits, as_floats(fitted.transform(row), "X")[0]

    def _run_for_each(
        self,
        prior: Prior,
        simulator: CountedSimulator,
        data: Array,
        row: Array,
        budget: int,
        n_draws: int,
        rng: np.random.Generator,
    ) -> tuple[Array, Array]:
        known: Coordinates = ()

        def run(x: Array, n: int) -> Array:
            nonlocal known
            algorithm = for_run(self.algorithm, budget, n, draw_seed(rng))
            part = CountedSimulator(simulator, vectorized=True, budget=budget)
            output = algorithm.sample_posterior(self._given_prior, part, x.copy())
            draws, labels = read_fit(output, prior.names)
            known = agree(known, labels)
            return read_draws(draws, prior.names, "The algorithm's output")

        return stack_fits([run(x, DRAWS_PER_ROW) for x in data]), run(row[0], n_draws)

    def sample_posterior(self, prior: Any, simulator: Any, observed: Any) -> Array:
        """Run the algorithm, fit the calibrator, and return corrected draws.

        Parameters
        ----------
        prior : distribution, list, dict or callable
            Any prior that `skcalib.simulate` takes.
        simulator : callable
            ``simulator(theta, rng)``.
        observed : array-like
            One data set, shaped as the simulator's output.

        Returns
        -------
        draws : ndarray of shape (n_draws, n_params)
            The corrected draws.
        """
        self._given_prior = prior  # A user's algorithm expects it in its own form.
        return super().sample_posterior(prior, simulator, observed)


def _transforms(step: Any) -> bool:
    methods = hasattr(step, "fit") and hasattr(step, "transform")
    return methods and not isinstance(step, type)


def _simulate(
    prior: Prior, simulator: CountedSimulator, n: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    theta = prior.sample(n, rng)
    return drop_failed(simulator(theta, rng), theta)


def _bounds_kept(prior: Prior, *samples: Array) -> Array | None:
    """Return the prior's bounds if every sample lies within them."""
    if prior.bounds is None:
        return None
    low, high = prior.bounds.T
    inside = all(np.all((low <= values) & (values <= high)) for values in samples)
    return prior.bounds if inside else None


def _constraints_kept(prior: Prior, *samples: Array) -> dict[Any, Any] | None:
    """Return the prior's constraints that every sample obeys, by position."""
    if not prior.constraints:
        return None
    points = np.vstack([values.reshape(-1, values.shape[-1]) for values in samples])
    bounds = check_bounds(_bounds_kept(prior, points), points.shape[1])
    kept = usable_constraints(prior, bounds, points)
    return kept.statement(range(points.shape[1])) or None


def _data_for(method: Any, data: Array) -> dict[str, Array]:
    return {"data": data} if "data" in list(signature(method).parameters)[1:] else {}
