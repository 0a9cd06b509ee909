"""Find the parameters whose given draws show no fault, so that they can stay.

No network reproduces draws exactly, so replacing right ones could only harm them.
"""

import numpy as np

from skcalib._core.typing import Array
from skcalib.calibration._acceptance import estimate
from skcalib.calibration._density.autoregression import Autoregression, Context
from skcalib.calibration._density.moments import Frame
from skcalib.calibration._density.network import CONDITIONAL, plain_weights
from skcalib.calibration._density.tails import Tails
from skcalib.calibration._density.training import train
from skcalib.calibration._score.conditional.features import learn_features

_CHECKS = 9  # Of training: a fault shows long before it is learned.
_CLEAR_Z = 2.6


def sound_parameters(
    context: Context,
    members: Array,
    weight: Array,
    fold: Array,
    rng: np.random.Generator,
) -> Array:
    """Tell which parameters' draws are like their truths, all together.

    ``members`` (n_rows, 1 + n_controls, n_params) are each row's truth and some given
    draws, in the standardised axes of the ``context``. Each parameter in turn gets a
    network, given those found sound before it. If its draws are sound too, the network
    that left a row out cannot tell that row's truth from them.
    """
    n_rows, n_members, n_params = members.shape
    features, sound = learn_features(context.table), np.zeros(n_params, dtype=bool)
    row = np.repeat(np.arange(n_rows), n_members)
    for j in range(n_params):
        columns = np.r_[np.flatnonzero(sound), j]
        moments, size = context.moments.of(columns), len(columns)
        own = Context(moments, context.table, Tails.nowhere(n_rows, size))
        frame, usual = (
            Frame(np.zeros(size), np.eye(size)),
            np.median(moments.log_widths, 0),
        )
        part = Autoregression(frame, features, usual, size - 1, [])
        (examples,) = part.examples(own, members[:, 0, columns])
        networks = train(examples, weight, fold, rng, _CHECKS)
        points = members[..., columns].reshape(-1, size)
        learned, normal = (
            part._replace(networks=[weights])
            .log_density(own, row, points, fold)
            .reshape(n_rows, -1)
            for weights in (networks, plain_weights(networks, CONDITIONAL))
        )
        # The first sees what the network has added, and the second any other shape.
        witness = np.tanh((learned - normal) / 2)
        gaps = witness[:, :1] - witness[:, 1:], np.sign(learned[:, :1] - learned[:, 1:])
        gap = estimate(np.mean(gaps, axis=2).T, weight)
        sound[j] = np.all(np.abs(gap.value) <= _CLEAR_Z * gap.error + 1e-6)
    return sound
