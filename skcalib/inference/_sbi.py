"""Train and sample the networks of the sbi package, with NumPy at the edges."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.bounds import (
    check_bounds,
    log_jacobian,
    to_constrained,
    to_unconstrained,
)
from skcalib._core.energy import truth_scale
from skcalib._core.extras import import_extra
from skcalib._core.limits import tick
from skcalib._core.random import draw_seed
from skcalib._core.typing import Array
from skcalib.inference._base import likelihood_weights
from skcalib.inference._simulator import flatten
from skcalib.interop import Prior, as_tensor, one_thread, seeded_torch

# What a network learns: sbi's trainer, its builder, and the published network.
_TARGETS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "posterior": ("NPE_C", "posterior_nn", {"model": "nsf"}),
    "likelihood": ("NLE_A", "likelihood_nn", {"model": "maf", "use_batch_norm": True}),
    "ratio": ("NRE_B", "classifier_nn", {"model": "resnet"}),
}
_N_CANDIDATES = 100_000
_MIN_ACCEPTANCE = 1e-3


def import_sbi(module: str) -> Any:
    """Import a module of sbi, or name the extra."""
    return import_extra(f"sbi.{module}", extra="sbi")


class _Units(NamedTuple):
    """Standardises in float64: sbi's float32 loses tiny values and large offsets."""

    centre: Array
    scale: Array
    shape: tuple[int, ...] | None = None  # Of a row, if the network needs its axes.

    @classmethod
    def of(cls, values: Array) -> Self:
        return cls(values.mean(axis=0), truth_scale(values))

    @classmethod
    def of_trials(cls, values: Array) -> Self:
        """Give one unit to all trials or times, the first axis of each data set."""
        centre, scale, _ = cls.of(values.reshape(-1, values[0, 0].size))
        n_trials = values.shape[1]
        return cls(
            np.tile(centre, n_trials), np.tile(scale, n_trials), values.shape[1:]
        )

    def to_tensor(self, values: Array) -> Any:
        tensor = as_tensor((values - self.centre) / self.scale)
        return tensor if self.shape is None else tensor.reshape(-1, *self.shape)

    def from_tensor(self, tensor: Any) -> Array:
        return self.centre + self.scale * tensor.double().numpy()


class Network(NamedTuple):
    """A trained module of sbi, what it has learned, and the units of its inputs."""

    module: Any
    target: str
    data: _Units
    theta: _Units


class _NoLog:
    """A tracker that drops everything; sbi's own writes a folder of logs."""

    log_dir = None

    def _drop(self, *args: Any, **kwargs: Any) -> None:
        pass

    log_metric = log_metrics = log_params = add_figure = flush = _drop


def _torch_prior(prior: Any, units: _Units) -> Any:
    """Give sbi the prior's density, which the atomic loss of SNPE needs."""
    torch = import_extra("torch", extra="sbi")
    n_params = len(units.scale)
    low, high = check_bounds(prior.bounds, n_params).T
    margin = 1e-7 * units.scale  # Rounding must not push a parameter past a limit.

    def sample(self: Any, shape: tuple[int, ...] = ()) -> Any:
        return torch.zeros(*shape, n_params)  # sbi only looks at its device.

    def log_prob(self: Any, theta: Any) -> Any:
        inside = np.clip(units.from_tensor(theta), low + margin, high - margin)
        return as_tensor(prior.log_prob(inside))

    methods = {"sample": sample, "log_prob": log_prob}
    kind = type("Prior", (torch.distributions.Distribution,), methods)
    return kind(event_shape=torch.Size([n_params]), validate_args=False)


def _unused_proposal() -> Any:
    """Return a proposal that switches on the atomic loss, which never evaluates it.

    sbi warns of one that is not a posterior with an observation.
    """
    base = import_sbi("inference.posteriors.base_posterior").NeuralPosterior
    members = dict.fromkeys(getattr(base, "__abstractmethods__", ()))
    return object.__new__(type("Proposal", (base,), members | {"default_x": ()}))


def _ticking() -> Any:
    """Move the progress bar at each step of training, until this is closed."""
    optimizers = import_extra("torch.optim.optimizer", extra="sbi")
    return optimizers.register_optimizer_step_post_hook(lambda *_: tick())


class Trainer:
    """Trains one network, on all rounds of simulations so far."""

    def __init__(
        self, target: str, network: Any, *, batch_size: int, max_epochs: int
    ) -> None:
        trainer, builder, published = _TARGETS[target]
        if network is None or isinstance(network, str):
            settings = published if network is None else {"model": network}
            network = getattr(import_sbi("neural_nets"), builder)(**settings)
        self._class = getattr(import_sbi("inference"), trainer)
        self._target, self._network = target, network
        self._options = {
            "training_batch_size": batch_size,
            "max_num_epochs": max_epochs,
        }
        self._sbi: Any = None

    def train(
        self, data: Array, theta: Array, prior: Prior | None, rng: np.random.Generator
    ) -> Network:
        """Add a round and return the network; only the first is from the prior."""
        options = {}
        with (
            seeded_torch(rng),
            one_thread(),
            redirect_stdout(io.StringIO()),
            _ticking(),
        ):
            if self._sbi is None:
                self._theta = _Units.of(theta)
                self._data = self._data_units(data, theta)
                self._sbi = self._class(
                    prior and _torch_prior(prior, self._theta),
                    self._network,
                    tracker=_NoLog(),
                    show_progress_bars=False,
                )
            elif self._target == "posterior":
                options["proposal"] = _unused_proposal()
            self._sbi.append_simulations(
                self._theta.to_tensor(theta),
                self._data.to_tensor(flatten(data)),
                **options,
            )
            module = self._sbi.train(**self._options).eval()
        return Network(module, self._target, self._data, self._theta)

    def _data_units(self, data: Array, theta: Array) -> _Units:
        """Flatten each data set, unless the network's embedding needs its axes."""
        rows = flatten(data)
        units = _Units.of(rows)
        if data.ndim < 3 or self._target == "likelihood":
            return units
        try:
            with seeded_torch(np.random.default_rng(0)):
                self._network(self._theta.to_tensor(theta), units.to_tensor(rows))
        except (AssertionError, IndexError, RuntimeError, ValueError):
            return _Units.of_trials(data.astype(np.float64))
        return units


