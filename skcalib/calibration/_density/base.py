"""What the calibrators that learn a density share: how it is applied to draws."""

from collections.abc import Callable
from copy import deepcopy
from itertools import compress, product
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp

from skcalib._core.bounds import to_constrained
from skcalib._core.limits import progress_bar
from skcalib._core.notes import warn
from skcalib._core.random import draw_seed, make_rng
from skcalib._core.settings import CONDITIONAL_DATA
from skcalib._core.typing import Array, RandomState
from skcalib.calibration._acceptance import Training
from skcalib.calibration._base import BaseCalibrator, Reading
from skcalib.calibration._density.model import Density
from skcalib.calibration._saving import Reader
from skcalib.interop import DataForm, Paired, check_same_fits, is_labelled

_MAX_TURNS = 3**7  # Combinations of whole turns over which a density is summed.


class LearningCalibrator(BaseCalibrator):
    """Replaces a share of each posterior's draws with those of a learned density."""

    __metadata_request__fit = {"data": True, "sample_weight": True}
    __metadata_request__transform = {"data": True}
    __metadata_request__score = {"data": True, "sample_weight": True}

    _density: Density | None
    _seed: int

    def __init__(
        self,
        *,
        bounds: Any = None,
        constraints: Any = None,
        parameter_names: Any = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.bounds = bounds
        self.constraints = constraints
        self.parameter_names = parameter_names
        self.n_jobs = n_jobs
        self.random_state = random_state

    @progress_bar("Fitting")
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, data: Any = None
    ) -> Self:
        """Learn the correction from simulations.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params) or (n_sims, n_draws)
            Draws from the approximate posterior of each simulated data set.
        y : array-like of shape (n_sims, n_params) or (n_sims,)
            The parameters that generated the data sets.
        sample_weight : array-like of shape (n_sims,), default=None
            Importance weights. Simulations from a proposal must come with them, or
            the result is the posterior under the proposal.
        data : array-like of shape (n_sims, ...), default=None
            The data sets or their summaries, at most 2,000 numbers each. Without them
            the correction knows only what the draws show.

        Returns
        -------
        self : estimator
            The fitted calibrator.
        """
        rng = make_rng(self.random_state, "density calibration")
        paired = self._pair(X, y)
        with self._fitting(paired, y, sample_weight) as training:
            self._data_form = self._density = values = None
            if data is not None:
                form, values = DataForm.learn(paired.data(data))
                self._data_form = form._replace(dtype=None)
                CONDITIONAL_DATA.check(values[0].size, type(self).__name__)
                values = values[training.kept]
            self._seed = draw_seed(rng)
            self._learn(paired, training, values, rng)
        self.report_._warn(stacklevel=2)
        return self

    def _learn(
        self,
        paired: Paired,
        training: Training,
        data: Array | None,
        rng: np.random.Generator,
    ) -> None:
        """Set the density and the report; ``data`` are those of the kept rows."""
        raise NotImplementedError

    @property
    def _active_names(self) -> list[str]:
        return list(compress(self._free_names, ~self._free_support.known))

    @property
    def _is_sound(self) -> Array:
        """Which parameters the networks leave as they are given."""
        assert self._density is not None
        sound = self._free_support.known.copy()
        sound[~sound] = self._density.sound.columns
        return sound

    def _unconstrained(self, free: Array) -> Array:
        """Return values (n_rows, ..., n_params) as the density takes them."""
        support = self._free_support
        # Every row gets the same noise, so that its result is its own affair.
        shape = free.shape[1:] if free.ndim == 3 else None
        spread = support.dither(free, make_rng(0, f"dither {free.ndim}"), shape)
        return support.unconstrain(spread)[..., ~support.known]

    def _to_free(self, values: Array, draws: Array) -> Array:
        """Return values on the free scale, with circles cut as for ``draws``."""
        return self._constraints.to_free(values, self._constraints.centres(draws))

    def _data_beside(self, X: Any, reading: Reading, data: Any) -> Array | None:
        """Return the `_features` of data whose rows must be those of ``X``."""
        values = self._features(data, len(reading.draws))
        if values is not None and not reading.single and is_labelled(X):
            check_same_fits(X, data, ("X", "data"))
        return values

    def _given(self, draws: Any, data: Array | None, pilots: Array | None) -> Any:
        """Return the draws of which a share is kept."""
        return draws

    def _log_given(
        self,
        theta: Array,
        draws: Array,
        data: Array | None,
        given_log_prob: Callable[[Array], Array] | None,
    ) -> Array:
        """Return the exact log density of the `_given` draws, or say why not."""
        if given_log_prob is None:
            raise TypeError(
                "The corrected posterior has no log_prob, because it is the "
                "uncorrected one, which has none. Give a sampling function's as "
                "wrap(sampler, log_prob=), or use DensityCalibrator, which smooths the "
                "draws."
            )
        return given_log_prob(theta)

    def transform(self, X: Any, *, data: Any = None) -> Any:
        """Correct draws.

        Draws that a learned density supplies are new, and unrelated to those whose
        places they take. The same input always gives the same result.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params) or (n_draws, n_params)
            Many posteriors, or one. ``n_draws`` may differ from that in ``fit``. After
            a fit on (n_sims, n_draws), that shape again or one posterior (n_draws,).
            Or a dict, a table, an xarray object, an InferenceData, or a list of them.
        data : array-like of shape (n_sims, ...), default=None
            The data behind each posterior, or the one data set behind one. Needed
            only if ``fit`` was given data.

        Returns
        -------
        draws : same type as ``X``
            The corrected draws, with the labels, chains and precision of ``X``.
            NumPyro's ``MCMC`` gives a dict of (n_chains, n_draws, ...).

        Warns
        -----
        UserWarning
            If ``X`` holds other variables. They are kept, so derived ones are stale.
        """
        reading = self._read(X)
        corrected = self._renewed(reading, self._data_beside(X, reading, data))
        return reading.restore(corrected, self._constraints)

    def _correct_about(self, draws: Array, pilots: Array, data: Any) -> Array:
        reading = self._read(draws)
        return self._renewed(reading, self._features(data, len(draws)), pilots)

    def _renewed(
        self, reading: Reading, data: Array | None, pilots: Array | None = None
    ) -> Any:
        """Correct draws; the networks read ``pilots`` in their place, if given."""
        given, density = self._given(reading.draws, data, pilots), self._density
        if density is None or not density.learned:
            return deepcopy(given) if given is reading.draws else given
        is_far = np.zeros(len(given), dtype=bool)

        def correct(free: Array, rows: slice) -> Array:
            draws = reading.block(rows)
            seen = draws if pilots is None else pilots[rows]
            z = self._unconstrained(free)
            known = (
                z if pilots is None else self._unconstrained(self._to_free(seen, seen))
            )
            contexts = density.contexts(known, None if data is None else data[rows])
            is_far[rows] = density.is_far(contexts)
            kept = self._to_free(np.asarray(given[rows]), draws)
            points = self._unconstrained(kept)
            is_new = density.renew(contexts, points, density.generators(z, self._seed))
            stays = ~is_new[..., None] | self._is_sound
            return np.where(stays, kept, self._constrained(points, kept))

        corrected = self._correct(reading, correct)
        fewest = min(map(len, reading.draws if pilots is None else pilots))
        warn_if_unlike_fit(density, is_far, fewest)
        return corrected

    def _constrained(self, z: Array, free: Array) -> Array:
        """Undo `_unconstrained`; constant parameters are taken from ``free``."""
        support, whole = self._free_support, np.zeros(free.shape)
        whole[..., ~support.known] = z
        with np.errstate(over="ignore"):
            values = support.snap(to_constrained(whole, support.limits), free.dtype)
        return np.where(support.known, free, values)

    def _log_density(
        self,
        theta: Array,
        draws: Array,
        data: Any,
        given_log_prob: Callable[[Array], Array] | None,
    ) -> Array:
        return self._log_mixed(theta, draws, self._features(data, 1), given_log_prob)

    def _log_mixed(
        self,
        theta: Array,
        draws: Array,
        data: Array | None,
        given_log_prob: Callable[[Array], Array] | None,
    ) -> Array:
        """Return `_log_density`, with the data (1, ...) as numbers."""
        density, points = self._density, self._points(theta, draws)
        assert density is not None
        active, draws = ~self._free_support.known, draws[None]
        z = points.z[:, None, active] + _turns(points.periods[active])
        flat = z.reshape(1, -1, z.shape[2])

        def natural(logs: Array) -> Array:
            return logsumexp(logs.reshape(z.shape[:2]), axis=1) + points.log_jacobian

        contexts = density.contexts(
            self._unconstrained(self._to_free(draws, draws)), data
        )
        warn_if_unlike_fit(density, density.is_far(contexts), draws.shape[1])
        logs = density.log_learned(contexts, flat)
        if not density.keeps_any:
            return natural(logs)
        given = self._unconstrained(
            self._to_free(self._given(draws, data, None), draws)
        )
        learned = natural(logs + density.sound.log_density(given, flat))
        if not density.shares[0]:
            return learned
        try:
            kept = self._log_given(theta, draws[0], data, given_log_prob)
        except TypeError:
            kept = natural(density.whole.log_density(given, flat))
        return np.logaddexp(learned, np.log(density.shares[0]) + kept)

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, data: Any = None
    ) -> Any:
        """Fit, and correct the same draws, which flatters the correction in any check.

        Parameters
        ----------
        X, y, sample_weight, data
            As for `fit`.

        Returns
        -------
        draws : same type as ``X``
            The corrected draws, as from `transform`.
        """
        self.fit(X, y, sample_weight, data=data)
        return self._beside_y(self.transform(X, data=data))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, data: Any = None
    ) -> float:
        """Return minus the mean energy score of the corrected draws.

        The score has an exponent of 1 and is on the natural scale, with each parameter
        divided by the standard deviation of ``y``, whatever the settings.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params) or (n_sims, n_draws)
            Uncorrected draws, of simulations that ``fit`` did not see.
        y : array-like of shape (n_sims, n_params) or (n_sims,)
            Their true parameters.
        sample_weight : array-like of shape (n_sims,), default=None
            Importance weights.
        data : array-like of shape (n_sims, ...), default=None
            The data sets, if ``fit`` was given data.

        Returns
        -------
        score : float
            Greater is better.
        """
        return self._score(X, y, sample_weight, data=data)

    def _pack(self) -> dict[str, Any]:
        content = {"seed": self._seed, "data_shape": None}
        content |= {} if self._data_form is None else self._data_form.pack()
        return content | ({} if self._density is None else self._density.pack())

    def _unpack(self, read: Reader) -> None:
        content, self._density, self._data_form = read.content, None, None
        self._seed = int(content["seed"])
        if content["data_shape"] is not None:
            self._data_form = DataForm.unpack(content)
        if "density" in content:
            self._density = Density.unpack(read, len(self._active_names))


