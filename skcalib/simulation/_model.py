"""A model: a prior, a simulator and a sampler that belong together."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skcalib._core.random import make_rng
from skcalib._core.result import listing
from skcalib._core.typing import Array, RandomState

NEEDS_SIMULATOR = (
    "A generating program gives data only with its own draws of the prior. To simulate "
    "at other parameters, give from_stan a simulator= as well."
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model:
    """A PyMC, NumPyro or Stan model, in the form that `check` and `calibrate` take.

    `from_pymc`, `from_numpyro` and `from_stan` make one. It stands for its prior,
    simulator and sampler in `simulate`, `check` and `calibrate`.

    Attributes
    ----------
    prior : distribution
        ``prior.sample(n, rng)`` gives (n, n_params).
    simulator : callable
        ``simulator(theta, rng)`` gives a dict with the keys of ``observed``.
    sampler : callable
        ``sampler(data, rng)`` gives one fit in the library's container. It takes a
        dict, or a row of ``Simulations.data``.
    observed : dict of ndarray or None
        The real data.
    log_likelihood : callable
        ``log_likelihood(theta, data)`` maps (m, n_params) to (m,).
    exact : bool
        Whether the sampler should be exact, as MCMC is.
    """

    prior: Any
    simulator: Callable[..., Any]
    sampler: Callable[..., Any]
    observed: dict[str, Array] | None
    log_likelihood: Callable[..., Array]
    exact: bool
    # Given the observed data, a sampler that sees them beside its own; if there is one.
    _given: Callable[[Any], Callable[..., Any]] | None
    # Checks one data set, and gives it the form and order of ``observed``.
    _read_data: Callable[[Any], dict[str, Array]]
    # Puts draws (n_draws, n_params) in the library's container.
    _container: Callable[[Array], Any]
    # What a checkpoint compares of the sampler.
    _identity: Callable[[], dict[str, Any]]
    # What a correction cannot respect.
    _caveats: tuple[str, ...] = ()
    # False if the simulator can only give the data that came with a draw of the prior.
    _takes_any_theta: bool = True

    @property
    def parameter_names(self) -> list[str]:
        """One name for each column of theta."""
        return list(self.prior.names)

    @property
    def bounds(self) -> Array:
        """Each parameter's lowest and highest value, (n_params, 2), or infinities."""
        unknown = np.tile([-np.inf, np.inf], (len(self.parameter_names), 1))
        return unknown if self.prior.bounds is None else self.prior.bounds.copy()

    @property
    def constraints(self) -> dict[tuple[str, ...], Any]:
        """The simplexes, orders, matrices and angles, as a calibrator takes them."""
        names = self.parameter_names
        return {
            tuple(names[j] for j in columns): statement
            for columns, statement in self.prior.constraints.items()
        }

    def sample(self, *, random_state: RandomState = None) -> Any:
        """Fit the observed data.

        Parameters
        ----------
        random_state : int, Generator or RandomState, default=None
            Seeds the fit.

        Returns
        -------
        fit : InferenceData, DataTree or dict of (n_draws, ...)
            The uncorrected draws, in the library's container.
        """
        return self.sampler(self._data(), make_rng(random_state, "fit of a model"))

    def _data(self) -> dict[str, Array]:
        if self.observed is None:
            raise ValueError("This model was made without its observed data.")
        return self.observed

    def __repr__(self) -> str:
        data = listing(list(self.observed or ["none"]))
        return f"<Model parameters: {listing(self.parameter_names)}; observed: {data}>"


def parts_of(
    prior: Any, simulator: Any, sampler: Any
) -> tuple[Any, Any, Any, Model | None]:
    """Return a prior, a simulator, a sampler and any model that stood for them."""
    if isinstance(prior, Model):
        return (
            prior.prior,
            prior.simulator if simulator is None else simulator,
            prior.sampler if sampler is None else sampler,
            prior,
        )
    if simulator is None:
        raise TypeError(
            "Pass a prior and a simulator, or a model that from_pymc, from_numpyro or "
            f"from_stan returned; got only a {type(prior).__name__}."
        )
    return prior, simulator, sampler, None
