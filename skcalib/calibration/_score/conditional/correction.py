"""A fitted map of the conditional family."""

from typing import Any, NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib.calibration._saving import Group, Reader
from skcalib.calibration._score.affine import AffineCorrection
from skcalib.calibration._score.conditional.features import Features, describe
from skcalib.calibration._score.conditional.network import Network
from skcalib.calibration._score.correction import Correction
from skcalib.calibration._score.maps import Map
from skcalib.calibration._score.sample import moments

_FEATURES = Group(
    "features",
    column=("i", "features"),
    knots=("f", "features", "knots"),
    values=("f", "features", "knots"),
)
_NETWORK = Group(
    "network",
    linear=("f", "terms", "outputs"),
    inputs=("f", "terms", "units"),
    bump=("b", "units"),
    amplitude=("f", "units", "outputs"),
)
_STRETCH = Group("stretch", log_range=("f", "corrected", 2))


class Local(NamedTuple):
    """How each row's shift and scale depart from the global map.

    The network has three outputs for each parameter, in three blocks: a shift, a
    shift in units of the row's sd, and a log stretch.
    """

    pooling: Array | None
    features: Features
    network: Network
    log_range: Array  # (n_params, 2): a stretch never goes past those seen in the fit.

    def evaluate(self, table: Array, sd: Array) -> tuple[Array, Array]:
        """Return the shifts and stretches of the rows of `describe`'s table."""
        x = self.features.evaluate(table)
        shift, relative, logs = np.split(self.network.predict(x), 3, axis=1)
        return shift + relative * sd, np.exp(np.clip(logs, *self.log_range.T))


class ConditionalCorrection(NamedTuple):
    """A map that all rows share, and each row's departure from it."""

    shared: AffineCorrection
    local: Local

    def apply(self, z: Array, data: Array | None) -> tuple[Array, Array]:
        """Correct unconstrained draws; also tell which rows are unlike the fitted."""
        map_, mean, far = self.map_of(z, data)
        return map_.apply(z, mean), far

    def map_of(self, z: Array, data: Array | None) -> tuple[Map, Array, Array]:
        """Return each row's map, its mean, and whether it is unlike the fitted."""
        mean, sd = moments(z)
        table = describe(mean, sd, data, self.local.pooling)
        departure, stretch = self.local.evaluate(table, sd)
        map_ = Map(self.shared.shift + departure, stretch, self.shared.matrix)
        return map_, mean, self.local.features.far_outside(table)

    def attributes(self) -> dict[str, Array]:
        """Return the shift and the matrix that all rows share."""
        return self.shared.attributes()

    def content(self) -> dict[str, Any]:
        """Return what a file holds of it."""
        return {
            **self.shared.content(),
            "conditional": True,
            "pooling": self.local.pooling,
            **_FEATURES.pack(self.local.features),
            **_NETWORK.pack(self.local.network),
            **_STRETCH.pack([self.local.log_range]),
        }


def load_conditional(read: Reader, active: Array) -> Correction:
    """Undo `content`, whether or not the fit found a departure."""
    shared, n_params = AffineCorrection.load(read, active), int(active.sum())
    if not read.content["conditional"]:
        return shared
    features = Features(*read(_FEATURES))
    n_terms = 1 + len(features.column)
    network = Network(*read(_NETWORK, terms=n_terms, outputs=3 * n_params))
    (log_range,) = read(_STRETCH, corrected=n_params)
    local = Local(read.content["pooling"], features, network, log_range)
    return ConditionalCorrection(shared, local)