def evaluate(network: Network, data: Array, theta: Array) -> Array:
    """Return the learned log density or log ratio of each pair of rows."""
    values = np.empty(len(theta))
    with one_thread() as torch, torch.no_grad():
        for rows in row_blocks(len(theta), 1, max_size=10_000):
            tick()
            x, t = (
                network.data.to_tensor(data[rows]),
                network.theta.to_tensor(theta[rows]),
            )
            if network.target == "ratio":
                block, scale = network.module(t, x), np.ones(1)
            elif network.target == "likelihood":
                block, scale = network.module.log_prob(x[None], t), network.data.scale
            else:
                block, scale = network.module.log_prob(t[None], x), network.theta.scale
            values[rows] = block.numpy().ravel() - np.log(scale).sum()
    return np.where(np.isnan(values), -np.inf, values)


def in_support(theta: Array, prior: Prior | None) -> Array:
    """Tell which rows the prior allows, as far as it can say."""
    if prior is None or not prior.has_density:
        return np.ones(len(theta), dtype=bool)
    return prior.log_prob(theta) > -np.inf


def sample_flow(
    network: Network, row: Array, prior: Prior | None, n: int, rng: np.random.Generator
) -> Array:
    """Draw from a learned posterior, rejecting what lies outside the prior."""
    kept, n_kept, n_tried = [], 0, 0
    with seeded_torch(rng), one_thread() as torch, torch.no_grad():
        while n_kept < n:
            tick()
            if n_tried >= 100_000 and n_kept < _MIN_ACCEPTANCE * n_tried:
                raise RuntimeError(
                    f"Only {n_kept} of the network's {n_tried} draws lie in the "
                    "prior's support. Check that the data resemble the simulations, "
                    "or use a likelihood or ratio estimator."
                )
            size = min(max(n, n_tried), 10_000)
            sample = network.module.sample((size,), network.data.to_tensor(row[None]))
            theta = network.theta.from_tensor(sample[:, 0])
            kept.append(theta[in_support(theta, prior)])
            n_kept, n_tried = n_kept + len(kept[-1]), n_tried + size
    return np.concatenate(kept)[:n]


def unconstrain(theta: Array, bounds: Array) -> Array:
    """Map parameters to the real line; one on a limit goes far out, not to infinity."""
    return np.nan_to_num(to_unconstrained(theta, bounds), posinf=20, neginf=-20)


def slice_sample(
    log_likelihood: Callable[[Array], Array],
    prior: Prior,
    bounds: Array,
    n_draws: int,
    rng: np.random.Generator,
    *,
    n_chains: int,
    n_warmup: int,
    thin: int,
    start: Array | None = None,
) -> tuple[Array, Array]:
    """Return draws by sbi's slice sampler, and the chains' last states.

    ``log_likelihood`` and the states are on the unconstrained scale. New chains start
    at prior draws resampled by their likelihood, so each mode gets its share.
    """

    def log_density(z: Array) -> Array:
        log_prior = prior.log_prob(to_constrained(z, bounds)) + log_jacobian(z, bounds)
        # Far out, rounding can land on a limit where the prior's density is infinite.
        return np.where(np.isfinite(log_prior), log_prior, -np.inf) + log_likelihood(z)

    if start is None:
        candidates = unconstrain(prior.sample(_N_CANDIDATES, rng), bounds)
        weight = likelihood_weights(log_likelihood(candidates))
        start = rng.choice(candidates, n_chains, p=weight)
    # A slice grows in steps of this width, so a fixed one would stall on large units.
    pilot = unconstrain(prior.sample(200, rng), bounds)
    width = np.subtract(*np.percentile(pilot, [75, 25], axis=0)) / 10
    sampler = import_sbi("samplers.mcmc").SliceSamplerVectorized(
        log_density, start, num_chains=n_chains, init_width=width, verbose=False
    )
    # Its default is the global generator.
    sampler.rng = np.random.RandomState(draw_seed(rng))
    chains = sampler.run(n_warmup + thin * ceil(n_draws / n_chains))
    # Step by step, so that neighbouring draws come from different chains.
    z = chains[:, n_warmup + thin - 1 :: thin].swapaxes(0, 1).reshape(-1, len(bounds))
    return to_constrained(z[:n_draws], bounds), chains[:, -1]
