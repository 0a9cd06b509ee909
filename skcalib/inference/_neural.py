"""Amortised neural posterior, likelihood and ratio estimation, by the sbi package."""

from typing import Any

import numpy as np

from skcalib._core.bounds import check_bounds
from skcalib._core.limits import Limit
from skcalib._core.notes import warn
from skcalib._core.settings import check_count
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import check_finite, check_rows
from skcalib._core.weights import effective_size
from skcalib.inference import _sbi
from skcalib.inference._base import (
    Algorithm,
    AmortizedAlgorithm,
    _row_generators,
    count_or,
    likelihood_weights,
    need_continuous,
    need_density,
)
from skcalib.inference._simulator import flatten
from skcalib.inference._smoothing import smooth_draws
from skcalib.interop import Prior, as_prior, check_same_rows

MIN_SIMULATIONS = 20  # A tenth is held out, and a contrastive loss needs two rows.
_MIN_EFFECTIVE = 10
_PARAMETERS = Limit(10_000, "parameters", "Infer fewer, such as a field's components.")
_N_LEAKAGE_DRAWS = 2000  # An error of 1% in the density, if a sixth of the mass leaks.


class Neural(Algorithm):
    """An algorithm that trains one of sbi's networks."""

    _published = {"batch_size": 10_000}
    _target: str

    network: Any
    batch_size: int
    max_epochs: int | None
    _trained: _sbi.Network

    @property
    def network_(self) -> Any:
        """The trained PyTorch module, on standardised data and parameters."""
        return self._trained.module

    def _trainer(self, n_simulations: int, n_params: int) -> _sbi.Trainer:
        """Check the settings, for rounds of ``n_simulations``."""
        _PARAMETERS.check(n_params, type(self).__name__)
        batch_size = check_count(self.batch_size, "batch_size", minimum=2)
        trainer = _sbi.Trainer(
            self._target,
            self.network,
            batch_size=min(batch_size, n_simulations),
            max_epochs=count_or(self.max_epochs, "max_epochs", 2**31 - 1),
        )
        if n_simulations < MIN_SIMULATIONS:
            raise ValueError(
                f"{type(self).__name__} needs at least {MIN_SIMULATIONS} simulations "
                f"in each round of training; got {n_simulations}."
            )
        return trainer


class NeuralMCMC(Neural):
    """A neural algorithm whose draws come from MCMC."""

    n_chains: int
    n_warmup: int
    thin: int
    unbounded: bool

    def _chain_settings(self) -> dict[str, Any]:
        return {
            "n_chains": check_count(self.n_chains, "n_chains"),
            "n_warmup": check_count(self.n_warmup, "n_warmup", minimum=0),
            "thin": check_count(self.thin, "thin"),
        }

    def _set_scale(self, prior: Prior | None, n_params: int) -> None:
        bounds = prior.bounds if prior and self.unbounded else None
        self._bounds = check_bounds(bounds, n_params)

    def _log_likelihood(self, row: Array, z: Array) -> Array:
        data = np.broadcast_to(row, (len(z), len(row)))
        return _sbi.evaluate(self._trained, data, z)

    def _run_chains(
        self,
        row: Array,
        prior: Prior,
        n_draws: int,
        rng: np.random.Generator,
        start: Array | None = None,
    ) -> tuple[Array, Array]:
        return _sbi.slice_sample(
            lambda z: self._log_likelihood(row, z),
            prior,
            self._bounds,
            n_draws,
            rng,
            start=start,
            **self._chain_settings(),
        )


class _AmortizedNeural(Neural, AmortizedAlgorithm):
    prior: Any

    def _check_run(self, prior: Prior, budget: int) -> None:
        self._trainer(budget, prior.count_parameters())
        if prior.has_density:  # Otherwise no draw is rejected.
            need_continuous(prior, self)

    def _unflatten(self, data: Array) -> Array:
        return data.reshape(len(data), *self._training_shape)

    def _set_prior(self, prior: Prior | None, n_params: int) -> None:
        if prior is None and self.prior is not None:
            prior = as_prior(self.prior)
        self._prior, self._n_params = prior, n_params

    def _check_pairs(self, data: Any, theta: Any) -> tuple[Array, Array]:
        check_same_rows(data, theta, ("data", "theta"))
        data = self._check_data(data)
        theta = flatten(check_rows(self._in_fitted_order(theta), "theta", len(data)))
        if theta.shape[1] != self._n_params:
            raise ValueError(
                f"theta must have shape ({len(data)}, {self._n_params}); got "
                f"{theta.shape}."
            )
        check_finite(theta, "theta")
        return data, theta