def _turns(periods: Array) -> Array:
    """Return the whole turns (n_turns, n_params) that a point on circles stands for."""
    n_circles = np.count_nonzero(periods)
    if 3**n_circles > _MAX_TURNS:
        raise TypeError(
            f"The corrected posterior has no log_prob, because its {n_circles} "
            "periodic parameters wrap in too many ways to add up; the limit is 7."
        )
    reach = 3 if 7**n_circles <= 49 else 1
    counts = [range(-reach, reach + 1) if period else [0] for period in periods]
    return np.array(list(product(*counts))) * periods


def warn_if_unlike_fit(density: Density, is_far: Array, n_draws: int) -> None:
    if np.mean(is_far) > 0.1:
        warn(
            f"{is_far.sum()} of {len(is_far)} posteriors, or their data, lie far "
            "outside the range seen in fit, where the learned density is only a guess. "
            "Check the units of data, or fit on simulations more like these.",
            stacklevel=4,
        )
    needed = min(density.whole.n_fitted // 2, 10 * (len(density.whole.columns) + 1))
    if n_draws < needed:
        warn(
            f"The learned density rests on the mean and covariance of the draws, and "
            f"{n_draws} draws give them less firmly than those in fit did. Pass at "
            f"least {needed}.",
            stacklevel=4,
        )
