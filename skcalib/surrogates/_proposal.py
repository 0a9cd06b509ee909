"""A proposal for importance sampling that covers the simulator's data."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_t

from skcalib._core.parallel import in_turn
from skcalib._core.random import draw_seed
from skcalib._core.typing import Array
from skcalib.interop import Prior

_MAX_COMPONENTS = 8
_MAX_FITTED_ROWS = 5000
_WIDE_SHARE = 0.15


def is_continuous(data: Array) -> bool:
    """Tell whether every feature varies, and takes more than whole numbers."""
    return not np.any(
        np.all(data == data.round(), axis=0) | (np.ptp(data, axis=0) == 0)
    )


class DataProposal(Prior):
    """A mixture of Student laws fitted to data (n, n_features), and one wide law.

    Its tails are heavier than those of most surrogates, which bounds the weights.
    """

    has_density = True

    @in_turn()
    def __init__(self, data: Array, rng: np.random.Generator) -> None:
        from sklearn.mixture import GaussianMixture

        data = data[rng.permutation(len(data))[:_MAX_FITTED_ROWS]].astype(float)
        if not is_continuous(data):
            raise ValueError(
                "A feature of data is constant or holds whole numbers only, so the "
                "likelihood may be a sum and not an integral. Pass proposal=, a law "
                "that covers the data: a discrete one for a probability mass function."
            )
        self._centre, self._scale = data.mean(axis=0), data.std(axis=0)
        points, width = (data - self._centre) / self._scale, data.shape[1]
        n_components = int(np.clip(len(data) // (30 * width), 1, _MAX_COMPONENTS))
        fit = GaussianMixture(n_components, tol=0.02, random_state=draw_seed(rng))
        fit.fit(points)
        parts = zip(fit.means_, fit.covariances_, strict=True)
        self._laws = [multivariate_t(mean, cov, df=4 + width) for mean, cov in parts]
        overall = np.atleast_2d(np.cov(points.T)) + 1e-3 * np.eye(width)
        self._laws.append(multivariate_t(np.zeros(width), 1.5 * overall, df=2))
        self._shares = np.append((1 - _WIDE_SHARE) * fit.weights_, _WIDE_SHARE)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        counts = zip(self._laws, rng.multinomial(n, self._shares), strict=True)
        parts = [law.rvs(k, random_state=rng).reshape(k, -1) for law, k in counts if k]
        return self._centre + self._scale * np.concatenate(parts)

    def log_prob(self, theta: Array) -> Array:
        points = (theta - self._centre) / self._scale
        terms = np.column_stack([law.logpdf(points) for law in self._laws])
        return logsumexp(terms, axis=1, b=self._shares) - np.log(self._scale).sum()
