"""Notice draws at the observation that the simulations' method would not have made."""

import numpy as np
from sklearn.linear_model import RidgeCV

from skcalib._core.energy import truth_scale
from skcalib._core.parallel import in_turn
from skcalib._core.typing import Array

_MAX_ROWS = 1000
_MAX_FEATURES = 2000
# In units of the simulations' largest error, which a sound run seldom even reaches.
_MARGIN = 2.0


class UsualDraws:
    """Predicts `posterior_summaries` from the data, and knows how far it can miss.

    A poor prediction has large errors among the simulations too, so it makes the
    comparison lenient and not wrong.
    """

    @in_turn()
    def __init__(self, data: Array, summaries: Array) -> None:
        self._columns = slice(None, None, 1 + data.shape[1] // _MAX_FEATURES)
        rows = slice(None, None, 1 + len(data) // _MAX_ROWS)
        data, summaries = data[rows, self._columns], summaries[rows].astype(float)
        self._centre = data.mean(axis=0)
        self._scale = np.where(np.ptp(data, axis=0) > 0, truth_scale(data), np.inf)
        standard = (data - self._centre) / self._scale
        self._reach = _MARGIN * np.abs(standard).max()
        medians, widths = np.hsplit(summaries, 2)
        # Keeps a width of 0 finite, and rounding error from counting as a change.
        self._floor = 1e-2 * widths.mean(axis=0) + 1e-6 * np.abs(medians).max(axis=0)
        self._floor[self._floor == 0] = 1
        self._model = RidgeCV(
            np.geomspace(1e-2, 1e4, 4), alpha_per_target=True, store_cv_results=True
        ).fit(standard, self._targets(summaries))
        self._limit = _MARGIN * np.sqrt(self._model.cv_results_.max(axis=0).min(axis=1))

    def outside(self, data: Array) -> bool:
        """Tell whether data (1, n_features) lie far beyond every simulation's."""
        return bool(np.abs(self._standardise(data)).max() > self._reach)

    @in_turn()
    def unusual(self, data: Array, summaries: Array, noise: float) -> Array:
        """Flag the summaries (1, n_summaries) that do not fit data (1, n_features).

        ``noise`` is their Monte Carlo error over that of a simulation's.
        """
        errors = self._targets(summaries) - self._model.predict(self._standardise(data))
        return np.abs(errors[0]) > np.maximum(self._limit * max(noise, 1), 1)

    def _standardise(self, data: Array) -> Array:
        return (data[:, self._columns] - self._centre) / self._scale

    def _targets(self, summaries: Array) -> Array:
        """Return the medians and log widths, in units of a change that matters."""
        medians, widths = np.hsplit(summaries / np.tile(self._floor, 2), 2)
        return np.hstack([medians, 5 * np.log1p(widths)])
