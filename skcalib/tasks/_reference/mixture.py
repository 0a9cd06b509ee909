"""Heavy-tailed mixtures that serve as proposals for a reference posterior."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from skcalib._core.typing import Array
from skcalib._core.weights import effective_size

# Each component is mostly a mild Student-t, and now and then a Cauchy law of twice the
# scale, which keeps importance weights bounded in tails that the fit never saw.
_SHARES, _SCALES = np.array([0.92, 0.08]), np.array([1.0, 2.0])


class Mixture(NamedTuple):
    """Elliptical components; ``roots`` are Cholesky factors of their scale matrices."""

    weights: Array  # (n_components,)
    means: Array  # (n_components, n_params)
    roots: Array  # (n_components, n_params, n_params)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return independent draws (n, n_params)."""
        kind = rng.choice(2, n, p=_SHARES)
        df = self._df()[kind]
        radius = _SCALES[kind] * np.sqrt(df / rng.chisquare(df))
        component, noise = self.noise(n, rng)
        return self.means[component] + radius[:, None] * noise

    def noise(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Pick n components; return them and Gaussian noise in the shape of each."""
        component = rng.choice(len(self.weights), n, p=self.weights)
        noise = rng.standard_normal((n, self.means.shape[1]))
        for k, root in enumerate(self.roots):
            rows = component == k
            noise[rows] = noise[rows] @ root.T
        return component, noise

    def log_prob(self, z: Array) -> Array:
        """Return the normalised log density of the rows of ``z``."""
        squares, log_height = self.distances(z)
        n_params, total = z.shape[1], np.full(len(z), -np.inf)
        for share, scale, df in zip(_SHARES, _SCALES, self._df(), strict=True):
            power, width = (df + n_params) / 2, df * scale**2
            constant = gammaln(power) - gammaln(df / 2) + np.log(share)
            constant -= n_params / 2 * np.log(np.pi * width)
            terms = log_height - power * np.log(1 + squares / width)
            top = terms.max(axis=0)
            part = constant + top + np.log(np.exp(terms - top).sum(axis=0))
            total = np.logaddexp(total, part)
        return total

    def distances(self, z: Array) -> tuple[Array, Array]:
        """Return squared distances (n_components, n), and log weights over volumes."""
        squares, columns = np.empty((len(self.weights), len(z))), z.T.copy()
        for k, inverse in enumerate(np.linalg.inv(self.roots)):
            whitened = inverse @ (columns - self.means[k, :, None])
            squares[k] = np.einsum("ij,ij->j", whitened, whitened)
        log_volume = np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1)
        return squares, (np.log(self.weights) - log_volume)[:, None]

    def blend(self, other: "Mixture", share: float) -> "Mixture":
        """Return the mixture that draws from ``other`` with probability ``share``."""
        return Mixture(
            np.concatenate([(1 - share) * self.weights, share * other.weights]),
            np.concatenate([self.means, other.means]),
            np.concatenate([self.roots, other.roots]),
        )

    def _df(self) -> Array:
        return np.array([5.0 + 2 * self.means.shape[1], 1.0])


def fit_mixture(
    z: Array, weight: Array, max_components: int, rng: np.random.Generator
) -> Mixture:
    """Fit weighted points by expectation-maximisation, as finely as they allow.

    scikit-learn's ``GaussianMixture`` takes no weights, and its floor on variances is
    absolute, which would blur narrow modes.
    """
    kept = weight > 1e-6 * weight.max()
    z, weight = z[kept], weight[kept] / weight[kept].sum()
    n_params, size = z.shape[1], effective_size(weight)
    n_components = min(max_components, int(size / (20 + n_params * (n_params + 3))))
    whole = _maximise(z, weight[None])
    if n_components < 2:
        return whole
    # Seeds as in k-means++, on a scale that is free of units.
    whitened = np.linalg.inv(whole.roots[0]) @ (z - whole.means).T
    squares, chance = np.full((n_components, len(z)), np.inf), weight
    for row in squares:
        seed = whitened[:, rng.choice(len(z), p=chance / chance.sum()), None]
        row[:] = np.sum((whitened - seed) ** 2, axis=0)
        chance = weight * (squares.min(axis=0) + 1e-300)
    mixture = _maximise(z, weight * (squares == squares.min(axis=0)))
    for _ in range(4 + n_components // 2):
        squares, log_height = mixture.distances(z)
        terms = log_height - squares / 2
        membership = np.exp(np.maximum(terms - terms.max(axis=0), -50))
        mixture = _maximise(z, membership * (weight / membership.sum(axis=0)))
    return mixture


def _maximise(z: Array, weight: Array) -> Mixture:
    """Return the moments of ``z`` under each row of ``weight`` with enough points."""
    n_params, columns = z.shape[1], z.T.copy()
    weight = weight[weight.sum(axis=1) > 1e-12]
    sizes = effective_size(weight)
    enough = (sizes > 2 * n_params + 2) | (sizes == sizes.max())
    weight, sizes = weight[enough], sizes[enough]
    totals = weight.sum(axis=1)
    means = weight @ z / totals[:, None]
    covariances = np.empty((len(means), n_params, n_params))
    for k, mean in enumerate(means):
        centred = columns - mean[:, None]
        covariance = centred * weight[k] @ centred.T / totals[k]
        floor = 1e-12 * np.diag(covariance) + (4 * np.spacing(mean)) ** 2 + 1e-300
        # A component fitted to few points is likely to be too narrow.
        covariances[k] = covariance * (1 + (n_params + 1) / sizes[k]) + np.diag(floor)
    return Mixture(totals / totals.sum(), means, np.linalg.cholesky(covariances))