class NPE(_AmortizedNeural):
    """Neural posterior estimation: a conditional density of the parameters.

    Needs the ``sbi`` extra.

    Parameters
    ----------
    n_simulations : int, default=None
        The budget. ``fit`` uses the first that many rows, or all if None;
        ``sample_posterior`` runs that many simulations, or 1,000 if None.
    prior : distribution, list or dict, default=None
        The prior behind the simulations given to ``fit``. With it, draws outside its
        support are rejected. ``sample_posterior`` uses its own argument.
    network : str or callable, default=None
        The name of one of sbi's models, such as ``"mdn"``, or a builder from
        ``sbi.neural_nets``. None is the published network, a neural spline flow.
    batch_size : int, default=200
        Simulations in a step of training; the published setting is 10,000.
    max_epochs : int, default=None
        None trains until the held-out loss has not improved for 20 epochs.
    n_draws : int, default=None
        None gives 200 draws a row in ``transform``, 10,000 in ``sample_posterior``.
    cv : int, default=5
        The number of folds in ``fit_transform``, each of which trains a network.
    vectorized : bool, default=False
        Whether the simulator takes a batch of parameters.
    random_state : int, Generator or RandomState, default=None
        Seeds the simulations, the training and the draws.

    Attributes
    ----------
    network_ : torch.nn.Module
        The trained network, on standardised data and parameters.
    n_simulations_ : int
        The number of simulations learned from.
    n_simulator_calls_ : int
        The number of simulations that ``sample_posterior`` ran.

    References
    ----------
    Papamakarios and Murray (2016). Fast epsilon-free inference of simulation models
    with Bayesian conditional density estimation.
    """

    _target = "posterior"

    def __init__(
        self,
        *,
        n_simulations: int | None = None,
        prior: Any = None,
        network: Any = None,
        batch_size: int = 200,
        max_epochs: int | None = None,
        n_draws: int | None = None,
        cv: int = 5,
        vectorized: bool = False,
        random_state: RandomState = None,
    ) -> None:
        self.n_simulations = n_simulations
        self.prior = prior
        self.network = network
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.n_draws = n_draws
        self.cv = cv
        self.vectorized = vectorized
        self.random_state = random_state

    def _learn(
        self, data: Array, theta: Array, prior: Prior | None, rng: np.random.Generator
    ) -> None:
        trainer = self._trainer(*theta.shape)
        self._set_prior(prior, theta.shape[1])
        self._trained = trainer.train(self._unflatten(data), theta, None, rng)

    def _draw(
        self, data: Array, n_draws: int, rngs: list[np.random.Generator]
    ) -> Array:
        return np.array(
            [
                _sbi.sample_flow(self._trained, row, self._prior, n_draws, rng)
                for row, rng in zip(data, rngs, strict=True)
            ]
        )

    def log_prob(self, data: Any, theta: Any) -> Array:
        """Return the network's log posterior density of each pair.

        It is -inf outside the prior's support, and is not scaled up for the mass that
        the network puts there.

        Parameters
        ----------
        data : array-like of shape (n, ...)
            Data sets.
        theta : array-like of shape (n, n_params)
            One parameter vector for each.

        Returns
        -------
        log_prob : ndarray of shape (n,)
            The log densities.
        """
        data, theta = self._check_pairs(data, theta)
        values = _sbi.evaluate(self._trained, data, theta)
        return np.where(_sbi.in_support(theta, self._prior), values, -np.inf)

    def _log_mass(self, data: Any) -> float:
        """Estimate the log of what `log_prob` integrates to, for one data set."""
        if self._prior is None or not self._prior.has_density:
            return 0.0
        data = self._check_data(data)
        (rng,) = _row_generators(data, self._seed)
        theta = _sbi.sample_flow(self._trained, data[0], None, _N_LEAKAGE_DRAWS, rng)
        inside = _sbi.in_support(theta, self._prior)
        return float(np.log(max(inside.sum(), 1) / len(inside)))


