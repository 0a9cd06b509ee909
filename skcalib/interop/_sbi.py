"""Draw from a trained posterior of sbi, and evaluate its density."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from skcalib._core.random import draw_seed
from skcalib._core.signatures import keywords
from skcalib._core.typing import Array
from skcalib.interop._containers.kinds import is_from
from skcalib.interop._torch import as_tensor, one_thread, seeded_torch

# The log_prob of sbi's other posteriors is known only up to a constant.
_NORMALIZED = {"DirectPosterior", "VectorFieldPosterior", "VIPosterior"}
_N_LEAKAGE_DRAWS = 2000


def is_sbi_posterior(sampler: Any) -> bool:
    """Tell whether a sampler is a posterior of the sbi package."""
    return is_from(sampler, "sbi") and hasattr(sampler, "set_default_x")


@dataclass(frozen=True)
class SbiSource:
    """A trained posterior of sbi; ``settings`` go to its ``sample``."""

    posterior: Any
    settings: Mapping[str, Any]
    n_draws: int

    def sample(self, data: Array, rng: np.random.Generator) -> Any:
        """Return one fit, as a tensor."""
        settings = {"show_progress_bars": False, **self.settings}
        with _seeded(rng):
            return self.posterior.sample((self.n_draws,), x=self._x(data), **settings)

    def log_prob(self, data: Array, theta: Array, rng: np.random.Generator) -> Any:
        """Return the log density (m,), normalised on the prior's support."""
        options = {}
        if "leakage_correction_params" in keywords(self.posterior.log_prob):
            options["leakage_correction_params"] = {
                "num_rejection_samples": _N_LEAKAGE_DRAWS,
                "rejection_sampling_batch_size": _N_LEAKAGE_DRAWS,
                "force_update": True,  # A cached estimate had another seed.
            }
        with _seeded(rng):
            return self.posterior.log_prob(as_tensor(theta), x=self._x(data), **options)

    def _x(self, data: Array) -> Any:
        """Return a batch: of one observation, or of a data set's repeated trials."""
        potential = getattr(self.posterior, "potential_fn", None)
        trial = getattr(potential, "x_event_shape", None)
        if trial is not None and data.shape != tuple(trial):
            is_scalar = tuple(trial) == (1,) and data.ndim == 1
            if is_scalar or data.shape[1:] == tuple(trial):
                return as_tensor(data.reshape(-1, *trial))
        return as_tensor(np.atleast_1d(data)[None])


def sbi_has_density(posterior: Any) -> bool:
    """Tell whether the ``log_prob`` of an sbi posterior is normalised."""
    if hasattr(posterior, "posteriors"):  # An ensemble.
        return all(map(sbi_has_density, posterior.posteriors))
    return any(kind.__name__ in _NORMALIZED for kind in type(posterior).__mro__)


@contextmanager
def _seeded(rng: np.random.Generator) -> Iterator[None]:
    """Seed PyTorch, and NumPy's global generator, which sbi's slice sampler uses."""
    with seeded_torch(rng), one_thread():
        state = np.random.get_state()  # noqa: NPY002
        np.random.seed(draw_seed(rng))  # noqa: NPY002
        try:
            yield
        finally:
            np.random.set_state(state)  # noqa: NPY002
