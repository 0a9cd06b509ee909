"""The calibrator of fields."""

from dataclasses import fields
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skcalib._core.base import Calibrator
from skcalib._core.energy import energy_scores
from skcalib._core.fields.grid import Grid
from skcalib._core.fields.simulations import FieldSimulations
from skcalib._core.fields.store import Store
from skcalib._core.fields.support import check_field_bounds
from skcalib._core.fields.units import Units, clear_masked
from skcalib._core.notes import warn
from skcalib._core.random import make_rng
from skcalib._core.storage import FilePath, read_archive, write_archive
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import check_magnitude
from skcalib.calibration._acceptance import N_FOLDS, CorrectionReport, CorrectionWarning
from skcalib.calibration._field.apply import Corrector, correct_store
from skcalib.calibration._field.correction import FieldCorrection
from skcalib.calibration._field.fit import fit_field
from skcalib.calibration._saving import plain_setting
from skcalib.interop import _fields


class FieldCalibrator(Calibrator):
    """Rescale the draws of a series, an image or a volume, by band and by a map.

    Four steps are tried in turn: a smooth map of shifts, a factor on each band of the
    posterior mean, a scale for each band of the deviations from that mean, and a smooth
    map of scales. Each is kept only if it clearly improves the continuous ranked
    probability score [1]_ of pixels and waves on held-out simulations, and harms
    neither the coverage nor any band. Draws are read and written in blocks.

    Parameters
    ----------
    bounds : (low, high), default=None
        The prior's support; each is ``None``, a number or a map. The correction then
        works on logarithms or logits, and leaves a pixel alone in a posterior that has
        a draw of it on a bound.
    channel_axis : int or str, default=None
        The axis of one field that holds channels and not positions, or its name. Each
        channel has a correction of its own.
    thin : "auto" or int, default="auto"
        Fit to every ``thin``-th draw. "auto" thins autocorrelated draws, whose
        spread would otherwise look too small.
    n_jobs : int, default=None
        Number of joblib workers, on any backend. Each takes one block at a time.
    random_state : int, Generator or RandomState, default=None
        Seeds the folds.

    Attributes
    ----------
    report_ : CorrectionReport
        What was applied, what was held back, and what is still wrong.
    frequencies_ : ndarray of shape (n_bands,)
        Each band's mean frequency, in cycles per pixel.
    band_scale_, mean_scale_ : ndarray of shape (n_channels, n_bands)
        The factors on each band of the deviations, and of the mean.
    scale_, shift_ : ndarray of the field's shape
        The factor on each pixel's deviations, and what is added to its mean.
    n_features_in_ : int
        Number of draws given.

    Notes
    -----
    Bands are rings of cosine waves, or of Fourier waves along an axis that the fit
    finds to be periodic. They are measured in each pixel's typical posterior spread, so
    that pixels may have different units. One correction serves every data set: it
    cannot follow a mask or a noise level that moves from one to the next.

    References
    ----------
    .. [1] Gneiting and Raftery (2007). Strictly proper scoring rules, prediction, and
       estimation.

    Examples
    --------
    >>> import numpy as np
    >>> from skcalib import FieldCalibrator
    >>> rng = np.random.default_rng(0)
    >>> y = rng.normal(size=(100, 16, 16))
    >>> draws = 0.5 * rng.normal(size=(100, 20, 16, 16))
    >>> calibrator = FieldCalibrator(random_state=0).fit(draws, y)
    >>> print(calibrator.transform(draws[0]).std().round(1))
    1.0
    """

    def __init__(
        self,
        *,
        bounds: Any = None,
        channel_axis: int | str | None = None,
        thin: str | int = "auto",
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.bounds = bounds
        self.channel_axis = channel_axis
        self.thin = thin
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the correction, from up to 200 evenly spaced draws of each simulation.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, ...)
            Posterior draws: an array, a DataArray, a memory map, or an HDF5, zarr or
            dask array.
        y : array-like of shape (n_sims, ...)
            The fields that generated the data, at least 10. A pixel that is NaN here
            and in all of that simulation's draws is masked.

        Returns
        -------
        self : FieldCalibrator
            The fitted calibrator.
        """
        rng = make_rng(self.random_state, "field calibrator")
        draws, truth, grid = _fields.read_fields(X, y, None, self.channel_axis)[:3]
        bounds = check_field_bounds(self.bounds, grid)
        sims = FieldSimulations(draws, truth, grid, self.n_jobs, self.thin, bounds)
        sims.check_size(2 * N_FOLDS, 2)
        correction, units, bands, report = fit_field(sims, rng)
        self._grid, self._units, self._correction = grid, units, correction
        self._bounds = bounds
        self.frequencies_, self.report_ = bands.middle, report
        self.n_features_in_ = draws.n_draws
        self._publish()
        report._warn(2)
        return self

    def _publish(self) -> None:
        grid, correction, unit = self._grid, self._correction, self._units.scale
        self.band_scale_, self.mean_scale_ = correction.gain, 1 + correction.slope
        is_known = np.isfinite(unit)
        self.scale_ = grid.join(np.where(is_known, correction.scale, 1))
        self.shift_ = grid.join(correction.shift * np.where(is_known, unit, 0))

    def _corrector(self, n_draws: int) -> Corrector:
        if n_draws < 2:
            raise ValueError(
                "X must hold at least 2 draws of each posterior, since draws are "
                f"corrected relative to each other; got {n_draws}."
            )
        correction = self._correction.for_draws(n_draws)
        return Corrector(correction, self._units, self._bounds)

    def transform(self, X: Any, *, out: Any = None) -> Any:
        """Correct draws. Masked and constant pixels stay as they are.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, ...) or (n_draws, ...)
            Draws of several posteriors or of one, in any number.
        out : array-like of the same shape, default=None
            Where to write them, block by block: an array, a memory map, or an HDF5 or
            zarr array. By default, a new array in memory.

        Returns
        -------
        draws : array-like of the same shape
            ``out``, or else an array; a DataArray if X is one.
        """
        check_is_fitted(self)
        store = _fields.read_draws(X, self._grid)
        corrector, target = self._corrector(store.n_draws), out
        if out is None:
            dtype = store.read(slice(0, 1), slice(0, 1)).dtype
            target = np.empty(store.array.shape, dtype)
        else:
            _fields.check_out(out, store.array)
        if correct_store(corrector, store, self._grid, target, self.n_jobs):
            warn(
                "No draw was negative before the correction, and some are now. If the "
                "field cannot be, fit with bounds=(0, None).",
                CorrectionWarning,
                stacklevel=2,
            )
        if isinstance(out, np.memmap):
            out.flush()
        return _fields.in_form_of(X, target) if out is None else out

    def score(self, X: Any, y: Any) -> float:
        """Return minus the mean energy score of the corrected draws.

        Each pixel is divided by the sd of ``y``, as for every calibrator. Up to 200
        evenly spaced draws of each simulation are used.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, ...)
            Uncorrected draws of simulations that ``fit`` did not see.
        y : array-like of shape (n_sims, ...)
            Their true fields.

        Returns
        -------
        score : float
            Greater is better.
        """
        check_is_fitted(self)
        draws, truth = _fields.read_as_fitted(X, y, self._grid)
        sims = FieldSimulations(draws, truth, self._grid, self.n_jobs)
        sims.check_size(1, 2)
        scale = self._grid.split(_truth_scale(truth, self._grid.size))
        function = partial(
            _score_row, corrector=self._corrector(sims.n_draws), scale=scale
        )
        return -float(np.mean(list(sims.map(function, "Scoring"))))

    def save(self, path: FilePath) -> None:
        """Write the fitted calibrator to a file that holds no code.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced only once the new one is complete.
        """
        check_is_fitted(self)
        settings = self.get_params(deep=False)
        content = {
            "settings": {key: plain_setting(value) for key, value in settings.items()},
            "grid": {f.name: getattr(self._grid, f.name) for f in fields(Grid)},
            "units": self._units._asdict(),
            "correction": self._correction._asdict(),
            "bounds": self._bounds and tuple(map(self._grid.join, self._bounds)),
            "n_draws": self.n_features_in_,
            "frequencies": self.frequencies_,
            "report": vars(self.report_),
        }
        write_archive(path, type(self).__name__, content)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a calibrator that `save` wrote; this runs no code from the file.

        Parameters
        ----------
        path : str or path-like
            The file. A damaged or newer one raises a ``ValueError``.

        Returns
        -------
        calibrator : FieldCalibrator
            The fitted calibrator.
        """
        with read_archive(path, cls.__name__) as content:
            self = cls(**content["settings"])
            self._grid, self._units = Grid(**content["grid"]), Units(**content["units"])
            self._correction = FieldCorrection(**content["correction"])
            self._bounds = check_field_bounds(content["bounds"], self._grid)
            self.n_features_in_ = content["n_draws"]
            self.frequencies_ = content["frequencies"]
            self.report_ = CorrectionReport(**content["report"])
            self._check_arrays()
            self._publish()
        return self

    def _check_arrays(self) -> None:
        """Refuse a file whose arrays do not fit together."""
        grid, correction = self._grid, self._correction
        by_band = grid.n_channels, len(self.frequencies_)
        shapes = [grid.planes, by_band, by_band, grid.planes, by_band, grid.spatial]
        shapes += [(len(grid.spatial),), *[grid.planes] * len(self._units)]
        if [array.shape for array in (*correction, *self._units)] != shapes:
            raise ValueError("its arrays do not have the shape of the field")
        finite = all(
            np.isfinite(part).all() for part in (*correction, self._units.centre)
        )
        if not finite or not np.all(self._units.scale > 0):
            raise ValueError("its factors are not finite")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _truth_scale(truth: Store, size: int) -> Array:
    """Return each pixel's sd over the truths that have it; 1 for a constant."""
    total, squares, count = np.zeros((3, *truth.shape))
    origin = np.full(truth.shape, np.nan)
    for rows in truth.blocks(4 * size):
        values = truth.read(rows)[:, 0].astype(np.float64)
        check_magnitude(values.reshape(len(values), -1), "y")
        # About a value of the pixel's own, a constant sums to exactly 0.
        origin = np.where(np.isnan(origin), np.fmax.reduce(values), origin)
        with np.errstate(invalid="ignore"):
            values -= origin
        total += np.nansum(values, axis=0)
        squares += np.nansum(values**2, axis=0)
        count += np.count_nonzero(~np.isnan(values), axis=0)
    count = np.maximum(count, 1)
    variance = squares / count - (total / count) ** 2
    return np.sqrt(np.where(variance > 0, variance, 1))


def _score_row(
    row: int, members: Array, *, corrector: Corrector, scale: Array
) -> float:
    members[1:] = corrector.correct(members[1:], row)
    clear_masked(members, row)
    flat = members.reshape(1, len(members), -1)
    return float(energy_scores(flat[:, 1:], flat[:, 0], scale=scale.ravel())[0])
