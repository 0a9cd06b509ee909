"""Reduce the simulations to the draws and moments that a fit scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.parallel import Parallel, delayed
from skcalib._core.typing import Array
from skcalib.calibration._acceptance import Training
from skcalib.calibration._support import Support


class Sample(NamedTuple):
    """Simulations on the standardised scale, (z - location) / scale.

    It holds only the parameters that are corrected. A draw is never scored against a
    centre that it is part of, which would make the fit too wide with few draws.
    """

    draws: Array  # (n_sims, n_scored, n_params), a random subset in random order.
    theta: Array
    weight: Array
    mean: Array  # Of all draws, or of the unscored ones if ``apart``.
    sd: Array
    n_draws: int
    apart: bool
    location: Array
    scale: Array
    support: Support

    def own_means(self) -> Array:
        """Return the mean of all of each row's draws, on the unconstrained scale."""
        share = self.apart * self.draws.shape[1] / self.n_draws
        mean = self.mean + share * (self.draws.mean(axis=1) - self.mean)
        return mean * self.scale + self.location

    def centres(self) -> tuple[Array, Array]:
        """Return the means, and others as far from them as a second run's would be.

        The two draws of a scored pair are moved about one of these each. A shared
        centre would hide its noise from the pairs alone, which favours the identity.
        """
        signs = (-1.0) ** np.arange(len(self.draws))[:, None]
        n_others = max(1, self.n_draws - self.draws.shape[1])
        noise = signs * (self.draws[:, 0] - self.draws[:, -1]) / np.sqrt(n_others)
        return self.mean, self.mean + noise

    def alone(self) -> "Sample":
        """Return the scored draws as if there were no others."""
        mean, n_draws = self.draws.mean(axis=1), self.draws.shape[1]
        return self._replace(mean=mean, n_draws=n_draws, apart=False)

    def narrowed(self, factor: Array) -> "Sample":
        """Return the sample with its draws pulled towards their means."""
        mean = self.mean[:, None]
        draws = mean + factor * (self.draws - mean)
        return self._replace(draws=draws, sd=factor * self.sd)

    def in_units_of(self, errors: Array) -> "Sample":
        """Rescale, so that a posterior with these errors is about 1 wide on every axis.

        Otherwise the score would hardly see a parameter that the data pin down.
        """
        weight = self.weight
        unit = np.maximum(spread(errors, weight), 1e-3 * (weight @ self.sd))
        unit = np.maximum(unit, 1e-6 * (weight @ np.abs(errors)))
        return self.in_units(self.scale * np.where(unit > 0, unit, 1))

    def in_units(self, scale: Array) -> "Sample":
        """Return the same simulations, standardised by another scale."""
        unit = scale / self.scale
        return self._replace(
            draws=self.draws / unit,
            theta=self.theta / unit,
            mean=self.mean / unit,
            sd=self.sd / unit,
            scale=scale,
        )


def scored_draws(n_sims: int, n_draws: int, n_params: int) -> int:
    """Return how many draws of each row a fit scores.

    A row has one truth, whose noise swamps that of a hundred draws, so more of them
    would cost time and memory and buy nothing.
    """
    affordable = max(16, 2**20 // (n_sims * n_params))
    return min(n_draws, affordable, max(100, 2**14 // n_sims))


def take_sample(
    training: Training,
    support: Support,
    *,
    apart: bool,
    rng: np.random.Generator,
    n_jobs: int | None = None,
) -> Sample:
    """Pick the draws to score; ``apart`` keeps them out of their row's moments."""
    n_sims, n_draws = len(training.kept), training.draws.shape[1]
    n_scored = scored_draws(n_sims, n_draws, int(np.sum(~support.known)))
    if apart:
        n_scored = min(n_scored, max(2, n_draws // 2))
    apart = apart and n_scored < n_draws
    blocks = row_blocks(n_sims, training.draws[0].size, max_size=2**17)
    parts = Parallel(n_jobs=n_jobs, require="sharedmem")(
        delayed(_summarise)(training, rows, support, n_scored, apart, stream)
        for rows, stream in zip(blocks, rng.spawn(len(blocks)), strict=True)
    )
    draws, mean, sd = (np.concatenate(part) for part in zip(*parts, strict=True))
    theta = support.unconstrain(support.dither(training.theta, rng))[:, ~support.known]
    widths = np.maximum(sd, moments(draws)[1]) if apart else sd
    weight = _tame(training.weight, widths)
    location = weight @ theta
    draws -= location
    sample = Sample(
        draws,
        theta - location,
        weight,
        mean - location,
        sd,
        n_draws,
        apart,
        location,
        np.ones_like(location),
        support,
    )
    return sample.in_units_of(theta - mean)


def _tame(weight: Array, sd: Array) -> Array:
    """Weigh down rows far wider than the rest, or one wild draw would decide the fit.

    A weight that does not look at the truth leaves the score proper.
    """
    usual = np.quantile(sd, 0.9, axis=0)
    excess = np.max(sd / np.where(usual > 0, 5 * usual, np.inf), axis=1)
    weight = weight / np.clip(excess, 1, 1e100) ** 2
    return weight / weight.sum()


def spread(values: Array, weight: Array) -> Array:
    """Return the sd of normal columns, by a rule that outliers sway less."""
    return np.sqrt(np.pi / 2) * (weight @ np.abs(values - weight @ values))


def paired_energy(moved: Sequence[Array], theta: Array, beta: float = 1.0) -> Array:
    """Estimate each row's energy score from its draws moved about both `centres`."""
    errors, pairs = moved[0] - theta[:, None], moved[0] - np.roll(moved[1], 1, axis=1)
    to_truth, between = (np.vecdot(v, v) ** (beta / 2) for v in (errors, pairs))
    return np.mean(to_truth - between / 2, axis=1)


def moments(z: Array) -> tuple[Array, Array]:
    """Return each row's mean and sd; a row of equal draws has an sd of exactly 0."""
    offsets = np.subtract(z.swapaxes(1, 2), z[:, 0, :, None], order="C")
    mean = offsets.mean(axis=2)
    variance = np.vecdot(offsets, offsets) / z.shape[1] - mean**2
    unbiased = z.shape[1] / max(1, z.shape[1] - 1)
    return z[:, 0] + mean, np.sqrt(np.maximum(variance, 0) * unbiased)


def _summarise(
    training: Training,
    rows: slice,
    support: Support,
    n_scored: int,
    apart: bool,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array]:
    z = support.unconstrain(support.dither(training.draws[training.kept[rows]], rng))
    z = z[..., ~support.known] if support.known.any() else z
    n_rows, n_draws, n_params = z.shape
    # Evenly spaced from a random start: fair to chains and to sorted draws alike.
    starts = rng.integers(n_draws, size=(n_rows, 1))
    picked = (starts + np.arange(n_scored) * n_draws // n_scored) % n_draws
    picked = rng.permuted(picked, axis=1) + n_draws * np.arange(n_rows)[:, None]
    flat = z.reshape(-1, n_params)
    if apart:
        z = np.delete(flat, picked.ravel(), axis=0).reshape(n_rows, -1, n_params)
    return flat.take(picked, axis=0), *moments(z)
