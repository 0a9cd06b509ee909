"""Approximate Bayesian computation by rejection."""

import numpy as np

from skcalib._core.energy import truth_scale
from skcalib._core.limits import tick
from skcalib._core.typing import Array, RandomState
from skcalib.inference._base import AmortizedAlgorithm, count_or
from skcalib.inference._smoothing import check_smoothing, mostly_repeats, smooth_draws
from skcalib.interop import Prior


class RejectionABC(AmortizedAlgorithm):
    """Keep the parameters of the simulations that lie closest to the data.

    Parameters
    ----------
    n_simulations : int, default=None
        The budget. ``fit`` uses the first that many rows, or all if None;
        ``sample_posterior`` runs that many simulations, or 1,000 if None.
    n_accepted : int, default=None
        How many simulations to keep; None is the square root of their number.
    standardize : bool, default=True
        Divide each feature by its standard deviation before taking the Euclidean
        distance, so that units do not matter.
    smoothing : {"auto", "sbibm", "none"}, default="auto"
        How the kept parameters become draws. ``"auto"`` adds Gaussian noise that
        preserves their covariance, within the range of the simulated parameters; a
        parameter whose values mostly repeat is discrete, and gets none. ``"sbibm"``
        is the published kernel estimate, which depends on units and may leave the
        prior's support. ``"none"`` only resamples.
    n_draws : int, default=None
        None gives 200 draws a row in ``transform``, 10,000 in ``sample_posterior``.
    cv : int, default=5
        The number of folds in ``fit_transform``.
    vectorized : bool, default=False
        Whether the simulator takes a batch of parameters.
    random_state : int, Generator or RandomState, default=None
        Seeds the simulations, the folds and the draws.

    Attributes
    ----------
    n_accepted_ : int
        The number of simulations kept for each data set.
    n_simulations_ : int
        The number of simulations learned from.
    n_simulator_calls_ : int
        The number of simulations that ``sample_posterior`` ran.

    References
    ----------
    Pritchard, Seielstad, Perez-Lezaun and Feldman (1999). Population growth of human
    Y chromosomes: a study of Y chromosome microsatellites.

    Examples
    --------
    >>> import numpy as np
    >>> from skcalib.inference import RejectionABC
    >>> rng = np.random.default_rng(0)
    >>> theta = rng.normal(size=(500, 2))
    >>> data = theta + rng.normal(size=(500, 2))
    >>> RejectionABC(random_state=0).fit(data, theta).transform([[1.0, 0.0]]).shape
    (1, 200, 2)
    """

    _published = {"n_accepted": 100, "standardize": False, "smoothing": "sbibm"}

    def __init__(
        self,
        *,
        n_simulations: int | None = None,
        n_accepted: int | None = None,
        standardize: bool = True,
        smoothing: str = "auto",
        n_draws: int | None = None,
        cv: int = 5,
        vectorized: bool = False,
        random_state: RandomState = None,
    ) -> None:
        self.n_simulations = n_simulations
        self.n_accepted = n_accepted
        self.standardize = standardize
        self.smoothing = smoothing
        self.n_draws = n_draws
        self.cv = cv
        self.vectorized = vectorized
        self.random_state = random_state

    def _check_run(self, prior: Prior | None, budget: int) -> None:
        n_accepted = count_or(self.n_accepted, "n_accepted", 1)
        check_smoothing(self.smoothing, n_accepted)
        if n_accepted > budget:
            raise ValueError(
                f"n_accepted={self.n_accepted} exceeds the {budget} simulations to "
                "learn from. Lower it, or leave it as None."
            )

    def _learn(
        self, data: Array, theta: Array, prior: Prior | None, rng: np.random.Generator
    ) -> None:
        self._check_run(prior, len(data))
        self.n_accepted_ = self.n_accepted or round(len(data) ** 0.5)
        self._scale = truth_scale(data) if self.standardize else np.ones(data.shape[1])
        self._features = np.ascontiguousarray(data.T / self._scale[:, None])
        self._theta, self._discrete = theta, mostly_repeats(theta)

    def _draw(
        self, data: Array, n_draws: int, rngs: list[np.random.Generator]
    ) -> Array:
        bounds = np.column_stack([self._theta.min(axis=0), self._theta.max(axis=0)])
        draws = np.empty((len(data), n_draws, self._theta.shape[1]))
        for i, (row, rng) in enumerate(zip(data / self._scale, rngs, strict=True)):
            tick()
            gaps = self._features - row[:, None]
            kept = closest(np.einsum("ij,ij->j", gaps, gaps), self.n_accepted_, rng)
            draws[i] = smooth_draws(
                self._theta[kept],
                n_draws,
                rng,
                smoothing=self.smoothing,
                bounds=bounds,
                discrete=self._discrete,
            )
        return draws


def closest(distance: Array, n: int, rng: np.random.Generator) -> Array:
    """Return the positions of the ``n`` smallest distances, the smallest first."""
    near = np.flatnonzero(distance <= np.partition(distance, n - 1)[n - 1])
    # Discrete data tie, and rows may be sorted by their parameters.
    near = rng.permutation(near)
    return near[np.argsort(distance[near], kind="stable")[:n]]
