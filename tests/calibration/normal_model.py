"""A normal model with a known posterior, and a sampler that can be made wrong."""

from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np
from scipy import stats

from skcalib import calibrate


@dataclass(frozen=True)
class NormalModel:
    """theta ~ N(0, prior_sd^2) and data ~ N(theta, 1); functions also take batches."""

    n_params: int = 1
    prior_sd: float = 20.0
    bias: float = 0.0
    width: float = 1.0
    n_draws: int = 100

    @property
    def prior(self):
        return {
            name: stats.norm(0, self.prior_sd)
            for name in ascii_lowercase[: self.n_params]
        }

    def exact(self, data):
        share = 1 / (1 + self.prior_sd**-2)
        return share * np.asarray(data), share**0.5

    def simulator(self, theta, rng):
        return rng.normal(theta)

    def sampler(self, data, rng):
        mean, sd = self.exact(data)
        noise = rng.normal(size=(*mean.shape[:-1], self.n_draws, self.n_params))
        return mean[..., None, :] + sd * (self.bias + self.width * noise)

    def calibrate(self, observed=None, **changes):
        arguments = {
            "prior": self.prior,
            "simulator": self.simulator,
            "sampler": self.sampler,
            "vectorized": "simulator" not in changes,
            "vectorized_sampler": "sampler" not in changes,
            "progress": False,
            "random_state": 0,
        }
        observed = np.ones(self.n_params) if observed is None else observed
        return calibrate(observed, **arguments | changes)

    def errors(self, result, observed=1.0):
        """Return the corrected posterior's bias and width, in exact sds."""
        mean, sd = self.exact(observed)
        return (result.draws.mean(axis=0) - mean) / sd, result.draws.std(axis=0) / sd
