"""Neural algorithms that spend their budget in rounds, near the observed data."""

from typing import Any

import numpy as np

from skcalib._core.settings import check_count
from skcalib._core.typing import Array, RandomState
from skcalib.inference import _sbi
from skcalib.inference._base import drop_failed, need_density
from skcalib.inference._neural import Neural, NeuralMCMC
from skcalib.inference._simulator import CountedSimulator
from skcalib.interop import Prior


class _Sequential(Neural):
    """Each round simulates from the last posterior, and trains on all rounds."""

    n_rounds: int

    def _start(self, prior: Prior, n_params: int) -> None:
        """Prepare a run."""

    def _network_scale(self, theta: Array) -> Array:
        return theta

    def _sample(
        self, row: Array, prior: Prior, n_draws: int, rng: np.random.Generator
    ) -> Array:
        raise NotImplementedError

    def _run(
        self,
        prior: Prior,
        simulator: CountedSimulator,
        observed: Any,
        budget: int,
        n_draws: int,
        rng: np.random.Generator,
    ) -> Array:
        n_rounds = check_count(self.n_rounds, "n_rounds")
        size, spare = divmod(budget, n_rounds)
        trainer = self._trainer(size, prior.count_parameters())
        need_density(prior, self)
        theta = prior.sample(size + spare, rng)
        self._start(prior, theta.shape[1])
        for n_next in [*[size] * (n_rounds - 1), n_draws]:
            data, theta = drop_failed(simulator(theta, rng), theta)
            row = simulator.read(observed, data).ravel()
            self._trained = trainer.train(data, self._network_scale(theta), prior, rng)
            theta = self._sample(row, prior, n_next, rng)
        return theta


class SNPE(_Sequential):
    """Sequential neural posterior estimation, with an atomic loss of ten atoms.

    Needs the ``sbi`` extra and a prior with a density. ``network``, ``batch_size``,
    ``max_epochs``, ``vectorized`` and ``random_state`` are those of `NPE`.

    Parameters
    ----------
    n_simulations : int, default=None
        The budget over all rounds; None is 1,000.
    n_rounds : int, default=10
        The number of rounds, of equal size. The first simulates from the prior.
    n_draws : int, default=None
        None is 10,000.

    Attributes
    ----------
    network_ : torch.nn.Module
        The trained network, which serves the observed data only.
    n_simulator_calls_ : int
        The number of simulations run.

    References
    ----------
    Greenberg, Nonnenmacher and Macke (2019). Automatic posterior transformation for
    likelihood-free inference.
    """

    _target = "posterior"

    def __init__(
        self,
        *,
        n_simulations: int | None = None,
        n_rounds: int = 10,
        network: Any = None,
        batch_size: int = 200,
        max_epochs: int | None = None,
        n_draws: int | None = None,
        vectorized: bool = False,
        random_state: RandomState = None,
    ) -> None:
        self.n_simulations = n_simulations
        self.n_rounds = n_rounds
        self.network = network
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.n_draws = n_draws
        self.vectorized = vectorized
        self.random_state = random_state

    def _sample(
        self, row: Array, prior: Prior, n_draws: int, rng: np.random.Generator
    ) -> Array:
        return _sbi.sample_flow(self._trained, row, prior, n_draws, rng)


class _SequentialMCMC(NeuralMCMC, _Sequential):
    def __init__(
        self,
        *,
        n_simulations: int | None = None,
        n_rounds: int = 10,
        network: Any = None,
        batch_size: int = 200,
        max_epochs: int | None = None,
        n_chains: int = 100,
        n_warmup: int = 250,
        thin: int = 10,
        unbounded: bool = True,
        n_draws: int | None = None,
        vectorized: bool = False,
        random_state: RandomState = None,
    ) -> None:
        self.n_simulations = n_simulations
        self.n_rounds = n_rounds
        self.network = network
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.n_chains = n_chains
        self.n_warmup = n_warmup
        self.thin = thin
        self.unbounded = unbounded
        self.n_draws = n_draws
        self.vectorized = vectorized
        self.random_state = random_state

    def _start(self, prior: Prior, n_params: int) -> None:
        self._chain_settings()
        self._set_scale(prior, n_params)
        self._states: Array | None = None

    def _network_scale(self, theta: Array) -> Array:
        return _sbi.unconstrain(theta, self._bounds)

    def _sample(
        self, row: Array, prior: Prior, n_draws: int, rng: np.random.Generator
    ) -> Array:
        draws, self._states = self._run_chains(row, prior, n_draws, rng, self._states)
        return draws


class SNLE(_SequentialMCMC):
    """Sequential neural likelihood estimation.

    Needs the ``sbi`` extra and a prior with a density. It takes the parameters of
    `SNPE`, and ``network``, ``n_chains``, ``n_warmup``, ``thin`` and ``unbounded`` as
    `NLE` does. In each round the chains go on from where they stopped.

    References
    ----------
    Papamakarios, Sterratt and Murray (2019). Sequential neural likelihood: fast
    likelihood-free inference with autoregressive flows.
    """

    _target = "likelihood"


class SNRE(_SequentialMCMC):
    """Sequential neural ratio estimation.

    Needs the ``sbi`` extra and a prior with a density. It takes the parameters of
    `SNLE`, with the network and the loss of `NRE`.

    References
    ----------
    Durkan, Murray and Papamakarios (2020). On contrastive learning for
    likelihood-free inference.
    """

    _target = "ratio"