class _AmortizedMCMC(NeuralMCMC, _AmortizedNeural):
    def __init__(
        self,
        *,
        n_simulations: int | None = None,
        prior: Any = None,
        network: Any = None,
        batch_size: int = 200,
        max_epochs: int | None = None,
        n_chains: int = 100,
        n_warmup: int = 250,
        thin: int = 10,
        unbounded: bool = True,
        n_draws: int | None = None,
        cv: int = 5,
        vectorized: bool = False,
        random_state: RandomState = None,
    ) -> None:
        self.n_simulations = n_simulations
        self.prior = prior
        self.network = network
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.n_chains = n_chains
        self.n_warmup = n_warmup
        self.thin = thin
        self.unbounded = unbounded
        self.n_draws = n_draws
        self.cv = cv
        self.vectorized = vectorized
        self.random_state = random_state

    def _check_run(self, prior: Prior, budget: int) -> None:
        self._trainer(budget, prior.count_parameters())
        self._chain_settings()
        need_density(prior, self)

    def _learn(
        self, data: Array, theta: Array, prior: Prior | None, rng: np.random.Generator
    ) -> None:
        trainer = self._trainer(*theta.shape)
        self._set_prior(prior, theta.shape[1])
        if self._prior is not None:
            self._check_run(self._prior, len(data))
        self._set_scale(self._prior, theta.shape[1])
        self._z = _sbi.unconstrain(theta, self._bounds)
        self._trained = trainer.train(self._unflatten(data), self._z, None, rng)

    def _draw(
        self, data: Array, n_draws: int, rngs: list[np.random.Generator]
    ) -> Array:
        pairs = zip(data, rngs, strict=True)
        if self._prior is not None:
            return np.array(
                [self._run_chains(x, self._prior, n_draws, rng)[0] for x, rng in pairs]
            )
        # Without a prior nothing was transformed, and the simulated parameters are all
        # that is known of it.
        theta, draws, n_poor = self._z, [], 0
        bounds = np.column_stack([theta.min(axis=0), theta.max(axis=0)])
        for row, rng in pairs:
            weight = likelihood_weights(self._log_likelihood(row, theta))
            n_poor += effective_size(weight) < _MIN_EFFECTIVE
            draws.append(
                smooth_draws(
                    theta, n_draws, rng, smoothing="auto", bounds=bounds, weight=weight
                )
            )
        if n_poor:
            warn(
                f"For {n_poor} of {len(data)} data sets the draws rest on fewer than "
                f"{_MIN_EFFECTIVE} simulations. Pass prior= to sample by MCMC instead.",
                stacklevel=3,
            )
        return np.array(draws)

    def _evaluate(self, data: Any, theta: Any) -> Array:
        data, theta = self._check_pairs(data, theta)
        z = _sbi.unconstrain(theta, self._bounds)
        return _sbi.evaluate(self._trained, data, z)


class NLE(_AmortizedMCMC):
    """Neural likelihood estimation: a conditional density of the data, then MCMC.

    Needs the ``sbi`` extra. ``n_simulations``, ``batch_size``, ``max_epochs``,
    ``n_draws``, ``cv``, ``vectorized``, ``random_state`` and the attributes are those
    of `NPE`.

    Parameters
    ----------
    prior : distribution, list or dict, default=None
        The prior behind the simulations given to ``fit``. With it, ``transform`` runs
        MCMC for each row, which takes seconds. Without it, the simulated parameters
        are resampled by their likelihood, which is quick but coarse.
        ``sample_posterior`` uses its own argument, and always MCMC.
    network : str or callable, default=None
        The name of one of sbi's models, or a builder from ``sbi.neural_nets``. None
        is the published network, a masked autoregressive flow.
    n_chains : int, default=100
        Slice-sampling chains, which start at prior draws resampled by likelihood.
    n_warmup : int, default=250
        Sweeps dropped from each chain, after 50 that tune the slice widths.
    thin : int, default=10
        Sweeps for each draw kept.
    unbounded : bool, default=True
        Train and sample on the logit or log scale of bounded parameters.

    References
    ----------
    Papamakarios, Sterratt and Murray (2019). Sequential neural likelihood: fast
    likelihood-free inference with autoregressive flows.
    """

    _target = "likelihood"

    def log_likelihood(self, data: Any, theta: Any) -> Array:
        """Return the learned log likelihood of each pair.

        Parameters
        ----------
        data : array-like of shape (n, ...)
            Data sets.
        theta : array-like of shape (n, n_params)
            One parameter vector for each.

        Returns
        -------
        log_likelihood : ndarray of shape (n,)
            The log densities of the data.
        """
        return self._evaluate(data, theta)


class NRE(_AmortizedMCMC):
    """Neural ratio estimation: a classifier of matching pairs, then MCMC.

    The classifier picks each simulation's parameters out of ten. Needs the ``sbi``
    extra. The parameters and attributes are those of `NLE`; the published network is
    a residual one.

    References
    ----------
    Durkan, Murray and Papamakarios (2020). On contrastive learning for
    likelihood-free inference.
    """

    _target = "ratio"

    def log_ratio(self, data: Any, theta: Any) -> Array:
        """Return the log of likelihood over evidence, up to a function of the data.

        Parameters
        ----------
        data : array-like of shape (n, ...)
            Data sets.
        theta : array-like of shape (n, n_params)
            One parameter vector for each.

        Returns
        -------
        log_ratio : ndarray of shape (n,)
            The classifier's logits.
        """
        return self._evaluate(data, theta)
