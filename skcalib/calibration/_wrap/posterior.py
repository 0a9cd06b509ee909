"""The corrected posterior that a calibrator's ``wrap`` returns."""

from copy import copy, deepcopy
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from skcalib._core.base import WrappedPosterior
from skcalib._core.blocks import row_blocks
from skcalib._core.random import draw_seed, make_rng
from skcalib._core.settings import check_count
from skcalib._core.typing import Array, RandomState
from skcalib.calibration._wrap.points import read_points
from skcalib.calibration._wrap.sources import as_source
from skcalib.calibration._wrap.uncorrected import MIN_RUN, Uncorrected
from skcalib.interop import (
    in_form_of_fit,
    join_data,
    split_data_sets,
)


class CorrectedPosterior(WrappedPosterior):
    """A sampler and its correction, as one posterior at any observation.

    Get one from a fitted calibrator's ``wrap``. Every scorer takes it in place of an
    estimator, as in ``LogProbScorer()(posterior, data, theta)``.

    Attributes
    ----------
    calibrator : estimator
        The calibrator as it was when it wrapped; a later ``fit`` has no effect here.
    sampler : callable, sbi posterior or estimator
        The uncorrected posterior.
    parameter_names : list of str
        The parameters, in the order of the columns of any plain array.
    """

    def __init__(
        self,
        calibrator: Any,
        sampler: Any,
        *,
        log_prob: Any = None,
        n_pilot: int = 1000,
        random_state: RandomState = None,
    ) -> None:
        self.calibrator, self.sampler = copy(calibrator), sampler
        self.parameter_names = list(calibrator.parameter_names_)
        self._source = as_source(sampler, log_prob, self.parameter_names)
        self._n_pilot = check_count(n_pilot, "n_pilot", minimum=MIN_RUN)
        rng = make_rng(0 if random_state is None else random_state, "wrap")
        self._seed = draw_seed(rng)
        # Without a seed there is no stream, which copies on workers would all replay.
        self._stream = None if random_state is None else rng
        self._last: Uncorrected | None = None
        self._is_dense: bool | None = None

    def __repr__(self) -> str:
        name = getattr(self.sampler, "__name__", type(self.sampler).__name__)
        return f"<CorrectedPosterior: {type(self.calibrator).__name__} after {name}>"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}

    def sample(
        self, observed: Any, n_draws: int = 1000, *, random_state: RandomState = None
    ) -> Any:
        """Draw from the corrected posterior.

        Parameters
        ----------
        observed : array-like or any container of one data set
            The data, as the sampler takes them.
        n_draws : int, default=1000
            Any number from 1. The sampler is run as often as that takes.
        random_state : int, Generator or None, default=None
            Seeds this call. By default every call gives new draws.

        Returns
        -------
        draws : ndarray of shape (n_draws, n_params), dict, DataFrame or Dataset
            A dict or a DataFrame if the sampler returns one, and a Dataset of one
            chain for xarray and ArviZ. Only the corrected parameters are kept.
        """
        n_draws = check_count(n_draws, "n_draws")
        seed = self._stream if random_state is None else random_state
        given = self._at(observed)
        draws = self._sample([given], n_draws, make_rng(seed, "corrected draws"))[0]
        return in_form_of_fit(draws, given.last_fit, given.names, given.coordinates)

    def log_prob(self, theta: Any, observed: Any) -> Any:
        """Return the normalised log density of the draws that `sample` gives.

        Parameters
        ----------
        theta : array-like of shape (m, n_params) or (n_params,)
            Points, or one point. A dict, a table or a Dataset is matched by name.
            With one parameter, (m,) is m points.
        observed : array-like or any container of one data set
            The data, as the sampler takes them.

        Returns
        -------
        log_prob : ndarray of shape (m,), or float for one point
            The same at every call, and -inf outside the support. Under a constraint
            it is the density of the elements that settle the rest, as for the
            Dirichlet, LKJ and Wishart laws.

        Raises
        ------
        TypeError
            If there is no density; the message names the cause.
        """
        points, is_one = read_points(
            theta, self.calibrator._fitted_layout(), len(self.parameter_names)
        )
        values = self._log_prob(self._at(observed), points)
        return float(values[0]) if is_one else values

    def _at(self, observed: Any) -> Uncorrected:
        """Keep the last observation's pilot, as a loop at one observation needs it."""
        given, last = self._uncorrected(observed), self._last
        if last is not None and last.key == given.key:
            return last
        self._last = given
        return given

    def _uncorrected(self, observed: Any) -> Uncorrected:
        coordinates = self.calibrator._fitted_layout().coordinates
        return Uncorrected(
            self._source,
            deepcopy(observed),
            self.parameter_names,
            coordinates,
            self._n_pilot,
            self._seed,
        )

    def _log_prob(self, given: Uncorrected, theta: Array) -> Array:
        density = given.log_prob if self._source.has_density else None
        pilot = self.calibrator._read(given.pilot[None]).draws[0]
        return self.calibrator._log_density(theta, pilot, given.data, density)

    def _sample(
        self, rows: list[Uncorrected], n_draws: int, rng: np.random.Generator
    ) -> Array:
        """Return (n_rows, n_draws, n_params); where there is a density, from that."""
        if not self._has_density(rows[0]):
            return self._run_by_run(rows, n_draws, rng)
        if self._source.has_density:
            return self._about_pilots(rows, n_draws, rng)
        # Each pilot is then one run, and runs may differ in length.
        if hasattr(self.calibrator, "sample"):
            sample = partial(self.calibrator.sample, n_draws=n_draws, random_state=rng)
            return np.concatenate([sample(r.pilot[None], data=r.data) for r in rows])
        return np.concatenate([self._about_pilots([r], n_draws, rng) for r in rows])

    def _about_pilots(
        self, rows: list[Uncorrected], n_draws: int, rng: np.random.Generator
    ) -> Array:
        """Correct new draws as the pilots fix it, so that they are independent."""
        size = max(n_draws, MIN_RUN)
        fresh = [_pick(np.concatenate(r.runs(size, rng)), size, rng) for r in rows]
        pilots = np.array([row.pilot for row in rows])
        moved = self.calibrator._correct_about(np.array(fresh), pilots, _data(rows))
        return np.array([_pick(draws, n_draws, rng) for draws in moved])

    def _run_by_run(
        self, rows: list[Uncorrected], n_draws: int, rng: np.random.Generator
    ) -> Array:
        """Correct each run of the sampler on its own, as in ``fit``."""
        runs = [row.runs(n_draws, rng, wish=self._n_pilot) for row in rows]
        owners = [row for row, own in zip(rows, runs, strict=True) for _ in own]
        transform = self.calibrator.transform
        if has_fit_parameter(self.calibrator, "data"):
            transform = partial(transform, data=_data(owners))
        corrected = iter(transform([run for own in runs for run in own]))
        joined = [np.concatenate([next(corrected) for _ in own]) for own in runs]
        return np.array([_pick(draws, n_draws, rng) for draws in joined])

    def _has_density(self, given: Uncorrected) -> bool:
        """Ask the calibrator once, without the cost of the sampler's own density."""
        if self._is_dense is None:
            pilot = self.calibrator._read(given.pilot[None]).draws[0]
            flat = (lambda t: np.zeros(len(t))) if self._source.has_density else None
            try:
                self.calibrator._log_density(pilot[:1], pilot, given.data, flat)
                self._is_dense = True
            except TypeError:
                self._is_dense = False
        return self._is_dense

    def _sample_rows(self, X: Any, n_draws: int, rng: np.random.Generator) -> Array:
        observed = split_data_sets(X)
        size = max(n_draws, self._n_pilot) * len(self.parameter_names)
        blocks = row_blocks(len(observed), size, max_size=2**22)
        return np.concatenate(
            [
                self._sample([*map(self._uncorrected, observed[rows])], n_draws, rng)
                for rows in blocks
            ]
        )

    def _log_prob_rows(self, X: Any, theta: Array) -> Array:
        if theta.shape[2] != len(self.parameter_names):
            raise ValueError(
                f"y has {theta.shape[2]} parameter(s), but the calibrator was fitted "
                f"on {len(self.parameter_names)}."
            )
        pairs = zip(split_data_sets(X), theta, strict=True)
        return np.array([self._log_prob(self._uncorrected(x), t) for x, t in pairs])


def _data(rows: list[Uncorrected]) -> Any:
    return join_data([(r.data.values[0, ...], r.data.structure) for r in rows], "data")


def _pick(draws: Array, n_draws: int, rng: np.random.Generator) -> Array:
    """Return a random subset in the order given, which is fair to sorted draws."""
    return draws[np.sort(rng.choice(len(draws), n_draws, replace=False))]
